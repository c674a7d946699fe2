//! Chooses the Winograd tile, the register tile and the blocks, within an accuracy budget.

use kernelsmith_codegen::generators::contract::{Product, Tile};
use kernelsmith_codegen::generators::transform::MAX_CHANNELS;
use kernelsmith_codegen::winograd::AxisTile;

use super::Choice;
use super::screen::screen_cycles;
use super::search::{CALL_CYCLES, Candidate, Sum, TransformCycles, candidates, finalists, transform_cycles};
use crate::operations::conv::geometry::{Axis, Geometry};
use crate::plan::Format;
use crate::plan::cost::{Contraction, Machine, cheapest, even_block, overlap};
use crate::problem::Element;

/// The most elements of V and M in one worker's block, unless one row of tiles needs more.
const MAX_BLOCK_ELEMENTS: usize = 3 << 19;
/// Finding a tile's outputs, checking them and calling the post-ops.
const PIECE_CYCLES: f32 = 90.0;
/// Limits on the input channels that are summed on their own, fastest first.
const DEPTH_BLOCKS: [usize; 4] = [256, 128, 64, 32];

/// The sets of channels that share a transformed input, which are the groups.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sections {
    pub count: usize,
    pub inputs: usize,
    pub columns: usize,
    pub panels: usize,
}

impl Sections {
    pub fn new(geometry: &Geometry, tile: &Tile) -> Sections {
        let Geometry { groups, inputs, outputs, .. } = *geometry;
        Sections { count: groups, inputs, columns: outputs, panels: outputs.div_ceil(tile.columns) }
    }

    /// The columns that the kernel computes in the last panel, or zero if that is as wide as the others.
    pub fn narrow_panel(&self, tile: &Tile) -> usize {
        self.columns.next_multiple_of(tile.lanes) % tile.columns
    }

    /// Whether every point is one like GEMM, so that the kernel can loop over the points as if they were panels.
    pub fn has_one_call(&self, tile: &Tile, is_split: bool) -> bool {
        !is_split && self.narrow_panel(tile) == 0
    }
}

/// The parts of the time for one section.
#[derive(Debug)]
pub(super) struct Costs {
    /// Transforming and measuring one tile's input.
    pub input: f32,
    /// Judging one tile from those measures.
    pub verdict: f32,
    /// Transforming and finishing one tile of one panel.
    pub output: f32,
    /// The GEMMs for one tile of one panel.
    product: f32,
    /// Reading one panel's weights, and calling its GEMMs.
    weights: f32,
    calls: f32,
    /// Moving one tile's V, and its M for one panel, from another core's cache.
    pub handover: [f32; 2],
}

impl Costs {
    pub fn new(geometry: &Geometry, machine: &Machine, choice: &Choice) -> Costs {
        let axes = Candidate::new(geometry, choice.axes);
        let problem = Problem::new(geometry, machine, &axes, choice.depth_block);
        problem.costs(&choice.tile, machine.contract(&problem.work(None), &choice.tile), choice.block_tiles)
    }

    /// The GEMMs for one panel of a block.
    pub fn multiply(&self, tiles: f32) -> f32 {
        overlap(tiles * self.product, self.weights) + self.calls
    }

    pub fn block(&self, tiles: f32, panels: f32) -> f32 {
        tiles * (self.input + self.verdict) + panels * (self.multiply(tiles) + tiles * self.output)
    }
}

/// A convolution with its Winograd tile decided.
#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    geometry: &'a Geometry,
    machine: &'a Machine,
    axes: &'a Candidate,
    depth_block: usize,
    tiles: f32,
    points: f32,
}

