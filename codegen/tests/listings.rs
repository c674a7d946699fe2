//! Golden listings of a few small kernels, so that a change to the emitted code shows in review.
//!
//! `UPDATE_GOLDEN=1 cargo test -p kernelsmith-codegen --test listings` rewrites them.

use std::path::Path;
use std::{env, fs};

use capstone::prelude::*;
use kernelsmith_codegen::generators::Generator;
use kernelsmith_codegen::generators::contract::{AStrides, BStrides, Contract, Product, Tile};
use kernelsmith_codegen::ir::Function;
use kernelsmith_codegen::{Compiled, compile};
use kernelsmith_isa::{Abi, Isa, Target};

/// The instructions up to the `ret`, each with its offset. The constants that follow are left out.
fn disassemble(function: Function, isa: Isa, abi: Abi) -> String {
    let Ok(Compiled::MachineCode(code)) = compile(function, Target::new(isa, abi)) else { panic!("no code for {isa}") };
    let lines: Vec<(u64, String)> = if matches!(isa, Isa::Avx2 | Isa::Avx512) {
        let decoder = iced_x86::Decoder::new(64, &code, iced_x86::DecoderOptions::NONE);
        decoder.into_iter().map(|inst| (inst.ip(), inst.to_string())).collect()
    } else {
        let capstone = Capstone::new().arm64().mode(arch::arm64::ArchMode::Arm).build().unwrap();
        let text = |inst: &capstone::Insn| format!("{} {}", inst.mnemonic().unwrap(), inst.op_str().unwrap());
        capstone.disasm_all(&code, 0).unwrap().iter().map(|inst| (inst.address(), text(inst))).collect()
    };
    let end = lines.iter().position(|(_, text)| text.trim() == "ret").expect("a kernel returns");
    lines[..=end].iter().map(|(offset, text)| format!("{offset:4x}  {}\n", text.trim())).collect()
}

fn check(name: &str, listing: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/listings/{name}.txt"));
    if env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(&path, listing).unwrap();
    }
    let golden = fs::read_to_string(&path).unwrap();
    assert!(golden.lines().eq(listing.lines()), "{name} changed; UPDATE_GOLDEN=1 accepts this:\n{listing}");
}

/// A row-major product of one tile, whose last vector is one lane short.
fn gemm(isa: Isa) -> Function {
    let capabilities = isa.capabilities();
    let (lanes, rows, depth) = (capabilities.lanes, 2, 64);
    let columns = 2 * lanes - 1;
    let tile = Tile { product: Product::Outer, lanes, rows, columns, taps: 1 };
    let a = AStrides { row: depth, depth: 1, panel: 0 };
    let b = BStrides { depth: columns, column: 1, panel: columns, padded: false };
    Contract { ranged: false, ..Contract::new(tile, [rows, columns, depth], a, b, columns) }.generate(capabilities)
}

#[test]
fn gemm_listings_are_unchanged() {
    check("gemm.ir", &gemm(Isa::Avx512).to_string());
    for (name, isa, abi) in [
        ("gemm.avx2", Isa::Avx2, Abi::Standard),
        ("gemm.avx2-win64", Isa::Avx2, Abi::Win64),
        ("gemm.avx512", Isa::Avx512, Abi::Standard),
        ("gemm.neon", Isa::Neon, Abi::Standard),
        ("gemm.sve256", Isa::Sve { bits: 256 }, Abi::Standard),
    ] {
        check(name, &disassemble(gemm(isa), isa, abi));
    }
}
