//! The stages, on any part of a block.
//!
//! For all of them to be sound, `call` is as `Program::run` requires, `local` is the worker's own scratch, and no
//! other worker writes what the stage reads or touches what it writes.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::argument as contract;
use kernelsmith_codegen::generators::transform::{MAX_CHANNELS, argument};

use super::Winograd;
use super::direct::Part;
use super::reader::{Points, Worker};
use super::screen::Screen;
use super::tiling::{Run, pieces};
use crate::operations::conv::geometry::CHANNELS;
use crate::plan::{Address, Call, ContractArguments, RawAddress, piece};

/// How far ahead of the GEMM its weights are prefetched, at least.
const WEIGHTS_AHEAD: usize = 2048;

/// What one worker needs for any stage of one section.
pub(super) struct Stages<'a> {
    pub plan: &'a Winograd,
    pub call: &'a Call<'a>,
    pub local: RawAddress,
    pub section: usize,
}

/// Whether the vector that a transform stored at its `CHECK` argument is finite.
///
/// # Safety
/// A transform with this many lanes has just stored it.
pub(in crate::operations::conv) unsafe fn is_finite(check: Address, lanes: usize) -> bool {
    // SAFETY: as the caller promises.
    let sums = unsafe { std::slice::from_raw_parts(check.pointer::<f32>(), lanes) };
    sums.iter().fold(true, |all, sum| all & sum.is_finite())
}

