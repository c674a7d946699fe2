//! Direct convolution: one contraction for each run of like lines of the output, reading the image in place.
//!
//! The kernel's rows run along one axis, where it clips the taps itself. Taps on the other axes are loops whose
//! counts this driver clips. Tensors whose channels are not contiguous pass through scratch, one box at a time.

mod choose;
mod cost;
mod kernels;
mod run;
mod streams;

use std::ops::Range;

use kernelsmith_codegen::generators::contract::{Product, Tile};

pub(super) use self::choose::Lines;
use self::kernels::Kernels;
use super::geometry::{CHANNELS, Geometry};
use super::patch::{Patch, SourceLayout, SourcePatch};
use super::select::Bands;
use crate::plan::cost::{Machine, describe};
use crate::plan::{Call, Format, KernelList, Outline, Piece, Program, ScratchLayout};
use crate::problem::{Algorithm, Element};

const AXES: [&str; 4] = ["batch", "depth", "height", "width"];
/// A longer sum is split along its outermost taps, so that its rounding error stays small.
const MAX_SUM_LENGTH: usize = 1 << 16;

/// What the planner chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Choice {
    pub tile: Tile,
    /// The axis that the tile's rows run along.
    pub row_axis: usize,
    /// The output pixels in one unit of work.
    pub block: [usize; 4],
    /// The panels in one unit of work.
    pub block_panels: usize,
}

#[derive(Debug)]
pub(super) struct Direct {
    geometry: Geometry,
    choice: Choice,
    pub format: Format,
    /// Where the taps start in the packed weights, and the stride of their slabs.
    weights: (usize, usize),
    cycles: f32,
    /// The number of boxes along each axis of the pixels.
    boxes: [usize; 4],
    /// The number of slabs, and of blocks of panels in each.
    weight_blocks: [usize; 2],
    /// The boxes that meet one block of the weights before the next.
    sweep: usize,
    kernels: Kernels,
    staging: Staging,
}

/// What one worker keeps in scratch.
#[derive(Debug)]
struct Staging {
    source: Option<SourcePatch>,
    /// Where the kernel reads the source, staged or not.
    layout: SourceLayout,
    destination: Option<Patch>,
    /// The partial sums and the stride of their rows, where a sum is split.
    partial: Option<(Piece, usize)>,
    bytes: usize,
}

impl Geometry {
    /// Whether the source goes through scratch. A few planes are as quick to broadcast from where they are.
    fn stages_source(&self, product: Product) -> bool {
        !(self.source_is_channels_last()
            || (product == Product::Outer && self.inputs <= 8)
            || (product == Product::Dot && self.inputs == 1))
    }

    /// The input and output channels that `panels` panels of one slab involve.
    fn block_channels(&self, tile: &Tile, panels: usize) -> (usize, usize) {
        let columns = (panels * tile.columns).min(self.slab_columns(tile.product));
        (self.inputs_of(tile.product, &(0..columns)).len(), columns)
    }

    /// The axes other than the rows' that have taps to loop over.
    fn tap_axes(&self, row_axis: usize) -> impl Iterator<Item = usize> {
        (0..CHANNELS).filter(move |&axis| axis != row_axis && !self.axes[axis].is_pointwise())
    }
}

impl Staging {
    fn new(geometry: &Geometry, choice: &Choice, format: &Format, list: &mut KernelList) -> Staging {
        let Choice { tile, row_axis, block, block_panels } = *choice;
        let ((inputs, columns), mut scratch) = (geometry.block_channels(&tile, block_panels), ScratchLayout::default());
        let source = (geometry.stages_source(tile.product))
            .then(|| SourcePatch::new(geometry, (block, inputs), &mut scratch, list));
        let layout = SourcePatch::layout(source.as_ref(), geometry);
        let destination = (!geometry.destination_is_channels_last())
            .then(|| Patch::for_writing((block, columns), &geometry.sink, &mut scratch, list));
        // The same scratch serves for packing.
        scratch.reserve(Element::F32, format.work_elements());
        let is_long = geometry.terms() > MAX_SUM_LENGTH && geometry.tap_axes(row_axis).next().is_some();
        let partial = is_long.then(|| (scratch.reserve(Element::F32, block[row_axis] * columns), columns));
        Staging { source, layout, destination, partial, bytes: scratch.bytes() }
    }
}

impl Direct {
    pub fn new(
        geometry: Geometry,
        machine: &Machine,
        (choice, cycles): (Choice, f32),
        packed: Option<&Format>,
        list: &mut KernelList,
    ) -> Direct {
        let Choice { tile, block, block_panels, .. } = choice;
        let winograd = packed.and_then(|packed| packed.winograd);
        let format = Format { winograd, ..geometry.format(tile.product, tile.packed_width()) };
        let staging = Staging::new(&geometry, &choice, &format, list);
        let boxes = std::array::from_fn(|axis| geometry.axes[axis].output.div_ceil(block[axis]));
        Direct {
            kernels: Kernels::new(&geometry, machine, &choice, (&format, &staging), list),
            weights: (format.first_tap(), format.panels() * format.tap_panel()),
            weight_blocks: [format.slabs[0], format.columns.div_ceil(tile.columns * block_panels)],
            sweep: choose::sweep(&geometry, machine, &choice, boxes.iter().product()),
            geometry,
            choice,
            format,
            cycles,
            boxes,
            staging,
        }
    }
}

impl Bands for Direct {
    fn bands(&self) -> usize {
        self.boxes.iter().product::<usize>().div_ceil(self.sweep)
    }

    unsafe fn run_bands(&self, call: &Call, bands: Range<usize>) {
        let each = self.sweep * self.weight_blocks[0] * self.weight_blocks[1];
        // SAFETY: as the caller promises.
        unsafe { self.run_units(call, call.slot(0), bands.start * each..self.units().min(bands.end * each)) }
    }
}

/// The stride of the packed weights' taps along an axis of the pixels.
fn tap_stride(format: &Format, axis: usize) -> usize {
    axis.checked_sub(1).map_or(0, |spatial| format.tap_strides()[spatial])
}

impl Program for Direct {
    fn slot_bytes(&self) -> usize {
        self.staging.bytes
    }

    fn most_tasks(&self) -> usize {
        self.units()
    }

    fn cycles(&self) -> f32 {
        self.cycles
    }

    fn outline(&self, workers: usize) -> Outline {
        let Choice { tile, row_axis, block, block_panels } = self.choice;
        let units = self.units();
        let choices = vec![
            ("register tile", format!("{}, along the {}", describe(&tile), AXES[row_axis])),
            ("block", format!("{block:?} pixels x {block_panels} panel(s)")),
        ];
        let products = self.geometry.pixels() as f32 * (self.format.all_panels() * self.format.tap_panel()) as f32;
        let work = vec![(self.kernels.tiled, products / tile.lanes as f32)];
        Outline { work, ..Outline::of_units(Algorithm::Direct, choices, units, workers, self.cycles) }
    }

    unsafe fn run(&self, call: &Call) {
        // SAFETY: the units are disjoint parts of the destination, and each worker has its own slot.
        call.for_each_range(self.units(), |slot, units| unsafe { self.run_units(call, call.slot(slot), units) });
    }
}
