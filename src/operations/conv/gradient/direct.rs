//! Sums a weight gradient tap by tap: `dW[tap][input][column] += sum over pixels of X[pixel + tap][input] dY[pixel][column]`.
//!
//! The kernel's rows are either the inputs, or the taps along the width. The second is a convolution with the roles
//! of taps and outputs swapped, and suits groups with few inputs.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::contract::{
    AStrides, BStrides, Contract, Product, TapStrides, Tile, Window, argument,
};

use super::blocks::{Block, COLUMNS, INPUTS};
use super::choose::Choice;
use crate::operations::conv::geometry::{CHANNELS, Geometry};
use crate::operations::conv::patch::{Patch, Region, SourceLayout, SourcePatch, region};
use crate::plan::cost::stream_rate_f32;
use crate::plan::{
    Address, Call, ContractArguments, KernelId, KernelList, RawAddress, ScratchLayout, for_each_index, piece, unravel,
};
use crate::problem::Sink;

const WIDTH: usize = CHANNELS - 1;

/// What the planner chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct DirectChoice {
    pub tile: Tile,
    /// The rows are the taps along the width.
    pub by_taps: bool,
    /// The pixels that are summed in registers.
    pub chunk: [usize; 4],
}

impl DirectChoice {
    /// The number of chunks along each axis.
    pub fn grid(&self, geometry: &Geometry) -> [usize; 4] {
        std::array::from_fn(|axis| geometry.axes[axis].output.div_ceil(self.chunk[axis]))
    }
}

#[derive(Debug)]
pub(super) struct DirectSums {
    choice: DirectChoice,
    /// Chunks along each axis.
    grid: [usize; 4],
    /// The axes of the pixels that the kernel has a counted loop for.
    loops: ArrayVec<usize, 4>,
    kernel: KernelId,
    images: Images,
    sum_strides: [usize; 5],
    adds: bool,
}

/// Where the kernel reads the source and the output's gradient, each of which may go through a patch.
#[derive(Debug)]
struct Images {
    source_patch: Option<SourcePatch>,
    gradient_patch: Option<Patch>,
    source: SourceLayout,
    gradient_strides: [usize; 5],
}

impl DirectSums {
    /// With `adds`, each chunk adds to the sums. Otherwise it overwrites them.
    pub fn new(
        geometry: &Geometry,
        choice: &Choice,
        (sum_strides, adds): ([usize; 5], bool),
        scratch: &mut ScratchLayout,
        list: &mut KernelList,
    ) -> DirectSums {
        let (DirectChoice { tile, by_taps, chunk }, block, axes) = (choice.direct, choice.block, geometry.axes);
        let is_grouped = tile.product != Product::Outer;
        let inputs = if is_grouped { block[COLUMNS] / geometry.outputs * geometry.inputs } else { block[INPUTS] };
        let source_patch =
            (!geometry.source_is_channels_last()).then(|| SourcePatch::new(geometry, (chunk, inputs), scratch, list));
        let gradient_patch = (!geometry.destination_is_channels_last())
            .then(|| Patch::for_reading((chunk, block[COLUMNS]), geometry.sink.destination(), scratch, list));
        let x = SourcePatch::layout(source_patch.as_ref(), geometry);
        let in_place = || std::array::from_fn(|axis| geometry.sink.destination()[axis]);
        let dy = gradient_patch.as_ref().map_or_else(in_place, |patch| patch.strides);
        let images = Images { source_patch, gradient_patch, source: x, gradient_strides: dy };
        let pixel = |axis: usize| TapStrides { a: x.output_stride(axis), b: dy[axis] };
        let loops: ArrayVec<usize, 4> = (0..CHANNELS)
            .filter(|&axis| (chunk[axis] > 1 || !axes[axis].is_pointwise()) && !(by_taps && axis == WIDTH))
            .collect();

        let width = axes[WIDTH];
        let (rows, a_row, c_row) = if by_taps {
            (width.taps, x.tap_stride(WIDTH), sum_strides[2])
        } else {
            (geometry.inputs, 1, sum_strides[INPUTS])
        };
        let a_panel = if is_grouped { tile.columns / geometry.outputs * geometry.inputs } else { 0 };
        let a = AStrides { row: a_row, depth: pixel(WIDTH).a, panel: a_panel };
        let b = BStrides { depth: dy[WIDTH], column: 1, panel: tile.columns, padded: false };
        let window = Window { taps: width.output, stride: width.dilation, dilation: width.stride, ..width.window() };
        let multiply_adds =
            (geometry.taps().iter().product::<usize>() * block[INPUTS] * block[COLUMNS].div_ceil(tile.lanes)) as f32;
        let contract = Contract {
            tap_loops: loops.iter().map(|&axis| pixel(axis)).collect(),
            most_taps: loops.iter().map(|&axis| chunk[axis]).product(),
            window: by_taps.then(|| (window, pixel(WIDTH))),
            streams: streamed(geometry, tile.product, block, &images)
                .into_iter()
                .map(|elements| stream_rate_f32(elements, multiply_adds))
                .collect(),
            epilogue: Sink::accumulating(vec![c_row, 1], adds).epilogue(0),
            ..Contract::new(tile, [rows, geometry.slab_columns(tile.product), 1], a, b, c_row)
        };
        let grid = choice.direct.grid(geometry);
        DirectSums {
            choice: choice.direct,
            grid,
            loops,
            kernel: list.add(contract.canonical()),
            images,
            sum_strides,
            adds,
        }
    }

    pub fn chunks(&self) -> usize {
        self.grid.iter().product()
    }

