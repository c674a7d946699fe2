//! Prefetches the source and the destination, where the kernel walks them from end to end.
//!
//! Its tiles touch many short runs of each, which hardware prefetchers follow badly.

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::contract::{MAX_STREAMS, argument};

use super::run::Unit;
use super::{Choice, Direct};
use crate::operations::conv::geometry::Geometry;
use crate::operations::conv::patch::ImageLayout;
use crate::plan::ContractArguments;
use crate::plan::cost::constants::{LEAST_STREAM_RATE, MOST_CACHED_STREAM_RATE};
use crate::plan::cost::{Machine, bytes_of, stream_rate};

/// The phases of a transposed convolution interleave. With up to this many, the first fetches the lines for all.
const MOST_PHASES: usize = 4;

/// The rates for the source and for the destination.
pub(super) fn rates(geometry: &Geometry, machine: &Machine, choice: &Choice) -> ArrayVec<usize, MAX_STREAMS> {
    let Choice { tile, row_axis, block_panels, .. } = *choice;
    let (inputs, outputs) = geometry.block_channels(&tile, block_panels);
    let slabs = geometry.slabs(tile.product);
    let passed_pixels = ImageLayout::of_source(geometry).passed_pixels();
    let destination_row = geometry.sink.destination()[row_axis];
    let reads_most_pixels = passed_pixels <= 2 * geometry.new_pixels();
    let walks_source = geometry.source[row_axis] == slabs * inputs && reads_most_pixels;
    let walks_destination =
        slabs * outputs == geometry.groups * geometry.outputs && destination_row <= MOST_PHASES * slabs * outputs;

    let working_set_bytes = geometry.activation_bytes()
        + bytes_of(geometry.output_element, geometry.pixels() as f32 * destination_row as f32);
    let cached_limit = if machine.keeps(working_set_bytes) { MOST_CACHED_STREAM_RATE } else { usize::MAX };
    let useful_rates = LEAST_STREAM_RATE..=machine.most_stream_rate(working_set_bytes).min(cached_limit);
    let taps: f32 = geometry.axes.iter().map(|axis| axis.taps as f32).product();
    let rate = |is_walked: bool, bytes_per_pixel: usize| {
        let rate = stream_rate(bytes_per_pixel, taps * tile.multiply_adds(outputs, geometry.inputs));
        if is_walked && useful_rates.contains(&rate) { rate } else { 0 }
    };
    let source = rate(walks_source, passed_pixels.saturating_mul(inputs * geometry.input_element.bytes()));
    let destination = rate(walks_destination, destination_row / slabs * geometry.output_element.bytes());
    [source, destination].into_iter().collect()
}

impl Unit<'_> {
    /// Starts the prefetches just past what `last_row` of `line` reads and writes, which is where the next call goes
    /// on. Where slabs take turns on a box, their lines share out what follows the whole box instead.
    pub(super) fn aim_streams(&self, arguments: &mut ContractArguments, line: [usize; 4], last_row: usize) {
        let Direct { ref geometry, choice: Choice { row_axis, .. }, slabs, .. } = *self.direct;
        let mut last = line;
        last[row_axis] = last_row;
        // The pixels that earlier slabs and lines have computed in this box.
        let mut done = 0;
        if slabs > 1 {
            last = self.pixels.each_ref().map(|range| range.end - 1);
            let axes = self.pixels.iter().zip(line);
            done = axes.fold(self.slab, |done, (range, index)| done * range.len() + index.saturating_sub(range.start));
        }
        let last_input: [usize; 4] =
            std::array::from_fn(|axis| geometry.axes[axis].inputs(&(last[axis]..last[axis] + 1)).end.wrapping_sub(1));
        let read = self.call.input().at(&last_input, &geometry.source).plus(geometry.source[row_axis]);
        arguments.set(argument::STREAMS, read.at(&[done], &[geometry.inputs * geometry.new_pixels()]));
        let destination = geometry.sink.destination();
        let written = self.call.tensors.sink[0].at(&last, destination).plus(destination[row_axis]);
        arguments.set(argument::STREAMS + 1, written.at(&[done], &[destination[row_axis] / slabs]));
    }
}
