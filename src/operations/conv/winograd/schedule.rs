//! Shares the stages out among the workers. No schedule changes the order of any sum.

use std::ops::Range;

use kernelsmith_codegen::generators::transform::MAX_CHANNELS;

use super::stages::Stages;
use super::{Candidate, Choice, POINT, Tiling, Winograd, choose};
use crate::operations::conv::geometry::Geometry;
use crate::operations::conv::select::Bands;
use crate::plan::cost::constants::FORK_CYCLES;
use crate::plan::cost::describe;
use crate::plan::{Call, Outline, Program, SCRATCH_ALIGNMENT, Worker, for_each_index, piece, share, unravel};
use crate::problem::Algorithm;

/// Up to this size, the pool may hold the same tiles several times, for workers that each take some of their panels.
const SMALL_POOL_BYTES: usize = 16 << 20;

/// How the workers divide the work between them.
#[derive(Clone, Copy, Debug)]
enum Division {
    /// A task takes one block of tiles through all stages, for one share of the panels. Each share transforms the
    /// block's input again.
    Private { blocks: usize, shares: usize },
    /// All workers take each block through one stage at a time. Nothing is done twice, and there are many tasks even
    /// where there are few tiles. But judging those is not worth a fork.
    Shared { blocks: usize, judges_alone: bool },
}

struct Schedule {
    division: Division,
    tasks: usize,
    /// The modelled time of all tasks together.
    task_cycles: f32,
    /// The modelled time until the last worker is done.
    cycles: f32,
}

impl Winograd {
    fn schedule(&self, workers: usize) -> Schedule {
        let fewest = self.bands();
        let alone = self.private(workers, fewest, 1);
        if workers == 1 {
            return alone;
        }
        let panels = self.panels;
        let pool_bytes = self.pool_bytes(workers);
        let shares = (0..=panels.min(workers).next_power_of_two().ilog2()).map(|power| panels.min(1 << power));
        let private = shares.flat_map(|shares| {
            let block_tasks = self.geometry.groups * shares;
            // A few more blocks may give all workers the same number of tasks.
            let level = ((fewest * block_tasks).next_multiple_of(workers) / block_tasks).min(self.row_tiles());
            let fits =
                move |&blocks: &usize| workers.min(blocks * block_tasks) * self.block_bytes(blocks) <= pool_bytes;
            [fewest, level].into_iter().filter(fits).map(move |blocks| self.private(workers, blocks, shares))
        });
        private.chain(self.shared(workers, pool_bytes)).min_by(|a, b| a.cycles.total_cmp(&b.cycles)).unwrap_or(alone)
    }

    /// The room for V and M that the workers have between them: a block each, until the whole problem fits.
    fn pool_bytes(&self, workers: usize) -> usize {
        let blocks = self.bands();
        let block_bytes = self.block_bytes(blocks);
        let other_panels = self.block(0, blocks).len() * (self.panels - 1) * self.strides.m_tile * POINT.bytes();
        let whole = (self.geometry.groups * blocks).saturating_mul(block_bytes + other_panels);
        // Where blocks are cut smaller for many workers, each has the room of the largest: up to twice its own.
        let most = whole.saturating_mul(2).max(SMALL_POOL_BYTES);
        (workers * block_bytes).min(most).next_multiple_of(SCRATCH_ALIGNMENT)
    }

    /// The size of V and of one panel's M, for the largest of so many blocks.
    fn block_bytes(&self, blocks: usize) -> usize {
        (self.block(0, blocks).len() * self.tile_bytes(1)).next_multiple_of(SCRATCH_ALIGNMENT)
    }

    /// The size of one tile in V, and in M for so many panels.
    fn tile_bytes(&self, panels: usize) -> usize {
        (self.strides.v_tile + panels * self.strides.m_tile) * POINT.bytes()
    }

    fn row_tiles(&self) -> usize {
        self.tiling.tiles.div_ceil(self.choice.tile.rows)
    }

    /// The tiles of one block. Earlier blocks are no smaller than later ones.
    fn block(&self, index: usize, blocks: usize) -> Range<usize> {
        let row_tiles = share(self.row_tiles(), blocks, index);
        let rows = self.choice.tile.rows;
        row_tiles.start * rows..self.tiling.tiles.min(row_tiles.end * rows)
    }

