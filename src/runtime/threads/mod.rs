//! Whose threads do the work.

#[cfg(feature = "rayon")]
mod rayon_pool;
#[cfg(feature = "rayon")]
mod team;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crossbeam_utils::CachePadded;

#[cfg(feature = "rayon")]
use self::rayon_pool::RayonPool;

/// What a team is built on. The model check supplies its own.
#[cfg(feature = "rayon")]
mod platform {
    pub use std::cell::Cell;
    pub use std::sync::atomic::AtomicU64;
    pub use std::thread;
    pub use std::time::Instant;

    pub use rayon::{ThreadPool, spawn};

    pub(super) use super::rayon_pool::cores;
    pub(super) use crate::runtime::fork::Process;
}

/// No call uses more threads, whatever it is offered.
pub(crate) const MAX_THREADS: usize = 4096;

/// A host's own thread pool.
///
/// ```
/// struct Scoped(usize);
///
/// impl kernelsmith::Executor for Scoped {
///     fn threads(&self) -> usize {
///         self.0
///     }
///
///     fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
///         std::thread::scope(|scope| {
///             (1..threads).for_each(|_| drop(scope.spawn(work)));
///             work();
///         });
///     }
/// }
///
/// assert_eq!(kernelsmith::Threads::executor(&Scoped(4)).count(), 4);
/// ```
pub trait Executor: Sync {
    /// How many threads can work at once, counting the one that calls [`run`](Executor::run).
    fn threads(&self) -> usize;

    /// Calls `work` on the calling thread and on up to `threads - 1` others, and returns when those calls have.
    ///
    /// The calls share out the tasks, never wait for each other and never panic. Any number of them, in any order,
    /// gives the right result, so a pool that is busy, or is called from one of its own workers, may use fewer.
    fn run(&self, threads: usize, work: &(dyn Fn() + Sync));
}

/// The threads that one call may use. The calling thread always works, and counts as one.
///
/// The default is rayon's global pool, or the pool that the caller is a worker of. Without the `rayon` feature it is
/// [`serial`](Threads::serial). A panic in a task reaches the caller.
#[derive(Clone, Copy)]
pub struct Threads<'a> {
    pool: Pool<'a>,
    limit: usize,
    flushes_denormals: bool,
}

#[derive(Clone, Copy)]
enum Pool<'a> {
    Caller,
    #[cfg(feature = "rayon")]
    Rayon(RayonPool<'a>),
    Host(&'a dyn Executor),
}

impl Default for Threads<'_> {
    fn default() -> Self {
        cfg_select! {
            feature = "rayon" => Threads::on(Pool::Rayon(RayonPool::Ambient)),
            _ => Threads::serial(),
        }
    }
}

impl<'a> Threads<'a> {
    /// The fewest elements that [`parallel_for`](Threads::parallel_for) gives a task: some microseconds of simple work.
    pub const DEFAULT_GRAIN: usize = 32 << 10;

    const fn on(pool: Pool<'a>) -> Self {
        Threads { pool, limit: MAX_THREADS, flushes_denormals: false }
    }

    /// The calling thread alone.
    pub const fn serial() -> Self {
        Threads::on(Pool::Caller)
    }

    /// A rayon pool. A forked child that inherits this value works on the caller alone.
    #[cfg(feature = "rayon")]
    pub fn pool(pool: &'a rayon::ThreadPool) -> Self {
        Threads::on(Pool::Rayon(RayonPool::given(pool)))
    }

    /// The host's own pool.
    pub const fn executor(executor: &'a dyn Executor) -> Self {
        Threads::on(Pool::Host(executor))
    }

    /// At most `threads` of these threads, and at least the caller.
    #[must_use]
    pub fn limit(self, threads: usize) -> Self {
        let pool = if threads <= 1 { Pool::Caller } else { self.pool };
        Threads { pool, limit: self.limit.min(threads.max(1)), ..self }
    }

    /// Has kernels treat denormal operands and results as zero, which some CPUs compute many times faster.
    ///
    /// It holds on every thread that works for a call, and only inside kernels: each thread's floating-point state is
    /// left as it was. It has no effect on the interpreter, or on architectures other than x86-64 and AArch64.
    #[must_use]
    pub const fn flush_denormals(self) -> Self {
        Threads { flushes_denormals: true, ..self }
    }

