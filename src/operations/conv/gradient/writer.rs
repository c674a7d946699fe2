//! Writes a block's sums to the filter's gradient, whatever its layout.

use std::cmp::Reverse;

use kernelsmith_codegen::generators::contract::Product;
use kernelsmith_codegen::generators::map::Map;

use super::blocks::{Block, COLUMNS, INPUTS};
use super::choose::Choice;
use crate::operations::conv::geometry::Geometry;
use crate::plan::{Call, FilterStrides, KernelId, KernelList};
use crate::problem::Sink;

/// Its axes are a block's, with the columns as groups and columns of a group.
#[derive(Debug)]
pub(super) struct Writer {
    /// The filter's gradient, along those axes and then the slabs.
    sink: Sink,
    /// The columns in each group of a slab.
    group_columns: usize,
    /// The axis of the kernel that each axis is folded into.
    folded: [usize; 6],
    kernel: KernelId,
}

/// The columns in each group of a slab, and the stride of the groups.
fn groups(geometry: &Geometry, product: Product, filter: &FilterStrides) -> (usize, usize) {
    if product == Product::Outer { (1, filter.column) } else { (geometry.outputs, filter.slabs[0]) }
}

/// Whether a slab's columns lie side by side in the filter, as a contraction writes them.
pub(super) fn has_contiguous_columns(geometry: &Geometry, product: Product, filter: &FilterStrides) -> bool {
    let (columns, stride) = groups(geometry, product, filter);
    geometry.slab_columns(product) == 1 || (stride == columns && (columns == 1 || filter.column == 1))
}

impl Writer {
    /// `sums` are the strides of a block's sums.
    pub fn new(
        geometry: &Geometry,
        choice: &Choice,
        sums: [usize; 5],
        (filter, accumulates): (&FilterStrides, bool),
        list: &mut KernelList,
    ) -> Writer {
        let (block, tile, taps) = (choice.block, choice.direct.tile, geometry.taps());
        let (group_columns, group) = groups(geometry, tile.product, filter);
        let to = [filter.taps[0], filter.taps[1], filter.taps[2], filter.input, group, filter.column];
        let from = [sums[0], sums[1], sums[2], sums[INPUTS], group_columns, 1];
        let sizes = [block[0], block[1], block[2], block[INPUTS], block[COLUMNS] / group_columns, group_columns];

        // Only an axis that every task takes whole can have another folded into it, and workers may share the panels.
        let most = [block[0], block[1], block[2], block[INPUTS], tile.columns];
        let extents = [taps[0], taps[1], taps[2], geometry.inputs, geometry.slab_columns(tile.product)];
        // A block's columns are rounded up to whole panels, so its size may also exceed the axis.
        let is_whole = |axis: usize| axis == 5 || (most[axis] >= extents[axis] && block[axis] == extents[axis]);
        let mut axes: Vec<usize> = (0..6).filter(|&axis| sizes[axis] > 1).collect();
        axes.sort_by_key(|&axis| Reverse(to[axis]));
        let mut folded = std::array::from_fn(|axis| axis);
        for (&inner, &outer) in axes.iter().rev().zip(axes.iter().rev().skip(1)) {
            if is_whole(inner) && [to, from].iter().all(|strides| strides[outer] == strides[inner] * sizes[inner]) {
                folded[outer] = folded[inner];
            }
        }

        let sink = Sink::accumulating([&to[..], &filter.slabs[..]].concat(), accumulates);
        let open = (0..6).map(|axis| Map::up_to(if folded[axis] == axis { sizes[axis] } else { 1 })).collect();
        let kernel = list.add(sink.with_axes(|strides| strides[..6].to_vec()).map(open, from.to_vec()));
        Writer { sink, group_columns, folded, kernel }
    }

    /// # Safety
    /// The block's sums are complete and have these strides, and no other worker touches its part of the filter.
    pub unsafe fn write(&self, call: &Call, block: &Block, strides: &[usize; 5]) {
        let ([d, h, w, inputs, columns], each) = (block.ranges.clone(), self.group_columns);
        let corner = [d.start, h.start, w.start, inputs.start, columns.start / each, 0, block.slab];
        let mut extents = [1; 6];
        for (axis, extent) in
            self.folded.into_iter().zip([d.len(), h.len(), w.len(), inputs.len(), columns.len() / each, each])
        {
            extents[axis] *= extent;
        }
        // SAFETY: as the caller promises.
        unsafe { call.finish(self.kernel, &extents, block.first(strides), call.sink_at(&self.sink, &corner)) };
    }
}
