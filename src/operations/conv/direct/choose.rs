//! Chooses the axis of the rows, the register tile and the blocks.

use kernelsmith_codegen::generators::contract::{Product, Tile};

use super::{AXES, Choice};
use crate::operations::conv::geometry::{CHANNELS, Geometry};
use crate::operations::conv::select::Planner;
use crate::plan::choices::Chooser;
use crate::plan::cost::{Machine, cheapest, even_block};
use crate::problem::Result;

const BLOCK_NAMES: [&str; 4] = ["block-batch", "block-depth", "block-height", "block-width"];
/// A line this long fills a register tile, and this many outputs fill outer products too well for dot products to win.
const AMPLE_ROWS: usize = 12;
const AMPLE_OUTPUTS: usize = 32;
/// A unit of work is at least this long, so that finding it costs nothing in comparison.
const LEAST_UNIT_CYCLES: f32 = 8000.0;
/// Larger problems have units of up to this length, as long as that leaves so many to share out.
const MOST_UNIT_CYCLES: f32 = 64_000.0;
const ENOUGH_UNITS: f32 = 128.0;
/// Staged boxes are as large as this many units allow, since neighbours stage their overlap twice.
const STAGED_UNITS: f32 = 32.0;
/// Lane-wise products stage no more channels than this, which leaves the room to the pixels.
const STAGED_GROUPED_COLUMNS: usize = 32;
/// Enough pixels that fetching the weights again for them takes little beside the arithmetic.
const SWEEP_PIXELS: usize = 128;
/// A staged line has room for this many pixels: a cache line of each plane, and enough to pay for the weights.
const LEAST_STAGED_ROWS: usize = 16;

/// The decisions that the model prices, with the whole time.
#[derive(Clone, Copy)]
pub struct Lines {
    row_axis: usize,
    tile: Tile,
    pub cycles: f32,
}

