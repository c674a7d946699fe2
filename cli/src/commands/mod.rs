//! The commands that benchdnn does not have.

pub mod dump;
pub mod explain;
mod flags;
pub mod info;
pub mod report;
pub mod tune;

use kernelsmith::cpu::Cpu;

/// The machine that this program runs on.
#[derive(Clone, Copy)]
pub struct Machine {
    pub cpu: Cpu,
    pub threads: usize,
}
