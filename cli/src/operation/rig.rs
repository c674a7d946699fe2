//! An operation with its inputs, ready to be run and checked.

use kernelsmith::{Tensor, Threads};
use kernelsmith_reference::{Comparison, View, view};

use super::buffers::{Buffer, slices};
use super::chain::Chain;
use super::timer::Caller;
use super::{Arguments, Needs, Operation, oracle};
use crate::base::stop::Result;

pub struct Rig<'a, O> {
    operation: &'a O,
    needs: &'a Needs<'a>,
    chain: &'a Chain,
    inputs: Vec<Buffer>,
    operands: Vec<Buffer>,
}

impl<'a, O: Operation> Rig<'a, O> {
    pub fn new(operation: &'a O, needs: &'a Needs, chain: &'a Chain) -> Self {
        Rig { operation, needs, chain, inputs: needs.new_inputs(), operands: needs.new_operands() }
    }

    fn new_output(&self) -> Buffer {
        self.needs.new_output(self.operation.appendix_len(), self.chain.reads_destination())
    }

    /// Runs a plan that has these needs as often as `caller` says, on a new output and scratch.
    pub fn run(&self, plan: &O::Plan, threads: &Threads, caller: &mut Caller) -> Result<Buffer> {
        let (inputs, operands) = (&*slices(&self.inputs), &*slices(&self.operands));
        let (mut output, scratch) = (self.new_output(), &mut *self.needs.new_scratch()?);
        self.operation.run(plan, Arguments { inputs, operands, output: &mut output, scratch, threads }, caller)?;
        Ok(output)
    }

    /// How far the output of a single call is from the reference's.
    pub fn compare(&self, output: &[f32]) -> Comparison {
        let Rig { operation, needs, chain, .. } = *self;
        let (inputs, operands) =
            (views(&self.inputs, needs.inputs.iter().copied()), views(&self.operands, needs.operands));
        let (sums, old) = (operation.expected(&inputs), self.new_output());
        let expected = chain.expected(sums, &operands, &oracle::view(&old, needs.output));
        let (first, second) = output.split_at(needs.output.len());
        let (first, second) = (oracle::view(first, needs.output), view(second, &[second.len()], &[1]));
        let second = operation.expected_appendix(&inputs).map(|expected| expected.compare(&second, oracle::BUDGET));
        let failure = second.filter(|comparison| !comparison.passed());
        failure.unwrap_or_else(|| expected.compare(&first, oracle::BUDGET))
    }
}

fn views<'a, 't>(buffers: &'a [Buffer], tensors: impl IntoIterator<Item = &'t Tensor>) -> Vec<View<'a>> {
    buffers.iter().zip(tensors).map(|(data, tensor)| oracle::view(data, tensor)).collect()
}
