//! `kernelsmith report`: how near problems come to this machine's limits, as JSON and as a page.

mod limits;
mod page;
mod results;
mod roofline;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use kernelsmith::cpu::Cpu;
use kernelsmith::{Algorithm, KernelTime};
use kernelsmith_dump::replace_files;

use self::results::{Kernel, Problem, Results, Run};
use super::Machine;
use super::flags::Flags;
use crate::base::stop::{Result, failure};
use crate::output::say;
use crate::run::{Study, Subject, Trial};
use crate::session::visit;

/// Three 3x3 layers with small images, where a fixed cost for each call shows most.
const HEADLINE: [&str; 3] =
    ["mb1ic512ih7iw6oc512kh3kw3ph1pw1", "mb1ic256ih14iw12oc256kh3kw3ph1pw1", "mb1ic128ih28iw24oc128kh3kw3ph1pw1"];
const DEFAULT_BUDGET: &str = "--max-ms-per-prb=300";

pub fn run(arguments: &[String], host: Machine) -> Result<(), ExitCode> {
    let mut flags = Flags::new(arguments);
    let [json, html] = paths(flags.value("--out")?.unwrap_or_default()).map_err(failure)?;
    let threads = thread_counts(flags.value("--threads")?, host.threads).map_err(failure)?;
    let load = |path: PathBuf| {
        Results::load(&path).map_err(|cause| failure(format!("the earlier report {} {cause}", path.display())))
    };
    let earlier = flags.value("--compare")?.map(load).transpose()?;
    let mut arguments = flags.into_problems();
    arguments.insert(0, DEFAULT_BUDGET.into());
    if arguments.iter().all(|argument| argument.starts_with('-') && !argument.starts_with("--batch=")) {
        if !arguments.iter().any(|argument| argument.starts_with("--dir=")) {
            arguments.push("--dir=FWD_I".into());
        }
        arguments.extend(HEADLINE.map(String::from));
    }

    let mut problems = Vec::new();
    let outcome = visit(arguments, &mut |subject| {
        let problem = measure(&subject, &host.cpu, &threads)?;
        print(&problem, earlier.as_ref());
        problems.push(problem);
        Ok(())
    });
    outcome.inspect_err(|_| eprintln!("no report was written"))?;
    let results = Results {
        format: results::FORMAT.into(),
        version: results::VERSION,
        release: env!("CARGO_PKG_VERSION").into(),
        time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        core: host.cpu.core.to_string(),
        isa: host.cpu.target.isa.to_string(),
        limits: limits::measure(&threads).map_err(failure)?,
        problems,
    };
    for limits in &results.limits {
        let reads = limits.reads.iter().map(|read| format!(", {} {} GB/s", read.level, page::figure(read.gb_per_s)));
        let (threads, peak) = (page::threads(limits.threads), page::figure(limits.peak_gflops));
        say(format_args!("{threads}: peak {peak} GFLOP/s{}", reads.collect::<String>()));
    }

    let text = serde_json::to_string_pretty(&results).map_err(failure)? + "\n";
    let page = page::render(&results, earlier.as_ref());
    replace_files([(json.clone(), text.as_bytes()), (html.clone(), page.as_bytes())]).map_err(failure)?;
    say(format_args!("wrote {} and {}", json.display(), html.display()));
    Ok(())
}

/// The JSON file and the page. A missing directory is better found before the measurements than after them.
fn paths(name: String) -> Result<[PathBuf; 2], String> {
    let stem = name.strip_suffix(".json").or(name.strip_suffix(".html")).unwrap_or(&name);
    let default = if stem.is_empty() || stem.ends_with(std::path::is_separator) { "report" } else { "" };
    let paths = ["json", "html"].map(|extension| PathBuf::from(format!("{stem}{default}.{extension}")));
    match paths[0].parent().filter(|parent| *parent != Path::new("") && !parent.is_dir()) {
        Some(parent) => Err(format!("--out: {} is not a directory", parent.display())),
        None => Ok(paths),
    }
}

/// Those of `list`, or else the powers of two up to `most`, and `most`.
fn thread_counts(list: Option<String>, most: usize) -> Result<Vec<usize>, String> {
    let count = |text: &str| {
        let count = text.parse().ok().filter(|count| (1..=most).contains(count));
        count.ok_or(format!("--threads: expected 1 to {most} threads, not {text:?}; RAYON_NUM_THREADS sets the most"))
    };
    let mut counts: Vec<usize> = match list {
        Some(list) => list.split(',').map(count).collect::<Result<_, _>>()?,
        None => (0..=most.ilog2()).map(|exponent| 1 << exponent).chain([most]).collect(),
    };
    counts.sort();
    counts.dedup();
    Ok(counts)
}

fn measure(subject: &Subject, cpu: &Cpu, threads: &[usize]) -> Result<Problem> {
    let Study { algorithm, operations, error, mut bytes, weight_bytes, trials } = (subject.study)(threads)?;
    let explanation = subject.problem.explain(cpu, &subject.choices(cpu)?, 1)?.remove(0);
    let mut executed_operations = Some(operations);
    if explanation.algorithm == Algorithm::Winograd {
        let products = explanation.kernels.iter().filter(|kernel| kernel.name.starts_with("contract"));
        let vectors: f64 = products.map(|kernel| f64::from(kernel.work)).sum();
        executed_operations = (vectors > 0.0).then(|| 2.0 * vectors * cpu.target.isa.capabilities().lanes as f64);
        if explanation.packed_bytes > 0 {
            // The transformed filter is read in place of the plain one, of which the packed weights also keep a copy.
            bytes += explanation.packed_bytes as f64 - 2.0 * weight_bytes;
        }
    }
    Ok(Problem {
        arguments: subject.reproducer.into(),
        algorithm,
        choices: explanation.choices.into_iter().map(|(label, text)| (label.into(), text)).collect(),
        operations,
        executed_operations,
        bytes,
        error,
        runs: trials.into_iter().map(Run::from).collect(),
    })
}

impl From<Trial> for Run {
    fn from(Trial { threads, times, profiled }: Trial) -> Run {
        let kernel = |KernelTime { name, calls, time, .. }| Kernel {
            name,
            calls: calls / u64::from(profiled.calls),
            ms: time.as_secs_f64() * 1e3 / f64::from(profiled.calls),
        };
        let kernels = profiled.kernels.into_iter().map(kernel).collect();
        Run { threads, least_ms: times.least, mean_ms: times.mean, profiled_ms: profiled.ms, kernels }
    }
}

fn print(problem: &Problem, earlier: Option<&Results>) {
    say(&problem.arguments);
    for run in &problem.runs {
        let old = earlier.and_then(|earlier| earlier.counterpart(problem, run));
        let change = old.map(|(_, old)| format!(", {}", page::change(old.least_ms / run.least_ms))).unwrap_or_default();
        say(format_args!("  {}: {}{change}", page::threads(run.threads), page::duration(run.least_ms)));
    }
}
