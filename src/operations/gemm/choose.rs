//! Chooses the product, the tile, what to stage and the blocks.

use kernelsmith_codegen::generators::contract::{Product, Tile};

use super::cost::{cycles, sizes};
use super::shape::{ROWS, Shape};
use crate::plan::cost::constants::SHALLOW_DEPTH;
use crate::plan::cost::{Contraction, Machine, cheapest, even_block};
use crate::problem::Element;

/// No register tile that several rows share is wider.
const MAX_PANEL: usize = 64;
/// Up to this depth, a tile takes less time than fetching its lines of C one by one from a far cache.
const FAR_SHALLOW_DEPTH: usize = 128;
/// The longest sum in one call, so that its blocks are few enough to add up with little rounding.
pub(super) const MAX_DEPTH_BLOCK: usize = 1 << 13;

/// Where the kernel reads B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Supply {
    Packed,
    InPlace,
    /// Each block is packed into scratch.
    Staged,
}

/// What the planner chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Choice {
    pub tile: Tile,
    pub b: Supply,
    /// Each block of A is copied into scratch, row by row.
    pub stages_a: bool,
    /// The most rows, the columns and the depth of a block.
    pub block: [usize; 3],
    /// Inside a block, each tile of rows meets all panels before the next.
    pub rows_outermost: bool,
    /// The products of the batch in one call, where a block is a whole product.
    pub items: usize,
    /// The matrices together overflow the second-level cache.
    pub is_far: bool,
    /// The highest rate at which they are worth prefetching.
    pub most_rate: usize,
}

/// The best choice with its time. `width` is that of panels that are already packed.
pub(super) fn choose(shape: &Shape, machine: &Machine, is_packed: bool, width: Option<usize>) -> Option<(Choice, f32)> {
    cheapest(candidates(shape, machine, is_packed, width))
}

/// The best choice for each product and supply of B.
pub(super) fn candidates(
    shape: &Shape,
    machine: &Machine,
    is_packed: bool,
    width: Option<usize>,
) -> impl Iterator<Item = (Choice, f32)> {
    let supplies: &[Supply] = if is_packed { &[Supply::Packed] } else { &[Supply::InPlace, Supply::Staged] };
    let candidates = supplies.iter().flat_map(|&b| [Product::Outer, Product::Dot].map(|product| (b, product)));
    candidates.filter_map(move |(b, product)| {
        let is_readable = if product == Product::Dot { shape.b.depth == 1 } else { shape.b_has_contiguous_columns() };
        (b != Supply::InPlace || is_readable).then(|| evaluate(shape, machine, product, b, width))?
    })
}

/// One block of the depth, for all rows and columns.
pub(super) fn work(
    shape: &Shape,
    machine: &Machine,
    product: Product,
    (b, stages_a): (Supply, bool),
    width: Option<usize>,
) -> Contraction {
    let is_scattered = b == Supply::InPlace && product == Product::Outer && shape.columns() > MAX_PANEL;
    let depth = match is_scattered && overflows_l1(shape, machine) {
        true => streamed_rows(shape.rows()),
        false => machine.caches.l2 / size_of::<f32>() / 128,
    };
    Contraction {
        a_row: if stages_a { 1 } else { shape.a.strides[ROWS] },
        is_padded: b == Supply::Packed,
        is_scattered,
        epilogue: shape.sink.cost(),
        width,
        ..Contraction::new(Element::F32, product, [shape.rows(), shape.columns(), depth.min(shape.depth)])
    }
}

/// Whether a plain B spans well over the first-level cache.
fn overflows_l1(shape: &Shape, machine: &Machine) -> bool {
    shape.depth * shape.b.depth.max(1) > 2 * machine.caches.l1 / size_of::<f32>()
}

/// Rows of a plain B that are read side by side. More `rows` of A have longer to wait, and more sums to carry.
fn streamed_rows(rows: usize) -> usize {
    16 * rows.saturating_mul(rows).clamp(1, 8)
}

