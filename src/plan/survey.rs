//! Planning for any CPU, without the cache and without executable memory.
//!
//! A survey goes through the same `plan_in` as everyone else, in a context that never leaves this crate, so its plans
//! run only where a bundle has supplied their kernels.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kernelsmith_isa::Cpu;

use super::choices::Chooser;
use super::context::Guide;
use super::{Blueprint, Context, Descriptor, Explanation, KernelSource, Key, Linker, Plan, PlanTable};
use crate::problem::Result;
use crate::runtime::heap::check_planning_headroom;
use crate::runtime::kernel::Kernel;

#[derive(derive_more::Debug)]
#[debug("Survey({cpu:?})")]
pub(crate) struct Survey {
    pub cpu: Cpu,
    linker: Linker,
    explained_threads: Option<usize>,
    findings: Mutex<Findings>,
}

/// What planning left behind.
#[derive(Default)]
pub(crate) struct Findings {
    pub chooser: Chooser,
    /// Every plan that was made, under its key.
    pub plans: PlanTable,
    /// For each plan, see `Program::only_call`.
    pub only_calls: Vec<Option<(usize, bool)>>,
    pub explanations: Vec<Explanation>,
}

impl Survey {
    pub fn new(cpu: Cpu, linker: Linker) -> Survey {
        Survey { cpu, linker, explained_threads: None, findings: Mutex::default() }
    }

    /// A survey whose plans get no kernels.
    pub fn dry(cpu: Cpu) -> Survey {
        Survey::new(cpu, Arc::new(|_| Ok(Kernel::absent())))
    }

    /// The same survey, which also explains each plan for this many threads.
    pub fn explaining(self, threads: usize) -> Survey {
        Survey { explained_threads: Some(threads), ..self }
    }

    /// Plans `descriptor`, and asks the linker for every kernel that it can ever need.
    pub fn run(self, descriptor: &impl Descriptor, findings: Findings) -> Result<Findings> {
        check_planning_headroom()?;
        let survey = Arc::new(Survey { findings: Mutex::new(findings), ..self });
        let context = Context::default().guided(Guide::Survey(survey.clone()));
        descriptor.compile(&context)?;
        Ok(std::mem::take(&mut survey.findings()))
    }

    pub fn plan<S: Send + Sync + 'static>(
        &self,
        key: &impl Key,
        blueprint: impl FnOnce(&Cpu, &mut Chooser) -> Result<Blueprint<S>>,
    ) -> Result<Arc<Plan<S>>> {
        let mut findings = self.findings();
        let blueprint = blueprint(&self.cpu, &mut findings.chooser)?;
        findings.only_calls.push(blueprint.program.only_call().map(|(kernel, swaps)| (kernel.0, swaps)));
        if let Some(threads) = self.explained_threads {
            findings.explanations.push(blueprint.explain(threads)?);
        }
        let plan = Arc::new(Plan::load(blueprint, KernelSource::Linker(self.linker.clone()))?);
        findings.plans.or_insert(key, plan.clone());
        Ok(plan)
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<Chooser> for Findings {
    fn from(chooser: Chooser) -> Findings {
        Findings { chooser, ..Findings::default() }
    }
}