    #[inline]
    pub(crate) fn flushes_denormals(&self) -> bool {
        self.flushes_denormals
    }

    /// How many threads may work at once. Rayon starts its global pool to answer this.
    #[inline]
    pub fn count(&self) -> usize {
        let threads = match self.pool {
            Pool::Caller => 1,
            #[cfg(feature = "rayon")]
            Pool::Rayon(pool) => pool.size(),
            Pool::Host(executor) => executor.threads(),
        };
        threads.clamp(1, self.limit)
    }

    /// Calls `body` on disjoint ranges that cover `0..length`. Short loops stay on the caller and start no thread.
    pub fn parallel_for(&self, length: usize, body: impl Fn(Range<usize>) + Sync) {
        self.parallel_for_with_grain(length, Self::DEFAULT_GRAIN, body);
    }

    /// Like [`parallel_for`](Threads::parallel_for), splitting into no ranges shorter than `grain`.
    pub fn parallel_for_with_grain(&self, length: usize, grain: usize, body: impl Fn(Range<usize>) + Sync) {
        /// Several, so that fast cores can take over from slow or late ones.
        const TASKS_PER_WORKER: usize = 8;

        let grains = length / grain.max(1);
        let workers = if grains > 1 { self.count() } else { 1 };
        let tasks = if workers > 1 { grains.min(workers.saturating_mul(TASKS_PER_WORKER)) } else { length.min(1) };
        self.run_tasks(workers, tasks, |_, task| body(share(length, tasks, task)));
    }

    /// Calls `task(slot, index)` once for each index below `tasks`, handing them out in increasing order.
    ///
    /// Slots are below `workers`, and no two calls with one slot overlap.
    #[inline]
    pub(crate) fn run_tasks(&self, workers: usize, tasks: usize, task: impl Fn(usize, usize) + Sync) {
        self.run_tasks_where(workers, tasks, || true, task);
    }

    /// Like [`run_tasks`](Self::run_tasks), on the threads for which `is_fit` holds. It must hold for the caller.
    #[inline]
    pub(crate) fn run_tasks_where(
        &self,
        workers: usize,
        tasks: usize,
        is_fit: impl Fn() -> bool + Sync,
        task: impl Fn(usize, usize) + Sync,
    ) {
        match workers.min(tasks) {
            0 | 1 => (0..tasks).for_each(|index| task(0, index)),
            workers => self.share_tasks(workers, tasks, &is_fit, &task),
        }
    }

    fn share_tasks(
        &self,
        workers: usize,
        tasks: usize,
        is_fit: &(dyn Fn() -> bool + Sync),
        task: &(dyn Fn(usize, usize) + Sync),
    ) {
        let workers = workers.min(self.count());
        let next = CachePadded::new(AtomicUsize::new(0));
        let first_panic = Mutex::new(None);
        let drain = |slot| {
            if !is_fit() {
                return;
            }
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&index| index < tasks);
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| indices.for_each(|index| task(slot, index))))
            {
                next.fetch_max(tasks, Relaxed);
                first_panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
            }
        };
        match self.pool {
            #[cfg(feature = "rayon")]
            Pool::Rayon(pool) if workers > 1 => team::run(pool.handle(), workers, &drain),
            Pool::Host(executor) if workers > 1 => {
                let arrivals = AtomicUsize::new(0);
                executor.run(workers, &|| {
                    if let Ok(slot) =
                        arrivals.fetch_update(Relaxed, Relaxed, |slot| (slot < workers).then_some(slot + 1))
                    {
                        drain(slot);
                    }
                });
                // The executor's borrow has ended, so every slot is free. It may have called nothing.
                drain(0);
            }
            _ => drain(0),
        }
        if let Some(payload) = first_panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }
}

/// Part number `index` of `0..total` split evenly, with the longer parts first.
pub(crate) fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (total / parts) + index.min(total % parts);
    start(index)..start(index + 1)
}

impl fmt::Debug for Threads<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Threads").field("count", &self.count()).finish()
    }
}