    fn private(&self, workers: usize, blocks: usize, shares: usize) -> Schedule {
        let tasks = self.geometry.groups * blocks * shares;
        let typical = self.costs.block(self.tiling.tiles as f32 / blocks as f32, self.panels as f32 / shares as f32);
        let longest = self.costs.block(self.block(0, blocks).len() as f32, self.panels.div_ceil(shares) as f32);
        let last = if workers > 1 { longest + FORK_CYCLES } else { typical };
        let cycles = (tasks.div_ceil(workers) - 1) as f32 * typical + last;
        Schedule { division: Division::Private { blocks, shares }, tasks, task_cycles: tasks as f32 * typical, cycles }
    }

    fn shared(&self, workers: usize, pool_bytes: usize) -> Option<Schedule> {
        let Winograd { ref costs, panels, geometry: Geometry { groups, inputs, outputs, .. }, .. } = *self;
        let room = pool_bytes / self.tile_bytes(panels);
        let blocks = match room / self.choice.tile.rows {
            _ if room >= self.tiling.tiles => 1,
            0 => return None,
            row_tiles => self.row_tiles().div_ceil(row_tiles),
        };
        let tiles = self.tiling.tiles.div_ceil(blocks);
        let pieces = inputs.div_ceil(MAX_CHANNELS);
        // The units in each stage of a block, and the time of one.
        let stages = [
            (pieces * tiles, (costs.input + costs.handover * inputs as f32) / pieces as f32),
            (panels * self.tiling.points, costs.multiply(tiles as f32) / self.tiling.points as f32),
            (panels * tiles, costs.output + costs.handover * outputs as f32 / panels as f32),
        ];
        let forked = |units: usize, cycles: f32| units.div_ceil(workers) as f32 * cycles + FORK_CYCLES;
        let judging_alone = tiles as f32 * costs.verdict;
        let judging = judging_alone.min(forked(tiles, costs.verdict));
        let block = stages.iter().map(|&(units, cycles)| forked(units, cycles)).sum::<f32>() + judging;
        let all_blocks = groups * blocks;
        Some(Schedule {
            division: Division::Shared { blocks, judges_alone: judging == judging_alone },
            tasks: all_blocks * stages.iter().map(|(units, _)| units).sum::<usize>(),
            task_cycles: all_blocks as f32 * stages.iter().map(|&(units, cycles)| units as f32 * cycles).sum::<f32>(),
            cycles: all_blocks as f32 * block,
        })
    }

    /// For a block of `tiles` whose V is `offset` bytes into the pool, and is followed by one M for all panels.
    fn stages<'a>(
        &'a self,
        call: &'a Call,
        slot: usize,
        group: usize,
        tiles: &Range<usize>,
        offset: usize,
    ) -> Stages<'a> {
        let worker = Worker { call, scratch: call.slot(0).plus_bytes(slot * self.local.bytes) };
        let block = call.slot(0).plus_bytes(call.workers * self.local.bytes + offset).holding(POINT);
        let v = block.origin(&[tiles.start], &[self.strides.v_tile]);
        let m = block.plus(tiles.len() * self.strides.v_tile).origin(&[tiles.start], &[self.strides.m_tile]);
        Stages { plan: self, worker, group, v, m, m_panel: 0 }
    }
}

impl Program for Winograd {
    fn slot_bytes(&self) -> usize {
        self.scratch_bytes(1)
    }

    fn scratch_bytes(&self, workers: usize) -> usize {
        workers * self.local.bytes + self.pool_bytes(workers)
    }

    fn cycles(&self) -> f32 {
        self.schedule(1).cycles
    }

    fn heap_bytes(&self) -> usize {
        self.reader.heap_bytes() + self.screen.heap_bytes()
    }

