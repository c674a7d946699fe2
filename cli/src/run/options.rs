//! The options that hold one value and belong to no driver.

use std::time::Duration;

use kernelsmith::Context;
use kernelsmith::tuning::{Choices, Tuning};

use crate::base::stop::{Result, Stop, bad_option, malformed};
use crate::operation::Schedule;
use crate::syntax::filters::Filters;
use crate::syntax::settings::{Setting, Settings};
use crate::syntax::value::{self, boolean, count, keyword, size};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Check,
    Time,
    /// Times with the least budget.
    Fast,
    /// Times one run, without warming up.
    Single,
    /// Runs twice and compares the bits.
    Bitwise,
    Run,
    Create,
    List,
}

const MODES: [(&str, Mode); 8] = [
    ("C", Mode::Check),
    ("P", Mode::Time),
    ("F", Mode::Fast),
    ("S", Mode::Single),
    ("B", Mode::Bitwise),
    ("R", Mode::Run),
    ("I", Mode::Create),
    ("L", Mode::List),
];

impl Mode {
    pub fn is_timed(self) -> bool {
        matches!(self, Mode::Time | Mode::Fast | Mode::Single)
    }

    pub fn letter(self) -> &'static str {
        MODES.iter().find(|(_, mode)| *mode == self).map_or("", |(letter, _)| letter)
    }
}

const DEFAULT_BUDGET: Duration = Duration::from_secs(3);
const LEAST_BUDGET: Duration = Duration::from_millis(10);
const MOST_BUDGET: Duration = Duration::from_secs(60);

const ENVIRONMENT: &[Setting] = &[
    Setting::new("engine", "cpu", check_engine),
    Setting::lacking("buffer-prefix", ""),
    Setting::lacking("cold-cache", "none"),
    Setting::new("cpu-isa-hints", "none", check_hints),
    Setting::lacking("execution-mode", "direct"),
    Setting::lacking("memory-kind", "usm"),
    Setting::lacking("num-streams", "1"),
    Setting::lacking("stream-kind", "def"),
];

pub struct Options {
    pub mode: Mode,
    /// How long to time each problem.
    pub budget: Duration,
    /// If not zero, the number of timed runs, whatever the budget.
    pub fixed_runs: usize,
    pub repeats: usize,
    /// Problems before this index are skipped.
    pub start: usize,
    pub verbosity: usize,
    pub canonical: bool,
    pub repeat_failures: bool,
    pub filters: Filters,
    /// The `--global-` forms of `filters`, which `--reset` leaves alone.
    pub global_filters: Filters,
    pub environment: Settings,
    pub choices: Choices,
    pub tuning: Tuning,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mode: Mode::Check,
            budget: DEFAULT_BUDGET,
            fixed_runs: 0,
            repeats: 1,
            start: 0,
            verbosity: 0,
            canonical: false,
            repeat_failures: true,
            filters: Filters::default(),
            global_filters: Filters::default(),
            environment: Settings::new(&[ENVIRONMENT]),
            choices: Choices::default(),
            tuning: Tuning::default(),
        }
    }
}

impl Options {
    /// Follows `--choose`, or else `--tuning`.
    pub fn context(&self) -> Context {
        let context = Context::default().with_tuning(self.tuning.clone());
        if self.choices.is_empty() { context } else { context.with_choices(self.choices.clone()) }
    }

    /// How often to make a call that is timed.
    pub fn schedule(&self) -> Schedule {
        if self.fixed_runs > 0 { Schedule::Runs(self.fixed_runs) } else { Schedule::Budget(self.budget) }
    }

    /// Returns false if there is no option `name`.
    pub fn set(&mut self, name: &str, text: &str) -> Result<bool> {
        let or = |default| if text.is_empty() { default } else { text };
        let refused = |error: kernelsmith::Error| malformed(text, error.to_string());
        match name {
            "mode" => {
                self.mode = keyword(or("C"), &MODES)?;
                if self.mode == Mode::Fast {
                    self.budget = LEAST_BUDGET;
                }
            }
            "max-ms-per-prb" if self.mode == Mode::Fast => {
                return Err(bad_option(name, "--mode=F has a fixed budget; use --mode=P"));
            }
            "max-ms-per-prb" if text.is_empty() => self.budget = DEFAULT_BUDGET,
            "max-ms-per-prb" => {
                let seconds = f64::from(value::float(text)?) / 1e3;
                self.budget =
                    Duration::from_secs_f64(seconds.clamp(LEAST_BUDGET.as_secs_f64(), MOST_BUDGET.as_secs_f64()));
            }
            "fix-times-per-prb" => self.fixed_runs = count(or("0"))?,
            "repeats-per-prb" => self.repeats = count(or("1"))?.max(1),
            "start" => self.start = count(or("0"))?,
            "verbose" => self.verbosity = count(or("0"))?,
            "canonical" => self.canonical = boolean(or("false"))?,
            "summary" => self.repeat_failures = summary_has_failures(or("failures"))?,
            "choose" => self.choices = text.parse().map_err(refused)?,
            "tuning" if text.is_empty() => self.tuning = Tuning::default(),
            "tuning" => self.tuning = Tuning::load(text).map_err(refused)?,
            "match" => self.filters.set_pattern(text)?,
            "impl" => self.filters.require(text),
            "skip-impl" => self.filters.avoid(text),
            "global-impl" => self.global_filters.require(text),
            "global-skip-impl" => self.global_filters.avoid(text),
            // These hold either way: every plain tag is taken, there is one reference, and only the system refuses memory.
            "allow-enum-tags-only" | "fast-ref" | "mem-check" => drop(boolean(or("true"))?),
            // These guard against oneDNN's falling back on a slower implementation, where a plan has only one.
            "attr-same-pd-check" => drop(boolean(or("false"))?),
            "check-ref-impl" if matches!(&*text.to_ascii_lowercase(), "cpu" | "gpu") => {}
            "check-ref-impl" => drop(boolean(or("false"))?),
            // These only shorten benchdnn's own set-up, or matter only on a GPU.
            "mode-modifier" => check_modifiers(text)?,
            "gpu-kernel" => {}
            _ => return self.environment.set(name, text),
        }
        Ok(true)
    }
}

fn check_engine(text: &str) -> Result<()> {
    let (kind, index) = text.split_once(':').unwrap_or((text, "0"));
    let is_host = keyword(kind, &[("cpu", true), ("gpu", false)])? & (size(index)? == 0);
    if is_host { Ok(()) } else { Err(Stop::Skipped(format!("--engine={text} is not supported, only cpu"))) }
}

fn check_hints(text: &str) -> Result<()> {
    let is_hint = keyword(text, &[("none", false), ("no_hints", false), ("prefer_ymm", true)])?;
    if is_hint { Err(Stop::Skipped(format!("--cpu-isa-hints={text} is not supported"))) } else { Ok(()) }
}

/// Whether a `--summary` such as `no-failures+impl` leaves the failures in. There is no table of implementations.
fn summary_has_failures(text: &str) -> Result<bool> {
    text.split('+').try_fold(true, |has_failures, part| {
        let section = value::without_prefix(part, "no-");
        let is_failures = keyword(section, &[("failures", true), ("impl", false), ("impl-csv", false)])?;
        Ok(if is_failures { section == part } else { has_failures })
    })
}

fn check_modifiers(text: &str) -> Result<()> {
    let unknown = text.matches(|letter: char| !"PpMm".contains(letter)).next();
    unknown.map_or(Ok(()), |letter| Err(bad_option(letter, "expected the letters P and M")))
}
