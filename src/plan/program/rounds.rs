//! Sums that grow in memory over hundreds of kernel calls.
//!
//! Like terms round the same way, so the error of a running sum grows with their number. Kernels keep theirs small by
//! summing in blocks. This does the same for their callers, whose parts it adds up in *rounds*.

use std::ops::Range;

use super::{Address, Piece, RawAddress, ScratchLayout};
use crate::problem::Element;

/// The parts in a round, unless there would be more rounds than that.
const ROUND_PARTS: usize = 48;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rounds {
    /// The parts in one round.
    parts: usize,
    /// The earlier rounds' totals.
    totals: Piece,
}

impl Rounds {
    /// For so many `sums` of so many `parts` each. Few parts are one round, which takes no scratch.
    pub fn new(parts: usize, sums: usize, scratch: &mut ScratchLayout) -> Rounds {
        if parts <= 2 * ROUND_PARTS {
            return Rounds { parts: usize::MAX, totals: scratch.reserve(Element::F32, 0) };
        }
        Rounds { parts: ROUND_PARTS.max(parts.isqrt()), totals: scratch.reserve(Element::F32, sums) }
    }

    /// Has `add` add all `parts` to the sums, a range at a time. `rows` gives the address and length of each row of them.
    ///
    /// # Safety
    /// The sums are no more than were planned for, and they and the scratch are this worker's own.
    pub unsafe fn add_up<Rows: Iterator<Item = (Address, usize)>>(
        &self,
        scratch: RawAddress,
        parts: Range<usize>,
        rows: impl Fn() -> Rows,
        mut add: impl FnMut(Range<usize>),
    ) {
        if parts.len() <= self.parts {
            return add(parts);
        }
        for start in parts.clone().step_by(self.parts) {
            let end = parts.end.min(start + self.parts);
            add(start..end);
            let mut next_totals = scratch.piece(self.totals);
            for (row, length) in rows() {
                // SAFETY: as the caller promises.
                let (sums, totals) = unsafe { (row.floats(length), next_totals.floats(length)) };
                next_totals = next_totals.plus(length);
                if start > parts.start {
                    sums.iter_mut().zip(&*totals).for_each(|(sum, total)| *sum += total);
                }
                if end < parts.end {
                    totals.copy_from_slice(sums);
                    sums.fill(0.0);
                }
            }
        }
    }
}
