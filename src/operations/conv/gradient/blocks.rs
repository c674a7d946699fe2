//! Shares a weight gradient out, in a way that leaves its bits independent of the workers.
//!
//! The filter falls into *blocks* whose sums fit the cache, and the pixels into *chunks*, which a fixed number of
//! *slices* divide among them. A task sums one slice for one block. Then each block's slices are added up in order.

use std::ops::Range;

use super::choose::Choice;
use super::direct::DirectSums;
use super::winograd::WinogradSums;
use super::writer::{Writer, groups};
use crate::operations::conv::geometry::{CHANNELS, Geometry};
use crate::operations::conv::patch::corner;
use crate::plan::cost::constants::REPEATED_BLOCK_SHARE;
use crate::plan::cost::{cheapest, describe, unaliased};
use crate::plan::{
    Address, Call, FilterStrides, KernelList, Outline, Piece, Rounds, SCRATCH_ALIGNMENT, ScratchLayout, Worker, piece,
    share, unravel,
};
use crate::problem::{Algorithm, Element};

/// One value for each axis of a slab of the filter: the taps along the depth and the height, and then these.
pub(super) type PerFilterAxis<T> = [T; 5];
pub(super) const WIDTH_TAPS: usize = 2;
pub(super) const INPUTS: usize = 3;
pub(super) const COLUMNS: usize = 4;

/// Part of one slab of the filter, and where its factors and its sums are.
#[derive(Clone)]
pub(super) struct FilterBlock {
    pub slab: usize,
    pub ranges: PerFilterAxis<Range<usize>>,
    /// The slab's first channel in the source and in the output's gradient.
    pub source: Address,
    pub gradient: Address,
    /// Where index 0 of the slab would be among the sums.
    pub sums: Address,
    pub strides: PerFilterAxis<usize>,
}

impl FilterBlock {
    pub fn first_sum(&self) -> Address {
        self.sums.at(&corner(&self.ranges), &self.strides)
    }

    /// The block in parts of `width` columns.
    pub fn panels(&self, width: usize) -> impl Iterator<Item = FilterBlock> {
        (0..self.ranges[COLUMNS].len().div_ceil(width)).map(move |panel| self.only(panel..panel + 1, width))
    }

    /// Some of those parts together.
    fn only(&self, panels: Range<usize>, width: usize) -> FilterBlock {
        let column = |panel: usize| self.ranges[COLUMNS].end.min(self.ranges[COLUMNS].start + panel * width);
        let mut part = self.clone();
        part.ranges[COLUMNS] = column(panels.start)..column(panels.end);
        part
    }
}

/// One weight gradient, with the way that the planner cut it up.
#[derive(Debug)]
pub(super) struct FilterBlocking {
    pub geometry: Geometry,
    pub choice: Choice,
    pub filter: FilterStrides,
    pub accumulates: bool,
    pub is_batch_empty: bool,
}

impl FilterBlocking {
    pub fn slab_extents(&self) -> PerFilterAxis<usize> {
        let [depth, height, width] = self.geometry.taps();
        [depth, height, width, self.geometry.inputs, self.geometry.slab_columns(self.choice.direct.tile.product)]
    }

    /// Whether the sums are the filter's gradient itself. One chunk takes no longer to sum than its sums would to move.
    pub fn is_in_place(&self) -> bool {
        let Choice { direct, winograd, slices, .. } = self.choice;
        let is_one_chunk = winograd.is_none() && slices == 1 && direct.chunks(&self.geometry) == 1;
        // A contraction writes its columns side by side.
        let (columns, group_stride) = groups(self);
        let is_dense = group_stride == columns && (columns == 1 || self.filter.column == 1);
        is_one_chunk && !self.is_batch_empty && (is_dense || self.slab_extents()[COLUMNS] == 1)
    }

    fn row_stride(&self) -> usize {
        unaliased(Element::F32, self.choice.block[COLUMNS])
    }

    /// The room for one block's sums in scratch.
    fn block_sums(&self) -> usize {
        self.choice.block[..COLUMNS].iter().product::<usize>() * self.row_stride()
    }

    /// Like the filter, the sums have the inputs outside or inside the taps, so that the two can be copied as one axis.
    pub fn sum_strides(&self) -> PerFilterAxis<usize> {
        let [depth, height, width, inputs, _] = self.choice.block;
        let FilterStrides { taps: [depth_stride, height_stride, width_stride], input, .. } = self.filter;
        let strides = |tap: usize, input: usize| [height * width * tap, width * tap, tap, input, 1];
        if self.is_in_place() {
            [depth_stride, height_stride, width_stride, input, 1]
        } else if input > width_stride {
            strides(self.row_stride(), depth * height * width * self.row_stride())
        } else {
            strides(inputs * self.row_stride(), self.row_stride())
        }
    }
}

