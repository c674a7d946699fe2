//! What an executable is made of: calls of plans, and the buffers between them.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::{DataType, Elements};
use crate::operations::attention::{AttentionInputs, AttentionPlan, Mask};
use crate::operations::conv::ConvPlan;
use crate::operations::gemm::GemmPlan;
use crate::operations::ordinary::OpPlan;
use crate::plan::{Explanation, PackedWeights};
use crate::problem::{MAX_BINARY_POST_OPS, Result};
use crate::runtime::Threads;

#[derive(Debug)]
pub(super) struct Buffer {
    pub len: usize,
    pub place: Place,
}

#[derive(Debug)]
pub(super) enum Place {
    Input(usize, DataType),
    Output(usize),
    Constant(Arc<[f32]>),
    /// At this offset in the arena.
    Scratch(usize),
}

/// One call of a plan. No other step writes its output, and that is none of its inputs.
#[derive(Debug)]
pub(super) struct Step {
    pub callee: Callee,
    pub inputs: Vec<usize>,
    pub output: usize,
}

/// A plan, with any weights that it reads packed.
#[derive(Debug)]
pub(super) enum Callee {
    Attention(AttentionPlan),
    Conv(ConvPlan, Arc<PackedWeights>),
    Gemm(GemmPlan, Option<Arc<PackedWeights>>),
    Op(OpPlan),
    /// Turns booleans into zeros and ones.
    Widen,
}

impl Callee {
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        match self {
            Callee::Attention(plan) => plan.scratch_bytes(threads),
            Callee::Conv(plan, _) => plan.scratch_bytes(threads),
            Callee::Gemm(plan, _) => plan.scratch_bytes(threads),
            Callee::Op(plan) => plan.scratch_bytes(threads),
            Callee::Widen => 0,
        }
    }

    pub fn explain(&self, threads: usize) -> Option<Result<Explanation>> {
        match self {
            Callee::Attention(plan) => Some(plan.explain(threads)),
            Callee::Conv(plan, _) => Some(plan.explain(threads)),
            Callee::Gemm(plan, _) => Some(plan.explain(threads)),
            Callee::Op(plan) => Some(plan.explain(threads)),
            Callee::Widen => None,
        }
    }

    pub fn run<'a>(
        &self,
        inputs: impl Iterator<Item = Elements<'a>>,
        output: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let (mut floats, mut booleans) = (ArrayVec::<&[f32], { MAX_BINARY_POST_OPS + 2 }>::new(), None);
        inputs.for_each(|input| match input {
            Elements::F32(input) => floats.push(input),
            Elements::Bool(input) => booleans = Some(input),
        });
        match self {
            Callee::Attention(plan) => {
                let mask = booleans.map(Mask::Boolean).or(floats.get(3).copied().map(Mask::Additive));
                let inputs = AttentionInputs::new(floats[0], floats[1], floats[2]).mask(mask);
                plan.run_with(inputs, output, scratch, threads)
            }
            Callee::Conv(plan, weights) => plan.run_with(floats[0], weights, &floats[1..], output, scratch, threads),
            Callee::Gemm(plan, Some(b)) => plan.run_with(floats[0], &**b, &floats[1..], output, scratch, threads),
            Callee::Gemm(plan, None) => plan.run_with(floats[0], floats[1], &floats[2..], output, scratch, threads),
            Callee::Op(plan) => plan.run(&floats, output, scratch, threads),
            Callee::Widen => {
                output.iter_mut().zip(booleans.unwrap_or_default()).for_each(|(to, &from)| *to = from.into());
                Ok(())
            }
        }
    }
}
