//! The loop over blocks of queries, and over the splits of the keys when the blocks are too few for many threads.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use super::Shape;
use super::block::{QueryBlock, Unit};
use super::choose::{BlockChoice, Choice, SPLIT_KEYS};
use super::counts::KeyCounts;
use crate::plan::cost::describe;
use crate::plan::{Call, KernelList, Outline, Program, max_workers, share, unravel};
use crate::problem::{Algorithm, Element};

#[derive(Debug)]
pub(super) struct Tiled {
    shape: Shape,
    /// The most parts that the keys are split into.
    most_splits: usize,
    cycles: f32,
    /// The whole blocks', then the last one's if it differs.
    blocks: Vec<QueryBlock>,
    /// Blocks along the batch, the heads and the positions.
    grid: [usize; 3],
}

impl Tiled {
    pub fn new(shape: Shape, choice: Choice, cycles: f32, list: &mut KernelList) -> Tiled {
        let Choice { whole, last, splits } = choice;
        let distinct = [whole].into_iter().chain((last != whole).then_some(last));
        let blocks = distinct.map(|block| QueryBlock::new(&shape, block, splits > 1, list)).collect();
        Tiled { grid: shape.grid(whole.heads, whole.positions), shape, most_splits: splits, cycles, blocks }
    }

    fn block_count(&self) -> usize {
        self.grid.iter().product()
    }

    /// The parts that so many keys are split into. The threads have no say, so that they change no bit of the result.
    fn splits(&self, keys: usize) -> usize {
        (keys / SPLIT_KEYS).clamp(1, self.most_splits)
    }

    fn state_bytes(&self) -> usize {
        self.blocks.iter().map(QueryBlock::state_bytes).max().unwrap_or(0)
    }

    /// Block number `index` with its first query. Late positions come first, as a causal mask gives them most work.
    fn block(&self, index: usize) -> (&QueryBlock, [usize; 3]) {
        let [batch, head, from_end] = unravel(index, self.grid);
        let BlockChoice { heads, positions, .. } = self.blocks[0].choice;
        let block = &self.blocks[if from_end == 0 { self.blocks.len() - 1 } else { 0 }];
        (block, [batch, head * heads, (self.grid[2] - 1 - from_end) * positions])
    }

    /// The keys in one split of the block at `position`, which sees only some of the sequence's `keys`.
    fn keys(&self, block: &QueryBlock, position: usize, keys: usize, split: usize) -> Range<usize> {
        let seen = self.shape.horizon(position + block.choice.positions - 1, keys).clamp(0, keys as isize) as usize;
        let steps = share(seen.div_ceil(block.choice.keys), self.splits(keys), split);
        steps.start * block.choice.keys..seen.min(steps.end * block.choice.keys)
    }
}

impl Program for Tiled {
    fn slot_bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.slot_bytes).max().unwrap_or(0)
    }

    fn common_bytes(&self) -> usize {
        if self.most_splits > 1 { self.block_count() * self.most_splits * self.state_bytes() } else { 0 }
    }

    fn cycles(&self) -> f32 {
        self.cycles
    }

    fn outline(&self, workers: usize) -> Outline {
        let shape = &self.shape;
        let block @ QueryBlock { choice, .. } = &self.blocks[0];
        let splits = self.splits(shape.keys());
        let units = self.block_count() * splits;
        let [k, v] = [choice.stages_k, choice.stages_v].map(|is_staged| if is_staged { "staged" } else { "in place" });
        let BlockChoice { heads, positions, keys, .. } = *choice;
        let transposed = if choice.is_transposed { ", transposed" } else { "" };
        let choices = vec![
            ("block", format!("{heads} head(s) x {positions} queries x {keys} keys")),
            ("score tile", describe(&choice.scores)),
            ("value tile", describe(&choice.values) + transposed),
            ("operands", format!("K {k}, V {v}, keys in {splits} part(s)")),
        ];
        let scores = (self.grid[0] * self.grid[1] * heads * shape.queries()) as f32 * shape.mean_keys(positions);
        let work = vec![
            (block.score, scores * shape.head_size() as f32 / choice.scores.lanes as f32),
            (block.weigh.whole, scores * shape.value_size() as f32 / choice.values.lanes as f32),
        ];
        Outline { work, ..Outline::of_units(Algorithm::Direct, choices, units, workers, self.cycles) }
    }

    unsafe fn run(&self, call: &Call) {
        let shape = &self.shape;
        // SAFETY: `AttentionPlan::run_at` made the call, and borrows the counts throughout.
        let counts = unsafe { KeyCounts::of_call(call) };
        let filled = (counts.mean() + 1) as f32 / (shape.keys() + 1) as f32;
        let mut call = *call;
        call.workers = call.workers.min(max_workers(self.cycles * filled));
        let call = &call;
        // Every block has as many units as the longest sequence needs, and a shorter one leaves some idle.
        let block_units = self.splits(counts.most());
        let output = |query: [usize; 3]| call.tensors.sink[0].at(&query, shape.output.strides());
        let split_state = |unit: usize| call.common.plus_bytes(unit * self.state_bytes()).holding(Element::F32);
        let is_screened = AtomicBool::new(false);

        call.for_each_range(self.block_count() * block_units, |slot, units| {
            for unit in units {
                let (block, query @ [sequence, _, position]) = self.block(unit / block_units);
                let split = unit % block_units;
                let count = counts.of(sequence);
                let splits = self.splits(count);
                if split >= splits {
                    continue;
                }
                let slot = call.slot(slot);
                let state = if splits > 1 { split_state(unit) } else { slot.piece(block.state) };
                let keys = self.keys(block, position, count, split);
                let horizon = shape.horizon(position, count);
                // SAFETY: the blocks are disjoint parts of the output, and each unit has a slot and a state to itself.
                unsafe {
                    block.attend(&Unit { call, shape, query, keys, horizon, slot, state }, &is_screened);
                    if splits == 1 {
                        block.finish(call, state, output(query));
                    }
                }
            }
        });
        for index in (0..self.block_count()).take_while(|_| block_units > 1) {
            let (block, query @ [sequence, ..]) = self.block(index);
            let state = |split| split_state(index * block_units + split);
            let splits @ 2.. = self.splits(counts.of(sequence)) else { continue };
            // SAFETY: all workers are done, so every state is complete.
            unsafe {
                (1..splits).for_each(|split| block.merge(call, state(0), state(split)));
                block.finish(call, state(0), output(query));
            }
        }
    }
}
