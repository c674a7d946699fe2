//! Sums a long depth in blocks.
//!
//! Like terms round the same way, so a register that adds `n` of them can be off by `n` times 1.5e-8. A tile of a long
//! contraction therefore empties its registers into *totals* on the stack whenever they have taken a block of terms.

use super::{Contract, Product};
use crate::ir::{Address, BinaryOp, Builder, Count, Reg, Source, Vreg};

/// The terms in a block. Blocks grow beyond it where the totals would otherwise take more terms than a block.
const BLOCK_TERMS: usize = 448;
/// Up to here a sum stays within the default accuracy budget without blocks.
const SHORT_TERMS: usize = 576;

/// The totals of whichever tile is being summed.
#[derive(Clone, Copy)]
pub struct Totals {
    first: Address,
    /// The most terms that a register takes before it is emptied.
    pub block: usize,
}

impl Contract {
    /// The terms that each register takes from `depth`.
    pub(super) fn terms(&self, depth: usize) -> usize {
        if self.tile.product == Product::Dot { depth.div_ceil(self.tile.lanes) } else { depth }
    }

    /// The most terms that each register takes inside the loops over taps.
    pub(super) fn window_terms(&self) -> usize {
        self.window.map_or(1, |(window, _)| window.taps).saturating_mul(self.terms(self.depth))
    }
}

impl Totals {
    /// Room for one tile's totals, if the contraction is long enough to need them.
    pub fn reserve(b: &mut Builder, contract: &Contract) -> Option<Totals> {
        let terms = contract.window_terms().saturating_mul(contract.most_taps);
        (terms > SHORT_TERMS).then(|| {
            let vectors: Vec<Address> = (0..contract.tile.rows * contract.tile.vectors()).map(|_| b.local()).collect();
            Totals { first: vectors[0], block: BLOCK_TERMS.max(terms.isqrt()) }
        })
    }

    /// Total number `index`.
    pub fn at(&self, b: &Builder, index: usize) -> Address {
        self.first.skip(index * b.lanes())
    }

    /// Starts a tile from its zeroed `sums`. Returns the register that counts the terms which they hold.
    pub fn start(&self, b: &mut Builder, sums: &[Vreg]) -> Reg {
        self.store(b, sums);
        b.word(0)
    }

    /// Adds the totals to `sums`.
    pub fn add_to(&self, b: &mut Builder, sums: &[Vreg]) {
        for (index, &sum) in sums.iter().enumerate() {
            b.update(BinaryOp::Add, sum, Source::Memory(self.at(b, index)));
        }
    }

    /// Replaces the totals by `sums`.
    pub fn store(&self, b: &mut Builder, sums: &[Vreg]) {
        for (index, &sum) in sums.iter().enumerate() {
            b.store(sum, self.at(b, index), Count::All);
        }
    }
}
