//! The choices of a direct convolution that can be given from outside.

use super::choose::{blocks, work};
use super::{AXES, Choice};
use crate::operations::conv::geometry::{CHANNELS, Geometry};
use crate::plan::Format;
use crate::plan::choices::Chooser;
use crate::plan::cost::{Machine, cheapest};
use crate::problem::Result;

const BLOCKS: [&str; 4] = ["block-batch", "block-depth", "block-height", "block-width"];

/// The planner's `own` choice, which takes `cycles`, as `chooser` amends it.
pub(in crate::operations::conv) fn follow(
    geometry: &Geometry,
    machine: &Machine,
    packed: Option<&Format>,
    (own, cycles): (Choice, f32),
    chooser: &mut Chooser,
) -> Result<Choice> {
    let long_axes = (0..CHANNELS).rev().filter(|&axis| geometry.axes[axis].output > 1);
    let mut row_axes = [own.row_axis].into_iter().chain(long_axes).collect();
    chooser.narrow("row-axis", &mut row_axes, |&axis| AXES[axis])?;
    let row_axis = row_axes[0];

    let works = geometry.products(packed).map(|product| work(geometry, machine, product, row_axis, packed));
    let works: Vec<_> = works.collect();
    let best = cheapest(works.iter().filter_map(|work| machine.best_tile(work))).filter(|_| row_axis != own.row_axis);
    let tile = chooser.tile(machine, works, best.map_or(own.tile, |(tile, _)| tile))?;

    let (mut block, panels) = blocks(geometry, machine, &tile, row_axis, cycles);
    let all_panels = geometry.slab_columns(tile.product).div_ceil(tile.columns);
    let block_panels = chooser.block("block-panels", panels, 1, all_panels)?;
    for (axis, size) in block.iter_mut().enumerate().rev() {
        let step = if axis == row_axis { tile.rows } else { 1 };
        *size = chooser.block(BLOCKS[axis], *size, step, geometry.axes[axis].output)?;
    }
    Ok(Choice { tile, row_axis, block, block_panels })
}
