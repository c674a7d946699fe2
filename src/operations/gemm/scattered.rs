//! A plain B that outer products read where it lies.
//!
//! A panel is then a few cache lines from each of many rows, and how far apart those are decides all that it costs.

use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::Product;

use super::blocking::BLOCK_L2_SHARE;
use super::choose::{BSource, Form};
use crate::plan::cost::constants::{L1_CONFLICT_FACTOR, L2_CONFLICT_FACTOR, SCATTERED_B_FACTOR};

/// Rows that are a multiple of this many bytes apart reach so few cache sets that they can evict each other.
const CONFLICT_BYTES: usize = 16 * CACHE_LINE_BYTES;
/// The rows that hardware prefetchers follow side by side.
const FOLLOWED_ROWS: usize = 16;
/// The most rows of B in a band, whose pages the first-level TLB then nearly covers.
pub(super) const MAX_BAND_DEPTH: usize = 128;

/// The rows of B that a lone tile of so many `rows` reads side by side. A taller tile has longer to wait for each, and
/// more sums to carry from band to band.
pub(super) fn band_depth(rows: usize) -> usize {
    rows.saturating_mul(rows).saturating_mul(FOLLOWED_ROWS).min(MAX_BAND_DEPTH)
}

pub(super) struct ScatteredB<'a> {
    form: &'a Form<'a>,
    /// From one row to the next.
    row_bytes: usize,
}

impl<'a> ScatteredB<'a> {
    pub fn of(form: &'a Form, product: Product) -> Option<ScatteredB<'a>> {
        let row_bytes = form.shape.b.depth.max(1) * form.shape.b.element.bytes();
        (form.b == BSource::InPlace && product == Product::Outer).then_some(ScatteredB { form, row_bytes })
    }

    /// Whether B spans so much that the lines beside one panel have left the first level when the next needs them.
    pub fn overflows_l1(&self) -> bool {
        self.form.shape.depth * self.row_bytes > 2 * self.form.machine.caches.l1
    }

    /// How many times as long tiles take, if each tile of rows fetches `depth` rows of the panel again.
    pub fn refetch_factor(&self, depth: usize) -> f32 {
        let Form { shape, machine, .. } = self.form;
        // Rows that are a multiple of this far apart skip the sets between them, so each uses up as much of a cache.
        let period_bytes = 1 << self.row_bytes.trailing_zeros();
        let can_conflict = period_bytes >= CONFLICT_BYTES;
        if can_conflict && depth * period_bytes > machine.caches.l2 {
            L2_CONFLICT_FACTOR
        } else if can_conflict && depth * period_bytes.min(machine.way_bytes) > machine.caches.l1 {
            L1_CONFLICT_FACTOR
        } else if shape.b_bytes() > BLOCK_L2_SHARE * machine.caches.l2 as f32 {
            SCATTERED_B_FACTOR
        } else {
            1.0
        }
    }
}
