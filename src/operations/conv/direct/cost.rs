//! The time of a direct convolution.

use kernelsmith_codegen::generators::contract::Product;

use crate::operations::conv::select::Planner;
use crate::plan::cost::constants::{DIRECT_LINE_CYCLES, PAGE_BYTES};
use crate::plan::cost::{Contraction, bytes_of, overlap};

/// Lane-wise products this short wait for memory, which is up to twice as fast if a tile's rows stay within a page.
const MEMORY_BOUND_TERMS: usize = 16;

impl Planner<'_> {
    /// One line of the output, for one slab.
    pub(super) fn line(&self, product: Product, row_axis: usize) -> Contraction {
        let Planner { geometry, packed, .. } = *self;
        let axis = geometry.axes[row_axis];
        let is_staged = geometry.stages_source(product);
        let pixel_stride = if is_staged { geometry.inputs } else { geometry.source[row_axis] };
        let a_row = if is_staged { 1 } else { pixel_stride.wrapping_mul(axis.stride) };
        let has_inner_taps = geometry.axes[row_axis + 1..].iter().any(|axis| axis.taps > 1);
        let has_adjacent_taps = axis.dilation == 1 && pixel_stride == geometry.inputs;
        let other_axes = geometry.axes.iter().enumerate().filter(|(index, _)| *index != row_axis);
        let extents = [axis.output, geometry.slab_columns(product), geometry.inputs];
        Contraction {
            a_row,
            tallest: self.most_rows(product, a_row.wrapping_mul(geometry.input_element.bytes())),
            window: axis.taps,
            window_steps: [axis.stride, axis.dilation],
            is_contiguous: product != geometry.grouped() && has_adjacent_taps && !has_inner_taps,
            outer_taps: other_axes.map(|(_, axis)| axis.mean_taps()).product(),
            epilogue: geometry.sink.cost(),
            width: packed.map(|format| format.width),
            ..Contraction::new(geometry.input_element, product, extents)
        }
    }

    /// The most rows that memory can feed, if they are `row_bytes` apart.
    fn most_rows(&self, product: Product, row_bytes: usize) -> usize {
        let Planner { geometry, machine, .. } = *self;
        let is_bound_by_memory = product == geometry.grouped()
            && geometry.terms() <= MEMORY_BOUND_TERMS
            && geometry.activation_bytes() > 2.0 * machine.caches.l2 as f32;
        // A few rows are needed to share the weights' loads, but fewer if all their taps fall into one cache set.
        let least = if machine.sets_reached(row_bytes) == 1 { 2 } else { 4 };
        if is_bound_by_memory { (PAGE_BYTES / row_bytes.max(1)).max(least) } else { usize::MAX }
    }

    /// The whole convolution, if a [`line`](Self::line) without padding takes `line_cycles`.
    pub(super) fn cycles(&self, product: Product, row_axis: usize, line_cycles: f32) -> f32 {
        let Planner { geometry, machine, .. } = *self;
        let axis = geometry.axes[row_axis];
        let lines = (geometry.pixels() / axis.output) as f32 * geometry.slabs(product) as f32;
        let arithmetic = lines * (line_cycles * axis.mean_taps() / axis.taps as f32 + DIRECT_LINE_CYCLES);

        let source_pixels: f32 = geometry.axes.iter().map(|axis| axis.input as f32).product();
        let source = source_pixels * (geometry.groups * geometry.inputs) as f32;
        let destination = geometry.pixels() as f32 * (geometry.groups * geometry.outputs) as f32;
        let image_bytes = bytes_of(geometry.input_element, source) + bytes_of(geometry.output_element, destination);
        let all_bytes = image_bytes + bytes_of(geometry.weights_element, geometry.weights() as f32);
        // Rows that run across the memory's order get no prefetching, so the images count twice.
        let is_across = geometry.axes[row_axis + 1..].iter().any(|axis| axis.output > 1);
        let memory = machine.stream(if is_across { all_bytes + image_bytes } else { all_bytes }, all_bytes);

        let staged_source = if geometry.stages_source(product) { source } else { 0.0 };
        let staged_destination = if geometry.destination_is_channels_last() { 0.0 } else { destination };
        let staging = machine.copy(staged_source + staged_destination, true);
        overlap(arithmetic, memory) + staging + geometry.split_lines(machine, product)
    }
}
