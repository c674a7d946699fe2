//! Vector instructions on NEON: four lanes, and tails in pieces of 8 and 4 bytes.

use kernelsmith_isa::encode::Direction;
use kernelsmith_isa::encode::access::Access;

use super::{Emitter, Transfer, Unit, v, x};
use crate::ir::{BinaryOp, Compare, Count, Function, Inst, Source, UnaryOp};
use crate::regalloc::Needs;

pub(in crate::backend) struct Neon;

impl Unit for Neon {
    const BY_LANE: bool = true;

    fn needs(inst: &Inst) -> Needs {
        let temporary = match *inst {
            Inst::MulAdd { dst, addend, lhs, rhs, .. } => {
                let overwrites_factor =
                    dst == lhs || matches!(rhs, Source::Reg(rhs) | Source::Lane(rhs, _) if rhs == dst);
                return Needs { temporaries: (dst != addend && overwrites_factor).into(), share_only_first: true };
            }
            Inst::Zip { low, even, odd, .. } => low == even || low == odd,
            _ => matches!(inst, Inst::Select { .. } | Inst::Permute { .. } | Inst::Shuffle { .. }),
        };
        Needs { temporaries: temporary.into(), share_only_first: false }
    }

    fn enter(_: &mut Emitter, _: &Function) -> Neon {
        Neon
    }

    fn transfer(&self, e: &mut Emitter, first: Transfer, next: Option<Transfer>) -> bool {
        let Transfer { direction, reg, at, count } = first;
        if let Some([low, high]) = next.and_then(|next| pair(first, next)) {
            e.access(Access::Pair { direction, regs: [low.reg, high.reg] }, low.at);
            return true;
        }
        let low = |e: &mut Emitter, bytes| e.access(Access::Low { direction, reg, bytes }, at);
        let third = |e: &mut Emitter| e.access(Access::ThirdLane { direction, reg }, at.skip(2));
        match count {
            Count::Fixed(lanes @ (1 | 2)) => low(e, 4 * lanes),
            Count::Fixed(3) => {
                low(e, 8);
                third(e);
            }
            Count::All | Count::Fixed(_) => low(e, 16),
            Count::Dynamic(lanes) => {
                let done = e.code.new_dynamic_label();
                low(e, 4);
                a64!(e; cmp XSP(x(lanes)), 2; b.lt =>done);
                low(e, 8);
                a64!(e; b.eq =>done);
                third(e);
                a64!(e; tbz X(x(lanes)), 2, =>done);
                low(e, 16);
                e.join(done);
            }
        }
        false
    }

    fn set(&self, e: &mut Emitter, dst: u8, src: Source) {
        match src {
            Source::Reg(src) => copy(e, dst, v(src)),
            Source::Lane(src, lane) => a64!(e; dup V(dst).s4, V(v(src)).s[u32::from(lane)]),
            Source::Memory(at) => e.access(Access::Low { direction: Direction::Load, reg: dst, bytes: 16 }, at),
            Source::Broadcast(at) => e.access(Access::Broadcast { reg: dst }, at),
            Source::Splat(0) => a64!(e; movi V(dst).d2, 0),
            // A whole vector, because `ld1r` has no offset and takes a slot in a vector pipe.
            Source::Splat(bits) => {
                let at = e.constant(&[bits; 4]);
                self.set(e, dst, Source::Memory(at));
            }
        }
    }

    fn compute(&self, e: &mut Emitter, inst: Inst, temporaries: &[u8]) {
        let temporary = temporaries[0];
        match inst {
            Inst::Unary { op, dst, src } => unary(e, op, v(dst), v(src)),
            Inst::Binary { op, dst, lhs, rhs: Source::Reg(rhs) } => binary(e, op, v(dst), v(lhs), v(rhs)),
            Inst::MulAdd { dst, addend, lhs, rhs: factor @ (Source::Reg(rhs) | Source::Lane(rhs, _)), subtract } => {
                let sum = if dst != addend && (dst == lhs || dst == rhs) { temporary } else { v(dst) };
                let (lhs, rhs) = (v(lhs), v(rhs));
                copy(e, sum, v(addend));
                match (factor, subtract) {
                    (Source::Lane(_, lane), false) => a64!(e; fmla V(sum).s4, V(lhs).s4, V(rhs).s[u32::from(lane)]),
                    (Source::Lane(_, lane), true) => a64!(e; fmls V(sum).s4, V(lhs).s4, V(rhs).s[u32::from(lane)]),
                    (_, false) => a64!(e; fmla V(sum).s4, V(lhs).s4, V(rhs).s4),
                    (_, true) => a64!(e; fmls V(sum).s4, V(lhs).s4, V(rhs).s4),
                }
                copy(e, v(dst), sum);
            }
            Inst::Select { dst, compare, lhs, rhs, then, otherwise } => {
                select(e, v(dst), (v(lhs), compare, v(rhs)), [v(then), v(otherwise)], temporary);
            }
            Inst::Permute { dst, src, indices } => {
                permute(e, v(dst), v(src), &e.patterns[indices.0 as usize], temporary)
            }
            Inst::Shuffle { dst, first, second, indices } => {
                shuffle(e, v(dst), [v(first), v(second)], &e.patterns[indices.0 as usize], temporary);
            }
            Inst::Zip { low, high, even, odd } => {
                let first = if low == even || low == odd { temporary } else { v(low) };
                a64!(e; zip1 V(first).s4, V(v(even)).s4, V(v(odd)).s4; zip2 V(v(high)).s4, V(v(even)).s4, V(v(odd)).s4);
                copy(e, v(low), first);
            }
            _ => unreachable!("{inst:?} is not arithmetic on registers"),
        }
    }
}

