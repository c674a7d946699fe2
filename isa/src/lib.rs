//! What a CPU is: its instruction set, calling convention, pipeline and caches.
//!
//! Everything here is plain data, so code can be planned and emitted for a CPU other than the host.

pub mod as_text;
mod cpu;
mod detect;
pub mod encode;
mod memo;
mod microarchitecture;
mod name;
mod target;

pub use cpu::{Caches, Cpu};
#[cfg(feature = "modelled-host")]
pub use detect::modelled_host;
pub use detect::{MAX_ISA_VARIABLE, thread_sve_bits};
pub use memo::Memo;
pub use microarchitecture::{Core, Pipeline};
pub use name::UnknownName;
pub use target::{Abi, Capabilities, Isa, MAX_LANES, Target};
