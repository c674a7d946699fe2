//! The stages, on any part of a block.
//!
//! For all of them to be sound, `call` is as `Program::run` requires, the scratch is the worker's own, and no
//! other worker writes what the stage reads or touches what it writes.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::argument as contract;
use kernelsmith_codegen::generators::transform::{MAX_CHANNELS, argument};

use super::direct::TilePart;
use super::reader::Points;
use super::screen::Screen;
use super::tiling::{Run, pieces};
use super::{Choice, POINT, Winograd, has_one_call};
use crate::operations::conv::geometry::CHANNELS;
use crate::plan::{Address, ContractArguments, Worker, piece};

/// How far ahead of the GEMM its weights are prefetched, at least.
const WEIGHTS_AHEAD_BYTES: usize = 8192;

/// What one worker needs for any stage of one block of one group.
#[derive(Clone, Copy)]
pub(super) struct Stages<'a> {
    pub plan: &'a Winograd,
    pub worker: Worker<'a>,
    pub group: usize,
    /// Where tile 0 would be in V, and in panel 0's M.
    pub v: Address,
    pub m: Address,
    /// The stride from one panel's M to the next, which is zero if they take turns in one.
    pub m_panel: usize,
}

/// Whether the vector that a transform stored at its `CHECK` argument is finite.
///
/// # Safety
/// A transform with this many lanes has just stored it.
pub unsafe fn is_finite(check: Address, lanes: usize) -> bool {
    // SAFETY: as the caller promises.
    let sums = unsafe { std::slice::from_raw_parts(check.pointer::<f32>(), lanes) };
    sums.iter().fold(true, |all, sum| all & sum.is_finite())
}

