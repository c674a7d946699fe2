//! Measuring the machine with kernels written in the IR, so that each back end is held against its own limits.

use std::fmt;
use std::time::Duration;

use kernelsmith::cpu::Caches;
use kernelsmith::custom::ir::{BinaryOp, Builder, Count, Element, Function, Source};
use kernelsmith::custom::{Capabilities, Generator, Registry, Rows};
use kernelsmith::{Context, OpPlan, Result, Scratch, Threads};

use super::results::{Bandwidth, Limits};
use crate::operation::{Caller, Schedule};

/// Each limit is the best of several rounds, since a neighbour can slow the machine for the whole of one.
const ROUNDS: usize = 3;
const BUDGET: Schedule = Schedule::Budget(Duration::from_millis(25));
/// Far longer than waking a thread takes.
const TASK_MS: f64 = 2.0;
/// Independent sums for a read: enough that no load waits for an addition.
const READ_SUMS: usize = 8;
/// What the caches of a description may leave out, such as those of other chiplets.
const LEAST_MEMORY_BYTES: usize = 256 << 20;

/// Each kernel repeats its work `passes` times, and stores the total of all its sums in one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Probe {
    /// A pass adds 1 x 1 to each of as many sums as there are registers for.
    MultiplyAdd { passes: usize },
    /// A pass adds up the input, whose length is a multiple of `READ_SUMS` vectors.
    Read { passes: usize, elements: usize },
}

/// Enough for six pipes with a latency of four, where the registers allow.
fn multiply_add_sums(capabilities: Capabilities) -> usize {
    (capabilities.vector_registers - 4).min(24)
}

impl Generator for Probe {
    fn generate(&self, capabilities: Capabilities) -> Function {
        let mut b = Builder::new(capabilities, Element::F32, capabilities.lanes);
        let count = if matches!(self, Probe::Read { .. }) { READ_SUMS } else { multiply_add_sums(capabilities) };
        let sums: Vec<_> = (0..count).map(|_| b.vector(Source::Splat(0))).collect();
        match *self {
            Probe::MultiplyAdd { passes } => {
                let one = b.vector(Source::Splat(1.0_f32.to_bits()));
                b.repeat_hot(passes as i64, |b| sums.iter().for_each(|&sum| b.accumulate(sum, one, one)));
            }
            Probe::Read { passes, elements } => b.repeat(passes as i64, |b| {
                let (input, lanes) = (b.argument(2), b.lanes());
                b.repeat_hot((elements / (count * lanes)) as i64, |b| {
                    for (index, &sum) in sums.iter().enumerate() {
                        b.update(BinaryOp::Add, sum, Source::Memory(input.at(b.bytes(index * lanes))));
                    }
                    b.advance(input, b.bytes(count * lanes));
                });
            }),
        }
        sums[1..].iter().for_each(|&sum| b.update(BinaryOp::Add, sums[0], sum));
        let output = b.argument(1);
        b.store(sums[0], output.at(0), Count::All);
        b.finish()
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Probe::Read { .. }) { "read" } else { "multiply_add" })
    }
}

impl Probe {
    /// A plan for one row.
    fn plan(self, context: &Context) -> Result<OpPlan> {
        let elements = if let Probe::Read { elements, .. } = self { elements } else { 0 };
        let rows = Rows { inputs: vec![elements], output: context.cpu()?.target.isa.capabilities().lanes, cycles: 1 };
        let (mut registry, name) = (Registry::new(), self.to_string());
        // SAFETY: the kernel reads no more than its first row's `elements`, and writes that row's one vector.
        unsafe { registry.register_generator(&name, self, rows) }?;
        registry.rows(&name, 1)?.plan_in(context)
    }
}

fn run(plan: &OpPlan, input: &[f32]) -> Result<Vec<f32>> {
    let (mut output, mut scratch) = (vec![0.0; plan.output().len()], Scratch::try_new(plan.scratch_bytes(1))?);
    plan.run(&[input], &mut output, &mut scratch, &Threads::serial()).map(|()| output)
}