    fn outline(&self, workers: usize) -> Outline {
        let Choice { axes, tile, depth_block, block_tiles } = self.choice;
        let Geometry { groups, inputs, outputs, .. } = self.geometry;
        let Schedule { division, tasks, task_cycles, cycles } = self.schedule(workers);
        let schedule = match division {
            Division::Private { blocks, shares } => {
                format!("{blocks} block(s) x {shares} share(s) of the panels, each on one thread")
            }
            Division::Shared { blocks, .. } => format!("{blocks} block(s), each stage on all threads"),
        };
        let Tiling { tiles, points, .. } = self.tiling;
        let error = Candidate::new(&self.geometry, axes).error(&choose::sum(&self.geometry, depth_block));
        let choices = vec![
            ("tile", self.tiling.to_string()),
            ("error", format!("{error:.1e} relative L2 (modelled)")),
            ("register tile", describe(&tile)),
            ("block", format!("{} tiles x {depth_block} input channels", block_tiles.min(tiles))),
            ("schedule", schedule),
        ];
        let vectors = |channels: usize| (tiles * groups) as f32 * channels.div_ceil(tile.lanes) as f32;
        let work = vec![
            (self.reader.kernel, vectors(inputs)),
            (self.kernels.product, vectors(outputs) * (points * inputs) as f32),
            (self.kernels.output, vectors(outputs)),
        ];
        Outline { algorithm: Algorithm::Winograd, choices, tasks, makespan: cycles, task_cycles, work }
    }

    unsafe fn run(&self, call: &Call) {
        let groups = self.geometry.groups;
        match self.schedule(call.workers).division {
            Division::Private { blocks, shares } => call.for_each_task(blocks * groups * shares, |slot, task| {
                let [block, group, part] = unravel(task, [blocks, groups, shares]);
                let tiles = self.block(block, blocks);
                let stages = self.stages(call, slot, group, &tiles, slot * self.block_bytes(blocks));
                // SAFETY: the pool has a block for each worker that can have a task, and no other task has these tiles
                // of these panels.
                unsafe { stages.all(tiles, share(self.panels, shares, part)) }
            }),
            Division::Shared { blocks, judges_alone } => for_each_index([0..blocks, 0..groups], |[block, group]| {
                let tiles = self.block(block, blocks);
                let m_panel = tiles.len() * self.strides.m_tile;
                let stages = |slot| Stages { m_panel, ..self.stages(call, slot, group, &tiles, 0) };
                let judges = if judges_alone { call.alone(0) } else { *call };
                let inputs = self.geometry.inputs;
                // SAFETY: V and every panel's M fit the pool. The tasks of a stage write disjoint parts, and all have
                // ended before the next stage starts.
                unsafe {
                    for_each_row(call, inputs.div_ceil(MAX_CHANNELS), &tiles, |slot, index, tiles| {
                        stages(slot).input(tiles, piece(index, MAX_CHANNELS, inputs));
                    });
                    for_each_row(&judges, 1, &tiles, |slot, _, tiles| stages(slot).judge(tiles));
                    for_each_row(call, self.panels, &(0..self.tiling.points), |slot, panel, points| {
                        stages(slot).multiply(tiles.clone(), panel, points);
                    });
                    for_each_row(call, self.panels, &tiles, |slot, panel, tiles| stages(slot).output(tiles, panel));
                }
            }),
        }
    }
}

impl Bands for Winograd {
    fn bands(&self) -> usize {
        self.row_tiles().div_ceil(self.choice.block_tiles / self.choice.tile.rows)
    }

    unsafe fn run_bands(&self, call: &Call, bands: Range<usize>) {
        for_each_index([bands, 0..self.geometry.groups], |[band, group]| {
            let tiles = self.block(band, self.bands());
            // SAFETY: as the caller promises.
            unsafe { self.stages(call, 0, group, &tiles, 0).all(tiles, 0..self.panels) }
        });
    }
}

/// Calls `task(slot, row, part of columns)` until each of `rows` rows is covered.
fn for_each_row(call: &Call, rows: usize, columns: &Range<usize>, task: impl Fn(usize, usize, Range<usize>) + Sync) {
    let length = columns.len();
    call.for_each_range(rows * length, |slot, units| {
        for row in units.start / length..units.end.div_ceil(length) {
            let column = |unit: usize| columns.start + unit.saturating_sub(row * length).min(length);
            task(slot, row, column(units.start)..column(units.end));
        }
    });
}
