//! Vector instructions on SVE, specialised to one vector length. Tails are predicated.

use arrayvec::ArrayVec;
use kernelsmith_isa::encode::access::Access;
use kernelsmith_isa::encode::sve::{self, Governed, Merging, Plain};

use super::{Emitter, SCRATCH, Transfer, Unit, v, x};
use crate::ir::{BinaryOp, Compare, Count, Function, Inst, Source, UnaryOp};
use crate::regalloc::Needs;

/// The predicate of every lane.
const ALL: u8 = 0;
/// A predicate that is used at once.
const FLEETING: u8 = 1;
/// The first of the predicates for constant counts, which run to p7.
const FIRST_TAIL: u8 = 2;

pub(in crate::backend) struct Sve {
    bytes: u8,
    /// The counts whose predicates are set on entry.
    tails: ArrayVec<u8, 6>,
}

impl Unit for Sve {
    const BY_LANE: bool = false;

    fn needs(inst: &Inst) -> Needs {
        let temporaries = match *inst {
            Inst::Zip { low, even, odd, .. } => (low == even || low == odd).into(),
            Inst::Permute { .. } => 1,
            Inst::Shuffle { .. } => 2,
            _ => 0,
        };
        Needs { temporaries, share_only_first: false }
    }

    fn enter(e: &mut Emitter, function: &Function) -> Sve {
        e.word(sve::ptrue(ALL));
        let mut tails = ArrayVec::new();
        for transfer in function.body.iter().filter_map(Transfer::of) {
            if let Count::Fixed(lanes) = transfer.count
                && !tails.is_full()
                && !tails.contains(&lanes)
            {
                first_lanes(e, FIRST_TAIL + tails.len() as u8, lanes);
                tails.push(lanes);
            }
        }
        Sve { bytes: function.vector_bytes() as u8, tails }
    }

    fn transfer(&self, e: &mut Emitter, Transfer { direction, reg, at, count }: Transfer, _: Option<Transfer>) -> bool {
        let masked = |mask| Access::SveMasked { direction, reg, bytes: self.bytes, mask };
        let access = match count {
            Count::All => Access::SveWhole { direction, reg, bytes: self.bytes },
            Count::Fixed(lanes) if let Some(index) = self.tails.iter().position(|&tail| tail == lanes) => {
                masked(FIRST_TAIL + index as u8)
            }
            Count::Fixed(lanes) => {
                first_lanes(e, FLEETING, lanes);
                masked(FLEETING)
            }
            Count::Dynamic(lanes) => {
                e.word(sve::first_lanes(FLEETING, x(lanes)));
                masked(FLEETING)
            }
        };
        e.access(access, at);
        false
    }

    fn set(&self, e: &mut Emitter, dst: u8, src: Source) {
        match src {
            Source::Reg(src) => copy(e, dst, v(src)),
            Source::Lane(src, lane) => e.word(sve::dup(dst, v(src), lane)),
            Source::Memory(at) => _ = self.transfer(e, Transfer::load(dst, at), None),
            Source::Broadcast(at) => e.access(Access::SveBroadcast { reg: dst, mask: ALL }, at),
            // Writing a NEON register zeroes the rest of its SVE register.
            Source::Splat(0) => a64!(e; movi V(dst).d2, 0),
            Source::Splat(bits) => {
                let at = e.constant(&[bits]);
                self.set(e, dst, Source::Broadcast(at));
            }
        }
    }

