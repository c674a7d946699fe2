//! Chooses the algorithm, the tiles, the blocks and the slices of a weight gradient.

use kernelsmith_codegen::generators::contract::{Product, Tile};
use kernelsmith_codegen::winograd::AxisTile;
use kernelsmith_isa::MAX_LANES;

use super::blocks::{COLUMNS, INPUTS, PerFilterAxis};
use super::direct::{DirectChoice, WIDTH};
use super::winograd::WinogradChoice;
use crate::operations::conv::geometry::Geometry;
use crate::operations::conv::winograd::{Candidate, Sum, TILE_LABELS, candidates, finalists};
use crate::plan::choices::{Chooser, Label};
use crate::plan::cost::constants::SLICING_SHARE;
use crate::plan::cost::{Machine, cheapest, cheapest_first, even_block, unaliased};
use crate::problem::{Algorithm, Element, Error, Result};

/// Where the rows are taps, code grows with the kernel's width and a chunk is at least a line.
const MAX_TAP_ROWS: usize = 128;
const MAX_LINE_PIXELS: usize = 1 << 14;
/// This many channels of one image in a block pay for reading the other image again.
pub(super) const AMPLE_CHANNELS: usize = 64;
/// The most inputs or columns in a block, which leaves the cache room for a chunk of them.
const MAX_BLOCK_CHANNELS: usize = 1024;
/// Once the filter needs several blocks anyway, smaller ones make more tasks.
const MAX_SPLIT_INPUTS: usize = 512;
const MAX_SPLIT_COLUMNS: usize = 256;
/// Up to this many taps stay in one block, whatever its size, since they read the same pixels.
const UNSPLIT_TAPS: usize = 512;
const _: () = assert!(MAX_TAP_ROWS <= UNSPLIT_TAPS, "a block must hold all rows of taps");
/// A shorter chunk does not pay for a pass over the sums, and a longer one saves nothing more.
const MIN_CHUNK_PIXELS: usize = 96;
const MAX_CHUNK_PIXELS: usize = 1024;
/// Winograd's chunks have the first of these lengths that is accurate enough, as far as their points fit the bytes.
const CHUNK_TILES: [usize; 2] = [64, 32];
const MIN_CHUNK_TILES: usize = 8;
const MAX_POINT_BYTES: usize = 4 << 20;
/// The most tasks worth making, and the most that all slices' sums may take together.
const ENOUGH_TASKS: usize = 64;
const MAX_SLICED_BYTES: usize = 8 << 20;
/// Each slice has a copy of the filter's sums, so only this many times the planner's own number are offered.
const MORE_SLICES: usize = 4;

const ALGORITHM: Label<Choice> = ("algorithm", |choice| choice.winograd.map_or("direct", |_| "winograd").into());
const ROW_AXIS: Label<Choice> = ("row-axis", |choice| match choice.direct.tile.product {
    Product::Grouped { .. } => "grouped-taps".into(),
    _ if choice.direct.rows_are_taps => "taps".into(),
    _ => "inputs".into(),
});

/// What the planner chose.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choice {
    /// Beside Winograd, this serves the blocks that are not finite.
    pub direct: DirectChoice,
    pub winograd: Option<WinogradChoice>,
    pub block: PerFilterAxis<usize>,
    pub slices: usize,
    /// The part of the modelled time that does not depend on the slices.
    pub summing_cycles: f32,
}

pub(super) struct GradientPlanner<'a> {
    pub geometry: &'a Geometry,
    pub machine: &'a Machine,
    pub accuracy: f32,
}