fn evaluate(
    shape: &Shape,
    machine: &Machine,
    product: Product,
    b: Supply,
    width: Option<usize>,
) -> Option<(Choice, f32)> {
    let (l1, l2) = (machine.caches.l1 / size_of::<f32>(), machine.caches.l2 / size_of::<f32>());
    // Broadcasts reach any layout, but a long stride along the depth takes a new cache line at every step.
    let stages_a = shape.a.depth != 1 && (product == Product::Dot || shape.depth * shape.a.depth > l1);
    let work = work(shape, machine, product, (b, stages_a), width);
    let (tile, _) = machine.best_tile(&work)?;
    let (block, rows_outermost) = blocks(shape, machine, &tile, (b, stages_a));

    let one_product: f32 = sizes(shape).iter().sum();
    let all = shape.batch() as f32 * one_product;
    let choice = Choice {
        tile,
        b,
        stages_a,
        block,
        rows_outermost,
        items: (((l2 / 4) as f32 / one_product) as usize).max(1),
        is_far: all > 0.75 * l2 as f32,
        most_rate: machine.most_stream_rate_f32(all),
    };
    Some((choice, cycles(shape, machine, &choice, work)))
}

/// The rows, columns and depth of a block, and whether its rows are the outer loop.
fn blocks(shape: &Shape, machine: &Machine, tile: &Tile, (b, stages_a): (Supply, bool)) -> ([usize; 3], bool) {
    let (rows, columns, depth) = (shape.rows(), shape.columns(), shape.depth);
    let (l1, l2) = (machine.caches.l1 / size_of::<f32>(), machine.caches.l2 / size_of::<f32>());
    // In place, a panel of B is spread over long rows. Once those overflow the cache, B is walked along them instead.
    let is_spread = b == Supply::InPlace
        && tile.product == Product::Outer
        && columns > tile.columns
        && overflows_l1(shape, machine);
    let panel_limit = (l2 / 8 / tile.columns).min(MAX_DEPTH_BLOCK);
    // Where B stays in the cache, or C takes as long to write as to compute, A and C are best walked once, row by row.
    let b_fits = depth * columns.next_multiple_of(tile.packed_width()) <= l2 / 4;
    let is_reused = rows > tile.rows || shape.batch() > 1;
    let shallow = if rows * columns > 2 * l2 && !stages_a { FAR_SHALLOW_DEPTH } else { SHALLOW_DEPTH };
    let rows_outermost = (b_fits && is_reused && !stages_a) || (depth <= shallow && rows > depth);
    // A staged block of B waits in the second-level cache while many tiles of rows pass, each of which reads A once.
    let holds_b = b == Supply::Staged && tile.product == Product::Outer && rows > 16 * tile.rows && !stages_a;
    let (depth_limit, block_elements) = match b {
        _ if rows_outermost => (MAX_DEPTH_BLOCK, l2 / 2),
        _ if rows <= tile.rows && !is_spread && !stages_a && b != Supply::Staged => (MAX_DEPTH_BLOCK, l1 / 2),
        _ if is_spread && rows <= tile.rows => (streamed_rows(rows).max(l1 / columns), usize::MAX),
        _ if is_spread => (panel_limit.min(128), l2 / 4),
        Supply::Staged => (panel_limit.min((l2 / 8 / columns).max(256)), if holds_b { l2 / 2 } else { l2 / 4 }),
        _ if stages_a => (panel_limit.min((l1 / rows).max(256)), l2),
        _ => (panel_limit, l1 / 2),
    };
    let block_depth = even_block(depth, depth_limit, 16).min(depth);
    let column_limit = (block_elements / block_depth.max(1)).min(l2 / 64);
    let block_columns = even_block(columns, column_limit, tile.columns);
    let kept_per_row = if block_depth < depth || !shape.c_has_contiguous_columns() { block_columns } else { 0 };
    let row_limit = match b {
        Supply::Staged if rows_outermost && kept_per_row == 0 => 1024,
        Supply::Staged => (2 * l2 / (kept_per_row + block_depth).max(1)).min(1024),
        _ if is_spread => 256,
        _ => (l2 / 2 / (kept_per_row + if stages_a { block_depth } else { depth }).max(1)).clamp(96, 1024),
    };
    ([even_block(rows, row_limit, tile.rows), block_columns, block_depth], rows_outermost || holds_b)
}
