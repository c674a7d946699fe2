//! Each pass of a convolution: how it is planned and run, and what it should give.

use kernelsmith::{Context, Conv, ConvPlan, Explanation, Result, WeightGradientPlan};
use kernelsmith_reference::{self as reference, Expected, View};

use super::descriptor::Descriptor;
use crate::operation::{Arguments, Caller, Needs, Operation};

fn algorithm(explanation: Explanation) -> String {
    format!("{:?}", explanation.algorithm).to_lowercase()
}

/// A forward pass or a data gradient, each of which is the other's transpose.
pub struct Convolution<'a> {
    pub descriptor: &'a Descriptor,
    pub conv: Conv,
    /// Whether `conv` is a transposed convolution.
    pub transposed: bool,
}

impl Operation for Convolution<'_> {
    type Plan = ConvPlan;

    fn problem(&self) -> kernelsmith::Problem {
        self.conv.clone().into()
    }

    fn flops(&self) -> f64 {
        self.descriptor.flops()
    }

    fn plan(&self, context: &Context) -> Result<ConvPlan> {
        self.conv.plan_in(context)
    }

    fn needs<'p>(&self, plan: &'p ConvPlan, threads: usize) -> Result<Needs<'p>> {
        // The taps of a transposed convolution are shared among the outputs of one stride.
        let taps =
            self.descriptor.axes.iter().map(|axis| axis.kernel.div_ceil(if self.transposed { axis.stride } else { 1 }));
        Ok(Needs {
            algorithm: algorithm(plan.explain(threads)?),
            inputs: vec![plan.input(), plan.filter()],
            terms: plan.input().shape()[1] / self.descriptor.group_count() * taps.product::<usize>(),
            operands: plan.operands(),
            output: plan.output(),
            scratch_bytes: plan.scratch_bytes(threads),
        })
    }

    fn run(&self, plan: &ConvPlan, arguments: Arguments, caller: &mut Caller) -> Result<()> {
        let Arguments { inputs, operands, output, scratch, threads } = arguments;
        let (source, weights) = (inputs[0], plan.pack_weights(inputs[1])?);
        match operands {
            [] => caller.call(|| plan.run(source, &weights, output, scratch, threads)),
            _ => caller.call(|| plan.run_with(source, &weights, operands, output, scratch, threads)),
        }
    }

    fn expected(&self, inputs: &[View]) -> Expected {
        let ((axes, image), groups) = (self.descriptor.plain_axes(), self.descriptor.group_count());
        match self.transposed {
            true => reference::conv_source_gradient(&inputs[0], &inputs[1], groups, &axes, &image),
            false => reference::conv(&inputs[0], &inputs[1], groups, &axes),
        }
    }
}

/// The filter's gradient, followed by the bias's if there is one.
pub struct WeightGradient<'a> {
    descriptor: &'a Descriptor,
    gradient: kernelsmith::WeightGradient,
    has_bias: bool,
}

impl<'a> WeightGradient<'a> {
    pub fn new(descriptor: &'a Descriptor, conv: &Conv, has_bias: bool) -> Self {
        let gradient = conv.weight_gradient();
        Self { descriptor, gradient: if has_bias { gradient.bias() } else { gradient }, has_bias }
    }
}

impl Operation for WeightGradient<'_> {
    type Plan = WeightGradientPlan;

    fn problem(&self) -> kernelsmith::Problem {
        self.gradient.clone().into()
    }

    fn flops(&self) -> f64 {
        self.descriptor.flops()
    }

    fn plan(&self, context: &Context) -> Result<WeightGradientPlan> {
        self.gradient.plan_in(context)
    }

    fn needs<'p>(&self, plan: &'p WeightGradientPlan, threads: usize) -> Result<Needs<'p>> {
        let pixels = self.descriptor.plain_axes().0.into_iter().map(|axis| axis.outputs);
        Ok(Needs {
            algorithm: algorithm(plan.explain(threads)?),
            inputs: vec![plan.input(), plan.output_gradient()],
            terms: self.descriptor.batch * pixels.product::<usize>(),
            operands: &[],
            output: plan.filter(),
            scratch_bytes: plan.scratch_bytes(threads),
        })
    }

    fn run(&self, plan: &WeightGradientPlan, arguments: Arguments, caller: &mut Caller) -> Result<()> {
        let Arguments { inputs, output, scratch, threads, .. } = arguments;
        let (filter, bias) = output.split_at_mut(plan.filter().len());
        caller.call(|| plan.run(inputs[0], inputs[1], filter, self.has_bias.then_some(&mut *bias), scratch, threads))
    }

    fn expected(&self, inputs: &[View]) -> Expected {
        let (descriptor, mut shape) = (self.descriptor, self.descriptor.filter_shape());
        let (mut source, mut gradient) = (&inputs[0], &inputs[1]);
        if descriptor.transposed {
            descriptor.swap_channels(&mut shape);
            (source, gradient) = (gradient, source);
        }
        reference::conv_filter_gradient(source, gradient, descriptor.group_count(), &descriptor.plain_axes().0, &shape)
    }

    fn appendix_len(&self) -> usize {
        if self.has_bias { self.descriptor.out_channels } else { 0 }
    }

    fn expected_appendix(&self, inputs: &[View]) -> Option<Expected> {
        self.has_bias.then(|| reference::conv_bias_gradient(&inputs[1]))
    }
}
