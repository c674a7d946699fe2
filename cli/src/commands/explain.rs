//! `kernelsmith explain`: what the planner chooses, for this CPU or another.

use std::process::ExitCode;

use kernelsmith::cpu::Cpu;

use super::Machine;
use super::flags::Flags;
use crate::output::say;
use crate::session::visit;

pub fn run(arguments: &[String], host: Machine) -> Result<(), ExitCode> {
    let mut flags = Flags::new(arguments);
    let cpu = flags.value("--cpu")?.map_or(host.cpu, Cpu::model);
    let cpu = flags.value("--isa")?.map_or(cpu, |isa| cpu.with_isa(isa));
    let threads = flags.value("--threads")?.unwrap_or(host.threads);
    visit(flags.into_problems(), &mut |subject| {
        let choices = subject.choices(&cpu)?;
        let explanations = subject.problem.explain(&cpu, &choices, threads)?;
        let text: String = explanations.iter().map(ToString::to_string).collect();
        say(format_args!(
            "{}\n{text}{:<16}{}\n",
            subject.reproducer,
            "--choose",
            choices.to_string().replace(' ', ",")
        ));
        Ok(())
    })
}
