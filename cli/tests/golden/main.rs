//! Pins what the planners choose, and the machine code that follows, for the benchmark suites on every modelled core.
//!
//! A change that should alter no plan leaves `plans.txt` as it is, and one that should shows there, to be timed.
//! `UPDATE_GOLDEN=1 cargo test -p kernelsmith-cli --test golden` rewrites it.

mod problems;

use std::fmt::Write;
use std::hash::Hasher;
use std::path::Path;
use std::{env, fs};

use kernelsmith::Problem;
use kernelsmith::bundle::Manifest;
use kernelsmith::cpu::{Core, Cpu, Isa};
use kernelsmith::tuning::Choices;
use rayon::prelude::*;

/// Every core with its own back end, and two with the other that they can run.
fn cpus() -> Vec<(String, Cpu)> {
    let own = Core::ALL.iter().map(|&core| (core.to_string(), Cpu::model(core)));
    let others = [(Core::Zen4, Isa::Avx2), (Core::NeoverseV1, Isa::Sve { bits: 256 })];
    own.chain(others.map(|(core, isa)| (format!("{core}/{isa}"), Cpu::model(core).with_isa(isa)))).collect()
}

/// The choices, and a short digest of each kernel, those that pack weights included.
fn plan(problem: &Problem, cpu: Cpu) -> String {
    let mut manifest = Manifest::new("golden", "any", cpu).unwrap();
    manifest.add("", problem.clone(), &Choices::default()).unwrap();
    let image = manifest.generate().unwrap();
    let (.., choices) = manifest.problems().next().unwrap();
    let mut line = format!("{choices} |");
    for kernel in &image.kernels {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(&image.code[kernel.bytes.clone()]);
        write!(line, " {:06x}", hasher.finish() >> 40).unwrap();
    }
    line.trim_start().to_owned()
}

/// The problem's name, and then each distinct plan after the CPUs that get it.
fn paragraph(name: &str, problem: &Problem) -> String {
    let mut plans: Vec<(String, Vec<String>)> = Vec::new();
    for (cpu_name, cpu) in cpus() {
        let plan = plan(problem, cpu);
        match plans.iter_mut().find(|(known, _)| *known == plan) {
            Some((_, cpu_names)) => cpu_names.push(cpu_name),
            None => plans.push((plan, vec![cpu_name])),
        }
    }
    let lines: String = plans.iter().map(|(plan, cpu_names)| format!("  {}: {plan}\n", cpu_names.join(" "))).collect();
    format!("{name}\n{lines}")
}

#[test]
fn plans_are_unchanged() {
    let planned: String = problems::all().par_iter().map(|(name, problem)| paragraph(name, problem)).collect();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/plans.txt");
    if env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(&path, &planned).unwrap();
    }
    let golden = fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    let difference = similar::TextDiff::from_lines(&golden, &planned).unified_diff().context_radius(12).to_string();
    assert!(difference.is_empty(), "plans changed; UPDATE_GOLDEN=1 accepts this:\n{difference}");
}