/// Billions of passes a second, when each of the threads runs the probe on its own `share` elements of `data`.
fn rate(probe: impl Fn(usize) -> Probe, data: &[f32], share: usize, threads: &Threads) -> Result<f64> {
    let time = |passes, schedule| -> Result<f64> {
        let (plan, mut caller) = (probe(passes).plan(&Context::default())?, Caller::new(schedule));
        let work = |index: usize| drop(run(&plan, &data[index * share..][..share]).expect("the sizes are the plan's"));
        caller.call(|| {
            threads.parallel_for_with_grain(threads.count(), 1, |range| range.for_each(work));
            Ok(())
        })?;
        Ok(caller.times.least)
    };
    let mut passes = 1;
    while time(passes, Schedule::Runs(2))? < TASK_MS {
        passes *= 2;
    }
    Ok((passes * threads.count()) as f64 / time(passes, BUDGET)? / 1e6)
}

/// The limits of each number of threads.
pub fn measure(counts: &[usize]) -> Result<Vec<Limits>> {
    let cpu = Context::default().cpu()?;
    let (Caches { l2, last_level, .. }, capabilities) = (cpu.caches, cpu.target.isa.capabilities());
    let most_threads = counts.iter().copied().max().unwrap_or(1);
    let memory = (4 * (last_level + most_threads * l2)).max(LEAST_MEMORY_BYTES);
    // Scratch is on huge pages where packed weights would be. It is filled because pages that were never written are
    // all one page of zeros, which stays in the cache. This byte makes floats of about 0.75.
    let mut bytes = Scratch::try_new(memory)?;
    bytes.fill(0x3f);
    // SAFETY: any bits are a float.
    let (_, data, _) = unsafe { bytes.align_to::<f32>() };

    let limits = |&count: &usize| {
        let threads = &Threads::default().limit(count);
        let read = |(level, bytes): (&str, usize)| {
            let step = READ_SUMS * capabilities.lanes;
            let elements = bytes / size_of::<f32>() / count / step * step;
            let bytes = elements * size_of::<f32>();
            let gb_per_s = bytes as f64 * rate(|passes| Probe::Read { passes, elements }, data, elements, threads)?;
            Ok(Bandwidth { level: level.into(), bytes: bytes * count, gb_per_s })
        };
        // The last level can be told from the second only where it is much the larger.
        let last = (last_level / 2 >= 2 * count * l2).then_some(("last-level cache", last_level / 2));
        let levels = [("L2", count * l2 / 2)].into_iter().chain(last).chain([("memory", memory)]);
        let operations = 2 * multiply_add_sums(capabilities) * capabilities.lanes;
        let peak_gflops = operations as f64 * rate(|passes| Probe::MultiplyAdd { passes }, &[], 0, threads)?;
        Ok(Limits { threads: count, peak_gflops, reads: levels.map(read).collect::<Result<_>>()? })
    };
    let mut best = counts.iter().map(limits).collect::<Result<Vec<_>>>()?;
    for index in (1..ROUNDS).flat_map(|_| 0..counts.len()) {
        let (best, next) = (&mut best[index], limits(&counts[index])?);
        best.peak_gflops = best.peak_gflops.max(next.peak_gflops);
        best.reads.iter_mut().zip(next.reads).for_each(|(best, next)| best.gb_per_s = best.gb_per_s.max(next.gb_per_s));
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use kernelsmith::cpu::Isa;

    use super::*;

    #[test]
    fn probes_do_the_work_that_they_are_credited_with() {
        let ramp: Vec<f32> = (0..1024).map(|element| element as f32).collect();
        for isa in Isa::available() {
            let (context, capabilities) = (Context::default().with_max_isa(isa), isa.capabilities());
            let total = |probe: Probe, input| run(&probe.plan(&context).unwrap(), input).unwrap().iter().sum::<f32>();
            assert_eq!(total(Probe::Read { passes: 3, elements: 1024 }, &ramp), 3.0 * ramp.iter().sum::<f32>());
            let products = 5 * multiply_add_sums(capabilities) * capabilities.lanes;
            assert_eq!(total(Probe::MultiplyAdd { passes: 5 }, &[]), products as f32);
        }
    }
}
