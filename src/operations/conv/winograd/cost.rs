//! The time of a Winograd convolution.

use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::{Product, Tile};
use kernelsmith_codegen::generators::transform::MAX_CHANNELS;
use kernelsmith_codegen::winograd::MAX_POINTS;

use super::search::Candidate;
use super::{POINT, has_one_call};
use crate::operations::conv::geometry::Geometry;
use crate::plan::Format;
use crate::plan::cost::constants::*;
use crate::plan::cost::{Contraction, Machine, bytes_of, overlap};
use crate::problem::Element;

/// The size of a block that is assumed until it has been chosen.
const TYPICAL_BLOCK_TILES: usize = 32;

/// The parts of one group's time, in cycles.
#[derive(Debug, Default)]
pub(super) struct Costs {
    /// Transforming and measuring one tile's input, and judging it from those measures.
    pub input: f32,
    pub verdict: f32,
    /// The GEMMs for one tile of one panel.
    product: f32,
    /// Transforming and finishing one tile of one panel.
    pub output: f32,
    /// Reading one panel's weights and calling its GEMMs, which happens once for each block.
    weights: f32,
    calls: f32,
    /// Moving one channel of one tile's points from another core's cache.
    pub handover: f32,
}

impl Costs {
    /// The GEMMs for one panel of a block.
    pub fn multiply(&self, tiles: f32) -> f32 {
        overlap(tiles * self.product, self.weights) + self.calls
    }

    pub fn block(&self, tiles: f32, panels: f32) -> f32 {
        tiles * (self.input + self.verdict) + panels * (self.multiply(tiles) + tiles * self.output)
    }
}

/// A convolution with its Winograd tile and the blocks of its depth decided.
#[derive(Clone, Copy)]
pub(super) struct Model<'a> {
    pub geometry: &'a Geometry,
    pub machine: &'a Machine,
    pub candidate: &'a Candidate,
    pub depth_block: usize,
}

