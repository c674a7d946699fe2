//! Matrix products on `ndarray`'s views.

use ndarray::{ArrayRef, Dimension};

use super::{Gemm, GemmPlan};
use crate::operations::views::Given;
use crate::plan::{PackedWeights, Packing, Weighted};
use crate::problem::Result;
use crate::runtime::Threads;

impl Gemm {
    /// Takes all three tensors' strides from [views](crate::views), which must have the shapes that are described so
    /// far.
    ///
    /// ```
    /// use kernelsmith::{Gemm, Scratch, Threads};
    /// use ndarray::{Array2, array};
    ///
    /// let (a, mut c) = (array![[1.0, 2.0], [3.0, 4.0]], Array2::zeros((2, 2)));
    /// let plan = Gemm::new(2, 2, 2).with_views(&a, &a.t(), &c)?.plan()?;
    /// plan.run_views(&a, &a.t(), &[], &mut c, &mut Scratch::new(plan.scratch_bytes(1)), &Threads::serial())?;
    /// assert_eq!(c, array![[5.0, 11.0], [11.0, 25.0]]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn with_views(
        self,
        a: &ArrayRef<f32, impl Dimension>,
        b: &ArrayRef<f32, impl Dimension>,
        c: &ArrayRef<f32, impl Dimension>,
    ) -> Result<Gemm> {
        let Weighted { input, weights, output, .. } = self.check()?.0;
        let layouts =
            [Given::new(&input, a)?.layout()?, Given::new(&weights, b)?.layout()?, Given::new(&output, c)?.layout()?];
        Ok(Gemm { layouts, ..self })
    }
}

impl GemmPlan {
    /// Like [`pack_weights`](Self::pack_weights), from a [view](crate::views).
    pub fn pack_view(&self, b: &ArrayRef<f32, impl Dimension>) -> Result<PackedWeights> {
        self.0.pack_view(b)
    }

    /// Like [`run_with`](Self::run_with), on [views](crate::views), with a plain B.
    pub fn run_views(
        &self,
        a: &ArrayRef<f32, impl Dimension>,
        b: &ArrayRef<f32, impl Dimension>,
        operands: &[&[f32]],
        c: &mut ArrayRef<f32, impl Dimension>,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        if let Some((packing, _)) = &self.0.signature().packing {
            return Err(Packing::mismatch(None, packing.to_string()));
        }
        let factors = [Given::new(self.a(), a)?.address()?, Given::new(self.b(), b)?.address()?];
        let c = Given::new_mut(self.c(), c)?.address()?;
        // SAFETY: each view holds its tensor, the plan reads B plain, and the borrows keep C's elements apart.
        unsafe { self.0.run_at(factors, operands, c, scratch, threads) }
    }

    /// Like [`run_views`](Self::run_views), if the descriptor said [`packed`](Gemm::packed).
    pub fn run_packed_views(
        &self,
        a: &ArrayRef<f32, impl Dimension>,
        b: &PackedWeights,
        operands: &[&[f32]],
        c: &mut ArrayRef<f32, impl Dimension>,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.0.run_packed_views(a, b, operands, c, scratch, threads)
    }
}
