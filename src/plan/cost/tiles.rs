//! Chooses the register tile of a contraction.

use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::{LONG_SUM, Product, Tile};

use super::{Machine, cheapest, gcd, overlap};
use crate::problem::Element;

/// Taller tiles save no more loads worth having, and read more streams than prefetchers follow.
const MAX_ROWS: usize = 14;
/// The most rows that are counted on to stay in one set of the first-level cache, however many ways it has.
const MOST_ROWS_IN_A_SET: usize = 7;
/// Rows that evict each other take as long as this many loads for each element, even where one load brings several.
const CONFLICT_LOADS: f32 = 3.0;
/// Entering a tile, and entering a loop over the depth.
const TILE_OVERHEAD: f32 = 12.0;
const RUN_OVERHEAD: f32 = 2.0;
/// Only up to this many steps does the gap between tiles outweigh a small tile's extra loads.
const SHORT_SUM: f32 = 16.0;
/// Stores that take this long wait in a queue while the next tile starts. Further ones stall it.
const QUEUED_STORE_CYCLES: f32 = 24.0;

/// One contraction, as far as the choice of a tile depends on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Contraction {
    /// The type of both factors. Sums are of 32 bits.
    pub element: Element,
    pub product: Product,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// Taps that slide along the rows.
    pub window: usize,
    /// The positions in A from one row to the next, and from one of those taps to the next.
    pub window_steps: [usize; 2],
    /// The window's taps continue the depth in memory.
    pub is_contiguous: bool,
    /// All other taps.
    pub outer_taps: f32,
    /// The stride of A's rows.
    pub a_row: usize,
    /// B can be read in whole vectors.
    pub is_padded: bool,
    /// Each row of a panel of B is a short run of a longer row.
    pub is_scattered: bool,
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
            is_scattered: false,
            epilogue: 0,
            width: None,
            tallest: MAX_ROWS,
        }
    }

    /// The positions in A that this many rows and taps read between them.
    fn distinct_rows(&self, rows: usize, taps: usize) -> f32 {
        let [row, tap] = self.window_steps;
        let divisor = if row == 1 || tap == 1 { 1 } else { gcd(row, tap) };
        (rows * taps - rows.saturating_sub(tap / divisor) * taps.saturating_sub(row / divisor)) as f32
    }

    fn has_partial_loads(&self, lanes: usize) -> bool {
        match self.product {
            Product::Outer => !self.is_padded && !self.columns.is_multiple_of(lanes),
            Product::Dot | Product::Grouped { .. } => true,
        }
    }
}

impl Machine {
    /// The fastest tile that fits the registers, with the time that the whole contraction takes.
    pub fn best_tile(&self, work: &Contraction) -> Option<(Tile, f32)> {
        cheapest(self.widths().filter_map(|lanes| self.best_tile_of(work, lanes)))
    }

    /// Like [`best_tile`](Self::best_tile), for one width of vectors.
    pub fn best_tile_of(&self, work: &Contraction, lanes: usize) -> Option<(Tile, f32)> {
        cheapest(self.shapes(work, lanes).filter_map(|shape| self.best_height(work, shape)))
    }

    /// The tiles to try, with their heights still open.
    pub fn shapes(&self, work: &Contraction, lanes: usize) -> impl Iterator<Item = Tile> {
        let (product, per_vector) = (work.product, work.product.columns_per_vector(lanes));
        let widest = if product == Product::Dot { lanes } else { (24 / work.rows).clamp(6, 12) };
        let vectors = match work.width {
            _ if per_vector == 0 => 1..1,
            Some(1) if product == Product::Dot => 1..widest.min(work.columns) + 1,
            Some(width) if product != Product::Dot && width % per_vector == 0 => {
                width / per_vector..width / per_vector + 1
            }
            Some(_) => 1..1,
            None => 1..widest.min(work.columns.div_ceil(per_vector)) + 1,
        };
        let held = super::even_block(work.window, self.capabilities.vector_registers / 4, 1);
        let slides = work.distinct_rows(MAX_ROWS, held) < (MAX_ROWS * held) as f32
            && product != Product::Dot
            && (product != Product::Outer || !self.capabilities.lane_multiply);
        vectors.flat_map(move |vectors| {
            let taps = [1].into_iter().chain(slides.then_some(held));
            taps.map(move |taps| Tile { product, lanes, rows: 1, columns: vectors * per_vector, taps })
        })
    }

