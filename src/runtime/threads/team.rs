//! Fork and join on a rayon pool, in about a microsecond when calls come back to back.
//!
//! Rayon's own scopes put an outside caller to sleep and wait for every job that they spawned, started or not. Here
//! each calling thread has a *team*: helpers, spawned as ordinary rayon jobs, that watch one word for open seats.
//! The caller opens seats, works, closes the seats that nobody took, and waits only for helpers that sat down.
//! A helper lingers briefly for the next call before it gives its worker back to the pool.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;

use super::platform::{AtomicU64, Cell, Instant, Process, ThreadPool, cores, spawn, thread};

/// How long a wait spins before it starts to offer its core to other threads. On Apple's systems it never does:
/// XNU drops a thread that yields to the lowest priority, for up to 10 ms.
const SPIN: Duration = if cfg!(target_vendor = "apple") { PATIENCE } else { Duration::from_micros(10) };
/// How long a wait goes on before the caller sleeps or the helper leaves: a few times the cost of waking a thread.
const PATIENCE: Duration = Duration::from_micros(100);
/// After this long a helper stops lingering, so that a stream of calls cannot starve the pool's other jobs.
const TENURE: Duration = Duration::from_millis(20);

// The team's state is three counters and a flag in one word.
/// Seats that are open.
const SEAT: u64 = 1;
/// Helpers that are inside the work.
const WORKING: u64 = 1 << 20;
/// Helpers that have been spawned and have not left.
const HIRED: u64 = 1 << 40;
/// The caller is parked, or about to be.
const ASLEEP: u64 = 1 << 60;
const COUNTER_MAX: u64 = (1 << 20) - 1;

fn count(state: u64, unit: u64) -> u64 {
    (state / unit) & COUNTER_MAX
}

type Work<'a> = dyn Fn(usize) + Sync + 'a;

/// Has a cache line to itself, since helpers spin on it.
#[repr(align(128))]
struct Team {
    state: AtomicU64,
    /// Written while no seat is open and nobody is working. Valid while either is.
    work: Cell<Option<&'static Work<'static>>>,
    caller: thread::Thread,
    /// The pool's address, only for comparison.
    pool: usize,
    /// The helpers that it counts on are only in this process.
    process: Process,
}

// SAFETY: `state` orders every access to `work`, as that field describes.
unsafe impl Sync for Team {}

thread_local! {
    /// Taken out during a call, so that a nested call gets a team of its own.
    static IDLE_TEAM: Cell<Option<Arc<Team>>> = const { Cell::new(None) };
}

/// Calls `work(0)` here, and `work(slot)` at most once for each other slot below `workers` on the pool.
pub(super) fn run(pool: Option<&ThreadPool>, workers: usize, work: &Work) {
    let address = pool.map_or(0, |pool| std::ptr::from_ref(pool).addr());
    let idle = IDLE_TEAM.try_with(Cell::take).ok().flatten();
    let team = idle.filter(|team| team.pool == address && team.process.is_current()).unwrap_or_else(|| {
        let (state, work) = Default::default();
        Arc::new(Team { state, work, caller: thread::current(), pool: address, process: Process::current() })
    });
    let seats = (workers as u64 - 1).min(COUNTER_MAX);

    // SAFETY: an idle team has no open seat and nobody working, so nobody reads `work`. The borrow outlasts its uses,
    // because `join` is dropped, even in a panic, before this function returns.
    team.work.set(Some(unsafe { std::mem::transmute::<&Work, &'static Work<'static>>(work) }));
    let join = Join(&team);
    team.change_and_hire(pool, |state| state + seats * SEAT);
    work(0);
    drop(join);
    // This fails only while the thread is exiting.
    let _ = IDLE_TEAM.try_with(|idle| idle.set(Some(team)));
}

/// Closes the open seats and waits for the helpers that are working.
struct Join<'a>(&'a Team);

impl Drop for Join<'_> {
    fn drop(&mut self) {
        let state = &self.0.state;
        let finished = |state| count(state, WORKING) == 0;
        if finished(state.fetch_and(!(COUNTER_MAX * SEAT), Acquire)) || wait_briefly(|| finished(state.load(Acquire))) {
            return;
        }
        while !finished(state.fetch_or(ASLEEP, Acquire)) {
            thread::park();
        }
        state.fetch_and(!ASLEEP, Relaxed);
    }
}

impl Team {
    /// Applies `change` to the state, spawns helpers for open seats that lack one, and returns the state before.
    ///
    /// Only two are spawned, and they spawn the rest as they sit down. That shares out the cost of waking a large
    /// pool, and wakes no more threads than can get a core before the work is done.
    fn change_and_hire(self: &Arc<Self>, pool: Option<&ThreadPool>, change: impl Fn(u64) -> u64) -> u64 {
        let hires = |state| (count(state, SEAT) + count(state, WORKING)).saturating_sub(count(state, HIRED)).min(2);
        let before = self.state.update(AcqRel, Relaxed, |state| change(state) + hires(change(state)) * HIRED);
        for _ in 0..hires(change(before)) {
            let team = self.clone();
            let helper = move || team.help();
            match pool {
                Some(pool) => pool.spawn(helper),
                None => spawn(helper),
            }
        }
        before
    }

    fn help(self: Arc<Self>) {
        let arrived = Instant::now();
        // On the caller's own thread no call can come while this one waits.
        let beside_caller = thread::current().id() != self.caller.id();
        loop {
            let has_core = count(self.state.load(Relaxed), HIRED) < cores() as u64;
            if beside_caller && has_core && arrived.elapsed() < TENURE {
                wait_briefly(|| count(self.state.load(Relaxed), SEAT) > 0);
            }
            // Sitting down or leaving is one step, so the caller never counts on a helper that has gone.
            let sit_or_leave = |state| if count(state, SEAT) > 0 { state - SEAT + WORKING } else { state - HIRED };
            let slot = count(self.change_and_hire(None, sit_or_leave), SEAT);
            if slot == 0 {
                return;
            }
            // This helper counts as working, so the caller neither writes `work` nor ends its borrow.
            if let Some(work) = self.work.get() {
                work(slot as usize);
            }
            let before = self.state.fetch_sub(WORKING, AcqRel);
            if before & ASLEEP != 0 && count(before, WORKING) == 1 {
                self.caller.unpark();
            }
        }
    }
}

/// Whether `ready` came true within [`PATIENCE`].
fn wait_briefly(ready: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !ready() {
        match started.elapsed() {
            waited if waited < SPIN => std::hint::spin_loop(),
            waited if waited < PATIENCE => thread::yield_now(),
            _ => return false,
        }
    }
    true
}
