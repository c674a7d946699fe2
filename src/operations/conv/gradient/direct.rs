//! Sums a weight gradient tap by tap: `dW[tap][input][column] += sum over pixels of X[pixel + tap][input] dY[pixel][column]`.
//!
//! The kernel's rows are either the inputs, or the taps along the width. The second is a convolution with the roles
//! of taps and outputs swapped, and suits groups with few inputs.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::contract::{
    AStrides, BStrides, Contract, Product, TapStrides, Tile, Window, argument,
};

use super::blocks::{COLUMNS, FilterBlock, FilterBlocking, INPUTS, WIDTH_TAPS};
use super::choose::Choice;
use crate::operations::conv::geometry::{Axis, CHANNELS, Geometry};
use crate::operations::conv::patch::{ImageLayout, ImageReader, corner};
use crate::plan::cost::stream_rate;
use crate::plan::{
    Address, ContractArguments, KernelId, KernelList, ScratchLayout, Worker, for_each_index, piece, unravel,
};
use crate::problem::Sink;

/// The innermost axis of the pixels.
pub(super) const WIDTH: usize = CHANNELS - 1;
/// With larger strides, most of what a prefetch fetched would be skipped.
const MAX_PASSED_PIXELS: usize = 4;

/// What the planner chose.
#[derive(Clone, Copy, Debug)]
pub(super) struct DirectChoice {
    pub tile: Tile,
    pub rows_are_taps: bool,
    /// The pixels that are summed in registers.
    pub chunk: [usize; 4],
}

impl DirectChoice {
    /// The number of chunks along each axis.
    fn grid(&self, geometry: &Geometry) -> [usize; 4] {
        std::array::from_fn(|axis| geometry.axes[axis].output.div_ceil(self.chunk[axis]))
    }

    pub fn chunks(&self, geometry: &Geometry) -> usize {
        self.grid(geometry).iter().product()
    }
}

#[derive(Debug)]
pub(super) struct DirectSums {
    choice: DirectChoice,
    /// The axis of the filter that the kernel's rows run along, and those of the pixels that it has counted loops for.
    row_axis: usize,
    loops: ArrayVec<usize, 4>,
    kernel: KernelId,
    source: ImageReader,
    gradient: ImageReader,
    /// Each chunk adds to the sums, instead of overwriting them.
    adds: bool,
}

/// One image's part of a chunk, ready for the kernel.
struct Factor {
    /// Where index 0 would be.
    origin: Address,
    /// Where the next call starts to prefetch, and the elements from there to the call after it.
    ahead: Address,
    step: usize,
}

impl DirectSums {
    pub fn new(blocking: &FilterBlocking, scratch: &mut ScratchLayout, list: &mut KernelList) -> DirectSums {
        let FilterBlocking { ref geometry, choice: Choice { direct: choice, block, .. }, .. } = *blocking;
        let DirectChoice { tile, rows_are_taps, chunk } = choice;
        let channels_of = |columns: usize| source_channels(geometry, tile.product, 0..block[INPUTS], 0..columns).len();
        let [n, d, h, w] = chunk;
        let staged = (!geometry.source_is_channels_last()).then(|| [n, d, h, w, channels_of(block[COLUMNS])]);
        let source = ImageReader::new(ImageLayout::of_source(geometry), staged, scratch, list);
        let staged = (!geometry.destination_is_channels_last()).then_some([n, d, h, w, block[COLUMNS]]);
        let image = ImageLayout {
            element: geometry.output_element,
            axes: geometry.axes.map(|axis| Axis::pointwise(axis.output)),
            strides: std::array::from_fn(|axis| geometry.sink.destination()[axis]),
        };
        let gradient = ImageReader::new(image, staged, scratch, list);

        let next_pixel = |axis| TapStrides { a: source.layout.output_stride(axis), b: gradient.layout.strides[axis] };
        let loops: ArrayVec<usize, 4> = (0..if rows_are_taps { WIDTH } else { CHANNELS })
            .filter(|&axis| chunk[axis] > 1 || !geometry.axes[axis].is_pointwise())
            .collect();
        let width = geometry.axes[WIDTH];
        let window = Window { taps: width.output, stride: width.dilation, dilation: width.stride, ..width.window() };
        let a = AStrides {
            row: if rows_are_taps { source.layout.tap_stride(WIDTH) } else { 1 },
            depth: next_pixel(WIDTH).a,
            panel: if tile.product == Product::Outer { 0 } else { channels_of(tile.columns) },
        };
        let b = BStrides { depth: next_pixel(WIDTH).b, column: 1, panel: tile.columns, padded: false };
        let slab = blocking.slab_extents();
        let row_axis = if rows_are_taps { WIDTH_TAPS } else { INPUTS };
        let c_row = blocking.sum_strides()[row_axis];
        let adds = blocking.accumulates || !blocking.is_in_place();

        let taps: usize = geometry.taps().iter().product();
        let multiply_adds = (taps * block[INPUTS] * block[COLUMNS].div_ceil(tile.lanes)) as f32;
        let rate = |image: &ImageReader, channels| {
            stream_rate(streamed(image, channels) * image.layout.element.bytes(), multiply_adds)
        };
        let columns = block[COLUMNS].min(slab[COLUMNS]);
        let contract = Contract {
            element: geometry.input_element,
            tap_loops: loops.iter().map(|&axis| next_pixel(axis)).collect(),
            most_taps: loops.iter().map(|&axis| chunk[axis]).product(),
            window: rows_are_taps.then(|| (window, next_pixel(WIDTH))),
            streams: [rate(&source, channels_of(columns)), rate(&gradient, columns)].into_iter().collect(),
            epilogue: Sink::accumulating(vec![c_row, 1], adds).epilogue(0),
            ..Contract::new(tile, [slab[row_axis], slab[COLUMNS], 1], a, b, c_row)
        };
        DirectSums { choice, row_axis, loops, kernel: list.add(contract.canonical()), source, gradient, adds }
    }

