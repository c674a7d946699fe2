//! The modelled time of a weight gradient.

use kernelsmith_codegen::generators::contract::{Product, Tile};

use super::blocks::{COLUMNS, INPUTS, PerFilterAxis};
use super::choose::{AMPLE_CHANNELS, Choice, GradientPlanner};
use super::direct::{DirectChoice, WIDTH};
use crate::operations::conv::geometry::Geometry;
use crate::operations::conv::winograd::{Candidate, transform_cycles};
use crate::plan::cost::constants::*;
use crate::plan::cost::{Contraction, bytes_of, overlap};
use crate::problem::Element;

/// Register tiles are chosen before the chunks, for a call that sums this many pixels, lines or Winograd tiles.
const TYPICAL_PIXELS: usize = 128;
const TYPICAL_LINES: usize = 2;
const TYPICAL_TILES: usize = 48;

impl GradientPlanner<'_> {
    /// A typical call of the direct kernel, whose epilogue loads the earlier sums and adds them.
    pub fn direct_call(&self, product: Product, rows_are_taps: bool) -> Contraction {
        let geometry = self.geometry;
        let extents = [geometry.inputs, geometry.slab_columns(product), geometry.pixels().min(TYPICAL_PIXELS)];
        let mut call = Contraction::new(geometry.input_element, product, extents);
        call.is_padded = false;
        call.epilogue = 2;
        if rows_are_taps {
            let width = geometry.axes[WIDTH];
            call.rows = width.taps;
            call.depth = 1;
            call.window = width.output;
            call.window_steps = [width.dilation, width.stride];
            call.is_contiguous = product == Product::Outer;
            call.outer_taps = (geometry.pixels() / width.output).min(TYPICAL_LINES) as f32;
        }
        call
    }

    /// The size of both images, as far as one tap reads them.
    pub fn image_bytes(&self) -> f32 {
        let Geometry { groups, inputs, outputs, .. } = *self.geometry;
        self.geometry.pixels() as f32 * (groups * self.pixel_bytes(inputs, outputs)) as f32
    }

    /// The size of so many channels of the source and of the output's gradient.
    pub fn pixel_bytes(&self, inputs: usize, outputs: usize) -> usize {
        inputs * self.geometry.input_element.bytes() + outputs * self.geometry.output_element.bytes()
    }

    /// Summing all pixels tap by tap.
    pub fn direct_cycles(&self, choice: &DirectChoice, block: PerFilterAxis<usize>) -> f32 {
        let GradientPlanner { geometry, machine, .. } = *self;
        let DirectChoice { tile, rows_are_taps, chunk } = *choice;
        let call = self.direct_call(tile.product, rows_are_taps);
        let taps: f32 = geometry.axes.iter().map(|axis| axis.mean_taps()).product();
        let row_steps = geometry.pixels() as f32 * taps * (geometry.slabs(tile.product) * geometry.inputs) as f32;
        let calls = row_steps / (call.rows * call.depth * call.window) as f32 / call.outer_taps;

        // Where the rows are taps, each input reads the output's gradient again, from among a chunk of both images.
        let reread_bytes = bytes_of(geometry.output_element, (call.window * call.columns) as f32 * call.outer_taps);
        let chunk_bytes = chunk.iter().product::<usize>() * self.pixel_bytes(block[COLUMNS], block[COLUMNS]);
        let rereading = if rows_are_taps { machine.stream(reread_bytes, chunk_bytes as f32) } else { 0.0 };
        let one_call = overlap(machine.contract(&call, &tile), rereading) + (TAP_CLIPPING_CYCLES + CALL_CYCLES);
        let reading = machine.stream(self.image_bytes(), self.image_bytes());
        overlap(calls * one_call, reading) + geometry.split_lines(machine, tile.product)
    }

    /// A typical product of one point of both images.
    pub fn point_product(&self) -> Contraction {
        Contraction::new(Element::F32, Product::Outer, [self.geometry.inputs, self.geometry.outputs, TYPICAL_TILES])
    }

    /// Multiplying one point of one Winograd tile of one group, in whole register tiles.
    pub fn point_cycles(&self, tile: &Tile) -> f32 {
        let block_inputs = self.geometry.inputs.min(AMPLE_CHANNELS);
        let rows = block_inputs.next_multiple_of(tile.rows);
        let columns = self.geometry.outputs.next_multiple_of(tile.columns);
        let block = self.machine.contract(&Contraction { rows, columns, ..self.point_product() }, tile);
        block * self.geometry.inputs as f32 / (block_inputs * TYPICAL_TILES) as f32
    }

    /// Summing all pixels in Winograd's points, `chunk` tiles at a time, given the [`Self::point_cycles`].
    pub fn winograd_cycles(
        &self,
        candidate: &Candidate,
        chunk: usize,
        block: PerFilterAxis<usize>,
        lanes: usize,
        point_cycles: f32,
    ) -> f32 {
        let Geometry { groups, inputs, outputs, .. } = *self.geometry;
        let [input_vectors, output_vectors] = [inputs, outputs].map(|channels| channels.div_ceil(lanes) as f32);
        // Each block transforms its channels of both images for itself.
        let transform = transform_cycles(self.machine, candidate, lanes);
        let source = input_vectors * transform.input * outputs.div_ceil(block[COLUMNS]) as f32;
        let gradient = output_vectors * transform.output * inputs.div_ceil(block[INPUTS]) as f32;
        let one_vector_back = candidate.points * BACK_TRANSFORM_POINT_CYCLES + CALL_CYCLES;

        let multiplying = candidate.points * point_cycles;
        let reading = GRADIENT_READING_FACTOR * (source + gradient);
        let transforming_back = inputs as f32 * output_vectors * one_vector_back / chunk as f32;
        groups as f32 * candidate.tiles * (multiplying + reading + GRADIENT_TILE_CYCLES + transforming_back)
    }

    /// What each slice adds.
    pub fn slice_cycles(&self) -> f32 {
        SLICE_COPIES * self.machine.copy(self.geometry.weights() as f32, false)
    }

    /// The whole weight gradient.
    pub fn cycles(&self, choice: &Choice) -> f32 {
        let writing = self.machine.copy(self.geometry.weights() as f32, true);
        choice.summing_cycles + choice.slices as f32 * self.slice_cycles() + writing
    }
}
