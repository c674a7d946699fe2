//! A checked convolution in one form for all ranks: batch, three spatial axes, channels.

use std::ops::Range;

use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::{Product, Window};

use super::check::Checked;
use crate::plan::Format;
use crate::plan::cost::constants::{SHARED_LINE_DISTANCE_L2_CACHES, SHARED_LINE_FACTOR};
use crate::plan::cost::{Machine, bytes_of};
use crate::problem::{Element, Sink, merge_axes};

/// The index of the channels among a tensor's five strides.
pub(super) const CHANNELS: usize = 4;

/// One axis of the pixels. The batch is an axis with one tap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axis {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Padding before the image.
    pub before: isize,
}

/// The groups, and the input and output channels of each.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub groups: usize,
    pub inputs: usize,
    pub outputs: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Geometry {
    pub axes: [Axis; 4],
    pub groups: usize,
    /// Input channels in each group.
    pub inputs: usize,
    /// Output channels in each group.
    pub outputs: usize,
    pub source: [usize; 5],
    pub sink: Sink,
    pub input_element: Element,
    pub weights_element: Element,
    pub output_element: Element,
}

impl Axis {
    pub fn pointwise(extent: usize) -> Axis {
        Axis { input: extent, output: extent, taps: 1, stride: 1, dilation: 1, before: 0 }
    }

    pub fn window(&self) -> Window {
        let Axis { taps, stride, dilation, before, input, .. } = *self;
        Window { taps, stride, dilation, before, extent: input }
    }

    /// Whether each output reads exactly one input.
    pub fn is_pointwise(&self) -> bool {
        self.taps == 1 && self.before == 0 && (self.output - 1) * self.stride < self.input
    }

    /// The most inputs that this many neighbouring outputs span.
    pub fn span(&self, outputs: usize) -> usize {
        ((outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1).min(self.input)
    }

    /// The most of them that a patch holds: no more than a strip for each tap.
    pub fn staged(&self, outputs: usize) -> usize {
        self.span(outputs).min(self.taps.saturating_mul((outputs - 1) * self.stride + 1))
    }

    /// The inputs that these outputs span.
    pub fn inputs(&self, outputs: &Range<usize>) -> Range<usize> {
        let window = self.window();
        self.clip(window.position(outputs.start, 0)..window.position(outputs.end - 1, self.taps - 1) + 1)
    }

    /// Those of `positions` that are inside the image.
    pub fn clip(&self, positions: Range<isize>) -> Range<usize> {
        let [start, end] = [positions.start, positions.end].map(|end| end.clamp(0, self.input as isize) as usize);
        start..end
    }

    /// About how many taps of an output are inside the image.
    pub fn mean_taps(&self) -> f32 {
        // The first and the last tap each stand for a quarter of the taps, and the middle one for the rest.
        let outputs = |tap| self.window().rows_inside(tap, self.output).len() as f32;
        let sampled = outputs(0) + 2.0 * outputs(self.taps / 2) + outputs(self.taps - 1);
        self.taps as f32 * sampled.max(1.0) / (4 * self.output) as f32
    }
}

impl Geometry {
    /// Takes the batch and the element types from `checked`. `source` and `sink` have strides in logical order.
    pub fn new(checked: &Checked, spatial: &[Axis], channels: Channels, source: &[usize], sink: &Sink) -> Geometry {
        let first_spatial = CHANNELS - spatial.len();
        let mut axes = [Axis::pointwise(1); 4];
        // An empty batch, which is never run, is planned as one image.
        axes[0] = Axis::pointwise(checked.batch.max(1));
        axes[first_spatial..].copy_from_slice(spatial);
        let reorder = |logical: &[usize]| {
            let mut strides = [logical[0], 0, 0, 0, logical[1]];
            strides[first_spatial..CHANNELS].copy_from_slice(&logical[2..]);
            strides
        };
        let mut geometry = Geometry {
            axes,
            groups: channels.groups,
            inputs: channels.inputs,
            outputs: channels.outputs,
            source: reorder(source),
            sink: sink.with_axes(|logical| reorder(logical).to_vec()),
            input_element: checked.source.element(),
            weights_element: checked.filter.element(),
            output_element: checked.destination.element(),
        };
        geometry.merge_pointwise_axes();
        geometry
    }

