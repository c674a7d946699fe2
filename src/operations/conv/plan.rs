//! Planning a convolution, and running the plan.

use std::sync::Arc;

use kernelsmith_isa::Cpu;

use super::Conv;
use super::select::Selector;
use super::transposed::Transposed;
use crate::plan::choices::Chooser;
use crate::plan::cost::Machine;
use crate::plan::cost::constants::COLD_LAST_LEVEL_L2_CACHES;
use crate::plan::{
    Blueprint, Context, KernelList, PackedWeights, Packing, Plan, Program, Spelling, Weighted, packing, planned,
    run_once,
};
use crate::problem::{PostOps, Result, Tensor};
use crate::runtime::Threads;

/// A convolution with its kernels. It is immutable, cheap to clone, and may run on many threads at once.
///
/// ```
/// use kernelsmith::{Conv, Scratch, Threads};
///
/// let plan = Conv::new(1, 16, 32, &[14, 14], &[3, 3]).padding(&[(1, 1); 2]).plan()?;
/// let weights = plan.pack_weights(&vec![0.5; plan.filter().len()])?;
/// let threads = Threads::default();
/// let mut scratch = Scratch::new(plan.scratch_bytes(threads.count()));
///
/// let (image, mut output) = (vec![1.0; plan.input().len()], vec![0.0; plan.output().len()]);
/// plan.run(&image, &weights, &mut output, &mut scratch, &threads)?;
/// assert!((output[0] - 4.0 * 16.0 * 0.5).abs() < 1e-2); // a corner has four taps inside the image
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConvPlan(pub(crate) Arc<Plan<Weighted>>);

planned!(Conv => ConvPlan, then generate_packer);
packing!(ConvPlan, 0);

impl Conv {
    /// Plans for weights that were packed for another image size or batch.
    pub fn plan_for(&self, weights: &PackedWeights) -> Result<ConvPlan> {
        self.plan_for_in(weights, &Context::default())
    }

    /// Like [`plan_for`](Conv::plan_for), with another cache or back end.
    pub fn plan_for_in(&self, weights: &PackedWeights, context: &Context) -> Result<ConvPlan> {
        Plan::for_weights(context, self, weights, |cpu, packed, chooser| self.blueprint_for(cpu, packed, chooser))
            .map(ConvPlan)
    }

    /// Plans, packs the filter, allocates and runs, on the default threads. `operands` are as for
    /// [`ConvPlan::run_with`]. To run more than once, keep a plan and its weights instead.
    pub fn run(&self, input: &[f32], filter: &[f32], operands: &[&[f32]]) -> Result<Vec<f32>> {
        let plan = self.plan()?;
        plan.input().check_slice(input)?;
        let weights = plan.pack_weights(filter)?;
        run_once(&plan.0, plan.output(), |output, scratch, threads| {
            plan.run_with(input, &weights, operands, output, scratch, threads)
        })
    }

    /// Finds the refusals that only the planner makes, without generating code. They are the same on every CPU.
    pub(crate) fn check_plannable(&self) -> Result<()> {
        self.blueprint(&Cpu::model(kernelsmith_isa::Core::Generic), &mut Chooser::default()).map(drop)
    }

    fn blueprint(&self, cpu: &Cpu, chooser: &mut Chooser) -> Result<Blueprint<Weighted>> {
        self.blueprint_for(cpu, None, chooser)
    }

    fn blueprint_for(&self, cpu: &Cpu, packed: Option<&Packing>, chooser: &mut Chooser) -> Result<Blueprint<Weighted>> {
        let checked = self.check()?;
        let PostOps { operands, sink } = PostOps::new([1.0, 0.0], &self.post_ops, &checked.destination)?;
        let mut machine = Machine::new(cpu);
        if self.is_cold {
            machine.caches.last_level = machine.caches.last_level.min(COLD_LAST_LEVEL_L2_CACHES * machine.caches.l2);
        }
        let mut selector = Selector { machine, accuracy: self.accuracy.get(), kernels: KernelList::default(), chooser };
        let (program, packing, sources): (Box<dyn Program>, _, _) = if self.is_transposed {
            let (program, packing, sources) = Transposed::new(&checked, &sink, self.algorithm, packed, &mut selector)?;
            (Box::new(program), packing, sources)
        } else {
            let (program, format) =
                selector.program(checked.geometry(&checked.axes, &sink), self.algorithm, packed.map(Packing::first))?;
            (program, Packing::single(format), vec![checked.filter_strides])
        };
        packing.check_is(packed)?;
        let mut signature = Weighted::new([checked.source, checked.filter, checked.destination], operands);
        signature.packing = Some((packing, sources));
        Ok(Blueprint { cpu: *cpu, signature, program, kernels: selector.kernels })
    }
}

impl Spelling<Weighted> for Conv {
    fn own_signature(&self, shared: &Weighted) -> Result<Weighted> {
        self.check().map(|checked| shared.with_tensors([checked.source, checked.filter, checked.destination]))
    }
}

impl ConvPlan {
    /// The image that [`run`](Self::run) expects.
    pub fn input(&self) -> &Tensor {
        &self.0.signature().input
    }

    /// The filter that [`pack_weights`](Self::pack_weights) expects.
    pub fn filter(&self) -> &Tensor {
        &self.0.signature().weights
    }

    /// The output that [`run`](Self::run) writes.
    pub fn output(&self) -> &Tensor {
        &self.0.signature().output
    }

    /// Convolves `input` into `output`. The bits of the result do not depend on the threads.
    ///
    /// Apart from waking workers, it takes no lock, allocates nothing and generates no code.
    pub fn run(
        &self,
        input: &[f32],
        weights: &PackedWeights,
        output: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.run_with(input, weights, &[], output, scratch, threads)
    }

    /// Like [`run`](Self::run), with one slice for each binary post-op, a bias included, in their order.
    pub fn run_with(
        &self,
        input: &[f32],
        weights: &PackedWeights,
        operands: &[&[f32]],
        output: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.0.run(input, weights.into(), operands, output, scratch, threads)
    }
}