#[derive(Debug)]
pub(super) struct Blocks {
    blocking: FilterBlocking,
    /// The number of slabs, and of blocks along each axis of one.
    grid: [usize; 6],
    /// Unless the sums are in place.
    writer: Option<Writer>,
    direct: DirectSums,
    pub winograd: Option<WinogradSums>,
    /// A worker's own sums, which serve where there is one slice.
    own_sums: Piece,
    chunks: usize,
    rounds: Rounds,
    pub slot_bytes: usize,
    pub cycles: f32,
}

impl Blocks {
    pub fn new(blocking: FilterBlocking, cycles: f32, list: &mut KernelList) -> Blocks {
        let FilterBlocking { geometry, choice, .. } = &blocking;
        let [d, h, w, i, c] = std::array::from_fn(|axis| blocking.slab_extents()[axis].div_ceil(choice.block[axis]));
        let grid = [geometry.slabs(choice.direct.tile.product), d, h, w, i, c];
        let writer = (!blocking.is_in_place()).then(|| Writer::new(&blocking, list));
        let mut scratch = ScratchLayout::default();
        let has_own_sums = choice.slices == 1 && writer.is_some();
        let own_sums = scratch.reserve(Element::F32, if has_own_sums { blocking.block_sums() } else { 0 });
        let direct = DirectSums::new(&blocking, &mut scratch, list);
        let winograd = WinogradSums::new(&blocking, &mut scratch, list);
        let chunks = winograd.as_ref().map_or(choice.direct.chunks(geometry), WinogradSums::chunks);
        let rounds = Rounds::new(chunks.div_ceil(choice.slices), blocking.block_sums(), &mut scratch);
        let slot_bytes = scratch.bytes();
        Blocks { blocking, grid, writer, direct, winograd, own_sums, chunks, rounds, slot_bytes, cycles }
    }

    fn blocks(&self) -> usize {
        self.grid.iter().product()
    }

    /// The panels in a whole block.
    fn panels(&self) -> usize {
        self.blocking.choice.block[COLUMNS].div_ceil(self.blocking.choice.direct.tile.columns)
    }

    pub fn most_tasks(&self) -> usize {
        self.blocking.choice.slices * self.blocks() * self.panels()
    }

    /// The room for all slices' sums, where there are several.
    pub fn common_bytes(&self) -> usize {
        let slices = self.blocking.choice.slices;
        let sums = if slices > 1 { slices * self.blocks() * self.blocking.block_sums() } else { 0 };
        (sums * Element::F32.bytes()).next_multiple_of(SCRATCH_ALIGNMENT)
    }

    /// Into how many shares each block's panels are split, where there would be too few tasks otherwise.
    fn shares(&self, workers: usize) -> usize {
        let panels = self.panels();
        let makespan = |shares: usize| {
            let rounds = (self.blocking.choice.slices * self.blocks() * shares).div_ceil(workers);
            rounds as f32 * (panels.div_ceil(shares) as f32 / panels as f32 + REPEATED_BLOCK_SHARE)
        };
        cheapest((1..=panels.min(workers)).map(|shares| (shares, makespan(shares)))).map_or(1, |(shares, _)| shares)
    }

    pub fn outline(&self, workers: usize) -> Outline {
        let Choice { direct, winograd, block: [taps @ .., inputs, columns], slices, .. } = self.blocking.choice;
        let chunk = winograd.map_or(format!("{:?} pixels", direct.chunk), |it| format!("{} tiles", it.chunk));
        let mut choices: Vec<_> = self.winograd.iter().map(|winograd| ("tile", winograd.tiling.to_string())).collect();
        choices.extend([
            ("register tile", describe(&winograd.map_or(direct.tile, |winograd| winograd.tile))),
            ("block", format!("{taps:?} taps x {inputs} inputs x {columns} outputs")),
            ("chunk", chunk),
            ("slices", slices.to_string()),
        ]);
        let algorithm = if winograd.is_some() { Algorithm::Winograd } else { Algorithm::Direct };
        Outline::of_units(algorithm, choices, slices * self.blocks() * self.shares(workers), workers, self.cycles)
    }

