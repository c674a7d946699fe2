//! The instructions and their operands.

use derive_more::{Display, From};
use serde::{Deserialize, Serialize};

use super::Element;

/// A register of 64 bits, holding a signed integer or an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reg(pub u32);

impl Reg {
    /// Points at the kernel's argument words on entry. Never written.
    pub const ARGUMENTS: Reg = Reg(0);
    /// Points at the kernel's stack frame. Valid only as the base of an [`Address`].
    pub const FRAME: Reg = Reg(u32::MAX);

    /// The address `offset` bytes from this register's, of f32 elements. [`Address::of`] gives it another type.
    pub fn at(self, offset: i64) -> Address {
        Address { base: self, offset, element: Element::F32 }
    }
}

/// A vector register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[display("v{_0}")]
pub struct Vreg(pub u32);

/// An index into [`Function::patterns`](super::Function::patterns).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[display("p{_0}")]
pub struct Pattern(pub u32);

/// A typed pointer: a register plus a constant. Back ends accept any offset; the sum wraps.
///
/// A vector access has no type but its address's, so the two cannot disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Address {
    /// The register.
    pub base: Reg,
    /// The constant, in bytes.
    pub offset: i64,
    /// The type of the elements there. Prefetches and accesses to words ignore it.
    #[serde(default, skip_serializing_if = "is_f32")]
    pub element: Element,
}

fn is_f32(element: &Element) -> bool {
    *element == Element::F32
}

impl Address {
    /// The same place, as holding elements of this type.
    pub fn of(self, element: Element) -> Address {
        Address { element, ..self }
    }

    /// The size of so many of its elements. Wraps, as addresses do.
    pub fn bytes(self, elements: usize) -> i64 {
        elements.wrapping_mul(self.element.bytes()) as i64
    }

    /// The address `elements` further on.
    pub fn skip(self, elements: usize) -> Address {
        self.plus(self.bytes(elements))
    }

    /// The address `bytes` further on.
    pub fn plus(self, bytes: i64) -> Address {
        Address { offset: self.offset.wrapping_add(bytes), ..self }
    }
}

/// How many leading lanes a load or store touches. Memory past them is neither read nor written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Count {
    /// The whole vector.
    All,
    /// At least one lane and fewer than all.
    Fixed(u8),
    /// As many as the register says, which is from one to all.
    Dynamic(Reg),
}

/// A scalar operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, From)]
#[serde(rename_all = "snake_case")]
pub enum Word {
    /// A register.
    Reg(Reg),
    /// Any constant.
    Imm(i64),
}

/// A vector operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, From)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// A register.
    #[from]
    Reg(Vreg),
    /// One lane of a register, in every lane. Only where the target has `lane_multiply`.
    Lane(Vreg, u8),
    /// A whole vector in memory.
    Memory(Address),
    /// One element of memory, in every lane.
    Broadcast(Address),
    /// These bits in every lane.
    Splat(u32),
}

/// Wrapping, signed arithmetic on words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WordOp {
    /// `lhs + rhs`
    Add,
    /// `lhs - rhs`
    Sub,
    /// The low 64 bits of the product.
    Mul,
    /// The lesser.
    Min,
    /// The bits that both have.
    And,
}

/// A lane-wise operation on one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnaryOp {
    /// The correctly rounded square root.
    Sqrt,
    /// The nearest whole number, ties to even.
    Round,
    /// A signed integer's value as a float.
    IntToFloat,
    /// The bits shifted left by 1 to 31.
    ShiftLeft(u8),
    /// The bits shifted right by 1 to 31, copying the sign.
    ShiftRight(u8),
}

/// A lane-wise operation on two vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BinaryOp {
    /// `lhs + rhs`
    Add,
    /// `lhs - rhs`
    Sub,
    /// `lhs * rhs`
    Mul,
    /// `lhs / rhs`, correctly rounded.
    Div,
    /// NaN if `rhs` is. If only `lhs` is NaN, or both are zero, either operand.
    Min,
    /// NaN if `rhs` is. If only `lhs` is NaN, or both are zero, either operand.
    Max,
    /// The bits that both have.
    And,
    /// The bits that either has.
    Or,
    /// The bits that only one has.
    Xor,
    /// The wrapping sum of the bits as integers.
    AddInt,
    /// The wrapping difference of the bits as integers.
    SubInt,
}

