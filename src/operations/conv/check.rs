//! Checks a convolution's descriptor.

use super::Conv;
use super::geometry::{Axis, Channels, Geometry};
use crate::plan::FilterStrides;
use crate::problem::{Element, Error, Layout, PostOp, PostOps, Result, Sink, Tensor, check_extent, check_rank};

/// A descriptor's sizes, found to be consistent and within the limits.
pub(super) struct Checked {
    pub batch: usize,
    /// For a transposed convolution too, `input` is the source's extent and `output` the destination's.
    pub axes: Vec<Axis>,
    pub channels: Channels,
    pub source: Tensor,
    pub filter: Tensor,
    pub destination: Tensor,
    pub filter_strides: FilterStrides,
}

impl Checked {
    /// The ordinary convolution from the source along `axes` into `sink`.
    pub fn geometry(&self, axes: &[Axis], sink: &Sink) -> Geometry {
        Geometry::new(self, axes, self.channels, &self.source.steps(), sink)
    }
}

impl Conv {
    pub(super) fn check(&self) -> Result<Checked> {
        let axes = self.spatial_axes()?;
        for (field, count) in
            [("groups", self.groups), ("input channels", self.in_channels), ("output channels", self.out_channels)]
        {
            check_positive(field, count)?;
            if !count.is_multiple_of(self.groups) {
                return Err(Error::Groups { field, channels: count, groups: self.groups });
            }
        }
        if self.accuracy.get().is_nan() || self.accuracy.get() < 0.0 {
            return Err(Error::Invalid { field: "accuracy", expected: "zero or more" });
        }

        let shape =
            |outer: &[usize], space: fn(&Axis) -> usize| outer.iter().copied().chain(axes.iter().map(space)).collect();
        let source_shape = shape(&[self.batch, self.in_channels], |axis| axis.input);
        let source = Tensor::new("the input", Element::F32, source_shape, &self.source)?;
        let destination_shape = shape(&[self.batch, self.out_channels], |axis| axis.output);
        let destination = Tensor::new("the output", Element::F32, destination_shape, &self.destination)?;

        let inputs = self.in_channels / self.groups;
        let outputs = self.out_channels / self.groups;
        // The filter's two axes of channels, of which the outer also counts the groups unless they have their own.
        let (major, minor) = if self.is_transposed { (inputs, outputs) } else { (outputs, inputs) };
        let has_group_axis = matches!(&self.filter, Layout::Strided(strides) if strides.len() == axes.len() + 3);
        let channels: &[usize] =
            if has_group_axis { &[self.groups, major, minor] } else { &[self.groups * major, minor] };
        let filter = Tensor::new("the filter", Element::F32, shape(channels, |axis| axis.taps), &self.filter)?;

        let steps = filter.steps();
        let major_step = steps[channels.len() - 2];
        let minor_step = steps[channels.len() - 1];
        let (column, input) = if self.is_transposed { (minor_step, major_step) } else { (major_step, minor_step) };
        let group = if has_group_axis { steps[0] } else { major * major_step };
        let mut filter_strides =
            FilterStrides { groups: Some((outputs, group)), ..FilterStrides::new(&[group], input, column) };
        filter_strides.taps[3 - axes.len()..].copy_from_slice(&steps[channels.len()..]);
        let channels = Channels { groups: self.groups, inputs, outputs };
        Ok(Checked { batch: self.batch, axes, channels, source, filter, destination, filter_strides })
    }

    /// The source, the filter and the post-ops' operands, and the destination, which must not be read.
    pub(crate) fn tensors(&self) -> Result<(Vec<Tensor>, Tensor)> {
        let Checked { source, filter, destination, .. } = self.check()?;
        if self.post_ops.iter().any(|post_op| matches!(post_op, PostOp::Sum { .. })) {
            return Err(Error::Invalid { field: "a post-op in a graph", expected: "other than Sum" });
        }
        let PostOps { operands, .. } = PostOps::new([1.0, 0.0], &self.post_ops, &destination)?;
        Ok(([vec![source, filter], operands].concat(), destination))
    }

    fn spatial_axes(&self) -> Result<Vec<Axis>> {
        let rank = self.image.len();
        if !(1..=3).contains(&rank) {
            return Err(Error::Invalid { field: "the image", expected: "of one, two or three dimensions" });
        }
        check_rank("kernel", self.kernel.len(), rank)?;
        check_rank("strides", self.strides.len(), rank)?;
        check_rank("dilations", self.dilations.len(), rank)?;
        check_rank("padding", self.padding.len(), rank)?;
        check_rank("output padding", self.output_padding.len(), rank)?;
        if !self.is_transposed && self.output_padding.iter().any(|&extra| extra > 0) {
            return Err(Error::Invalid {
                field: "output padding",
                expected: "zero unless the convolution is transposed",
            });
        }
        (0..rank).map(|axis| self.spatial_axis(axis)).collect()
    }

    fn spatial_axis(&self, axis: usize) -> Result<Axis> {
        let input = check_positive("image extent", self.image[axis])?;
        let taps = check_positive("kernel extent", self.kernel[axis])?;
        let stride = check_positive("stride", self.strides[axis])?;
        let dilation = check_positive("dilation", self.dilations[axis])?;
        let (before, after) = self.padding[axis];
        let extra = self.output_padding[axis];
        check_extent("padding", before.unsigned_abs().max(after.unsigned_abs()).max(extra))?;
        let reach = (taps - 1) * dilation + 1;
        let output = if self.is_transposed {
            check_extent("the span of the kernel", reach)?;
            let uncropped = (input - 1) * stride + reach + extra;
            let too_much =
                Error::Invalid { field: "a transposed convolution's padding", expected: "less than its output" };
            uncropped.checked_add_signed(-before - after).filter(|&output| output > 0).ok_or(too_much)?
        } else {
            let padded = input as i64 + (before + after) as i64;
            if reach as i64 > padded {
                return Err(Error::KernelTooLarge { axis, kernel: reach, padded });
            }
            (padded as usize - reach) / stride + 1
        };
        Ok(Axis { input, output, taps, stride, dilation: if taps > 1 { dilation } else { 1 }, before })
    }
}

fn check_positive(field: &'static str, value: usize) -> Result<usize> {
    if value == 0 { Err(Error::Zero { field }) } else { check_extent(field, value).map(|()| value) }
}
