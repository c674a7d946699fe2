//! The stored form of the IR, in which a manifest keeps users' own kernels.

use kernelsmith_codegen::ir::{
    Address, BinaryOp, CacheLevel, Compare, Condition, Count, Element, Function, Inst, Pattern, Reg, Source, UnaryOp,
    Vreg, Word, WordOp,
};

use super::{Parsed, Stored, Value, expected, newtype, record, variants};

newtype!(Reg, Vreg, Pattern);
record!(Address { base: "base", offset: "offset" });
record!(Condition { less: "less", greater: "greater" });
record!(Function {
    element: "element",
    lanes: "lanes",
    body: "body",
    patterns: "patterns",
    frame_bytes: "frame_bytes",
    scalar_count: "scalars",
    vector_count: "vectors",
});

impl Stored for Element {
    fn store(&self) -> Value {
        format!("f{}", 8 * self.bytes()).into()
    }

    fn restore(value: &Value) -> Parsed<Element> {
        if value == "f32" { Ok(Element::F32) } else { expected("f32", value) }
    }
}

variants!(Count { "all" => All {}, "fixed" => Fixed { 0: lanes }, "dynamic" => Dynamic { 0: reg } });
variants!(Word { "reg" => Reg { 0: reg }, "imm" => Imm { 0: value } });
variants!(WordOp { "add" => Add {}, "sub" => Sub {}, "mul" => Mul {}, "min" => Min {}, "and" => And {} });
variants!(CacheLevel { "l1" => L1 {}, "l2" => L2 {} });
variants!(Compare { "lt" => Less {}, "le" => LessOrEqual {}, "eq" => Equal {}, "ne" => NotEqual {} });
variants!(Source {
    "reg" => Reg { 0: reg },
    "lane" => Lane { 0: reg, 1: lane },
    "memory" => Memory { 0: at },
    "broadcast" => Broadcast { 0: at },
    "splat" => Splat { 0: bits },
});
variants!(UnaryOp {
    "sqrt" => Sqrt {},
    "round" => Round {},
    "int_to_float" => IntToFloat {},
    "shift_left" => ShiftLeft { 0: bits },
    "shift_right" => ShiftRight { 0: bits },
});
variants!(BinaryOp {
    "add" => Add {},
    "sub" => Sub {},
    "mul" => Mul {},
    "div" => Div {},
    "min" => Min {},
    "max" => Max {},
    "and" => And {},
    "or" => Or {},
    "xor" => Xor {},
    "add_int" => AddInt {},
    "sub_int" => SubInt {},
});
variants!(Inst {
    "set_word" => SetWord { dst: dst, src: src },
    "word" => Word { op: op, dst: dst, lhs: lhs, rhs: rhs },
    "load_word" => LoadWord { dst: dst, from: from },
    "store_word" => StoreWord { src: src, to: to },
    "prefetch" => Prefetch { at: at, level: level },
    "set" => Set { dst: dst, src: src },
    "set_pattern" => SetPattern { dst: dst, pattern: pattern },
    "load" => Load { dst: dst, from: from, count: count },
    "store" => Store { src: src, to: to, count: count },
    "stream" => Stream { src: src, to: to },
    "unary" => Unary { op: op, dst: dst, src: src },
    "binary" => Binary { op: op, dst: dst, lhs: lhs, rhs: rhs },
    "mul_add" => MulAdd { dst: dst, addend: addend, lhs: lhs, rhs: rhs, subtract: subtract },
    "select" => Select { dst: dst, compare: compare, lhs: lhs, rhs: rhs, then: then, otherwise: otherwise },
    "permute" => Permute { dst: dst, src: src, indices: indices },
    "shuffle" => Shuffle { dst: dst, first: first, second: second, indices: indices },
    "zip" => Zip { low: low, high: high, even: even, odd: odd },
    "while" => While { condition: condition, hot: hot },
    "if" => If { condition: condition },
    "end" => End {},
});