    /// Every tile of this shape that fits the registers.
    pub fn heights(&self, work: &Contraction, shape: Tile) -> impl Iterator<Item = Tile> {
        (1..=MAX_ROWS.min(work.rows)).map(move |rows| Tile { rows, ..shape }).filter(|tile| self.fits(work, tile))
    }

    fn fits(&self, work: &Contraction, tile: &Tile) -> bool {
        tile.registers(self.capabilities, work.has_partial_loads(tile.lanes)) <= self.capabilities.vector_registers
    }

    /// How many rows of A can each keep a line in the first-level cache, where one way of each set is left to B.
    fn resident_rows(&self, work: &Contraction) -> usize {
        let free_ways = (self.caches.l1 / self.way_bytes).saturating_sub(1).clamp(1, MOST_ROWS_IN_A_SET);
        if work.a_row == 0 {
            usize::MAX
        } else {
            self.sets_reached(work.a_row.wrapping_mul(work.element.bytes())) * free_ways
        }
    }

    /// The best number of rows for a tile of this shape.
    pub fn best_height(&self, work: &Contraction, shape: Tile) -> Option<(Tile, f32)> {
        let registers = self.capabilities.vector_registers;
        let fits = |&rows: &usize| self.fits(work, &Tile { rows, ..shape });
        let tallest = (1..=MAX_ROWS.min(work.tallest).min(work.rows).min(registers / shape.vectors())).rfind(fits)?;
        let tiles = work.rows.div_ceil(tallest);
        let heights = [work.rows.div_ceil(tiles), work.rows.div_ceil(tiles + 1), tallest.min(MOST_ROWS_IN_A_SET)];
        let resident = Some(self.resident_rows(work)).filter(|&rows| rows < tallest && !heights.contains(&rows));
        let seamless = Some(self.pipeline.seamless_sums / shape.vectors()).filter(|rows| (3..tallest).contains(rows));
        cheapest(
            heights
                .into_iter()
                .chain(seamless)
                .chain(resident)
                .filter(fits)
                .map(|rows| Tile { rows, ..shape })
                .map(|tile| (tile, self.contract(work, &tile))),
        )
    }

    /// The whole contraction, with B coming from no further than its own size forces.
    pub fn contract(&self, work: &Contraction, tile: &Tile) -> f32 {
        let split = |extent: usize, size: usize| [(extent / size, size), (1, extent % size)];
        let per_vector = tile.product.columns_per_vector(tile.lanes);
        let mut cycles = 0.0;
        for (row_tiles, rows) in split(work.rows, tile.rows) {
            for (panels, columns) in split(work.columns, tile.columns) {
                if row_tiles.min(rows).min(panels).min(columns) > 0 {
                    cycles +=
                        (row_tiles * panels) as f32 * self.one_tile(work, tile, rows, columns.div_ceil(per_vector));
                }
            }
        }
        cycles
    }

