//! The time that a contraction takes with a given register tile.

use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::{LONG_SUM, Product, Tile};

use super::constants::*;
use super::{Machine, bytes_of, gcd, overlap};
use crate::problem::Element;

/// One contraction, as far as the time of a tile depends on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Contraction {
    /// The type of both factors. Sums are of 32 bits.
    pub element: Element,
    pub product: Product,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// The taps of a convolution that slide along the rows.
    pub window: usize,
    /// The positions in A from one row to the next, and from one of those taps to the next.
    pub window_steps: [usize; 2],
    /// The window's taps continue the depth in memory.
    pub is_contiguous: bool,
    /// The mean number of taps along the other axes.
    pub outer_taps: f32,
    /// The stride of A's rows.
    pub a_row: usize,
    /// B can be read in whole vectors.
    pub is_padded: bool,
    /// How many times its size a panel of B weighs on the caches, when several tiles of rows share it.
    pub b_fetch_factor: f32,
    /// Instructions in the epilogue of one vector.
    pub epilogue: usize,
    /// The width of the panels, if packed weights have settled it.
    pub width: Option<usize>,
    /// The most rows in a tile.
    pub tallest: usize,
}

impl Contraction {
    /// A plain product with packed B.
    pub fn new(element: Element, product: Product, [rows, columns, depth]: [usize; 3]) -> Contraction {
        Contraction {
            element,
            product,
            rows,
            columns,
            depth,
            window: 1,
            window_steps: [1; 2],
            is_contiguous: false,
            outer_taps: 1.0,
            a_row: 1,
            is_padded: true,
            b_fetch_factor: 1.0,
            epilogue: 0,
            width: None,
            tallest: usize::MAX,
        }
    }

    /// The positions in A that this many rows and taps read between them.
    pub(super) fn distinct_rows(&self, rows: usize, taps: usize) -> f32 {
        let [row_step, tap_step] = self.window_steps;
        let divisor = if row_step == 1 || tap_step == 1 { 1 } else { gcd(row_step, tap_step) };
        let repeats = rows.saturating_sub(tap_step / divisor) * taps.saturating_sub(row_step / divisor);
        (rows * taps - repeats) as f32
    }
}

impl Machine {
    /// How many rows of A can each keep a line in the first-level cache, where one way of each set is left to B.
    pub(super) fn resident_rows(&self, work: &Contraction) -> usize {
        let free_ways = (self.caches.l1 / self.way_bytes).saturating_sub(1).clamp(1, CACHE_SET_ROWS);
        let row_bytes = work.a_row.wrapping_mul(work.element.bytes());
        if work.a_row == 0 { usize::MAX } else { self.sets_reached(row_bytes) * free_ways }
    }

    /// The whole contraction, with B coming from no further than its own size forces.
    pub fn contract(&self, work: &Contraction, tile: &Tile) -> f32 {
        let whole_and_edge = |extent: usize, size: usize| [(extent / size, size), (1, extent % size)];
        let per_vector = tile.product.columns_per_vector(tile.lanes);
        let mut cycles = 0.0;
        for (row_tiles, rows) in whole_and_edge(work.rows, tile.rows) {
            for (panels, columns) in whole_and_edge(work.columns, tile.columns) {
                if row_tiles.min(rows).min(panels).min(columns) > 0 {
                    let vectors = columns.div_ceil(per_vector);
                    cycles += (row_tiles * panels) as f32 * self.one_tile(work, tile, rows, vectors);
                }
            }
        }
        cycles
    }

