//! The library's own store, compiled against loom's locks.

#[path = "../../src/plan/cache/store.rs"]
mod store;
mod unforked;

mod platform {
    pub use loom::sync::{Mutex, Mutex as LongMutex, RwLock};

    pub use crate::unforked::Process;

    /// Loom replays each schedule, so time must stand still.
    pub fn now() -> u64 {
        0
    }
}

use std::sync::Arc;

use kernelsmith_isa::{Abi, Isa, Target};
use loom::thread;
use store::Store;

const TARGET: Target = Target::new(Isa::Interpreter, Abi::Standard);
const UNIT: usize = 10_000;

/// Runs each of `threads` at once on a new store, then `check` on what they returned.
fn explore<T: Send + 'static, const N: usize>(budget: usize, threads: [fn(&Store) -> T; N], check: fn(&Store, [T; N])) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(if N > 2 { 3 } else { 6 });
    model.check(move || {
        // Making a store takes more stack than loom gives its first thread.
        let run = move || {
            let store = Arc::new(Store::new(budget));
            let threads = threads.map(|thread| {
                let store = store.clone();
                thread::Builder::new().stack_size(1 << 14).spawn(move || thread(&store)).unwrap()
            });
            check(&store, threads.map(|thread| thread.join().unwrap()));
            let stats = store.stats();
            assert!(stats.bytes <= stats.budget && stats.bytes / UNIT == stats.entries, "{stats:?}");
        };
        thread::Builder::new().stack_size(1 << 16).spawn(run).unwrap().join().unwrap();
    });
}

fn get<const KEY: u32>(store: &Store) -> Result<Arc<u32>, ()> {
    store.get_or_create(TARGET, &KEY, || Ok((KEY, UNIT)))
}

#[test]
fn one_key_is_generated_once() {
    explore(2 * UNIT, [get::<1>; 3], |store, values| {
        let [a, b, c] = values.map(Result::unwrap);
        assert!(Arc::ptr_eq(&a, &b) && Arc::ptr_eq(&a, &c));
        assert_eq!((store.stats().misses, store.stats().hits), (1, 2));
    });
}

#[test]
fn waiters_take_over_from_a_failed_generator() {
    let fail = |store: &Store| store.get_or_create(TARGET, &1_u32, || Err(()));
    explore(2 * UNIT, [fail, get::<1>, get::<1>], |store, [failed, a, b]| {
        assert!(Arc::ptr_eq(&a.unwrap(), &b.unwrap()));
        assert_eq!((store.stats().misses, store.stats().entries), (1 + u64::from(failed.is_err()), 1));
    });
}

#[test]
fn everyone_is_served_when_nothing_is_kept() {
    explore(0, [get::<1>; 2], |_, values| assert_eq!(values.map(|value| *value.unwrap()), [1, 1]));
}

#[test]
fn eviction_spares_a_generator_that_fetches_other_keys() {
    let nested = |store: &Store| store.get_or_create(TARGET, &1_u32, || Ok((*get::<2>(store)? - 1, UNIT)));
    let evict = |store: &Store| {
        store.clear();
        get::<2>(store).inspect(|_| store.set_budget(UNIT))
    };
    explore(2 * UNIT, [nested, evict, get::<1>], |_, values| {
        assert_eq!(values.map(|value| *value.unwrap()), [1, 2, 1])
    });
}
