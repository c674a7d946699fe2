//! Timing calls, however short they are.

use std::time::{Duration, Instant};

use kernelsmith::{Cache, Context, KernelTime, Profile, Result};

/// Calls are batched until a sample lasts about this long, so that reading the clock costs a thousandth of it.
const SAMPLE: Duration = Duration::from_micros(20);
const LEAST_SAMPLES: usize = 5;
const CREATION_BUDGET: Duration = Duration::from_millis(5);

/// Milliseconds a call.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub least: f64,
    pub mean: f64,
    pub most: f64,
}

/// How often to make a call.
///
/// A call that should be timed alone may fall between two ticks of the clock, which are 42 ns apart on Apple's chips
/// and 100 ns on Windows. Timing then starts again with as many samples, each of a batch.
#[derive(Clone, Copy)]
pub enum Schedule {
    /// One call, for its result alone.
    Once,
    /// One call without a warm-up, timed alone.
    Cold,
    /// After a warm-up, this many calls, each timed alone.
    Runs(usize),
    /// After a warm-up, batches until this much time has been spent.
    Budget(Duration),
}

/// Makes a call as often as its schedule says.
pub struct Caller {
    schedule: Schedule,
    pub times: Times,
    /// The profile that the call adds to, if any.
    pub profile: Option<Profile>,
    pub fastest: Option<Sample>,
}

/// A batch of calls, with what the profile had for it.
pub struct Sample {
    pub calls: u32,
    /// Of one call.
    pub ms: f64,
    pub kernels: Vec<KernelTime>,
}

/// The samples so far.
#[derive(Default)]
struct Tally {
    samples: usize,
    calls: f64,
    spent: Duration,
    most_ms: f64,
    fastest: Option<Sample>,
}

impl Caller {
    pub fn new(schedule: Schedule) -> Self {
        Self { schedule, times: Times::default(), profile: None, fastest: None }
    }

    pub fn call(&mut self, mut call: impl FnMut() -> Result<()>) -> Result<()> {
        self.measure(&mut |calls| time_batch(calls, &mut call)).map(drop)
    }

    /// `batch` makes the given number of calls and returns how long they took.
    fn measure(&mut self, batch: &mut dyn FnMut(u32) -> Result<Duration>) -> Result<Times> {
        let mut take = |calls| Ok((batch(calls)?, self.profile.as_ref().map(Profile::take).unwrap_or_default()));
        let (samples, budget) = match self.schedule {
            Schedule::Once => return take(1).map(|_| Times::default()),
            Schedule::Cold => (1, Duration::ZERO),
            Schedule::Runs(runs) => take(1).map(|_| (runs, Duration::ZERO))?,
            Schedule::Budget(budget) => take(1).map(|_| (LEAST_SAMPLES, budget))?,
        };
        let (mut tally, mut calls) = (Tally::default(), 1);
        let mut is_batched = matches!(self.schedule, Schedule::Budget(_));
        while tally.samples < samples || tally.spent < budget {
            let (elapsed, kernels) = take(calls)?;
            if elapsed.is_zero() {
                // The earlier samples were ticks that happened to fall within a call, and not its time.
                (tally, is_batched) = (Tally::default(), true);
            }
            if is_batched && elapsed < SAMPLE / 2 {
                calls = (f64::from(calls) * SAMPLE.div_duration_f64(elapsed.max(SAMPLE / 1000))) as u32;
            } else {
                tally.add(calls, elapsed, kernels);
            }
        }
        let least = tally.fastest.as_ref().map_or(0.0, |fastest| fastest.ms);
        self.times = Times { least, mean: tally.spent.as_secs_f64() * 1e3 / tally.calls, most: tally.most_ms };
        self.fastest = tally.fastest;
        Ok(self.times)
    }
}

impl Tally {
    fn add(&mut self, calls: u32, elapsed: Duration, kernels: Vec<KernelTime>) {
        let ms = elapsed.as_secs_f64() * 1e3 / f64::from(calls);
        self.samples += 1;
        self.calls += f64::from(calls);
        self.spent += elapsed;
        self.most_ms = self.most_ms.max(ms);
        if self.fastest.as_ref().is_none_or(|fastest| ms < fastest.ms) {
            self.fastest = Some(Sample { calls, ms, kernels });
        }
    }
}

