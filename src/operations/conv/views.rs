//! Convolution on `ndarray`'s views.

use ndarray::{ArrayRef, Dimension};

use super::{Conv, ConvPlan};
use crate::operations::views::Given;
use crate::plan::PackedWeights;
use crate::problem::Result;
use crate::runtime::Threads;

impl Conv {
    /// Takes all three layouts from [views](crate::views), which must have the shapes that are described so far.
    pub fn with_views(
        self,
        input: &ArrayRef<f32, impl Dimension>,
        filter: &ArrayRef<f32, impl Dimension>,
        output: &ArrayRef<f32, impl Dimension>,
    ) -> Result<Conv> {
        let checked = self.check()?;
        Ok(self
            .input_layout(Given::new(&checked.source, input)?.layout()?)
            .filter_layout(Given::new(&checked.filter, filter)?.layout()?)
            .output_layout(Given::new(&checked.destination, output)?.layout()?))
    }
}

impl ConvPlan {
    /// Like [`pack_weights`](Self::pack_weights), from a [view](crate::views).
    pub fn pack_view(&self, filter: &ArrayRef<f32, impl Dimension>) -> Result<PackedWeights> {
        self.0.pack_view(filter)
    }

    /// Like [`run_with`](Self::run_with), on [views](crate::views).
    pub fn run_views(
        &self,
        input: &ArrayRef<f32, impl Dimension>,
        weights: &PackedWeights,
        operands: &[&[f32]],
        output: &mut ArrayRef<f32, impl Dimension>,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.0.run_packed_views(input, weights, operands, output, scratch, threads)
    }
}