    /// # Safety
    /// As for `Program::run`. The inputs are the source and the output's gradient, and the sink is the filter's.
    pub unsafe fn run(&self, call: &Call) {
        let Choice { direct, slices, .. } = self.blocking.choice;
        let shares = self.shares(call.workers);
        // Calls `visit` on each share of each block of the first `slices` slices.
        let for_each_share = |slices: usize, visit: &(dyn Fn(Worker, usize, FilterBlock) + Sync)| {
            call.for_each_task(slices * self.blocks() * shares, |slot, task| {
                let [slice, index, part] = unravel(task, [slices, self.blocks(), shares]);
                let worker = Worker { call, scratch: call.slot(slot) };
                let block = self.block(worker, index, slice);
                let panels = share(block.ranges[COLUMNS].len().div_ceil(direct.tile.columns), shares, part);
                if !panels.is_empty() {
                    visit(worker, slice, block.only(panels, direct.tile.columns));
                }
            });
        };
        // SAFETY: no other task has these sums, and with one slice none has this part of the filter.
        for_each_share(slices, &|worker, slice, block| unsafe {
            if self.writer.is_none() {
                return self.direct.add(&self.blocking.geometry, worker, &block, 0);
            }
            self.sum(worker, &block, self.winograd.as_ref(), share(self.chunks, slices, slice));
            if slices == 1 {
                self.finish(worker, &block);
            }
        });
        if slices > 1 {
            // SAFETY: all slices have ended, and no other task has this block's sums or its part of the filter.
            for_each_share(1, &|worker, _, total| unsafe {
                for slice in 1..slices {
                    for (row, length) in self.rows(&total) {
                        let sums = row.plus(slice * self.blocking.block_sums()).floats(length);
                        row.floats(length).iter_mut().zip(sums).for_each(|(total, sum)| *total += *sum);
                    }
                }
                self.finish(worker, &total);
            });
        }
    }

    /// Block number `index`, with its sums for one slice.
    fn block(&self, Worker { call, scratch }: Worker, index: usize, slice: usize) -> FilterBlock {
        let FilterBlocking { geometry, choice, filter, .. } = &self.blocking;
        let [slab, position @ ..] = unravel(index, self.grid);
        let extents = self.blocking.slab_extents();
        let strides = self.blocking.sum_strides();
        let ranges = std::array::from_fn(|axis| piece(position[axis], choice.block[axis], extents[axis]));
        let first_sum = match choice.slices {
            1 => scratch.piece(self.own_sums),
            slices => call.common.holding(Element::F32).plus((index * slices + slice) * self.blocking.block_sums()),
        };
        let sums = match self.writer {
            Some(_) => first_sum.origin(&corner(&ranges), &strides),
            None => call.tensors.sink[0].plus(slab * filter.slabs[0]),
        };
        let source = call.tensors.inputs[0].plus(slab * geometry.inputs * geometry.source[CHANNELS]);
        let gradient = call.tensors.inputs[1].plus(slab * geometry.outputs * geometry.sink.destination()[CHANNELS]);
        FilterBlock { slab, ranges, source, gradient, sums, strides }
    }

    /// The address and the length of each row of a block's sums in scratch, which has room for a whole block.
    fn rows(&self, block: &FilterBlock) -> impl Iterator<Item = (Address, usize)> {
        // Winograd adds to whole vectors.
        let lanes = self.blocking.choice.winograd.map_or(1, |winograd| winograd.tile.lanes);
        let length = block.ranges[COLUMNS].len().next_multiple_of(lanes);
        let first = block.first_sum();
        (0..self.blocking.block_sums()).step_by(self.blocking.row_stride()).map(move |row| (first.plus(row), length))
    }

    /// Makes the block's sums those of these chunks.
    unsafe fn sum(&self, worker: Worker, block: &FilterBlock, winograd: Option<&WinogradSums>, chunks: Range<usize>) {
        // SAFETY: the caller owns this block's sums and this scratch, and the chunks are inside the images.
        unsafe {
            self.rows(block).for_each(|(row, length)| row.floats(length).fill(0.0));
            let add = |chunks: Range<usize>| match winograd {
                _ if self.blocking.is_batch_empty => {}
                None => chunks.for_each(|chunk| self.direct.add(&self.blocking.geometry, worker, block, chunk)),
                Some(winograd) => chunks.for_each(|chunk| winograd.add(worker, block, chunk)),
            };
            self.rounds.add_up(worker.scratch, chunks, || self.rows(block), add);
        }
    }

    /// Writes a block whose sums are complete. A panel that Winograd has marked is first summed again tap by tap, so that
    /// Inf and NaN reach only the weights that depend on them.
    unsafe fn finish(&self, worker: Worker, block: &FilterBlock) {
        let FilterBlocking { geometry, choice: Choice { direct, .. }, .. } = &self.blocking;
        // SAFETY: the caller owns this block's sums, this scratch and the block's part of the filter.
        unsafe {
            for panel in block.panels(direct.tile.columns).filter(|_| self.winograd.is_some()) {
                if (*panel.first_sum().pointer::<f32>()).is_nan() {
                    self.sum(worker, &panel, None, 0..direct.chunks(geometry));
                }
            }
            self.writer.iter().for_each(|writer| writer.write(worker.call, block));
        }
    }
}
