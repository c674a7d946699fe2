//! Runs units of a direct convolution.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::argument;

use super::{Choice, Direct, tap_stride};
use crate::operations::conv::geometry::CHANNELS;
use crate::operations::conv::patch::region;
use crate::plan::{Address, Call, ContractArguments, KernelId, RawAddress, for_each_index, piece, unravel};
use crate::problem::Element;

/// A box of the output.
pub(super) struct Unit {
    pub slab: usize,
    panels: Range<usize>,
    pub pixels: [Range<usize>; 4],
    /// The slab's columns that the panels cover.
    columns: Range<usize>,
}

/// Where a unit's tensors are. Each address is that of pixel 0 and the slab's channel 0.
struct Views<'a> {
    source: Address,
    staged_destination: Option<(Address, &'a [usize; 5])>,
}

impl Direct {
    /// # Safety
    /// As for `Program::run`. No other worker has this scratch or any of these units.
    pub(super) unsafe fn run_units(&self, call: &Call, scratch: RawAddress, units: Range<usize>) {
        let (geometry, mut staged) = (&self.geometry, None);
        for unit in units.map(|index| self.unit(index)) {
            let mut source = call.input().plus(unit.slab * geometry.inputs * geometry.source[CHANNELS]);
            if let Some(staging) = &self.staging.source {
                let channels = geometry.inputs_of(self.choice.tile.product, &unit.columns);
                let inputs = self.staging.layout.region(&unit.pixels, channels);
                if staged.replace((unit.slab, inputs.clone())) != staged {
                    // SAFETY: the patch was sized for a block, and the unit is no larger.
                    unsafe { staging.load(call, scratch, (geometry, source), &inputs) };
                }
                source = staging.patch.origin(scratch, &inputs);
            }
            let outputs =
                |first: usize| region(unit.pixels.clone(), first + unit.columns.start..first + unit.columns.end);
            let views = Views {
                source,
                staged_destination: self
                    .staging
                    .destination
                    .as_ref()
                    .map(|patch| (patch.origin(scratch, &outputs(0)), &patch.strides)),
            };
            // SAFETY: the lines are inside the unit, which the views hold.
            self.for_each_run(&unit, |line, count| unsafe {
                self.run_lines(call, scratch, &unit, &views, line, count)
            });
            if let Some(patch) = &self.staging.destination {
                // SAFETY: the lines above filled the patch with this unit's part of the destination.
                unsafe { patch.finish(call, scratch, &geometry.sink, &outputs(unit.slab * self.format.columns)) };
            }
        }
    }

    pub(super) fn units(&self) -> usize {
        self.boxes.iter().chain(&self.weight_blocks).product()
    }

    fn unit(&self, index: usize) -> Unit {
        let (Choice { tile, block, block_panels, .. }, [slabs, panels]) = (self.choice, self.weight_blocks);
        let band = index / (self.sweep * slabs * panels);
        let boxes = piece(band, self.sweep, self.boxes.iter().product());
        let [slab, panel, in_band] = unravel(index - boxes.start * slabs * panels, [slabs, panels, boxes.len()]);
        let (pixel, columns) = (
            unravel(boxes.start + in_band, self.boxes),
            piece(panel, block_panels * tile.columns, self.format.columns),
        );
        Unit {
            slab,
            panels: panel * block_panels..columns.end.div_ceil(tile.columns),
            pixels: std::array::from_fn(|axis| piece(pixel[axis], block[axis], self.geometry.axes[axis].output)),
            columns,
        }
    }

    /// Visits the first line and the length of each run of lines that one call can take. Their row is 0.
    fn for_each_run(&self, unit: &Unit, mut visit: impl FnMut([usize; 4], usize)) {
        let mut others = unit.pixels.clone();
        others[self.choice.row_axis] = 0..1;
        let Some((axis, interior)) = &self.kernels.lines else { return for_each_index(others, |line| visit(line, 1)) };
        let along = std::mem::replace(&mut others[*axis], 0..1);
        for_each_index(others, |mut line| {
            line[*axis] = along.start;
            while line[*axis] < along.end {
                let count = if interior.contains(&line[*axis]) { interior.end.min(along.end) - line[*axis] } else { 1 };
                visit(line, count);
                line[*axis] += count;
            }
        });
    }

