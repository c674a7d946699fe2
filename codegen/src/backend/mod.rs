//! Turns a function into something that runs: one lowering for each family of instruction sets.

mod aarch64;
mod blocks;
#[cfg(feature = "cranelift")]
mod cranelift;
mod pool;
mod program;
mod x86;

use kernelsmith_isa::{Isa, Target};
pub use program::Program;

use crate::Error;
use crate::ir::Function;

/// A compiled kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Compiled {
    /// Position-independent code followed by its constants. The entry is the first byte, best aligned to 64.
    MachineCode(Vec<u8>),
    /// For the interpreter.
    Program(Program),
}

/// Allocates the registers of `function` and lowers it for `target`, which need not be the host.
pub fn compile(function: Function, target: Target) -> Result<Compiled, Error> {
    let (isa, lanes) = (target.isa, function.lanes);
    let capabilities = isa.capabilities();
    if !lanes.is_power_of_two() || !(capabilities.min_lanes..=capabilities.lanes).contains(&lanes) {
        return Err(Error::Width { isa, lanes });
    }
    function.check_arithmetic()?;
    match isa {
        Isa::Neon => aarch64::compile::<aarch64::Neon>(function).map(Compiled::MachineCode),
        Isa::Sve { bits: 128 | 256 | 512 } => aarch64::compile::<aarch64::Sve>(function).map(Compiled::MachineCode),
        Isa::Interpreter => Program::new(function).map(Compiled::Program),
        #[cfg(feature = "cranelift")]
        Isa::Cranelift => cranelift::lower(&function, target.abi).map(Compiled::MachineCode),
        Isa::Avx2 | Isa::Avx512 => x86::lower(function, target).map(Compiled::MachineCode),
        _ => Err(Error::Backend { reason: format!("{isa:?} is not in this build") }),
    }
}