impl Stages<'_> {
    /// The section's channel 0 in the source.
    fn source(&self) -> Address {
        self.call.input().plus(self.section * self.plan.sections.inputs * self.plan.geometry.source[CHANNELS])
    }

    /// The screen's record of a tile, in the V whose tile 0 would be at `v`.
    fn record(&self, v: Address, tile: usize) -> Address {
        v.at(&[self.plan.tiling.points, tile], &self.plan.v)
    }

    /// Transforms and measures these input channels of `tiles`, into the V whose tile 0 would be at `v`.
    pub unsafe fn input(&self, v: Address, tiles: Range<usize>, channels: Range<usize>) {
        let Stages { plan, call, local, .. } = *self;
        let to = Points { origin: v, point: plan.v[0], tile: plan.v[1] };
        // SAFETY: the reader is about to read these slots, and each piece has its own part of the record.
        let measure = |tile, piece, slots| unsafe { plan.screen.measure(call, self.record(v, tile), piece, slots) };
        // SAFETY: the channels are inside the section, and V is padded to whole vectors.
        unsafe { plan.reader.read(Worker { call, scratch: local }, self.source(), to, tiles, channels, measure) };
    }

    /// Has the screen judge `tiles`, all of whose channels have been through [`input`](Self::input).
    pub unsafe fn judge(&self, v: Address, tiles: Range<usize>) {
        let Stages { plan, call, local, .. } = *self;
        for run in plan.tiling.runs(tiles, plan.tiling.run_length(1)) {
            for tile in run.tiles.clone() {
                let outputs = plan.tiling.outputs(plan.tiling.corner(&run, tile), 1);
                // SAFETY: the tile's points and its record are complete, and apart.
                unsafe {
                    let points = v.plus(tile * plan.v[1]).floats(plan.tiling.points * plan.v[0]);
                    plan.screen.judge((call, local), self.record(v, tile), outputs, points);
                }
            }
        }
    }

    /// Multiplies these points of `tiles` by one panel. Tile 0 would be at `v` in V and at `m` in M.
    ///
    /// Register tiles that hold only refused tiles are skipped, so a spoilt image costs little but the direct path.
    pub unsafe fn multiply(&self, [v, m]: [Address; 2], tiles: Range<usize>, panel: usize, points: Range<usize>) {
        let rows = self.plan.choice.tile.rows;
        // SAFETY: the tiles have been judged.
        let is_passed = |tile| unsafe { Screen::is_passed(self.record(v, tile)) };
        let is_wanted = |&first: &usize| (first..tiles.end.min(first + rows)).any(is_passed);
        let mut register_tiles = tiles.clone().step_by(rows);
        while let Some(start) = register_tiles.find(is_wanted) {
            let end = register_tiles.find(|first| !is_wanted(first)).unwrap_or(tiles.end);
            // SAFETY: these are some of the caller's tiles, cut between register tiles.
            unsafe { self.multiply_all([v, m], start..end, panel, points.clone()) };
        }
    }

    unsafe fn multiply_all(&self, [v, m]: [Address; 2], tiles: Range<usize>, panel: usize, points: Range<usize>) {
        let Stages { plan, call, section, .. } = *self;
        let (format, depth_block) = (&plan.format, plan.choice.depth_block);
        let weights = call.weights().plus((section * plan.sections.panels + panel) * format.point_panel());
        let parts = format.inputs.div_ceil(depth_block);
        let mut arguments = ContractArguments::new(tiles, 0..0);
        let mut run = |panels: Range<usize>, [a, b, c]: [Address; 3], skipped: usize, part: usize| {
            arguments.set_range(contract::PANELS, panels);
            arguments.set(contract::A, a);
            arguments.set(contract::B, b);
            arguments.set(contract::C, c);
            arguments.set(contract::PARTIAL, c);
            arguments.set(contract::STREAMS, b.plus(skipped + WEIGHTS_AHEAD.max(depth_block * format.width)));
            arguments.set_part(part, parts);
            // SAFETY: V and M hold these tiles, and the weights have the plan's format.
            unsafe { call.kernel(plan.kernels.product[usize::from(part + 1 == parts)]).call(&arguments.0) };
        };
        if plan.sections.has_one_call(&plan.choice.tile, parts > 1) {
            return run(points.clone(), [v, weights, m], points.start * format.plane(), 0);
        }
        // Otherwise the kernel knows two panels: a whole one and, if there is one, the narrow last.
        let kind = usize::from(self.columns(panel).next_multiple_of(plan.choice.tile.lanes) < format.width);
        for point in points {
            let c = m.plus(point * format.width).origin(&[kind], &[format.width]);
            for (part, depth) in (0..format.inputs).step_by(depth_block).enumerate() {
                let (a, b) =
                    (v.plus(point * plan.v[0] + depth), weights.plus(point * format.plane() + depth * format.width));
                run(kind..kind + 1, [a, b, c], 0, part);
            }
        }
    }

    /// Transforms one panel of `tiles` from M, and sends it to the destination. Tile 0 would be at `v` and `m`.
    pub unsafe fn output(&self, [v, m]: [Address; 2], tiles: Range<usize>, panel: usize) {
        let Stages { plan, call, local, section } = *self;
        let first_channel = section * plan.sections.columns + panel * plan.format.width;
        // SAFETY: the tiles have been judged.
        let refused = tiles.clone().filter(|&tile| !unsafe { Screen::is_passed(self.record(v, tile)) });
        if refused.clone().next().is_some() {
            // SAFETY: this worker has this panel of these tiles to itself.
            unsafe { self.sum_directly(m, refused, panel, 0..self.columns(panel)) };
        }
        for run in plan.tiling.runs(tiles, plan.output_run) {
            let ([n, d, h, w], [depth, height, width]) = (run.corner, plan.tiling.outputs(run.corner, run.tiles.len()));
            for piece in pieces(0..self.columns(panel)) {
                let corner = [n, d, h, w, first_channel + piece.start];
                // SAFETY: as the caller promises.
                unsafe { self.stage_run([v, m], &run, panel, piece.clone(), corner) };
                let (staged, sink) = (local.piece(plan.local.staged), call.sink_at(&plan.geometry.sink, &corner));
                // SAFETY: the box is clipped to the destination, and was just staged.
                unsafe { call.finish(plan.kernels.finish, &[depth, height, width, piece.len()], staged, sink) };
            }
        }
    }

    /// Stages some columns of a run's outputs. The post-ops come later, since a sum in place can be done only once.
    unsafe fn stage_run(
        &self,
        [v, m]: [Address; 2],
        run: &Run,
        panel: usize,
        columns: Range<usize>,
        corner: [usize; 5],
    ) {
        let Stages { plan, call, local, .. } = *self;
        let check = local.piece(plan.local.check);
        let mut arguments = [0; argument::COUNT];
        arguments[argument::CHANNELS] = columns.len();
        arguments[argument::FROM_SLOTS] = m.bytes(plan.format.width);
        arguments[argument::TO_SLOTS] = local.piece(plan.local.staged).bytes(MAX_CHANNELS);
        arguments[argument::WORK] = local.piece(plan.reader.work).word();
        arguments[argument::CHECK] = check.word();
        let ([next_tile, steps @ ..], destination) = (plan.prefetch_steps, plan.geometry.sink.destination());
        arguments[argument::AHEAD] = call.tensors.sink[0].at(&corner, destination).raw().plus_bytes(next_tile).0;
        arguments[argument::AHEAD + 1..].copy_from_slice(&steps);
        let step = plan.choice.axes[2].outputs * plan.tiling.staged_strides()[2];
        for (index, tile) in run.tiles.clone().enumerate() {
            let staged = local.piece(plan.local.staged).plus(index * step);
            arguments[argument::FROM] = m.plus(tile * plan.m_tile + columns.start).word();
            arguments[argument::TO] = staged.word();
            // SAFETY: the tile has been judged.
            if unsafe { Screen::is_passed(self.record(v, tile)) } {
                // SAFETY: M holds this tile in whole vectors, the scratch has room for a run, and the kernel writes `check`.
                unsafe {
                    call.kernel(plan.kernels.output).call(&arguments);
                    if is_finite(check, plan.choice.tile.lanes) {
                        continue;
                    }
                    // The screen has not seen the weights, which may be infinite or overflow in a transform.
                    self.sum_directly(m, std::iter::once(tile), panel, columns.clone());
                }
            }
            for output in 0..plan.tiling.tile_outputs() {
                let sums = m.at(&[tile, output, columns.start], &[plan.m_tile, plan.format.width, 1]);
                // SAFETY: the direct path has left the tile's sums in M, and the scratch has room for them.
                unsafe {
                    staged.plus(output * MAX_CHANNELS).floats(columns.len()).copy_from_slice(sums.floats(columns.len()))
                };
            }
        }
    }

    /// Replaces some columns of one panel of `tiles` in M by the direct path's sums. The columns are whole pieces.
    #[cold]
    unsafe fn sum_directly(
        &self,
        m: Address,
        tiles: impl Iterator<Item = usize> + Clone,
        panel: usize,
        columns: Range<usize>,
    ) {
        let Stages { plan, call, local, section } = *self;
        let (format, sums) = (&plan.format, |tile: usize| m.plus(tile * plan.m_tile + columns.start));
        for (tile, output) in
            tiles.clone().flat_map(|tile| (0..plan.tiling.tile_outputs()).map(move |output| (tile, output)))
        {
            // SAFETY: a tile has no more outputs than points.
            unsafe { sums(tile).plus(output * format.width).floats(columns.len()).fill(0.0) };
        }
        let taps = format.first_tap() + (section * plan.sections.panels + panel) * format.tap_panel() + columns.start;
        for part in 0..format.inputs.div_ceil(plan.direct.part_inputs) {
            let inputs = piece(part, plan.direct.part_inputs, format.inputs);
            let weights = call.weights().plus(taps + inputs.start * format.width);
            for run in tiles.clone().flat_map(|tile| plan.tiling.runs(tile..tile + 1, 1)) {
                let (outputs, inside) = (plan.tiling.outputs(run.corner, 1), plan.reader.inside(run.corner, 1));
                let part = Part { outputs, inside, inputs: inputs.len(), columns: columns.len() };
                // SAFETY: the reader can fetch so many inputs, and the slots that are `inside` are then readable.
                unsafe {
                    let slots = plan.reader.fetch(Worker { call, scratch: local }, self.source(), &run, inputs.clone());
                    plan.direct.add(call, &part, [slots, weights, sums(run.tiles.start)]);
                }
            }
        }
    }

    fn columns(&self, panel: usize) -> usize {
        self.plan.format.width.min(self.plan.sections.columns - panel * self.plan.format.width)
    }
}
