//! How a program would share out its work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::KernelId;
use super::indices::split;
use crate::problem::Algorithm;

/// A program's part of an explanation.
pub(crate) struct Outline {
    pub algorithm: Algorithm,
    pub choices: Vec<(&'static str, String)>,
    pub tasks: usize,
    /// The modelled time until the last worker is done.
    pub makespan: f32,
    /// The modelled time of all tasks together.
    pub task_cycles: f32,
    pub work: Vec<(KernelId, f32)>,
}

impl Outline {
    /// For a program that shares out `units` equal units, which take `cycles` together.
    pub fn of_units(
        algorithm: Algorithm,
        choices: Vec<(&'static str, String)>,
        units: usize,
        workers: usize,
        cycles: f32,
    ) -> Outline {
        let (tasks, makespan) = makespan(units, workers, cycles / units.max(1) as f32);
        Outline { algorithm, choices, tasks, makespan, task_cycles: cycles, work: Vec::new() }
    }

    /// Adds a program that then runs `times` times, in `rounds` rounds.
    pub fn append(&mut self, next: Outline, times: usize, rounds: usize) {
        if next.algorithm == Algorithm::Winograd {
            self.algorithm = next.algorithm;
        }
        self.choices.extend(next.choices);
        self.tasks += times * next.tasks;
        self.makespan += rounds as f32 * next.makespan;
        self.task_cycles += times as f32 * next.task_cycles;
        self.work.extend(next.work.into_iter().map(|(kernel, work)| (kernel, times as f32 * work)));
    }
}

/// The number of tasks, and the time until all are done, when workers draw ranges of `units` that cost `cycles` each.
fn makespan(units: usize, workers: usize, cycles: f32) -> (usize, f32) {
    let (tasks, range) = split(units, workers);
    let mut done = BinaryHeap::from(vec![Reverse(0); workers]);
    for task in 0..tasks {
        if let Some(mut earliest) = done.peek_mut() {
            earliest.0 += range(task).len();
        }
    }
    (tasks, done.into_iter().map(|Reverse(units)| units).max().unwrap_or(0) as f32 * cycles)
}
