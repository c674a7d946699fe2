//! Convolution in one to three dimensions, its transpose and its gradients.

mod check;
mod direct;
mod geometry;
mod gradient;
mod patch;
mod plan;
mod select;
mod transposed;
#[cfg(feature = "ndarray")]
mod views;
mod winograd;

use serde::{Deserialize, Serialize};

pub use self::gradient::{WeightGradient, WeightGradientPlan};
pub use self::plan::ConvPlan;
use crate::plan::Key;
use crate::problem::{Activation, Algorithm, Exact, Layout, Operator, PostOp, Result, Spans};

/// The descriptor of a convolution (a cross-correlation, as in every framework).
///
/// Taps that fall on padding are skipped, so an infinite weight does not make them NaN. Nothing is checked until
/// [`plan`](Conv::plan).
///
/// ```
/// use kernelsmith::Conv;
///
/// let conv = Conv::new(1, 1, 1, &[4], &[2]).bias().relu();
/// assert_eq!(conv.run(&[1.0, 2.0, 4.0, 8.0], &[-1.0, 1.0], &[&[-1.5]])?, [0.0, 0.5, 2.5]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Conv {
    batch: usize,
    in_channels: usize,
    out_channels: usize,
    groups: usize,
    image: Vec<usize>,
    kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    padding: Vec<(isize, isize)>,
    output_padding: Vec<usize>,
    #[serde(rename = "transposed")]
    is_transposed: bool,
    source: Layout,
    filter: Layout,
    destination: Layout,
    post_ops: Vec<PostOp>,
    algorithm: Algorithm,
    accuracy: Exact,
    #[serde(rename = "cold", default, skip_serializing_if = "std::ops::Not::not")]
    is_cold: bool,
}

impl Conv {
    /// The default budget for the relative L2 error.
    pub const DEFAULT_ACCURACY: f32 = 1e-5;

    /// A dense convolution with stride 1 and no padding, on channels-last tensors with an OIHW filter.
    /// `image` and `kernel` have one extent for each of one to three spatial axes.
    pub fn new(batch: usize, in_channels: usize, out_channels: usize, image: &[usize], kernel: &[usize]) -> Conv {
        Conv {
            batch,
            in_channels,
            out_channels,
            groups: 1,
            image: image.to_vec(),
            kernel: kernel.to_vec(),
            strides: vec![1; image.len()],
            dilations: vec![1; image.len()],
            padding: vec![(0, 0); image.len()],
            output_padding: vec![0; image.len()],
            is_transposed: false,
            source: Layout::ChannelsLast,
            filter: Layout::ChannelsFirst,
            destination: Layout::ChannelsLast,
            post_ops: Vec::new(),
            algorithm: Algorithm::Auto,
            accuracy: Exact::new(Conv::DEFAULT_ACCURACY),
            is_cold: false,
        }
    }

    /// Inputs from one output to the next, on each axis.
    pub fn strides(self, strides: &[usize]) -> Conv {
        Conv { strides: strides.to_vec(), ..self }
    }

    /// Inputs from one tap to the next, on each axis: 1 is dense.
    pub fn dilations(self, dilations: &[usize]) -> Conv {
        Conv { dilations: dilations.to_vec(), ..self }
    }

    /// Padding before and after the image, on each axis. Negative padding crops.
    pub fn padding(self, padding: &[(isize, isize)]) -> Conv {
        Conv { padding: padding.to_vec(), ..self }
    }

    /// Splits the channels into independent groups. As many as there are input channels make it depthwise.
    pub fn groups(self, groups: usize) -> Conv {
        Conv { groups, ..self }
    }

    /// The layout of the image.
    pub fn input_layout(self, layout: Layout) -> Conv {
        Conv { source: layout, ..self }
    }

    /// The layout of the filter that is given to [`ConvPlan::pack_weights`].
    pub fn filter_layout(self, layout: Layout) -> Conv {
        Conv { filter: layout, ..self }
    }