    /// Adds chunk number `index` to the block's sums.
    ///
    /// # Safety
    /// The block's images are as planned, and its sums are this worker's own.
    pub unsafe fn add(&self, geometry: &Geometry, Worker { call, scratch }: Worker, block: &FilterBlock, index: usize) {
        let DirectChoice { tile, chunk, .. } = self.choice;
        let position = unravel(index, self.choice.grid(geometry));
        let pixels: [_; 4] = std::array::from_fn(|axis| piece(position[axis], chunk[axis], geometry.axes[axis].output));
        // One call takes all rows and columns, for one index of the other axes.
        let [mut others @ .., columns] = block.ranges.clone();
        let channels = source_channels(geometry, tile.product, others[INPUTS].clone(), columns.clone());
        let rows = std::mem::replace(&mut others[self.row_axis], 0..1);
        let panels = columns.start / tile.columns..columns.end.div_ceil(tile.columns);
        let mut arguments = ContractArguments::new(rows, panels);

        let calls: usize = others.iter().map(Range::len).product();
        let fetch = |reader: &ImageReader, image: Address, channels: Range<usize>| {
            let region = reader.layout.region(&pixels, channels.clone());
            // SAFETY: a patch was sized for a chunk of a block.
            let origin = unsafe { reader.fetch(call, scratch, image, &region) };
            // The calls share out the prefetching of the next chunk, which starts where this one ends.
            let ahead = origin.at(&region.map(|range| range.end.wrapping_sub(1)), &reader.layout.strides);
            let step = streamed(reader, channels.len()) * pixels.iter().map(Range::len).product::<usize>() / calls;
            Factor { origin, ahead, step }
        };
        let mut source = fetch(&self.source, block.source, channels);
        let mut gradient = fetch(&self.gradient, block.gradient, columns);

        for_each_index(others, |index @ [d, h, w, input]| {
            let taps = [0, d, h, w];
            // Each loop takes only the chunk's pixels whose tap is inside the image.
            let mut first = corner(&pixels);
            let mut has_pixels = true;
            for (level, &axis) in self.loops.iter().enumerate() {
                let inside = geometry.axes[axis].window().rows_inside(taps[axis], pixels[axis].end);
                first[axis] = inside.start.max(pixels[axis].start);
                arguments.0[argument::TAPS + level] = inside.end.saturating_sub(first[axis]);
                has_pixels &= first[axis] < inside.end;
            }
            for (stream, factor) in [&mut source, &mut gradient].into_iter().enumerate() {
                arguments.set(argument::STREAMS + stream, factor.ahead);
                factor.ahead = factor.ahead.plus(factor.step);
            }
            arguments.set(argument::A, self.source.layout.address(source.origin, first, taps).plus(input));
            arguments.set(argument::B, gradient.origin.at(&first, &self.gradient.layout.strides));
            arguments.set_sink([block.sums.at(&index, &block.strides); 2].into_iter());
            if has_pixels || !self.adds {
                // SAFETY: the pixels are clipped to those whose tap is inside the image, here or by the kernel's window.
                unsafe { call.kernel(self.kernel).call(&arguments.0) };
            }
        });
    }
}

/// The channels of the source that these inputs and columns of a slab read.
fn source_channels(geometry: &Geometry, product: Product, inputs: Range<usize>, columns: Range<usize>) -> Range<usize> {
    if product == Product::Outer { inputs } else { geometry.inputs_of(product, &columns) }
}

/// The elements to prefetch for each output: none unless so many `channels` walk the image from end to end.
fn streamed(image: &ImageReader, channels: usize) -> usize {
    let passed_pixels = image.layout.passed_pixels();
    let is_walked = image.patch.is_none() && image.layout.strides[WIDTH] == channels;
    if is_walked && passed_pixels <= MAX_PASSED_PIXELS { channels * passed_pixels } else { 0 }
}
