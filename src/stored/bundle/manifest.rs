//! All that decides a bundle's bytes.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use kernelsmith_isa::Cpu;

use crate::plan::Survey;
use crate::plan::choices::{Choices, Chooser};
use crate::plan::cost::CACHE_BYTES;
use crate::problem::{Error, Result};
use crate::stored::{FileFormat, Problem, Tuning, record};

const FORMAT: FileFormat = FileFormat { kind: "manifest", version: 1 };

/// A bundle's target, its problems and the planner's choices for them.
///
/// `Display` writes the file, and `FromStr` reads it. The `kernelsmith-dump` crate turns it into an object file.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub(super) name: String,
    pub(super) triple: String,
    pub(super) cpu: Cpu,
    pub(super) entries: Vec<Entry>,
    /// Where each kernel lies in the code, once that has been generated.
    pub(super) kernels: Vec<Placement>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub name: String,
    pub problem: Problem,
    pub choices: Choices,
}

#[derive(Clone, Debug)]
pub(super) struct Placement {
    pub symbol: String,
    pub offset: usize,
    /// Of the machine code.
    pub digest: String,
}

record!(Manifest { name: "name", triple: "triple", cpu: "cpu", entries: "entries", kernels: "kernels" });
record!(Entry { name: "name", problem: "problem", choices: "choices" });
record!(Placement { symbol: "symbol", offset: "offset", digest: "digest" });

impl Manifest {
    /// A bundle without problems, for `cpu` on the platform that the target `triple` names. Its symbols start with
    /// `name`, which is a C identifier.
    pub fn new(name: &str, triple: &str, cpu: Cpu) -> Result<Manifest> {
        Manifest { name: name.into(), triple: triple.into(), cpu, entries: Vec::new(), kernels: Vec::new() }.checked()
    }

    /// Reads a manifest.
    pub fn load(path: impl AsRef<Path>) -> Result<Manifest> {
        FORMAT.load(path.as_ref())?.parse()
    }

    /// Adds a problem, for which the planner makes the choices that are not `forced`. Its name may be any text.
    pub fn add(&mut self, name: &str, problem: impl Into<Problem>, forced: &Choices) -> Result<()> {
        self.add_with(name, problem.into(), Chooser::forced(forced))
    }

    /// Like [`add`](Self::add), with the choices that `tuning` has for the bundle's CPU, if it has any.
    pub fn add_tuned(&mut self, name: &str, problem: impl Into<Problem>, tuning: &Tuning) -> Result<()> {
        let problem = problem.into();
        let chooser = Chooser::advised(tuning.get(&problem, &self.cpu).unwrap_or(&Choices::default()));
        self.add_with(name, problem, chooser)
    }

    /// The start of every symbol.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The platform that the bundle is linked on.
    pub fn triple(&self) -> &str {
        &self.triple
    }

    /// The CPU that its problems are planned for.
    pub fn cpu(&self) -> &Cpu {
        &self.cpu
    }

    /// Each problem with its name and its choices.
    pub fn problems(&self) -> impl Iterator<Item = (&str, &Problem, &Choices)> {
        self.entries.iter().map(|entry| (&*entry.name, &entry.problem, &entry.choices))
    }

    fn add_with(&mut self, name: &str, problem: Problem, chooser: Chooser) -> Result<()> {
        let choices = problem.survey(Survey::dry(self.cpu), chooser.into())?.chooser.finish()?.choices;
        self.entries.push(Entry { name: name.into(), problem, choices });
        Ok(())
    }

    fn checked(self) -> Result<Manifest> {
        let is_identifier = self.name.starts_with(|first: char| first.is_ascii_alphabetic())
            && self.name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !is_identifier {
            return Err(Error::Invalid { field: "a bundle's name", expected: "a letter, then letters, digits and _" });
        }
        let caches = self.cpu.caches;
        if ![caches.l1, caches.l2, caches.last_level].iter().all(|bytes| CACHE_BYTES.contains(bytes)) {
            return Err(Error::Invalid { field: "a cache's size", expected: "from 1 KiB to 1 TiB" });
        }
        Ok(self)
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&FORMAT.write(self))
    }
}

impl FromStr for Manifest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Manifest> {
        FORMAT.read::<Manifest>(text)?.checked()
    }
}