/// Kept apart so that the loop has the registers to itself.
#[inline(never)]
fn time_batch(calls: u32, call: &mut impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..calls {
        call()?;
    }
    Ok(start.elapsed())
}

/// Times `plan`: `most` is the fastest creation from an empty cache, and `least` the fastest hit.
pub fn time_creation<P>(context: &Context, plan: impl Fn(&Context) -> Result<P>) -> Result<Times> {
    let empty = || context.clone().with_cache(Cache::new(Cache::DEFAULT_BUDGET));
    let miss = || {
        let (context, start) = (empty(), Instant::now());
        plan(&context).map(|_plan| start.elapsed())
    };
    let mut caller = Caller::new(Schedule::Budget(CREATION_BUDGET));
    let miss = caller.measure(&mut |calls| (0..calls).map(|_| miss()).sum())?.least;
    let context = empty();
    let hit = caller.measure(&mut |calls| time_batch(calls, &mut || plan(&context).map(drop)))?.least;
    Ok(Times { least: hit, mean: (hit + miss) / 2.0, most: miss })
}

#[cfg(test)]
mod tests {
    use super::*;

    const APPLE_TICK_NS: u64 = 42;
    const WINDOWS_TICK_NS: u64 = 100;

    /// Times a call by a made-up clock that starts at `now`. Gives the number of calls too.
    fn simulate(schedule: Schedule, call_ns: u64, tick_ns: u64, mut now: u64) -> (Caller, u64) {
        let (mut caller, mut total_calls) = (Caller::new(schedule), 0);
        let mut batch = |calls: u32| {
            let first_tick = now / tick_ns;
            now += call_ns * u64::from(calls);
            total_calls += u64::from(calls);
            Ok(Duration::from_nanos((now / tick_ns - first_tick) * tick_ns))
        };
        caller.measure(&mut batch).unwrap();
        (caller, total_calls)
    }

    #[test]
    fn batching_hides_the_clock() {
        let mut longest = Duration::ZERO;
        let times = Caller::new(Schedule::Budget(Duration::from_millis(1))).measure(&mut |calls| {
            let elapsed = Duration::from_nanos(25) + Duration::from_nanos(4) * calls;
            longest = longest.max(elapsed);
            Ok(elapsed)
        });
        assert!((4e-6..4.01e-6).contains(&times.unwrap().least));
        assert!(longest <= SAMPLE);
    }

    #[test]
    fn a_call_shorter_than_a_tick_has_its_time() {
        for (tick_ns, start) in
            [APPLE_TICK_NS, WINDOWS_TICK_NS].into_iter().flat_map(|tick| (0..tick).map(move |start| (tick, start)))
        {
            for schedule in [Schedule::Runs(3), Schedule::Budget(Duration::from_millis(1))] {
                let (Caller { times, fastest, .. }, _) = simulate(schedule, 10, tick_ns, start);
                for ms in [times.least, times.mean, times.most, fastest.unwrap().ms] {
                    assert!((ms / 10e-6 - 1.0).abs() < 0.02, "{ms} ms with ticks of {tick_ns} ns from {start}");
                }
            }
            let cold_ms = simulate(Schedule::Cold, 10, tick_ns, start).0.times.least;
            assert!(cold_ms > 0.0 && cold_ms < (tick_ns + 1) as f64 * 1e-6);
        }
    }

    #[test]
    fn calls_that_the_clock_can_see_are_made_as_often_as_was_asked() {
        let calls = |schedule, call_ns| simulate(schedule, call_ns, APPLE_TICK_NS, 0).1;
        assert_eq!([Schedule::Cold, Schedule::Runs(7)].map(|schedule| calls(schedule, 50)), [1, 1 + 7]);
        // A second call would add to the result that is checked.
        assert_eq!(calls(Schedule::Once, 1), 1);
    }
}
