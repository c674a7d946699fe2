//! The modelled time of attention.

use super::choose::BlockChoice;
use super::{FEATURE, Shape};
use crate::plan::cost::constants::{CALL_CYCLES, KEY_BLOCK_CALLS, SOFTMAX_MULTIPLY_ADDS};
use crate::plan::cost::{Machine, bytes_of, overlap};

/// The whole problem, from the time of [`one_key`] in a `whole` block and in the `last` of a head.
pub(super) fn cycles(shape: &Shape, machine: &Machine, block: &BlockChoice, whole: f32, last: f32) -> f32 {
    let [batch, head_blocks, position_blocks] = shape.grid(block.heads, block.positions);
    let one_head = (whole * (position_blocks - 1) as f32 + last) * shape.mean_keys(block.positions);
    let bytes = [&shape.k, &shape.v].map(|tensor| bytes_of(tensor.element(), tensor.len() as f32)).iter().sum();
    overlap(one_head * (batch * head_blocks) as f32, machine.stream(bytes, bytes))
}

/// One key's share of a block, of which the tiles of the two `products` take so long.
pub(super) fn one_key(shape: &Shape, machine: &Machine, block: &BlockChoice, products: f32) -> f32 {
    let vectors = block.softmax().row as f32 / block.lanes as f32;
    let softmax = vectors * SOFTMAX_MULTIPLY_ADDS * machine.multiply_add(block.lanes);
    let staged = [block.stages_k.then_some(&shape.k), block.stages_v.then_some(&shape.v)].into_iter().flatten();
    let staging: f32 =
        staged.map(|from| machine.copy(from.shape()[FEATURE] as f32, from.strides()[FEATURE] != 1)).sum();
    let calls = KEY_BLOCK_CALLS * CALL_CYCLES / block.keys as f32;
    products + softmax + staging + calls
}
