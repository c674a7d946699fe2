//! What the plans of all operations share: a program, its kernels, and launching it on scratch and threads.
//!
//! An operation checks its descriptor, makes a [`Blueprint`] for a CPU, and gets a [`Plan`] from the cache. Its `run`
//! checks the caller's slices against its own signature and then calls [`Plan::launch`].

mod advice;
mod bundled;
pub(crate) mod cache;
pub(crate) mod choices;
mod compile;
mod context;
pub(crate) mod cost;
mod explain;
mod lookup;
mod methods;
mod program;
mod survey;
mod table;
mod weights;
mod workspace;

use std::sync::Arc;

use kernelsmith_isa::Cpu;

pub(crate) use self::advice::Advice;
pub(crate) use self::bundled::register_plans;
pub use self::cache::{Cache, CacheStats};
pub use self::compile::{Compilation, Descriptor, PlanId, Plans};
pub use self::context::Context;
use self::cost::constants::WORKER_CYCLES;
pub use self::explain::{Explanation, KernelSummary};
pub(crate) use self::lookup::Spelling;
pub(crate) use self::methods::{descriptor, packing, planned, run_once};
pub(crate) use self::program::*;
pub(crate) use self::survey::{Findings, Survey};
pub(crate) use self::table::{Key, PlanTable, Table};
pub(crate) use self::weights::{FilterStrides, Format, MAX_BATCH_AXES, Packing, Weighted};
pub use self::weights::{PackedWeights, Weights};
pub use self::workspace::Workspace;
use crate::problem::{Error, Result};
use crate::runtime::kernel::Kernel;
use crate::runtime::threads::MAX_THREADS;
use crate::runtime::{Threads, check_thread};

/// A planned problem before any code exists. `S` is the operation's signature: what it checks a call against.
#[derive(Debug)]
pub(crate) struct Blueprint<S> {
    pub cpu: Cpu,
    pub signature: S,
    pub program: Box<dyn Program>,
    pub kernels: KernelList,
}

/// A blueprint with its kernels loaded.
#[derive(derive_more::Debug)]
#[debug("Plan {{ signature: {signature:?}, blueprint: {blueprint:?} }}")]
pub(crate) struct Plan<S> {
    blueprint: Arc<Blueprint<()>>,
    /// Apart from the blueprint, since plans that share a program may accept different slices.
    signature: Arc<S>,
    kernels: Vec<Arc<Kernel>>,
    /// The same, for a call that flushes denormals.
    flushing: Vec<Arc<Kernel>>,
    /// See [`Program::only_call`].
    only_call: Option<(Arc<Kernel>, bool)>,
    needs: Needs,
    source: KernelSource,
}

/// What a program asks of a call.
#[derive(Clone, Copy)]
struct Needs {
    common_bytes: usize,
    slot_bytes: usize,
    max_workers: usize,
}

/// The most workers that this much work is worth.
pub(crate) fn max_workers(cycles: f32) -> usize {
    ((cycles / WORKER_CYCLES) as usize).clamp(1, MAX_THREADS)
}

impl Needs {
    fn of(program: &dyn Program) -> Needs {
        Needs {
            common_bytes: program.common_bytes(),
            slot_bytes: program.slot_bytes(),
            max_workers: max_workers(program.cycles()).min(program.most_tasks().max(1)),
        }
    }

    fn workers(self, threads: usize) -> usize {
        threads.clamp(1, self.max_workers)
    }

    fn scratch_bytes(self, program: &dyn Program, threads: usize) -> usize {
        let workers = self.workers(threads);
        let slots = if workers > 1 { program.scratch_bytes(workers) } else { self.slot_bytes };
        match slots.saturating_add(self.common_bytes) {
            0 => 0,
            bytes => bytes.saturating_add(SCRATCH_ALIGNMENT - 1),
        }
    }
}

impl<S: Send + Sync + 'static> Plan<S> {
    pub fn load(blueprint: Blueprint<S>, source: KernelSource) -> Result<Plan<S>> {
        let kernels = blueprint.kernels.load(&source, blueprint.cpu.target)?;
        let program = &*blueprint.program;
        let only_call = program.only_call().map(|(id, swaps)| (kernels[id.0].clone(), swaps));
        let flushing = kernels.iter().map(Kernel::flushing).collect();
        let needs = Needs::of(program);
        let Blueprint { cpu, signature, program, kernels: recipes } = blueprint;
        let blueprint = Arc::new(Blueprint { cpu, signature: (), program, kernels: recipes });
        Ok(Plan { blueprint, signature: Arc::new(signature), kernels, flushing, only_call, needs, source })
    }

    /// The same program and kernels, with another signature.
    fn with_signature(&self, signature: Arc<S>) -> Plan<S> {
        Plan {
            blueprint: self.blueprint.clone(),
            signature,
            kernels: self.kernels.clone(),
            flushing: self.flushing.clone(),
            only_call: self.only_call.clone(),
            needs: self.needs,
            source: self.source.clone(),
        }
    }

    /// The same plan with the context's profile, if it has one. No cache keeps that, so that only those who ask for
    /// the clock pay for it.
    fn observed(self: Arc<Self>, context: &Context) -> Arc<Plan<S>> {
        let Some(profile) = context.profile() else { return self };
        let timers: Vec<_> = self.blueprint.kernels.0.iter().map(|recipe| profile.timer(recipe.to_string())).collect();
        let [kernels, flushing] = [&self.kernels, &self.flushing].map(|kernels| {
            kernels.iter().zip(&timers).map(|(kernel, timer)| kernel.clone().timed(timer.clone())).collect()
        });
        Arc::new(Plan { kernels, flushing, only_call: None, ..self.with_signature(self.signature.clone()) })
    }

    #[inline]
    pub fn signature(&self) -> &S {
        &self.signature
    }

    pub fn scratch_bytes(&self, threads: usize) -> usize {
        self.needs.scratch_bytes(&*self.blueprint.program, threads)
    }

    /// The workers that a call will have, if there is scratch for them.
    pub fn check_scratch(&self, scratch: &[u8], threads: &Threads) -> Result<usize> {
        let workers = if self.needs.max_workers > 1 { self.needs.workers(threads.count()) } else { 1 };
        match self.scratch_bytes(workers) {
            needed if scratch.len() < needed => {
                Err(Error::ScratchTooSmall { given: scratch.len(), needed, threads: threads.count() })
            }
            _ => Ok(workers),
        }
    }

    /// Checks the scratch and the thread, and runs the program unless there are no `tensors` because the output is empty.
    ///
    /// # Safety
    /// The tensors are those that the program expects, with the planned sizes, and no output overlaps another tensor.
    pub unsafe fn launch(&self, tensors: Option<&Tensors>, scratch: &mut [u8], threads: &Threads) -> Result<()> {
        let needs = self.needs;
        let isa = self.blueprint.cpu.target.isa;
        let workers = self.check_scratch(scratch, threads)?;
        check_thread(isa)?;
        if let Some(tensors) = tensors {
            let common = RawAddress(RawAddress::of(scratch.as_mut_ptr()).0.next_multiple_of(SCRATCH_ALIGNMENT));
            let slots = common.plus_bytes(needs.common_bytes);
            let slot_bytes = needs.slot_bytes;
            let kernels = if threads.flushes_denormals() { &self.flushing } else { &self.kernels };
            let call = Call { kernels, isa, tensors, common, slots, slot_bytes, workers, threads };
            // SAFETY: the caller vouches for the tensors, and the scratch is long enough and borrowed exclusively.
            unsafe { self.blueprint.program.run(&call) };
        }
        Ok(())
    }
}
