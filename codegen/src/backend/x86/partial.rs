//! Loads and stores, which may cover only the leading lanes.
//!
//! | Count | AVX2 | AVX-512 |
//! |---|---|---|
//! | constant power of two | a narrower move | a narrower move |
//! | other constant | pieces, since `vmaskmovps` stores are very slow on AMD | a mask set in the prologue |
//! | dynamic | `vmaskmovps`, or lane by lane for a load at the end of a page | a mask kept while it is valid |

use arrayvec::ArrayVec;
use dynasmrt::{DynasmApi, DynasmLabelApi};
use kernelsmith_isa::encode::Direction;
use kernelsmith_isa::encode::x86::{Instruction, Op, Rm, Scalar, Width};

use super::scalar::r;
use super::{Lowering, SCRATCH, x64};
use crate::ir::{Address, Count, Inst, Reg};

const PAGE_BYTES: i32 = 4096;

/// k7, which is set on the spot. k1 to k6 are set once.
const CHANGING_MASK: u8 = 7;

/// What the AVX-512 mask registers hold.
#[derive(Debug, Default)]
pub(super) struct Masks {
    /// The counts in k1 and up.
    constant: ArrayVec<u8, { CHANGING_MASK as usize - 1 }>,
    /// The count in [`CHANGING_MASK`], if it is known.
    changing: Option<Count>,
    /// `changing` on the path that skips each open block.
    skipped: Vec<Option<Count>>,
    /// The kernel has a count that goes through [`CHANGING_MASK`].
    tracked: bool,
}

impl Masks {
    pub fn forget_count_in(&mut self, reg: Reg) {
        self.changing.take_if(|count| *count == Count::Dynamic(reg));
    }

    pub fn open_block(&mut self) {
        if self.tracked {
            self.skipped.push(self.changing);
        }
    }

    pub fn close_block(&mut self) {
        if self.skipped.pop() != Some(self.changing) {
            self.changing = None;
        }
    }

    /// A mask register for a comparison to overwrite.
    pub fn lend(&mut self) -> u8 {
        if self.constant.is_full() {
            self.changing = None;
        }
        self.constant.len() as u8 + 1
    }

    fn constant_mask(&self, count: Count) -> Option<u8> {
        (1..).zip(&self.constant).find_map(|(mask, &known)| (count == Count::Fixed(known)).then_some(mask))
    }
}

/// The count of `inst`, if AVX-512 needs a mask for it.
fn masked_count(inst: &Inst) -> Option<Count> {
    match *inst {
        Inst::Load { count, .. } | Inst::Store { count, .. } => match count {
            Count::All | Count::Fixed(1 | 2 | 4 | 8) => None,
            _ => Some(count),
        },
        _ => None,
    }
}

/// The plain move of `lanes` lanes, a power of two.
fn plain_move(direction: Direction, lanes: usize) -> Op {
    let [load, store] = match lanes {
        1 => [Op::Vmovss, Op::VmovssStore],
        2 => [Op::Vmovsd, Op::VmovsdStore],
        _ => [Op::Vmovups, Op::VmovupsStore],
    };
    if direction == Direction::Load { load } else { store }
}

