//! The choices of a Winograd convolution that can be given from outside.

use kernelsmith_codegen::winograd::AxisTile;

use super::Choice;
use super::choose::{Problem, sum};
use super::search::{AxisOption, tiles};
use crate::operations::conv::geometry::Geometry;
use crate::plan::Format;
use crate::plan::choices::{Chooser, Extents};
use crate::plan::cost::{Machine, even_block};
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
    let accurate_depths = |axes: [AxisOption; 3]| {
        depths.iter().copied().filter(move |&depth| sum(geometry, depth).error(&axes) <= accuracy)
    };

    let candidates = tiles(geometry, packed.and_then(|format| format.winograd)).filter_map(|axes| {
        let problem = Problem::new(geometry, machine, axes.each_ref(), accurate_depths(axes).next()?);
        Some((axes.map(|axis| axis.tile), problem.rough_cycles()))
    });
    let axes = follow_tile(candidates.collect(), own.axes, chooser)?;
    let options = AxisOption::all(geometry, axes);
    let depth_block = chooser.one_of("block-inputs", accurate_depths(options))?;

    let problem = Problem::new(geometry, machine, options.each_ref(), depth_block);
    let work = problem.work(packed.map(|format| format.width));
    let own_tile = machine.best_tile(&work).filter(|_| axes != own.axes).map_or(own.tile, |(tile, _)| tile);
    let tile = chooser.tile(machine, [work], own_tile)?;

    let block_tiles = problem.best_block(tile, machine.contract(&work, &tile)).map_or(0, |best| best.0.block_tiles);
    let block_tiles = chooser.block("block-tiles", block_tiles, tile.rows, work.rows.next_multiple_of(tile.rows))?;
    Ok(Choice { axes, tile, depth_block, block_tiles })
}

/// One of `candidates`, which come with their modelled times.
pub(in crate::operations::conv) fn follow_tile(
    mut candidates: Vec<([AxisTile; 3], f32)>,
    own: [AxisTile; 3],
    chooser: &mut Chooser,
) -> Result<[AxisTile; 3]> {
    candidates.sort_by(|first, second| (first.0 != own).cmp(&(second.0 != own)).then(first.1.total_cmp(&second.1)));
    chooser.narrow("tile", &mut candidates, |(axes, _)| Extents(axes.map(|axis| axis.outputs)))?;
    chooser.narrow("part-taps", &mut candidates, |(axes, _)| Extents(axes.map(|axis| axis.part_taps)))?;
    Ok(candidates[0].0)
}
