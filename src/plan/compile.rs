//! The compile phase: all of a model's kernels, generated in parallel before anything runs.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::OnceLock;

use derive_more::Debug;

use super::Context;
use crate::problem::{Error, Result, Serial};
use crate::runtime::Threads;

/// A problem that can be planned. Every descriptor is one, and a framework's own node type can be.
pub trait Descriptor: Send + Sync + 'static {
    /// What planning gives.
    type Plan: Send + Sync + 'static;

    /// Plans, and generates every kernel that the plan can ever need, including those that pack weights.
    fn compile(&self, context: &Context) -> Result<Self::Plan>;

    /// The scratch that serves every call of `plan` on this many threads.
    fn scratch_bytes(plan: &Self::Plan, threads: usize) -> usize;
}

type AnyPlan = Box<dyn Any + Send + Sync>;

/// A [`Descriptor`] of any type.
trait Entry: Send + Sync {
    fn compile(&self, context: &Context) -> Result<Compiled>;
}

struct Compiled {
    plan: AnyPlan,
    scratch_bytes: fn(&AnyPlan, usize) -> usize,
}

impl<D: Descriptor> Entry for D {
    fn compile(&self, context: &Context) -> Result<Compiled> {
        let scratch_bytes =
            |plan: &AnyPlan, threads| plan.downcast_ref().map_or(0, |plan| D::scratch_bytes(plan, threads));
        Ok(Compiled { plan: Box::new(Descriptor::compile(self, context)?), scratch_bytes })
    }
}

/// The descriptors of a model, to be compiled together.
///
/// ```
/// use kernelsmith::{Compilation, Context, Conv, Gemm, Scratch, Threads};
///
/// let (mut model, threads) = (Compilation::new(), Threads::default());
/// let stem = model.add(Conv::new(1, 3, 8, &[16, 16], &[3, 3]));
/// let head = model.add(Gemm::new(1, 1, 2));
/// let plans = model.compile(&Context::default(), &threads)?;
///
/// let (mut scratch, mut c) = (Scratch::new(plans.scratch_bytes(threads.count())), [0.0]);
/// plans.get(head)?.run(&[1.0, 2.0], &[3.0, 4.0], &mut c, &mut scratch, &threads)?;
/// assert_eq!((c, plans.get(stem)?.output().shape()), ([11.0], &[1, 8, 14, 14][..]));
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Debug, Default)]
#[debug("Compilation({} descriptors)", entries.len())]
pub struct Compilation {
    serial: Serial,
    entries: Vec<Box<dyn Entry>>,
}

/// Stands for one descriptor's plan, of type `P`, among the [`Plans`] of its [`Compilation`].
#[derive(Debug)]
#[debug("PlanId({index})")]
pub struct PlanId<P> {
    serial: Serial,
    index: usize,
    plan: PhantomData<fn() -> P>,
}

/// The plans of a [`Compilation`]. They own their kernels, so nothing is generated again, whatever a cache evicts.
#[derive(Debug)]
#[debug("Plans({} plans)", compiled.len())]
pub struct Plans {
    serial: Serial,
    compiled: Vec<Compiled>,
}

impl Compilation {
    /// An empty list.
    pub fn new() -> Compilation {
        Compilation::default()
    }

    /// Appends a descriptor.
    pub fn add<D: Descriptor>(&mut self, descriptor: D) -> PlanId<D::Plan> {
        self.entries.push(Box::new(descriptor));
        PlanId { serial: self.serial, index: self.entries.len() - 1, plan: PhantomData }
    }

    /// Plans all descriptors, in parallel. An error names the first one that was refused.
    pub fn compile(&self, context: &Context, threads: &Threads) -> Result<Plans> {
        let outcomes: Vec<OnceLock<Result<Compiled>>> = self.entries.iter().map(|_| OnceLock::new()).collect();
        threads.run_tasks(threads.count(), outcomes.len(), |_, index| {
            outcomes[index].get_or_init(|| self.entries[index].compile(context));
        });
        let compiled = (outcomes.into_iter().filter_map(OnceLock::into_inner).enumerate())
            .map(|(index, outcome)| outcome.map_err(|cause| Error::Descriptor { index, cause: Box::new(cause) }));
        Ok(Plans { serial: self.serial, compiled: compiled.collect::<Result<_>>()? })
    }
}

impl Plans {
    /// The plan of one descriptor. Fails if that was not among those compiled.
    pub fn get<P: 'static>(&self, id: PlanId<P>) -> Result<&P> {
        let compiled = self.compiled.get(id.index).filter(|_| id.serial == self.serial);
        (compiled.and_then(|compiled| compiled.plan.downcast_ref()))
            .ok_or(Error::Invalid { field: "a plan's id", expected: "from the compilation that made these plans" })
    }

    /// The one size of scratch that serves any of the plans, one at a time, on this many threads.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        self.compiled.iter().map(|compiled| (compiled.scratch_bytes)(&compiled.plan, threads)).max().unwrap_or(0)
    }
}

impl<P> Clone for PlanId<P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for PlanId<P> {}
