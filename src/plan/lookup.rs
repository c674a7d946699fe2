//! Where a descriptor's plan comes from: a bundle, the cache, or the planner, with the context's choices.

use std::sync::Arc;

use kernelsmith_isa::Cpu;

use super::context::Guide;
use super::{Blueprint, Context, KernelSource, Key, PackedWeights, Packing, Plan, Weighted, bundled};
use crate::plan::choices::Chooser;
use crate::problem::Result;

/// An allowance for a plan's own tables, in the cache's budget.
const PLAN_BYTES: usize = 2048;

/// One of the ways to describe a problem. A bundle serves them all with one plan, but each has its own rules for
/// slices: a layout may be dense in one and given as strides in another.
pub(crate) trait Spelling<S>: Key {
    /// The signature of the `shared` plan, with this descriptor's own tensors.
    fn own_signature(&self, shared: &S) -> Result<S>;
}

impl<S: Send + Sync + 'static> Plan<S> {
    /// The plan for `key` in the context's cache. On a miss, its kernels too are generated only if they are not there.
    pub fn cached(
        context: &Context,
        key: &impl Key,
        blueprint: impl FnOnce(&Cpu) -> Result<Blueprint<S>>,
    ) -> Result<Arc<Self>> {
        let made = || Plan::guided(context, key, |cpu, _| blueprint(cpu));
        // A bundle comes first, since even asking for the CPU tries executable memory.
        Ok(Plan::bundled(context, key).map_or_else(made, Ok)?.observed(context))
    }

    /// Like [`cached`](Self::cached), for a planner whose choices can be given.
    pub fn chosen(
        context: &Context,
        key: &impl Spelling<S>,
        blueprint: impl FnOnce(&Cpu, &mut Chooser) -> Result<Blueprint<S>>,
    ) -> Result<Arc<Self>> {
        let plan = Plan::bundled_as(context, key)?.map_or_else(|| Plan::guided(context, key, blueprint), Ok)?;
        Ok(plan.observed(context))
    }

    /// A bundle's plan, which checks slices as `key` says, however the dumped descriptor was spelt.
    fn bundled_as(context: &Context, key: &impl Spelling<S>) -> Result<Option<Arc<Self>>> {
        let Some(shared) = Self::bundled(context, key) else { return Ok(None) };
        let signature = key.own_signature(shared.signature())?;
        Ok(Some(Arc::new(shared.with_signature(Arc::new(signature)))))
    }

    fn bundled(context: &Context, key: &impl Key) -> Option<Arc<Self>> {
        matches!(context.guide, Guide::Model | Guide::Tuned(_)).then(|| bundled::find(key, context.max_isa))?
    }

    fn guided(
        context: &Context,
        key: &impl Key,
        blueprint: impl FnOnce(&Cpu, &mut Chooser) -> Result<Blueprint<S>>,
    ) -> Result<Arc<Self>> {
        let cpu = context.cpu()?;
        let (choices, is_forced) = match &context.guide {
            Guide::Survey(survey) => return survey.plan(key, blueprint),
            Guide::Forced(choices) => (choices, true),
            Guide::Tuned(tuning) if let Some(choices) = tuning.choices(key, &cpu) => (choices, false),
            _ => return Plan::in_cache(context, &cpu, key, || blueprint(&cpu, &mut Chooser::default())),
        };
        Plan::in_cache(context, &cpu, &(key.clone(), (choices.clone(), is_forced)), || {
            let mut chooser = if is_forced { Chooser::forced(choices) } else { Chooser::advised(choices) };
            blueprint(&cpu, &mut chooser).and_then(|blueprint| chooser.finish().map(|_| blueprint))
        })
    }

    fn in_cache(
        context: &Context,
        cpu: &Cpu,
        key: &impl Key,
        blueprint: impl FnOnce() -> Result<Blueprint<S>>,
    ) -> Result<Arc<Self>> {
        let cache = context.cache();
        cache.get_or_create(cpu.target, key, || {
            let blueprint = blueprint()?;
            log::debug!(target: "kernelsmith::plan", "planned {key:?}: {}", blueprint.summary());
            let plan = Plan::load(blueprint, KernelSource::Cache(cache.downgrade()))?;
            let code: usize = plan.kernels.iter().map(|kernel| kernel.bytes()).sum();
            let bytes = PLAN_BYTES + plan.blueprint.program.heap_bytes() + code;
            Ok((plan, bytes))
        })
    }
}

impl Plan<Weighted> {
    /// The plan for `descriptor` that reads `weights`: a bundle's or the tuned one, if that does, and otherwise one
    /// that is made for them.
    pub fn for_weights(
        context: &Context,
        descriptor: &impl Spelling<Weighted>,
        weights: &PackedWeights,
        blueprint: impl Fn(&Cpu, Option<&Packing>, &mut Chooser) -> Result<Blueprint<Weighted>>,
    ) -> Result<Arc<Self>> {
        let reads_them = |plan: &Arc<Self>| plan.signature().accept(weights.into()).is_some();
        let mut preferred = Self::bundled_as(context, descriptor)?.filter(reads_them);
        if let (None, Guide::Tuned(tuning)) = (&preferred, &context.guide)
            && tuning.choices(descriptor, &context.cpu()?).is_some()
        {
            let tuned = Self::guided(context, descriptor, |cpu, chooser| blueprint(cpu, None, chooser))?;
            preferred = Some(tuned).filter(reads_them);
        }
        let packing = weights.packing();
        let made = || {
            let key = (descriptor.clone(), packing.clone());
            Self::guided(context, &key, |cpu, chooser| blueprint(cpu, Some(packing), chooser))
        };
        Ok(preferred.map_or_else(made, Ok)?.observed(context))
    }
}
