//! The library's own fork and join, compiled against loom's atomics and threads.
//!
//! A team lends the caller's closure to other threads through a plain cell. That is sound if, in every schedule:
//!
//! - no helper reads the cell while the caller writes it;
//! - a helper runs only the current call's work, and no slot is given out twice;
//! - what the caller did before the call happens before the work, and the work happens before the call returns.
//!
//! Loom fails on any two accesses to a cell that are not ordered, and on a caller that nobody wakes.

/// All of loom's threads are one to the system. Its macro does not take `const`.
macro_rules! thread_local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = const $value:block;) => {
        loom::thread_local!($(#[$doc])* static $name: $type = $value);
    };
}

#[path = "../../src/runtime/threads/team.rs"]
mod team;
mod unforked;

mod platform {
    use std::ops::Deref;
    use std::sync::atomic::Ordering;
    use std::time::Duration;

    pub use loom::cell::Cell;
    pub use loom::thread;

    pub use crate::unforked::Process;

    /// Loom's, with the one method that it lacks.
    #[derive(Default)]
    pub struct AtomicU64(loom::sync::atomic::AtomicU64);

    impl AtomicU64 {
        pub fn update(&self, set: Ordering, fetch: Ordering, change: impl Fn(u64) -> u64) -> u64 {
            self.0.fetch_update(set, fetch, |value| Some(change(value))).unwrap()
        }
    }

    impl Deref for AtomicU64 {
        type Target = loom::sync::atomic::AtomicU64;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    /// Each wait runs out of patience after one look, which may succeed or fail as a longer wait's last would.
    pub struct Instant;

    impl Instant {
        pub fn now() -> Instant {
            Instant
        }

        pub fn elapsed(&self) -> Duration {
            Duration::from_millis(1)
        }
    }

    /// A pool whose workers are all busy, so that jobs only queue.
    #[derive(Default)]
    pub struct ThreadPool(pub std::cell::RefCell<Vec<Box<dyn FnOnce()>>>);

    impl ThreadPool {
        pub fn spawn(&self, job: impl FnOnce() + 'static) {
            self.0.borrow_mut().push(Box::new(job));
        }
    }

    /// The ambient pool has an idle worker for every job.
    pub fn spawn(job: impl FnOnce() + 'static) {
        thread::spawn(job);
    }

    pub fn cores() -> usize {
        8
    }
}

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use loom::cell::Cell;
use platform::ThreadPool;

/// A worker's memory, of which nothing but the team orders the uses.
struct Slot(Cell<State>);

// SAFETY: loom runs one thread at a time, and fails on a race.
unsafe impl Sync for Slot {}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Offered,
    Used,
    Returned,
}

/// Makes one call, in which the caller's own share is `own_work`. Returns how many other slots were used.
fn call(pool: Option<&ThreadPool>, workers: usize, own_work: fn()) -> usize {
    // These are leaked so that a helper that comes too late fails an assertion, and reads no freed memory.
    let slots: &[Slot] = Vec::leak((0..workers).map(|_| Slot(Cell::new(State::Offered))).collect());
    let work = Box::leak(Box::new(move |slot: usize| {
        assert_eq!(slots[slot].0.replace(State::Used), State::Offered);
        if slot == 0 {
            own_work();
        }
    }));
    match panic::catch_unwind(AssertUnwindSafe(|| team::run(pool, workers, work))) {
        Err(payload) if !payload.is::<OnPurpose>() => panic::resume_unwind(payload),
        _ => {}
    }
    let states: Vec<State> = slots.iter().map(|slot| slot.0.replace(State::Returned)).collect();
    assert_eq!(states[0], State::Used);
    states[1..].iter().filter(|&&state| state == State::Used).count()
}

struct OnPurpose;

/// All that `scenario` returns in any schedule with at most so many preemptions.
fn outcomes<T: Ord + Send + 'static>(preemptions: Option<usize>, scenario: fn() -> T) -> Vec<T> {
    let seen = &*Box::leak(Box::new(Mutex::new(BTreeSet::new())));
    let mut model = loom::model::Builder::new();
    model.preemption_bound = preemptions;
    model.check(move || {
        let outcome = scenario();
        seen.lock().unwrap().insert(outcome);
    });
    std::mem::take(&mut *seen.lock().unwrap()).into_iter().collect()
}

#[test]
fn a_call_waits_for_every_helper_that_sat_down() {
    assert_eq!(outcomes(Some(2), || call(None, 3, || ())), [0, 1, 2]);
}

#[test]
fn helpers_hire_the_rest() {
    assert!(outcomes(Some(1), || call(None, 4, || ())).contains(&3));
}

#[test]
fn a_helper_that_lingers_takes_the_next_calls_work() {
    let twice = || [call(None, 2, || ()), call(None, 2, || ())];
    assert_eq!(outcomes(Some(5), twice), [[0, 0], [0, 1], [1, 0], [1, 1]]);
}

#[test]
fn a_call_with_fewer_workers_gives_out_only_its_own_slots() {
    let shrinking = || {
        call(None, 3, || ());
        call(None, 2, || ())
    };
    assert_eq!(outcomes(Some(2), shrinking), [0, 1]);
}

#[test]
fn a_nested_call_has_a_team_of_its_own() {
    let nested = || {
        call(None, 2, || ());
        call(None, 2, || _ = call(None, 2, || ()))
    };
    assert_eq!(outcomes(Some(3), nested), [0, 1]);
}

#[test]
fn a_caller_that_panics_still_waits() {
    assert_eq!(outcomes(None, || call(None, 2, || panic::resume_unwind(Box::new(OnPurpose)))), [0, 1]);
}

/// An earlier call's helper, or the host, may have left the caller a wake-up.
#[test]
fn a_caller_that_wakes_early_sleeps_again() {
    assert_eq!(outcomes(None, || call(None, 2, || loom::thread::current().unpark())), [0, 1]);
}

#[test]
fn a_busy_pool_holds_nobody_up_and_its_late_helpers_find_no_work() {
    let alone = || {
        let pool = ThreadPool::default();
        let helped = call(Some(&pool), 3, || ()) + call(Some(&pool), 3, || ());
        let queued = pool.0.take();
        assert_eq!(queued.len(), 2, "the second call counts on the first one's helpers");
        queued.into_iter().for_each(|helper| helper());
        helped
    };
    assert_eq!(outcomes(None, alone), [0]);
}
