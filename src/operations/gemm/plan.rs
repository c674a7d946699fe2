//! Planning a matrix product, and running the plan.

use std::sync::Arc;

use kernelsmith_isa::Cpu;

use super::Gemm;
use super::blocked::Blocked;
use super::choose::{BSource, choose};
use super::shape::{COLUMNS, ROWS, Shape, padded};
use crate::plan::choices::Chooser;
use crate::plan::cost::Machine;
use crate::plan::{
    Blueprint, Context, FilterStrides, Format, KernelList, PackedWeights, Packing, Plan, Spelling, Weighted, Weights,
    max_workers, packing, planned, run_once,
};
use crate::problem::{Result, Tensor};
use crate::runtime::Threads;

/// A matrix product with its kernels. It is immutable, cheap to clone, and may run on many threads at once.
///
/// ```
/// use kernelsmith::{Gemm, Scratch, Threads};
///
/// let (plan, threads) = (Gemm::new(1, 2, 2).bias().packed().plan()?, Threads::default());
/// let b = plan.pack_weights(&[1.0, 2.0, 3.0, 4.0])?;
/// let (mut scratch, mut c) = (Scratch::new(plan.scratch_bytes(threads.count())), [0.0; 2]);
/// plan.run_with(&[1.0, 10.0], &b, &[&[0.5, 0.25]], &mut c, &mut scratch, &threads)?;
/// assert_eq!(c, [31.5, 42.25]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GemmPlan(pub(crate) Arc<Plan<Weighted>>);

planned!(Gemm => GemmPlan, then generate_packer);
packing!(GemmPlan, 0);

impl Gemm {
    /// Plans for a B that was packed for another `m` or batch of A.
    pub fn plan_for(&self, weights: &PackedWeights) -> Result<GemmPlan> {
        self.plan_for_in(weights, &Context::default())
    }

    /// Like [`plan_for`](Gemm::plan_for), with another cache or back end.
    pub fn plan_for_in(&self, weights: &PackedWeights, context: &Context) -> Result<GemmPlan> {
        Plan::for_weights(context, self, weights, |cpu, packed, chooser| self.blueprint_for(cpu, packed, chooser))
            .map(GemmPlan)
    }

    /// Plans, allocates C as zeros and runs, on the default threads. `operands` are as for [`GemmPlan::run_with`].
    pub fn run(&self, a: &[f32], b: &[f32], operands: &[&[f32]]) -> Result<Vec<f32>> {
        let plan = Gemm { is_packed: false, ..self.clone() }.plan()?;
        plan.a().check_slice(a)?;
        run_once(&plan.0, plan.c(), |c, scratch, threads| plan.run_with(a, b, operands, c, scratch, threads))
    }

    fn blueprint(&self, cpu: &Cpu, chooser: &mut Chooser) -> Result<Blueprint<Weighted>> {
        self.blueprint_for(cpu, None, chooser)
    }

    fn blueprint_for(&self, cpu: &Cpu, packed: Option<&Packing>, chooser: &mut Chooser) -> Result<Blueprint<Weighted>> {
        let (mut signature, mut shape) = self.check()?;
        let machine = Machine::new(cpu);
        let is_packed = self.is_packed || packed.is_some();
        let plain_b = shape.b;
        let slabs = &padded(signature.weights.shape(), 1)[..ROWS];
        chooser.begin();
        let (shape, choice, cycles) = if is_packed {
            shape.count_slabs(slabs);
            choose(&[shape.with_long_rows()], &[BSource::Packed], packed, &machine, chooser)?
        } else {
            let transposed = shape.transposed();
            let shapes = [shape, transposed].map(Shape::with_long_rows);
            choose(&shapes, &[BSource::InPlace, BSource::Staged], None, &machine, chooser)?
        };

        let format = is_packed.then(|| Format {
            element: signature.weights.element(),
            slabs: slabs.iter().copied().collect(),
            columns: self.n,
            width: choice.tile.packed_width(),
            taps: [1; 3],
            inputs: self.k,
            winograd: None,
        });
        let mut kernels = KernelList::default();
        let is_small = max_workers(cycles) == 1 && !signature.output.is_empty();
        let program = Box::new(Blocked::new(shape, choice, cycles, format.as_ref(), is_small, &machine, &mut kernels));
        if let Some(packing) = format.map(Packing::single) {
            packing.check_is(packed)?;
            let strides = FilterStrides::new(&plain_b.strides[..ROWS], plain_b.depth, plain_b.strides[COLUMNS]);
            signature.packing = Some((packing, vec![strides]));
        }
        Ok(Blueprint { cpu: *cpu, signature, program, kernels })
    }
}

impl Spelling<Weighted> for Gemm {
    fn own_signature(&self, shared: &Weighted) -> Result<Weighted> {
        let (Weighted { input, weights, output, .. }, _) = self.check()?;
        Ok(shared.with_tensors([input, weights, output]))
    }
}

impl GemmPlan {
    /// The A that [`run`](Self::run) expects.
    pub fn a(&self) -> &Tensor {
        &self.0.signature().input
    }

    /// The plain B that [`run`](Self::run) or [`pack_weights`](Self::pack_weights) expects.
    pub fn b(&self) -> &Tensor {
        &self.0.signature().weights
    }

    /// The C that [`run`](Self::run) writes.
    pub fn c(&self) -> &Tensor {
        &self.0.signature().output
    }

    /// Multiplies `a` by `b` into `c`. `b` is a slice or [`PackedWeights`], as the descriptor said.
    ///
    /// The bits of the result do not depend on the threads. Apart from waking workers, it takes no lock, allocates
    /// nothing and generates no code.
    #[inline(always)]
    pub fn run<'b>(
        &self,
        a: &[f32],
        b: impl Into<Weights<'b>>,
        c: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.run_with(a, b, &[], c, scratch, threads)
    }

    /// Like [`run`](Self::run), with one slice for each binary post-op, a bias included, in their order.
    #[inline(always)]
    pub fn run_with<'b>(
        &self,
        a: &[f32],
        b: impl Into<Weights<'b>>,
        operands: &[&[f32]],
        c: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.0.run(a, b.into(), operands, c, scratch, threads)
    }
}
