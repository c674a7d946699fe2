//! The choices of a Winograd convolution that can be given from outside.

use super::Choice;
use super::choose::{Problem, sum};
use super::search::{Candidate, TILE_LABELS, candidates};
use crate::operations::conv::geometry::Geometry;
use crate::plan::Format;
use crate::plan::choices::Chooser;
use crate::plan::cost::{Machine, cheapest_first, even_block};
use crate::problem::Result;

/// Blocks of the depth are multiples of this, up to the longest that is offered.
const DEPTH_STEP: usize = 16;
const MAX_DEPTH_BLOCK: usize = 1024;

/// The planner's `own` choice as `chooser` amends it. Only what meets the accuracy budget is offered.
pub(in crate::operations::conv) fn follow(
    geometry: &Geometry,
    machine: &Machine,
    (accuracy, packed): (f32, Option<&Format>),
    own: Choice,
    chooser: &mut Chooser,
) -> Result<Choice> {
    // Even splits come first, from the planner's size downwards and then upwards.
    let (inputs, steps) = (geometry.inputs, 1..=geometry.inputs.min(MAX_DEPTH_BLOCK).div_ceil(DEPTH_STEP));
    let mut depths: Vec<usize> = steps.map(|steps| inputs.min(steps * DEPTH_STEP)).collect();
    let is_uneven = |depth: usize| even_block(inputs, depth.next_multiple_of(DEPTH_STEP), DEPTH_STEP) < depth;
    depths.sort_by_key(|&depth| (is_uneven(depth), depth > own.depth_block, depth.abs_diff(own.depth_block)));
    let accurate_depths =
        |axes: Candidate| depths.iter().copied().filter(move |&depth| axes.error(&sum(geometry, depth)) <= accuracy);

    let candidates = candidates(geometry, packed.and_then(|format| format.winograd)).filter_map(|axes| {
        let problem = Problem::new(geometry, machine, &axes, accurate_depths(axes).next()?);
        Some((axes.axes(), problem.rough_cycles()))
    });
    let axes = chooser.pick(TILE_LABELS, own.axes, || cheapest_first(candidates))?;
    let options = Candidate::new(geometry, axes);
    let depth_block = chooser.one_of("block-inputs", accurate_depths(options))?;

    let problem = Problem::new(geometry, machine, &options, depth_block);
    let work = problem.work(packed.map(|format| format.width));
    let own_tile = machine.best_tile(&work).filter(|_| axes != own.axes).map_or(own.tile, |(tile, _)| tile);
    let tile = chooser.tile(machine, [work], own_tile)?;

    let block_tiles = problem.best_block(tile, machine.contract(&work, &tile)).map_or(0, |best| best.0.block_tiles);
    let block_tiles = chooser.block("block-tiles", block_tiles, tile.rows, work.rows.next_multiple_of(tile.rows))?;
    Ok(Choice { axes, tile, depth_block, block_tiles })
}
