//! Shares a weight gradient out, in a way that leaves its bits independent of the workers.
//!
//! The filter falls into *blocks* whose sums fit the cache, and the pixels into *chunks*, which a fixed number of
//! *slices* divide among them. A task sums one slice for one block. Then each block's slices are added up in order.

use std::ops::Range;

use super::choose::Choice;
use super::direct::DirectSums;
use super::winograd::WinogradSums;
use super::writer::{Writer, has_contiguous_columns};
use crate::operations::conv::geometry::Geometry;
use crate::plan::cost::{cheapest, describe, unaliased_f32};
use crate::plan::{
    Address, Call, FilterStrides, KernelList, Outline, Piece, Program, RawAddress, Rounds, ScratchLayout, share,
    unravel,
};
use crate::problem::{Algorithm, Element};

/// A block's axes are the three of the taps, and then these.
pub(super) const INPUTS: usize = 3;
pub(super) const COLUMNS: usize = 4;

/// Part of one slab of the filter, and where its sums are.
pub(super) struct Block {
    pub slab: usize,
    pub ranges: [Range<usize>; 5],
    /// Where index 0 of the slab would be among the sums.
    pub sums: Address,
}

impl Block {
    /// The address of the first sum.
    pub fn first(&self, strides: &[usize; 5]) -> Address {
        self.sums.at(&self.ranges.each_ref().map(|range| range.start), strides)
    }

    /// The block in parts of `width` columns.
    pub fn panels(&self, width: usize) -> impl Iterator<Item = Block> {
        let [depth, height, taps, inputs, columns] = &self.ranges;
        let panel = move |start: usize| start..columns.end.min(start + width);
        let ranges = move |start| [depth.clone(), height.clone(), taps.clone(), inputs.clone(), panel(start)];
        columns.clone().step_by(width).map(move |start| Block { ranges: ranges(start), ..*self })
    }
}

#[derive(Debug)]
pub(super) struct Blocks {
    geometry: Geometry,
    choice: Choice,
    direct: DirectSums,
    winograd: Option<WinogradSums>,
    /// The number of slabs, and of blocks along each axis of one.
    grid: [usize; 6],
    /// The layout of one block's sums.
    strides: [usize; 5],
    elements: usize,
    /// Without one, the sums are the filter's gradient itself, whose slabs are `slab` apart.
    writer: Option<Writer>,
    slab: usize,
    /// A worker's own sums, which serve where there is one slice.
    own_sums: Piece,
    rounds: Rounds,
    slot_bytes: usize,
    is_empty: bool,
}

impl Blocks {
    pub fn new(
        geometry: Geometry,
        choice: Choice,
        filter: &FilterStrides,
        accumulates: bool,
        is_empty: bool,
        list: &mut KernelList,
    ) -> Blocks {
        let (block, ([depth, height, width], product)) = (choice.block, (geometry.taps(), choice.direct.tile.product));
        let slabs = geometry.slabs(product);
        let columns = geometry.slab_columns(product);
        let extents = [depth, height, width, geometry.inputs, columns];
        let [d, h, w, i, c] = std::array::from_fn(|axis| extents[axis].div_ceil(block[axis]));

        // Like the filter, the sums have the inputs outside or inside the taps, so that the two can be copied as one axis.
        let order = if filter.input > filter.taps[2] { [INPUTS, 0, 1, 2] } else { [0, 1, 2, INPUTS] };
        let mut strides = [1; 5];
        let elements = order.iter().rev().fold(unaliased_f32(block[COLUMNS]), |stride, &axis| {
            strides[axis] = stride;
            stride * block[axis]
        });

        // Few pixels are summed in one go, and take no longer than moving their sums would.
        let is_one_go = choice.winograd.is_none() && choice.slices == 1 && choice.direct.grid(&geometry) == [1; 4];
        let is_in_place = is_one_go && !is_empty && has_contiguous_columns(&geometry, product, filter);
        if is_in_place {
            strides = [filter.taps[0], filter.taps[1], filter.taps[2], filter.input, 1];
        }
        let writer = (!is_in_place).then(|| Writer::new(&geometry, &choice, strides, (filter, accumulates), list));

        let mut scratch = ScratchLayout::default();
        let own_sums = scratch.reserve(Element::F32, if choice.slices == 1 && !is_in_place { elements } else { 0 });
        let direct = DirectSums::new(&geometry, &choice, (strides, accumulates || !is_in_place), &mut scratch, list);
        let winograd =
            choice.winograd.map(|winograd| WinogradSums::new(&geometry, winograd, block, strides, &mut scratch, list));
        let chunks = winograd.as_ref().map_or(direct.chunks(), WinogradSums::chunks);
        let rounds = Rounds::new(chunks.div_ceil(choice.slices), elements, &mut scratch);
        let (grid, slab, slot_bytes) = ([slabs, d, h, w, i, c], filter.slabs[0], scratch.bytes());
        Blocks {
            geometry,
            choice,
            direct,
            winograd,
            grid,
            strides,
            elements,
            writer,
            slab,
            own_sums,
            rounds,
            slot_bytes,
            is_empty,
        }
    }

