//! Boxes of pixels in scratch, with contiguous channels, for tensors that are not channels-last.

use std::ops::Range;

use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::map::Map;

use super::geometry::{Axis, Geometry};
use crate::plan::cost::unaliased;
use crate::plan::{Address, Call, KernelId, KernelList, Piece, RawAddress, ScratchLayout, for_each_index};
use crate::problem::{Element, Sink};

/// Smaller pixels lie side by side, since padding them to whole cache lines would waste too much of each.
const LEAST_PADDED_PIXEL_BYTES: usize = 2 * CACHE_LINE_BYTES;

/// A range along the batch, each spatial axis and the channels.
pub(super) type Region = [Range<usize>; 5];

/// The first index in a box.
pub(super) fn corner<const AXES: usize>(ranges: &[Range<usize>; AXES]) -> [usize; AXES] {
    ranges.each_ref().map(|range| range.start)
}

/// An array in a worker's scratch, which holds one box of a larger tensor at a time.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScratchArray<const AXES: usize> {
    pub piece: Piece,
    pub strides: [usize; AXES],
}

impl<const AXES: usize> ScratchArray<AXES> {
    /// Room for `count` steps along the first axis, which is the outermost.
    pub fn new(element: Element, count: usize, strides: [usize; AXES], scratch: &mut ScratchLayout) -> Self {
        ScratchArray { piece: scratch.reserve(element, count * strides[0]), strides }
    }

    /// Where index 0 of the tensor would be while the array holds the box that starts at `corner`.
    pub fn origin(&self, scratch: RawAddress, corner: [usize; AXES]) -> Address {
        scratch.piece(self.piece).origin(&corner, &self.strides)
    }
}

#[derive(Debug)]
pub(super) struct Patch {
    pub array: ScratchArray<5>,
    /// Copies a region in, or sends it through the post-ops.
    kernel: KernelId,
}

impl Patch {
    /// Room for a region of this `size` of results, on their way to `sink`.
    pub fn for_sink(sink: &Sink, size: [usize; 5], scratch: &mut ScratchLayout, list: &mut KernelList) -> Patch {
        let array = pixel_array(Element::F32, size, scratch);
        Patch { array, kernel: list.add(sink.map(size.map(Map::up_to).to_vec(), array.strides.to_vec())) }
    }

    /// Sends the patch to `region` of the destination.
    ///
    /// # Safety
    /// The patch holds the region's results, and no other worker touches the region.
    pub unsafe fn finish(&self, call: &Call, scratch: RawAddress, sink: &Sink, region: &Region) {
        let extents = region.each_ref().map(Range::len);
        let staged = scratch.piece(self.array.piece);
        // SAFETY: as the caller promises.
        unsafe { call.finish(self.kernel, &extents, staged, call.sink_at(sink, &corner(region))) };
    }
}

fn pixel_array(element: Element, size: [usize; 5], scratch: &mut ScratchLayout) -> ScratchArray<5> {
    let [batch, depth, height, width, channels] = size;
    let is_padded = channels * element.bytes() >= LEAST_PADDED_PIXEL_BYTES;
    let pixel = if is_padded { unaliased(element, channels) } else { channels };
    let line = width * pixel;
    ScratchArray::new(element, batch, [depth * height * line, height * line, line, pixel, 1], scratch)
}

/// Where the taps of each output are in an image.
#[derive(Clone, Copy, Debug)]
pub(super) struct ImageLayout {
    pub element: Element,
    pub axes: [Axis; 4],
    pub strides: [usize; 5],
}

impl ImageLayout {
    pub fn of_source(geometry: &Geometry) -> ImageLayout {
        ImageLayout { element: geometry.input_element, axes: geometry.axes, strides: geometry.source }
    }

    /// These channels of what a box of `outputs` reads.
    pub fn region(&self, outputs: &[Range<usize>; 4], channels: Range<usize>) -> Region {
        let [n, d, h, w] = std::array::from_fn(|axis| self.axes[axis].inputs(&outputs[axis]));
        [n, d, h, w, channels]
    }

    /// The stride from one tap of an axis to the next.
    pub fn tap_stride(&self, axis: usize) -> usize {
        self.strides[axis].wrapping_mul(self.axes[axis].dilation)
    }

