//! Boxes of pixels in scratch, with contiguous channels, for tensors that are not channels-last.

use std::ops::Range;

use kernelsmith_codegen::generators::map::Map;

use super::geometry::{Axis, CHANNELS, Geometry};
use crate::plan::cost::unaliased_f32;
use crate::plan::{Address, Call, KernelId, KernelList, Piece, RawAddress, ScratchLayout, for_each_index};
use crate::problem::{Element, Sink};

/// A range along the batch, each spatial axis and the channels.
pub(super) type Region = [Range<usize>; 5];

#[derive(Debug)]
pub(super) struct Patch {
    piece: Piece,
    pub strides: [usize; 5],
    /// Copies a region in, or sends it through the post-ops.
    kernel: KernelId,
}

pub(super) fn region([n, d, h, w]: [Range<usize>; 4], channels: Range<usize>) -> Region {
    [n, d, h, w, channels]
}

pub(super) fn corner(region: &Region) -> [usize; 5] {
    region.each_ref().map(|range| range.start)
}

impl Patch {
    /// Room for this many pixels and channels of a tensor with these strides.
    pub fn for_reading(
        size: ([usize; 4], usize),
        source: &[usize],
        scratch: &mut ScratchLayout,
        list: &mut KernelList,
    ) -> Patch {
        Patch::new(size, scratch, |extents, strides| list.add(Map::copy(extents, strides, source.to_vec())))
    }

    /// Room for this many pixels and channels of results.
    pub fn for_writing(
        size: ([usize; 4], usize),
        sink: &Sink,
        scratch: &mut ScratchLayout,
        list: &mut KernelList,
    ) -> Patch {
        Patch::new(size, scratch, |extents, strides| list.add(sink.map(extents, strides)))
    }

    fn new(
        (pixels, channels): ([usize; 4], usize),
        scratch: &mut ScratchLayout,
        kernel: impl FnOnce(Vec<Option<usize>>, Vec<usize>) -> KernelId,
    ) -> Patch {
        let mut strides = [1; 5];
        let mut size = if channels < 32 { channels } else { unaliased_f32(channels) };
        for axis in (0..CHANNELS).rev() {
            (strides[axis], size) = (size, size * pixels[axis]);
        }
        let extents = pixels.into_iter().chain([channels]).map(Map::up_to).collect();
        Patch { piece: scratch.reserve(Element::F32, size), strides, kernel: kernel(extents, strides.to_vec()) }
    }

    /// Where index 0 would be while the patch holds `region`.
    pub fn origin(&self, scratch: RawAddress, region: &Region) -> Address {
        scratch.piece(self.piece).origin(&corner(region), &self.strides)
    }

    /// Copies in `region` of the tensor at `source`.
    ///
    /// # Safety
    /// The region is inside the tensor and fits the patch, and `scratch` is the worker's own.
    pub unsafe fn load(
        &self,
        call: &Call,
        scratch: RawAddress,
        (source, strides): (Address, &[usize]),
        region: &Region,
    ) {
        // SAFETY: as the caller promises.
        unsafe { self.load_to(call, scratch.piece(self.piece), (source, strides), region) }
    }

    /// Like [`load`](Self::load), to any place in the patch that has room for the region.
    unsafe fn load_to(&self, call: &Call, to: Address, (source, strides): (Address, &[usize]), region: &Region) {
        if !region.iter().any(Range::is_empty) {
            let tensors = [to, source.at(&corner(region), strides)];
            // SAFETY: as the caller promises.
            unsafe { call.kernel(self.kernel).map(&region.each_ref().map(Range::len), tensors) };
        }
    }

    /// Sends the patch to `region` of the destination.
    ///
    /// # Safety
    /// The patch holds the region's results, and no other worker touches the region.
    pub unsafe fn finish(&self, call: &Call, scratch: RawAddress, sink: &Sink, region: &Region) {
        let (extents, corner) = (region.each_ref().map(Range::len), corner(region));
        // SAFETY: as the caller promises.
        unsafe { call.finish(self.kernel, &extents, scratch.piece(self.piece), call.sink_at(sink, &corner)) };
    }
}

