//! The planner: the blocks, and for each of the two products its orientation and its tile.

use kernelsmith_codegen::generators::contract::{Product, Tile};
use kernelsmith_codegen::generators::softmax::OnlineSoftmax;

use super::{FEATURE, POSITION, Shape, cost};
use crate::plan::choices::Chooser;
use crate::plan::cost::{Contraction, Machine, cheapest};
use crate::problem::Result;

/// Queries in a block: enough that reading K and V costs little beside the arithmetic.
const BLOCK_QUERIES: usize = 64;
/// Up to this many queries of a key head make one block.
pub(super) const MAX_BLOCK_QUERIES: usize = 96;
/// Heads are put side by side down to this many positions each. Fewer positions waste less on a causal diagonal.
const LEAST_POSITIONS: usize = 16;
/// Keys in a block, whose scores then fit a first-level cache. Up to twice as many make one block.
const BLOCK_KEYS: usize = 96;
const OTHER_BLOCK_KEYS: [usize; 5] = [64, 128, 192, 48, 32];
/// Keys in a tile of dot products. They come from far memory, which is fastest when read nearly in order.
const DOT_KEYS: usize = 4;
/// Where each head is one block, the keys are split to make about this many units of work.
const WANTED_UNITS: usize = 32;
/// The fewest keys that are worth a split of their own.
pub(super) const SPLIT_KEYS: usize = 256;
/// Rescaling a vector of earlier sums takes two loads and a multiply-add.
const RESCALE_INSTRUCTIONS: usize = 3;
const FITS: &str = "a tile of one vector fits any registers";

/// What the planner chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Choice {
    pub whole: BlockChoice,
    /// For the last positions of each head, which may be fewer.
    pub last: BlockChoice,
    /// The most parts that the keys are split into, to be merged at the end.
    pub splits: usize,
}

/// How one block of queries meets the keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BlockChoice {
    /// Heads of Q, which share a key head.
    pub heads: usize,
    /// Queries in each of them.
    pub positions: usize,
    /// Keys that are scored at a time.
    pub keys: usize,
    /// Lanes in the softmax.
    pub lanes: usize,
    /// Keys are rows and queries are columns. A few queries take dot products.
    pub scores: Tile,
    /// Queries are rows and V's features are columns, unless `is_transposed`.
    pub values: Tile,
    pub is_transposed: bool,
    /// Each block of K is copied into scratch, with its features contiguous.
    pub stages_k: bool,
    pub stages_v: bool,
}

impl BlockChoice {
    pub fn width(&self) -> usize {
        self.heads * self.positions
    }

    pub fn softmax(&self) -> OnlineSoftmax {
        OnlineSoftmax::new(self.lanes, self.width())
    }
}

/// The choice with its time. Only the blocks can be given, and the tiles follow from them.
pub(super) fn choose(shape: &Shape, machine: &Machine, chooser: &mut Chooser) -> Result<(Choice, f32)> {
    let queries = shape.queries();
    let least_positions = queries.min(LEAST_POSITIONS);
    let width = if shape.group() * queries <= MAX_BLOCK_QUERIES { MAX_BLOCK_QUERIES } else { BLOCK_QUERIES };
    let heads_in = |width: usize| (1..=width / least_positions).filter(|&heads| shape.group().is_multiple_of(heads));
    let heads = heads_in(width).next_back().into_iter().chain(heads_in(MAX_BLOCK_QUERIES));
    let heads = chooser.one_of("block-heads", heads)?;

    let room = width / heads;
    let best = if queries <= room { queries } else { (room - room % LEAST_POSITIONS).max(least_positions) };
    let positions = [best, queries].into_iter().chain((LEAST_POSITIONS..queries).step_by(LEAST_POSITIONS));
    let positions = positions.take(MAX_BLOCK_QUERIES).filter(|positions| heads * positions <= MAX_BLOCK_QUERIES);
    let positions = chooser.one_of("block-queries", positions)?;
    let keys = chooser.one_of("block-keys", [BLOCK_KEYS].into_iter().chain(OTHER_BLOCK_KEYS))?;

    let [batch, head_blocks, position_blocks] = shape.grid(heads, positions);
    let is_split = position_blocks == 1 && shape.keys() >= 2 * SPLIT_KEYS;
    let splits = if is_split { WANTED_UNITS.div_ceil(batch * head_blocks) } else { 1 };
    let splits = chooser.block("splits", splits, 1, if splits > 1 { 2 * splits } else { 1 })?;

    let (whole, whole_cycles) = choose_block(shape, machine, heads, positions, keys);
    let (last, last_cycles) = match queries % positions {
        0 => (whole, whole_cycles),
        rest => choose_block(shape, machine, heads, rest, keys),
    };
    Ok((Choice { whole, last, splits }, cost::cycles(shape, machine, &whole, whole_cycles, last_cycles)))
}

/// The choice for a block of about so many `keys`, with its time for each key.
fn choose_block(shape: &Shape, machine: &Machine, heads: usize, positions: usize, keys: usize) -> (BlockChoice, f32) {
    let width = heads * positions;
    let lanes = machine.capabilities.lanes;
    let row = OnlineSoftmax::new(lanes, width).row;
    let [k, v] = [&shape.k, &shape.v].map(|tensor| tensor.strides());
    let stages_k = k[FEATURE] != 1 && shape.head_size() > 1;
    // Rows that are far apart share few cache sets, and a wide block reads V many times over.
    let is_v_scattered = width >= lanes && v[POSITION] > 2 * shape.value_size();
    let stages_v = (v[FEATURE] != 1 && shape.value_size() > 1) || is_v_scattered;
    let per_key = |keys: usize| move |(tile, cycles): (Tile, f32)| (tile, cycles / keys as f32);

    let scoring = |product, keys, columns| Contraction {
        a_row: if stages_k { shape.head_size() } else { k[POSITION] },
        ..Contraction::new(shape.k.element(), product, [keys, columns, shape.head_size()])
    };
    let outer = machine.best_tile(&scoring(Product::Outer, BLOCK_KEYS, row)).map(per_key(BLOCK_KEYS));
    let dot = machine.best_tile_of(&scoring(Product::Dot, DOT_KEYS, width), lanes).map(per_key(DOT_KEYS));
    let (scores, score_cycles) = cheapest(outer.into_iter().chain(dot)).expect(FITS);

    let weighing = |is_transposed, rows, columns| {
        let product = Contraction::new(shape.v.element(), Product::Outer, [rows, columns, BLOCK_KEYS]);
        let best = machine.best_tile(&Contraction { is_padded: false, epilogue: RESCALE_INSTRUCTIONS, ..product });
        best.map(per_key(BLOCK_KEYS)).map(|(tile, cycles)| ((tile, is_transposed), cycles))
    };
    let orientations = [weighing(false, width, shape.value_size()), weighing(true, shape.value_size(), row)];
    let ((values, is_transposed), value_cycles) = cheapest(orientations.into_iter().flatten()).expect(FITS);

    let keys = if shape.keys() <= 2 * keys { shape.keys().max(1) } else { keys.next_multiple_of(scores.rows) };
    let block = BlockChoice { heads, positions, keys, lanes, scores, values, is_transposed, stages_k, stages_v };
    (block, cost::one_key(shape, machine, &block, score_cycles + value_cycles))
}
