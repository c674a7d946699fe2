//! Running on [`ndarray`] arrays and views where they lie. Needs the `ndarray` feature.
//!
//! A descriptor's `with_views` takes the strides of some views, and the plan's `run_views` runs on any that have the
//! same shapes and strides. A view's axes are the tensor's logical ones, and leading axes of extent 1 may be left out.
//! It may be permuted, sliced or, if it is read, broadcast. What lies between its elements is never written and has no
//! effect, so other views may use that at the same time. A stride may not be negative.
//!
//! ```
//! use kernelsmith::{Conv, Scratch, Threads};
//! use ndarray::{Array4, s};
//!
//! // An NHWC image, convolved into eight of the channels of an NCHW array.
//! let (image, filter) = (Array4::<f32>::ones((1, 6, 6, 3)), Array4::<f32>::ones((8, 3, 3, 3)));
//! let mut features = Array4::<f32>::zeros((1, 16, 4, 4));
//! let (input, mut output) = (image.view().permuted_axes([0, 3, 1, 2]), features.slice_mut(s![.., ..;2, .., ..]));
//!
//! let plan = Conv::new(1, 3, 8, &[6, 6], &[3, 3]).with_views(&input, &filter, &output)?.plan()?;
//! let (weights, threads) = (plan.pack_view(&filter)?, Threads::default());
//! let mut scratch = Scratch::new(plan.scratch_bytes(threads.count()));
//! plan.run_views(&input, &weights, &[], &mut output, &mut scratch, &threads)?;
//! assert_eq!([features[[0, 0, 0, 0]].round(), features[[0, 1, 0, 0]]], [27.0, 0.0]);
//! # Ok::<(), kernelsmith::Error>(())
//! ```

use arrayvec::ArrayVec;
use ndarray::{ArrayRef, ArrayView4, Dimension};

use crate::operations::ordinary::MAX_RANK;
use crate::plan::{Address, PackedWeights, Plan, RawAddress, Weighted};
use crate::problem::{Element, Error, Layout, Result, Scalar, Tensor};
use crate::runtime::Threads;

/// Attention's mask as a view, whose axes are batch, head, query and key.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum MaskView<'a> {
    /// For [`MaskKind::Additive`](crate::MaskKind::Additive).
    Additive(ArrayView4<'a, f32>),
    /// For [`MaskKind::Boolean`](crate::MaskKind::Boolean).
    Boolean(ArrayView4<'a, bool>),
}

type Axes = ArrayVec<usize, MAX_RANK>;

/// A view along the axes of the tensor that it is given for. It never becomes a slice, which would claim its gaps too.
pub(crate) struct Given<'t> {
    tensor: &'t Tensor,
    /// The shape that the view must have.
    needed: Axes,
    shape: Axes,
    strides: Axes,
    start: Address,
}

impl<'t> Given<'t> {
    pub fn new<T: Scalar>(tensor: &'t Tensor, view: &ArrayRef<T, impl Dimension>) -> Result<Given<'t>> {
        tensor.check_element(T::ELEMENT)?;
        let needed: Axes = tensor.shape().iter().copied().collect();
        let Some(missing) = needed.len().checked_sub(view.ndim()) else {
            return Err(unlike(tensor, "shape", view.shape(), &needed));
        };
        // No step is taken along an axis of extent 1, or in an empty view.
        let is_backwards = |axis: usize| view.strides()[axis] < 0 && view.shape()[axis] > 1 && !view.is_empty();
        if let Some(axis) = (0..view.ndim()).find(|&axis| is_backwards(axis)) {
            return Err(Error::View { tensor: tensor.name(), reason: format!("a negative stride on axis {axis}") });
        }
        let shape = std::iter::repeat_n(1, missing).chain(view.shape().iter().copied()).collect();
        let strides = view.strides().iter().map(|stride| stride.unsigned_abs());
        let strides = std::iter::repeat_n(0, missing).chain(strides).collect();
        Ok(Given { tensor, needed, shape, strides, start: RawAddress::of(view.as_ptr()).holding(T::ELEMENT) })
    }

    /// Like [`new`](Self::new), for a view that will be written.
    pub fn new_mut(tensor: &'t Tensor, view: &mut ArrayRef<f32, impl Dimension>) -> Result<Given<'t>> {
        let start = RawAddress::of(view.as_mut_ptr()).holding(Element::F32);
        Ok(Given { start, ..Given::new(tensor, view)? })
    }

    pub fn extent(&self, axis: usize) -> usize {
        self.shape[axis]
    }

    /// The same view, for only the part of the tensor before index `end` of `axis`.
    pub fn up_to(mut self, axis: usize, end: usize) -> Given<'t> {
        self.needed[axis] = self.needed[axis].min(end);
        self
    }

    /// The view's strides, if it has the tensor's shape.
    pub fn layout(&self) -> Result<Layout> {
        self.check_shape().map(|()| Layout::Strided(self.strides.to_vec()))
    }

    /// Where the view starts, if each of the tensor's elements is the view's at the same index.
    pub fn address(&self) -> Result<Address> {
        self.check_shape()?;
        let planned = self.tensor.strides();
        let agrees = |axis: usize| self.shape[axis] == 1 || self.strides[axis] == planned[axis];
        if self.shape.contains(&0) || (0..planned.len()).all(agrees) {
            Ok(self.start)
        } else {
            Err(unlike(self.tensor, "strides", &self.strides, planned))
        }
    }

    fn check_shape(&self) -> Result<()> {
        if self.shape == self.needed { Ok(()) } else { Err(unlike(self.tensor, "shape", &self.shape, &self.needed)) }
    }
}

fn unlike(tensor: &Tensor, what: &str, given: &[usize], needed: &[usize]) -> Error {
    Error::View { tensor: tensor.name(), reason: format!("the {what} {given:?}, but the plan needs {needed:?}") }
}

impl Plan<Weighted> {
    pub(crate) fn pack_view(&self, plain: &ArrayRef<f32, impl Dimension>) -> Result<PackedWeights> {
        let plain = Given::new(&self.signature().weights, plain)?.address()?;
        // SAFETY: the view holds the tensor, and is borrowed.
        unsafe { self.pack_new(plain) }
    }

    pub(crate) fn run_packed_views(
        &self,
        input: &ArrayRef<f32, impl Dimension>,
        weights: &PackedWeights,
        operands: &[&[f32]],
        output: &mut ArrayRef<f32, impl Dimension>,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let signature = self.signature();
        let inputs = [Given::new(&signature.input, input)?.address()?, signature.check_weights(weights.into())?];
        let output = Given::new_mut(&signature.output, output)?.address()?;
        // SAFETY: each view holds its tensor, and the borrows keep the output's elements apart from the rest.
        unsafe { self.run_at(inputs, operands, output, scratch, threads) }
    }
}
