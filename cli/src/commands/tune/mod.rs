//! `kernelsmith tune`: times other choices than the planner's, and keeps those that win.

mod search;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};
use kernelsmith::tuning::{Choices, Tuning};
use kernelsmith::{Cache, Context};
use kernelsmith_dump::replace_files;

use self::search::{Search, Winner};
use super::Machine;
use super::flags::Flags;
use crate::base::stop::{Result, Stop, failure};
use crate::output::say;
use crate::run::Subject;
use crate::session::visit;

/// The progress bar's steps for each problem.
const STEPS: u64 = 100;

pub fn run(arguments: &[String], host: Machine) -> Result<(), ExitCode> {
    let mut flags = Flags::new(arguments);
    let out: PathBuf = flags.value("--out")?.ok_or_else(|| failure("`tune` needs --out FILE"))?;
    let (arguments, mut problems) = (flags.into_problems(), 0);
    // Whatever can be refused is refused before anything is timed.
    visit(arguments.clone(), &mut |subject| {
        problems += 1;
        if !subject.options.choices.is_empty() {
            return Err(Stop::Invalid("--choose leaves nothing to tune".into()));
        }
        subject.choices(&host.cpu).map(drop)
    })?;
    load(&out).and_then(|tuning| save(&out, &tuning)).map_err(failure)?;

    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {wide_msg}").expect("the template is valid");
    let (bar, mut done) = (ProgressBar::new(problems * STEPS).with_style(style), 0);
    let outcome = visit(arguments, &mut |subject| {
        bar.set_message(subject.reproducer.to_owned());
        let progress = |share: f64| bar.set_position(done * STEPS + (share * STEPS as f64) as u64);
        let report = tune(subject, host, &out, &progress)?;
        bar.suspend(|| say(report));
        done += 1;
        Ok(())
    });
    bar.finish_and_clear();
    outcome
}

/// Tunes one problem and saves the outcome at once, so that an interrupted run keeps what it found.
fn tune(subject: Subject, Machine { cpu, threads }: Machine, out: &Path, progress: &dyn Fn(f64)) -> Result<String> {
    let (problem, reproducer) = (&subject.problem, subject.reproducer);
    let own = problem.decide(&cpu, &Choices::default())?;
    let earlier = load(out).map_err(Stop::Failed)?.get(problem, &cpu).cloned();
    let context = Context::default().with_cache(Cache::new(Cache::DEFAULT_BUDGET));
    let mut search = Search {
        decide: &|choices| problem.decide(&cpu, choices).ok(),
        time: &mut |choices, budget| (subject.time)(&context.clone().with_choices(choices.clone()), budget),
        progress,
        budget: subject.options.budget,
    };
    let (tried, winner) = search.run(&own, earlier.as_ref())?;

    let (note, report) = match &winner {
        Some(Winner { choices, ms, default_ms }) => (
            format!(
                "{ms:.4} ms against {default_ms:.4} ms on {threads} thread(s), {:.1}% faster",
                (default_ms / ms - 1.0) * 100.0
            ),
            format!("\n  default {}\n  tuned   {choices}", own.choices),
        ),
        None => (format!("the default is best on {threads} thread(s)"), String::new()),
    };
    // Without an entry, a later release is free to plan better. But an entry that no longer wins must not stay.
    if winner.is_some() || earlier.is_some() {
        let (mut tuning, choices) =
            (load(out).map_err(Stop::Failed)?, winner.map_or(own.choices, |winner| winner.choices));
        tuning.insert(problem.clone(), &cpu, &choices, &format!("{reproducer}: {note}"))?;
        save(out, &tuning).map_err(Stop::Failed)?;
    }
    Ok(format!("{reproducer}\n  {tried} other plans timed: {note}{report}"))
}

fn load(path: &Path) -> Result<Tuning, String> {
    let tuning = if path.exists() { Tuning::load(path) } else { Ok(Tuning::default()) };
    tuning.map_err(|error| format!("{}: {error}", path.display()))
}

fn save(path: &Path, tuning: &Tuning) -> Result<(), String> {
    replace_files([(path.into(), tuning.to_string().as_bytes())]).map_err(|error| error.to_string())
}
