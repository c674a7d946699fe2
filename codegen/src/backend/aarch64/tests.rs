//! Every encoding, read back by Capstone. What the code computes is tested by running it, in the library.

use capstone::prelude::*;
use kernelsmith_isa::encode::Direction::{Load, Store};
use kernelsmith_isa::encode::access::Access;
use kernelsmith_isa::encode::sve::{self, Governed, Merging, Plain};
use kernelsmith_isa::{Abi, Isa, Target};

use crate::backend::{Compiled, compile};
use crate::ir::*;

/// The instructions up to the first `ret`, with immediates in decimal.
fn disassemble(code: &[u8]) -> Vec<String> {
    let decimal = |text: &str| {
        let mut pieces = text.split("0x");
        let start = pieces.next().unwrap().to_owned();
        pieces.fold(start, |text, piece| {
            let (digits, rest) = piece.split_at(piece.find(|c: char| !c.is_ascii_hexdigit()).unwrap_or(piece.len()));
            format!("{text}{}{rest}", u64::from_str_radix(digits, 16).unwrap())
        })
    };
    let capstone = Capstone::new().arm64().mode(arch::arm64::ArchMode::Arm).build().unwrap();
    let instructions = capstone.disasm_all(code, 0).unwrap();
    let lines =
        instructions.iter().map(|inst| format!("{} {}", inst.mnemonic().unwrap(), decimal(inst.op_str().unwrap())));
    lines.map(|line| line.trim().to_owned()).take_while(|line| line != "ret").collect()
}

#[track_caller]
fn check(word: u32, expected: &str) {
    assert_eq!(disassemble(&word.to_le_bytes()), [expected]);
}

fn listing(isa: Isa, body: impl FnOnce(&mut Builder)) -> Vec<String> {
    let mut b = Builder::new(isa.capabilities(), Element::F32, isa.capabilities().lanes);
    body(&mut b);
    let Ok(Compiled::MachineCode(code)) = compile(b.finish(), Target::new(isa, Abi::Standard)) else { panic!() };
    let lines = disassemble(&code);
    assert_eq!(code[4 * lines.len()..][..4], 0xd65f_03c0_u32.to_le_bytes(), "undecodable after {lines:#?}");
    assert_eq!(lines[0], "bti c");
    lines.into_iter().skip(1).filter(|line| !line.starts_with("adr x14")).collect()
}

#[test]
fn sve_words() {
    let name = |op: &dyn std::fmt::Debug| format!("{op:?}").to_lowercase();
    for (d, n, m, p) in (0..32).map(|d| (d, (d + 7) % 32, (d + 19) % 32, d % 8)) {
        for op in [Plain::Fadd, Plain::Fsub, Plain::Fmul, Plain::Add, Plain::Sub, Plain::Zip1, Plain::Zip2] {
            check(op.encode(d, n, m), &format!("{} z{d}.s, z{n}.s, z{m}.s", name(&op)));
        }
        for op in [Plain::And, Plain::Orr, Plain::Eor] {
            check(op.encode(d, n, m), &format!("{} z{d}.d, z{n}.d, z{m}.d", name(&op)));
        }
        check(Plain::Tbl.encode(d, n, m), &format!("tbl z{d}.s, {{z{n}.s}}, z{m}.s"));
        for op in [Merging::Fsqrt, Merging::Frintn, Merging::Scvtf] {
            check(op.encode(d, p, n), &format!("{} z{d}.s, p{p}/m, z{n}.s", name(&op)));
        }
        for op in [Merging::Fmax, Merging::Fmin, Merging::Fdiv, Merging::Fdivr] {
            check(op.encode(d, p, n), &format!("{} z{d}.s, p{p}/m, z{d}.s, z{n}.s", name(&op)));
        }
        for op in [Governed::Fmla, Governed::Fmls, Governed::Fmad, Governed::Fmsb] {
            check(op.encode(d, p, n, m), &format!("{} z{d}.s, p{p}/m, z{n}.s, z{m}.s", name(&op)));
        }
        for op in [Governed::Fcmge, Governed::Fcmgt, Governed::Fcmeq, Governed::Fcmne] {
            check(op.encode(7 - p, p, n, m), &format!("{} p{}.s, p{p}/z, z{n}.s, z{m}.s", name(&op), 7 - p));
        }
        check(Governed::Sel.encode(d, p, n, m), &format!("sel z{d}.s, p{p}, z{n}.s, z{m}.s"));
        check(sve::movprfx(d, n), &format!("movprfx z{d}, z{n}"));
        check(sve::lsl(d, n, m), &format!("lsl z{d}.s, z{n}.s, #{m}"));
        check(sve::asr(d, n, m + 1), &format!("asr z{d}.s, z{n}.s, #{}", m + 1));
        let lane = if m % 16 == 0 { format!("s{n}") } else { format!("z{n}.s[{}]", m % 16) };
        check(sve::dup(d, n, m % 16), &format!("mov z{d}.s, {lane}"));
        check(sve::ptrue(p), &format!("ptrue p{p}.s"));
        check(sve::first_lanes(p, n % 29), &format!("whilelt p{p}.s, xzr, x{}", n % 29));
    }
}