impl Model<'_> {
    /// One block of the depth of one point, for all tiles and columns. Packed weights settle the panels' width.
    pub fn gemm(&self, packed: Option<&Format>) -> Contraction {
        let extents = [self.candidate.tiles as usize, self.geometry.outputs, self.depth_block];
        Contraction { width: packed.map(|format| format.width), ..Contraction::new(POINT, Product::Outer, extents) }
    }

    /// The whole time for a register tile with which a [`gemm`](Self::gemm) takes `gemm_cycles`.
    pub fn cycles(&self, tile: &Tile, gemm_cycles: f32, block_tiles: usize) -> f32 {
        let costs = self.costs(tile, gemm_cycles, block_tiles);
        let panels = self.geometry.outputs.div_ceil(tile.columns);
        self.stages(&costs, panels, block_tiles) + short_runs(self.geometry, self.machine)
    }

    /// All stages of all blocks, from the `costs` for so many panels.
    fn stages(&self, costs: &Costs, panels: usize, block_tiles: usize) -> f32 {
        let blocks = self.blocks(block_tiles);
        let block = costs.block(self.candidate.tiles / blocks, panels as f32);
        let cold_weights = COLD_WEIGHTS_SHARE * self.machine.stream(self.weight_bytes(), f32::INFINITY);
        self.geometry.groups as f32 * blocks * block + cold_weights
    }

    /// The terms of one group's time that tell register tiles apart.
    pub fn register_tile_cycles(&self, tile: &Tile, gemm_cycles: f32) -> f32 {
        let panels = self.geometry.outputs.div_ceil(tile.columns) as f32;
        let calls = self.blocks(TYPICAL_BLOCK_TILES) * self.calls(tile);
        self.gemms() * gemm_cycles + panels * (calls + self.candidate.tiles * self.output_pieces(panels))
    }

    /// The ideal costs, with what a real register tile and the memory add.
    pub fn costs(&self, tile: &Tile, gemm_cycles: f32, block_tiles: usize) -> Costs {
        let Model { geometry, machine, candidate, depth_block } = *self;
        let panels = geometry.outputs.div_ceil(tile.columns);
        let inputs = geometry.inputs as f32;
        let columns = geometry.outputs as f32 / panels as f32;
        let pixels = geometry.pixels() as f32 / candidate.tiles;

        let point_bytes = |channels: f32| bytes_of(POINT, candidate.points * channels);
        let block_bytes = candidate.tiles.min(block_tiles as f32) * point_bytes(inputs + tile.columns as f32);
        let points_traffic = |channels| machine.stream(point_bytes(channels), block_bytes);
        let image_traffic = |element: Element, count: f32, is_channels_last: bool| {
            let staging = if is_channels_last { 0.0 } else { machine.copy(count, true) };
            EXPOSED_PIXELS_SHARE * machine.stream(bytes_of(element, count), geometry.activation_bytes()) + staging
        };
        let new_inputs = pixels * geometry.new_pixels() as f32 * inputs;
        let reading = image_traffic(geometry.input_element, new_inputs, geometry.source_is_channels_last());
        let writing = image_traffic(geometry.output_element, pixels * columns, geometry.destination_is_channels_last());
        let pieces = self.output_pieces(panels as f32);
        let whole_gemms = candidate.points * inputs / depth_block as f32;

        let ideal = ideal_costs(geometry, machine, tile.lanes, panels)(self);
        Costs {
            input: ideal.input + reading + EXPOSED_POINTS_SHARE * points_traffic(inputs),
            // A shallow product cannot hide the writing of M.
            product: overlap(
                whole_gemms * gemm_cycles / candidate.tiles / panels as f32,
                STORED_LINE_TRANSFERS * points_traffic(columns),
            ),
            output: ideal.output + pieces + writing + EXPOSED_POINTS_SHARE * points_traffic(columns),
            calls: self.calls(tile),
            handover: EXPOSED_PIXELS_SHARE * machine.stream(point_bytes(1.0), f32::INFINITY),
            ..ideal
        }
    }

    fn blocks(&self, block_tiles: usize) -> f32 {
        (self.candidate.tiles as usize).div_ceil(block_tiles) as f32
    }

    fn gemms(&self) -> f32 {
        self.candidate.points * self.geometry.inputs.div_ceil(self.depth_block) as f32
    }

    fn weight_bytes(&self) -> f32 {
        let Geometry { groups, inputs, outputs, .. } = *self.geometry;
        bytes_of(POINT, self.candidate.points * (groups * inputs * outputs) as f32)
    }

    /// Calling the GEMMs for one panel of a block.
    fn calls(&self, tile: &Tile) -> f32 {
        CALL_CYCLES * if has_one_call(self.geometry, tile, self.depth_block) { 1.0 } else { self.gemms() }
    }

    /// Handling the pieces of one tile's outputs, in one of so many panels.
    fn output_pieces(&self, panels: f32) -> f32 {
        OUTPUT_PIECE_CYCLES * (self.geometry.outputs as f32 / panels / MAX_CHANNELS as f32).ceil()
    }
}

/// The extra time where each group passes over the images in runs that are too short to prefetch well.
fn short_runs(geometry: &Geometry, machine: &Machine) -> f32 {
    if geometry.groups == 1 {
        return 0.0;
    }
    let touched_bytes = |element: Element, channels: usize| match channels * element.bytes() {
        PREFETCHED_RUN_BYTES.. => 0.0,
        run if run.is_power_of_two() || run.is_multiple_of(CACHE_LINE_BYTES) => run.max(CACHE_LINE_BYTES) as f32,
        // Other runs start anywhere in a line.
        run => (run + CACHE_LINE_BYTES - element.bytes()) as f32,
    };
    let pixel_bytes = geometry.new_pixels() as f32 * touched_bytes(geometry.input_element, geometry.inputs)
        + touched_bytes(geometry.output_element, geometry.outputs);
    let bytes = geometry.groups as f32 * geometry.pixels() as f32 * pixel_bytes;
    machine.stream(bytes, SHORT_RUN_FOOTPRINT_FACTOR * geometry.activation_bytes())
}

/// The whole time of a tile and a block of the depth, with an ideal register tile. A real one takes longer.
pub(super) fn ideal_cycles(geometry: &Geometry, machine: &Machine) -> impl Fn(&Candidate, usize) -> f32 {
    let costs = ideal_costs(geometry, machine, machine.capabilities.lanes, 1);
    let short_runs = short_runs(geometry, machine);
    move |candidate, depth_block| {
        let model = Model { geometry, machine, candidate, depth_block };
        model.stages(&costs(&model), 1, TYPICAL_BLOCK_TILES) + short_runs
    }
}

