//! What a report found, as its JSON file holds it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::limits::MAX_REPORT_BYTES;
use crate::base::text_file;

pub const FORMAT: &str = "kernelsmith report";
pub const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
pub struct Results {
    pub format: String,
    pub version: u32,
    /// The release of kernelsmith.
    pub release: String,
    /// In RFC 3339.
    pub time: String,
    pub core: String,
    pub isa: String,
    /// One for each thread count, the fewest first.
    pub limits: Vec<Limits>,
    pub problems: Vec<Problem>,
}

/// The most that this many threads did.
#[derive(Deserialize, Serialize)]
pub struct Limits {
    pub threads: usize,
    pub peak_gflops: f64,
    /// The nearest level first.
    pub reads: Vec<Bandwidth>,
}

#[derive(Deserialize, Serialize)]
pub struct Bandwidth {
    pub level: String,
    /// What the threads read together, over and over.
    pub bytes: usize,
    pub gb_per_s: f64,
}

#[derive(Deserialize, Serialize)]
pub struct Problem {
    /// The arguments that run it alone. Reports are compared by these.
    pub arguments: String,
    pub algorithm: String,
    /// The planner's choices, each after its label.
    pub choices: Vec<(String, String)>,
    /// Floating-point operations of the direct algorithm.
    pub operations: f64,
    /// Those of the algorithm that ran, without Winograd's transforms, if the planner counts them.
    pub executed_operations: Option<f64>,
    /// The tensors and packed weights that a run reads or writes.
    pub bytes: f64,
    /// Relative L2, against f64.
    pub error: f64,
    /// One for each thread count.
    pub runs: Vec<Run>,
}

#[derive(Deserialize, Serialize)]
pub struct Run {
    pub threads: usize,
    pub least_ms: f64,
    pub mean_ms: f64,
    /// The fastest run of a plan that times its kernels, which `kernels` are from.
    pub profiled_ms: f64,
    pub kernels: Vec<Kernel>,
}

#[derive(Deserialize, Serialize)]
pub struct Kernel {
    pub name: String,
    pub calls: u64,
    /// Summed over the threads.
    pub ms: f64,
}

impl Results {
    /// Reads an earlier report, or says what is wrong with it.
    pub fn load(path: &Path) -> Result<Results, String> {
        /// What every version starts with.
        #[derive(Deserialize)]
        struct Heading {
            format: Option<String>,
            version: Option<u32>,
        }

        let text = text_file::read(path, MAX_REPORT_BYTES).map_err(|error| format!("cannot be read: {error}"))?;
        let damaged = |error: serde_json::Error| match error.classify() {
            serde_json::error::Category::Eof => format!("is cut short: {error}"),
            serde_json::error::Category::Syntax => format!("is not JSON: {error}"),
            _ => format!("is damaged: {error}"),
        };
        match serde_json::from_str(&text).map_err(damaged)? {
            Heading { format, .. } if format.as_deref() != Some(FORMAT) => Err(format!("is not a {FORMAT}")),
            Heading { version: Some(version), .. } if version != VERSION => {
                Err(format!("has version {version}, but this program reads version {VERSION}"))
            }
            _ => serde_json::from_str(&text).map_err(damaged).and_then(Results::checked),
        }
    }

    fn checked(self) -> Result<Results, String> {
        match self.problems.iter().find(|problem| problem.runs.iter().any(|run| run.least_ms <= 0.0)) {
            Some(problem) => Err(format!("is damaged: least_ms is not positive for {:?}", problem.arguments)),
            None => Ok(self),
        }
    }

    pub fn same_as(&self, problem: &Problem) -> Option<&Problem> {
        self.problems.iter().find(|other| other.identity().eq(problem.identity()))
    }

    /// The same problem's run on the same number of threads.
    pub fn counterpart(&self, problem: &Problem, run: &Run) -> Option<(&Problem, &Run)> {
        let other = self.same_as(problem)?;
        Some((other, other.runs.iter().find(|other| other.threads == run.threads)?))
    }
}

impl Problem {
    /// The arguments that say what is computed, and not how.
    fn identity(&self) -> impl Iterator<Item = &str> {
        self.arguments.split(' ').filter(|word| !["--choose=", "--mode="].iter().any(|flag| word.starts_with(flag)))
    }
}

impl Run {
    /// The rate at which it did this many operations.
    pub fn gflops(&self, operations: f64) -> f64 {
        operations / self.least_ms / 1e6
    }
}
