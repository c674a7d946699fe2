//! The memory that kernels live in and work on, and the threads that run them.

#[cfg(all(test, target_arch = "aarch64"))]
mod aarch64_tests;
#[cfg(test)]
mod conformance;
mod denormals;
pub(crate) mod executable;
pub(crate) mod fork;
pub(crate) mod heap;
mod interpreter;
pub(crate) mod kernel;
mod loader;
pub(crate) mod locks;
pub(crate) mod memory;
mod perf_map;
mod profile;
mod scratch;
pub(crate) mod threads;

use kernelsmith_isa::{Isa, thread_sve_bits};

pub use self::profile::{KernelTime, Profile};
pub use self::scratch::Scratch;
pub use self::threads::{Executor, Threads};
use crate::problem::{Error, Result};

/// Readies the calling thread to run kernels for `isa` that another thread may have generated.
///
/// Fails if they are for another SVE length than this thread's.
#[inline]
pub(crate) fn check_thread(isa: Isa) -> Result<()> {
    // On AArch64 this is an `isb`: the core may have fetched what the code's pages held before.
    dynasmrt::cache_control::prepare_for_execution(&[]);
    match isa {
        Isa::Sve { bits } if bits != thread_sve_bits() => {
            Err(Error::VectorLength { planned: bits, thread: thread_sve_bits() })
        }
        _ => Ok(()),
    }
}