/// The two in the order of their addresses, if one `ldp` or `stp` can do both.
fn pair(a: Transfer, b: Transfer) -> Option<[Transfer; 2]> {
    let whole = a.count == Count::All && b.count == Count::All;
    // Loading one register twice in one instruction is unpredictable.
    let alike = a.direction == b.direction && (a.direction == Direction::Store || a.reg != b.reg);
    [[a, b], [b, a]].into_iter().find(|[low, high]| whole && alike && low.at.skip(4) == high.at)
}

fn copy(e: &mut Emitter, dst: u8, src: u8) {
    if dst != src {
        a64!(e; orr V(dst).b16, V(src).b16, V(src).b16);
    }
}

fn select(e: &mut Emitter, dst: u8, (lhs, compare, rhs): (u8, Compare, u8), choices: [u8; 2], temporary: u8) {
    let mask = if choices.contains(&dst) { temporary } else { dst };
    let [then, otherwise] = if compare == Compare::NotEqual { [choices[1], choices[0]] } else { choices };
    match compare {
        Compare::Less => a64!(e; fcmgt V(mask).s4, V(rhs).s4, V(lhs).s4),
        Compare::LessOrEqual => a64!(e; fcmge V(mask).s4, V(rhs).s4, V(lhs).s4),
        Compare::Equal | Compare::NotEqual => a64!(e; fcmeq V(mask).s4, V(lhs).s4, V(rhs).s4),
    }
    if dst == otherwise {
        a64!(e; bit V(dst).b16, V(then).b16, V(mask).b16);
    } else if dst == then {
        a64!(e; bif V(dst).b16, V(otherwise).b16, V(mask).b16);
    } else {
        a64!(e; bsl V(dst).b16, V(then).b16, V(otherwise).b16);
    }
}

fn permute(e: &mut Emitter, dst: u8, src: u8, indices: &[u32], temporary: u8) {
    match [0, 1, 2, 3].map(|lane| indices[lane] % 4) {
        lanes @ [lane, ..] if lanes == [lane; 4] => a64!(e; dup V(dst).s4, V(src).s[lane]),
        [1, 0, 3, 2] => a64!(e; rev64 V(dst).s4, V(src).s4),
        [2, 3, 0, 1] => a64!(e; ext V(dst).b16, V(src).b16, V(src).b16, 8),
        lanes => {
            let bytes = e.constant(&lanes.map(|lane| 0x0302_0100 + lane * 0x0404_0404));
            Neon.set(e, temporary, Source::Memory(bytes));
            a64!(e; tbl V(dst).b16, {V(src).b16 * 1}, V(temporary).b16);
        }
    }
}

/// Inserts lanes one by one, since a `tbl` of two registers needs them to be neighbours.
fn shuffle(e: &mut Emitter, dst: u8, sources: [u8; 2], indices: &[u32], temporary: u8) {
    let result = if sources.contains(&dst) { temporary } else { dst };
    copy(e, result, sources[0]);
    for (lane, &index) in (0..).zip(indices).filter(|&(lane, &index)| index != lane) {
        a64!(e; ins V(result).s[lane], V(sources[index as usize / 4 % 2]).s[index % 4]);
    }
    copy(e, dst, result);
}

fn unary(e: &mut Emitter, op: UnaryOp, dst: u8, src: u8) {
    match op {
        UnaryOp::Sqrt => a64!(e; fsqrt V(dst).s4, V(src).s4),
        UnaryOp::Round => a64!(e; frintn V(dst).s4, V(src).s4),
        UnaryOp::IntToFloat => a64!(e; scvtf V(dst).s4, V(src).s4),
        UnaryOp::ShiftLeft(bits) => a64!(e; shl V(dst).s4, V(src).s4, u32::from(bits)),
        UnaryOp::ShiftRight(bits) => a64!(e; sshr V(dst).s4, V(src).s4, u32::from(bits)),
    }
}

fn binary(e: &mut Emitter, op: BinaryOp, dst: u8, lhs: u8, rhs: u8) {
    macro_rules! on {
        ($lanes:ident, $op:ident) => {
            a64!(e; $op V(dst).$lanes, V(lhs).$lanes, V(rhs).$lanes)
        };
    }
    match op {
        BinaryOp::Add => on!(s4, fadd),
        BinaryOp::Sub => on!(s4, fsub),
        BinaryOp::Mul => on!(s4, fmul),
        BinaryOp::Div => on!(s4, fdiv),
        BinaryOp::Min => on!(s4, fmin),
        BinaryOp::Max => on!(s4, fmax),
        BinaryOp::And => on!(b16, and),
        BinaryOp::Or => on!(b16, orr),
        BinaryOp::Xor => on!(b16, eor),
        BinaryOp::AddInt => on!(s4, add),
        BinaryOp::SubInt => on!(s4, sub),
    }
}