    /// Computes the unit's rows on `count` lines from `line`, whose taps are clipped alike.
    unsafe fn run_lines(
        &self,
        call: &Call,
        scratch: RawAddress,
        unit: &Unit,
        views: &Views,
        line: [usize; 4],
        count: usize,
    ) {
        let (row_axis, rows) = (self.choice.row_axis, unit.pixels[self.choice.row_axis].clone());
        let mut arguments = ContractArguments::new(0..0, unit.panels.clone());
        arguments.set_range(argument::ITEMS, 0..count);
        match views.staged_destination {
            Some((origin, strides)) => arguments.set(argument::C, origin.at(&line, strides)),
            None => {
                let [n, d, h, w] = line;
                arguments.set_sink(call.sink_at(&self.geometry.sink, &[n, d, h, w, unit.slab * self.format.columns]));
            }
        }
        if let Some((offset, row)) = self.staging.partial {
            arguments
                .set(argument::PARTIAL, scratch.piece(offset).origin(&[rows.start, unit.columns.start], &[row, 1]));
        }
        arguments.set(argument::A, self.staging.layout.address(views.source, line, [0; 4]));
        arguments.set(argument::B, call.weights().plus(self.weights.0 + unit.slab * self.weights.1));
        for (level, &axis) in self.kernels.tap_axes.iter().enumerate() {
            self.clip_taps(&mut arguments, level, axis, line[axis]);
        }

        let tiled = rows.start.max(self.kernels.tiled_rows.start)..rows.end.min(self.kernels.tiled_rows.end);
        if let Some(edge_kernel) = self.kernels.edge {
            for row in rows.filter(|row| !tiled.contains(row)) {
                let mut arguments = ContractArguments(arguments.0);
                arguments.set_range(argument::ROWS, row..row + 1);
                self.clip_taps(&mut arguments, self.kernels.tap_axes.len(), row_axis, row);
                // SAFETY: every loop over taps is clipped to the image.
                unsafe { self.contract(call, edge_kernel, arguments) };
            }
        }
        if !tiled.is_empty() {
            self.aim_streams(&mut arguments, call, unit, (line, &tiled));
            arguments.set_range(argument::ROWS, tiled);
            // SAFETY: the loops over taps are clipped to the image, and the kernel clips its window or needs no clipping.
            unsafe { self.contract(call, self.kernels.tiled, arguments) };
        }
    }

    /// Restricts loop number `level` to the taps that are inside the image for output `index` of `axis`.
    fn clip_taps(&self, arguments: &mut ContractArguments, level: usize, axis: usize, index: usize) {
        let taps = self.geometry.axes[axis].window().taps_inside(index);
        arguments.0[argument::TAPS + level] = taps.len();
        self.skip_taps(arguments, axis, taps.start);
    }

    fn skip_taps(&self, arguments: &mut ContractArguments, axis: usize, taps: usize) {
        let a = taps.wrapping_mul(self.staging.layout.tap_stride(axis));
        arguments.set(argument::A, arguments.address(argument::A, Element::F32).plus(a));
        let b = arguments.address(argument::B, self.format.element);
        arguments.set(argument::B, b.plus(taps * tap_stride(&self.format, axis)));
    }

    /// Calls the kernel: once, or once for each outermost tap where the sum is split.
    unsafe fn contract(&self, call: &Call, kernel: KernelId, mut arguments: ContractArguments) {
        let taps = arguments.0[argument::TAPS];
        if self.staging.partial.is_none() || taps == 0 {
            // SAFETY: as the caller promises.
            return unsafe { call.kernel(kernel).call(&arguments.0) };
        }
        arguments.0[argument::TAPS] = 1;
        for tap in 0..taps {
            arguments.set_part(tap, taps);
            // SAFETY: this is one of the caller's taps, and the partial sums were sized for a block.
            unsafe { call.kernel(kernel).call(&arguments.0) };
            self.skip_taps(&mut arguments, self.kernels.tap_axes[0], 1);
        }
    }
}
