//! Where plans are made: for which back end, and in which cache.

use std::sync::Arc;

use kernelsmith_isa::{Cpu, Isa, MAX_ISA_VARIABLE};

use super::{Advice, Cache, Survey};
use crate::plan::choices::Choices;
use crate::problem::{Error, Result};
use crate::runtime::{Profile, executable};

/// The host's CPU and a cache. The default has the fastest back end and the global cache, and costs nothing to make.
///
/// ```
/// use kernelsmith::cpu::Isa;
/// use kernelsmith::{Cache, Context};
///
/// let context = Context::default().with_cache(Cache::new(1 << 20)).with_max_isa(Isa::Interpreter);
/// assert_eq!(context.cpu()?.target.isa, Isa::Interpreter);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Context {
    cache: Option<Cache>,
    profile: Option<Profile>,
    pub(super) max_isa: Option<Isa>,
    pub(super) guide: Guide,
}

/// Where the choices of a context's plans come from.
#[derive(Clone, Debug, Default)]
pub(super) enum Guide {
    #[default]
    Model,
    Forced(Choices),
    Tuned(Arc<Advice>),
    Survey(Arc<Survey>),
}

impl Context {
    /// Keeps plans and kernels in `cache`.
    #[must_use]
    pub fn with_cache(self, cache: Cache) -> Context {
        Context { cache: Some(cache), ..self }
    }

    /// Uses no back end above `max`, as [`Cpu::host_up_to`] describes. `KERNELSMITH_MAX_ISA` still applies.
    #[must_use]
    pub fn with_max_isa(self, max: Isa) -> Context {
        Context { max_isa: Some(max), ..self }
    }

    /// Makes plans that add the time in each of their kernels to `profile`.
    #[must_use]
    pub fn with_profile(self, profile: Profile) -> Context {
        Context { profile: Some(profile), ..self }
    }

    pub(crate) fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    pub(crate) fn advised(self, advice: Option<Arc<Advice>>) -> Context {
        self.guided(advice.map_or(Guide::Model, Guide::Tuned))
    }

    /// Forces these choices on every plan, instead of any earlier tuning or choices. Planning fails where they do
    /// not fit.
    #[must_use]
    pub fn with_choices(self, choices: Choices) -> Context {
        self.guided(if choices.is_empty() { Guide::Model } else { Guide::Forced(choices) })
    }

    pub(super) fn guided(self, guide: Guide) -> Context {
        Context { guide, ..self }
    }

    /// The CPU that plans are made for. Its back end runs here: where generated code is forbidden, it is the
    /// interpreter.
    ///
    /// Fails if `KERNELSMITH_MAX_ISA` names no back end.
    pub fn cpu(&self) -> Result<Cpu> {
        if let Guide::Survey(survey) = &self.guide {
            return Ok(survey.cpu);
        }
        let cpu = self.max_isa.map_or_else(Cpu::host, Cpu::host_up_to);
        let cpu = cpu.map_err(|cause| Error::Environment { variable: MAX_ISA_VARIABLE, cause })?;
        let runs = cpu.target.isa == Isa::Interpreter || executable::allowed();
        Ok(if runs { cpu } else { cpu.with_isa(Isa::Interpreter) })
    }

    /// The cache that plans and kernels are kept in.
    pub fn cache(&self) -> &Cache {
        self.cache.as_ref().unwrap_or_else(|| Cache::global())
    }
}
