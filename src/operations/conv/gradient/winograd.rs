//! Sums a weight gradient in Winograd's points.
//!
//! The forward pass is `Output ((Filter g) * (Input d))`, so the gradient for `g` is `Filter' ((Output' dy) * (Input d))`
//! with the transposed matrices. The products of a chunk of tiles are summed before they are transformed back.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::{AStrides, BStrides, Contract, Tile, argument as contract};
use kernelsmith_codegen::generators::transform::argument;
use kernelsmith_codegen::winograd::{AxisTile, Stage};
use kernelsmith_isa::MAX_LANES;

use super::blocks::{Block, COLUMNS, INPUTS};
use crate::operations::conv::geometry::{CHANNELS, Geometry};
use crate::operations::conv::winograd::{Points, Reader, Tiling, Worker, is_finite, pieces};
use crate::plan::cost::{even_block, stream_rate_f32, unaliased_f32};
use crate::plan::{Call, ContractArguments, KernelId, KernelList, Piece, RawAddress, ScratchLayout, piece};
use crate::problem::Element;

/// Inputs that are multiplied before they are transformed back: few enough for their points to stay in the cache.
const ROWS_AT_ONCE: usize = 18;

/// What the planner chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct WinogradChoice {
    pub axes: [AxisTile; 3],
    pub tile: Tile,
    /// Tiles that are summed in registers.
    pub chunk: usize,
}

#[derive(Debug)]
pub(super) struct WinogradSums {
    choice: WinogradChoice,
    pub tiling: Tiling,
    /// For the source, and for the output's gradient.
    readers: [Reader; 2],
    /// Each reader's results, and the strides of their tiles and points.
    points: [(Piece, usize, usize); 2],
    /// For a whole chunk, and for the last.
    products: [KernelId; 2],
    rows_at_once: usize,
    /// The products' sums, and the stride of their rows.
    sums: (Piece, usize),
    back: KernelId,
    check: Piece,
    tap_strides: [usize; 5],
}

impl WinogradSums {
    pub fn new(
        geometry: &Geometry,
        choice: WinogradChoice,
        block: [usize; 5],
        tap_strides: [usize; 5],
        scratch: &mut ScratchLayout,
        list: &mut KernelList,
    ) -> WinogradSums {
        let (WinogradChoice { axes, tile, chunk }, lanes) = (choice, choice.tile.lanes);
        let tiling = Tiling::new(geometry, axes, false);
        let readers = [Stage::Input, Stage::OutputGradient]
            .map(|stage| Reader::new(geometry, tiling, stage, lanes, scratch, list));
        // The kernel computes whole tiles. What it reads past the real rows and columns is never transformed back.
        let points = [block[INPUTS].next_multiple_of(tile.rows), tile.columns].map(|channels| {
            let row = unaliased_f32(channels);
            let plane = unaliased_f32(chunk * row);
            (scratch.reserve(Element::F32, tiling.points * plane), row, plane)
        });
        let (rows_at_once, sums_row) =
            (even_block(block[INPUTS], ROWS_AT_ONCE, tile.rows), unaliased_f32(tiling.points * tile.columns));
        let products = list.add_with_last(tiling.tiles, chunk, |depth| {
            let a = AStrides { row: 1, depth: points[0].1, panel: points[0].2 };
            let b = BStrides { depth: points[1].1, column: 1, panel: points[1].2, padded: true };
            let streams = [stream_rate_f32(lanes, rows_at_once as f32)].into_iter().collect();
            Contract {
                streams,
                ..Contract::new(tile, [tile.rows, tiling.points * tile.columns, depth], a, b, sums_row)
            }
        });
        let (sums, check) = (
            (scratch.reserve(Element::F32, rows_at_once * sums_row), sums_row),
            scratch.reserve(Element::F32, MAX_LANES),
        );
        let back = list.add(tiling.transform(Stage::FilterGradient, lanes, 0));
        WinogradSums { choice, tiling, readers, points, products, rows_at_once, sums, back, check, tap_strides }
    }

    pub fn chunks(&self) -> usize {
        self.tiling.tiles.div_ceil(self.choice.chunk)
    }

    pub fn heap_bytes(&self) -> usize {
        self.readers.iter().map(Reader::heap_bytes).sum()
    }