/// The inputs that a box of outputs reads.
///
/// Where a dilation is longer than the box, each tap reads a strip of its own. The patch holds the strips side by side,
/// without the gaps between them, which could be most of the image:
///
/// ```text
/// image  ..aaa.......bbb.......ccc..        patch  aaabbbccc
/// ```
#[derive(Debug)]
pub(super) struct SourcePatch {
    pub patch: Patch,
    /// For each axis that is held in strips, the distance from one to the next.
    strips: [Option<usize>; 4],
}

impl SourcePatch {
    /// Room for these channels of the inputs of a box of `outputs`.
    pub fn new(
        geometry: &Geometry,
        (outputs, channels): ([usize; 4], usize),
        scratch: &mut ScratchLayout,
        list: &mut KernelList,
    ) -> SourcePatch {
        let pixels: [usize; 4] = std::array::from_fn(|axis| geometry.axes[axis].staged(outputs[axis]));
        let strips = std::array::from_fn(|index| {
            let axis = geometry.axes[index];
            (pixels[index] < axis.span(outputs[index])).then(|| pixels[index] / axis.taps)
        });
        SourcePatch { patch: Patch::for_reading((pixels, channels), &geometry.source, scratch, list), strips }
    }

    /// Where the taps are along each axis, and the strides of the source: in `patch` if there is one, else in the image.
    /// Whether a tap is on padding is still for the geometry to say.
    pub fn layout(patch: Option<&SourcePatch>, geometry: &Geometry) -> SourceLayout {
        let Some(patch) = patch else { return SourceLayout { axes: geometry.axes, strides: geometry.source } };
        let axes = std::array::from_fn(|index| match (geometry.axes[index], patch.strips[index]) {
            (axis, None) => axis,
            (axis, Some(strip)) => Axis { dilation: strip, before: 0, input: isize::MAX as usize, ..axis },
        });
        SourceLayout { axes, strides: patch.patch.strides }
    }

    /// Copies in a `region` of its [layout](Self::layout), from the source whose channel 0 is at `source`.
    ///
    /// # Safety
    /// The region is what a box reads that is no larger than was planned for, and `scratch` is the worker's own.
    pub unsafe fn load(
        &self,
        call: &Call,
        scratch: RawAddress,
        (geometry, source): (&Geometry, Address),
        region: &Region,
    ) {
        let strips: [_; 4] = std::array::from_fn(|axis| 0..self.strips[axis].map_or(1, |_| geometry.axes[axis].taps));
        for_each_index(strips, |taps| {
            let (mut from, mut to) = (region.clone(), corner(region));
            for (index, (axis, strip)) in geometry.axes.iter().zip(self.strips).enumerate() {
                let Some(strip) = strip else { continue };
                let length = region[index].len() - (axis.taps - 1) * strip;
                let start = region[index].start as isize + axis.window().position(0, taps[index]);
                from[index] = axis.clip(start..start + length as isize);
                let on_padding = (-start).max(0) as usize;
                to[index] += taps[index] * strip + on_padding;
            }
            let to = self.patch.origin(scratch, region).at(&to, &self.patch.strides);
            // SAFETY: each strip is clipped to the image, and has its own room in the patch.
            unsafe { self.patch.load_to(call, to, (source, &geometry.source), &from) };
        });
    }
}

/// Where a kernel finds the source.
#[derive(Clone, Copy, Debug)]
pub(super) struct SourceLayout {
    pub axes: [Axis; 4],
    pub strides: [usize; 5],
}

impl SourceLayout {
    /// These channels of what a box of `outputs` reads.
    pub fn region(&self, outputs: &[Range<usize>; 4], channels: Range<usize>) -> Region {
        region(std::array::from_fn(|axis| self.axes[axis].inputs(&outputs[axis])), channels)
    }

    /// The stride from one tap of an axis to the next.
    pub fn tap_stride(&self, axis: usize) -> usize {
        self.strides[axis].wrapping_mul(self.axes[axis].dilation)
    }

    /// The stride from one output's inputs to the next's.
    pub fn output_stride(&self, axis: usize) -> usize {
        self.strides[axis].wrapping_mul(self.axes[axis].stride)
    }

    /// The address that these `taps` of one `output` read, where index 0 would be at `origin`.
    pub fn address(&self, origin: Address, output: [usize; 4], taps: [usize; 4]) -> Address {
        let position: [usize; 4] =
            std::array::from_fn(|axis| self.axes[axis].window().position(output[axis], taps[axis]) as usize);
        origin.at(&position, &self.strides)
    }
}