#[test]
fn accesses_reach_exactly_their_offsets() {
    // Each access with its text, the least and greatest offsets that it reaches, and the size of a `mul vl` unit.
    let mut cases = vec![
        (Access::Prefetch { level: 1 }, "prfm pldl1keep".to_owned(), -256, 32760, 0),
        (Access::Prefetch { level: 2 }, "prfm pldl2keep".to_owned(), -256, 32760, 0),
        (Access::Broadcast { reg: 21 }, "ld1r {v21.4s}".to_owned(), 0, 0, 0),
        (Access::SveBroadcast { reg: 21, mask: 5 }, "ld1rw {z21.s}, p5/z".to_owned(), 0, 252, 0),
    ];
    for (direction, op, zeroing) in [(Load, "ld", "/z"), (Store, "st", "")] {
        let reg = 21;
        cases.extend([
            (Access::Word { direction, reg }, format!("{op}r x21"), -256, 32760, 0),
            (Access::Low { direction, reg, bytes: 4 }, format!("{op}r s21"), -256, 16380, 0),
            (Access::Low { direction, reg, bytes: 8 }, format!("{op}r d21"), -256, 32760, 0),
            (Access::Low { direction, reg, bytes: 16 }, format!("{op}r q21"), -256, 65520, 0),
            (Access::ThirdLane { direction, reg }, format!("{op}1 {{v21.s}}[2]"), 0, 0, 0),
            (Access::Pair { direction, regs: [21, 10] }, format!("{op}p q21, q10"), -1024, 1008, 0),
            (Access::SveWhole { direction, reg, bytes: 32 }, format!("{op}r z21"), -8192, 8160, 32),
            (
                Access::SveMasked { direction, reg, bytes: 64, mask: 5 },
                format!("{op}1w {{z21.s}}, p5{zeroing}"),
                -512,
                448,
                64,
            ),
        ]);
    }
    for (access, text, least, greatest, vector) in cases {
        let offsets = (-70_000..70_000).chain([i64::MIN, i64::MAX, 1 << 32]);
        let reached: Vec<_> = offsets.filter_map(|offset| Some((offset, access.encode(13, offset)?))).collect();
        assert_eq!((reached[0].0, reached[reached.len() - 1].0), (least, greatest), "{text}");
        let code: Vec<u8> = reached.iter().flat_map(|(_, word)| word.to_le_bytes()).collect();
        let expected = reached.iter().map(|&(offset, _)| match (offset, vector) {
            (0, _) => format!("{text}, [x13]"),
            (_, 0) => format!("{text}, [x13, #{offset}]"),
            _ => format!("{text}, [x13, #{}, mul vl]", offset / vector),
        });
        // The unscaled forms have their own names.
        let scaled = disassemble(&code).into_iter().map(|line| line.replace("ur ", "r ").replace("prfum", "prfm"));
        assert_eq!(scaled.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }
}

#[test]
fn neon_arithmetic() {
    use BinaryOp::*;
    let lines = listing(Isa::Neon, |b| {
        let (x, y) = (b.vector(0.0), b.vector(1.0));
        [Add, Sub, Mul, Div, Min, Max, And, Or, Xor, AddInt, SubInt].into_iter().for_each(|op| b.update(op, x, y));
        let unary =
            [UnaryOp::Sqrt, UnaryOp::Round, UnaryOp::IntToFloat, UnaryOp::ShiftLeft(23), UnaryOp::ShiftRight(31)];
        unary.into_iter().for_each(|op| b.push(Inst::Unary { op, dst: x, src: y }));
        for rhs in [y.into(), Source::Lane(y, 3)] {
            b.accumulate(x, y, rhs);
            b.mul_sub(x, y, rhs);
        }
        b.select((x, Compare::Less, y), x, y);
        for compare in [Compare::LessOrEqual, Compare::NotEqual] {
            b.push(Inst::Select { dst: x, compare, lhs: x, rhs: y, then: y, otherwise: x });
        }
        [[2; 4], [1, 0, 3, 2], [2, 3, 0, 1], [3, 0, 0, 1]]
            .iter()
            .for_each(|lanes| _ = b.permute(x, |lane| lanes[lane]));
        b.zip(x, y);
    });
    let expected = "movi v0.2d, #0000000000000000; ldr q1, [x14]; fadd v0.4s, v0.4s, v1.4s; fsub v0.4s, v0.4s, v1.4s; \
        fmul v0.4s, v0.4s, v1.4s; fdiv v0.4s, v0.4s, v1.4s; fmin v0.4s, v0.4s, v1.4s; fmax v0.4s, v0.4s, v1.4s; \
        and v0.16b, v0.16b, v1.16b; orr v0.16b, v0.16b, v1.16b; eor v0.16b, v0.16b, v1.16b; add v0.4s, v0.4s, v1.4s; \
        sub v0.4s, v0.4s, v1.4s; fsqrt v0.4s, v1.4s; frintn v0.4s, v1.4s; scvtf v0.4s, v1.4s; shl v0.4s, v1.4s, #23; \
        sshr v0.4s, v1.4s, #31; fmla v0.4s, v1.4s, v1.4s; mov v2.16b, v0.16b; fmls v2.4s, v1.4s, v1.4s; \
        fmla v0.4s, v1.4s, v1.s[3]; mov v2.16b, v0.16b; fmls v2.4s, v1.4s, v1.s[3]; fcmgt v3.4s, v1.4s, v0.4s; \
        bsl v3.16b, v0.16b, v1.16b; fcmge v2.4s, v1.4s, v0.4s; bit v0.16b, v1.16b, v2.16b; fcmeq v2.4s, v0.4s, v1.4s; \
        bif v0.16b, v1.16b, v2.16b; dup v3.4s, v0.s[2]; rev64 v3.4s, v0.4s; ext v3.16b, v0.16b, v0.16b, #8; \
        ldr q2, [x14, #16]; tbl v3.16b, {v0.16b}, v2.16b; zip1 v2.4s, v0.4s, v1.4s; zip2 v3.4s, v0.4s, v1.4s";
    assert_eq!(lines.join("; "), expected);
}

#[test]
fn scalar_code() {
    let lines = listing(Isa::Neon, |b| {
        let (i, j) = (b.word(-2), b.word(0x1234_0000_5678));
        let imm = [(WordOp::Add, 0x1001), (WordOp::Sub, 5), (WordOp::Add, 1 << 40), (WordOp::Mul, 8), (WordOp::Min, 9)];
        let operands = imm.map(|(op, value)| (op, Word::Imm(value)));
        for (op, rhs) in operands.into_iter().chain([WordOp::Add, WordOp::Sub, WordOp::Mul].map(|op| (op, j.into()))) {
            b.push(Inst::Word { op, dst: i, lhs: i, rhs });
        }
        b.while_less(i, j, |b| b.repeat(i, |_| {}));
    });
    let expected = "mov x0, #-2; mov x1, #22136; movk x1, #4660, lsl #32; add x0, x0, #1, lsl #12; add x0, x0, #1; \
        sub x0, x0, #5; mov x15, #1099511627776; add x0, x0, x15, uxtx; orr x0, xzr, x0, lsl #3; mov x15, #9; \
        cmp x0, x15; csel x0, x0, x15, lt; add x0, x0, x1; sub x0, x0, x1; mul x0, x0, x1; \
        cmp x0, x1; b.ge #104; cmp x0, #0; b.le #96; sub x0, x0, #1; cmp x0, #0; b.gt #84; cmp x0, x1; b.lt #76";
    assert_eq!(lines.join("; "), expected);
}

#[test]
fn neighbours_pair_up_and_share_an_anchor() {
    let lines = listing(Isa::Neon, |b| {
        let loaded = [0, 16, 48, 32].map(|offset| b.load(Reg::ARGUMENTS.at(0x20_0000 + offset), Count::All));
        b.store(loaded[0], Reg::ARGUMENTS.at(0), Count::All);
        b.store(loaded[1], Reg::ARGUMENTS.at(16), Count::All);
        b.store(loaded[2], Reg::ARGUMENTS.at(0x20_0100), Count::Fixed(3));
        b.store(loaded[3], Reg::ARGUMENTS.at(0x20_0200), Count::Fixed(1));
    });
    let expected = "add x17, x0, #512, lsl #12; ldp q0, q1, [x17]; ldp q3, q2, [x17, #32]; stp q0, q1, [x0]; \
        str d2, [x17, #256]; add x16, x17, #264; st1 {v2.s}[2], [x16]; str s3, [x16, #248]";
    assert_eq!(lines.join("; "), expected);
}

#[test]
fn a_kernel_short_of_registers_spares_the_reserved_ones() {
    for isa in [Isa::Neon, Isa::Sve { bits: 256 }] {
        let lines = listing(isa, |b| {
            let words: Vec<Reg> = (0..40).map(|index| b.argument(index)).collect();
            let vectors: Vec<Vreg> = words.iter().map(|word| b.load(word.at(1 << 30), Count::Dynamic(*word))).collect();
            words.iter().zip(vectors).for_each(|(word, vector)| b.store(vector, word.at(4), Count::All));
        });
        assert_eq!((&*lines[0], &*lines[8]), ("stp x19, x20, [sp, #-16]!", "stp d14, d15, [sp, #-16]!"));
        assert!(lines.iter().all(|line| ["x18", "x29", "x30"].iter().all(|reg| !line.contains(reg))));
    }
}

#[test]
fn a_broadcast_that_is_only_a_factor_is_taken_by_lane() {
    let lines = listing(Isa::Neon, |b| {
        let [factor, whole] = [4, 0].map(|offset| b.vector(Source::Broadcast(Reg::ARGUMENTS.at(offset))));
        let sum = b.load(Reg::ARGUMENTS.at(16), Count::All);
        b.accumulate(sum, factor, sum);
        b.accumulate(sum, whole, factor);
        b.accumulate(sum, sum, whole);
    });
    let expected = "ldr s0, [x0, #4]; ld1r {v1.4s}, [x0]; ldr q2, [x0, #16]; fmla v2.4s, v2.4s, v0.s[0]; \
        fmla v2.4s, v1.4s, v0.s[0]; fmla v2.4s, v2.4s, v1.4s";
    assert_eq!(lines.join("; "), expected);
}