    fn blocks(&self) -> usize {
        self.grid.iter().product()
    }

    /// The panels in a whole block.
    fn panels(&self) -> usize {
        self.choice.block[COLUMNS].div_ceil(self.choice.direct.tile.columns)
    }

    /// Into how many shares each block's panels are split, where there would be too few tasks otherwise.
    fn shares(&self, workers: usize) -> usize {
        let (tasks, panels) = (self.blocks() * self.choice.slices, self.panels());
        let longest = |shares: usize| panels.div_ceil(shares) as f32 / panels as f32;
        let time = |shares: usize| (shares, (tasks * shares).div_ceil(workers) as f32 * (longest(shares) + 0.05));
        cheapest((1..=panels.min(workers)).map(time)).map_or(1, |(shares, _)| shares)
    }

    /// Share number `part` of block number `index`, whose sums start at `sums`.
    fn block(&self, index: usize, (part, shares): (usize, usize), sums: Address) -> Block {
        let (size, width) = (self.choice.block, self.choice.direct.tile.columns);
        let [slab, index @ ..] = unravel(index, self.grid);
        let [depth, height, taps] = self.geometry.taps();
        let extents =
            [depth, height, taps, self.geometry.inputs, self.geometry.slab_columns(self.choice.direct.tile.product)];
        let corner: [usize; 5] = std::array::from_fn(|axis| index[axis] * size[axis]);
        let mut ranges: [_; 5] = std::array::from_fn(|axis| corner[axis]..extents[axis].min(corner[axis] + size[axis]));
        let (panels, end) = (share(ranges[COLUMNS].len().div_ceil(width), shares, part), ranges[COLUMNS].end);
        ranges[COLUMNS] =
            end.min(corner[COLUMNS] + panels.start * width)..end.min(corner[COLUMNS] + panels.end * width);
        Block { slab, ranges, sums: sums.origin(&corner, &self.strides) }
    }

    /// The address and the length of each row of a block's sums.
    fn row_places(&self, block: &Block) -> impl Iterator<Item = (Address, usize)> {
        // Winograd adds to whole vectors.
        let lanes = self.choice.winograd.map_or(1, |winograd| winograd.tile.lanes);
        let (first, length) = (block.first(&self.strides), block.ranges[COLUMNS].len().next_multiple_of(lanes));
        (0..self.elements).step_by(unaliased_f32(self.choice.block[COLUMNS])).map(move |row| (first.plus(row), length))
    }

    /// Each row of a block's sums.
    ///
    /// # Safety
    /// No other worker touches these columns of the sums.
    unsafe fn rows<'a>(&self, block: &Block) -> impl Iterator<Item = &'a mut [f32]> {
        // SAFETY: the sums were sized for a whole block, and any bits are floats.
        self.row_places(block).map(|(row, length)| unsafe { row.floats(length) })
    }

    /// Sums one slice of the pixels.
    unsafe fn sum(
        &self,
        call: &Call,
        scratch: RawAddress,
        block: &Block,
        winograd: Option<&WinogradSums>,
        (slice, slices): (usize, usize),
    ) {
        // SAFETY: the caller owns this block's sums and this scratch, and the chunks are inside the images.
        unsafe {
            self.rows(block).for_each(|row| row.fill(0.0));
            let chunks = share(winograd.map_or(self.direct.chunks(), WinogradSums::chunks), slices, slice);
            let add = |chunks| match winograd {
                _ if self.is_empty => {}
                None => self.direct.add(&self.geometry, (call, scratch), block, chunks),
                Some(winograd) => winograd.add(&self.geometry, (call, scratch), block, chunks),
            };
            self.rounds.add_up(scratch, chunks, || self.row_places(block), add);
        }
    }

