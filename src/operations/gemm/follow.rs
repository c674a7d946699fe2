//! The choices of a matrix product that can be given from outside.

use kernelsmith_codegen::generators::contract::Product;

use super::choose::{Choice, MAX_DEPTH_BLOCK, Supply, candidates, work};
use super::shape::Shape;
use crate::plan::choices::Chooser;
use crate::plan::cost::Machine;
use crate::problem::Result;

const DEPTH_STEP: usize = 16;

/// The planner's choice among `shapes`, as `chooser` amends it. `width` is that of panels that are already packed.
pub(super) fn follow(
    shapes: &[Shape],
    machine: &Machine,
    (is_packed, width): (bool, Option<usize>),
    chooser: &mut Chooser,
) -> Result<(Shape, Choice)> {
    let each =
        |shape| candidates(shape, machine, is_packed, width).map(move |(choice, cycles)| (shape, choice, cycles));
    let mut forms: Vec<(&Shape, Choice, f32)> = shapes.iter().flat_map(each).collect();
    forms.sort_by(|first, second| first.2.total_cmp(&second.2));
    chooser.narrow("order", &mut forms, |(shape, ..)| if shape.is_transposed { "transposed" } else { "plain" })?;
    chooser.narrow("b", &mut forms, |(_, choice, _)| match choice.b {
        Supply::Packed => "packed",
        Supply::InPlace => "in-place",
        Supply::Staged => "staged",
    })?;

    let (shape, best, _) = forms[0];
    let works =
        forms.iter().map(|(_, form, _)| work(shape, machine, form.tile.product, (form.b, form.stages_a), width));
    let tile = chooser.tile(machine, works, best.tile)?;
    let own = forms.iter().map(|form| form.1).find(|form| form.tile.product == tile.product).unwrap_or(best);

    // Dot products load A in vectors.
    let mut stagings = vec![own.stages_a, true];
    stagings.extend((tile.product != Product::Dot || shape.a.depth == 1).then_some(false));
    chooser.narrow("a", &mut stagings, |&is_staged| if is_staged { "staged" } else { "in-place" })?;

    let [rows, columns, depth] = own.block;
    let depth = chooser.block("block-depth", depth, DEPTH_STEP, shape.depth.min(MAX_DEPTH_BLOCK))?;
    let columns =
        chooser.block("block-columns", columns, tile.columns, shape.columns().next_multiple_of(tile.columns))?;
    let rows = chooser.block("block-rows", rows, tile.rows, shape.rows().next_multiple_of(tile.rows))?;
    let mut orders = vec![own.rows_outermost, !own.rows_outermost];
    chooser.narrow("outer-loop", &mut orders, |&is_rows| if is_rows { "rows" } else { "columns" })?;
    let (stages_a, rows_outermost) = (stagings[0], orders[0]);
    Ok((shape.clone(), Choice { tile, stages_a, block: [rows, columns, depth], rows_outermost, ..own }))
}
