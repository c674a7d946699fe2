//! Runs units of a direct convolution.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::argument;

use super::kernels::LineKernels;
use super::{Choice, Direct, tap_strides};
use crate::operations::conv::geometry::CHANNELS;
use crate::operations::conv::patch::{Patch, Region, corner};
use crate::plan::{Address, Call, ContractArguments, KernelId, RawAddress, for_each_index, piece, unravel};

/// The taps along each axis that are inside the image. Where the kernel clips them itself, they start at 0.
type Taps = [Range<usize>; 4];

/// A box of the output that one worker is computing.
pub(super) struct Unit<'a> {
    pub direct: &'a Direct,
    pub call: &'a Call<'a>,
    scratch: RawAddress,
    pub slab: usize,
    pub pixels: [Range<usize>; 4],
    panels: Range<usize>,
    /// The slab's columns that the panels cover.
    columns: Range<usize>,
    /// Where pixel 0 and the slab's channel 0 would be, in the image or in its patch.
    source: Address,
}

impl Direct {
    /// # Safety
    /// As for `Program::run`. No other worker has this scratch or any of these units.
    pub(super) unsafe fn run_units(&self, call: &Call, scratch: RawAddress, units: Range<usize>) {
        let reader = &self.staging.source;
        // Units that differ only in their panels read the same patch.
        let mut staged = None;
        for mut unit in units.map(|index| self.unit(call, scratch, index)) {
            if let Some(patch) = &reader.patch {
                let channels = self.geometry.inputs_of(self.choice.tile.product, &unit.columns);
                let inputs = reader.layout.region(&unit.pixels, channels);
                let needed = Some((unit.slab, inputs.clone()));
                if staged != needed {
                    // SAFETY: the patch was sized for a block, and the unit is no larger.
                    unsafe { reader.fetch(call, scratch, unit.source, &inputs) };
                    staged = needed;
                }
                unit.source = patch.array.origin(scratch, corner(&inputs));
            }
            // SAFETY: the lines are inside the unit, whose inputs are at its source.
            unit.for_each_run(|line, count| unsafe { unit.run_lines(line, count) });
            if let Some(patch) = &self.staging.destination {
                let outputs = unit.outputs(unit.slab * self.format.columns);
                // SAFETY: the lines above filled the patch with this unit's part of the destination.
                unsafe { patch.finish(call, scratch, &self.geometry.sink, &outputs) };
            }
        }
    }

    /// Units go through the bands, in each through the blocks of the weights, and for each through the band's boxes.
    fn unit<'a>(&'a self, call: &'a Call, scratch: RawAddress, index: usize) -> Unit<'a> {
        let Direct { geometry, format, .. } = self;
        let Choice { tile, block, block_panels, .. } = self.choice;
        let band = index / self.band_units();
        let boxes = piece(band, self.sweep, self.boxes.iter().product());
        let in_band = index - band * self.band_units();
        let [slab, panel_block, box_in_band] = unravel(in_band, [self.slabs, self.panel_blocks, boxes.len()]);
        let position = unravel(boxes.start + box_in_band, self.boxes);
        let columns = piece(panel_block, block_panels * tile.columns, format.columns);
        let panels = panel_block * block_panels..columns.end.div_ceil(tile.columns);
        let pixels = std::array::from_fn(|axis| piece(position[axis], block[axis], geometry.axes[axis].output));
        let source = call.input().plus(slab * geometry.inputs * geometry.source[CHANNELS]);
        Unit { direct: self, call, scratch, slab, pixels, panels, columns, source }
    }
}

