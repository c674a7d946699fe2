//! The modelled time of a product.

use kernelsmith_codegen::generators::contract::Product;

use super::choose::{Choice, Supply};
use super::shape::{COLUMNS, Shape};
use crate::plan::cost::{Contraction, Machine, overlap};

/// Finding a block and calling its kernels, where one call cannot take several products.
const CALL_CYCLES: f32 = 150.0;

/// The elements of one A, one B and one C.
pub(super) fn sizes(shape: &Shape) -> [f32; 3] {
    let (rows, columns, depth) = (shape.rows(), shape.columns(), shape.depth);
    [rows * depth, depth * columns, rows * columns].map(|size| size as f32)
}

/// The whole batch. `work` is what the tile was chosen for.
pub(super) fn cycles(shape: &Shape, machine: &Machine, choice: &Choice, work: Contraction) -> f32 {
    let (Choice { tile, b, stages_a, block, .. }, [a_size, b_size, c_size]) = (*choice, sizes(shape));
    let (rows, columns, depth) = (shape.rows(), shape.columns(), shape.depth);
    let [row_blocks, column_blocks, parts] =
        [(rows, block[0]), (columns, block[1]), (depth, block[2])].map(|(all, each)| all.div_ceil(each.max(1)) as f32);
    let (all, stages_c) = (shape.batch() as f32 * (a_size + b_size + c_size), !shape.c_has_contiguous_columns());

    let mut staging = if stages_c { machine.transpose([rows, columns]) } else { 0.0 };
    if stages_a {
        staging += column_blocks * (machine.transpose([rows, depth]) + machine.stream_f32(a_size, all));
    }
    if b == Supply::Staged {
        staging += row_blocks * (packing(shape, machine, tile.product) + machine.stream_f32(b_size, all) + 100.0);
    }
    // The multiply-adds hide most of the carrying of partial sums.
    let computing =
        arithmetic(shape, machine, choice, work) + 0.3 * machine.copy(c_size, false) * (parts - 1.0).max(0.0);
    // Dot products read B in many streams. Only eager prefetchers fetch those from memory faster than one long one.
    let is_in_memory = b_size * size_of::<f32>() as f32 > machine.caches.last_level as f32;
    let b_traffic = match (tile.product, b) {
        (Product::Dot, Supply::Packed) if machine.pipeline.has_eager_prefetchers && is_in_memory => 0.8,
        (Product::Dot, Supply::Packed) => 1.3,
        _ => 1.0,
    } * b_size;
    let is_one_call = !stages_a && !stages_c && b != Supply::Staged && parts <= 1.0;
    let calls = if is_one_call { 0.0 } else { CALL_CYCLES * row_blocks * column_blocks * parts };
    (overlap(computing, machine.stream_f32(a_size + b_traffic + c_size, all)) + staging + calls) * shape.batch() as f32
}

fn arithmetic(shape: &Shape, machine: &Machine, choice: &Choice, work: Contraction) -> f32 {
    let Choice { tile, b, block: [.., block_depth], rows_outermost, .. } = *choice;
    let (has_row_tiles, b_bytes) = (shape.rows() > tile.rows, shape.depth * shape.columns() * size_of::<f32>());
    let slowdown = match tile.product {
        // Both factors are loaded in vectors, and one of the two comes from beyond the first level each time.
        Product::Dot if has_row_tiles && shape.columns() > tile.columns && b_bytes > machine.caches.l1 => 1.25,
        Product::Outer if b == Supply::InPlace && (rows_outermost || has_row_tiles) => {
            refetching(shape, machine, block_depth)
        }
        _ => 1.0,
    };
    let part = Contraction { depth: block_depth.min(work.depth), ..work };
    slowdown * machine.contract(&part, &tile) * (shape.depth.max(1) as f32 / part.depth.max(1) as f32)
}

/// How much longer the arithmetic takes where several tiles of rows each fetch `depth` rows of a plain B.
fn refetching(shape: &Shape, machine: &Machine, depth: usize) -> f32 {
    // Rows that are a large power of two apart share few cache sets.
    let period = size_of::<f32>() << shape.b.depth.trailing_zeros().min(16);
    match shape.depth * shape.columns() * size_of::<f32>() {
        _ if period >= 1024 && depth * period > machine.caches.l2 => 1.6,
        _ if period >= 1024 && depth * period.min(machine.way_bytes) > machine.caches.l1 => 1.2,
        bytes if bytes > machine.caches.l2 / 4 => 1.08,
        _ => 1.0,
    }
}

/// Packing one B that is in the caches.
fn packing(shape: &Shape, machine: &Machine, product: Product) -> f32 {
    let is_straight = if product == Product::Dot { shape.b.depth == 1 } else { shape.b.strides[COLUMNS] == 1 };
    // A narrow B skips about half of the shuffles.
    let narrowness = if 2 * shape.columns() <= machine.capabilities.lanes { 0.5 } else { 1.0 };
    match is_straight {
        true => machine.copy(sizes(shape)[1], false),
        false => narrowness * machine.transpose([shape.depth, shape.columns()]),
    }
}