impl Stages<'_> {
    /// The group's channel 0 in the source.
    fn source(&self) -> Address {
        self.worker.call.input().plus(self.group * self.plan.geometry.inputs * self.plan.geometry.source[CHANNELS])
    }

    fn v(&self, tile: usize) -> Address {
        self.v.plus(tile * self.plan.strides.v_tile)
    }

    fn m(&self, panel: usize, tile: usize) -> Address {
        self.m.plus(panel * self.m_panel + tile * self.plan.strides.m_tile)
    }

    /// The screen's record of a tile.
    fn record(&self, tile: usize) -> Address {
        self.v(tile).plus(self.plan.tiling.points * self.plan.strides.v_point)
    }

    fn columns(&self, panel: usize) -> usize {
        piece(panel, self.plan.format.width, self.plan.format.columns).len()
    }

    /// Takes `tiles` through all stages, for these panels.
    pub unsafe fn all(&self, tiles: Range<usize>, panels: Range<usize>) {
        // SAFETY: each stage finds what the one before it wrote.
        unsafe {
            self.input(tiles.clone(), 0..self.plan.geometry.inputs);
            self.judge(tiles.clone());
            for panel in panels {
                self.multiply(tiles.clone(), panel, 0..self.plan.tiling.points);
                self.output(tiles.clone(), panel);
            }
        }
    }

    /// Transforms and measures these input channels of `tiles`.
    pub unsafe fn input(&self, tiles: Range<usize>, channels: Range<usize>) {
        let Stages { plan, worker, .. } = *self;
        let to = Points { origin: self.v, point: plan.strides.v_point, tile: plan.strides.v_tile };
        // SAFETY: the reader is about to read these slots, and each piece has its own part of the record.
        let measure = |tile, piece, slots| unsafe { plan.screen.measure(worker.call, self.record(tile), piece, slots) };
        // SAFETY: the channels are inside the group, and V is padded to whole vectors.
        unsafe { plan.reader.read(worker, self.source(), to, tiles, channels, measure) };
    }

    /// Has the screen judge `tiles`, all of whose channels have been through [`input`](Self::input).
    pub unsafe fn judge(&self, tiles: Range<usize>) {
        let Winograd { tiling, screen, strides, .. } = self.plan;
        for run in tiling.runs(tiles, tiling.run_length(1)) {
            for tile in run.tiles.clone() {
                let outputs = tiling.outputs(tiling.corner(&run, tile), 1);
                // SAFETY: the tile's points and its record are complete, and apart.
                unsafe {
                    let points = self.v(tile).floats(tiling.points * strides.v_point);
                    screen.judge(self.worker, self.record(tile), outputs, points);
                }
            }
        }
    }

    /// Multiplies these points of `tiles` by one panel.
    ///
    /// Register tiles that hold only refused tiles are skipped, so a spoilt image costs little but the direct path.
    pub unsafe fn multiply(&self, tiles: Range<usize>, panel: usize, points: Range<usize>) {
        let rows = self.plan.choice.tile.rows;
        // SAFETY: the tiles have been judged.
        let is_passed = |tile| unsafe { Screen::is_passed(self.record(tile)) };
        let is_wanted = |&first: &usize| (first..tiles.end.min(first + rows)).any(is_passed);
        let mut register_tiles = tiles.clone().step_by(rows);
        while let Some(start) = register_tiles.find(is_wanted) {
            let end = register_tiles.find(|first| !is_wanted(first)).unwrap_or(tiles.end);
            // SAFETY: these are some of the caller's tiles, cut between register tiles.
            unsafe { self.multiply_all(start..end, panel, points.clone()) };
        }
    }

    unsafe fn multiply_all(&self, tiles: Range<usize>, panel: usize, points: Range<usize>) {
        let Winograd { geometry, format, kernels, strides, .. } = self.plan;
        let Choice { tile, depth_block, .. } = self.plan.choice;
        let weights = self.worker.call.weights().plus((self.group * self.plan.panels + panel) * format.point_panel());
        let m = self.m(panel, 0);
        let parts = format.inputs.div_ceil(depth_block);
        let ahead = (WEIGHTS_AHEAD_BYTES / POINT.bytes()).max(depth_block * format.width);
        let mut arguments = ContractArguments::new(tiles, 0..0);
        let mut run = |panels: Range<usize>, [a, b, c]: [Address; 3], first_weight: Address, part: usize| {
            arguments.set_range(contract::PANELS, panels);
            arguments.set(contract::A, a);
            arguments.set(contract::B, b);
            arguments.set(contract::C, c);
            arguments.set(contract::PARTIAL, c);
            arguments.set(contract::STREAMS, first_weight.plus(ahead));
            arguments.set_part(part, parts);
            let kernel = if part + 1 == parts { kernels.last_product } else { kernels.product };
            // SAFETY: V and M hold these tiles, and the weights have the plan's format.
            unsafe { self.worker.call.kernel(kernel).call(&arguments.0) };
        };
        if has_one_call(geometry, &tile, depth_block) {
            return run(points.clone(), [self.v, weights, m], weights.plus(points.start * format.plane()), 0);
        }
        // Otherwise the kernel knows two panels: a whole one and, if there is one, the narrow last.
        let kind = usize::from(self.columns(panel).next_multiple_of(tile.lanes) < format.width);
        for point in points {
            let c = m.plus(point * format.width).origin(&[kind], &[format.width]);
            for (part, depth) in (0..format.inputs).step_by(depth_block).enumerate() {
                let a = self.v.plus(point * strides.v_point + depth);
                let b = weights.plus(point * format.plane() + depth * format.width);
                run(kind..kind + 1, [a, b, c], b, part);
            }
        }
    }

    /// Transforms one panel of `tiles` from M, and sends it to the destination.
    pub unsafe fn output(&self, tiles: Range<usize>, panel: usize) {
        let Stages { plan, worker: Worker { call, scratch }, .. } = *self;
        let first_channel = self.group * plan.geometry.outputs + panel * plan.format.width;
        // SAFETY: the tiles have been judged.
        let refused = tiles.clone().filter(|&tile| !unsafe { Screen::is_passed(self.record(tile)) });
        if refused.clone().next().is_some() {
            // SAFETY: this worker has this panel of these tiles to itself.
            unsafe { self.sum_directly(refused, panel, 0..self.columns(panel)) };
        }
        let staged = scratch.piece(plan.local.staged);
        for run in plan.tiling.runs(tiles, plan.output_run) {
            let [n, d, h, w] = run.corner;
            let [depth, height, width] = plan.tiling.outputs(run.corner, run.tiles.len());
            for piece in pieces(0..self.columns(panel)) {
                let corner = [n, d, h, w, first_channel + piece.start];
                // SAFETY: as the caller promises.
                unsafe { self.stage_run(&run, panel, piece.clone(), corner) };
                let sink = call.sink_at(&plan.geometry.sink, &corner);
                // SAFETY: the box is clipped to the destination, and was just staged.
                unsafe { call.finish(plan.kernels.finish, &[depth, height, width, piece.len()], staged, sink) };
            }
        }
    }

    /// Stages some columns of a run's outputs. The post-ops come later, since a sum in place can be done only once.
    unsafe fn stage_run(&self, run: &Run, panel: usize, columns: Range<usize>, corner: [usize; 5]) {
        let Stages { plan, worker: Worker { call, scratch }, .. } = *self;
        let check = scratch.piece(plan.local.check);
        let staged = scratch.piece(plan.local.staged);
        let destination = call.tensors.sink[0].at(&corner, plan.geometry.sink.destination());
        let mut arguments = [0; argument::COUNT];
        arguments[argument::CHANNELS] = columns.len();
        arguments[argument::FROM_SLOTS] = self.m.bytes(plan.format.width);
        arguments[argument::TO_SLOTS] = staged.bytes(MAX_CHANNELS);
        arguments[argument::WORK] = scratch.piece(plan.reader.work).word();
        arguments[argument::CHECK] = check.word();
        arguments[argument::AHEAD] = destination.raw().plus_bytes(plan.next_tile_bytes).0;
        arguments[argument::AHEAD + 1..].copy_from_slice(&plan.line_bytes);
        let tile_outputs = plan.tiling.tile_outputs();
        for (index, tile) in run.tiles.clone().enumerate() {
            let m = self.m(panel, tile).plus(columns.start);
            let staged = staged.plus(index * tile_outputs * MAX_CHANNELS);
            arguments[argument::FROM] = m.word();
            arguments[argument::TO] = staged.word();
            // SAFETY: the tile has been judged.
            if unsafe { Screen::is_passed(self.record(tile)) } {
                // SAFETY: M holds the tile in whole vectors, the scratch holds a run, and the kernel writes `check`.
                unsafe {
                    call.kernel(plan.kernels.output).call(&arguments);
                    if is_finite(check, plan.choice.tile.lanes) {
                        continue;
                    }
                    // The screen has not seen the weights, which may be infinite or overflow in a transform.
                    self.sum_directly(std::iter::once(tile), panel, columns.clone());
                }
            }
            for output in 0..tile_outputs {
                // SAFETY: the direct path has left the tile's sums in M, and the scratch has room for them.
                unsafe {
                    let sums = m.plus(output * plan.format.width).floats(columns.len());
                    staged.plus(output * MAX_CHANNELS).floats(columns.len()).copy_from_slice(sums);
                }
            }
        }
    }

    /// Replaces some columns of one panel of `tiles` in M by the direct path's sums. The columns are whole pieces.
    #[cold]
    unsafe fn sum_directly(&self, tiles: impl Iterator<Item = usize> + Clone, panel: usize, columns: Range<usize>) {
        let Winograd { format, tiling, reader, direct, .. } = self.plan;
        let sums = |tile: usize| self.m(panel, tile).plus(columns.start);
        for tile in tiles.clone() {
            for output in 0..tiling.tile_outputs() {
                // SAFETY: a tile has no more outputs than points.
                unsafe { sums(tile).plus(output * format.width).floats(columns.len()).fill(0.0) };
            }
        }
        let taps = format.first_tap() + (self.group * self.plan.panels + panel) * format.tap_panel() + columns.start;
        for part in 0..format.inputs.div_ceil(direct.part_inputs) {
            let inputs = piece(part, direct.part_inputs, format.inputs);
            let weights = self.worker.call.weights().plus(taps + inputs.start * format.width);
            for run in tiles.clone().flat_map(|tile| tiling.runs(tile..tile + 1, 1)) {
                let outputs = tiling.outputs(run.corner, 1);
                let inside = reader.inside(run.corner, 1);
                let part = TilePart { outputs, inside, inputs: inputs.len(), columns: columns.len() };
                // SAFETY: the reader can fetch so many inputs, and the slots that are `inside` are then readable.
                unsafe {
                    let slots = reader.fetch(self.worker, self.source(), &run, inputs.clone());
                    direct.add(self.worker.call, &part, slots, weights, sums(run.tiles.start));
                }
            }
        }
    }
}
