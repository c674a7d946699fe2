//! Packed weights and their format.

use std::fmt;
use std::sync::Arc;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::transform::Transform;
use kernelsmith_codegen::winograd::{AxisTile, Stage};
use kernelsmith_isa::MAX_LANES;

use crate::plan::{Address, RawAddress, ScratchLayout};
use crate::problem::{Element, Error, Result};
use crate::runtime::memory::AlignedMemory;

/// The most batch axes of a matrix product.
pub(crate) const MAX_BATCH_AXES: usize = 6;

/// The order of packed weights, which is the order in which kernels read them:
/// `[slab][panel][tap][input][column of the panel]`, with zeros past the last column.
///
/// For Winograd, the same array with points in place of taps comes first. The taps follow, for the tiles that are
/// computed directly. Both then have the last spatial axis outermost.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Format {
    pub element: Element,
    /// The extents of an array of separate matrices: a convolution's groups, or B's batch.
    pub slabs: ArrayVec<usize, MAX_BATCH_AXES>,
    /// Columns in a slab.
    pub columns: usize,
    /// Columns in a panel.
    pub width: usize,
    pub taps: [usize; 3],
    pub inputs: usize,
    pub winograd: Option<[AxisTile; 3]>,
}

impl Format {
    pub fn panels(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    /// Panels in all slabs.
    pub fn all_panels(&self) -> usize {
        self.slabs.iter().product::<usize>() * self.panels()
    }

    /// The elements of one tap or point in one panel.
    pub fn plane(&self) -> usize {
        self.inputs * self.width
    }

    /// The stride of each spatial axis of the taps.
    pub fn tap_strides(&self) -> [usize; 3] {
        let [depth, height, width] = self.taps;
        let plane = self.plane();
        if self.winograd.is_some() {
            [plane, depth * plane, depth * height * plane]
        } else {
            [height * width * plane, width * plane, plane]
        }
    }

    /// The elements of one panel's taps.
    pub fn tap_panel(&self) -> usize {
        self.taps.iter().product::<usize>() * self.plane()
    }

    /// The elements of one panel's points.
    pub fn point_panel(&self) -> usize {
        self.winograd.map_or(0, |axes| axes.iter().map(|axis| axis.points()).product::<usize>() * self.plane())
    }

    /// The kernel that turns taps into points, in vectors of at most `lanes`.
    pub fn filter_transform(&self, lanes: usize) -> Option<Transform> {
        let lanes = lanes.min(1 << self.width.trailing_zeros());
        let axes = self.winograd?.into_iter().rev().collect();
        Some(Transform { element: self.element, lanes, stage: Stage::Filter, axes, tail: 0 })
    }

    /// The scratch that one worker needs to pack this format.
    pub fn work_elements(&self) -> usize {
        self.filter_transform(MAX_LANES).map_or(0, |transform| transform.work_elements())
    }

    /// Where the taps start.
    pub fn first_tap(&self) -> usize {
        self.all_panels().saturating_mul(self.point_panel())
    }

    /// The size of the whole in cache lines' worth, with room to read a vector from the last element.
    fn elements(&self) -> usize {
        self.first_tap().saturating_add((self.all_panels() * self.tap_panel()).next_multiple_of(MAX_LANES) + MAX_LANES)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Format { element, slabs, columns, width, taps, inputs, winograd } = self;
        write!(
            f,
            "packed as {element}, {slabs:?} x {columns} outputs in panels of {width}, {inputs} inputs, {taps:?} taps"
        )?;
        winograd.map_or(Ok(()), |[depth, height, width]| write!(f, ", for Winograd {depth} {height} {width}"))
    }
}

/// Shared, so that a plan knows the weights that it packed by comparing one address.
type Formats = Arc<Vec<(Format, [usize; 3])>>;

/// All that one plan's packed weights hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    /// Each format with its copies along each spatial axis. Only a transposed convolution has more than one of either.
    pub formats: Formats,
    /// For a transposed convolution, how far apart the taps of one phase are.
    pub periods: Option<[usize; 3]>,
}

impl Packing {
    pub fn single(format: Format) -> Packing {
        Packing { formats: vec![(format, [1; 3])].into(), periods: None }
    }

    /// The error for weights that are packed as `given`, or plain.
    pub fn mismatch(given: Option<&Packing>, needed: impl Into<String>) -> Error {
        Error::WeightsFormat { given: given.map_or("plain".into(), Packing::to_string), needed: needed.into() }
    }

    /// Fails if there are packed weights, and they are not like this.
    pub fn check_is(&self, packed: Option<&Packing>) -> Result<()> {
        if packed.is_none_or(|packed| packed == self) {
            Ok(())
        } else {
            Err(Packing::mismatch(packed, self.to_string()))
        }
    }

    pub fn first(&self) -> &Format {
        &self.formats[0].0
    }

    /// Where one copy of one format starts.
    pub fn start(&self, format: usize, [d, h, w]: [usize; 3]) -> usize {
        let (own, [_, height, width]) = &self.formats[format];
        Packing::size(&self.formats[..format]) + ((d * height + h) * width + w) * own.elements()
    }

    pub fn elements(&self) -> usize {
        Packing::size(&self.formats)
    }

    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.first().element.bytes())
    }

    /// The scratch that one worker needs to pack it.
    pub fn work_bytes(&self) -> usize {
        let mut scratch = ScratchLayout::default();
        scratch.reserve(Element::F32, self.formats.iter().map(|(format, _)| format.work_elements()).max().unwrap_or(0));
        scratch.bytes()
    }

    fn size(formats: &[(Format, [usize; 3])]) -> usize {
        let size = |(format, copies): &(Format, [usize; 3])| format.elements().saturating_mul(copies.iter().product());
        formats.iter().map(size).fold(0, usize::saturating_add)
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first().fmt(f)?;
        self.periods.map_or(Ok(()), |periods| write!(f, ", transposed with period {periods:?}"))
    }
}

/// Weights in the order that a plan reads them. Share them between threads by reference.
///
/// They know their format. Any plan with that format accepts them, and `plan_for` makes one for another image size.
#[derive(derive_more::Debug)]
#[debug("PackedWeights({packing})")]
pub struct PackedWeights {
    packing: Packing,
    memory: AlignedMemory,
}

impl PackedWeights {
    pub(super) fn zeroed(packing: &Packing) -> Result<PackedWeights> {
        Ok(PackedWeights {
            packing: packing.clone(),
            memory: AlignedMemory::zeroed(packing.bytes(), "packed weights")?,
        })
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.memory.len()
    }

    pub(crate) fn packing(&self) -> &Packing {
        &self.packing
    }

    #[inline]
    pub(super) fn address(&self) -> Address {
        RawAddress::of(self.memory.as_ptr()).holding(self.packing.first().element)
    }

    pub(super) fn address_mut(&mut self) -> Address {
        RawAddress::of(self.memory.as_mut_ptr()).holding(self.packing.first().element)
    }
}
