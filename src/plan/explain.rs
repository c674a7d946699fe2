//! A plan described for people.

use std::any::Any;
use std::fmt;

use kernelsmith_codegen::{Compiled, compile};
use kernelsmith_isa::Cpu;

use super::{Blueprint, Needs, Outline, Plan, Weighted};
use crate::problem::{Algorithm, Result};

/// What the planner chose, and why it expects that to be fast. `Display` prints all of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The CPU that was planned for.
    pub cpu: Cpu,
    /// `Direct` or `Winograd`.
    pub algorithm: Algorithm,
    /// Tiles and blocks, each with a label.
    pub choices: Vec<(&'static str, String)>,
    /// The threads that the remaining figures are for.
    pub threads: usize,
    /// How many tasks the work is split into.
    pub tasks: usize,
    /// The modelled time on one core.
    pub cycles: f32,
    /// The share of the threads' time that the model expects them to spend in tasks.
    pub busy: f32,
    /// How many times faster than one core the model expects them to be. Splitting can add work.
    pub speedup: f32,
    /// The scratch that a run needs.
    pub scratch_bytes: usize,
    /// The size of the packed weights, or zero if they stay plain.
    pub packed_bytes: usize,
    /// The kernels that a run calls.
    pub kernels: Vec<KernelSummary>,
}

/// One generated kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelSummary {
    /// A C identifier that says what the kernel does.
    pub name: String,
    /// The machine code with its constants. Empty on the interpreter.
    pub code: Vec<u8>,
    /// The modelled number of vector multiply-adds that it does in one run, or for a transform the number of vectors
    /// of channels that it transforms. Zero for other kernels.
    pub work: f32,
}

impl<S: Any> Blueprint<S> {
    /// The planner's choices on one line, for the log.
    pub(super) fn summary(&self) -> String {
        let Outline { algorithm, choices, .. } = self.program.outline(1);
        let choices: String = choices.iter().map(|(label, text)| format!("; {label}: {text}")).collect();
        format!("{algorithm:?} on {}, {}{choices}", self.cpu.core, self.cpu.target.isa)
    }

    pub fn explain(&self, threads: usize) -> Result<Explanation> {
        let needs = Needs::of(&*self.program);
        let workers = needs.workers(threads);
        let outline = self.program.outline(workers);
        let cycles = self.program.cycles();
        let target = self.cpu.target;
        let mut kernels = Vec::new();
        for (index, recipe) in self.kernels.0.iter().enumerate() {
            let code = match compile(recipe.function(target), target)? {
                Compiled::MachineCode(code) => code,
                Compiled::Program(_) => Vec::new(),
            };
            let work = outline.work.iter().filter(|(id, _)| id.0 == index).map(|(_, work)| work).sum();
            kernels.push(KernelSummary { name: recipe.to_string(), code, work });
        }
        Ok(Explanation {
            cpu: self.cpu,
            algorithm: outline.algorithm,
            choices: outline.choices,
            threads: threads.max(1),
            tasks: outline.tasks,
            cycles,
            busy: (outline.task_cycles / (outline.makespan * threads.max(1) as f32)).min(1.0),
            speedup: cycles / outline.makespan,
            scratch_bytes: needs.scratch_bytes(&*self.program, threads),
            packed_bytes: packed_bytes(&self.signature),
            kernels,
        })
    }
}

impl<S: Any> Plan<S> {
    pub fn explain(&self, threads: usize) -> Result<Explanation> {
        Ok(Explanation { packed_bytes: packed_bytes(&*self.signature), ..self.blueprint.explain(threads)? })
    }
}

fn packed_bytes(signature: &dyn Any) -> usize {
    signature.downcast_ref().map_or(0, Weighted::packed_bytes)
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Explanation { tasks, threads, busy, speedup, .. } = self;
        let mut line = |label: &str, text: fmt::Arguments| writeln!(f, "{label:<16}{text}");
        line("cpu", format_args!("{}, {}", self.cpu.core, self.cpu.target.isa))?;
        line("algorithm", format_args!("{:?}", self.algorithm))?;
        self.choices.iter().try_for_each(|(label, text)| line(label, format_args!("{text}")))?;
        line(
            "tasks",
            format_args!("{tasks} on {threads} thread(s), {:.0}% busy, speed-up {speedup:.1} (modelled)", busy * 100.0),
        )?;
        line("cycles", format_args!("{:.0} (modelled)", self.cycles))?;
        line("scratch", format_args!("{} bytes", self.scratch_bytes))?;
        line("packed weights", format_args!("{} bytes", self.packed_bytes))?;
        self.kernels.iter().try_for_each(|kernel| match kernel.code.len() {
            0 => line("kernel", format_args!("{}, interpreted", kernel.name)),
            bytes => line("kernel", format_args!("{}, {bytes} bytes", kernel.name)),
        })
    }
}
