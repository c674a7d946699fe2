//! A checked matrix product in one form for all ranks.

use kernelsmith_codegen::generators::contract::Product;

use super::blocking::BlockSize;
use crate::plan::MAX_BATCH_AXES;
use crate::plan::cost::bytes_of;
use crate::problem::{Element, Sink, Tensor, merge_axes};

/// The batch axes come first, padded in front with ones.
pub(super) const ROWS: usize = MAX_BATCH_AXES;
/// The innermost batch axis.
pub(super) const ITEMS: usize = ROWS - 1;
pub(super) const COLUMNS: usize = ROWS + 1;
pub(super) const RANK: usize = COLUMNS + 1;

/// One factor's type and strides.
#[derive(Clone, Copy, Debug)]
pub(super) struct Factor {
    pub element: Element,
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
    pub c_element: Element,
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
    pub fn new(c: &Tensor, depth: usize, a: &Tensor, b: &Tensor, sink: &Sink) -> Shape {
        let factor = |tensor: &Tensor, depth_axis: usize| {
            let mut strides = padded(&tensor.steps(), 0);
            let step = std::mem::take(&mut strides[depth_axis]);
            Factor { element: tensor.element(), strides, depth: if depth > 1 { step } else { 1 } }
        };
        let extents = padded(c.shape(), 1).map(|extent| extent.max(1));
        let sink = sink.with_axes(|strides| padded(strides, 0).to_vec());
        let [a, b] = [factor(a, COLUMNS), factor(b, ROWS)];
        Shape { extents, depth, a, b, c_element: c.element(), sink, is_transposed: false }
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
        Shape { extents: swapped(&self.extents), a, b, sink, is_transposed: !self.is_transposed, ..*self }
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

    /// The number of blocks along the batch, the rows and the columns.
    pub fn grid(&self, block: BlockSize) -> [usize; 3] {
        [self.batch(), self.rows().div_ceil(block.rows), self.columns().div_ceil(block.columns)]
    }

    pub fn a_bytes(&self) -> f32 {
        bytes_of(self.a.element, (self.rows() * self.depth) as f32)
    }

    pub fn b_bytes(&self) -> f32 {
        bytes_of(self.b.element, (self.depth * self.columns()) as f32)
    }

    /// The three matrices of one product of the batch.
    pub fn bytes(&self) -> f32 {
        self.a_bytes() + self.b_bytes() + bytes_of(self.c_element, (self.rows() * self.columns()) as f32)
    }

    /// Whether a plain B is contiguous along the axis that `product` loads vectors from.
    pub fn has_vectors_of_b(&self, product: Product) -> bool {
        if product == Product::Dot { self.b.depth == 1 } else { self.b.strides[COLUMNS] == 1 || self.columns() == 1 }
    }

    pub fn c_has_contiguous_columns(&self) -> bool {
        self.sink.destination()[COLUMNS] <= 1
    }
}
