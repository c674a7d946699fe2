//! Chooses the Winograd tile, the register tile and the blocks, within an accuracy budget.

use std::cell::LazyCell;
use std::iter;

use kernelsmith_codegen::generators::contract::Tile;
use kernelsmith_codegen::winograd::AxisTile;

use super::cost::{Model, ideal_cycles};
use super::search::{Candidate, Sum, TILE_LABELS, candidates, finalists};
use super::{Choice, POINT};
use crate::operations::conv::geometry::{Axis, Geometry};
use crate::operations::conv::select::Planner;
use crate::plan::choices::Chooser;
use crate::plan::cost::{cheapest, cheapest_first, even_block};
use crate::problem::Result;

/// The most of V and M in one worker's block, unless one register tile needs more. It bounds the scratch.
const MAX_BLOCK_BYTES: usize = 6 << 20;
/// The limits on a block's tiles that the model compares. Larger blocks read the weights less often.
const BLOCK_TILES: [usize; 3] = [16, 28, 48];
/// So few tiles stay one block, which leaves the schedule free to split them as the threads need.
const FEW_TILES: usize = 64;
/// The limits on the input channels that are summed on their own, fastest first.
const DEPTH_BLOCKS: [usize; 4] = [256, 128, 64, 32];
/// Blocks of the depth are multiples of this many channels, up to the longest that is offered.
const DEPTH_STEP: usize = 16;
const MAX_DEPTH_BLOCK: usize = 1024;
/// Register tiles with no more rows than this read their weights too fast for the second-level cache.
const SHORT_TILE_ROWS: usize = 4;

impl Planner<'_> {
    /// What the model likes best, or why there is nothing that takes less than `to_beat`.
    pub fn best_winograd(&self, to_beat: f32) -> Result<Choice, &'static str> {
        let Planner { geometry, machine, accuracy, .. } = *self;
        let finalists =
            finalists(geometry, self.packed_tile(), &sums(geometry), accuracy, ideal_cycles(geometry, machine))?;
        let choices = finalists.iter().filter(|finalist| finalist.cycles < to_beat).filter_map(|finalist| {
            let model = Model { geometry, machine, candidate: &finalist.candidate, depth_block: finalist.terms };
            let tile = self.best_register_tile(&model)?;
            best_block(&Model { depth_block: self.near_depth_block(&model, &tile), ..model }, tile)
        });
        let best = cheapest(choices).filter(|(_, cycles)| *cycles < to_beat);
        best.map(|(choice, _)| choice).ok_or("it is slower than the direct algorithm")
    }

    /// Takes `chooser` through the decisions, starting from the model's `best`. All that is offered meets the budget.
    pub fn choose_winograd(&self, best: Choice, chooser: &mut Chooser) -> Result<Choice> {
        let Planner { geometry, machine, packed, .. } = *self;
        // The other depths are listed only if the best is not accurate enough, or the chooser asks for them.
        let other_depths = LazyCell::new(|| depth_blocks(geometry.inputs, best.depth_block));
        let accurate_depths = |candidate: Candidate| {
            let depths = iter::once(best.depth_block).chain(iter::once_with(|| other_depths.iter().copied()).flatten());
            depths.filter(move |&depth_block| self.is_accurate(&candidate, depth_block))
        };
        let others = || {
            let cycles = ideal_cycles(geometry, machine);
            let timed = move |other: Candidate| Some((other.axes(), cycles(&other, accurate_depths(other).next()?)));
            cheapest_first(candidates(geometry, self.packed_tile()).filter_map(timed))
        };
        let axes = chooser.pick(TILE_LABELS, best.axes, others)?;
        let candidate = Candidate::new(geometry, axes);
        let depth_block = chooser.one_of("block-inputs", accurate_depths(candidate))?;

        let model = Model { geometry, machine, candidate: &candidate, depth_block };
        let is_best = axes == best.axes && depth_block == best.depth_block;
        let tile = if is_best { best.tile } else { self.best_register_tile(&model).unwrap_or(best.tile) };
        let tile = chooser.tile(machine, [model.gemm(packed)], tile)?;

        let best = if is_best && tile == best.tile {
            best
        } else {
            best_block(&model, tile).map_or(best, |(choice, _)| choice)
        };
        let all_tiles = (candidate.tiles as usize).next_multiple_of(tile.rows);
        let block_tiles = chooser.block("block-tiles", best.block_tiles, tile.rows, all_tiles)?;
        Ok(Choice { axes, tile, depth_block, block_tiles })
    }

    /// What weights would have to be packed for, where those that were packed for `tile` cannot be used.
    pub fn misfit(&self, tile: [AxisTile; 3]) -> String {
        let Planner { geometry, accuracy, .. } = *self;
        let is_accurate = |geometry: &Geometry| {
            sums(geometry).iter().any(|sum| Candidate::new(geometry, tile).error(sum) <= accuracy)
        };
        // A large image fills every slot of a tile, and averages the errors of many tiles.
        const LARGE: usize = 1 << 12;
        let axes = geometry.axes.map(|axis| Axis { input: LARGE * axis.dilation, output: LARGE, ..axis });
        if candidates(geometry, Some(tile)).next().is_none() {
            "for its own kernel and strides".into()
        } else if is_accurate(geometry) {
            "for its own back end".into()
        } else if is_accurate(&Geometry { axes, ..geometry.clone() }) {
            "for its own image, which is too small for that tile to keep the accuracy budget; `Auto` would go direct"
                .into()
        } else {
            format!("for its own accuracy budget of {accuracy:e}")
        }
    }

    fn packed_tile(&self) -> Option<[AxisTile; 3]> {
        self.packed?.winograd
    }

    fn is_accurate(&self, candidate: &Candidate, depth_block: usize) -> bool {
        candidate.error(&sum(self.geometry, depth_block)) <= self.accuracy
    }

    fn best_register_tile(&self, model: &Model) -> Option<Tile> {
        let machine = self.machine;
        let gemm = model.gemm(self.packed);
        // A narrower vector is worth trying only where the wider leaves lanes empty.
        let widths = machine.widths().filter(|&lanes| {
            lanes == machine.capabilities.lanes || !gemm.columns.is_multiple_of(2 * lanes) || self.packed.is_some()
        });
        let shapes = widths.flat_map(|lanes| machine.shapes(&gemm, lanes));
        let tiles = shapes.filter_map(|shape| machine.best_height(&gemm, shape));
        cheapest(tiles.map(|(tile, cycles)| (tile, model.register_tile_cycles(&tile, cycles)))).map(|(tile, _)| tile)
    }

    /// The model's block of the depth, or a shorter one if a short register tile needs its weights in the first level.
    fn near_depth_block(&self, model: &Model, tile: &Tile) -> usize {
        let rereads_weights = tile.rows <= SHORT_TILE_ROWS && model.candidate.tiles > tile.rows as f32;
        let overflows = model.depth_block * tile.columns * POINT.bytes() >= self.machine.caches.l1;
        let shorter = even_block(self.geometry.inputs, DEPTH_BLOCKS[1], DEPTH_STEP).min(model.depth_block);
        let is_better = rereads_weights && overflows && self.is_accurate(model.candidate, shorter);
        if is_better { shorter } else { model.depth_block }
    }
}

