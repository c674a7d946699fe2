//! The choices that a tuning file has for each descriptor.

use kernelsmith_isa::{Core, Cpu, Isa};

use super::choices::Choices;
use super::{Key, Table};

#[derive(Clone, Debug, Default)]
pub(crate) struct Advice {
    tuned: Table<Vec<Tuned>>,
    count: usize,
}

#[derive(Clone, Debug)]
struct Tuned {
    on: (Core, Isa),
    choices: Choices,
    position: usize,
}

impl Advice {
    /// The choices for this very core, or else for the broader one that older releases took it for.
    pub fn choices(&self, descriptor: &impl Key, cpu: &Cpu) -> Option<&Choices> {
        let all = self.tuned.get(descriptor)?;
        let tuned_on = |core| all.iter().find(|tuned| tuned.on == (core, cpu.target.isa));
        tuned_on(cpu.core).or_else(|| tuned_on(cpu.core.broader()?)).map(|tuned| &tuned.choices)
    }

    /// Returns the entry's position in the order of insertion. One that replaces another takes its position.
    pub fn insert(&mut self, descriptor: &impl Key, on: (Core, Isa), choices: Choices) -> usize {
        let all = self.tuned.or_insert(descriptor, Vec::new());
        if let Some(known) = all.iter_mut().find(|tuned| tuned.on == on) {
            known.choices = choices;
            return known.position;
        }
        all.push(Tuned { on, choices, position: self.count });
        self.count += 1;
        self.count - 1
    }
}