    /// Adds these chunks to the block's sums.
    ///
    /// # Safety
    /// The call's inputs are the two images, and the scratch and the block's sums are this worker's own.
    pub unsafe fn add(
        &self,
        geometry: &Geometry,
        (call, scratch): (&Call, RawAddress),
        block: &Block,
        chunks: Range<usize>,
    ) {
        let (DirectChoice { tile, chunk: size, .. }, columns) = (self.choice, block.ranges[COLUMNS].clone());
        let inputs = match tile.product {
            Product::Outer => block.ranges[INPUTS].clone(),
            grouped => geometry.inputs_of(grouped, &columns),
        };
        let source = call.tensors.inputs[0].plus(block.slab * geometry.inputs * geometry.source[CHANNELS]);
        let gradient =
            call.tensors.inputs[1].plus(block.slab * geometry.outputs * geometry.sink.destination()[CHANNELS]);
        for index in chunks.map(|chunk| unravel(chunk, self.grid)) {
            let pixels: [_; 4] = std::array::from_fn(|axis| piece(index[axis], size[axis], geometry.axes[axis].output));
            let regions = [self.images.source.region(&pixels, inputs.clone()), region(pixels, columns.clone())];
            let mut origins = [source, gradient];
            if let Some(staging) = &self.images.source_patch {
                // SAFETY: the patch was sized for a chunk of a block.
                unsafe { staging.load(call, scratch, (geometry, source), &regions[0]) };
                origins[0] = staging.patch.origin(scratch, &regions[0]);
            }
            if let Some(patch) = &self.images.gradient_patch {
                // SAFETY: the region is inside the image, and the patch was sized for a chunk of a block.
                unsafe { patch.load(call, scratch, (gradient, geometry.sink.destination()), &regions[1]) };
                origins[1] = patch.origin(scratch, &regions[1]);
            }
            // SAFETY: as the caller promises.
            unsafe { self.add_chunk(geometry, call, block, &regions, origins) };
        }
    }

    unsafe fn add_chunk(
        &self,
        geometry: &Geometry,
        call: &Call,
        block: &Block,
        regions: &[Region; 2],
        [x, dy]: [Address; 2],
    ) {
        let (DirectChoice { tile, by_taps, .. }, columns) = (self.choice, &block.ranges[COLUMNS]);
        let Images { source, gradient_strides, .. } = &self.images;
        let row_axis = if by_taps { 2 } else { INPUTS };
        let mut others: [_; 4] = std::array::from_fn(|axis| block.ranges[axis].clone());
        let rows = std::mem::replace(&mut others[row_axis], 0..1);
        let mut arguments =
            ContractArguments::new(rows, columns.start / tile.columns..columns.end.div_ceil(tile.columns));

        // Each call prefetches its share of the next chunk, which starts where this one ends.
        let (calls, pixels) = (
            others.iter().map(Range::len).product::<usize>(),
            regions[1][..CHANNELS].iter().map(Range::len).product::<usize>(),
        );
        let steps = streamed(geometry, tile.product, block.ranges.each_ref().map(Range::len), &self.images)
            .map(|elements| elements * pixels / calls);
        let last = |image: usize| regions[image].each_ref().map(|range| range.end.wrapping_sub(1));
        let mut streams = [x.at(&last(0), &source.strides), dy.at(&last(1), gradient_strides)];

        for_each_index(others, |index @ [d, h, w, input]| {
            let (taps, mut first, mut counts) = ([0, d, h, w], [0; 4], [1; 4]);
            for (axis, tap) in taps.into_iter().enumerate() {
                let (window, chunk) = (geometry.axes[axis].window(), &regions[1][axis]);
                if !(by_taps && axis == WIDTH) {
                    let inside = window.rows_inside(tap, chunk.end);
                    first[axis] = inside.start.max(chunk.start);
                    counts[axis] = inside.end.saturating_sub(first[axis]);
                }
            }
            for (level, &axis) in self.loops.iter().enumerate() {
                arguments.0[argument::TAPS + level] = counts[axis];
            }
            for (stream, (address, step)) in streams.iter_mut().zip(steps).enumerate() {
                arguments.set(argument::STREAMS + stream, std::mem::replace(address, address.plus(step)));
            }
            arguments.set(argument::A, source.address(x, first, taps).plus(input));
            arguments.set(argument::B, dy.at(&first, gradient_strides));
            arguments.set_sink([block.sums.at(&index, &self.sum_strides); 2].into_iter());
            if !(self.adds && counts.contains(&0)) {
                // SAFETY: the pixels are clipped to those whose tap is inside the image, here or by the kernel's window.
                unsafe { call.kernel(self.kernel).call(&arguments.0) };
            }
        });
    }
}

/// The elements of each image to prefetch for each pixel: none unless a block reads the image from end to end.
fn streamed(geometry: &Geometry, product: Product, block: [usize; 5], images: &Images) -> [usize; 2] {
    let columns = block[COLUMNS].min(geometry.slab_columns(product));
    let new_pixels = geometry.axes.iter().map(|axis| axis.stride).fold(1, usize::saturating_mul);
    let inputs =
        if product == Product::Outer { block[INPUTS] } else { geometry.inputs_of(product, &(0..columns)).len() };
    let walks_source = images.source_patch.is_none() && images.source.strides[WIDTH] == inputs && new_pixels <= 4;
    let walks_gradient = images.gradient_patch.is_none() && images.gradient_strides[WIDTH] == columns;
    [if walks_source { inputs * new_pixels } else { 0 }, if walks_gradient { columns } else { 0 }]
}
