//! The AArch64 lowering. NEON and SVE share the frame, scalar code, addressing and constants.
//!
//! | Registers | Use |
//! |---|---|
//! | x0-x13, x19-x28 | allocated; those below x14 that are left over become anchors |
//! | x14 | the address of the constants |
//! | x15 | a constant that does not fit its instruction |
//! | x16, x17 | anchors: see [`address`] |
//! | x18, x29, x30 | never touched |

// `dynasm!` converts every register number, whatever its type.
#![allow(clippy::useless_conversion)]

/// Appends instructions to an [`Emitter`].
macro_rules! a64 {
    ($emitter:expr; $($code:tt)*) => {{
        #[allow(unused_imports)]
        use dynasmrt::{DynasmApi, DynasmLabelApi};
        dynasmrt::dynasm!($emitter.code; .arch aarch64; $($code)*);
    }};
}

mod address;
mod by_lane;
mod frame;
mod neon;
mod scalar;
mod sve;
#[cfg(test)]
mod tests;

use dynasmrt::aarch64::Aarch64Relocation;
use dynasmrt::{DynasmApi, VecAssembler};
use kernelsmith_isa::encode::Direction;

use self::address::Anchors;
use self::frame::Frame;
pub(super) use self::neon::Neon;
pub(super) use self::sve::Sve;
use super::blocks::Blocks;
use super::pool::ConstantPool;
use crate::Error;
use crate::ir::{Address, Conversion, Count, Function, Inst, Reg, Source, Vreg};
use crate::regalloc::{Needs, RegisterFile, allocate};

const CONSTANTS: Reg = Reg(14);
const SCRATCH: u8 = 15;

/// Those that need no saving come first.
const REGISTERS: RegisterFile = RegisterFile {
    scalars: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28],
    vectors: &[
        0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 8, 9, 10, 11, 12, 13,
        14, 15,
    ],
    argument: 0,
};

/// A scalar register's number in an instruction. The frame starts at `sp`.
fn x(reg: Reg) -> u8 {
    if reg == Reg::FRAME { 31 } else { reg.0 as u8 }
}

/// A vector register's number in an instruction.
fn v(reg: Vreg) -> u8 {
    reg.0 as u8
}

/// A load or a store of one vector.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    direction: Direction,
    reg: u8,
    at: Address,
    count: Count,
}

impl Transfer {
    fn load(reg: u8, at: Address) -> Transfer {
        Transfer { direction: Direction::Load, reg, at, count: Count::All }
    }

    fn of(inst: &Inst) -> Option<Transfer> {
        match *inst {
            Inst::Set { dst, src: Source::Memory(at) } => Some(Transfer::load(v(dst), at)),
            Inst::Load { dst, from, count } => Some(Transfer { count, ..Transfer::load(v(dst), from) }),
            Inst::Store { src, to, count } => {
                Some(Transfer { direction: Direction::Store, reg: v(src), at: to, count })
            }
            // These cores notice for themselves when whole cache lines are overwritten.
            Inst::Stream { src, to } => Transfer::of(&Inst::Store { src, to, count: Count::All }),
            _ => None,
        }
    }
}

/// What NEON and SVE do differently.
pub(super) trait Unit {
    /// A multiply-add takes one lane of a register as a factor.
    const BY_LANE: bool;

    /// What [`compute`](Unit::compute) needs for `inst`: at most two temporaries.
    fn needs(inst: &Inst) -> Needs;

    /// Sets up what the whole of `function` relies on.
    fn enter(e: &mut Emitter, function: &Function) -> Self;

    /// Emits `first`, and `next` too if one instruction can do both. Returns whether it did.
    fn transfer(&self, e: &mut Emitter, first: Transfer, next: Option<Transfer>) -> bool;

    fn set(&self, e: &mut Emitter, dst: u8, src: Source);

    /// Emits an arithmetic or shuffling instruction, whose operands are in registers.
    fn compute(&self, e: &mut Emitter, inst: Inst, temporaries: &[u8]);
}

/// The code so far.
pub(super) struct Emitter<'a> {
    code: VecAssembler<Aarch64Relocation>,
    pool: ConstantPool,
    patterns: &'a [Vec<u32>],
    blocks: Blocks,
    anchors: Anchors,
}

impl Emitter<'_> {
    fn word(&mut self, word: u32) {
        self.code.push_u32(word);
    }

    fn constant(&mut self, words: &[u32]) -> Address {
        CONSTANTS.at(self.pool.offset_of(words) as i64)
    }
}

/// The operand of `inst`, if any, that has to be brought into a register first.
fn staged<U: Unit>(inst: &mut Inst) -> Option<&mut Source> {
    match inst {
        Inst::MulAdd { rhs: Source::Lane(..), .. } if U::BY_LANE => None,
        Inst::Binary { rhs, .. } | Inst::MulAdd { rhs, .. } if !matches!(rhs, Source::Reg(_)) => Some(rhs),
        _ => None,
    }
}

pub(super) fn compile<U: Unit>(mut function: Function) -> Result<Vec<u8>, Error> {
    if U::BY_LANE {
        by_lane::fold_broadcasts(&mut function);
    }
    let allocated = allocate(function, REGISTERS, |inst| {
        let needs = U::needs(inst);
        Needs { temporaries: needs.temporaries + u8::from(staged::<U>(&mut { *inst }).is_some()), ..needs }
    })?;
    let function = &allocated.function;

    let mut code = VecAssembler::new_with_capacity(0, 6 * function.body.len() + 256, 0, 0, 0, 0, 0);
    let mut emitter = Emitter {
        pool: ConstantPool::new(&mut code),
        code,
        patterns: &function.patterns,
        blocks: Blocks::default(),
        anchors: Anchors::new(allocated.used_scalars),
    };
    let e = &mut emitter;
    let frame = Frame::new(&allocated);
    frame.enter(e);
    let unit = U::enter(e, function);

    let mut body = function.body.iter().copied().zip(&allocated.temporaries).peekable();
    while let Some((mut inst, temporaries)) = body.next() {
        let Conversion::Identity = inst.conversion()?;
        let mut temporaries = &temporaries[..];
        if let Some(source) = staged::<U>(&mut inst) {
            let temporary = temporaries[0];
            unit.set(e, temporary, std::mem::replace(source, Source::Reg(Vreg(temporary.into()))));
            temporaries = &temporaries[1..];
        }
        if let Some(transfer) = Transfer::of(&inst) {
            if unit.transfer(e, transfer, body.peek().and_then(|(next, _)| Transfer::of(next))) {
                body.next();
            }
            continue;
        }
        match inst {
            Inst::Set { dst, src } => unit.set(e, v(dst), src),
            Inst::SetPattern { dst, pattern } => {
                let at = e.constant(&function.patterns[pattern.0 as usize]);
                unit.set(e, v(dst), Source::Memory(at));
            }
            Inst::Unary { .. }
            | Inst::Binary { .. }
            | Inst::MulAdd { .. }
            | Inst::Select { .. }
            | Inst::Permute { .. }
            | Inst::Shuffle { .. }
            | Inst::Zip { .. } => unit.compute(e, inst, temporaries),
            _ => e.scalar(inst),
        }
    }
    frame.leave(e);
    emitter.pool.finish(emitter.code, 0)
}
