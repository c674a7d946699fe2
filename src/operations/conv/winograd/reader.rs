//! Reads tiles from an image of any layout and transforms them to points.

use std::ops::Range;

use crossbeam_utils::CachePadded;
use kernelsmith_codegen::generators::contract::Window;
use kernelsmith_codegen::generators::map::Map;
use kernelsmith_codegen::generators::transform::{MAX_CHANNELS, argument};
use kernelsmith_codegen::winograd::Stage;

use super::POINT;
use super::tiling::{Run, Tiling, pieces};
use crate::operations::conv::geometry::{CHANNELS, Geometry};
use crate::plan::{Address, KernelId, KernelList, Piece, RawAddress, ScratchLayout, Worker};
use crate::problem::Element;

/// What slots on padding read. They are aimed at its start again whenever the channels reach its end.
static ZEROS: CachePadded<[f32; 32 * MAX_CHANNELS]> = CachePadded::new([0.0; _]);

/// An array of transformed tiles.
#[derive(Clone, Copy, Debug)]
pub struct Points {
    /// Where tile 0 and channel 0 would be.
    pub origin: Address,
    pub tile: usize,
    pub point: usize,
}

/// Where one piece of the channels is in each slot of a tile.
#[derive(Clone, Copy)]
pub struct Slots {
    pub base: Address,
    /// Each slot's offset from the base, in bytes.
    pub table: RawAddress,
}

#[derive(Debug)]
pub struct Reader {
    pub(super) tiling: Tiling,
    /// For each axis, a window whose taps are one tile's slots.
    windows: [Window; 3],
    /// The slots from one tile of a row to the next.
    step: usize,
    strides: [usize; 5],
    pub kernel: KernelId,
    element: Element,
    /// A patch of the image and the kernel that fills it, if the image is not channels-last.
    patch: Option<(Piece, KernelId)>,
    /// Tiles of one row that go through the patch together.
    run: usize,
    /// How far apart the slots of each axis are in memory.
    pub slot_strides: [usize; 3],
    /// The offset in bytes of each slot of a tile that no padding touches.
    interior_table: Vec<usize>,
    /// The offset of a table for other tiles in a worker's scratch.
    table: usize,
    pub work: Piece,
}

