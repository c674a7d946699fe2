//! `kernelsmith info`: the CPU that plans are made for.

use kernelsmith::cpu::{Caches, Cpu, Isa};

use super::Machine;
use crate::output::say;

pub fn print(Machine { cpu, threads }: Machine) {
    let Cpu { target, core, caches: Caches { l1, l2, last_level, .. } } = cpu;
    let capabilities = target.isa.capabilities();
    let available: Vec<_> = Isa::available().iter().map(Isa::to_string).collect();
    say(format_args!("core:      {core}"));
    say(format_args!(
        "isa:       {}, {} registers of {} lanes",
        target.isa, capabilities.vector_registers, capabilities.lanes
    ));
    say(format_args!("available: {}", available.join(", ")));
    say(format_args!("caches:    L1 {} KiB, L2 {} KiB, last level {} KiB", l1 >> 10, l2 >> 10, last_level >> 10));
    say(format_args!("threads:   {threads}"));
}
