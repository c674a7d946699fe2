//! The forward pass for training, which saves what the gradient of its last activation needs.

use std::sync::Arc;

use kernelsmith_codegen::Expr;
use serde::{Deserialize, Serialize};

use crate::operations::conv::Conv;
use crate::operations::gemm::Gemm;
use crate::operations::ordinary::{Elementwise, OpPlan};
use crate::plan::{Context, Explanation, Key, Plan, Weighted, Weights, Workspace, descriptor, packing};
use crate::problem::{Activation, Error, Layout, Operator, PostOp, Result, Tensor};
use crate::runtime::Threads;

/// The descriptor of a convolution or a matrix product in training. See [`Conv::training`] and [`Gemm::training`].
///
/// Its post-ops are any number of additions, such as a bias or a sum, and then at most one activation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Training(Layer);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Layer {
    Conv(Conv),
    Gemm(Gemm),
}

/// A training forward pass with its kernels. It is immutable, and may run on many threads at once, each with a
/// [`Workspace`] of its own.
///
/// ```
/// use kernelsmith::{Gemm, Scratch, Threads};
///
/// let (plan, threads) = (Gemm::new(1, 2, 1).relu().training().plan()?, Threads::serial());
/// let (mut workspace, mut output, mut gradient) = (plan.workspace()?, [0.0; 2], [5.0, 7.0]);
/// let mut scratch = Scratch::new(plan.scratch_bytes(1));
/// plan.forward(&[2.0], &[3.0, -3.0], &[], &mut output, &mut workspace, &mut scratch, &threads)?;
/// plan.backward(&mut gradient, &workspace, &mut scratch, &threads)?;
/// assert_eq!((output, gradient), ([6.0, 0.0], [5.0, 0.0]));
/// assert_eq!(plan.explain(1)?.len(), 3); // the product, saving its output, and the gradient
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TrainingPlan {
    problem: Training,
    forward: Arc<Plan<Weighted>>,
    activation: Option<SavedActivation>,
}

#[derive(Clone, Debug)]
struct SavedActivation {
    /// Copies the forward plan's output to the workspace.
    save: OpPlan,
    /// Applies the activation, unless the forward plan has.
    apply: Option<OpPlan>,
    gradient: OpPlan,
}

descriptor!(Training => TrainingPlan, then generate_packer);
impl Key for Training {}
packing!(TrainingPlan, forward);

impl Conv {
    /// The same convolution as a forward pass for training.
    pub fn training(self) -> Training {
        Training(Layer::Conv(self))
    }
}

impl Gemm {
    /// The same product as a forward pass for training.
    pub fn training(self) -> Training {
        Training(Layer::Gemm(self))
    }
}

impl Training {
    /// Like [`plan`](Self::plan), with another cache or back end.
    pub fn plan_in(&self, context: &Context) -> Result<TrainingPlan> {
        let chain = match &self.0 {
            Layer::Conv(conv) => conv.chain(),
            Layer::Gemm(gemm) => gemm.chain(),
        };
        let activation = chain.last().and_then(|op| if let PostOp::Activation(last) = op { Some(*last) } else { None });
        let is_addition =
            |op: &PostOp| matches!(op, PostOp::Sum { .. } | PostOp::Binary { operator: Operator::Add, .. });
        if !chain[..chain.len() - usize::from(activation.is_some())].iter().all(is_addition) {
            let expected = "additions and then at most one activation";
            return Err(Error::Invalid { field: "the post-ops in training", expected });
        }
        // A ReLU's output is its own mask, so it stays fused. Other gradients need the activation's input.
        let unfused = activation.filter(|&activation| activation != Activation::Relu);
        let fused = chain.len() - usize::from(unfused.is_some());
        let forward = match self.0.clone() {
            Layer::Conv(conv) => conv.truncate_chain(fused).plan_in(context)?.0,
            Layer::Gemm(gemm) => gemm.truncate_chain(fused).plan_in(context)?.0,
        };
        let output = &forward.signature().output;
        let shape = output.shape();
        let layout = || Layout::Strided(output.strides().to_vec());
        let plan = |op: Elementwise, inputs: usize| {
            (0..inputs).fold(op, |op, input| op.input_layout(input, layout())).output_layout(layout()).plan_in(context)
        };
        let saved = |activation| {
            Ok::<_, Error>(SavedActivation {
                save: plan(Elementwise::new(Expr::input(0), &[shape]), 1)?,
                apply: unfused.map(|activation| plan(Elementwise::unary(activation, shape), 1)).transpose()?,
                gradient: plan(Elementwise::gradient(activation, shape), 2)?,
            })
        };
        let activation = activation.map(saved).transpose()?;
        Ok(TrainingPlan { problem: self.clone(), forward, activation })
    }
}

impl TrainingPlan {
    /// The image, or A.
    pub fn input(&self) -> &Tensor {
        &self.forward.signature().input
    }

    /// The plain filter, or B.
    pub fn weights(&self) -> &Tensor {
        &self.forward.signature().weights
    }

    /// The output, and its gradient.
    pub fn output(&self) -> &Tensor {
        &self.forward.signature().output
    }

    /// The scratch that any call on this many threads needs.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        self.passes().map(|plan| plan.scratch_bytes(threads)).fold(self.forward.scratch_bytes(threads), usize::max)
    }

    /// Describes the layer and then the passes for its activation, as they run on this many threads.
    pub fn explain(&self, threads: usize) -> Result<Vec<Explanation>> {
        let passes = self.passes().map(|plan| plan.explain(threads));
        [self.forward.explain(threads)].into_iter().chain(passes).collect()
    }

    fn passes(&self) -> impl Iterator<Item = &OpPlan> {
        self.activation.iter().flat_map(|saved| [&saved.save].into_iter().chain(&saved.apply).chain([&saved.gradient]))
    }

    /// A workspace for this plan: the size of the output if there is an activation, and otherwise empty.
    pub fn workspace(&self) -> Result<Workspace> {
        Workspace::new(self.problem.clone(), if self.activation.is_some() { self.output().len() } else { 0 })
    }

    /// Does what the descriptor's `run_with` does, and fills `workspace`.
    #[expect(clippy::too_many_arguments, reason = "those of `run_with`, and the workspace")]
    pub fn forward<'w>(
        &self,
        input: &[f32],
        weights: impl Into<Weights<'w>>,
        operands: &[&[f32]],
        output: &mut [f32],
        workspace: &mut Workspace,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        workspace.fill(&self.problem, |saved| {
            self.forward.run(input, weights.into(), operands, output, scratch, threads)?;
            let Some(SavedActivation { save, apply, .. }) = &self.activation else { return Ok(()) };
            save.run(&[output], saved, scratch, threads)?;
            apply.iter().try_for_each(|apply| apply.run_in_place(output, &[], scratch, threads))
        })
    }

    /// Takes the output's gradient back through the activation, in place. The result is the gradient of each addend
    /// of the post-ops, and is what the data, weight and bias gradients start from.
    pub fn backward(
        &self,
        gradient: &mut [f32],
        workspace: &Workspace,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let saved = workspace.saved(&self.problem)?;
        self.output().check_slice(gradient)?;
        let Some(activation) = &self.activation else { return Ok(()) };
        activation.gradient.run_in_place(gradient, &[saved], scratch, threads)
    }
}
