//! The types of memory accesses.

use kernelsmith_codegen::compile;
use kernelsmith_codegen::generators::contract::{AStrides, BStrides, Contract, Product, Tile};
use kernelsmith_codegen::generators::{Generator, energy, map, margin, softmax, transform};
use kernelsmith_codegen::ir::*;
use kernelsmith_codegen::winograd::{AxisTile, Stage};
use kernelsmith_isa::{Abi, Isa, Target};

/// Checks that `check` and every back end refuse a kernel that ends with `inst`.
fn assert_refused(arithmetic: Element, inst: Inst, message: &str) {
    let isas = [Isa::Interpreter, Isa::Avx2, Isa::Avx512, Isa::Neon, Isa::Sve { bits: 256 }];
    for isa in isas.into_iter().chain(cfg!(feature = "cranelift").then_some(Isa::Cranelift)) {
        let mut b = Builder::new(isa.capabilities(), arithmetic, isa.capabilities().lanes);
        b.load(Reg::ARGUMENTS.at(-16), Count::All);
        b.push(inst);
        let function = b.finish();
        assert_eq!(function.check().unwrap_err().to_string(), message);
        assert_eq!(compile(function, Target::new(isa, Abi::Standard)).unwrap_err().to_string(), message, "{isa}");
    }
}

#[test]
fn a_type_without_a_lowering_is_refused_by_name() {
    let at = Reg::ARGUMENTS.at(0).of(Element::Bool);
    let reg = Vreg(0);
    for inst in [
        Inst::Load { dst: reg, from: at, count: Count::Fixed(1) },
        Inst::Store { src: reg, to: at, count: Count::All },
        Inst::Stream { src: reg, to: at },
        Inst::Set { dst: reg, src: Source::Memory(at) },
        Inst::Binary { op: BinaryOp::Add, dst: reg, lhs: reg, rhs: Source::Broadcast(at) },
    ] {
        assert_refused(Element::F32, inst, "a kernel cannot load or store bool");
    }
    assert_refused(Element::U32, Inst::Set { dst: reg, src: 1.0.into() }, "a kernel cannot compute in u32");
}

#[test]
fn generators_reach_their_tensors_only_in_the_type_given() {
    let capabilities = Isa::Avx2.capabilities();
    let element = Element::Bool;
    let lanes = capabilities.lanes;
    let axes = || [AxisTile { outputs: 2, taps: 3, stride: 1, part_taps: 3 }; 3].into();
    let tile = Tile { product: Product::Outer, lanes, rows: 2, columns: 8, taps: 1 };
    let a = AStrides { row: 999, depth: 1, panel: 0 };
    let contract = Contract::new(tile, [5, 9, 999], a, BStrides::packed(&tile, 7992, true), 9);
    let transform = |stage| transform::Transform { element, lanes, stage, axes: axes(), tail: 3 };
    for function in [
        Contract { element, ..contract }.generate(capabilities),
        map::Map { element, ..map::Map::copy(vec![None; 2], vec![99, 1], vec![1, 99]) }.generate(capabilities),
        transform(Stage::Input).generate(capabilities),
        transform(Stage::FilterGradient).generate(capabilities),
        energy::Energy { element, lanes, slots: 9, channels: 9 }.generate(capabilities),
        margin::Margin { element, lanes, axes: axes() }.generate(capabilities),
        softmax::OnlineSoftmax { element, lanes, row: 16 }.generate(capabilities),
    ] {
        let lines = function.body.iter().map(Inst::to_string);
        let accesses: Vec<String> = lines.filter(|line| line.contains('v') && line.contains("[r")).collect();
        assert!(!accesses.is_empty() && accesses.iter().all(|line| line.contains(" bool]")), "{function}");
    }
}
