//! The loops around the kernels, and all that they work with.

mod address;
mod arguments;
mod call;
mod indices;
mod kernels;
mod outline;
mod rounds;
mod scratch;

use std::fmt::Debug;

pub(crate) use self::address::{Address, RawAddress};
pub(crate) use self::arguments::ContractArguments;
pub(crate) use self::call::{Call, Tensors, Worker};
pub(crate) use self::indices::{for_each_index, offset, piece, unravel};
pub(crate) use self::kernels::{KernelId, KernelList, KernelSource, Linker, Recipe};
pub(crate) use self::outline::Outline;
pub(crate) use self::rounds::Rounds;
pub(crate) use self::scratch::{Piece, SCRATCH_ALIGNMENT, ScratchLayout};
pub(crate) use crate::runtime::threads::share;

/// The loops around the kernels for one problem. It is plain data, made for any CPU without generating code.
pub(crate) trait Program: Debug + Send + Sync {
    /// The scratch that one worker needs, a multiple of [`SCRATCH_ALIGNMENT`].
    fn slot_bytes(&self) -> usize;

    /// The scratch that this many workers need together. It never falls as they grow.
    fn scratch_bytes(&self, workers: usize) -> usize {
        self.slot_bytes().saturating_mul(workers)
    }

    /// The most workers that can have a task at once.
    fn most_tasks(&self) -> usize {
        usize::MAX
    }

    /// The scratch that a call needs once, however many workers it has. Also a multiple of the alignment.
    fn common_bytes(&self) -> usize {
        0
    }

    /// The modelled time on one core.
    fn cycles(&self) -> f32;

    /// Describes the work as this many workers would do it.
    fn outline(&self, workers: usize) -> Outline;

    /// Memory that the program keeps besides a few small tables.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// The kernel, if one call with the addresses of two inputs and the output is the whole program, and whether it
    /// takes the inputs the other way round.
    fn only_call(&self) -> Option<(KernelId, bool)> {
        None
    }

    /// Computes the whole destination.
    ///
    /// # Safety
    /// `call` holds this program's kernels, the scratch that it asked for, and tensors of the planned sizes.
    unsafe fn run(&self, call: &Call);
}