    /// The layout of the output.
    pub fn output_layout(self, layout: Layout) -> Conv {
        Conv { destination: layout, ..self }
    }

    /// Appends a post-op. They apply in the order given.
    pub fn post_op(mut self, op: PostOp) -> Conv {
        self.post_ops.push(op);
        self
    }

    /// Appends the addition of one number for each output channel, which is an operand of [`ConvPlan::run_with`].
    pub fn bias(self) -> Conv {
        self.post_op(PostOp::Binary { operator: Operator::Add, spans: Spans(1 << 1) })
    }

    /// Appends a ReLU.
    pub fn relu(self) -> Conv {
        self.post_op(PostOp::Activation(Activation::Relu))
    }

    pub(crate) fn chain(&self) -> Vec<PostOp> {
        self.post_ops.clone()
    }

    /// Keeps only the first post-ops.
    pub(crate) fn truncate_chain(mut self, length: usize) -> Conv {
        self.post_ops.truncate(length);
        self
    }

    /// Chooses the algorithm.
    pub fn algorithm(self, algorithm: Algorithm) -> Conv {
        Conv { algorithm, ..self }
    }

    /// Says that the weights leave the caches between runs, as in a large network. Smaller ones are then preferred.
    pub(crate) fn cold(self, is_cold: bool) -> Conv {
        Conv { is_cold, ..self }
    }

    /// The budget for the relative L2 error against f64 on zero-mean data. A tighter one gives smaller Winograd
    /// tiles and then the direct algorithm, which is the most accurate that there is, whatever the budget.
    pub fn accuracy(self, budget: f32) -> Conv {
        Conv { accuracy: Exact::new(budget), ..self }
    }

    /// Makes it a transposed convolution, as PyTorch's `ConvTranspose`. On each axis the output has
    /// `(image - 1) * stride + (kernel - 1) * dilation + 1` elements, less the padding, plus the output padding.
    ///
    /// The filter's logical axes become the input channels, the output channels of one group, and then space.
    pub fn transposed(self) -> Conv {
        Conv { is_transposed: true, ..self }
    }

    /// Further outputs at the end of each axis of a transposed convolution.
    pub fn output_padding(self, output_padding: &[usize]) -> Conv {
        Conv { output_padding: output_padding.to_vec(), ..self }
    }

    /// The padding after the image is whatever makes the sizes meet exactly.
    fn exact_padding(&self, axes: &[geometry::Axis]) -> Vec<(isize, isize)> {
        let padding = axes.iter().map(|axis| {
            let (long, short) = if self.is_transposed { (axis.output, axis.input) } else { (axis.input, axis.output) };
            (axis.before, axis.window().position(short - 1, axis.taps - 1) + 1 - long as isize)
        });
        padding.collect()
    }

    /// The convolution that takes the gradient of this one's output, before any post-op, to that of its input.
    ///
    /// It packs the same filter, in a format of its own. A [`PostOp::Sum`] makes it accumulate.
    pub fn data_gradient(&self) -> Result<Conv> {
        let axes = self.check()?.axes;
        Ok(Conv {
            in_channels: self.out_channels,
            out_channels: self.in_channels,
            image: axes.iter().map(|axis| axis.output).collect(),
            padding: self.exact_padding(&axes),
            output_padding: vec![0; axes.len()],
            is_transposed: !self.is_transposed,
            source: self.destination.clone(),
            destination: self.source.clone(),
            post_ops: Vec::new(),
            ..self.clone()
        })
    }
}

impl Key for Conv {
    /// The same problem with its layouts as strides, and with no padding that the output does not reach.
    fn canonical(&self) -> Option<Conv> {
        let checked = self.check().ok()?;
        let [source, filter, destination] =
            [checked.source, checked.filter, checked.destination].map(|tensor| Layout::Strided(tensor.steps()));
        let (padding, output_padding) = (self.exact_padding(&checked.axes), vec![0; checked.axes.len()]);
        Some(Conv { source, filter, destination, padding, output_padding, ..self.clone() })
    }
}