impl Reader {
    /// Reads the source for `Stage::Input`, and otherwise an image of the destination's size.
    pub fn new(
        geometry: &Geometry,
        tiling: Tiling,
        stage: Stage,
        lanes: usize,
        scratch: &mut ScratchLayout,
        list: &mut KernelList,
    ) -> Reader {
        let is_source = stage == Stage::Input;
        let element = if is_source { geometry.input_element } else { geometry.output_element };
        let strides = if is_source { &geometry.source } else { geometry.sink.destination() };
        let channels = if is_source { geometry.inputs } else { geometry.outputs };
        let is_channels_last =
            if is_source { geometry.source_is_channels_last() } else { geometry.destination_is_channels_last() };
        let transform = tiling.transform(stage, lanes, channels % lanes);
        let windows = tiling.windows(is_source);
        let slots = windows.map(|window| window.taps);
        let step = tiling.axes[2].outputs * windows[2].stride;
        let run = if is_channels_last { 1 } else { tiling.run_length(step) };
        let mut slot_strides = tiling.dilated(strides);
        let patch = (!is_channels_last).then(|| {
            let [depth, height, _] = slots;
            let width = (run - 1) * step + slots[2];
            let source = [&slot_strides[..], &[strides[CHANNELS]]].concat();
            slot_strides = [height * width, width, 1].map(|slots| slots * MAX_CHANNELS);
            let extents = [depth, height, width, usize::MAX].map(Map::up_to);
            let copy = Map::copy(extents.to_vec(), [&slot_strides[..], &[1]].concat(), source);
            (scratch.reserve(element, depth * slot_strides[0]), list.add(Map { element, ..copy }))
        });
        let mut reader = Reader {
            table: scratch.reserve_bytes(slots.iter().product::<usize>() * size_of::<usize>()),
            work: scratch.reserve(POINT, transform.work_elements()),
            kernel: list.add(transform),
            interior_table: Vec::new(),
            strides: std::array::from_fn(|axis| strides[axis]),
            element,
            tiling,
            windows,
            step,
            patch,
            run,
            slot_strides,
        };
        let mut table = vec![0; slots.iter().product()];
        reader.fill_table(&mut table, &slots.map(|slots| 0..slots), 0);
        reader.interior_table = table;
        reader
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.interior_table[..])
    }

    /// The most channels that are read at once. A patch holds one piece, and otherwise the zeros are the limit.
    pub fn most_fetched(&self) -> usize {
        if self.patch.is_some() { MAX_CHANNELS } else { ZEROS.len() }
    }

    /// Transforms these channels of `tiles`, from the image whose channel 0 is at `image`. Each piece of each tile is
    /// first shown to `inspect`, which so brings it into the nearest cache for the transform.
    ///
    /// # Safety
    /// The image has these channels, `to` has room for them in whole vectors, and `scratch` is the worker's own.
    pub unsafe fn read(
        &self,
        worker @ Worker { call, scratch }: Worker,
        image: Address,
        to: Points,
        tiles: Range<usize>,
        channels: Range<usize>,
        mut inspect: impl FnMut(usize, Range<usize>, Slots),
    ) {
        let together = self.most_fetched();
        let next_tile = self.step.wrapping_mul(self.slot_strides[2]);
        let mut arguments = [0; argument::COUNT];
        arguments[argument::TO_SLOTS] = to.origin.bytes(to.point);
        arguments[argument::WORK] = scratch.piece(self.work).word();
        for run in self.tiling.runs(tiles, self.run) {
            for start in channels.clone().step_by(together) {
                let fetched = start..channels.end.min(start + together);
                // SAFETY: as the caller promises.
                let first_slot = unsafe { self.fetch(worker, image, &run, fetched.clone()) };
                for (index, tile) in run.tiles.clone().enumerate() {
                    let first_slot = first_slot.plus(index * next_tile);
                    // SAFETY: the scratch is the worker's own.
                    let table = unsafe { self.table(scratch, first_slot, self.tiling.corner(&run, tile)) };
                    arguments[argument::FROM_SLOTS] = table.0;
                    for piece in pieces(fetched.clone()) {
                        let base = first_slot.plus(piece.start - fetched.start);
                        let ahead =
                            if piece.end < fetched.end { base.plus(MAX_CHANNELS) } else { first_slot.plus(next_tile) };
                        arguments[argument::AHEAD] = ahead.word();
                        arguments[argument::CHANNELS] = piece.len();
                        arguments[argument::FROM] = base.word();
                        arguments[argument::TO] = to.origin.plus(tile * to.tile + piece.start).word();
                        inspect(tile, piece, Slots { base, table });
                        // SAFETY: each slot is in a pixel that was fetched, or in the zeros, which are as long.
                        unsafe { call.kernel(self.kernel).call(&arguments) };
                    }
                }
            }
        }
    }

    /// Makes the slots of `run` that are inside the image readable at [`slot_strides`](Self::slot_strides), with
    /// contiguous channels. Returns where the first of `channels` is, or would be, in slot 0.
    ///
    /// # Safety
    /// As for [`read`](Self::read). The `channels` are no more than [`most_fetched`](Self::most_fetched).
    pub unsafe fn fetch(&self, worker: Worker, image: Address, run: &Run, channels: Range<usize>) -> Address {
        let [d, h, w] = [0, 1, 2].map(|axis| self.windows[axis].position(run.corner[axis + 1], 0) as usize);
        let first_slot = image.at(&[run.corner[0], d, h, w, channels.start], &self.strides);
        let Some((patch, copy)) = self.patch else { return first_slot };
        let patch = worker.scratch.piece(patch);
        let inside = self.inside(run.corner, run.tiles.len());
        let extents = [inside[0].len(), inside[1].len(), inside[2].len(), channels.len()];
        if !extents.contains(&0) {
            let skipped = inside.map(|slots| slots.start);
            let from = first_slot.at(&skipped, &self.tiling.dilated(&self.strides));
            // SAFETY: the box is clipped to the image, and the patch has room for the longest run.
            unsafe { worker.call.kernel(copy).map(&extents, [patch.at(&skipped, &self.slot_strides), from]) };
        }
        patch
    }

    /// The slots of the `tiles` tiles at `corner` that are inside the image.
    pub fn inside(&self, corner: [usize; 4], tiles: usize) -> [Range<usize>; 3] {
        let mut windows = self.windows;
        windows[2].taps += (tiles - 1) * self.step;
        [0, 1, 2].map(|axis| windows[axis].taps_inside(corner[axis + 1]))
    }

    /// The table of the slots of the tile at `corner`, whose slot 0 is at `first_slot`.
    ///
    /// # Safety
    /// `scratch` is the worker's own.
    unsafe fn table(&self, scratch: RawAddress, first_slot: Address, corner: [usize; 4]) -> RawAddress {
        let inside = self.inside(corner, 1);
        if inside.iter().map(Range::len).product::<usize>() == self.interior_table.len() {
            return RawAddress::of(self.interior_table.as_ptr());
        }
        let table = scratch.plus_bytes(self.table);
        // SAFETY: this worker's scratch has an aligned table of that length, and any bytes are valid words.
        let entries = unsafe { std::slice::from_raw_parts_mut(table.pointer(), self.interior_table.len()) };
        self.fill_table(entries, &inside, Address::of(&ZEROS[..]).word().wrapping_sub(first_slot.word()));
        table
    }

    /// Writes each slot's offset in bytes from slot 0, or `outside` for those that are not `inside`.
    fn fill_table(&self, table: &mut [usize], inside: &[Range<usize>; 3], outside: usize) {
        let bytes = |axis: usize, slot: usize| self.slot_strides[axis].wrapping_mul(slot * self.element.bytes());
        let order = self.tiling.slot_order(self.windows.map(|window| window.taps));
        table.fill(outside);
        for d in inside[0].clone() {
            for w in inside[2].clone() {
                let entry = d * order[0] + w * order[2];
                let offset = bytes(0, d).wrapping_add(bytes(2, w));
                for h in inside[1].clone() {
                    table[entry + h * order[1]] = offset.wrapping_add(bytes(1, h));
                }
            }
        }
    }
}
