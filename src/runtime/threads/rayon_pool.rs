//! Which rayon pool a call uses, and how many of its threads are in this process.

use std::error::Error;

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::runtime::fork::{self, Process};
use crate::runtime::heap::has_room_for_threads;
use crate::runtime::locks::OnceLock;

#[derive(Clone, Copy)]
pub(super) enum RayonPool<'a> {
    /// The pool that the caller is a worker of, or else the global one.
    Ambient,
    /// A pool, with the process in which it was handed over.
    Given(&'a ThreadPool, Process),
}

impl<'a> RayonPool<'a> {
    pub fn given(pool: &'a ThreadPool) -> Self {
        RayonPool::Given(pool, Process::current())
    }

    pub fn handle(self) -> Option<&'a ThreadPool> {
        match self {
            RayonPool::Ambient => None,
            RayonPool::Given(pool, _) => Some(pool),
        }
    }

    /// 1 for a pool whose threads a fork left behind. Even a job must not be sent there, as its locks may be held.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            RayonPool::Given(pool, process) if process.is_current() => pool.current_num_threads(),
            RayonPool::Ambient if has_ambient_pool() => rayon::current_num_threads(),
            _ => 1,
        }
    }
}

#[inline]
fn has_ambient_pool() -> bool {
    static GLOBAL_POOLS_PROCESS: OnceLock<Option<Process>> = OnceLock::new();
    if rayon::current_thread_index().is_some() {
        return !fork::is_survivor();
    }
    GLOBAL_POOLS_PROCESS.get_or_init(|| start_global_pool().then(Process::current)).is_some_and(Process::is_current)
}

/// False if the system has no room for the threads. Rayon would panic if it were left to find that out.
fn start_global_pool() -> bool {
    // The error of a pool that had already been started has no source.
    has_room_for_threads(cores())
        && ThreadPoolBuilder::new().build_global().err().is_none_or(|error| error.source().is_none())
}

/// The threads that can run at once.
pub(super) fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}