    fn one_tile(&self, work: &Contraction, tile: &Tile, rows: usize, vectors: usize) -> f32 {
        let (lanes, sums, held) = (tile.lanes, (rows * vectors) as f32, tile.taps as f32);
        let (run, runs) = if work.is_contiguous && tile.taps == 1 {
            (work.depth * work.window, 1)
        } else {
            (work.depth, work.window)
        };
        let runs = runs as f32 * work.outer_taps;
        let steps = runs * if tile.product == Product::Dot { run.div_ceil(lanes) } else { run } as f32;

        let distinct_rows = work.distinct_rows(rows, tile.taps) / held;
        let (a_loads, shuffles) = match tile.product {
            Product::Outer if self.capabilities.lane_multiply => (distinct_rows / run.clamp(1, lanes) as f32, 0.0),
            Product::Outer | Product::Dot => (distinct_rows, 0.0),
            Product::Grouped { inputs: 1, outputs: 1 } => (distinct_rows * vectors as f32, 0.0),
            Product::Grouped { .. } => (1.7 * distinct_rows * vectors as f32, distinct_rows * vectors as f32),
        };
        let a_slots =
            if rows > self.resident_rows(work) { CONFLICT_LOADS * a_loads.max(distinct_rows) } else { a_loads };
        // Short runs fill parts of cache lines, in few sets, and no prefetcher brings them to the tiles after the first.
        let b_elements = (vectors * lanes) as f32 * if work.is_scattered && work.rows > tile.rows { 2.0 } else { 1.0 };
        let a_load = self.load(if tile.product == Product::Outer { 1 } else { lanes });
        // A panel is near only for the tiles that follow the first.
        let b_resident = steps * if work.rows > tile.rows { b_elements } else { b_elements.max(work.columns as f32) };
        let loads = (a_slots * a_load + vectors as f32 * self.load(lanes))
            .max(self.stream_f32(b_elements, b_resident.min(steps * b_elements + self.caches.l1 as f32)));
        let is_long = work.depth >= LONG_SUM || (tile.taps > 1 && work.window >= LONG_SUM);
        let chains = if is_long { Tile::ways(rows * vectors) as f32 } else { 1.0 };
        let arithmetic = ((sums + 0.5 * shuffles) * self.multiply_add(lanes))
            .max(shuffles / self.pipeline.permutes * lanes as f32 / self.capabilities.lanes as f32)
            .max(self.pipeline.multiply_add_latency / chains);
        // Narrow vectors may have the same peak, but they take more of the front end for it.
        let issue = 0.025 * (sums + a_loads + vectors as f32);

        let (results, reduction) = match tile.product {
            Product::Dot => (rows as f32, 3.0 * sums + 2.0 * (rows as u32 * (lanes / vectors).max(1).ilog2()) as f32),
            _ => (sums, 0.0),
        };
        let epilogue = (reduction + results * work.epilogue as f32) * self.multiply_add(lanes);
        let computing = steps * (overlap(arithmetic, loads) + issue) + runs * RUN_OVERHEAD / held + epilogue;
        // Panels that end inside a cache line fetch it twice, and lane-wise products have no arithmetic to hide that.
        let splits_lines =
            work.columns > tile.columns && !tile.columns.is_multiple_of(CACHE_LINE_BYTES / work.element.bytes());
        let is_lane_wise = matches!(tile.product, Product::Grouped { .. });
        let refetching = if splits_lines && is_lane_wise { steps * distinct_rows + 2.0 * rows as f32 } else { 0.0 };
        let storing = results * self.store(lanes);
        let queued = storing.min(QUEUED_STORE_CYCLES);
        let is_seamless = !is_lane_wise
            && steps <= SHORT_SUM
            && (2..rows).contains(&vectors)
            && rows * vectors <= self.pipeline.seamless_sums;
        let entering = if is_seamless { RUN_OVERHEAD } else { TILE_OVERHEAD };
        overlap(computing + refetching + entering, queued) + storing - queued
    }
}

/// A tile in words.
pub(crate) fn describe(tile: &Tile) -> String {
    let product = match tile.product {
        Product::Outer => "outer products",
        Product::Grouped { .. } => "lane-wise products",
        Product::Dot => "dot products",
    };
    let held = if tile.taps > 1 { format!(", {} taps held", tile.taps) } else { String::new() };
    format!("{} rows x {} columns in vectors of {}, {product}{held}", tile.rows, tile.columns, tile.lanes)
}
