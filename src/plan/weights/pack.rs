//! Packs weights with generated kernels.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::map::Map;
use kernelsmith_codegen::generators::transform::{MAX_CHANNELS, argument};

use super::{Format, MAX_BATCH_AXES, Packing};
use crate::plan::cost::{Machine, even_block};
use crate::plan::{Address, Call, KernelId, KernelList, Outline, Program, RawAddress, piece, unravel};
use crate::problem::{Algorithm, merge_axes};

/// Where the plain weights are, along the axes of a [`Format`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FilterStrides {
    pub start: usize,
    /// From one copy of the format to the next, along each spatial axis.
    pub copies: [usize; 3],
    pub slabs: ArrayVec<usize, MAX_BATCH_AXES>,
    pub taps: [usize; 3],
    /// The last tap is packed first.
    pub is_reversed: bool,
    pub input: usize,
    pub column: usize,
    /// The columns in each group and the stride of the groups, in case a slab's columns span groups.
    pub groups: Option<(usize, usize)>,
}

impl FilterStrides {
    /// Those of plain matrices.
    pub fn new(slabs: &[usize], input: usize, column: usize) -> FilterStrides {
        FilterStrides { slabs: slabs.iter().copied().collect(), input, column, ..FilterStrides::default() }
    }
}

/// About how many weights one unit of work packs.
const UNIT_ELEMENTS: usize = 1 << 14;

/// The program that packs its input into its destination.
#[derive(Debug)]
pub(super) struct Packer {
    packing: Packing,
    parts: Vec<Part>,
    cycles: f32,
}

/// Packs all copies of one format.
#[derive(Debug)]
struct Part {
    strides: FilterStrides,
    /// The inputs in one unit.
    inputs: usize,
    /// Copies some inputs of one panel.
    copy: KernelId,
    /// Turns their taps into points.
    transform: Option<KernelId>,
}

impl Packer {
    pub fn new(packing: &Packing, sources: &[FilterStrides], machine: &Machine, list: &mut KernelList) -> Packer {
        let parts = packing
            .formats
            .iter()
            .zip(sources)
            .map(|((format, _), strides)| Part::new(format, strides.clone(), machine, list));
        Packer {
            packing: packing.clone(),
            parts: parts.collect(),
            cycles: machine.copy(packing.elements() as f32, true),
        }
    }
}

impl Part {
    fn new(format: &Format, mut strides: FilterStrides, machine: &Machine, list: &mut KernelList) -> Part {
        strides.groups =
            strides.groups.filter(|&(columns, stride)| columns < format.columns && stride != columns * strides.column);
        let (run, group) = strides.groups.unwrap_or((0, 0));
        let mut extents = format.taps.to_vec();
        let mut from = [&strides.taps[..], &[strides.input, group, strides.column]].concat();
        let mut to = [&format.tap_strides()[..], &[format.width, run, 1]].concat();
        merge_axes(0..3, &mut extents, &mut [&mut from, &mut to]);
        // Reversing is left to the writes, so that the reads stay contiguous.
        to.iter_mut().take(if strides.is_reversed { 3 } else { 0 }).for_each(|stride| *stride = stride.wrapping_neg());
        let columns = if run > 0 { [None, Some(run)] } else { [Some(1), Map::up_to(format.width)] };
        let extents = extents.into_iter().map(Some).chain([Map::up_to(format.inputs)]).chain(columns).collect();
        Part {
            inputs: even_block(
                format.inputs,
                UNIT_ELEMENTS / (format.taps.iter().product::<usize>() * format.width),
                MAX_CHANNELS / 2,
            ),
            copy: list.add(Map { element: format.element, ..Map::copy(extents, to, from) }),
            transform: format.filter_transform(machine.capabilities.lanes).map(|transform| list.add(transform)),
            strides,
        }
    }

    /// `plain` and `packed` are the addresses of one copy.
    unsafe fn pack(
        &self,
        (call, work): (&Call, RawAddress),
        format: &Format,
        [plain, packed]: [Address; 2],
        panel: usize,
        inputs: Range<usize>,
    ) {
        let mut slab = panel / format.panels();
        let first = panel % format.panels() * format.width;
        let mut from = plain.plus(inputs.start * self.strides.input);
        for (extent, stride) in format.slabs.iter().zip(&self.strides.slabs).rev() {
            (from, slab) = (from.plus(slab % extent * stride), slab / extent);
        }
        let (run, stride) = self.strides.groups.unwrap_or((1, self.strides.column));
        let runs = format.width.min(format.columns - first) / run;
        let taps = packed.plus(format.first_tap() + panel * format.tap_panel());
        let first_written = inputs.start * format.width
            + if self.strides.is_reversed { format.tap_panel() - format.plane() } else { 0 };
        // SAFETY: these inputs and columns are inside the plain weights. The map fixes the extents of the taps.
        unsafe {
            call.kernel(self.copy)
                .map(&[0, 0, 0, inputs.len(), runs, runs], [taps.plus(first_written), from.plus(first / run * stride)])
        };

        let Some(transform) = self.transform else { return };
        let mut arguments = [0; argument::COUNT];
        arguments[argument::WORK] = work.0;
        arguments[argument::FROM_SLOTS] = packed.bytes(format.plane());
        arguments[argument::TO_SLOTS] = packed.bytes(format.plane());
        let end = inputs.end * format.width;
        for start in (inputs.start * format.width..end).step_by(MAX_CHANNELS) {
            arguments[argument::CHANNELS] = MAX_CHANNELS.min(end - start);
            arguments[argument::FROM] = taps.plus(start).word();
            arguments[argument::TO] = packed.plus(panel * format.point_panel() + start).word();
            // SAFETY: a row is a whole number of the transform's vectors, and the panel has a plane a tap and a point.
            unsafe { call.kernel(transform).call(&arguments) };
        }
    }
}

impl Program for Packer {
    fn slot_bytes(&self) -> usize {
        self.packing.work_bytes()
    }

    fn cycles(&self) -> f32 {
        self.cycles
    }

    fn outline(&self, workers: usize) -> Outline {
        Outline::of_units(
            Algorithm::Direct,
            Vec::new(),
            self.packing.elements().div_ceil(UNIT_ELEMENTS),
            workers,
            self.cycles,
        )
    }

    unsafe fn run(&self, call: &Call) {
        for (index, (part, (format, copies))) in self.parts.iter().zip(self.packing.formats.iter()).enumerate() {
            let grid = [copies[0], copies[1], copies[2], format.all_panels(), format.inputs.div_ceil(part.inputs)];
            call.for_each_range(grid.iter().product(), |slot, units| {
                for [d, h, w, panel, block] in units.map(|unit| unravel(unit, grid)) {
                    let plain = call.input().plus(part.strides.start).at(&[d, h, w], &part.strides.copies);
                    let packed = call.tensors.sink[0].plus(self.packing.start(index, [d, h, w]));
                    let inputs = piece(block, part.inputs, format.inputs);
                    // SAFETY: the input has the part's strides, the destination the packing's size, and units are disjoint.
                    unsafe { part.pack((call, call.slot(slot)), format, [plain, packed], panel, inputs) };
                }
            });
        }
    }
}
