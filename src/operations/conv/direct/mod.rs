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
use self::kernels::LineKernels;
use super::geometry::{CHANNELS, Geometry};
use super::patch::{ImageLayout, ImageReader, Patch, ScratchArray};
use super::select::Bands;
use crate::plan::cost::{Machine, describe};
use crate::plan::{Call, Format, KernelList, Outline, Program, ScratchLayout};
use crate::problem::{Algorithm, Element};

const AXES: [&str; 4] = ["batch", "depth", "height", "width"];
/// A longer sum is split along its outermost taps, so that its rounding error stays small.
const MAX_SUM_TERMS: usize = 1 << 16;
/// Up to this many channels are as quick to broadcast from planes of their own as from a patch.
const MAX_UNSTAGED_INPUTS: usize = 8;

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
    first_tap: usize,
    slab_stride: usize,
    cycles: f32,
    /// The number of boxes along each axis of the pixels.
    boxes: [usize; 4],
    /// The weights fall into slabs, and each slab into this many blocks of panels.
    slabs: usize,
    panel_blocks: usize,
    /// The boxes in a band, which all meet one block of the weights before the next.
    sweep: usize,
    kernels: LineKernels,
    staging: Staging,
}

/// What one worker keeps in scratch.
#[derive(Debug)]
struct Staging {
    source: ImageReader,
    destination: Option<Patch>,
    /// The rows and columns of one line's partial sums, where a sum is split.
    partial: Option<ScratchArray<2>>,
    bytes: usize,
}

impl Geometry {
    /// Whether the source goes through scratch.
    fn stages_source(&self, product: Product) -> bool {
        !(self.source_is_channels_last()
            || (product == Product::Outer && self.inputs <= MAX_UNSTAGED_INPUTS)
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
        let (inputs, columns) = geometry.block_channels(&tile, block_panels);
        let [n, d, h, w] = block;
        let mut scratch = ScratchLayout::default();
        let staged_inputs = geometry.stages_source(tile.product).then_some([n, d, h, w, inputs]);
        let source = ImageReader::new(ImageLayout::of_source(geometry), staged_inputs, &mut scratch, list);
        let destination = (!geometry.destination_is_channels_last())
            .then(|| Patch::for_sink(&geometry.sink, [n, d, h, w, columns], &mut scratch, list));
        // The same scratch serves for packing.
        scratch.reserve(Element::F32, format.work_elements());
        let is_split = geometry.terms() > MAX_SUM_TERMS && geometry.tap_axes(row_axis).next().is_some();
        let partial = is_split.then(|| ScratchArray::new(Element::F32, block[row_axis], [columns, 1], &mut scratch));
        Staging { source, destination, partial, bytes: scratch.bytes() }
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
            kernels: LineKernels::new(&geometry, machine, &choice, &format, &staging, list),
            first_tap: format.first_tap(),
            slab_stride: format.panels() * format.tap_panel(),
            slabs: format.slabs[0],
            panel_blocks: format.columns.div_ceil(tile.columns * block_panels),
            sweep: choose::sweep(&geometry, machine, &choice, boxes.iter().product()),
            geometry,
            choice,
            format,
            cycles,
            boxes,
            staging,
        }
    }

    fn units(&self) -> usize {
        self.boxes.iter().product::<usize>() * self.slabs * self.panel_blocks
    }

    /// The units in a whole band.
    fn band_units(&self) -> usize {
        self.sweep * self.slabs * self.panel_blocks
    }
}

impl Bands for Direct {
    fn bands(&self) -> usize {
        self.boxes.iter().product::<usize>().div_ceil(self.sweep)
    }

    unsafe fn run_bands(&self, call: &Call, bands: Range<usize>) {
        let units = bands.start * self.band_units()..self.units().min(bands.end * self.band_units());
        // SAFETY: as the caller promises.
        unsafe { self.run_units(call, call.slot(0), units) }
    }
}

/// The stride of the packed weights' taps along each axis of the pixels.
fn tap_strides(format: &Format) -> [usize; 4] {
    let [depth, height, width] = format.tap_strides();
    [0, depth, height, width]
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
        let choices = vec![
            ("register tile", format!("{}, along the {}", describe(&tile), AXES[row_axis])),
            ("block", format!("{block:?} pixels x {block_panels} panel(s)")),
        ];
        let products = self.geometry.pixels() as f32 * (self.format.all_panels() * self.format.tap_panel()) as f32;
        let work = vec![(self.kernels.tiled, products / tile.lanes as f32)];
        Outline { work, ..Outline::of_units(Algorithm::Direct, choices, self.units(), workers, self.cycles) }
    }

    unsafe fn run(&self, call: &Call) {
        // SAFETY: the units are disjoint parts of the destination, and each worker has its own slot.
        call.for_each_range(self.units(), |slot, units| unsafe { self.run_units(call, call.slot(slot), units) });
    }
}
