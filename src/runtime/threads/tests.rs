use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::*;

/// Claims four threads, and calls the work on this many new ones, twice each.
struct Careless(usize);

impl Executor for Careless {
    fn threads(&self) -> usize {
        4
    }

    fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
        thread::scope(|scope| (0..self.0).for_each(|_| drop(scope.spawn(|| (work(), work())))));
    }
}

fn on_every_pool(test: impl Fn(Threads)) {
    for threads in
        [Threads::serial(), Threads::default(), Threads::executor(&Careless(0)), Threads::executor(&Careless(7))]
    {
        test(threads);
    }
    #[cfg(feature = "rayon")]
    for size in [2, 16] {
        test(Threads::pool(&pool(size)));
    }
}

#[cfg(feature = "rayon")]
fn pool(size: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(size).build().unwrap()
}

fn check_tasks(threads: Threads, workers: usize, tasks: usize) {
    let in_use: Vec<_> = (0..workers).map(|_| AtomicBool::new(false)).collect();
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    threads.run_tasks(workers, tasks, |slot, task| {
        assert!(!in_use[slot].swap(true, SeqCst));
        if task % 16 == 1 {
            thread::yield_now();
        }
        runs[task].fetch_add(1, Relaxed);
        in_use[slot].store(false, SeqCst);
    });
    assert!(runs.into_iter().all(|runs| runs.into_inner() == 1));
}

#[test]
fn every_task_runs_once_and_no_slot_is_shared() {
    on_every_pool(|threads| {
        for (workers, tasks) in [(1, 5), (2, 0), (2, 1), (2, 2), (3, 40), (64, 100)].repeat(10) {
            check_tasks(threads, workers, tasks);
        }
    });
}

#[test]
fn nested_calls_finish() {
    on_every_pool(|threads| threads.run_tasks(4, 8, |_, _| check_tasks(threads, 4, 20)));
}

#[test]
fn a_panic_reaches_the_caller_and_leaves_the_threads_usable() {
    on_every_pool(|threads| {
        let failing = || threads.run_tasks(4, 50, |_, task| assert!(task != 20, "task twenty"));
        let payload = panic::catch_unwind(AssertUnwindSafe(failing)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"task twenty"));
        check_tasks(threads, 4, 50);
    });
}

#[test]
fn ranges_cover_the_loop_and_respect_the_grain() {
    on_every_pool(|threads| {
        for (length, grain) in [(0, 1), (1, 0), (7, 10), (100, 7), (1001, 1), (usize::MAX, 1)] {
            let ranges = Mutex::new(Vec::new());
            threads.parallel_for_with_grain(length, grain, |range| ranges.lock().unwrap().push(range));
            let mut ranges = ranges.into_inner().unwrap();
            ranges.sort_by_key(|range| range.start);
            assert_eq!(ranges.iter().try_fold(0, |end, range| (range.start == end).then_some(range.end)), Some(length));
            assert!(ranges.iter().all(|range| range.len() >= grain.min(length)));
        }
    });
}

#[test]
fn small_or_limited_work_stays_on_the_caller() {
    let caller = thread::current().id();
    on_every_pool(|threads| {
        threads.parallel_for(Threads::DEFAULT_GRAIN, |_| assert_eq!(thread::current().id(), caller));
        threads.limit(0).run_tasks(4, 9, |_, _| assert_eq!(thread::current().id(), caller));
        assert_eq!(threads.limit(3).limit(5).count(), threads.count().min(3));
    });
}

#[cfg(feature = "rayon")]
#[test]
fn every_worker_joins_in_call_after_call() {
    let (pool, all_here) = (pool(4), std::sync::Barrier::new(4));
    let caller = thread::current().id();
    for pause in [0, 0, 50, 100, 150, 1000].repeat(10) {
        Threads::pool(&pool).run_tasks(4, 4, |slot, _| {
            assert_eq!(slot == 0, thread::current().id() == caller);
            all_here.wait();
            // Long enough, at times, for the caller to park.
            thread::sleep(std::time::Duration::from_micros(pause * slot as u64));
        });
    }
}

#[cfg(feature = "rayon")]
#[test]
fn the_caller_does_not_wait_for_a_busy_pool() {
    let (pool, gate) = (pool(2), std::sync::Arc::new(std::sync::Barrier::new(3)));
    let workers_gate = gate.clone();
    pool.spawn_broadcast(move |_| (0..2).for_each(|_| _ = workers_gate.wait()));
    gate.wait();
    check_tasks(Threads::pool(&pool), 2, 10);
    gate.wait();
}
