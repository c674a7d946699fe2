//! Shares the stages out among the workers. No schedule changes the order of any sum.

use std::fmt;
use std::ops::Range;

use kernelsmith_codegen::generators::transform::MAX_CHANNELS;

use super::Winograd;
use super::stages::Stages;
use crate::operations::conv::select::Bands;
use crate::plan::{Address, Call, SCRATCH_ALIGNMENT, for_each_index, piece, share, unravel};
use crate::problem::Element;

/// Starting the workers and waiting for the last.
const FORK_CYCLES: f32 = 3000.0;
/// Up to this size, the pool may hold the same tiles several times, for workers that each take some of their panels.
const SMALL_POOL_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) enum Split {
    /// A task takes one block of tiles through all stages, for one share of the panels. Each share transforms the
    /// block's input again.
    Private { blocks: usize, shares: usize },
    /// All workers take each block through one stage at a time. Nothing is done twice, and there are many tasks even
    /// where there are few tiles.
    Shared { blocks: usize },
}

pub(super) struct Schedule {
    pub split: Split,
    pub tasks: usize,
    /// The modelled time of all tasks together.
    pub task_cycles: f32,
    /// The modelled time until the last worker is done.
    pub cycles: f32,
}

impl Winograd {
    pub(super) fn schedule(&self, workers: usize) -> Schedule {
        let fewest = self.bands();
        let alone = self.private(workers, fewest, 1);
        if workers == 1 {
            return alone;
        }
        let (sections, panels) = (self.sections.count, self.sections.panels);
        let shares = (0..=panels.min(workers).next_power_of_two().ilog2()).map(|power| panels.min(1 << power));
        let private = shares.flat_map(|shares| {
            let even = (fewest * sections * shares).next_multiple_of(workers) / (sections * shares);
            let fits = move |&blocks: &usize| {
                workers.min(sections * blocks * shares) * self.block_bytes(blocks) <= self.pool_bytes(workers)
            };
            let blocks = [fewest, even.min(self.row_tiles())].into_iter().filter(fits);
            blocks.map(move |blocks| self.private(workers, blocks, shares))
        });
        private.chain(self.shared(workers)).min_by(|a, b| a.cycles.total_cmp(&b.cycles)).unwrap_or(alone)
    }

    /// The room for V and M that the workers have between them: a block each, until the whole problem fits.
    pub(super) fn pool_bytes(&self, workers: usize) -> usize {
        let (blocks, block_bytes) = (self.bands(), self.block_bytes(self.bands()));
        let other_panels = self.block(0, blocks).len() * (self.sections.panels - 1) * self.m_tile * size_of::<f32>();
        let whole = (self.sections.count * blocks).saturating_mul(block_bytes + other_panels);
        // Where blocks are cut smaller for many workers, each has the room of the largest, which is up to twice its own.
        let most = whole.saturating_mul(2).max(SMALL_POOL_BYTES);
        (workers * block_bytes).min(most).next_multiple_of(SCRATCH_ALIGNMENT)
    }

    /// The size of V and of one panel's M, for the largest of so many blocks.
    fn block_bytes(&self, blocks: usize) -> usize {
        let elements = self.block(0, blocks).len() * (self.v[1] + self.m_tile);
        (elements * size_of::<f32>()).next_multiple_of(SCRATCH_ALIGNMENT)
    }

    fn row_tiles(&self) -> usize {
        self.tiling.tiles.div_ceil(self.choice.tile.rows)
    }

    /// The tiles of one block. Earlier blocks are no smaller than later ones.
    fn block(&self, index: usize, blocks: usize) -> Range<usize> {
        let (row_tiles, rows) = (share(self.row_tiles(), blocks, index), self.choice.tile.rows);
        row_tiles.start * rows..self.tiling.tiles.min(row_tiles.end * rows)
    }

    fn private(&self, workers: usize, blocks: usize, shares: usize) -> Schedule {
        let (tasks, panels) = (self.sections.count * blocks * shares, self.sections.panels);
        let typical = self.costs.block(self.tiling.tiles as f32 / blocks as f32, panels as f32 / shares as f32);
        let longest = self.costs.block(self.block(0, blocks).len() as f32, panels.div_ceil(shares) as f32);
        let last = if workers > 1 { longest + FORK_CYCLES } else { typical };
        Schedule {
            split: Split::Private { blocks, shares },
            tasks,
            task_cycles: tasks as f32 * typical,
            cycles: (tasks.div_ceil(workers) - 1) as f32 * typical + last,
        }
    }

    fn shared(&self, workers: usize) -> Option<Schedule> {
        let (costs, panels, points) = (&self.costs, self.sections.panels, self.tiling.points);
        let room = self.pool_bytes(workers) / size_of::<f32>() / (self.v[1] + panels * self.m_tile);
        let blocks = match room / self.choice.tile.rows {
            _ if room >= self.tiling.tiles => 1,
            0 => return None,
            row_tiles => self.row_tiles().div_ceil(row_tiles),
        };
        let (tiles, pieces) = (self.tiling.tiles.div_ceil(blocks), self.sections.inputs.div_ceil(MAX_CHANNELS));
        let stages = [
            (pieces * tiles, (costs.input + costs.handover[0]) / pieces as f32),
            (panels * points, costs.multiply(tiles as f32) / points as f32),
            (panels * tiles, costs.output + costs.handover[1]),
        ];
        let forked = stages.iter().map(|(units, cycles)| units.div_ceil(workers) as f32 * cycles + FORK_CYCLES);
        let block = forked.sum::<f32>() + self.judging(workers, tiles).1;
        let (count, units) = (self.sections.count * blocks, stages.iter().map(|(units, _)| units).sum::<usize>());
        let task_cycles = count as f32 * stages.iter().map(|&(units, cycles)| units as f32 * cycles).sum::<f32>();
        Some(Schedule {
            split: Split::Shared { blocks },
            tasks: count * units,
            task_cycles,
            cycles: count as f32 * block,
        })
    }

