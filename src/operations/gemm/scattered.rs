//! A *scattered* B is a plain one that outer products read where it lies, and whose rows are longer than a panel.
//!
//! A panel is then a few cache lines from each of many rows. All that the planner knows of that is here, and follows
//! from the bytes between those rows.

use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::Product;

use super::blocking::BLOCK_L2_SHARE;
use super::choose::{BSource, Form};
use crate::plan::cost::Contraction;
use crate::plan::cost::constants::*;

/// Rows that are a multiple of this many bytes apart reach so few cache sets that they can evict each other.
const CONFLICT_BYTES: usize = 16 * CACHE_LINE_BYTES;
/// The rows that hardware prefetchers follow side by side.
const FOLLOWED_ROWS: usize = 16;
/// The most rows in a band. More would leave the nearer caches before the next panel reads on along them.
pub(super) const MAX_BAND_DEPTH: usize = 128;

impl Form<'_> {
    pub fn is_scattered(&self, product: Product, panel_columns: usize) -> bool {
        self.b == BSource::InPlace && product == Product::Outer && self.shape.b.depth > panel_columns
    }

    fn row_bytes(&self) -> usize {
        self.shape.b.depth.max(1) * self.shape.b.element.bytes()
    }

    /// If B spans well over the first-level cache, the lines beside one panel are gone when the next needs them. It is
    /// then read in *bands* of a few rows.
    pub fn needs_bands(&self) -> bool {
        self.shape.depth * self.row_bytes() > 2 * self.machine.caches.l1
    }

    /// The rows in a band. With more rows of A there is longer to wait for each, and there are more sums to carry.
    pub fn band_depth(&self) -> usize {
        self.shape.rows().saturating_pow(2).saturating_mul(FOLLOWED_ROWS).min(MAX_BAND_DEPTH)
    }

    /// What a tile sees of a scattered B, where it would see `dense` of a staged one.
    pub fn scatter(&self, dense: Contraction) -> Contraction {
        let depth = if self.needs_bands() { self.band_depth().min(self.shape.depth) } else { dense.depth };
        Contraction { depth, b_fetch_factor: SCATTERED_FETCH_FACTOR, ..dense }
    }

    /// How many times as long tiles take, if each tile of rows fetches `depth` rows of the panel again.
    pub fn refetch_factor(&self, depth: usize) -> f32 {
        let Form { shape, machine, .. } = self;
        // Rows that are a multiple of this far apart skip the sets between them, so each uses up as much of a cache.
        let period_bytes = 1 << self.row_bytes().trailing_zeros();
        let can_conflict = period_bytes >= CONFLICT_BYTES;
        if can_conflict && depth * period_bytes > machine.caches.l2 {
            L2_CONFLICT_FACTOR
        } else if can_conflict && depth * period_bytes.min(machine.way_bytes) > machine.caches.l1 {
            L1_CONFLICT_FACTOR
        } else if shape.b_bytes() > BLOCK_L2_SHARE * machine.caches.l2 as f32 {
            FAR_ROWS_FACTOR
        } else {
            1.0
        }
    }
}
