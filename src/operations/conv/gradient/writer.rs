//! Writes a block's sums to the filter's gradient, whatever its layout.

use std::cmp::Reverse;

use kernelsmith_codegen::generators::contract::Product;
use kernelsmith_codegen::generators::map::Map;

use super::blocks::{COLUMNS, FilterBlock, FilterBlocking, PerFilterAxis};
use crate::operations::conv::patch::corner;
use crate::plan::{Call, KernelId, KernelList};
use crate::problem::Sink;

/// The writer's axes are a block's, with the columns split into groups and, innermost, the columns of one group.
const AXES: usize = 6;

#[derive(Debug)]
pub(super) struct Writer {
    /// The filter's gradient, along those axes and then the slabs.
    sink: Sink,
    /// The columns in each group of a slab.
    group_columns: usize,
    /// The axis of the kernel that each axis is folded into.
    folded: [usize; AXES],
    kernel: KernelId,
}

/// The columns in each group of a slab, and the stride of the groups.
pub(super) fn groups(FilterBlocking { geometry, choice, filter, .. }: &FilterBlocking) -> (usize, usize) {
    if choice.direct.tile.product == Product::Outer { (1, filter.column) } else { (geometry.outputs, filter.slabs[0]) }
}

/// The extents of a block along the writer's axes.
fn grouped([depth, height, width, inputs, columns]: PerFilterAxis<usize>, group_columns: usize) -> [usize; AXES] {
    [depth, height, width, inputs, columns / group_columns, group_columns]
}

impl Writer {
    pub fn new(blocking: &FilterBlocking, list: &mut KernelList) -> Writer {
        let FilterBlocking { choice, filter, .. } = blocking;
        let (group_columns, group_stride) = groups(blocking);
        let to = [&filter.taps[..], &[filter.input, group_stride, filter.column]].concat();
        let from = [&blocking.sum_strides()[..COLUMNS], &[group_columns, 1]].concat();
        let sizes = grouped(choice.block, group_columns);

        // Only an axis that every task takes whole can have another folded into it. Workers may share out the panels.
        let slab = blocking.slab_extents();
        let is_whole = |axis: usize| match axis {
            ..COLUMNS => choice.block[axis] == slab[axis],
            COLUMNS => choice.block[axis] == slab[axis] && slab[axis] <= choice.direct.tile.columns,
            _ => true,
        };
        let mut outside_in: Vec<usize> = (0..AXES).filter(|&axis| sizes[axis] > 1).collect();
        outside_in.sort_by_key(|&axis| Reverse(to[axis]));
        let mut folded = std::array::from_fn(|axis| axis);
        for (&inner, &outer) in outside_in.iter().rev().zip(outside_in.iter().rev().skip(1)) {
            if is_whole(inner) && [&to, &from].iter().all(|strides| strides[outer] == strides[inner] * sizes[inner]) {
                folded[outer] = folded[inner];
            }
        }

        let sink = Sink::accumulating([&to[..], &filter.slabs[..]].concat(), blocking.accumulates);
        let extents = (0..AXES).map(|axis| Map::up_to(if folded[axis] == axis { sizes[axis] } else { 1 })).collect();
        let kernel = list.add(sink.with_axes(|strides| strides[..AXES].to_vec()).map(extents, from));
        Writer { sink, group_columns, folded, kernel }
    }

    /// # Safety
    /// The block's sums are complete and have the planned strides, and no other worker touches its part of the filter.
    pub unsafe fn write(&self, call: &Call, block: &FilterBlock) {
        let [depth, height, width, input, column] = corner(&block.ranges);
        let first = [depth, height, width, input, column / self.group_columns, 0, block.slab];
        let sizes = grouped(block.ranges.each_ref().map(|range| range.len()), self.group_columns);
        let mut extents = [1; AXES];
        self.folded.into_iter().zip(sizes).for_each(|(axis, size)| extents[axis] *= size);
        // SAFETY: as the caller promises.
        unsafe { call.finish(self.kernel, &extents, block.first_sum(), call.sink_at(&self.sink, &first)) };
    }
}
