//! A problem as the commands that are not benchdnn's see it.

use std::cell::OnceCell;
use std::time::Duration;

use kernelsmith::cpu::Cpu;
use kernelsmith::tuning::Choices;
use kernelsmith::{Context, Problem, Threads};

use super::options::Options;
use super::study::{Study, study};
use crate::base::stop::Result;
use crate::operation::{Arguments, Caller, Chain, Operation, Schedule, slices};

/// What a command does with each problem.
pub type Visitor<'a> = dyn FnMut(Subject) -> Result<()> + 'a;

pub struct Subject<'a> {
    pub problem: Problem,
    /// The arguments that describe it.
    pub reproducer: &'a str,
    pub options: &'a Options,
    /// Plans in a context, and gives the least milliseconds that a run takes, found in about this much time.
    pub time: &'a dyn Fn(&Context, Duration) -> Result<f64>,
    /// Checks it, and then times and profiles it on each number of threads.
    pub study: &'a dyn Fn(&[usize]) -> Result<Study>,
}

impl Subject<'_> {
    /// All choices for `cpu`, given `--choose` or else `--tuning`.
    pub fn choices(&self, cpu: &Cpu) -> Result<Choices> {
        let Options { choices, tuning, .. } = self.options;
        let tuned = tuning.get(&self.problem, cpu).filter(|_| choices.is_empty());
        let tuned = tuned.and_then(|tuned| self.problem.decide(cpu, tuned).ok());
        Ok(tuned.map_or_else(|| self.problem.decide(cpu, choices), Ok)?.choices)
    }
}

pub(super) fn visit(
    operation: &impl Operation,
    chain: &Chain,
    reproducer: &str,
    options: &Options,
    visitor: &mut Visitor,
) -> Result<()> {
    let (threads, data) = (&Threads::default(), OnceCell::new());
    let time = |context: &Context, budget| {
        let plan = operation.plan(context)?;
        let needs = operation.needs(&plan, threads.count())?;
        needs.check_memory(false, true)?;
        let (inputs, operands) = data.get_or_init(|| (needs.new_inputs(), needs.new_operands()));
        let (inputs, operands) = (&slices(inputs), &slices(operands));
        let (output, scratch) = (&mut *needs.new_output(operation.appendix_len(), false), &mut *needs.new_scratch()?);
        output.fill(0.0);
        let mut caller = Caller::new(Schedule::Budget(budget));
        operation.run(&plan, Arguments { inputs, operands, output, scratch, threads }, &mut caller)?;
        Ok(caller.times.least)
    };
    let study = |thread_counts: &[usize]| study(operation, chain, options, thread_counts);
    visitor(Subject { problem: operation.problem(), reproducer, options, time: &time, study: &study })
}
