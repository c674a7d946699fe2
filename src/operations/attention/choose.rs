//! Chooses the blocks, and for each of the two products its orientation and its tile.

use kernelsmith_codegen::generators::contract::{Product, Tile};
use kernelsmith_codegen::generators::softmax::OnlineSoftmax;

use super::{FEATURE, POSITION, Shape};
use crate::plan::cost::{Contraction, Machine, cheapest, overlap};
use crate::problem::Element;

/// Queries in a block: enough that reading K and V costs little beside the arithmetic.
const BLOCK_QUERIES: usize = 64;
/// Up to this many queries of a key head make one block.
pub(super) const MAX_BLOCK_QUERIES: usize = 96;
/// Heads are put side by side down to this many positions each. Fewer positions waste less on a causal diagonal.
pub(super) const LEAST_POSITIONS: usize = 16;
/// Keys in a block, whose scores then fit a first-level cache. Up to twice as many make one block.
pub(super) const BLOCK_KEYS: usize = 96;
/// Keys in a tile of dot products. They come from far memory, which is fastest when read nearly in order.
const DOT_KEYS: usize = 4;
/// Where each head is one block, the keys are split to make about this many units of work.
const WANTED_UNITS: usize = 32;
/// The fewest keys that are worth a split of their own.
pub(super) const SPLIT_KEYS: usize = 256;
/// Multiply-adds that take as long as the softmax of one vector.
const SOFTMAX_COST: f32 = 12.0;
/// The calls for one block of keys.
const CALL_CYCLES: f32 = 200.0;
const FITS: &str = "a tile of one vector fits any registers";

/// What the planner chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Choice {
    /// For the blocks of queries that are whole, and for the last of each head.
    pub blocks: [BlockChoice; 2],
    /// The most parts that the keys are split into, to be merged at the end.
    pub splits: usize,
}

/// How one block of queries meets the keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BlockChoice {
    /// The heads, which share a key head, and the positions in each.
    pub queries: [usize; 2],
    /// Keys that are scored at a time.
    pub keys: usize,
    /// Lanes in the softmax.
    pub lanes: usize,
    /// Keys are rows and queries are columns. A few queries take dot products.
    pub scores: Tile,
    /// Queries are rows and V's features are columns, unless `is_transposed`.
    pub values: Tile,
    pub is_transposed: bool,
    /// For K and for V: each block is copied into scratch, with its features contiguous.
    pub stages: [bool; 2],
}

impl BlockChoice {
    pub fn width(&self) -> usize {
        self.queries[0] * self.queries[1]
    }

    pub fn softmax(&self) -> OnlineSoftmax {
        OnlineSoftmax::new(self.lanes, self.width())
    }
}

/// The choice with its time.
pub(super) fn choose(shape: &Shape, machine: &Machine) -> (Choice, f32) {
    let (queries, group) = (shape.queries(), shape.group());
    let limit = if group * queries <= MAX_BLOCK_QUERIES { MAX_BLOCK_QUERIES } else { BLOCK_QUERIES };
    let heads = (1..=limit / queries.min(LEAST_POSITIONS)).rfind(|&heads| group.is_multiple_of(heads)).unwrap_or(1);
    let positions = if heads * queries <= limit { queries } else { limit / heads / LEAST_POSITIONS * LEAST_POSITIONS };
    with_blocks(shape, machine, [heads, positions], BLOCK_KEYS)
}

/// The choice for blocks of these queries and of about this many keys.
pub(super) fn with_blocks(
    shape: &Shape,
    machine: &Machine,
    [heads, positions]: [usize; 2],
    keys: usize,
) -> (Choice, f32) {
    let (queries, grid) = (shape.queries(), shape.grid([heads, positions]));
    let whole = choose_block(shape, machine, [heads, positions], keys);
    let last =
        if queries % positions > 0 { choose_block(shape, machine, [heads, queries % positions], keys) } else { whole };
    let head = (whole.1 * (grid[2] - 1) as f32 + last.1) * shape.mean_keys(positions);
    let all = (shape.k.len() + shape.v.len()) as f32;
    let cycles = overlap(head * (grid[0] * grid[1]) as f32, machine.stream_f32(all, all));

    let is_split = grid[2] == 1 && shape.keys() >= 2 * SPLIT_KEYS;
    let splits = if is_split { WANTED_UNITS.div_ceil(grid[0] * grid[1]) } else { 1 };
    (Choice { blocks: [whole.0, last.0], splits }, cycles)
}

/// The choice with its time for each key.
fn choose_block(shape: &Shape, machine: &Machine, queries: [usize; 2], keys: usize) -> (BlockChoice, f32) {
    let (width, lanes) = (queries[0] * queries[1], machine.capabilities.lanes);
    let (row, head_size, value_size) = (OnlineSoftmax::new(lanes, width).row, shape.head_size(), shape.value_size());
    let [k, v] = [&shape.k, &shape.v].map(|tensor| tensor.strides());
    // Rows that are far apart share few cache sets, and a wide block reads V many times over.
    let is_spread = width >= lanes && v[POSITION] > 2 * value_size;
    let stages = [k[FEATURE] != 1 && head_size > 1, (v[FEATURE] != 1 && value_size > 1) || is_spread];
    let per_key = |keys: usize| move |(tile, cycles): (Tile, f32)| (tile, cycles / keys as f32);

    let a_row = if stages[0] { head_size } else { k[POSITION] };
    let work = |product, keys, columns| Contraction {
        a_row,
        ..Contraction::new(Element::F32, product, [keys, columns, head_size])
    };
    let outer = machine.best_tile(&work(Product::Outer, BLOCK_KEYS, row)).map(per_key(BLOCK_KEYS));
    let dot = machine.best_tile_of(&work(Product::Dot, DOT_KEYS, width), lanes).map(per_key(DOT_KEYS));
    let (scores, score_cycles) = cheapest(outer.into_iter().chain(dot)).expect(FITS);

    let values = [(false, [width, value_size]), (true, [value_size, row])].map(|(is_transposed, [rows, columns])| {
        let work = Contraction {
            is_padded: false,
            epilogue: 3,
            ..Contraction::new(Element::F32, Product::Outer, [rows, columns, BLOCK_KEYS])
        };
        machine.best_tile(&work).map(per_key(BLOCK_KEYS)).map(|(tile, cycles)| ((tile, is_transposed), cycles))
    });
    let ((values, is_transposed), value_cycles) = cheapest(values.into_iter().flatten()).expect(FITS);

    let softmax = row as f32 / lanes as f32 * SOFTMAX_COST * machine.multiply_add(lanes);
    let staged = [(head_size, k), (value_size, v)].into_iter().zip(stages).filter(|(_, is_staged)| *is_staged);
    let staging: f32 = staged.map(|((size, strides), _)| machine.copy(size as f32, strides[FEATURE] != 1)).sum();
    let keys = if shape.keys() <= 2 * keys { shape.keys().max(1) } else { keys.next_multiple_of(scores.rows) };
    let cycles = score_cycles + softmax + value_cycles + staging + CALL_CYCLES / keys as f32;
    (BlockChoice { queries, keys, lanes, scores, values, is_transposed, stages }, cycles)
}