impl<'a> Problem<'a> {
    pub fn new(geometry: &'a Geometry, machine: &'a Machine, axes: &'a Candidate, depth_block: usize) -> Problem<'a> {
        Problem { geometry, machine, axes, depth_block, tiles: axes.tiles, points: axes.points }
    }

    fn weights(&self) -> f32 {
        self.points * (self.geometry.groups * self.geometry.inputs * self.geometry.outputs) as f32
    }

    /// Reading all the weights once.
    fn weights_cycles(&self) -> f32 {
        self.machine
            .stream_f32(self.weights(), self.weights() + (self.geometry.activation_bytes() / 4.0).min(self.weights()))
    }

    /// An estimate that needs no register tile.
    pub fn rough_cycles(&self) -> f32 {
        let (geometry, lanes) = (self.geometry, self.machine.capabilities.lanes);
        let TransformCycles { input, output } = transform_cycles(self.machine, self.axes, lanes);
        let transforms = geometry.groups as f32 * (geometry.inputs as f32 * input + geometry.outputs as f32 * output);
        let products = self.weights() * self.machine.multiply_add(lanes) * (1.0 + 2.0 / self.depth_block as f32);
        let screening = geometry.groups as f32 * screen_cycles(geometry, self.machine, self.axes).iter().sum::<f32>();
        overlap(self.tiles * products / lanes as f32, (self.tiles / 48.0).ceil() * self.weights_cycles())
            + self.tiles * (transforms / lanes as f32 + screening)
    }

    /// One block of the depth of one point, for all tiles and columns.
    pub fn work(&self, width: Option<usize>) -> Contraction {
        Contraction {
            width,
            ..Contraction::new(
                Element::F32,
                Product::Outer,
                [self.tiles as usize, self.geometry.outputs, self.depth_block],
            )
        }
    }

    fn costs(&self, tile: &Tile, work_cycles: f32, block_tiles: usize) -> Costs {
        let (geometry, machine, sections) = (self.geometry, self.machine, Sections::new(self.geometry, tile));
        let TransformCycles { input, output } = transform_cycles(machine, self.axes, tile.lanes);
        let (columns, parts) =
            (sections.columns as f32 / sections.panels as f32, geometry.inputs as f32 / self.depth_block as f32);
        let block = self.tiles.min(block_tiles as f32) * self.points * (sections.inputs + tile.columns) as f32;
        let pixels = geometry.pixels() as f32 / self.tiles;
        let traffic = |pixels: f32, channels: f32, is_transposed: bool| {
            let staging = if is_transposed { machine.copy(pixels * channels, true) } else { 0.0 };
            0.25 * machine.stream_f32(self.points * channels, block)
                + 0.5 * machine.stream_f32(pixels * channels, self.geometry.activation_bytes() / 4.0)
                + staging
        };
        // A line's loop and prefetches cost the same however few vectors it has.
        let narrowness = |channels: f32| {
            let vectors = (channels.min(MAX_CHANNELS as f32) / tile.lanes as f32).ceil();
            1.0 + 0.5 * (1.0 / vectors - tile.lanes as f32 / MAX_CHANNELS as f32)
        };
        let (input, output) = (input * narrowness(sections.inputs as f32), output * narrowness(columns));
        let all_panels = (sections.count * sections.panels) as f32;
        let [measuring, verdict] = screen_cycles(geometry, machine, self.axes);
        Costs {
            verdict,
            input: input * sections.inputs.div_ceil(tile.lanes) as f32
                + measuring
                + traffic(
                    pixels * geometry.new_pixels() as f32,
                    sections.inputs as f32,
                    !geometry.source_is_channels_last(),
                ),
            output: (output + pixels * geometry.sink.cost() as f32 / 2.0) * (columns / tile.lanes as f32).max(1.0)
                + traffic(pixels, columns, !geometry.destination_is_channels_last())
                + PIECE_CYCLES * (columns / MAX_CHANNELS as f32).ceil(),
            // A shallow product cannot hide the writing of M.
            product: overlap(
                work_cycles * self.points * parts / self.tiles / sections.panels as f32,
                2.0 * machine.stream_f32(self.points * columns, block),
            ),
            weights: self.weights_cycles() / all_panels,
            handover: [sections.inputs as f32, columns]
                .map(|channels| 0.5 * machine.stream_f32(self.points * channels, f32::INFINITY)),
            calls: if sections.has_one_call(tile, parts > 1.0) { 1.0 } else { self.points * parts.ceil() }
                * CALL_CYCLES,
        }
    }

    /// The best register tile and block, with the whole time.
    fn best(&self, packed: Option<&Format>) -> Option<(Choice, f32)> {
        let (machine, work) = (self.machine, self.work(packed.map(|format| format.width)));
        // A narrower vector is worth trying only where the wider leaves lanes empty.
        let widths = machine.widths().filter(|&lanes| {
            lanes == machine.capabilities.lanes || !work.columns.is_multiple_of(2 * lanes) || packed.is_some()
        });
        let shapes = widths.flat_map(|lanes| machine.shapes(&work, lanes));
        let tiles = shapes.filter_map(|shape| machine.best_height(&work, shape));
        let ((tile, work_cycles), _) =
            cheapest(tiles.map(|(tile, cycles)| ((tile, cycles), cycles + self.overhead(&tile))))?;
        let (choice, cycles) = self.best_block(tile, work_cycles)?;
        Some((self.with_near_panels(choice), cycles))
    }

    /// What a register tile's width costs outside the kernel, for as much as [`work`](Self::work) covers.
    fn overhead(&self, tile: &Tile) -> f32 {
        let (sections, parts) = (Sections::new(self.geometry, tile), self.geometry.inputs.div_ceil(self.depth_block));
        let panels = sections.panels as f32;
        let calls = if sections.has_one_call(tile, parts > 1) { 0.0 } else { (self.tiles / 32.0).ceil() * CALL_CYCLES };
        let pieces = self.tiles * tile.columns.div_ceil(MAX_CHANNELS) as f32 / (self.points * parts as f32);
        panels * (calls + pieces * PIECE_CYCLES)
    }

    /// Short register tiles read their weights again too fast for the second-level cache, so those must fit the first.
    fn with_near_panels(&self, choice: Choice) -> Choice {
        let Choice { tile, depth_block, .. } = choice;
        let is_reread = tile.rows <= 4 && self.tiles > tile.rows as f32;
        let overflows = depth_block * tile.columns * size_of::<f32>() >= self.machine.caches.l1;
        let halved = even_block(self.geometry.inputs, DEPTH_BLOCKS[1], 16).min(depth_block);
        // Up to here, more parts round less.
        let is_accurate = self.geometry.inputs <= halved * depth_block / 2;
        if is_reread && overflows && is_accurate { Choice { depth_block: halved, ..choice } } else { choice }
    }

    pub fn best_block(&self, tile: Tile, work_cycles: f32) -> Option<(Choice, f32)> {
        let (sections, tiles) = (Sections::new(self.geometry, &tile), self.tiles as usize);
        let room = MAX_BLOCK_ELEMENTS / (self.points as usize * (sections.inputs + tile.columns));
        // Few tiles stay one block, which leaves the schedule free to split them as the threads need.
        let limits: &[usize] = if tiles <= 64 { &[72] } else { &[16, 28, 48] };
        let sizes = limits.iter().map(|&limit| even_block(tiles, room.min(limit), tile.rows));
        cheapest(sizes.map(|block_tiles| {
            let (blocks, costs) = (tiles.div_ceil(block_tiles) as f32, self.costs(&tile, work_cycles, block_tiles));
            let cycles = sections.count as f32 * blocks * costs.block(self.tiles / blocks, sections.panels as f32);
            let choice = Choice { axes: self.axes.axes(), tile, depth_block: self.depth_block, block_tiles };
            (
                choice,
                cycles
                    + self.cold_cycles()
                    + self
                        .geometry
                        .split_lines(self.machine, tile.product)
                        .max(self.geometry.scattered(self.machine, sections.count)),
            )
        }))
    }

    /// In a whole network the weights arrive cold, so where two tiles are close the smaller weights should win.
    fn cold_cycles(&self) -> f32 {
        0.08 * self.machine.stream_f32(self.weights(), f32::INFINITY)
    }
}

/// The best choice, or why there is none that takes less than `to_beat`.
pub(in crate::operations::conv) fn choose(
    geometry: &Geometry,
    machine: &Machine,
    accuracy: f32,
    packed: Option<&Format>,
    to_beat: f32,
) -> Result<Choice, &'static str> {
    let sums = sums(geometry);
    let finalists =
        finalists(geometry, packed.and_then(|format| format.winograd), &sums, accuracy, |axes, depth_block| {
            let problem = Problem::new(geometry, machine, axes, depth_block);
            problem.rough_cycles() + problem.cold_cycles()
        })?;
    let promising = finalists.iter().filter(|finalist| finalist.cycles < 1.2 * to_beat);
    let best = cheapest(
        promising
            .filter_map(|finalist| Problem::new(geometry, machine, &finalist.candidate, finalist.terms).best(packed)),
    );
    best.filter(|(_, cycles)| *cycles < to_beat)
        .map(|(choice, _)| choice)
        .ok_or("it is slower than the direct algorithm")
}

