//! The direct path: one Winograd tile computed tap by tap, so that each output depends on its own window alone.
//!
//! Its sums take the tile's place in M, which Winograd's products do not need: `[output][column]`.
//!
//! One contraction adds a box of taps to a box of the tile's outputs. Padding is never read: near a border the taps
//! fall into several boxes, each with the outputs for which all of its taps are inside the image.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::contract::{
    AStrides, BStrides, Batch, Contract, Product, TapStrides, Tile, Window, argument,
};
use kernelsmith_codegen::generators::transform::MAX_CHANNELS;
use kernelsmith_codegen::winograd::AxisTile;

use super::reader::Reader;
use super::search::MAX_AXIS_POINTS;
use crate::plan::cost::{Contraction, Machine, cheapest, gcd};
use crate::plan::{Address, Call, ContractArguments, Format, KernelId, KernelList, for_each_index};
use crate::problem::Sink;

/// The kernel has code for so few input channels. It takes more in a loop, in pairs if they are even.
const MAX_DEPTH: usize = 4;
/// The kernel's loops over taps and inputs. More would spill scalars, and take several times as long to generate.
const MAX_LOOPS: usize = 2;
/// About how many products one call adds to a sum: few enough for their weights to stay near while the tiles pass.
const CALL_TERMS: usize = 256;

#[derive(Debug)]
pub(super) struct DirectPath {
    kernel: KernelId,
    tile: Tile,
    depth: usize,
    /// The most input channels in one [`TilePart`].
    pub part_inputs: usize,
    axes: [AxisTile; 3],
    /// The axes of the kernel's rows and of its items, and the one that is left to this driver.
    order: [usize; 3],
    /// The axes that the kernel loops over the taps of, outermost first.
    tap_axes: ArrayVec<usize, MAX_LOOPS>,
    /// Along each axis, the strides of the tile's slots, of the taps and of the sums.
    slot_strides: [usize; 3],
    tap_strides: [usize; 3],
    sum_strides: [usize; 3],
}

/// Some inputs and some columns of one tile.
pub(super) struct TilePart {
    /// The outputs and the slots that are inside their images, along each axis.
    pub outputs: [usize; 3],
    pub inside: [Range<usize>; 3],
    pub inputs: usize,
    pub columns: usize,
}

/// Along one axis, some taps and the outputs for which they are all inside the image.
struct TapSpan {
    taps: Range<usize>,
    outputs: Range<usize>,
}

type TapSpans = ArrayVec<TapSpan, MAX_AXIS_POINTS>;

impl DirectPath {
    pub fn new(machine: &Machine, reader: &Reader, format: &Format, lanes: usize, list: &mut KernelList) -> DirectPath {
        let axes = reader.tiling.axes;
        let mut order = [2, 1, 0];
        order.sort_by_key(|&axis| std::cmp::Reverse(axes[axis].outputs));
        let [row_axis, item_axis, _] = order;
        let tile = register_tile(machine, format, lanes, axes[row_axis].outputs);
        let depth = if format.inputs <= MAX_DEPTH { format.inputs } else { gcd(format.inputs, 2) };

        let slot_strides = reader.slot_strides;
        let tap_strides = format.tap_strides();
        let sum_strides = reader.tiling.output_strides(format.width);
        let next_output = |axis: usize| slot_strides[axis].wrapping_mul(axes[axis].stride);
        let tap_loops = MAX_LOOPS - usize::from(depth < format.inputs);
        let tap_axes: ArrayVec<usize, MAX_LOOPS> =
            order.into_iter().filter(|&axis| axes[axis].taps > 1).take(tap_loops).collect();
        let over_taps = tap_axes.iter().map(|&axis| TapStrides { a: slot_strides[axis], b: tap_strides[axis] });
        let over_inputs = (depth < format.inputs).then_some(TapStrides { a: depth, b: depth * format.width });

        let a = AStrides { row: next_output(row_axis), depth: 1, panel: 0 };
        let b = BStrides { depth: format.width, column: 1, panel: tile.columns, padded: true };
        let c_row = sum_strides[row_axis];
        let c_item = sum_strides[item_axis];
        let call_taps: usize = tap_axes.iter().map(|&axis| axes[axis].taps).product();
        let part_inputs = reader.most_fetched().min((CALL_TERMS / call_taps / MAX_CHANNELS).max(1) * MAX_CHANNELS);
        let contract = Contract {
            tap_loops: over_taps.chain(over_inputs).collect(),
            most_taps: call_taps * format.inputs.min(part_inputs) / depth,
            batch: Some(Batch { items: 1, strides: [next_output(item_axis), 0, c_item, c_item].into_iter().collect() }),
            any_rows: true,
            epilogue: Sink::accumulating(vec![c_row, 1], true).epilogue(0),
            ..Contract::new(tile, [tile.rows, format.width, depth], a, b, c_row)
        };
        let kernel = list.add(contract);
        DirectPath { kernel, tile, depth, part_inputs, axes, order, tap_axes, slot_strides, tap_strides, sum_strides }
    }