/// Completes a choice with the best block of tiles, and gives its whole time.
fn best_block(model: &Model, tile: Tile) -> Option<(Choice, f32)> {
    let Model { geometry, machine, candidate, depth_block } = *model;
    let tiles = candidate.tiles as usize;
    let room = MAX_BLOCK_BYTES / (candidate.points as usize * (geometry.inputs + tile.columns) * POINT.bytes());
    let one_block = [tiles.next_multiple_of(tile.rows)];
    let limits = if tiles <= FEW_TILES { &one_block[..] } else { &BLOCK_TILES };
    let gemm_cycles = machine.contract(&model.gemm(None), &tile);
    cheapest(limits.iter().map(|&limit| {
        let block_tiles = even_block(tiles, room.min(limit), tile.rows);
        let cycles = model.cycles(&tile, gemm_cycles, block_tiles);
        (Choice { axes: candidate.axes(), tile, depth_block, block_tiles }, cycles)
    }))
}

/// Every block of the depth that is offered. Even splits come first, from `best` downwards and then upwards.
fn depth_blocks(inputs: usize, best: usize) -> Vec<usize> {
    let steps = 1..=inputs.min(MAX_DEPTH_BLOCK).div_ceil(DEPTH_STEP);
    let mut depths: Vec<usize> = steps.map(|steps| inputs.min(steps * DEPTH_STEP)).collect();
    let is_uneven = |depth: usize| even_block(inputs, depth.next_multiple_of(DEPTH_STEP), DEPTH_STEP) < depth;
    depths.sort_by_key(|&depth| (is_uneven(depth), depth > best, depth.abs_diff(best)));
    depths
}

/// The ways to sum over the input channels, fastest first.
fn sums(geometry: &Geometry) -> [Sum; DEPTH_BLOCKS.len()] {
    DEPTH_BLOCKS.map(|limit| sum(geometry, even_block(geometry.inputs, limit, DEPTH_STEP).min(geometry.inputs)))
}

/// The sum over the input channels, in blocks.
pub(super) fn sum(geometry: &Geometry, depth_block: usize) -> Sum {
    /// The errors in one tile move together, so about this many pixels make one sample.
    const SAMPLE_PIXELS: f32 = 32.0;
    let samples = (geometry.groups * geometry.outputs) as f32 * (geometry.pixels() as f32 / SAMPLE_PIXELS).max(1.0);
    Sum { terms: depth_block, parts: geometry.inputs.div_ceil(depth_block), samples }
}