    /// Adds these chunks to the block's sums. Where a sum is not finite, its panel's first is made NaN as a mark.
    ///
    /// # Safety
    /// The call's inputs are the two images, and the scratch and the block's sums are this worker's own.
    pub unsafe fn add(&self, geometry: &Geometry, worker: (&Call, RawAddress), block: &Block, chunks: Range<usize>) {
        let (WinogradChoice { tile, chunk, .. }, (call, scratch)) = (self.choice, worker);
        let inputs = &block.ranges[INPUTS];
        let images = [
            call.tensors.inputs[0].plus(block.slab * geometry.inputs * geometry.source[CHANNELS]),
            call.tensors.inputs[1].plus(block.slab * geometry.outputs * geometry.sink.destination()[CHANNELS]),
        ];
        for tiles in chunks.map(|index| piece(index, chunk, self.tiling.tiles)) {
            let read = |image: usize, channels: Range<usize>| {
                let (offset, tile, point) = self.points[image];
                let to = Points {
                    origin: scratch.piece(offset).origin(&[tiles.start, channels.start], &[tile, 1]),
                    tile,
                    point,
                };
                // SAFETY: the channels are inside the image, and the scratch has room for a chunk of them.
                unsafe {
                    self.readers[image].read(
                        Worker { call, scratch },
                        images[image],
                        to,
                        tiles.clone(),
                        channels,
                        |_, _, _| (),
                    )
                };
            };
            read(0, inputs.clone());
            for panel in block.panels(tile.columns) {
                read(1, panel.ranges[COLUMNS].clone());
                for rows in inputs
                    .clone()
                    .step_by(self.rows_at_once)
                    .map(|start| start..inputs.end.min(start + self.rows_at_once))
                {
                    // SAFETY: both images' points were just computed, and the sums are the caller's.
                    unsafe {
                        self.multiply(worker, rows.start - inputs.start, rows.len(), tiles.len());
                        if !self.transform_back(worker, block, rows, &panel.ranges[COLUMNS]) {
                            *panel.first(&self.tap_strides).pointer() = f32::NAN;
                        }
                    }
                }
            }
        }
    }

    unsafe fn multiply(&self, (call, scratch): (&Call, RawAddress), first_row: usize, rows: usize, tiles: usize) {
        let mut arguments =
            ContractArguments::new(0..rows.next_multiple_of(self.choice.tile.rows), 0..self.tiling.points);
        let [a, b] = self.points.map(|(offset, ..)| scratch.piece(offset));
        arguments.set(contract::A, a.plus(first_row));
        arguments.set(contract::B, b);
        arguments.set(contract::C, scratch.piece(self.sums.0));
        arguments.set(contract::STREAMS, b.plus(self.points[1].2));
        // SAFETY: all three arrays were sized for whole register tiles.
        unsafe { call.kernel(self.products[usize::from(tiles < self.choice.chunk)]).call(&arguments.0) };
    }

    unsafe fn transform_back(
        &self,
        (call, scratch): (&Call, RawAddress),
        block: &Block,
        rows: Range<usize>,
        panel: &Range<usize>,
    ) -> bool {
        let (tile, check) = (self.choice.tile, scratch.piece(self.check));
        let mut arguments = [0; argument::COUNT];
        arguments[argument::FROM_SLOTS] = scratch.piece(self.sums.0).bytes(tile.columns);
        arguments[argument::TO_SLOTS] = block.sums.bytes(self.tap_strides[2]);
        arguments[argument::WORK] = scratch.piece(self.readers[0].work).word();
        arguments[argument::CHECK] = check.word();
        rows.enumerate().all(|(row, input)| {
            pieces(0..panel.len()).all(|piece| {
                arguments[argument::CHANNELS] = piece.len();
                arguments[argument::FROM] = scratch.piece(self.sums.0).plus(row * self.sums.1 + piece.start).word();
                arguments[argument::TO] =
                    block.sums.plus(input * self.tap_strides[INPUTS] + panel.start + piece.start).word();
                // SAFETY: the block has all taps, evenly spaced, in rows of whole vectors, and the kernel writes `check`.
                unsafe {
                    call.kernel(self.back).call(&arguments);
                    is_finite(check, tile.lanes)
                }
            })
        })
    }
}