/// A model's costs if the GEMMs ran at the core's peak, and only the weights had to be fetched. What does not depend
/// on the tile is worked out once, since the search compares hundreds.
fn ideal_costs(geometry: &Geometry, machine: &Machine, lanes: usize, panels: usize) -> impl Fn(&Model) -> Costs {
    let inputs = geometry.inputs as f32;
    let columns = geometry.outputs as f32 / panels as f32;
    let output_vectors = (columns / lanes as f32).max(1.0);
    // A transform's cycles are for whole pieces. In a narrower one, fewer vectors share a line's addressing.
    let narrowness = |channels: f32| {
        let piece_vectors = (channels.min(MAX_CHANNELS as f32) / lanes as f32).ceil();
        1.0 + TRANSFORM_ADDRESSING_SHARE * (1.0 / piece_vectors - lanes as f32 / MAX_CHANNELS as f32)
    };
    let input_transforms = narrowness(inputs) * geometry.inputs.div_ceil(lanes) as f32;
    let output_transforms = narrowness(columns) * output_vectors;
    let post_ops =
        geometry.pixels() as f32 * output_vectors * geometry.sink.cost() as f32 * machine.multiply_add(lanes);
    let point_product = inputs * columns / lanes as f32 * machine.multiply_add(lanes);
    let activation_bytes = geometry.activation_bytes();

    // The screen has the widest vectors, whatever the register tile.
    let widest = machine.capabilities.lanes;
    let pieces = geometry.inputs.div_ceil(MAX_CHANNELS) as f32;
    let slot_reading = geometry.inputs.div_ceil(widest) as f32 * SCREEN_READING_LOADS * machine.load(widest);
    let slot_measuring = slot_reading + pieces * SCREEN_LANE_SUM_CYCLES;
    let slot_weighing = SCREEN_WEIGHING_LOADS * machine.load(widest);

    move |model @ &Model { candidate, depth_block, .. }| {
        let transforms = transform_cycles(machine, candidate, lanes);
        // The weights share their cache with the images, of which no more than the weights' own size passes between.
        let weight_bytes = model.weight_bytes();
        let weights = machine.stream(weight_bytes, weight_bytes + activation_bytes.min(weight_bytes));
        Costs {
            input: input_transforms * transforms.input + candidate.slots * slot_measuring + pieces * CALL_CYCLES,
            verdict: candidate.slots * slot_weighing + TILE_KERNEL_CALLS * CALL_CYCLES,
            product: candidate.points * point_product * (1.0 + DEPTH_BLOCK_MULTIPLY_ADDS / depth_block as f32),
            output: output_transforms * transforms.output + post_ops / candidate.tiles,
            weights: weights / (geometry.groups * panels) as f32,
            ..Costs::default()
        }
    }
}

/// The time of each transform for one tile and one vector of channels.
pub struct TransformCycles {
    pub input: f32,
    pub output: f32,
}

pub fn transform_cycles(machine: &Machine, candidate: &Candidate, lanes: usize) -> TransformCycles {
    let multiply_add = machine.multiply_add(lanes);
    let load = TRANSFORM_LOAD_SHARE * machine.load(lanes);
    let store = machine.store(lanes);
    let line = |operations: f32, loads: f32, stores: f32| {
        overlap(operations * multiply_add, stores * store + loads * load) + TRANSFORM_LINE_CYCLES
    };
    let mut input = TILE_KERNEL_CALLS * CALL_CYCLES * lanes as f32 / MAX_CHANNELS as f32;
    let mut output = input;
    // Each axis in turn goes from slots to points, or from points to outputs, which changes the size of the tile.
    let mut input_size = candidate.slots;
    let mut output_size = candidate.points;
    for axis in candidate.options.iter().rev().filter(|axis| axis.points > 1.0) {
        let input_lines = input_size / axis.slots;
        input += input_lines * line(axis.input_operations, axis.slots, axis.points);
        input_size = input_lines * axis.points;
        let output_lines = output_size / axis.points;
        output += output_lines * line(axis.output_operations, axis.points, axis.tile.outputs as f32);
        output_size = output_lines * axis.tile.outputs as f32;
    }
    // The outputs are stored a second time, from where they were staged.
    output += output_size * store;
    let holds_line_and_results = machine.capabilities.vector_registers >= 2 * MAX_POINTS;
    let spilling = if holds_line_and_results { 1.0 } else { TRANSFORM_SPILL_FACTOR };
    TransformCycles { input: spilling * input, output: spilling * output }
}
