//! Status lines, timing rows and the summary.

mod template;

use std::io::Write;
use std::time::{Duration, Instant};

use self::template::{Row, Template, significant};
use crate::base::stop::{Result, Stop};
use crate::drivers::Case;
use crate::run::options::Options;
use crate::run::{Finding, Outcome};

const FAILURES_REPEATED: usize = 10;

/// Prints a line. If nobody is reading, there is no point in going on.
pub fn say(line: impl std::fmt::Display) {
    if writeln!(std::io::stdout(), "{line}").is_err() {
        std::process::exit(1);
    }
}

/// Prints what became of each case, and keeps count.
#[derive(Default)]
pub struct Log {
    template: Template,
    pub tests: usize,
    passed: usize,
    pub skipped: usize,
    invalid: usize,
    pub failures: Vec<String>,
    listed: usize,
    /// The sums of the least and the mean times, once a row has been printed.
    total_ms: Option<(f64, f64)>,
}

impl Log {
    /// Follows `--perf-template`.
    pub fn set_template(&mut self, text: &str) -> Result<()> {
        self.template = Template::parse(text)?;
        Ok(())
    }

    /// Prints and counts what became of `case`.
    pub fn record(&mut self, case: &Case, outcome: Result<Outcome>, took: Duration, options: &Options) -> Result<()> {
        let index = self.tests;
        self.tests += 1;
        let (status, failed) = match outcome {
            Err(fault @ Stop::Malformed(_)) => return Err(fault),
            Err(Stop::Skipped(reason)) => {
                self.skipped += 1;
                (format!("SKIPPED ({reason})"), false)
            }
            Err(Stop::Invalid(reason)) => {
                self.invalid += 1;
                (format!("INVALID_ARGUMENTS ({reason})"), true)
            }
            Err(Stop::Failed(reason)) => (format!("FAILED ({reason})"), true),
            Ok(Outcome::Listed) => {
                self.listed += 1;
                ("LISTED".into(), false)
            }
            Ok(Outcome::Visited) => return Ok(()),
            Ok(Outcome::Planned { result: Finding::Compared(found), .. }) if !found.passed() => {
                (format!("FAILED ({found}) (errors:{} total:{})", found.wrong, found.total), true)
            }
            Ok(Outcome::Planned { implementation, result }) => {
                self.passed += 1;
                let status = match result {
                    Finding::Timed(ref measurement) => {
                        return self.print_row(&Row { case, index, implementation: &implementation, measurement });
                    }
                    Finding::Compared(found) if options.verbosity > 0 => format!("PASSED ({implementation}, {found})"),
                    Finding::Compared(_) | Finding::Reproduced => "PASSED".into(),
                    Finding::Ran => "EXECUTED".into(),
                    Finding::Created => "INITIALIZED".into(),
                };
                (status, false)
            }
        };
        let line = format!("{index}:{status} ({} ms) __REPRO: {}", took.as_millis(), case.reproducer);
        say(&line);
        self.failures.extend(failed.then_some(line));
        Ok(())
    }

    fn print_row(&mut self, row: &Row) -> Result<()> {
        if self.total_ms.is_none() {
            say(self.template.header(row.case.driver)?);
        }
        say(self.template.row(row)?);
        let ((least, mean), times) = (self.total_ms.unwrap_or_default(), row.measurement.run);
        self.total_ms = Some((least + times.least, mean + times.mean));
        Ok(())
    }

    pub fn summarise(&self, options: &Options, start: Instant) {
        let (Self { tests, passed, skipped, invalid, listed, .. }, failed) = (self, self.failures.len());
        if failed > 0 && options.repeat_failures && !options.mode.is_timed() {
            say("===== Failed cases =====");
            self.failures.iter().take(FAILURES_REPEATED).for_each(say);
            say("========================");
        }
        say(format_args!(
            "tests:{tests} passed:{passed} skipped:{skipped} mistrusted:0 unimplemented:0 invalid_arguments:{invalid} \
             failed:{failed} listed:{listed}"
        ));
        if options.mode.is_timed() {
            let (least, mean) = self.total_ms.unwrap_or_default();
            say(format_args!("total perf: min(ms):{} avg(ms):{}", significant(least), significant(mean)));
        }
        say(format_args!("total: {:.2}s;", start.elapsed().as_secs_f64()));
    }
}
