//! All that a report measures of one problem.

use kernelsmith::{Profile, Threads};

use super::options::Options;
use crate::base::stop::{Result, Stop};
use crate::operation::{Caller, Chain, Operation, Rig, Sample, Schedule, Times};

pub struct Study {
    pub algorithm: String,
    /// Those of the direct algorithm.
    pub operations: f64,
    /// The relative L2 error.
    pub error: f64,
    /// Those of all the plain tensors.
    pub bytes: f64,
    /// Those of the second input, which is the one that can be packed.
    pub weight_bytes: f64,
    pub trials: Vec<Trial>,
}

/// The runs on one number of threads.
pub struct Trial {
    pub threads: usize,
    pub times: Times,
    /// From a second plan, whose kernels are timed.
    pub profiled: Sample,
}

pub(super) fn study(
    operation: &impl Operation,
    chain: &Chain,
    options: &Options,
    thread_counts: &[usize],
) -> Result<Study> {
    let (context, profile, all_threads) = (options.context(), Profile::default(), Threads::default());
    let (plan, timed_plan) = (operation.plan(&context)?, operation.plan(&context.with_profile(profile.clone()))?);
    let needs = operation.needs(&plan, all_threads.count())?;
    chain.check_layouts(needs.operands)?;
    needs.check_memory(true, true)?;
    let rig = Rig::new(operation, &needs, chain);
    let comparison = rig.compare(&rig.run(&plan, &all_threads, &mut Caller::new(Schedule::Once))?);
    if !comparison.passed() {
        return Err(Stop::Failed(comparison.to_string()));
    }

    let trial = |&threads: &usize| {
        let [mut plain, mut timed] = [options.schedule(); 2].map(Caller::new);
        timed.profile = Some(profile.clone());
        rig.run(&plan, &all_threads.limit(threads), &mut plain)?;
        rig.run(&timed_plan, &all_threads.limit(threads), &mut timed)?;
        Ok(Trial { threads, times: plain.times, profiled: timed.fastest.expect("every schedule makes a call") })
    };
    let (read, written) = needs.traffic();
    Ok(Study {
        trials: thread_counts.iter().map(trial).collect::<Result<_>>()?,
        algorithm: needs.algorithm.clone(),
        operations: operation.flops(),
        error: comparison.relative_error,
        bytes: read + written,
        weight_bytes: needs.inputs.get(1).map_or(0, |tensor| tensor.len() * size_of::<f32>()) as f64,
    })
}
