//! The gradients and the transpose of a convolution.

use std::cell::RefCell;

use kernelsmith::{Algorithm, Context, Conv, ConvPlan, PostOp, Result, Tensor, WeightGradient, WeightGradientPlan};
use kernelsmith_reference::{self as reference, Expected, Flush, Guarded, View};

use super::trial::Call;
use super::{Axis, Case, ConvCase, Strided};

/// The ways to ask the library for one convolution's relatives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    DataGradient,
    /// The same sums as the data gradient, described as a transposed convolution.
    Transposed,
    /// The convolution itself again.
    DataGradientOfTransposed,
}

/// A relative of `conv`, followed by its post-ops.
#[derive(Clone, Debug)]
pub struct RelatedCase {
    pub conv: ConvCase,
    pub relation: Relation,
}

impl RelatedCase {
    pub fn describe(&self) -> Result<Conv> {
        let related = match self.relation {
            Relation::DataGradient => self.conv.describe().data_gradient()?,
            Relation::Transposed => self.conv.describe_transposed(),
            Relation::DataGradientOfTransposed => self.conv.describe_transposed().data_gradient()?,
        };
        Ok(self.conv.post_ops.iter().cloned().fold(related, Conv::post_op))
    }

    fn is_forward(&self) -> bool {
        self.relation == Relation::DataGradientOfTransposed
    }
}

impl Case for RelatedCase {
    type Plan = ConvPlan;

    fn layouts(&self) -> [Strided; 3] {
        let [source, filter, destination] = self.conv.layouts();
        if self.is_forward() { [source, filter, destination] } else { [destination, filter, source] }
    }

    fn terms(&self) -> usize {
        // Taps reach the same pixel when they are a whole number of strides apart.
        let period = |axis: &Axis| (1..).find(|taps| (taps * axis.dilation).is_multiple_of(axis.stride)).unwrap();
        let taps = self.conv.axes.iter().map(|axis| axis.kernel.div_ceil(period(axis)));
        if self.is_forward() { self.conv.terms() } else { self.conv.channels.1 * taps.product::<usize>() }
    }

    fn post_ops(&self) -> Vec<PostOp> {
        self.conv.post_ops()
    }

    fn sums(&self, input: &View, filter: &View) -> Expected {
        if self.is_forward() {
            return self.conv.sums(input, filter);
        }
        let (axes, image) = (self.conv.reference_axes(), self.conv.each(|axis| axis.input));
        reference::conv_source_gradient(input, filter, self.conv.groups, &axes, &image)
    }

    fn budget(&self) -> f64 {
        self.conv.budget()
    }

    fn plan(&self, context: &Context) -> Result<ConvPlan> {
        self.describe()?.plan_in(context)
    }

    fn tensors(plan: &ConvPlan) -> ([&Tensor; 3], &[Tensor]) {
        ConvCase::tensors(plan)
    }

    fn scratch_bytes(plan: &ConvPlan, threads: usize) -> usize {
        plan.scratch_bytes(threads)
    }

    fn is_winograd(plan: &ConvPlan) -> bool {
        ConvCase::is_winograd(plan)
    }

    fn bind<'a>(&self, plan: &'a ConvPlan, filter: &'a [f32]) -> Call<'a> {
        self.conv.bind(plan, filter)
    }
}

/// The weight gradient of `conv`, or of its transpose.
#[derive(Clone, Debug)]
pub struct WeightGradientCase {
    pub conv: ConvCase,
    pub transposed: bool,
    pub accumulate: bool,
    /// A [`Trial`](super::Trial) guards the bias's gradient, but does not look at it.
    pub bias: bool,
}

impl WeightGradientCase {
    pub fn new(conv: ConvCase) -> Self {
        Self { conv, transposed: false, accumulate: false, bias: false }
    }

    pub fn describe(&self) -> WeightGradient {
        let conv = if self.transposed { self.conv.describe_transposed() } else { self.conv.describe() };
        let gradient = if self.bias { conv.weight_gradient().bias() } else { conv.weight_gradient() };
        if self.accumulate { gradient.accumulate() } else { gradient }
    }
}

impl Case for WeightGradientCase {
    type Plan = WeightGradientPlan;

    fn layouts(&self) -> [Strided; 3] {
        let [source, filter, destination] = self.conv.layouts();
        if self.transposed { [destination, source, filter] } else { [source, destination, filter] }
    }

    fn terms(&self) -> usize {
        self.conv.batch * self.conv.reference_axes().iter().map(|axis| axis.outputs).product::<usize>()
    }

    fn post_ops(&self) -> Vec<PostOp> {
        self.accumulate.then_some(PostOp::Sum { scale: 1.0 }).into_iter().collect()
    }

    fn sums(&self, first: &View, second: &View) -> Expected {
        let ([.., filter], axes) = (self.layouts(), self.conv.reference_axes());
        match self.transposed {
            true => reference::conv_filter_gradient(second, first, self.conv.groups, &axes, &filter.shape),
            false => reference::conv_filter_gradient(first, second, self.conv.groups, &axes, &filter.shape),
        }
    }

    fn budget(&self) -> f64 {
        self.conv.budget()
    }

    fn plan(&self, context: &Context) -> Result<WeightGradientPlan> {
        self.describe().plan_in(context)
    }

    fn tensors(plan: &WeightGradientPlan) -> ([&Tensor; 3], &[Tensor]) {
        ([plan.input(), plan.output_gradient(), plan.filter()], &[])
    }

    fn scratch_bytes(plan: &WeightGradientPlan, threads: usize) -> usize {
        plan.scratch_bytes(threads)
    }

    fn is_winograd(plan: &WeightGradientPlan) -> bool {
        plan.explain(1).unwrap().algorithm == Algorithm::Winograd
    }

    fn bind<'a>(&self, plan: &'a WeightGradientPlan, gradient: &'a [f32]) -> Call<'a> {
        let bias = RefCell::new(self.bias.then(|| Guarded::zeroed(plan.output_gradient().shape()[1], Flush::End)));
        Box::new(move |source, _, filter, scratch, threads| {
            plan.run(source, gradient, filter, bias.borrow_mut().as_deref_mut(), scratch, threads)
        })
    }
}