/// A comparison of floats. With a NaN, only `NotEqual` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Compare {
    /// `<`
    #[serde(rename = "lt")]
    Less,
    /// `<=`
    #[serde(rename = "le")]
    LessOrEqual,
    /// `==`
    #[serde(rename = "eq")]
    Equal,
    /// `!=`
    #[serde(rename = "ne")]
    NotEqual,
}

/// The cache that a prefetch fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheLevel {
    /// The first level, for data that is needed within a few hundred cycles.
    L1,
    /// The second level.
    L2,
}

/// The signed test `less < greater`. At least one side is a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[display("{less} < {greater}")]
pub struct Condition {
    /// The left side.
    pub less: Word,
    /// The right side.
    pub greater: Word,
}

/// One instruction. It reads all its operands before it writes, so a destination may also be an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its operands")]
pub enum Inst {
    /// `dst = src`
    SetWord { dst: Reg, src: Word },
    /// `dst = lhs op rhs`
    Word { op: WordOp, dst: Reg, lhs: Reg, rhs: Word },
    /// Reads 64 bits.
    LoadWord { dst: Reg, from: Address },
    /// Writes 64 bits.
    StoreWord { src: Reg, to: Address },
    /// A hint. The address need not be valid.
    Prefetch { at: Address, level: CacheLevel },

    /// `dst = src`
    Set { dst: Vreg, src: Source },
    /// `dst = pattern`
    SetPattern { dst: Vreg, pattern: Pattern },
    /// Reads the leading lanes and zeroes the others. Addresses need only an element's alignment.
    Load { dst: Vreg, from: Address, count: Count },
    /// Writes the leading lanes.
    Store { src: Vreg, to: Address, count: Count },
    /// Writes a whole vector, past the caches where the target can. The address is a multiple of the vector's size.
    Stream { src: Vreg, to: Address },
    /// `dst = op src`
    Unary { op: UnaryOp, dst: Vreg, src: Vreg },
    /// `dst = lhs op rhs`
    Binary { op: BinaryOp, dst: Vreg, lhs: Vreg, rhs: Source },
    /// `dst = addend + lhs * rhs`, or `addend - lhs * rhs` with `subtract`. Fused where the hardware can.
    MulAdd { dst: Vreg, addend: Vreg, lhs: Vreg, rhs: Source, subtract: bool },
    /// `dst = if lhs compare rhs { then } else { otherwise }` in each lane.
    Select { dst: Vreg, compare: Compare, lhs: Vreg, rhs: Vreg, then: Vreg, otherwise: Vreg },
    /// `dst[i] = src[indices[i]]`
    Permute { dst: Vreg, src: Vreg, indices: Pattern },
    /// Like `Permute`, of the lanes of `first` followed by those of `second`.
    Shuffle { dst: Vreg, first: Vreg, second: Vreg, indices: Pattern },
    /// `even[0], odd[0], even[1], odd[1], ...`: the first half to `low`, the second to `high`, which differ.
    Zip { low: Vreg, high: Vreg, even: Vreg, odd: Vreg },

    /// Repeats up to the matching `End` while the condition holds, perhaps not at all.
    /// A spill inside a `hot` loop is an error, so that a planner never picks a tile that is silently slow.
    While { condition: Condition, hot: bool },
    /// Runs up to the matching `End` if the condition holds.
    If { condition: Condition },
    /// Closes the innermost `While` or `If`.
    End,
}

impl Inst {
    /// The operand that may be in memory or a constant.
    pub(crate) fn source_mut(&mut self) -> Option<&mut Source> {
        match self {
            Inst::Set { src: source, .. } | Inst::Binary { rhs: source, .. } | Inst::MulAdd { rhs: source, .. } => {
                Some(source)
            }
            _ => None,
        }
    }

    /// The scalar register that it writes.
    pub(crate) fn written_word(&self) -> Option<Reg> {
        match *self {
            Inst::SetWord { dst, .. } | Inst::Word { dst, .. } | Inst::LoadWord { dst, .. } => Some(dst),
            _ => None,
        }
    }

    /// Whether an `End` closes it.
    pub(crate) fn opens_block(&self) -> bool {
        matches!(self, Inst::While { .. } | Inst::If { .. })
    }
}

impl From<f32> for Source {
    fn from(value: f32) -> Source {
        Source::Splat(value.to_bits())
    }
}
