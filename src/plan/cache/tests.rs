use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use kernelsmith_isa::{Abi, Isa};

use super::*;
use crate::problem::Error;

const TARGET: Target = Target::new(Isa::Interpreter, Abi::Standard);
const UNIT: usize = 100_000;

/// A cache with room for this many values of `UNIT` bytes.
fn holding(entries: usize) -> Cache {
    Cache::new(entries * UNIT + UNIT / 2)
}

/// Whether `key` had to be generated.
fn missed(cache: &Cache, key: usize) -> bool {
    // The order of use is only as fine as the clock.
    let before = platform::now();
    while platform::now() == before {}
    let mut missed = false;
    let value = cache.get_or_create(TARGET, &key, || {
        missed = true;
        Ok((key * 2, UNIT))
    });
    assert_eq!(*value.unwrap(), key * 2);
    missed
}

#[test]
fn eviction_follows_a_plain_lru_list() {
    let (cache, mut list) = (holding(8), Vec::new());
    for step in 0..3000_usize {
        let key = ((step * step).wrapping_mul(2_654_435_761) >> 11) % 13;
        assert_eq!(missed(&cache, key), !list.contains(&key), "step {step}");
        list.retain(|&other| other != key);
        list.insert(0, key);
        list.truncate(8);
    }
    let stats = cache.stats();
    assert_eq!((stats.hits + stats.misses, stats.misses - stats.evictions, stats.entries), (3000, 8, 8));
    assert!(stats.hits > 0 && 8 * UNIT < stats.bytes && stats.bytes <= stats.budget, "{stats:?}");
}

#[test]
fn targets_and_types_keep_equal_keys_apart() {
    let cache = holding(8);
    let other = Target::new(Isa::Neon, TARGET.abi);
    for _ in 0..2 {
        assert_eq!(*cache.get_or_create(TARGET, &1_u32, || Ok((1, 0))).unwrap(), 1);
        assert_eq!(*cache.get_or_create(other, &1_u32, || Ok((2, 0))).unwrap(), 2);
        assert_eq!(*cache.get_or_create(TARGET, &1_i32, || Ok((3, 0))).unwrap(), 3);
        assert_eq!(*cache.get_or_create(TARGET, &1_u32, || Ok(("four", 0))).unwrap(), "four");
    }
    assert_eq!((cache.stats().misses, cache.stats().hits), (4, 4));
}

#[test]
fn a_budget_of_zero_keeps_nothing() {
    let cache = Cache::new(0);
    let value = Arc::downgrade(&cache.get_or_create(TARGET, &0, || Ok((0, 0))).unwrap());
    assert!(value.upgrade().is_none());
    assert!(missed(&cache, 1) && missed(&cache, 1));
    assert_eq!((cache.stats().entries, cache.stats().bytes), (0, 0));
}

#[test]
fn a_value_over_the_budget_evicts_nothing_else() {
    let cache = holding(2);
    missed(&cache, 1);
    cache.get_or_create(TARGET, &"large", || Ok(((), usize::MAX))).unwrap();
    assert!(!missed(&cache, 1));
}

#[test]
fn shrinking_keeps_the_newest_and_clearing_keeps_none() {
    let cache = holding(4);
    assert_eq!([1, 2, 3, 1].map(|key| missed(&cache, key)), [true, true, true, false]);
    cache.set_budget(UNIT + UNIT / 2);
    assert_eq!((cache.stats().entries, missed(&cache, 1)), (1, false));
    cache.clear();
    assert_eq!((cache.stats().bytes, missed(&cache, 1), missed(&cache, 1)), (0, true, false));
}

#[test]
fn failure_and_panic_leave_nothing_behind() {
    let cache = holding(4);
    let error = Error::Zero { field: "stride" };
    assert_eq!(cache.get_or_create::<usize, usize>(TARGET, &1, || Err(error.clone())), Err(error));
    let panicking = || cache.get_or_create::<usize, usize>(TARGET, &1, || panic!("in a generator"));
    assert!(thread::scope(|scope| scope.spawn(panicking).join()).is_err());
    assert_eq!((cache.stats().entries, cache.stats().bytes), (0, 0));
    assert!(missed(&cache, 1) && !missed(&cache, 1));
}

#[test]
fn a_generator_fetches_other_keys_and_holds_its_cache_weakly() {
    let cache = holding(1);
    let plan = cache.get_or_create(TARGET, &"plan", || {
        assert!((0..200).all(|key| missed(&cache, key)));
        Ok((cache.downgrade(), 0))
    });
    let plan = plan.unwrap();
    assert_eq!(plan.upgrade().unwrap().stats().misses, 201);
    drop(cache);
    assert!(plan.upgrade().is_none());
}

#[test]
fn concurrent_requests_generate_each_key_once() {
    let (cache, start, generations) = (holding(100), Barrier::new(16), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                start.wait();
                generations.fetch_add((0..100).filter(|&key| missed(&cache, key)).count(), Ordering::Relaxed);
            });
        }
    });
    assert_eq!((generations.into_inner(), cache.stats().hits), (100, 1500));
}