    /// The stride from one output's inputs to the next's.
    pub fn output_stride(&self, axis: usize) -> usize {
        self.strides[axis].wrapping_mul(self.axes[axis].stride)
    }

    /// The input pixels that a walk through the image passes for each output, whether it reads them or not.
    pub fn passed_pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.stride).fold(1, usize::saturating_mul)
    }

    /// The address that these `taps` of one `output` read, where index 0 would be at `origin`.
    pub fn address(&self, origin: Address, output: [usize; 4], taps: [usize; 4]) -> Address {
        let position: [usize; 4] =
            std::array::from_fn(|axis| self.axes[axis].window().position(output[axis], taps[axis]) as usize);
        origin.at(&position, &self.strides)
    }
}

/// Brings the inputs of a box of outputs to a kernel: where they are, or *staged* in a patch.
///
/// Where a dilation is longer than the box, each tap reads a strip of its own. The patch holds the strips side by side,
/// without the gaps between them, which could be most of the image:
///
/// ```text
/// image  ..aaa.......bbb.......ccc..        patch  aaabbbccc
/// ```
#[derive(Debug)]
pub(super) struct ImageReader {
    image: ImageLayout,
    /// What the kernel sees. Along an axis in strips, the dilation is their length and nothing is padding, so whether
    /// a tap is inside the image is still for the geometry to say.
    pub layout: ImageLayout,
    pub patch: Option<Patch>,
}

impl ImageReader {
    /// With `staged`, there is a patch for what a region of outputs of that size reads of so many channels.
    pub fn new(
        image: ImageLayout,
        staged: Option<[usize; 5]>,
        scratch: &mut ScratchLayout,
        list: &mut KernelList,
    ) -> ImageReader {
        let mut layout = image;
        let patch = staged.map(|outputs| {
            let mut size = outputs;
            for (index, axis) in image.axes.into_iter().enumerate() {
                size[index] = axis.staged(outputs[index]);
                if size[index] < axis.span(outputs[index]) {
                    let strip = size[index] / axis.taps;
                    layout.axes[index] = Axis { dilation: strip, before: 0, input: isize::MAX as usize, ..axis };
                }
            }
            let array = pixel_array(image.element, size, scratch);
            layout.strides = array.strides;
            let copy = Map::copy(size.map(Map::up_to).to_vec(), array.strides.to_vec(), image.strides.to_vec());
            Patch { array, kernel: list.add(Map { element: image.element, ..copy }) }
        });
        ImageReader { image, layout, patch }
    }

    /// Makes a `region` of the [`layout`](Self::layout) readable, and returns where its index 0 would be.
    ///
    /// # Safety
    /// `image` is the image's index 0, the region's outputs are no more than planned, and `scratch` is the worker's.
    pub unsafe fn fetch(&self, call: &Call, scratch: RawAddress, image: Address, region: &Region) -> Address {
        let Some(patch) = &self.patch else { return image };
        let origin = patch.array.origin(scratch, corner(region));
        let in_strips: [_; 4] = std::array::from_fn(|axis| self.layout.axes[axis] != self.image.axes[axis]);
        let strips = std::array::from_fn(|axis| 0..if in_strips[axis] { self.image.axes[axis].taps } else { 1 });
        for_each_index(strips, |taps: [usize; 4]| {
            let mut from = region.clone();
            let mut to = corner(region);
            for (index, axis) in self.image.axes.iter().enumerate().filter(|(index, _)| in_strips[*index]) {
                let strip = self.layout.axes[index].dilation;
                let length = region[index].len() - (axis.taps - 1) * strip;
                let start = region[index].start as isize + axis.window().position(0, taps[index]);
                from[index] = axis.clip(start..start + length as isize);
                let on_padding = (-start).max(0) as usize;
                to[index] += taps[index] * strip + on_padding;
            }
            if !from.iter().any(Range::is_empty) {
                let tensors = [origin.at(&to, &self.layout.strides), image.at(&corner(&from), &self.image.strides)];
                // SAFETY: each strip is clipped to the image, and has its own room in the patch.
                unsafe { call.kernel(patch.kernel).map(&from.each_ref().map(Range::len), tensors) };
            }
        });
        origin
    }
}