    /// Makes long rows out of short ones, where the kernel does not reach across them.
    fn merge_pointwise_axes(&mut self) {
        let mut pointwise = Vec::new();
        for (index, axis) in self.axes.iter_mut().enumerate() {
            // An axis that the source is contiguous along keeps its stride, so that it can be transposed in vectors.
            if axis.is_pointwise() && (axis.stride == 1 || self.source[index] != 1) {
                self.source[index] *= axis.stride.min(axis.input);
                pointwise.push(index);
            }
        }
        let mut extents = self.axes.map(|axis| axis.output);
        let mut tensors: Vec<&mut [usize]> = self.sink.strides.iter_mut().map(Vec::as_mut_slice).collect();
        tensors.push(&mut self.source);
        // The batch stays apart from spatial axes that have taps, since tiles run along those.
        let last_with_taps = (0..CHANNELS).rfind(|axis| !pointwise.contains(axis));
        merge_axes(pointwise.iter().copied().filter(|&axis| Some(axis) > last_with_taps), &mut extents, &mut tensors);
        pointwise.into_iter().for_each(|axis| self.axes[axis] = Axis::pointwise(extents[axis]));
    }

    pub fn pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.output).product()
    }

    /// The input pixels that one more output pixel brings in.
    pub fn new_pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.stride.min(axis.taps)).product()
    }

    /// The size of the part of the source that is read, and of the destination.
    pub fn activation_bytes(&self) -> f32 {
        let read = bytes_of(self.input_element, self.new_pixels() as f32 * self.inputs as f32);
        self.pixels() as f32 * self.groups as f32 * (read + bytes_of(self.output_element, self.outputs as f32))
    }

    /// The elements of the filter.
    pub fn weights(&self) -> usize {
        self.terms() * self.groups * self.outputs
    }

    /// The products in one output's sum.
    pub fn terms(&self) -> usize {
        self.taps().iter().product::<usize>() * self.inputs
    }

    pub fn taps(&self) -> [usize; 3] {
        [1, 2, 3].map(|axis| self.axes[axis].taps)
    }

    pub fn source_is_channels_last(&self) -> bool {
        self.source[CHANNELS] == 1 || self.groups * self.inputs == 1
    }

    pub fn destination_is_channels_last(&self) -> bool {
        self.sink.destination()[CHANNELS] == 1 || self.groups * self.outputs == 1
    }

    /// The product that puts several groups in a vector.
    pub fn grouped(&self) -> Product {
        Product::Grouped { inputs: self.inputs, outputs: self.outputs }
    }

    /// The number of separate weight matrices, when they are multiplied as `product`.
    pub fn slabs(&self, product: Product) -> usize {
        if product == self.grouped() { 1 } else { self.groups }
    }

    pub fn slab_columns(&self, product: Product) -> usize {
        if product == self.grouped() { self.groups * self.outputs } else { self.outputs }
    }

    /// The extra time where each group takes only part of a cache line, which its neighbours then fetch again.
    pub fn split_lines(&self, machine: &Machine, product: Product) -> f32 {
        if self.slabs(product) == 1 {
            return 0.0;
        }
        let unused = |element: Element, channels: usize| CACHE_LINE_BYTES.saturating_sub(channels * element.bytes());
        let pixel_bytes = unused(self.input_element, self.inputs) + unused(self.output_element, self.outputs);
        let bytes = (self.groups * pixel_bytes) as f32 * self.pixels() as f32;
        let distance = (SHARED_LINE_DISTANCE_L2_CACHES * machine.caches.l2) as f32;
        SHARED_LINE_FACTOR * machine.stream(bytes, bytes.min(distance))
    }

    /// The input channels of a slab that these of its columns read.
    pub fn inputs_of(&self, product: Product, columns: &Range<usize>) -> Range<usize> {
        let first_input = |column: usize| column / self.outputs * self.inputs;
        if product == self.grouped() { first_input(columns.start)..first_input(columns.end) } else { 0..self.inputs }
    }

    /// The direct format for panels of this width.
    pub fn format(&self, product: Product, width: usize) -> Format {
        Format {
            element: self.weights_element,
            slabs: [self.slabs(product)].into_iter().collect(),
            columns: self.slab_columns(product),
            width,
            taps: self.taps(),
            inputs: self.inputs,
            winograd: None,
        }
    }

    /// The products to try, or those that can read weights in the format `packed`.
    pub fn products(&self, packed: Option<&Format>) -> impl Iterator<Item = Product> {
        let all = [Product::Outer, Product::Dot].into_iter().chain((self.groups > 1).then_some(self.grouped()));
        all.filter(move |&product| packed.is_none_or(|packed| packed.slabs[..] == [self.slabs(product)]))
    }
}
