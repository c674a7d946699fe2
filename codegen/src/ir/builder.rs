//! Writes a [`Function`] one instruction at a time.

use kernelsmith_isa::Capabilities;

use super::*;

/// Appends instructions to a function. Methods that return a register define a new one.
#[derive(Debug)]
pub struct Builder {
    pub(super) function: Function,
    capabilities: Capabilities,
}

impl Builder {
    /// Starts a kernel that computes in `element` on vectors of `lanes` lanes, a width that the target must have.
    pub fn new(capabilities: Capabilities, element: Element, lanes: usize) -> Builder {
        let body = Vec::with_capacity(512);
        let function =
            Function { element, lanes, body, patterns: Vec::new(), frame_bytes: 0, scalar_count: 1, vector_count: 0 };
        Builder { function, capabilities }
    }

    /// The finished kernel.
    pub fn finish(self) -> Function {
        self.function
    }

    /// What the target can do.
    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// Lanes in each vector.
    pub fn lanes(&self) -> usize {
        self.function.lanes
    }

    /// The size of `elements` of the type that the kernel computes in. Wraps, as addresses do.
    pub fn bytes(&self, elements: usize) -> i64 {
        elements.wrapping_mul(self.function.element.bytes()) as i64
    }

    /// The count that covers `elements` lanes, or all of them if there are fewer.
    pub fn count(&self, elements: usize) -> Count {
        if elements >= self.lanes() { Count::All } else { Count::Fixed(elements as u8) }
    }

    /// Appends any instruction.
    pub fn push(&mut self, inst: Inst) {
        self.function.body.push(inst);
    }

    /// A scalar register that holds nothing yet.
    pub fn new_reg(&mut self) -> Reg {
        self.function.scalar_count += 1;
        Reg(self.function.scalar_count - 1)
    }

    /// A vector register that holds nothing yet.
    pub fn new_vreg(&mut self) -> Vreg {
        self.function.vector_count += 1;
        Vreg(self.function.vector_count - 1)
    }

    /// Room for one vector on the stack.
    pub fn local(&mut self) -> Address {
        let local = Reg::FRAME.at(self.function.frame_bytes as i64);
        self.function.frame_bytes += self.function.vector_bytes();
        local
    }

    /// The constant vector whose lane `i` is `lane(i)`.
    pub fn pattern(&mut self, lane: impl Fn(usize) -> u32) -> Pattern {
        let words: Vec<u32> = (0..self.lanes()).map(lane).collect();
        let patterns = &mut self.function.patterns;
        let index = patterns.iter().position(|known| *known == words).unwrap_or_else(|| {
            patterns.push(words);
            patterns.len() - 1
        });
        Pattern(index as u32)
    }

    fn define_word(&mut self, inst: impl FnOnce(Reg) -> Inst) -> Reg {
        let dst = self.new_reg();
        self.push(inst(dst));
        dst
    }

    fn define(&mut self, inst: impl FnOnce(Vreg) -> Inst) -> Vreg {
        let dst = self.new_vreg();
        self.push(inst(dst));
        dst
    }

    /// The kernel's argument word number `index`.
    pub fn argument(&mut self, index: usize) -> Reg {
        self.load_word(Reg::ARGUMENTS.at(8 * index as i64))
    }

    /// The tensor of this type that argument number `index` points at.
    pub fn tensor(&mut self, index: usize, element: Element) -> Address {
        self.argument(index).at(0).of(element)
    }

    /// The word at `from`.
    pub fn load_word(&mut self, from: Address) -> Reg {
        self.define_word(|dst| Inst::LoadWord { dst, from })
    }

    /// A copy of `src`.
    pub fn word(&mut self, src: impl Into<Word>) -> Reg {
        self.define_word(|dst| Inst::SetWord { dst, src: src.into() })
    }

    /// `lhs op rhs`
    pub fn word_op(&mut self, op: WordOp, lhs: Reg, rhs: impl Into<Word>) -> Reg {
        self.define_word(|dst| Inst::Word { op, dst, lhs, rhs: rhs.into() })
    }

    /// The value of `address`.
    pub fn pointer(&mut self, address: Address) -> Reg {
        self.word_op(WordOp::Add, address.base, address.offset)
    }

    /// The same address from a copy of its register, which may then be moved on.
    pub fn cursor(&mut self, at: Address) -> Address {
        Address { base: self.word(at.base), ..at }
    }

    /// Like [`cursor`](Self::cursor), with the offset added into the register.
    pub fn rebased(&mut self, at: Address) -> Address {
        self.pointer(at).at(0).of(at.element)
    }

    /// Moves `cursor` on by `elements`, and with it every address that shares its register.
    pub fn step(&mut self, cursor: Address, elements: usize) {
        self.advance(cursor.base, cursor.bytes(elements));
    }

    /// `reg += step`
    pub fn advance(&mut self, reg: Reg, step: impl Into<Word>) {
        let rhs = step.into();
        if rhs != Word::Imm(0) {
            self.push(Inst::Word { op: WordOp::Add, dst: reg, lhs: reg, rhs });
        }
    }

    /// A hint that `at` will be needed soon.
    pub fn prefetch(&mut self, at: Address, level: CacheLevel) {
        self.push(Inst::Prefetch { at, level });
    }

    /// A copy of `src`.
    pub fn vector(&mut self, src: impl Into<Source>) -> Vreg {
        self.define(|dst| Inst::Set { dst, src: src.into() })
    }

