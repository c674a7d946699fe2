//! Pooling's forward pass for training, and its gradient.

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::reduce::{Fold, Step};
use serde::{Deserialize, Serialize};

use super::Pool;
use super::windows::{Role, Windows};
use crate::operations::ordinary::OpPlan;
use crate::operations::ordinary::job::{Folds, Home};
use crate::operations::ordinary::plan::Lowered;
use crate::operations::ordinary::reduce::check_positions;
use crate::plan::{Context, Explanation, Key, Workspace, descriptor};
use crate::problem::{Result, Tensor};
use crate::runtime::Threads;

/// The descriptor of pooling with its gradient. [`Pool::training`] makes one.
///
/// ```
/// use kernelsmith::{Pool, Threads};
///
/// let (plan, threads) = (Pool::max(1, 1, &[4], &[2]).training().plan()?, Threads::default());
/// let (mut workspace, mut pooled, mut gradient) = (plan.workspace()?, [0.0; 2], [0.0; 4]);
/// plan.forward(&[1.0, 4.0, 3.0, 2.0], &mut pooled, &mut workspace, &mut [], &threads)?;
/// plan.backward(&[10.0, 20.0], &workspace, &mut gradient, &mut [], &threads)?;
/// assert_eq!((pooled, gradient), ([4.0, 3.0], [0.0, 10.0, 20.0, 0.0]));
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct PoolTraining(Pool);

/// Both passes of pooling, with their kernels. It is immutable, and may run on many threads at once.
#[derive(Clone, Debug)]
pub struct PoolTrainingPlan {
    problem: PoolTraining,
    forward: OpPlan,
    backward: OpPlan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Pass {
    Forward,
    Backward,
}

descriptor!(PoolTraining => PoolTrainingPlan);
impl Key for PoolTraining {}

impl Pool {
    /// The same pooling with its gradient. Each gradient has the layout of the tensor that it belongs to.
    pub fn training(self) -> PoolTraining {
        PoolTraining(self)
    }
}

impl PoolTraining {
    /// Like [`plan`](Self::plan), with another cache or back end.
    pub fn plan_in(&self, context: &Context) -> Result<PoolTrainingPlan> {
        let plan = |pass| OpPlan::cached(context, &(self.clone(), pass), || self.lower(pass));
        Ok(PoolTrainingPlan { problem: self.clone(), forward: plan(Pass::Forward)?, backward: plan(Pass::Backward)? })
    }

    fn lower(&self, pass: Pass) -> Result<Lowered> {
        let pool = &self.0;
        let windows = Windows::new(&self.0)?;
        check_positions("the number of pixels in an image", pool.image.iter().product())?;
        let source = windows.source.clone();
        let destination = windows.destination.clone();
        let (jobs, inputs, output) = match pass {
            Pass::Forward => {
                let (mut roles, mut folds) = pool.forward();
                if pool.is_max {
                    // As in PyTorch, the first of equals wins, but the last NaN.
                    let [x, _, position] = Expr::inputs();
                    let rank = x.equal(Step::value(0)).select(&position, x.is_nan().select(-&position, f32::INFINITY));
                    roles.extend([Role::Positions, Role::Saved(Home::Output(1))]);
                    folds.steps.extend([Step::Fold(Fold::MinNumber, rank, None), Step::Store(3, Step::value(2).abs())]);
                }
                (windows.jobs(&roles, folds), vec![source], destination)
            }
            Pass::Backward => {
                let mut roles = vec![Role::Source(Home::Output(0)), Role::Destination(Home::Input(0))];
                let [dx, dy, third, fourth] = Expr::inputs();
                let mut inputs = vec![destination];
                let steps = if pool.is_max {
                    roles.extend([Role::Saved(Home::Input(1)), Role::Positions]);
                    inputs.push(windows.saved.clone());
                    let share = Step::value(1).equal(fourth).select(Step::value(0), 0.0);
                    vec![Step::Derive(dy), Step::Derive(third), Step::StoreEach(0, dx + share)]
                } else {
                    roles.push(Role::Divisor);
                    vec![Step::Derive(dy / third), Step::StoreEach(0, dx + Step::value(0))]
                };
                (
                    [vec![windows.clearing(&roles)], windows.jobs(&roles, Folds::new(steps, None))].concat(),
                    inputs,
                    source,
                )
            }
        };
        Ok(Lowered { inputs, output, stages: vec![jobs], allows_in_place: false })
    }
}

impl PoolTrainingPlan {
    /// The input of [`forward`](Self::forward), and the gradient that [`backward`](Self::backward) writes.
    pub fn input(&self) -> &Tensor {
        self.backward.output()
    }

    /// The output of [`forward`](Self::forward), and the gradient that [`backward`](Self::backward) reads.
    pub fn output(&self) -> &Tensor {
        self.forward.output()
    }

    /// The scratch that either pass needs on this many threads.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        self.forward.scratch_bytes(threads).max(self.backward.scratch_bytes(threads))
    }

    /// Describes the forward and the backward pass, as they run on this many threads.
    pub fn explain(&self, threads: usize) -> Result<Vec<Explanation>> {
        Ok(vec![self.forward.explain(threads)?, self.backward.explain(threads)?])
    }

    /// A workspace for this plan: four bytes for each output of max pooling, and nothing for an average.
    pub fn workspace(&self) -> Result<Workspace> {
        Workspace::new(self.problem.clone(), self.backward.inputs().get(1).map_or(0, Tensor::len))
    }

    /// Pools `input` into `output`, and saves where each maximum was.
    pub fn forward(
        &self,
        input: &[f32],
        output: &mut [f32],
        workspace: &mut Workspace,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        // A workspace of this problem has the length that the program expects.
        workspace.fill(&self.problem, |saved| self.forward.run_into(&[input], output, saved, scratch, threads))
    }

    /// Overwrites `input_gradient`, from the gradient of the output of the forward pass that filled `workspace`.
    pub fn backward(
        &self,
        output_gradient: &[f32],
        workspace: &Workspace,
        input_gradient: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let inputs = [output_gradient, workspace.saved(&self.problem)?];
        self.backward.run(&inputs[..self.backward.inputs().len()], input_gradient, scratch, threads)
    }
}