    /// Adds one part's products to the tile's sums.
    ///
    /// # Safety
    /// The addresses are those of the part's first input and column: in slot 0 as the reader fetched it, in the
    /// first tap, and in the first output. The sums are this worker's own.
    pub unsafe fn add(&self, call: &Call, part: &TilePart, slots: Address, taps: Address, sums: Address) {
        let mut spans = [const { TapSpans::new_const() }; 3];
        for (axis, spans) in spans.iter_mut().enumerate() {
            let longest = if self.tap_axes.contains(&axis) { usize::MAX } else { 1 };
            find_spans(self.axes[axis], part.outputs[axis], &part.inside[axis], longest, spans);
        }
        let [row_axis, item_axis, outer_axis] = self.order;
        let mut arguments = ContractArguments::new(0..0, 0..part.columns.div_ceil(self.tile.columns));
        arguments.0[argument::TAPS + self.tap_axes.len()] = part.inputs / self.depth;

        for_each_index(spans.each_ref().map(|spans| 0..spans.len()), |index| {
            let spans = [0, 1, 2].map(|axis| &spans[axis][index[axis]]);
            arguments.set_range(argument::ROWS, spans[row_axis].outputs.clone());
            arguments.set_range(argument::ITEMS, spans[item_axis].outputs.clone());
            for (level, &axis) in self.tap_axes.iter().enumerate() {
                arguments.0[argument::TAPS + level] = spans[axis].taps.len();
            }
            let first_tap = spans.map(|span| span.taps.start);
            arguments.set(argument::B, taps.at(&first_tap, &self.tap_strides));
            for output in spans[outer_axis].outputs.clone() {
                let mut first_slot = first_tap;
                first_slot[outer_axis] += output * self.axes[outer_axis].stride;
                arguments.set(argument::A, slots.at(&first_slot, &self.slot_strides));
                arguments.set_sink([sums.plus(output * self.sum_strides[outer_axis]); 2].into_iter());
                // SAFETY: these taps of these outputs are inside the image. The register tiles end within the panel,
                // which is padded.
                unsafe { call.kernel(self.kernel).call(&arguments.0) };
            }
        });
    }
}

/// The fastest register tile for lines of `rows` outputs, among those whose width divides every piece of a panel.
fn register_tile(machine: &Machine, format: &Format, lanes: usize, rows: usize) -> Tile {
    let piece = if format.width <= MAX_CHANNELS { format.width } else { gcd(format.width, MAX_CHANNELS) };
    let shape = |columns| Tile { product: Product::Outer, lanes, rows: 1, columns, taps: 1 };
    let widths = (lanes..=piece).step_by(lanes).filter(|&columns| piece.is_multiple_of(columns));
    let tiles = widths.filter_map(|columns| {
        let extents = [rows, format.columns.next_multiple_of(columns), MAX_CHANNELS];
        machine.best_height(&Contraction::new(format.element, Product::Outer, extents), shape(columns))
    });
    cheapest(tiles).map_or(shape(lanes), |(tile, _)| tile)
}

/// Splits the taps of one axis into spans of at most `longest`, and wherever the outputs for which they land on a slot
/// that is `inside` change.
fn find_spans(axis: AxisTile, outputs: usize, inside: &Range<usize>, longest: usize, spans: &mut TapSpans) {
    let AxisTile { taps, stride, .. } = axis;
    let window = Window { taps, stride, dilation: 1, before: inside.start as isize, extent: inside.len() };
    for tap in 0..taps {
        let outputs = window.rows_inside(tap, outputs);
        match spans.last_mut() {
            Some(last) if last.outputs == outputs && last.taps.len() < longest => last.taps.end += 1,
            _ => spans.push(TapSpan { taps: tap..tap + 1, outputs }),
        }
    }
    spans.retain(|span| !span.outputs.is_empty());
}
