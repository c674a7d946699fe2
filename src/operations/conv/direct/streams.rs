//! Prefetches the source and the destination, where the kernel walks them from end to end.
//!
//! Its tiles touch many short runs of each, which hardware prefetchers follow badly.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::contract::{MAX_STREAMS, argument};

use super::run::Unit;
use super::{Choice, Direct};
use crate::operations::conv::geometry::Geometry;
use crate::plan::cost::constants::LEAST_STREAM_RATE;
use crate::plan::cost::{Machine, stream_rate_f32};
use crate::plan::{Call, ContractArguments};

/// Above this rate, prefetches pay only if they save a trip to memory.
const CACHED_RATE: usize = 4096;
/// The phases of a transposed convolution interleave. With up to this many, the first fetches the lines for all.
const MOST_PHASES: usize = 4;

/// The rates for the source and for the destination.
pub(super) fn rates(geometry: &Geometry, machine: &Machine, choice: &Choice) -> ArrayVec<usize, MAX_STREAMS> {
    let Choice { tile, row_axis, block_panels, .. } = *choice;
    let ((inputs, outputs), slabs) = (geometry.block_channels(&tile, block_panels), geometry.slabs(tile.product));
    let taps: f32 = geometry.axes.iter().map(|axis| axis.taps as f32).product();
    let multiply_adds = taps * tile.multiply_adds(outputs, geometry.inputs);

    let (source, destination) = (geometry.source[row_axis], geometry.sink.destination()[row_axis]);
    let passed_pixels = geometry.axes.iter().map(|axis| axis.stride).fold(1, usize::saturating_mul);
    let reads_all = source == slabs * inputs && passed_pixels <= 2 * geometry.new_pixels();
    let writes_all =
        slabs * outputs == geometry.groups * geometry.outputs && destination <= MOST_PHASES * slabs * outputs;

    let elements =
        geometry.activation_bytes() / size_of::<f32>() as f32 + geometry.pixels() as f32 * destination as f32;
    let most =
        machine.most_stream_rate_f32(elements).min(if machine.keeps_f32(elements) { CACHED_RATE } else { usize::MAX });
    let rate = |(elements, is_walked)| {
        let rate = stream_rate_f32(elements, multiply_adds);
        if is_walked && (LEAST_STREAM_RATE..=most).contains(&rate) { rate } else { 0 }
    };
    [(inputs.saturating_mul(passed_pixels), reads_all), (destination / slabs, writes_all)]
        .into_iter()
        .map(rate)
        .collect()
}

impl Direct {
    /// Starts the prefetches just past what these rows read and write, which is where the next call goes on. Where
    /// slabs take turns on a box, each starts at its share of what follows the box.
    pub(super) fn aim_streams(
        &self,
        arguments: &mut ContractArguments,
        call: &Call,
        unit: &Unit,
        (line, rows): ([usize; 4], &Range<usize>),
    ) {
        let (geometry, row_axis, slabs) = (&self.geometry, self.choice.row_axis, self.weight_blocks[0]);
        let (mut last, mut skipped) = (line, 0);
        last[row_axis] = rows.end - 1;
        if slabs > 1 {
            last = unit.pixels.each_ref().map(|range| range.end - 1);
            let pixels = unit.pixels.iter().zip(line);
            skipped =
                pixels.fold(unit.slab, |done, (range, index)| done * range.len() + index.saturating_sub(range.start));
        }
        let read: [usize; 4] =
            std::array::from_fn(|axis| geometry.axes[axis].inputs(&(last[axis]..last[axis] + 1)).end.wrapping_sub(1));
        let read = call.input().at(&read, &geometry.source).plus(geometry.source[row_axis]);
        arguments.set(argument::STREAMS, read.at(&[skipped], &[geometry.inputs * geometry.new_pixels()]));
        let destination = geometry.sink.destination();
        let written = call.tensors.sink[0].at(&last, destination).plus(destination[row_axis]);
        arguments.set(argument::STREAMS + 1, written.at(&[skipped], &[destination[row_axis] / slabs]));
    }
}