    /// How many workers judge a shared block of `tiles`, and how long that takes. Few tiles are not worth a fork.
    fn judging(&self, workers: usize, tiles: usize) -> (usize, f32) {
        let alone = tiles as f32 * self.costs.verdict;
        let together = tiles.div_ceil(workers) as f32 * self.costs.verdict + FORK_CYCLES;
        if alone <= together { (1, alone) } else { (workers, together) }
    }

    fn stages<'a>(&'a self, call: &'a Call, slot: usize, section: usize) -> Stages<'a> {
        Stages { plan: self, call, local: call.slot(0).plus_bytes(slot * self.local.bytes), section }
    }

    /// Where tile 0 of V and of M would be, when the block's first are `offset` bytes into the pool.
    fn origins(&self, call: &Call, offset: usize, tiles: &Range<usize>) -> [Address; 2] {
        let v = call.slot(0).plus_bytes(call.workers * self.local.bytes + offset).holding(Element::F32);
        [v.origin(&[tiles.start], &[self.v[1]]), v.plus(tiles.len() * self.v[1]).origin(&[tiles.start], &[self.m_tile])]
    }

    /// Takes one of so many blocks through all stages, for some panels of one section.
    unsafe fn run_block(
        &self,
        call: &Call,
        slot: usize,
        section: usize,
        (block, blocks): (usize, usize),
        panels: Range<usize>,
    ) {
        let (stages, tiles) = (self.stages(call, slot, section), self.block(block, blocks));
        let [v, m] = self.origins(call, slot * self.block_bytes(blocks), &tiles);
        // SAFETY: the pool has a block for each worker that can have a task, and the caller has these tiles of these panels to itself.
        unsafe {
            stages.input(v, tiles.clone(), 0..self.sections.inputs);
            stages.judge(v, tiles.clone());
            for panel in panels {
                stages.multiply([v, m], tiles.clone(), panel, 0..self.tiling.points);
                stages.output([v, m], tiles.clone(), panel);
            }
        }
    }

    /// # Safety
    /// As for `Program::run`.
    pub(super) unsafe fn run_schedule(&self, call: &Call) {
        let (panels, points, inputs) = (self.sections.panels, self.tiling.points, self.sections.inputs);
        let stages = |slot, section| self.stages(call, slot, section);
        match self.schedule(call.workers).split {
            Split::Private { blocks, shares } => {
                call.for_each_task(blocks * self.sections.count * shares, |slot, task| {
                    let [block, section, part] = unravel(task, [blocks, self.sections.count, shares]);
                    // SAFETY: no other task has these tiles of these panels.
                    unsafe { self.run_block(call, slot, section, (block, blocks), share(panels, shares, part)) }
                })
            }
            Split::Shared { blocks } => {
                for [block, section] in
                    (0..blocks * self.sections.count).map(|index| unravel(index, [blocks, self.sections.count]))
                {
                    let tiles = self.block(block, blocks);
                    let [v, first_m] = self.origins(call, 0, &tiles);
                    let m = |panel: usize| first_m.plus(panel * tiles.len() * self.m_tile);
                    // SAFETY: V and every panel's M fit the pool. The tasks of a stage write disjoint parts, and
                    // all have ended before the next stage starts.
                    unsafe {
                        for_each_row(call, inputs.div_ceil(MAX_CHANNELS), &tiles, |slot, index, tiles| {
                            stages(slot, section).input(v, tiles, piece(index, MAX_CHANNELS, inputs));
                        });
                        let judges = if self.judging(call.workers, tiles.len()).0 > 1 { *call } else { call.alone(0) };
                        for_each_row(&judges, 1, &tiles, |slot, _, tiles| stages(slot, section).judge(v, tiles));
                        for_each_row(call, panels, &(0..points), |slot, panel, points| {
                            stages(slot, section).multiply([v, m(panel)], tiles.clone(), panel, points);
                        });
                        for_each_row(call, panels, &tiles, |slot, panel, tiles| {
                            stages(slot, section).output([v, m(panel)], tiles, panel)
                        });
                    }
                }
            }
        }
    }
}

impl Bands for Winograd {
    fn bands(&self) -> usize {
        self.row_tiles().div_ceil(self.choice.block_tiles / self.choice.tile.rows)
    }

    unsafe fn run_bands(&self, call: &Call, bands: Range<usize>) {
        for_each_index([bands, 0..self.sections.count], |[band, section]| {
            // SAFETY: as the caller promises.
            unsafe { self.run_block(call, 0, section, (band, self.bands()), 0..self.sections.panels) }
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

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Split::Private { blocks, shares } => {
                write!(f, "{blocks} block(s) x {shares} share(s) of the panels, each on one thread")
            }
            Split::Shared { blocks } => write!(f, "{blocks} block(s), each stage on all threads"),
        }
    }
}