    /// `src` itself if it is a register, and otherwise a copy.
    pub fn in_register(&mut self, src: Source) -> Vreg {
        if let Source::Reg(reg) = src { reg } else { self.vector(src) }
    }

    /// The constant vector `pattern`.
    pub fn constant(&mut self, pattern: Pattern) -> Vreg {
        self.define(|dst| Inst::SetPattern { dst, pattern })
    }

    /// The leading lanes at `from`, and zeros after them.
    pub fn load(&mut self, from: Address, count: Count) -> Vreg {
        self.define(|dst| Inst::Load { dst, from, count })
    }

    /// Writes the leading lanes of `src`.
    pub fn store(&mut self, src: Vreg, to: Address, count: Count) {
        self.push(Inst::Store { src, to, count });
    }

    /// `op src`
    pub fn unary(&mut self, op: UnaryOp, src: Vreg) -> Vreg {
        self.define(|dst| Inst::Unary { op, dst, src })
    }

    /// `lhs op rhs`
    pub fn binary(&mut self, op: BinaryOp, lhs: Vreg, rhs: impl Into<Source>) -> Vreg {
        self.define(|dst| Inst::Binary { op, dst, lhs, rhs: rhs.into() })
    }

    /// `reg = reg op rhs`
    pub fn update(&mut self, op: BinaryOp, reg: Vreg, rhs: impl Into<Source>) {
        self.push(Inst::Binary { op, dst: reg, lhs: reg, rhs: rhs.into() });
    }

    /// `addend + lhs * rhs`
    pub fn mul_add(&mut self, addend: Vreg, lhs: Vreg, rhs: impl Into<Source>) -> Vreg {
        self.define(|dst| Inst::MulAdd { dst, addend, lhs, rhs: rhs.into(), subtract: false })
    }

    /// `addend - lhs * rhs`
    pub fn mul_sub(&mut self, addend: Vreg, lhs: Vreg, rhs: impl Into<Source>) -> Vreg {
        self.define(|dst| Inst::MulAdd { dst, addend, lhs, rhs: rhs.into(), subtract: true })
    }

    /// `sum += lhs * rhs`
    pub fn accumulate(&mut self, sum: Vreg, lhs: Vreg, rhs: impl Into<Source>) {
        self.push(Inst::MulAdd { dst: sum, addend: sum, lhs, rhs: rhs.into(), subtract: false });
    }

    /// `then` in the lanes where the comparison holds, `otherwise` in the rest.
    pub fn select(&mut self, (lhs, compare, rhs): (Vreg, Compare, Vreg), then: Vreg, otherwise: Vreg) -> Vreg {
        self.define(|dst| Inst::Select { dst, compare, lhs, rhs, then, otherwise })
    }

    /// The vector whose lane `i` is lane `index(i)` of `src`.
    pub fn permute(&mut self, src: Vreg, index: impl Fn(usize) -> usize) -> Vreg {
        let indices = self.pattern(|lane| index(lane) as u32);
        self.define(|dst| Inst::Permute { dst, src, indices })
    }

    /// Like [`permute`](Self::permute), where the lanes of `second` are numbered after those of `first`.
    pub fn shuffle(&mut self, first: Vreg, second: Vreg, index: impl Fn(usize) -> usize) -> Vreg {
        let indices = self.pattern(|lane| index(lane) as u32);
        self.define(|dst| Inst::Shuffle { dst, first, second, indices })
    }

    /// The two halves of `even` and `odd` interleaved.
    pub fn zip(&mut self, even: Vreg, odd: Vreg) -> (Vreg, Vreg) {
        let (low, high) = (self.new_vreg(), self.new_vreg());
        self.push(Inst::Zip { low, high, even, odd });
        (low, high)
    }

    fn block(&mut self, opening: Inst, body: impl FnOnce(&mut Self)) {
        self.push(opening);
        body(self);
        self.push(Inst::End);
    }

    /// Runs `body` if `less < greater`.
    pub fn if_less(&mut self, less: impl Into<Word>, greater: impl Into<Word>, body: impl FnOnce(&mut Self)) {
        self.block(Inst::If { condition: Condition { less: less.into(), greater: greater.into() } }, body);
    }

    /// Runs `body` while `less < greater`.
    pub fn while_less(&mut self, less: impl Into<Word>, greater: impl Into<Word>, body: impl FnOnce(&mut Self)) {
        let condition = Condition { less: less.into(), greater: greater.into() };
        self.block(Inst::While { condition, hot: false }, body);
    }

    /// Runs `body` `times` times. A register given as `times` is counted down to zero.
    pub fn repeat(&mut self, times: impl Into<Word>, body: impl FnOnce(&mut Self)) {
        self.count_down(times.into(), false, body);
    }

    /// Like [`repeat`](Self::repeat), for a loop in which nothing may spill.
    pub fn repeat_hot(&mut self, times: impl Into<Word>, body: impl FnOnce(&mut Self)) {
        self.count_down(times.into(), true, body);
    }

    fn count_down(&mut self, times: Word, hot: bool, body: impl FnOnce(&mut Self)) {
        let left = match times {
            Word::Imm(..=0) => return,
            Word::Imm(1) => return body(self),
            Word::Imm(_) => self.word(times),
            Word::Reg(left) => left,
        };
        let condition = Condition { less: Word::Imm(0), greater: left.into() };
        self.block(Inst::While { condition, hot }, |b| {
            body(b);
            b.advance(left, -1);
        });
    }
}
