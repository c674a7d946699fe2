//! Problems that between them have every field and variant that a file can hold, so that renaming or reordering one
//! in the code fails a test. Fields of one type have different values. A sample holds exactly these.

use std::fmt;

use kernelsmith::cpu::Isa;
use kernelsmith::custom::ir::*;
use kernelsmith::custom::{Capabilities, Generator, Registry, Rows};
use kernelsmith::*;

/// Every instruction and operand, in a block that never runs. It is only stored: the sample's x86 has no lane operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Catalogue;

impl Generator for Catalogue {
    fn generate(&self, capabilities: Capabilities) -> Function {
        use BinaryOp::*;
        use UnaryOp::*;

        let mut b = Builder::new(capabilities, Element::F32, capabilities.lanes);
        let [rows, word, other] = [(); 3].map(|()| b.new_reg());
        let [dst, lhs, rhs, then, otherwise] = [(); 5].map(|()| b.new_vreg());
        let [pattern, indices] = [b.pattern(|_| 7), b.pattern(|lane| lane as u32 ^ 1)];
        let local = b.local();
        let at = other.at(-24);

        let mut body = vec![
            Inst::LoadWord { dst: rows, from: Reg::ARGUMENTS.at(0) },
            Inst::If { condition: Condition { less: rows.into(), greater: Word::Imm(0) } },
            Inst::While { condition: Condition { less: Word::Imm(-9), greater: word.into() }, hot: true },
            Inst::SetWord { dst: word, src: other.into() },
            Inst::StoreWord { src: word, to: local },
            Inst::SetPattern { dst, pattern },
            Inst::Load { dst, from: at, count: Count::Dynamic(word) },
            Inst::Stream { src: lhs, to: at },
            Inst::MulAdd { dst, addend: then, lhs, rhs: rhs.into(), subtract: true },
            Inst::Permute { dst, src: rhs, indices },
            Inst::Shuffle { dst, first: rhs, second: then, indices },
            Inst::Zip { low: dst, high: lhs, even: rhs, odd: then },
        ];
        let word_ops = [WordOp::Add, WordOp::Sub, WordOp::Mul, WordOp::Min, WordOp::And];
        body.extend(word_ops.map(|op| Inst::Word { op, dst: word, lhs: other, rhs: Word::Imm(5) }));
        body.extend([CacheLevel::L1, CacheLevel::L2].map(|level| Inst::Prefetch { at, level }));
        let sources = [Source::Lane(rhs, 3), Source::Memory(at), Source::Broadcast(local), 1.5.into()];
        body.extend(sources.map(|src| Inst::Set { dst, src }));
        body.extend([Count::All, Count::Fixed(3)].map(|count| Inst::Store { src: lhs, to: at, count }));
        body.extend([Sqrt, Round, IntToFloat, ShiftLeft(4), ShiftRight(6)].map(|op| Inst::Unary { op, dst, src: lhs }));
        let binary_ops = [Add, Sub, Mul, Div, Min, Max, And, Or, Xor, AddInt, SubInt];
        body.extend(binary_ops.map(|op| Inst::Binary { op, dst, lhs, rhs: rhs.into() }));
        let compares = [Compare::Less, Compare::LessOrEqual, Compare::Equal, Compare::NotEqual];
        body.extend(compares.map(|compare| Inst::Select { dst, compare, lhs, rhs, then, otherwise }));
        body.extend([Inst::End; 2]);
        body.into_iter().for_each(|inst| b.push(inst));
        b.finish()
    }
}

impl fmt::Display for Catalogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("catalogue")
    }
}

fn catalogue() -> Problem {
    let mut registry = Registry::new();
    // SAFETY: the kernel reads the number of rows, and does nothing else unless that is negative.
    unsafe { registry.register_generator("catalogue", Catalogue, Rows { inputs: vec![2, 3], output: 4, cycles: 6 }) }
        .unwrap();
    registry.rows("catalogue", 5).unwrap().code(Isa::Neon).into()
}

fn post_ops() -> impl Iterator<Item = PostOp> {
    use Activation::*;
    use Operator::*;

    let activations = [
        Relu,
        LeakyRelu { slope: 0.25 },
        Clip { low: f32::NEG_INFINITY, high: 6.0 },
        GeluErf,
        GeluTanh,
        Swish { beta: 1.702 },
        HardSwish { alpha: 0.125, beta: 0.5 },
        Logistic,
        Tanh,
        Linear { scale: 3.0, shift: -0.0 },
    ];
    let binaries = [Add, Sub, Mul, Div, Min, Max].map(|operator| PostOp::Binary { operator, spans: Spans(2) });
    [PostOp::Sum { scale: 0.75 }].into_iter().chain(binaries).chain(activations.map(PostOp::Activation))
}

pub fn problems() -> Vec<Problem> {
    let conv = Conv::new(3, 8, 6, &[9, 10], &[2, 4]).groups(2).strides(&[2, 3]).dilations(&[1, 2]);
    let conv = conv.padding(&[(1, 0), (2, 3)]).algorithm(Algorithm::Direct).accuracy(1e-3);
    let transposed = conv.clone().transposed().output_padding(&[1, 0]).output_layout(Layout::ChannelsFirst);
    let gemm = Gemm::new(5, 7, 9).alpha(2.0).beta(0.5).b_strides(&[1, 9]);
    let attention = Attention::new(9, 20, 8).batch(3).heads(4, 2).value_size(12).scale(0.5);
    let pool = Pool::average(2, 3, &[9, 10], &[3, 4]).strides(&[2, 3]).dilations(&[1, 2]).padding(&[(1, 0), (2, 1)]);
    let sum = Elementwise::binary(Operator::Add, &[2, 3, 4], &[4]).input_layout(0, Layout::ChannelsLast);
    let pad = Pad::new(&[4, 5], &[(1, 0), (3, 2)]);

    let mut problems = vec![
        catalogue(),
        post_ops().fold(conv.clone(), Conv::post_op).into(),
        transposed.into(),
        conv.weight_gradient().accumulate().into(),
        conv.training().into(),
        gemm.gradients().into(),
        attention.clone().into(),
        attention.causal(Corner::TopLeft).mask(MaskKind::Additive, [3, 1, 9, 20]).into(),
        pool.clone().ceil_mode().count_include_pad(false).into(),
        pool.input_layout(Layout::ChannelsFirst).into(),
        sum.into(),
        Softmax::new(&[4, 5], 0).log().into(),
        LayerNorm::new(&[4, 5], &[1]).epsilon(1e-12).scale().into(),
    ];
    problems.extend([Reduction::Sum, Reduction::Min].map(|reduction| Reduce::new(reduction, &[4, 5], &[0]).into()));
    let modes = [PadMode::Constant(f32::NAN), PadMode::Reflect, PadMode::Replicate];
    problems.extend(modes.map(|mode| pad.clone().mode(mode).into()));
    problems
}