    /// Writes a block whose sums are complete. A panel that Winograd has marked is first summed again tap by tap, so that
    /// Inf and NaN reach only the weights that depend on them.
    unsafe fn finish(&self, call: &Call, scratch: RawAddress, block: &Block) {
        // SAFETY: the caller owns this block's sums, this scratch and the block's part of the filter.
        unsafe {
            for panel in block.panels(self.choice.direct.tile.columns).filter(|_| self.winograd.is_some()) {
                if (*panel.first(&self.strides).pointer::<f32>()).is_nan() {
                    self.sum(call, scratch, &panel, None, (0, 1));
                }
            }
            self.writer.iter().for_each(|writer| writer.write(call, block, &self.strides));
        }
    }
}

impl Program for Blocks {
    fn slot_bytes(&self) -> usize {
        self.slot_bytes
    }

    fn most_tasks(&self) -> usize {
        self.blocks() * self.choice.slices * self.panels()
    }

    fn common_bytes(&self) -> usize {
        let mut common = ScratchLayout::default();
        common.reserve(
            Element::F32,
            if self.choice.slices > 1 { self.choice.slices * self.blocks() * self.elements } else { 0 },
        );
        common.bytes()
    }

    fn cycles(&self) -> f32 {
        self.choice.cycles
    }

    fn heap_bytes(&self) -> usize {
        self.winograd.as_ref().map_or(0, WinogradSums::heap_bytes)
    }

    fn outline(&self, workers: usize) -> Outline {
        let Choice { direct, winograd, block, slices, cycles } = self.choice;
        let mut choices = vec![
            ("register tile", describe(&winograd.map_or(direct.tile, |winograd| winograd.tile))),
            ("block", format!("{:?} taps x {} inputs x {} outputs", &block[..INPUTS], block[INPUTS], block[COLUMNS])),
            (
                "chunk",
                winograd.map_or(format!("{:?} pixels", direct.chunk), |winograd| format!("{} tiles", winograd.chunk)),
            ),
            ("slices", slices.to_string()),
        ];
        choices.splice(0..0, self.winograd.iter().map(|winograd| ("tile", winograd.tiling.to_string())));
        let algorithm = if winograd.is_some() { Algorithm::Winograd } else { Algorithm::Direct };
        Outline::of_units(algorithm, choices, self.blocks() * slices * self.shares(workers), workers, cycles)
    }

    unsafe fn run(&self, call: &Call) {
        let (blocks, slices, shares) = (self.blocks(), self.choice.slices, self.shares(call.workers));
        let common = |index: usize, slice: usize, part| {
            self.block(
                index,
                (part, shares),
                call.common.holding(Element::F32).plus((index * slices + slice) * self.elements),
            )
        };
        call.for_each_task(slices * blocks * shares, |slot, task| {
            let ([slice, index, part], scratch) = (unravel(task, [slices, blocks, shares]), call.slot(slot));
            let block = if slices > 1 {
                common(index, slice, part)
            } else {
                self.block(index, (part, shares), scratch.piece(self.own_sums))
            };
            if block.ranges[COLUMNS].is_empty() {
                return;
            }
            if self.writer.is_none() {
                let block = Block { sums: call.tensors.sink[0].plus(block.slab * self.slab), ..block };
                // SAFETY: no other task has this part of the filter, and the kernel was made for its strides.
                return unsafe { self.direct.add(&self.geometry, (call, scratch), &block, 0..1) };
            }
            // SAFETY: no other task has these sums, and with one slice none has this part of the filter.
            unsafe {
                self.sum(call, scratch, &block, self.winograd.as_ref(), (slice, slices));
                if slices == 1 {
                    self.finish(call, scratch, &block);
                }
            }
        });
        call.for_each_task(if slices > 1 { blocks * shares } else { 0 }, |slot, task| {
            let [index, part] = unravel(task, [blocks, shares]);
            let total = common(index, 0, part);
            if total.ranges[COLUMNS].is_empty() {
                return;
            }
            // SAFETY: all slices have ended, and no other task has this block's sums or its part of the filter.
            unsafe {
                for slice in 1..slices {
                    for (totals, sums) in self.rows(&total).zip(self.rows(&common(index, slice, part))) {
                        totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += *sum);
                    }
                }
                self.finish(call, call.slot(slot), &total);
            }
        });
    }
}
