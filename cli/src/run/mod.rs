//! What each mode does with an operation.

pub mod options;
mod study;
mod subject;

use std::cell::RefCell;

use kernelsmith::Threads;
use kernelsmith_reference::Comparison;

use self::options::{Mode, Options};
pub use self::study::{Study, Trial};
pub use self::subject::{Subject, Visitor};
use crate::base::stop::{Result, Stop};
use crate::operation::{Caller, Chain, Needs, Operation, Rig, Schedule, Times, time_creation};

pub enum Outcome {
    Listed,
    Visited,
    Planned { implementation: String, result: Finding },
}

/// What a mode found out about a plan.
pub enum Finding {
    Created,
    Ran,
    Reproduced,
    Compared(Comparison),
    Timed(Measurement),
}

pub struct Measurement {
    pub run: Times,
    /// `most` is a cache miss and `least` a hit.
    pub creation: Times,
    pub flops: f64,
    pub bytes_read: f64,
    pub bytes_written: f64,
}

/// What to do with an operation.
pub struct Job<'a, 'v> {
    pub options: &'a Options,
    /// The arguments that run this operation alone.
    pub reproducer: &'a str,
    /// Takes the operation, whatever the mode.
    pub visitor: Option<&'a RefCell<&'v mut Visitor<'v>>>,
}

impl Job<'_, '_> {
    pub fn execute(&self, operation: &impl Operation, chain: &Chain) -> Result<Outcome> {
        if let Some(visitor) = self.visitor {
            subject::visit(operation, chain, self.reproducer, self.options, *visitor.borrow_mut())?;
            return Ok(Outcome::Visited);
        }
        let context = self.options.context();
        let plan = operation.plan(&context)?;
        let needs = operation.needs(&plan, Threads::default().count())?;
        chain.check_layouts(needs.operands)?;
        let implementation = format!("{}:{}", needs.algorithm, context.cpu()?.target.isa);
        if !(self.options.filters.admit(&implementation) && self.options.global_filters.admit(&implementation)) {
            return Err(Stop::Skipped(format!("--impl or --skip-impl rules out {implementation}")));
        }
        let result = match self.options.mode {
            Mode::Create => Finding::Created,
            _ => self.run(operation, &plan, &needs, chain)?,
        };
        Ok(Outcome::Planned { implementation, result })
    }

    fn run<O: Operation>(&self, operation: &O, plan: &O::Plan, needs: &Needs, chain: &Chain) -> Result<Finding> {
        let mode = self.options.mode;
        let is_repeated = matches!(mode, Mode::Time | Mode::Fast);
        needs.check_memory(mode == Mode::Check, is_repeated)?;
        let rig = Rig::new(operation, needs, chain);
        let mut caller = Caller::new(match mode {
            _ if is_repeated => self.options.schedule(),
            Mode::Single => Schedule::Cold,
            _ => Schedule::Once,
        });
        let output = rig.run(plan, &Threads::default(), &mut caller)?;
        Ok(match mode {
            Mode::Check => Finding::Compared(rig.compare(&output)),
            Mode::Bitwise => {
                let again = rig.run(plan, &Threads::default(), &mut caller)?;
                if output.iter().zip(&*again).any(|(first, second)| first.to_bits() != second.to_bits()) {
                    return Err(Stop::Failed("two runs gave different bits".into()));
                }
                Finding::Reproduced
            }
            _ if mode.is_timed() => {
                let creation = time_creation(&self.options.context(), |context| operation.plan(context))?;
                let (bytes_read, bytes_written) = needs.traffic();
                let flops = operation.flops();
                Finding::Timed(Measurement { run: caller.times, creation, flops, bytes_read, bytes_written })
            }
            _ => Finding::Ran,
        })
    }
}
