//! The choices of attention that can be given from outside. The planner derives its tiles from them.

use super::Shape;
use super::choose::{BLOCK_KEYS, Choice, LEAST_POSITIONS, MAX_BLOCK_QUERIES, with_blocks};
use crate::plan::choices::Chooser;
use crate::plan::cost::Machine;
use crate::problem::Result;

const OTHER_BLOCK_KEYS: [usize; 5] = [64, 128, 192, 48, 32];

/// The planner's `own` choice as `chooser` amends it, with its time.
pub(super) fn follow(shape: &Shape, machine: &Machine, own: Choice, chooser: &mut Chooser) -> Result<(Choice, f32)> {
    let ([own_heads, own_positions], queries) = (own.blocks[0].queries, shape.queries());
    let divisors =
        (1..=MAX_BLOCK_QUERIES / queries.min(LEAST_POSITIONS)).filter(|&heads| shape.group().is_multiple_of(heads));
    let heads = chooser.one_of("block-heads", [own_heads].into_iter().chain(divisors))?;

    let positions = [own_positions, queries].into_iter().chain((0..queries).step_by(LEAST_POSITIONS).skip(1));
    let positions = positions.take(MAX_BLOCK_QUERIES).filter(|positions| heads * positions <= MAX_BLOCK_QUERIES);
    let positions = chooser.one_of("block-queries", positions)?;
    let keys = chooser.one_of("block-keys", [BLOCK_KEYS].into_iter().chain(OTHER_BLOCK_KEYS))?;

    let (choice, cycles) = with_blocks(shape, machine, [heads, positions], keys);
    let most_splits = if choice.splits > 1 { 2 * choice.splits } else { 1 };
    Ok((Choice { splits: chooser.block("splits", choice.splits, 1, most_splits)?, ..choice }, cycles))
}
