//! The choices of a weight gradient that can be given from outside. The planner derives its tiles and blocks from them.

use kernelsmith_codegen::generators::contract::Product;

use super::choose::{Choice, direct_choices, winograd};
use crate::operations::conv::geometry::Geometry;
use crate::operations::conv::winograd::{self, TILE_LABELS};
use crate::plan::choices::Chooser;
use crate::plan::cost::{Machine, cheapest_first};
use crate::problem::{Algorithm, Result};

/// Each slice has a copy of the filter's sums, so only this many times the planner's are offered.
const MORE_SLICES: usize = 4;

/// The planner's `own` choice as `chooser` amends it.
pub(super) fn follow(
    geometry: &Geometry,
    machine: &Machine,
    (algorithm, accuracy): (Algorithm, f32),
    own: Choice,
    chooser: &mut Chooser,
) -> Result<Choice> {
    let mut candidates = vec![own];
    candidates.extend(direct_choices(geometry, machine).filter(|_| algorithm != Algorithm::Winograd));
    candidates.extend(winograd(geometry, machine, accuracy, None).ok().filter(|_| algorithm != Algorithm::Direct));
    candidates[1..].sort_by(|first, second| first.cycles.total_cmp(&second.cycles));
    chooser.narrow("algorithm", &mut candidates, |choice| choice.winograd.map_or("direct", |_| "winograd"))?;

    let choice = if let Some(best) = candidates[0].winograd {
        let with_tile = |axes| winograd(geometry, machine, accuracy, Some(axes)).ok();
        let axes = winograd::candidates(geometry, None).map(|candidate| candidate.axes());
        let timed = axes.filter_map(|axes| Some((axes, with_tile(axes)?.cycles)));
        with_tile(chooser.pick(TILE_LABELS, best.axes, || cheapest_first(timed))?).unwrap_or(candidates[0])
    } else {
        chooser.narrow("row-axis", &mut candidates, |choice| match choice.direct.tile.product {
            Product::Grouped { .. } => "grouped-taps",
            _ if choice.direct.by_taps => "taps",
            _ => "inputs",
        })?;
        candidates[0]
    };
    Ok(Choice { slices: chooser.block("slices", choice.slices, 1, MORE_SLICES * choice.slices)?, ..choice })
}