/// What weights would have to be packed for, where [`choose`] cannot use those that were packed for `tile`.
pub(in crate::operations::conv) fn misfit(geometry: &Geometry, tile: [AxisTile; 3], accuracy: f32) -> String {
    let is_accurate =
        |geometry: &Geometry| sums(geometry).iter().any(|sum| Candidate::new(geometry, tile).error(sum) <= accuracy);
    // A large image fills every slot of a tile, and averages the errors of many tiles.
    const LARGE: usize = 1 << 12;
    let axes = geometry.axes.map(|axis| Axis { input: LARGE * axis.dilation, output: LARGE, ..axis });
    if candidates(geometry, Some(tile)).next().is_none() {
        "for its own kernel and strides".into()
    } else if is_accurate(geometry) {
        "for its own back end".into()
    } else if is_accurate(&Geometry { axes, ..geometry.clone() }) {
        "for its own image, which is too small for that tile to keep the accuracy budget; `Auto` would go direct".into()
    } else {
        format!("for its own accuracy budget of {accuracy:e}")
    }
}

/// The ways to sum over the input channels, fastest first.
fn sums(geometry: &Geometry) -> [Sum; DEPTH_BLOCKS.len()] {
    DEPTH_BLOCKS.map(|limit| sum(geometry, even_block(geometry.inputs, limit, 16).min(geometry.inputs)))
}

/// The sum over the input channels, in blocks.
pub(super) fn sum(geometry: &Geometry, depth_block: usize) -> Sum {
    // The errors in one tile move together.
    let samples = (geometry.groups * geometry.outputs) as f32 * (geometry.pixels() as f32 / 32.0).max(1.0);
    Sum { terms: depth_block, parts: geometry.inputs.div_ceil(depth_block), samples }
}
