//! A checked matrix product in one form for all ranks.

use crate::plan::MAX_BATCH_AXES;
use crate::problem::{Sink, Tensor, merge_axes};

/// The batch axes come first, padded in front with ones.
pub(super) const ROWS: usize = MAX_BATCH_AXES;
/// The innermost batch axis.
pub(super) const ITEMS: usize = ROWS - 1;
pub(super) const COLUMNS: usize = ROWS + 1;
pub(super) const RANK: usize = COLUMNS + 1;

/// One factor's strides.
#[derive(Clone, Copy, Debug)]
pub(super) struct Factor {
    /// Along each axis of C. A has zero along the columns, and B along the rows.
    pub strides: [usize; RANK],
    pub depth: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Shape {
    /// Those of C. An empty product, which is never run, has ones in place of zeros.
    pub extents: [usize; RANK],
    pub depth: usize,
    pub a: Factor,
    pub b: Factor,
    pub sink: Sink,
    /// This is the transposed product, so `a` is the caller's B and `b` the caller's A.
    pub is_transposed: bool,
}

pub(super) fn padded(values: &[usize], filler: usize) -> [usize; RANK] {
    let mut all = [filler; RANK];
    all[RANK - values.len()..].copy_from_slice(values);
    all
}

impl Shape {
    pub fn new(c: &Tensor, depth: usize, [a, b]: [&Tensor; 2], sink: &Sink) -> Shape {
        let factor = |tensor: &Tensor, depth_axis: usize| {
            let mut strides = padded(&tensor.steps(), 0);
            let step = std::mem::take(&mut strides[depth_axis]);
            Factor { strides, depth: if depth > 1 { step } else { 1 } }
        };
        let (extents, sink) =
            (padded(c.shape(), 1).map(|extent| extent.max(1)), sink.with_axes(|strides| padded(strides, 0).to_vec()));
        Shape { extents, depth, a: factor(a, COLUMNS), b: factor(b, ROWS), sink, is_transposed: false }
    }

    /// Makes B's batch strides count whole matrices of a dense batch with these extents, as packed weights are.
    pub fn count_slabs(&mut self, extents: &[usize]) {
        self.b.strides[..ROWS].iter_mut().zip(extents).rev().fold(1, |slabs, (stride, &extent)| {
            *stride = if extent > 1 { slabs } else { 0 };
            slabs * extent
        });
    }

    /// `B' A' = C'`, which needs the same numbers multiplied.
    pub fn transposed(&self) -> Shape {
        let swapped = |strides: &[usize]| {
            let mut strides = padded(strides, 0);
            strides.swap(ROWS, COLUMNS);
            strides
        };
        let [a, b] = [self.b, self.a].map(|factor| Factor { strides: swapped(&factor.strides), ..factor });
        let sink = self.sink.with_axes(|strides| swapped(strides).to_vec());
        Shape { extents: swapped(&self.extents), depth: self.depth, a, b, sink, is_transposed: !self.is_transposed }
    }

    /// Folds the batch axes along which B stays the same into the rows, and the others into one, where the strides allow.
    pub fn with_long_rows(mut self) -> Shape {
        let first =
            (0..ROWS).rfind(|&axis| self.extents[axis] > 1 && self.b.strides[axis] != 0).map_or(0, |axis| axis + 1);
        let mut tensors: Vec<&mut [usize]> = self.sink.strides.iter_mut().map(Vec::as_mut_slice).collect();
        tensors.push(&mut self.a.strides);
        merge_axes(first..COLUMNS, &mut self.extents, &mut tensors);
        tensors.push(&mut self.b.strides);
        merge_axes(0..ROWS, &mut self.extents, &mut tensors);
        self
    }

    pub fn rows(&self) -> usize {
        self.extents[ROWS]
    }

    pub fn columns(&self) -> usize {
        self.extents[COLUMNS]
    }

    pub fn batch(&self) -> usize {
        self.extents[..ROWS].iter().product()
    }

    pub fn b_has_contiguous_columns(&self) -> bool {
        self.b.strides[COLUMNS] == 1 || self.columns() == 1
    }

    pub fn c_has_contiguous_columns(&self) -> bool {
        self.sink.destination()[COLUMNS] <= 1
    }
}