    /// One tile, of which an edge may leave only so many `rows` and `vectors`.
    fn one_tile(&self, work: &Contraction, tile: &Tile, rows: usize, vectors: usize) -> f32 {
        let Tile { product, lanes, taps: held_taps, .. } = *tile;
        let sums = (rows * vectors) as f32;
        let is_lane_wise = matches!(product, Product::Grouped { .. });

        // The sum is some loops over the depth. In each step of one, every register takes one multiply-add.
        let joined_taps = if work.is_contiguous && held_taps == 1 { work.window } else { 1 };
        let loop_depth = work.depth * joined_taps;
        let loops = if joined_taps == 1 { work.window as f32 } else { 1.0 } * work.outer_taps;
        let steps = loops * if product == Product::Dot { loop_depth.div_ceil(lanes) } else { loop_depth } as f32;

        // The loads of one step.
        let a_rows = work.distinct_rows(rows, held_taps) / held_taps as f32;
        let a_vectors = a_rows * vectors as f32;
        let (a_loads, shuffles) = match product {
            Product::Outer if self.capabilities.lane_multiply => (a_rows / loop_depth.clamp(1, lanes) as f32, 0.0),
            Product::Outer | Product::Dot => (a_rows, 0.0),
            Product::Grouped { inputs: 1, outputs: 1 } => (a_vectors, 0.0),
            Product::Grouped { .. } => (SPREAD_GROUP_LOADS * a_rows * vectors as f32, a_vectors),
        };
        let a_slots = if rows > self.resident_rows(work) { CONFLICT_LOADS * a_loads.max(a_rows) } else { a_loads };
        let a_loading = a_slots * self.load(if product == Product::Outer { 1 } else { lanes });
        let b_loading = vectors as f32 * self.load(lanes);
        let loading = (a_loading + b_loading).max(self.fetch_b(work, tile, vectors, steps));

        // The arithmetic of one step.
        let is_long = work.depth >= LONG_SUM || (held_taps > 1 && work.window >= LONG_SUM);
        let chains = if is_long { Tile::ways(rows * vectors) as f32 } else { 1.0 };
        let multiplying = (sums + SPREAD_GROUP_MULTIPLY_ADDS * shuffles) * self.multiply_add(lanes);
        let shuffling = shuffles / self.pipeline.permutes * lanes as f32 / self.capabilities.lanes as f32;
        let arithmetic = multiplying.max(shuffling).max(self.pipeline.multiply_add_latency / chains);
        let issuing = ISSUE_CYCLES * (sums + a_loads + vectors as f32);
        let summing = steps * (overlap(arithmetic, loading) + issuing) + loops * DEPTH_LOOP_CYCLES / held_taps as f32;

        // Dot products fold each row's sums into one vector of results.
        let (results, folding) = if product == Product::Dot {
            let halvings = rows as u32 * (lanes / vectors).max(1).ilog2();
            (rows as f32, PAIR_FOLD_INSTRUCTIONS * sums + HALF_FOLD_INSTRUCTIONS * halvings as f32)
        } else {
            (sums, 0.0)
        };
        let epilogue = (folding + results * work.epilogue as f32) * self.multiply_add(lanes);
        let storing = results * self.store(lanes);
        let queued = storing.min(QUEUED_STORE_CYCLES);

        // Panels that end inside a cache line fetch it twice, and lane-wise products have no arithmetic to hide that.
        let splits_lines = is_lane_wise
            && work.columns > tile.columns
            && !(tile.columns * work.element.bytes()).is_multiple_of(CACHE_LINE_BYTES);
        let refetching = if splits_lines { steps * a_rows + SPLIT_LINE_STORE_CYCLES * rows as f32 } else { 0.0 };
        let is_small = !is_lane_wise && (2..rows).contains(&vectors) && rows * vectors <= SMALL_TILE_SUMS;
        let gap =
            if is_small && steps <= SHORT_SUM_STEPS { self.pipeline.small_tile_gap_cycles } else { TILE_GAP_CYCLES };
        overlap(summing + epilogue + refetching + gap, queued) + storing - queued
    }

    /// Bringing one step's `vectors` of B into the first-level cache.
    fn fetch_b(&self, work: &Contraction, tile: &Tile, vectors: usize, steps: f32) -> f32 {
        let is_shared = work.rows > tile.rows;
        let factor = if is_shared { work.b_fetch_factor } else { 1.0 };
        let step_bytes = factor * bytes_of(work.element, (vectors * tile.lanes) as f32);
        let panel_bytes = steps * step_bytes;
        // A lone tile of rows goes through all of B before it meets a panel again.
        let passed_bytes = if is_shared { 0.0 } else { steps * bytes_of(work.element, work.columns as f32) };
        let most_bytes = panel_bytes + UNSHARED_B_FULLNESS * self.caches.l1 as f32;
        self.stream(step_bytes, passed_bytes.max(panel_bytes).min(most_bytes))
    }
}
