//! Attention on `ndarray`'s views.

use ndarray::{ArrayRef, Dimension};

use super::counts::KeyCounts;
use super::{Attention, AttentionPlan, FEATURE, MaskKind, POSITION, Shape};
use crate::operations::views::{Given, MaskView};
use crate::plan::Address;
use crate::problem::Result;
use crate::runtime::Threads;

impl Attention {
    /// Takes every tensor's strides from [views](crate::views), which must have the shapes that are described so far.
    pub fn with_views(
        mut self,
        q: &ArrayRef<f32, impl Dimension>,
        k: &ArrayRef<f32, impl Dimension>,
        v: &ArrayRef<f32, impl Dimension>,
        mask: Option<MaskView>,
        output: &ArrayRef<f32, impl Dimension>,
    ) -> Result<Attention> {
        let shape = self.check()?;
        let given = [Given::new(&shape.q, q)?, Given::new(&shape.k, k)?, Given::new(&shape.v, v)?];
        let given = given.into_iter().chain([Given::new(&shape.output, output)?]).chain(shape.given_mask(mask)?);
        for (layout, given) in self.layouts.iter_mut().zip(given) {
            *layout = given.layout()?;
        }
        Ok(self)
    }
}

impl AttentionPlan {
    /// Like [`run_with`](Self::run_with), on [views](crate::views).
    ///
    /// To attend to fewer keys than were planned, slice K, V and the mask, unless that broadcasts along the keys.
    #[expect(clippy::too_many_arguments, reason = "those of `run`, and the mask")]
    pub fn run_views(
        &self,
        q: &ArrayRef<f32, impl Dimension>,
        k: &ArrayRef<f32, impl Dimension>,
        v: &ArrayRef<f32, impl Dimension>,
        mask: Option<MaskView>,
        output: &mut ArrayRef<f32, impl Dimension>,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.run_views_with(q, k, v, mask, None, output, scratch, threads)
    }

    /// Like [`run_views`](Self::run_views), with [one count](super::AttentionInputs::key_counts) for each sequence
    /// unless `key_counts` is `None`. No count may exceed the keys in the views.
    #[expect(clippy::too_many_arguments, reason = "those of `run_views`, and the counts")]
    pub fn run_views_with(
        &self,
        q: &ArrayRef<f32, impl Dimension>,
        k: &ArrayRef<f32, impl Dimension>,
        v: &ArrayRef<f32, impl Dimension>,
        mask: Option<MaskView>,
        key_counts: Option<&[usize]>,
        output: &mut ArrayRef<f32, impl Dimension>,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let shape = self.0.signature();
        let k = Given::new(&shape.k, k)?;
        let keys = k.extent(POSITION);
        let counts = key_counts.map_or(KeyCounts::Same(keys), KeyCounts::Each);
        counts.check(shape.q.shape()[0], keys)?;
        let mask = shape.given_mask(mask)?.map_or(Ok(Address::of::<f32>(&[])), |mask| {
            // A mask that broadcasts along the keys keeps its extent of 1 even if there is no key.
            let end = keys.max(mask.extent(FEATURE).min(1));
            mask.up_to(FEATURE, end).address()
        })?;
        let inputs = [
            Given::new(&shape.q, q)?.address()?,
            k.up_to(POSITION, keys).address()?,
            Given::new(&shape.v, v)?.up_to(POSITION, keys).address()?,
            mask,
        ];
        let output = Given::new_mut(&shape.output, output)?.address()?;
        // SAFETY: each view holds its tensor up to `keys`, which K's shape shows to be no more than were planned, and
        // no count is higher. The mask has the planned kind, and the borrows keep the output's elements apart from
        // the rest.
        unsafe { self.run_at(inputs, counts, output, scratch, threads) }
    }
}

impl Shape {
    fn given_mask(&self, mask: Option<MaskView>) -> Result<Option<Given<'_>>> {
        match (&self.mask, mask) {
            (None, None) => Ok(None),
            (Some((MaskKind::Additive, tensor)), Some(MaskView::Additive(view))) => Given::new(tensor, &view).map(Some),
            (Some((MaskKind::Boolean, tensor)), Some(MaskView::Boolean(view))) => Given::new(tensor, &view).map(Some),
            _ => Err(self.wrong_mask()),
        }
    }
}
