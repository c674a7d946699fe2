//! The modelled time of a product.

use kernelsmith_codegen::generators::contract::Product;

use super::choose::{BSource, Choice, Form};
use crate::plan::cost::constants::*;
use crate::plan::cost::{Contraction, overlap};

/// The whole batch.
pub(super) fn cycles(form: &Form, choice: &Choice) -> f32 {
    let Form { shape, machine, .. } = *form;
    let [batch, row_blocks, column_blocks] = shape.grid(choice.block).map(|count| count as f32);
    let depth_blocks = shape.depth.div_ceil(choice.block.depth.max(1)) as f32;
    let stream = |bytes: f32| machine.stream(bytes, batch * shape.bytes());

    let traffic = stream(shape.bytes() + (b_traffic_factor(form, choice) - 1.0) * shape.b_bytes());
    let mut staging = 0.0;
    if !shape.c_has_contiguous_columns() {
        staging += machine.transpose([shape.rows(), shape.columns()]);
    }
    if choice.stages_a {
        staging += column_blocks * (machine.transpose([shape.rows(), shape.depth]) + stream(shape.a_bytes()));
    }
    if choice.b == BSource::Staged {
        staging += row_blocks * (packing(form, choice) + stream(shape.b_bytes()) + STAGED_B_CYCLES);
    }
    let is_one_call = staging == 0.0 && depth_blocks <= 1.0;
    let looping = if is_one_call { 0.0 } else { GEMM_BLOCK_CYCLES * row_blocks * column_blocks * depth_blocks };
    batch * (overlap(arithmetic(form, choice), traffic) + staging + looping)
}

/// The tiles of one product.
fn arithmetic(form: &Form, choice: &Choice) -> f32 {
    let Form { shape, machine, .. } = *form;
    let Choice { tile, block, rows_outermost, .. } = *choice;
    let has_row_tiles = shape.rows() > tile.rows;
    let is_b_large = shape.columns() > tile.columns && shape.b_bytes() > machine.caches.l1 as f32;
    let is_scattered = form.is_scattered(tile.product, tile.columns);
    let refetch_factor = match tile.product {
        Product::Dot if has_row_tiles && is_b_large => DOT_REFETCH_FACTOR,
        _ if is_scattered && (has_row_tiles || rows_outermost) => form.refetch_factor(block.depth),
        _ => 1.0,
    };
    let typical = form.contraction(tile.product, choice.stages_a);
    let slice = Contraction { depth: block.depth.min(typical.depth), ..typical };
    let slices = shape.depth.max(1) as f32 / slice.depth.max(1) as f32;
    refetch_factor * machine.contract(&slice, &tile) * slices
}

/// How many times as long B takes to arrive as one long stream would.
fn b_traffic_factor(Form { shape, machine, .. }: &Form, choice: &Choice) -> f32 {
    if choice.tile.product != Product::Dot || choice.b != BSource::Packed {
        1.0
    } else if shape.b_bytes() > machine.caches.last_level as f32 {
        machine.pipeline.memory_bytes / machine.pipeline.interleaved_memory_bytes
    } else {
        SHORT_STREAMS_FACTOR
    }
}

/// Packing one B that is in the caches.
fn packing(Form { shape, machine, .. }: &Form, choice: &Choice) -> f32 {
    if shape.has_vectors_of_b(choice.tile.product) {
        return machine.copy((shape.depth * shape.columns()) as f32, false);
    }
    let is_narrow = 2 * shape.columns() <= machine.capabilities.lanes;
    machine.transpose([shape.depth, shape.columns()]) * if is_narrow { NARROW_TRANSPOSE_SHARE } else { 1.0 }
}