    fn compute(&self, e: &mut Emitter, inst: Inst, temporaries: &[u8]) {
        let temporary = temporaries[0];
        match inst {
            Inst::Unary { op, dst, src } => e.word(unary(op, v(dst), v(src))),
            Inst::Binary { op, dst, lhs, rhs: Source::Reg(rhs) } => binary(e, op, v(dst), v(lhs), v(rhs)),
            Inst::MulAdd { dst, addend, lhs, rhs: Source::Reg(rhs), subtract } => {
                let [dst, addend, lhs, rhs] = [dst, addend, lhs, rhs].map(v);
                let (over_addend, over_factor) =
                    if subtract { (Governed::Fmls, Governed::Fmsb) } else { (Governed::Fmla, Governed::Fmad) };
                if dst != addend && (dst == lhs || dst == rhs) {
                    e.word(over_factor.encode(dst, ALL, if dst == lhs { rhs } else { lhs }, addend));
                } else {
                    prefix(e, dst, addend);
                    e.word(over_addend.encode(dst, ALL, lhs, rhs));
                }
            }
            Inst::Select { dst, compare, lhs, rhs, then, otherwise } => {
                let mirrored = match compare {
                    Compare::Less => Governed::Fcmgt,
                    Compare::LessOrEqual => Governed::Fcmge,
                    Compare::Equal => Governed::Fcmeq,
                    Compare::NotEqual => Governed::Fcmne,
                };
                e.word(mirrored.encode(FLEETING, ALL, v(rhs), v(lhs)));
                e.word(Governed::Sel.encode(v(dst), FLEETING, v(then), v(otherwise)));
            }
            Inst::Permute { dst, src, indices } => {
                self.look_up(e, v(dst), v(src), &e.patterns[indices.0 as usize], temporary);
            }
            Inst::Shuffle { dst, first, second, indices } => {
                let indices = &e.patterns[indices.0 as usize];
                let in_second: Vec<u32> = indices.iter().map(|index| index ^ indices.len() as u32).collect();
                self.look_up(e, temporary, v(first), indices, temporary);
                self.look_up(e, temporaries[1], v(second), &in_second, temporaries[1]);
                e.word(Plain::Orr.encode(v(dst), temporary, temporaries[1]));
            }
            Inst::Zip { low, high, even, odd } => {
                let first = if low == even || low == odd { temporary } else { v(low) };
                e.word(Plain::Zip1.encode(first, v(even), v(odd)));
                e.word(Plain::Zip2.encode(v(high), v(even), v(odd)));
                copy(e, v(low), first);
            }
            _ => unreachable!("{inst:?} is not arithmetic on registers"),
        }
    }
}

impl Sve {
    /// `dst[i] = src[indices[i]]`, or zero where that is past the last lane.
    fn look_up(&self, e: &mut Emitter, dst: u8, src: u8, indices: &[u32], temporary: u8) {
        let indices = e.constant(indices);
        self.set(e, temporary, Source::Memory(indices));
        e.word(Plain::Tbl.encode(dst, src, temporary));
    }
}

fn first_lanes(e: &mut Emitter, predicate: u8, lanes: u8) {
    e.set_word(SCRATCH, lanes.into());
    e.word(sve::first_lanes(predicate, SCRATCH));
}

fn copy(e: &mut Emitter, dst: u8, src: u8) {
    if dst != src {
        e.word(Plain::Orr.encode(dst, src, src));
    }
}

/// Makes the next instruction, which overwrites its first operand, take that from `src` instead.
fn prefix(e: &mut Emitter, dst: u8, src: u8) {
    if dst != src {
        e.word(sve::movprfx(dst, src));
    }
}

fn unary(op: UnaryOp, dst: u8, src: u8) -> u32 {
    match op {
        UnaryOp::Sqrt => Merging::Fsqrt.encode(dst, ALL, src),
        UnaryOp::Round => Merging::Frintn.encode(dst, ALL, src),
        UnaryOp::IntToFloat => Merging::Scvtf.encode(dst, ALL, src),
        UnaryOp::ShiftLeft(bits) => sve::lsl(dst, src, bits),
        UnaryOp::ShiftRight(bits) => sve::asr(dst, src, bits),
    }
}

fn binary(e: &mut Emitter, op: BinaryOp, dst: u8, lhs: u8, rhs: u8) {
    let mut merging = |forward: Merging, reversed: Merging| {
        if dst == rhs {
            e.word(reversed.encode(dst, ALL, lhs));
        } else {
            prefix(e, dst, lhs);
            e.word(forward.encode(dst, ALL, rhs));
        }
    };
    let plain = match op {
        BinaryOp::Div => return merging(Merging::Fdiv, Merging::Fdivr),
        BinaryOp::Min => return merging(Merging::Fmin, Merging::Fmin),
        BinaryOp::Max => return merging(Merging::Fmax, Merging::Fmax),
        BinaryOp::Add => Plain::Fadd,
        BinaryOp::Sub => Plain::Fsub,
        BinaryOp::Mul => Plain::Fmul,
        BinaryOp::And => Plain::And,
        BinaryOp::Or => Plain::Orr,
        BinaryOp::Xor => Plain::Eor,
        BinaryOp::AddInt => Plain::Add,
        BinaryOp::SubInt => Plain::Sub,
    };
    e.word(plain.encode(dst, lhs, rhs));
}