impl Planner<'_> {
    /// What the model likes best, unless nothing can read the packed weights.
    pub fn best_direct(&self) -> Option<Lines> {
        // Rows run along the innermost axis, unless that is too short to fill a tile.
        let length = |axis: usize| self.geometry.axes[axis].output;
        let innermost = (0..CHANNELS).rfind(|&axis| length(axis) > 1).unwrap_or(CHANNELS - 1);
        let is_better = |&axis: &usize| length(innermost) < AMPLE_ROWS && length(axis) > length(innermost);
        self.best_along([innermost].into_iter().chain((0..innermost).rev().filter(is_better)))
    }

    fn best_along(&self, row_axes: impl IntoIterator<Item = usize>) -> Option<Lines> {
        let Planner { geometry, machine, packed, .. } = *self;
        let is_worth_trying =
            |&product: &Product| product != Product::Dot || geometry.outputs < AMPLE_OUTPUTS || packed.is_some();
        let all = row_axes.into_iter().flat_map(|row_axis| {
            geometry.products(packed).filter(is_worth_trying).filter_map(move |product| {
                let (tile, line_cycles) = machine.best_tile(&self.line(product, row_axis))?;
                let cycles = self.cycles(product, row_axis, line_cycles);
                Some((Lines { row_axis, tile, cycles }, cycles))
            })
        });
        cheapest(all).map(|(lines, _)| lines)
    }

    /// Takes `chooser` through the decisions, starting from the model's `best`. Also returns the choice's time.
    pub fn choose_direct(&self, mut best: Lines, chooser: &mut Chooser) -> Result<(Choice, f32)> {
        let Planner { geometry, machine, packed, .. } = *self;
        let long_axes = || (0..CHANNELS).rev().filter(|&axis| geometry.axes[axis].output > 1);
        let row_axis = chooser.pick(&[("row-axis", |&axis: &usize| AXES[axis].into())], best.row_axis, long_axes)?;
        if row_axis != best.row_axis {
            best = self.best_along([row_axis]).ok_or_else(|| chooser.dead_end("product"))?;
        }

        let line = |product| self.line(product, row_axis);
        let tile = chooser.tile(machine, geometry.products(packed).map(line), best.tile)?;
        let cycles = self.cycles(tile.product, row_axis, machine.contract(&line(tile.product), &tile));

        let panels = geometry.slab_columns(tile.product).div_ceil(tile.columns);
        let block_panels = chooser.block("block-panels", even_block(panels, self.most_panels(&tile), 1), 1, panels)?;
        let mut block = self.pixel_box(Lines { row_axis, tile, cycles }, block_panels, panels.div_ceil(block_panels));
        for (axis, size) in block.iter_mut().enumerate().rev() {
            let step = if axis == row_axis { tile.rows } else { 1 };
            *size = chooser.block(BLOCK_NAMES[axis], *size, step, geometry.axes[axis].output)?;
        }
        Ok((Choice { tile, row_axis, block, block_panels }, cycles))
    }

    /// The room in the second-level cache for a unit's weights, and again for its pixels.
    fn room_bytes(&self) -> usize {
        self.machine.caches.l2 / 4
    }

    fn is_staged(&self, tile: &Tile) -> bool {
        self.geometry.stages_source(tile.product) || !self.geometry.destination_is_channels_last()
    }

    fn most_panels(&self, tile: &Tile) -> usize {
        let column_bytes = self.geometry.terms() * self.geometry.weights_element.bytes();
        let is_limited = self.is_staged(tile) && tile.product == self.geometry.grouped();
        (if is_limited { STAGED_GROUPED_COLUMNS } else { self.room_bytes() / column_bytes }) / tile.columns
    }

    /// Grows a box of pixels, rows first, until it is worth a unit of work or fills its room in the cache.
    fn pixel_box(&self, lines: Lines, block_panels: usize, panel_blocks: usize) -> [usize; 4] {
        let Lines { row_axis, tile, cycles } = lines;
        let geometry = self.geometry;
        let slabs = geometry.slabs(tile.product);
        let is_staged = self.is_staged(&tile);
        let (inputs, outputs) = geometry.block_channels(&tile, block_panels);
        let bytes = |input_pixels: usize, output_pixels: usize| {
            input_pixels * inputs * geometry.input_element.bytes()
                + output_pixels * outputs * geometry.output_element.bytes()
        };

        let unit_cycles = if is_staged { cycles / STAGED_UNITS } else { (cycles / ENOUGH_UNITS).min(MOST_UNIT_CYCLES) };
        let pixel_cycles = cycles / geometry.pixels() as f32 / (slabs * panel_blocks) as f32;
        let mut pixels = ((unit_cycles.max(LEAST_UNIT_CYCLES) / pixel_cycles) as usize).max(1);
        if slabs > 1 && !is_staged {
            // Groups take turns on one box, and share its cache lines. But each box reads all their weights again.
            let room = self.room_bytes().max(geometry.weights() * geometry.weights_element.bytes());
            pixels = pixels.min(room / (slabs * bytes(geometry.new_pixels(), 1))).max(1);
        }

        let staged_bytes = |block: &[usize; 4]| {
            let patch = geometry.axes.iter().zip(block).map(|(axis, &extent)| axis.staged(extent));
            bytes(patch.product(), block.iter().product())
        };
        // Where a few pixels' inputs alone fill the room, small boxes would stage little but overlap.
        let short_line = std::array::from_fn(|axis| if axis == row_axis { LEAST_STAGED_ROWS } else { 1 });
        let staging_room = self.room_bytes().max(6 * staged_bytes(&[1; 4])).max(staged_bytes(&short_line));

        let mut block = [1; 4];
        for axis in [row_axis].into_iter().chain((0..CHANNELS).rev().filter(|&axis| axis != row_axis)) {
            let extent = geometry.axes[axis].output;
            let step = if axis == row_axis { tile.rows } else { 1 };
            // Transposing wants long rows, and a patch wants several lines.
            let mut limit = if is_staged && axis == row_axis { pixels.clamp(64, 256) } else { pixels };
            loop {
                block[axis] = even_block(extent, limit, step).min(extent);
                if !is_staged || limit <= step || staged_bytes(&block) <= staging_room {
                    break;
                }
                limit = limit.min(extent) / 2;
            }
            pixels /= block[axis];
        }
        block
    }
}

/// How many of the `boxes` meet one block of the weights before the next.
pub(super) fn sweep(geometry: &Geometry, machine: &Machine, choice: &Choice, boxes: usize) -> usize {
    let product = choice.tile.product;
    let has_one_block = choice.block_panels * choice.tile.columns >= geometry.slab_columns(product);
    // A staged patch, and the cache lines that groups share, are dearer to fetch again than the weights.
    let shares_patch = geometry.stages_source(product) && product != geometry.grouped();
    if has_one_block || shares_patch || geometry.slabs(product) > 1 {
        return 1;
    }
    let pixel_bytes = geometry.new_pixels() * geometry.groups * geometry.inputs * geometry.input_element.bytes();
    let cached_pixels = machine.caches.l2 / 2 / pixel_bytes;
    even_block(boxes, cached_pixels.max(SWEEP_PIXELS).div_ceil(choice.block.iter().product()), 1)
}
