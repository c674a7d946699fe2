//! Lists the register tiles that a contraction could have, and finds the fastest.

use kernelsmith_codegen::generators::contract::{Product, Tile};

use super::constants::{CACHE_SET_ROWS, SMALL_TILE_SUMS, TILE_GAP_CYCLES};
use super::{Contraction, Machine, cheapest, even_block};

/// Taller tiles save no more loads worth having, and read more streams than prefetchers follow.
const MAX_ROWS: usize = 14;
/// Tiles of few rows may be wide enough to have this many sums, which leaves 8 of 32 registers for the factors.
const WIDE_TILE_SUMS: usize = 24;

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
        let product = work.product;
        let per_vector = product.columns_per_vector(lanes);
        let widest = if product == Product::Dot { lanes } else { WIDE_TILE_SUMS / work.rows.clamp(2, 4) };
        let vectors = match work.width {
            _ if per_vector == 0 => 1..1,
            Some(1) if product == Product::Dot => 1..widest.min(work.columns) + 1,
            Some(width) if product != Product::Dot && width % per_vector == 0 => {
                width / per_vector..width / per_vector + 1
            }
            Some(_) => 1..1,
            None => 1..widest.min(work.columns.div_ceil(per_vector)) + 1,
        };
        // Holding taps of B in a quarter of the registers saves the loads of A that neighbouring rows share.
        let held = even_block(work.window, self.capabilities.vector_registers / 4, 1);
        let saves_loads = work.distinct_rows(MAX_ROWS, held) < (MAX_ROWS * held) as f32
            && product != Product::Dot
            && (product != Product::Outer || !self.capabilities.lane_multiply);
        vectors.flat_map(move |vectors| {
            let taps = [1].into_iter().chain(saves_loads.then_some(held));
            taps.map(move |taps| Tile { product, lanes, rows: 1, columns: vectors * per_vector, taps })
        })
    }

    /// Every tile of this shape that fits the registers.
    pub fn heights(&self, work: &Contraction, shape: Tile) -> impl Iterator<Item = Tile> {
        (1..=MAX_ROWS.min(work.rows)).map(move |rows| Tile { rows, ..shape }).filter(|tile| self.fits(work, tile))
    }

    fn fits(&self, work: &Contraction, tile: &Tile) -> bool {
        let has_partial_loads =
            work.product != Product::Outer || (!work.is_padded && !work.columns.is_multiple_of(tile.lanes));
        tile.registers(self.capabilities, has_partial_loads) <= self.capabilities.vector_registers
    }

    /// The best number of rows for a tile of this shape. To plan quickly, it prices only the likely ones.
    pub fn best_height(&self, work: &Contraction, shape: Tile) -> Option<(Tile, f32)> {
        let fits = |&rows: &usize| self.fits(work, &Tile { rows, ..shape });
        let most_rows = MAX_ROWS.min(work.tallest).min(work.rows);
        let tallest = (1..=most_rows.min(self.capabilities.vector_registers / shape.vectors())).rfind(fits)?;
        let fewest_tiles = work.rows.div_ceil(tallest);
        let usual =
            [work.rows.div_ceil(fewest_tiles), work.rows.div_ceil(fewest_tiles + 1), tallest.min(CACHE_SET_ROWS)];
        let saves_gap = self.pipeline.small_tile_gap_cycles < TILE_GAP_CYCLES;
        let small = Some(SMALL_TILE_SUMS / shape.vectors()).filter(|rows| saves_gap && (3..tallest).contains(rows));
        let resident = Some(self.resident_rows(work)).filter(|&rows| rows < tallest);
        // These often coincide, and pricing one takes a good part of all planning.
        let mut is_priced = [false; MAX_ROWS + 1];
        let is_new = |&rows: &usize| !std::mem::replace(&mut is_priced[rows], true);
        let tiles = usual
            .into_iter()
            .chain(small)
            .chain(resident)
            .filter(is_new)
            .filter(fits)
            .map(|rows| Tile { rows, ..shape });
        cheapest(tiles.map(|tile| (tile, self.contract(work, &tile))))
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
