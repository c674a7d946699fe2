//! All that decides a bundle's bytes.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use kernelsmith_isa::{Cpu, as_text};
use serde::{Deserialize, Serialize};

use crate::plan::Survey;
use crate::plan::choices::{Choices, Chooser};
use crate::plan::cost::CACHE_BYTES;
use crate::problem::{Error, Result};
use crate::stored::{FileFormat, Problem, Tuning};

const FORMAT: FileFormat = FileFormat { kind: "manifest", version: 1 };

/// A bundle's target, its problems and the planner's choices for them.
///
/// `Display` writes the file, and `FromStr` reads it. The `kernelsmith-dump` crate turns it into an object file.
#[derive(Clone, Debug)]
pub struct Manifest(pub(super) Contents);

/// Private, so that nobody deserialises a manifest that has not been [checked](Manifest::checked).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Contents {
    pub name: String,
    pub triple: String,
    pub cpu: Cpu,
    pub entries: Vec<Entry>,
    /// Where each kernel lies in the code, once that has been generated.
    pub kernels: Vec<Placement>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub name: String,
    pub problem: Problem,
    #[serde(with = "as_text")]
    pub choices: Choices,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Placement {
    pub symbol: String,
    pub offset: usize,
    /// Of the machine code.
    pub digest: String,
}

impl Manifest {
    /// A bundle without problems, for `cpu` on the platform that the target `triple` names. Its symbols start with
    /// `name`, which is a C identifier.
    pub fn new(name: &str, triple: &str, cpu: Cpu) -> Result<Manifest> {
        Manifest::checked(Contents { name: name.into(), triple: triple.into(), cpu, entries: vec![], kernels: vec![] })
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
        let chooser = Chooser::advised(tuning.get(&problem, &self.0.cpu).unwrap_or(&Choices::default()));
        self.add_with(name, problem, chooser)
    }

    /// The start of every symbol.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The platform that the bundle is linked on.
    pub fn triple(&self) -> &str {
        &self.0.triple
    }

    /// The CPU that its problems are planned for.
    pub fn cpu(&self) -> &Cpu {
        &self.0.cpu
    }

    /// Each problem with its name and its choices.
    pub fn problems(&self) -> impl Iterator<Item = (&str, &Problem, &Choices)> {
        self.0.entries.iter().map(|entry| (&*entry.name, &entry.problem, &entry.choices))
    }

    fn add_with(&mut self, name: &str, problem: Problem, chooser: Chooser) -> Result<()> {
        let choices = problem.survey(Survey::dry(self.0.cpu), chooser.into())?.chooser.finish()?.choices;
        self.0.entries.push(Entry { name: name.into(), problem, choices });
        Ok(())
    }

    fn checked(contents: Contents) -> Result<Manifest> {
        let is_identifier = contents.name.starts_with(|first: char| first.is_ascii_alphabetic())
            && contents.name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !is_identifier {
            return Err(Error::Invalid { field: "a bundle's name", expected: "a letter, then letters, digits and _" });
        }
        let caches = contents.cpu.caches;
        if ![caches.l1, caches.l2, caches.last_level].iter().all(|bytes| CACHE_BYTES.contains(bytes)) {
            return Err(Error::Invalid { field: "a cache's size", expected: "from 1 KiB to 1 TiB" });
        }
        Ok(Manifest(contents))
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&FORMAT.write(&self.0))
    }
}

impl FromStr for Manifest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Manifest> {
        Manifest::checked(FORMAT.read(text)?)
    }
}
