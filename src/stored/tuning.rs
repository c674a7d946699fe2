//! Choices that were measured to be best, and the file that keeps them.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use kernelsmith_isa::{Core, Cpu, Isa, as_text};
use serde::{Deserialize, Serialize};

use super::{FileFormat, Problem, with_descriptor};
use crate::plan::choices::{Choices, Chooser};
use crate::plan::{Advice, Context, Survey};
use crate::problem::{Error, Result};

const FORMAT: FileFormat = FileFormat { kind: "tuning file", version: 1 };

/// The choices to follow for some problems on some CPUs, as `kernelsmith tune` finds them. Clones are cheap.
///
/// `Display` writes the file, and `FromStr` reads it.
///
/// ```
/// use kernelsmith::tuning::Tuning;
/// use kernelsmith::{Context, Gemm};
///
/// let (gemm, cpu, mut tuning) = (Gemm::new(8, 4, 8), Context::default().cpu()?, Tuning::default());
/// tuning.insert(gemm.clone().into(), &cpu, &"order=plain product=outer rows=2".parse()?, "by hand")?;
///
/// let context = Context::default().with_tuning(tuning.to_string().parse()?);
/// assert!(gemm.plan_in(&context)?.explain(1)?.to_string().contains("2 rows x"));
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    contents: Arc<Contents>,
    /// The same choices, as planners look them up.
    advice: Arc<Advice>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Contents {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    problem: Problem,
    #[serde(with = "as_text")]
    core: Core,
    #[serde(with = "as_text")]
    isa: Isa,
    #[serde(with = "as_text")]
    choices: Choices,
    note: String,
}

impl Tuning {
    /// Reads a tuning file.
    pub fn load(path: impl AsRef<Path>) -> Result<Tuning> {
        FORMAT.load(path.as_ref())?.parse()
    }

    /// Whether it has no entry.
    pub fn is_empty(&self) -> bool {
        self.contents.entries.is_empty()
    }

    /// The choices for this problem on this core and back end, if it was tuned there.
    pub fn get(&self, problem: &Problem, cpu: &Cpu) -> Option<&Choices> {
        with_descriptor!(problem, |descriptor| self.advice.choices(descriptor, cpu))
    }

    /// Adds an entry, or replaces the one for this problem, core and back end. The `note` is for people.
    ///
    /// Choices that are left out are stored as the planner makes them now.
    pub fn insert(&mut self, problem: Problem, cpu: &Cpu, choices: &Choices, note: &str) -> Result<()> {
        let findings = problem.survey(Survey::dry(*cpu), Chooser::forced(choices).into())?;
        if findings.only_calls.len() > 1 {
            return Err(Error::Invalid { field: "a tuned problem", expected: "one that has a single plan" });
        }
        let choices = findings.chooser.finish()?.choices;
        self.put(Entry { problem, core: cpu.core, isa: cpu.target.isa, choices, note: note.into() });
        Ok(())
    }

    fn put(&mut self, entry: Entry) {
        let advice = Arc::make_mut(&mut self.advice);
        let (on, choices) = ((entry.core, entry.isa), entry.choices.clone());
        let position = with_descriptor!(&entry.problem, |descriptor| advice.insert(descriptor, on, choices));
        let entries = &mut Arc::make_mut(&mut self.contents).entries;
        match entries.get_mut(position) {
            Some(replaced) => *replaced = entry,
            None => entries.push(entry),
        }
    }
}

impl Context {
    /// Follows `tuning` for the problems that it has for this CPU, instead of any earlier tuning or choices.
    #[must_use]
    pub fn with_tuning(self, tuning: Tuning) -> Context {
        self.advised((!tuning.is_empty()).then_some(tuning.advice))
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&FORMAT.write(&*self.contents))
    }
}

impl FromStr for Tuning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Tuning> {
        let mut tuning = Tuning::default();
        FORMAT.read::<Contents>(text)?.entries.into_iter().for_each(|entry| tuning.put(entry));
        Ok(tuning)
    }
}