impl Unit<'_> {
    /// Its outputs, if the slab's columns are counted from `first_column`.
    fn outputs(&self, first_column: usize) -> Region {
        let [n, d, h, w] = self.pixels.clone();
        [n, d, h, w, first_column + self.columns.start..first_column + self.columns.end]
    }

    /// Visits the first line and the length of each run of lines that one call can take. Their row is 0.
    fn for_each_run(&self, mut visit: impl FnMut([usize; 4], usize)) {
        let LineKernels { line_axis, interior_lines: interior, .. } = &self.direct.kernels;
        let mut others = self.pixels.clone();
        others[self.direct.choice.row_axis] = 0..1;
        let Some(axis) = *line_axis else { return for_each_index(others, |line| visit(line, 1)) };
        let along = std::mem::replace(&mut others[axis], 0..1);
        for_each_index(others, |mut line| {
            line[axis] = along.start;
            while line[axis] < along.end {
                let count = if interior.contains(&line[axis]) { interior.end.min(along.end) - line[axis] } else { 1 };
                visit(line, count);
                line[axis] += count;
            }
        });
    }

    /// Computes the unit's rows on `count` lines from `line`, whose taps are clipped alike.
    unsafe fn run_lines(&self, line: [usize; 4], count: usize) {
        let Unit { direct: Direct { geometry, choice, format, kernels, staging, .. }, call, scratch, .. } = *self;
        let row_axis = choice.row_axis;
        let rows = self.pixels[row_axis].clone();
        let mut arguments = ContractArguments::new(0..0, self.panels.clone());
        arguments.set_range(argument::ITEMS, 0..count);
        if let Some(Patch { array, .. }) = &staging.destination {
            arguments.set(argument::C, array.origin(scratch, corner(&self.outputs(0))).at(&line, &array.strides));
        } else {
            let [n, d, h, w] = line;
            arguments.set_sink(call.sink_at(&geometry.sink, &[n, d, h, w, self.slab * format.columns]));
        }
        if let Some(partial) = &staging.partial {
            arguments.set(argument::PARTIAL, partial.origin(scratch, [rows.start, self.columns.start]));
        }
        let mut taps = [const { 0..1 }; 4];
        for &axis in &kernels.tap_axes {
            taps[axis] = geometry.axes[axis].window().taps_inside(line[axis]);
        }

        let tiled = rows.start.max(kernels.tiled_rows.start)..rows.end.min(kernels.tiled_rows.end);
        if let Some(edge_kernel) = kernels.edge {
            let mut taps = taps.clone();
            for row in rows.filter(|row| !tiled.contains(row)) {
                taps[row_axis] = geometry.axes[row_axis].window().taps_inside(row);
                arguments.set_range(argument::ROWS, row..row + 1);
                arguments.0[argument::TAPS + kernels.tap_axes.len()] = taps[row_axis].len();
                // SAFETY: every loop over taps is clipped to the image.
                unsafe { self.sum_taps(edge_kernel, &mut arguments, line, &taps) };
            }
        }
        if !tiled.is_empty() {
            if kernels.has_streams {
                self.aim_streams(&mut arguments, line, tiled.end - 1);
            }
            arguments.set_range(argument::ROWS, tiled);
            // SAFETY: the loops over taps are clipped to the image, and the kernel clips its window or needs no clipping.
            unsafe { self.sum_taps(kernels.tiled, &mut arguments, line, &taps) };
        }
    }

    /// Calls the kernel on these `taps` of a line: once, or once for each outermost tap where the sum is split.
    unsafe fn sum_taps(&self, kernel: KernelId, arguments: &mut ContractArguments, line: [usize; 4], taps: &Taps) {
        let Direct { format, first_tap, slab_stride, kernels, staging, .. } = self.direct;
        let weights = self.call.weights().plus(first_tap + self.slab * slab_stride);
        for (level, &axis) in kernels.tap_axes.iter().enumerate() {
            arguments.0[argument::TAPS + level] = taps[axis].len();
        }
        let split_axis = staging.partial.map(|_| kernels.tap_axes[0]).filter(|&axis| !taps[axis].is_empty());
        let parts = split_axis.map_or(1, |axis| taps[axis].len());
        for part in 0..parts {
            let mut first_taps = corner(taps);
            if let Some(axis) = split_axis {
                first_taps[axis] += part;
                arguments.0[argument::TAPS] = 1;
            }
            arguments.set_part(part, parts);
            arguments.set(argument::A, staging.source.layout.address(self.source, line, first_taps));
            arguments.set(argument::B, weights.at(&first_taps, &tap_strides(format)));
            // SAFETY: these are among the caller's taps, and the partial sums were sized for a block.
            unsafe { self.call.kernel(kernel).call(&arguments.0) };
        }
    }
}
