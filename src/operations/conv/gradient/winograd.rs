//! Sums a weight gradient in Winograd's points.
//!
//! The forward pass is `Output ((Filter g) * (Input d))`, so the gradient for `g` is `Filter' ((Output' dy) * (Input d))`
//! with the transposed matrices. The products of a chunk of tiles are summed before they are transformed back.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::{AStrides, BStrides, Contract, Tile, argument as contract};
use kernelsmith_codegen::generators::transform::argument;
use kernelsmith_codegen::winograd::{AxisTile, Stage};
use kernelsmith_isa::MAX_LANES;

use super::blocks::{COLUMNS, FilterBlock, FilterBlocking, INPUTS, WIDTH_TAPS};
use crate::operations::conv::patch::ScratchArray;
use crate::operations::conv::winograd::{Points, Reader, Tiling, is_finite, pieces};
use crate::plan::cost::{even_block, stream_rate, unaliased};
use crate::plan::{Address, ContractArguments, KernelId, KernelList, Piece, ScratchLayout, Worker, piece};
use crate::problem::Element;

/// Inputs that are multiplied before they are transformed back: few enough for their points to stay in the cache.
const ROWS_AT_ONCE: usize = 18;

/// What the planner chose.
#[derive(Clone, Copy, Debug)]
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
    source: Transformed,
    gradient: Transformed,
    /// The products for a whole chunk, and for the last.
    multiply_whole: KernelId,
    multiply_last: KernelId,
    rows_at_once: usize,
    /// Their results: for each row, a panel at each point.
    products: ScratchArray<2>,
    back: KernelId,
    /// Where `back` leaves a vector that is finite if all its sums are.
    check: Piece,
}

/// One chunk of an image as points.
#[derive(Debug)]
struct Transformed {
    reader: Reader,
    /// Its axes are the points, the tiles and the channels.
    points: ScratchArray<3>,
}

impl Transformed {
    /// # Safety
    /// The image has these tiles and channels, and they are no more than were planned for.
    unsafe fn read(&self, worker: Worker, image: Address, tiles: Range<usize>, channels: Range<usize>) {
        let [point, tile, _] = self.points.strides;
        let to = Points { origin: self.points.origin(worker.scratch, [0, tiles.start, channels.start]), tile, point };
        // SAFETY: as the caller promises.
        unsafe { self.reader.read(worker, image, to, tiles, channels, |_, _, _| ()) };
    }
}

impl WinogradSums {
    /// Unless the planner chose the direct algorithm.
    pub fn new(blocking: &FilterBlocking, scratch: &mut ScratchLayout, list: &mut KernelList) -> Option<WinogradSums> {
        let inputs = blocking.choice.block[INPUTS];
        let choice @ WinogradChoice { axes, tile, chunk } = blocking.choice.winograd?;
        let tiling = Tiling::new(&blocking.geometry, axes, false);
        let mut transformed = |stage: Stage, channels: usize| {
            let reader = Reader::new(&blocking.geometry, tiling, stage, tile.lanes, scratch, list);
            let row = unaliased(Element::F32, channels);
            let strides = [unaliased(Element::F32, chunk * row), row, 1];
            Transformed { reader, points: ScratchArray::new(Element::F32, tiling.points, strides, scratch) }
        };
        // The kernel computes whole tiles. What it reads past the real rows and columns is never transformed back.
        let source = transformed(Stage::Input, inputs.next_multiple_of(tile.rows));
        let gradient = transformed(Stage::OutputGradient, tile.columns);

        // To the kernel, each point is a panel and the tiles are the depth.
        let [a_point, a_tile, _] = source.points.strides;
        let [b_point, b_tile, _] = gradient.points.strides;
        let columns = tiling.points * tile.columns;
        let c_row = unaliased(Element::F32, columns);
        let rows_at_once = even_block(inputs, ROWS_AT_ONCE, tile.rows);
        let [multiply_whole, multiply_last] = list.add_with_last(tiling.tiles, chunk, |depth| {
            let a = AStrides { row: 1, depth: a_tile, panel: a_point };
            let b = BStrides { depth: b_tile, column: 1, panel: b_point, padded: true };
            let streams = [stream_rate(tile.lanes * Element::F32.bytes(), rows_at_once as f32)].into_iter().collect();
            Contract { streams, ..Contract::new(tile, [tile.rows, columns, depth], a, b, c_row) }
        });
        Some(WinogradSums {
            products: ScratchArray::new(Element::F32, rows_at_once, [c_row, 1], scratch),
            back: list.add(tiling.transform(Stage::FilterGradient, tile.lanes, 0)),
            check: scratch.reserve(Element::F32, MAX_LANES),
            choice,
            tiling,
            source,
            gradient,
            multiply_whole,
            multiply_last,
            rows_at_once,
        })
    }

