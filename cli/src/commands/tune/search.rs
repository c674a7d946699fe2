//! Climbs from the planner's choices, one decision at a time, and proves the result against them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use kernelsmith::tuning::{Choices, Decision};

use crate::base::stop::Result;

/// One timing gets this share of the budget, and the climb as a whole this.
const SLICE: f64 = 1.0 / 250.0;
const CLIMB: f64 = 0.8;
/// A plan must take less than this share of its rival's time.
const MARGIN: f64 = 0.98;
/// The rounds in which a plan must beat the best so far, and those in which the last must beat the default.
const STEP_ROUNDS: usize = 2;
const FINAL_ROUNDS: usize = 9;
/// The best so far is timed again after this many rivals, since the machine's speed drifts.
const RETIMING_PERIOD: usize = 8;

pub struct Search<'a> {
    /// Completes some choices, unless they do not fit.
    pub decide: &'a dyn Fn(&Choices) -> Option<Decision>,
    /// The least milliseconds that a run takes, found in about this much time.
    pub time: &'a mut dyn FnMut(&Choices, Duration) -> Result<f64>,
    pub progress: &'a dyn Fn(f64),
    pub budget: Duration,
}

pub struct Winner {
    pub choices: Choices,
    pub ms: f64,
    pub default_ms: f64,
}

impl Search<'_> {
    /// How many other plans were timed, and the best if it is surely faster than the planner's `own`.
    pub fn run(&mut self, own: &Decision, earlier: Option<&Choices>) -> Result<(usize, Option<Winner>)> {
        let (start, slice) = (Instant::now(), self.budget.mul_f64(SLICE));
        let (mut best, mut best_ms) = (own.choices.clone(), (self.time)(&own.choices, slice)?);
        let mut seen = HashSet::from([best.clone()]);
        let mut pending: Vec<Choices> = own.alternatives.iter().rev().chain(earlier).cloned().collect();
        while let Some(choices) = pending.pop() {
            let Some(rival) = (self.decide)(&choices).filter(|rival| seen.insert(rival.choices.clone())) else {
                continue;
            };
            // A tile that the back end cannot compile is just one that does not win.
            if (self.time)(&rival.choices, slice).is_ok_and(|ms| ms < MARGIN * best_ms)
                && let Some([ms, _]) = self.duel(&rival.choices, &best, STEP_ROUNDS, 0)?
            {
                (best, best_ms) = (rival.choices, ms);
                pending = rival.alternatives.into_iter().rev().collect();
            } else if seen.len().is_multiple_of(RETIMING_PERIOD) {
                best_ms = (self.time)(&best, slice)?;
            }
            let share = start.elapsed().div_duration_f64(self.budget);
            (self.progress)(share.min(CLIMB));
            if share >= CLIMB {
                break;
            }
        }
        let times = if best == own.choices { None } else { self.duel(&best, &own.choices, FINAL_ROUNDS, 1)? };
        Ok((seen.len() - 1, times.map(|[ms, default_ms]| Winner { choices: best, ms, default_ms })))
    }

    /// Times two plans in turns, and gives their least times if the first wins by the margin, and loses no more than
    /// `losses` rounds.
    fn duel(
        &mut self,
        first: &Choices,
        second: &Choices,
        rounds: usize,
        mut losses: usize,
    ) -> Result<Option<[f64; 2]>> {
        let mut least = [f64::INFINITY; 2];
        for round in 0..rounds {
            let mut times = [0.0; 2];
            for side in [round % 2, 1 - round % 2] {
                times[side] = (self.time)([first, second][side], self.budget.mul_f64(SLICE))?;
                least[side] = least[side].min(times[side]);
            }
            let Some(left) = losses.checked_sub(usize::from(times[0] >= times[1])) else { return Ok(None) };
            losses = left;
        }
        Ok((least[0] < MARGIN * least[1]).then_some(least))
    }
}

#[cfg(test)]
mod tests {
    use kernelsmith::cpu::{Core, Cpu};
    use kernelsmith::{Gemm, Problem};

    use super::*;

    /// Tunes a product on a machine whose clock is `time`, given each plan's choices and whether they are the default.
    fn winner(mut time: impl FnMut(&str, bool) -> f64) -> Option<String> {
        let (problem, cpu) = (Problem::from(Gemm::new(96, 256, 128).packed()), Cpu::model(Core::Zen4));
        let own = problem.decide(&cpu, &Choices::default()).unwrap();
        let mut search = Search {
            decide: &|choices| problem.decide(&cpu, choices).ok(),
            time: &mut |choices, _| Ok(time(&choices.to_string(), *choices == own.choices)),
            progress: &|_| (),
            budget: Duration::from_secs(3600),
        };
        search.run(&own, None).unwrap().1.map(|winner| winner.choices.to_string())
    }

    #[test]
    fn it_combines_gains_from_several_decisions() {
        let gains = ["a=staged", "block-depth=64"];
        let found = winner(|choices, _| 1.0 - 0.1 * gains.iter().filter(|gain| choices.contains(*gain)).count() as f64);
        assert!(gains.iter().all(|gain| found.as_ref().unwrap().contains(gain)), "{found:?}");
    }

    #[test]
    fn noise_does_not_install_a_slower_plan() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            assert_eq!(winner(|_, is_default| if is_default { 1.0 } else { 1.03 } + 0.3 * rng.f64().powi(2)), None);
        }
    }
}