impl GradientPlanner<'_> {
    pub fn choose(&self, algorithm: Algorithm, chooser: &mut Chooser) -> Result<Choice> {
        let direct = (algorithm != Algorithm::Winograd).then(|| self.direct_choices());
        let winograd = (algorithm != Algorithm::Direct).then(|| self.winograd(None));
        let all = direct.into_iter().flatten().chain(winograd.and_then(Result::ok));
        let ranked: Vec<Choice> = cheapest_first(all.map(|choice| (choice, self.cycles(&choice)))).collect();
        let refusal = Error::NoWinograd { reason: winograd.and_then(Result::err).unwrap_or_default() };

        chooser.begin();
        let mut choice = chooser.pick(&[ALGORITHM], *ranked.first().ok_or(refusal)?, || ranked.clone())?;
        if let Some(best) = choice.winograd {
            let with_tile = |axes| self.winograd(Some(axes)).ok();
            let timed = |tile: Candidate| Some((tile.axes(), self.cycles(&with_tile(tile.axes())?)));
            let others = || cheapest_first(candidates(self.geometry, None).filter_map(timed));
            let axes = chooser.pick(TILE_LABELS, best.axes, others)?;
            if axes != best.axes {
                choice = with_tile(axes).expect("only tiles that could be timed are offered");
            }
        } else {
            choice = chooser.pick(&[ROW_AXIS], choice, || ranked.iter().copied().filter(|it| it.winograd.is_none()))?;
        }
        choice.slices = chooser.block("slices", choice.slices, 1, MORE_SLICES * choice.slices)?;
        Ok(choice)
    }

    /// The best choice for each thing that the rows can run along.
    fn direct_choices(&self) -> impl Iterator<Item = Choice> {
        let width = self.geometry.axes[WIDTH];
        let can_use_taps = width.taps <= MAX_TAP_ROWS && width.output <= MAX_LINE_PIXELS;
        let by_inputs = self.direct(Product::Outer, false);
        let by_taps = can_use_taps.then(|| self.direct(Product::Outer, true));
        let grouped = (can_use_taps && self.geometry.groups > 1).then(|| self.direct(self.geometry.grouped(), true));
        [by_inputs, by_taps.flatten(), grouped.flatten()].into_iter().flatten()
    }

    fn direct(&self, product: Product, rows_are_taps: bool) -> Option<Choice> {
        let (tile, _) = self.machine.best_tile(&self.direct_call(product, rows_are_taps))?;
        // Each block reads the images again. Where those are small, small blocks keep the sums near and give many tasks.
        let block_bytes = (self.image_bytes() as usize / 2).max(self.machine.caches.l1 / 2).min(self.cached_bytes());
        let block = self.block(block_bytes, &tile, if rows_are_taps { 1 } else { tile.rows });
        let direct = DirectChoice { tile, rows_are_taps, chunk: self.chunk(block, rows_are_taps) };
        let summing_cycles = self.direct_cycles(&direct, block);
        let slices = self.slices(block, direct.chunks(self.geometry), summing_cycles);
        Some(Choice { direct, winograd: None, block, slices, summing_cycles })
    }

    /// The best choice with Winograd, and with the tile `only` if that is given.
    fn winograd(&self, only: Option<[AxisTile; 3]>) -> Result<Choice, &'static str> {
        let GradientPlanner { geometry, machine, accuracy } = *self;
        let (tile, point_cycles) = self.point_tile().ok_or("the back end has too few registers")?;
        let block = self.block(self.cached_bytes(), &tile, MAX_LANES);
        let chunk_of = |candidate: &Candidate, most_tiles: usize| {
            let tile_bytes = candidate.points as usize * (block[INPUTS] + tile.columns) * Element::F32.bytes();
            let tiles = candidate.tiles as usize;
            let chunks = tiles.div_ceil(most_tiles.min(MAX_POINT_BYTES / tile_bytes).max(MIN_CHUNK_TILES));
            // An even number of chunks keeps two slices level.
            tiles.div_ceil(if chunks > 1 { chunks.next_multiple_of(2) } else { 1 })
        };
        let cycles = |candidate: &Candidate, most_tiles: usize| {
            self.winograd_cycles(candidate, chunk_of(candidate, most_tiles), block, tile.lanes, point_cycles)
        };
        let samples = (geometry.groups * geometry.inputs * geometry.outputs) as f32;
        let sums = CHUNK_TILES.map(|terms| Sum { terms, parts: 1, samples });
        let best = finalists(geometry, only, &sums, accuracy, cycles)?[0];
        let chunk = chunk_of(&best.candidate, best.terms);
        let winograd = WinogradChoice { axes: best.candidate.axes(), tile, chunk };

        // The direct kernel shares the blocks, so its rows divide their inputs.
        let rows = [4, 2].into_iter().find(|&rows| self.fits(&Tile { rows, ..tile }, true)).unwrap_or(1);
        let fallback = Tile { rows, ..tile };
        let direct = DirectChoice { tile: fallback, rows_are_taps: false, chunk: self.chunk(block, false) };
        let summing_cycles = best.cycles + geometry.split_lines(machine, Product::Outer);
        let slices = self.slices(block, (best.candidate.tiles as usize).div_ceil(chunk), summing_cycles);
        Ok(Choice { direct, winograd: Some(winograd), block, slices, summing_cycles })
    }

    /// The best register tile for Winograd's products, with its [`point_cycles`](Self::point_cycles).
    fn point_tile(&self) -> Option<(Tile, f32)> {
        let product = self.point_product();
        let shapes = self.machine.widths().flat_map(|lanes| self.machine.shapes(&product, lanes));
        let tiles = shapes.flat_map(|shape| [8, 6, 4].map(|rows| Tile { rows: product.rows.min(rows), ..shape }));
        cheapest(tiles.filter(|tile| self.fits(tile, false)).map(|tile| (tile, self.point_cycles(&tile))))
    }

    fn fits(&self, tile: &Tile, has_partial_loads: bool) -> bool {
        tile.registers(self.machine.capabilities, has_partial_loads) <= self.machine.capabilities.vector_registers
    }

    /// What stays in the second-level cache while the images pass through it.
    fn cached_bytes(&self) -> usize {
        self.machine.caches.l2 / 2
    }

    /// The largest block whose sums take about so many `bytes`. Its inputs are all, or a multiple of `input_step`.
    fn block(&self, bytes: usize, tile: &Tile, input_step: usize) -> PerFilterAxis<usize> {
        let geometry = self.geometry;
        let mut taps = geometry.taps();
        let sums = bytes / Element::F32.bytes();
        let sums_per_tap = sums / taps.iter().product::<usize>();
        let all_columns = geometry.slab_columns(tile.product);
        // A block that has every channel reads both images from end to end, so that they can be prefetched.
        let is_whole = geometry.inputs * all_columns <= sums_per_tap;
        let columns_beside = |inputs: usize, most: usize| {
            let rounding_up = if is_whole { tile.columns - 1 } else { 0 };
            even_block(all_columns, (sums_per_tap / inputs).min(most) + rounding_up, tile.columns)
        };
        let (inputs, columns) = if tile.product == Product::Outer {
            let most_columns = if is_whole { MAX_BLOCK_CHANNELS } else { MAX_SPLIT_COLUMNS };
            let most_inputs = if is_whole { MAX_BLOCK_CHANNELS } else { MAX_SPLIT_INPUTS };
            let columns = columns_beside(geometry.inputs.min(AMPLE_CHANNELS), most_columns);
            let inputs = (sums_per_tap / unaliased(Element::F32, columns)).clamp(MAX_LANES, most_inputs);
            (even_block(geometry.inputs, inputs + input_step - 1, input_step).min(geometry.inputs), columns)
        } else {
            // Each column brings channels of both images, of which the shortest chunk must stay in the cache.
            let column_bytes = self.least_line_pixels() * self.pixel_bytes(geometry.new_pixels(), 1);
            let most_columns = (self.cached_bytes() / column_bytes).clamp(AMPLE_CHANNELS, MAX_BLOCK_CHANNELS);
            (geometry.inputs, columns_beside(geometry.inputs, most_columns))
        };
        let mut most_taps = (sums / (inputs * columns)).max(UNSPLIT_TAPS);
        for taps in taps.iter_mut().rev() {
            *taps = even_block(*taps, most_taps, 1);
            most_taps /= *taps;
        }
        let [depth, height, width] = taps;
        [depth, height, width, inputs, columns]
    }

    /// The fewest pixels that are worth a pass over the sums where the rows are taps: four for each tap.
    fn least_line_pixels(&self) -> usize {
        (4 * self.geometry.taps().iter().product::<usize>().max(8)).min(MAX_CHUNK_PIXELS)
    }

    /// A box of pixels whose channels stay in the second-level cache while every tap passes over them.
    fn chunk(&self, block: PerFilterAxis<usize>, rows_are_taps: bool) -> [usize; 4] {
        let geometry = self.geometry;
        let inputs_of_columns = block[COLUMNS] / geometry.outputs * geometry.inputs;
        let inputs = block[INPUTS].max(inputs_of_columns) * geometry.new_pixels();
        let cache_pixels = self.machine.caches.l2 / self.pixel_bytes(inputs, block[COLUMNS]);
        // Rows of taps have few sums to spread the cost of a call over, so their chunks take twice the share.
        let mut pixels = match rows_are_taps {
            true => (cache_pixels / 4).clamp(self.least_line_pixels(), MAX_CHUNK_PIXELS),
            false => (cache_pixels / 8).clamp(MIN_CHUNK_PIXELS, MAX_CHUNK_PIXELS),
        };
        let mut chunk = geometry.axes.map(|axis| axis.output);
        for (axis, size) in chunk.iter_mut().enumerate().rev() {
            if !(rows_are_taps && axis == WIDTH) {
                *size = even_block(*size, pixels, 1);
            }
            pixels = pixels.div_ceil(*size);
        }
        chunk
    }

    /// As many slices as make useful tasks and are worth their sums.
    fn slices(&self, block: PerFilterAxis<usize>, chunks: usize, summing_cycles: f32) -> usize {
        let block_sums: usize = block.iter().product();
        let blocks = self.geometry.weights().div_ceil(block_sums);
        let useful = chunks.min(ENOUGH_TASKS.div_ceil(blocks));
        let fitting = MAX_SLICED_BYTES / Element::F32.bytes() / (blocks * block_sums);
        let cheap = (SLICING_SHARE * summing_cycles / self.slice_cycles()) as usize;
        // A second task is worth any price.
        let affordable = if blocks == 1 { cheap.max(2) } else { cheap };
        // A power of two splits evenly over the usual numbers of threads.
        1 << useful.min(fitting).min(affordable).max(1).ilog2()
    }
}