    pub fn chunks(&self) -> usize {
        self.tiling.tiles.div_ceil(self.choice.chunk)
    }

    pub fn heap_bytes(&self) -> usize {
        self.source.reader.heap_bytes() + self.gradient.reader.heap_bytes()
    }

    /// Adds chunk number `index` to the block's sums. Where one is not finite, its panel's first is made NaN as a mark.
    ///
    /// # Safety
    /// The block's images are as planned, and its sums are this worker's own.
    pub unsafe fn add(&self, worker: Worker, block: &FilterBlock, index: usize) {
        let tiles = piece(index, self.choice.chunk, self.tiling.tiles);
        let inputs = &block.ranges[INPUTS];
        // SAFETY: the scratch has room for a chunk of a block's inputs and of one panel, and the sums are the caller's.
        unsafe {
            self.source.read(worker, block.source, tiles.clone(), inputs.clone());
            for panel in block.panels(self.choice.tile.columns) {
                self.gradient.read(worker, block.gradient, tiles.clone(), panel.ranges[COLUMNS].clone());
                for first_row in (0..inputs.len()).step_by(self.rows_at_once) {
                    let rows = first_row..inputs.len().min(first_row + self.rows_at_once);
                    self.multiply(worker, &rows, tiles.len());
                    if !self.transform_back(worker, &panel, rows) {
                        *panel.first_sum().pointer() = f32::NAN;
                    }
                }
            }
        }
    }

    /// Multiplies these of the block's inputs by the panel, at every point.
    unsafe fn multiply(&self, Worker { call, scratch }: Worker, rows: &Range<usize>, tiles: usize) {
        let whole_rows = rows.len().next_multiple_of(self.choice.tile.rows);
        let mut arguments = ContractArguments::new(0..whole_rows, 0..self.tiling.points);
        let gradient = scratch.piece(self.gradient.points.piece);
        arguments.set(contract::A, scratch.piece(self.source.points.piece).plus(rows.start));
        arguments.set(contract::B, gradient);
        arguments.set(contract::C, scratch.piece(self.products.piece));
        // Each point prefetches the next.
        arguments.set(contract::STREAMS, gradient.at(&[1, 0, 0], &self.gradient.points.strides));
        let kernel = if tiles < self.choice.chunk { self.multiply_last } else { self.multiply_whole };
        // SAFETY: all three arrays were sized for whole register tiles.
        unsafe { call.kernel(kernel).call(&arguments.0) };
    }

    /// Adds the products to the panel's sums as taps, and tells whether all stayed finite.
    unsafe fn transform_back(&self, Worker { call, scratch }: Worker, panel: &FilterBlock, rows: Range<usize>) -> bool {
        let products = scratch.piece(self.products.piece);
        let sums = panel.first_sum().plus(rows.start * panel.strides[INPUTS]);
        let check = scratch.piece(self.check);
        let mut arguments = [0; argument::COUNT];
        arguments[argument::FROM_SLOTS] = products.bytes(self.choice.tile.columns);
        arguments[argument::TO_SLOTS] = sums.bytes(panel.strides[WIDTH_TAPS]);
        arguments[argument::WORK] = scratch.piece(self.source.reader.work).word();
        arguments[argument::CHECK] = check.word();
        (0..rows.len()).all(|row| {
            pieces(0..panel.ranges[COLUMNS].len()).all(|columns| {
                arguments[argument::CHANNELS] = columns.len();
                arguments[argument::FROM] = products.at(&[row, columns.start], &self.products.strides).word();
                arguments[argument::TO] = sums.plus(row * panel.strides[INPUTS] + columns.start).word();
                // SAFETY: the block has all taps, evenly spaced, in rows of whole vectors, and the kernel writes `check`.
                unsafe {
                    call.kernel(self.back).call(&arguments);
                    is_finite(check, self.choice.tile.lanes)
                }
            })
        })
    }
}