impl Lowering<'_> {
    pub(super) fn set_constant_masks(&mut self) {
        if !self.avx512 {
            return;
        }
        for count in self.function.body.iter().filter_map(masked_count) {
            match count {
                _ if self.masks.constant_mask(count).is_some() => {}
                Count::Fixed(lanes) if self.masks.constant.try_push(lanes).is_ok() => {
                    self.set_mask(self.masks.constant.len() as u8, count);
                }
                _ => self.masks.tracked = true,
            }
        }
    }

    /// Settles the changing mask before the top of the loop that `rest` starts with.
    pub(super) fn hoist_mask(&mut self, rest: &[Inst]) {
        if !self.masks.tracked {
            return;
        }
        let mut depth = 0;
        let body = rest.iter().take_while(|inst| {
            depth += i32::from(inst.opens_block()) - i32::from(**inst == Inst::End);
            depth > 0
        });
        let body = &rest[..body.count()];
        let mut counts =
            body.iter().filter_map(masked_count).filter(|&count| self.masks.constant_mask(count).is_none());
        let candidate = counts.next().or(self.masks.changing).filter(|&first| counts.all(|count| count == first));
        let survives = |count| {
            body.iter().all(|inst| match inst {
                Inst::Select { .. } => !self.masks.constant.is_full(),
                _ => inst.written_word().map(Count::Dynamic) != Some(count),
            })
        };
        match candidate.filter(|&count| survives(count)) {
            Some(count) => _ = self.mask_for(count),
            None => self.masks.changing = None,
        }
    }

    fn set_mask(&mut self, mask: u8, count: Count) {
        match count {
            Count::Fixed(lanes) => x64!(self.code; mov eax, (1 << lanes) - 1),
            Count::Dynamic(reg) => x64!(self.code; mov eax, -1; bzhi eax, eax, Rd(r(reg))),
            Count::All => unreachable!("whole vectors need no mask"),
        }
        self.special(Instruction::new(Op::Kmovw, Width::Xmm, mask, 0, Rm::Reg(SCRATCH)));
    }

    fn mask_for(&mut self, count: Count) -> u8 {
        self.masks.constant_mask(count).unwrap_or_else(|| {
            if self.masks.changing.replace(count) != Some(count) {
                self.set_mask(CHANGING_MASK, count);
            }
            CHANGING_MASK
        })
    }

    /// Sets the first `count` lanes of `dst` to all ones and the others to zero.
    fn set_lane_mask(&mut self, dst: u8, count: Reg) {
        self.special(Instruction::new(Op::Vmovd, Width::Xmm, dst, 0, Rm::Reg(r(count))));
        self.op(Op::Vbroadcastss, dst, 0, Rm::Reg(dst));
        let indices = self.constant(&[0, 1, 2, 3, 4, 5, 6, 7][..self.function.lanes]);
        self.op(Op::Vpcmpgtd, dst, dst, Rm::Memory(indices));
    }

    /// The operand for the memory of lane `lane` onwards.
    fn lane(&mut self, vector: Address, lane: u8) -> Rm {
        Rm::Memory(self.memory(vector.skip(lane.into())))
    }

    /// Moves `lanes` lanes, a power of two, between the bottom of `reg` and `memory`.
    fn move_piece(&mut self, direction: Direction, reg: u8, memory: Rm, lanes: u8) {
        let lanes = lanes.into();
        self.special(Instruction::new(plain_move(direction, lanes), Width::holding(lanes), reg, 0, memory));
    }

    fn move_masked(&mut self, direction: Direction, reg: u8, address: Address, count: Count) {
        let mask = self.mask_for(count);
        let lanes = if let Count::Fixed(lanes) = count { lanes.into() } else { self.function.lanes };
        let memory = self.lane(address, 0);
        let unmasked = Instruction::new(plain_move(direction, lanes), Width::holding(lanes), reg, 0, memory);
        self.special(Instruction { mask, zeroing: direction == Direction::Load, ..unmasked });
    }

    #[inline]
    pub(super) fn load(&mut self, dst: u8, from: Address, count: Count, temporary: u8) {
        match count {
            Count::All => {
                let from = self.lane(from, 0);
                self.op(Op::Vmovups, dst, 0, from);
            }
            Count::Fixed(lanes) if lanes.is_power_of_two() || !self.avx512 => {
                self.load_pieces(dst, from, lanes, temporary);
            }
            Count::Dynamic(count) if !self.avx512 => self.load_dynamic(dst, from, count, temporary),
            _ => self.move_masked(Direction::Load, dst, from, count),
        }
    }

    /// Keeps `vmaskmovps` within one page: past that, its masked lanes can fault under emulation.
    fn load_dynamic(&mut self, dst: u8, from: Address, count: Reg, temporary: u8) {
        let lanes = self.function.lanes;
        let [by_lane, done] = [(); 2].map(|()| self.code.new_dynamic_label());
        let last_start = PAGE_BYTES - from.bytes(lanes) as i32;
        self.access(Scalar::Lea(SCRATCH), from);
        x64!(self.code; and eax, PAGE_BYTES - 1; cmp eax, last_start; ja =>by_lane);
        self.set_lane_mask(dst, count);
        let whole = self.lane(from, 0);
        self.op(Op::Vmaskmovps, dst, dst, whole);
        x64!(self.code; jmp =>done; =>by_lane);
        self.load_pieces(dst, from, 1, temporary);
        for lane in 1..lanes as u8 {
            x64!(self.code; cmp Rd(r(count)), i32::from(lane); jle =>done);
            let element = self.lane(from, lane);
            self.op(Op::Vbroadcastss, temporary, 0, element);
            self.special(self.whole(Op::Vblendps, dst, dst, Rm::Reg(temporary)).imm(1 << lane));
        }
        x64!(self.code; =>done);
    }

    /// Loads the largest piece, which zeroes the rest, and blends in broadcasts of the others: no shuffle is needed.
    fn load_pieces(&mut self, dst: u8, from: Address, lanes: u8, temporary: u8) {
        let mut done = 1 << lanes.ilog2();
        let first = self.lane(from, 0);
        self.move_piece(Direction::Load, dst, first, done);
        let width = Width::holding(lanes.into());
        for (piece, op, blend) in [(2, Op::Vbroadcastsd, 0b11), (1, Op::Vbroadcastss, 0b1)] {
            if done + piece <= lanes {
                let from = self.lane(from, done);
                self.special(Instruction::new(op, width, temporary, 0, from));
                self.special(Instruction::new(Op::Vblendps, width, dst, dst, Rm::Reg(temporary)).imm(blend << done));
                done += piece;
            }
        }
    }

    #[inline]
    pub(super) fn store(&mut self, src: u8, to: Address, count: Count, temporary: u8) {
        match count {
            Count::All => {
                let to = self.lane(to, 0);
                self.op(Op::VmovupsStore, src, 0, to);
            }
            Count::Fixed(lanes) if lanes.is_power_of_two() || !self.avx512 => {
                self.store_pieces(src, to, 0, lanes, temporary);
            }
            Count::Dynamic(count) if !self.avx512 => {
                self.set_lane_mask(temporary, count);
                let to = self.lane(to, 0);
                self.op(Op::VmaskmovpsStore, src, temporary, to);
            }
            _ => self.move_masked(Direction::Store, src, to, count),
        }
    }

    pub(super) fn stream(&mut self, src: u8, to: Address) {
        let to = self.lane(to, 0);
        self.op(Op::Vmovntps, src, 0, to);
        self.has_streamed = true;
    }

    /// Stores the first `lanes` lanes of `src` at lane `start` of `to`.
    fn store_pieces(&mut self, src: u8, to: Address, start: u8, lanes: u8, temporary: u8) {
        let first = self.lane(to, start);
        self.move_piece(Direction::Store, src, first, 1 << lanes.ilog2());
        match lanes {
            3 => {
                let last = self.lane(to, start + 2);
                self.special(Instruction::new(Op::Vextractps, Width::Xmm, src, 0, last).imm(2));
            }
            5..=7 => {
                self.special(Instruction::new(Op::Vextractf128, Width::Ymm, src, 0, Rm::Reg(temporary)).imm(1));
                self.store_pieces(temporary, to, 4, lanes - 4, temporary);
            }
            _ => {}
        }
    }
}
