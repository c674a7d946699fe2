//! A weight gradient's modelled time is that of the choices that it was given.

use kernelsmith::cpu::{Core, Cpu};
use kernelsmith::{Conv, Problem};

/// So few pixels that one slice is best, and adding up more takes a good part of the time.
fn cycles(choices: &str) -> f32 {
    let problem = Problem::from(Conv::new(1, 128, 128, &[8, 8], &[3, 3]).weight_gradient());
    problem.explain(&Cpu::model(Core::Zen4), &choices.parse().unwrap(), 1).unwrap()[0].cycles
}

#[test]
fn a_worse_choice_takes_longer() {
    for (open, worse) in [
        ("algorithm=direct", "row-axis=taps"),
        ("algorithm=direct", "slices=4"),
        ("algorithm=winograd", "tile=1x1x2"),
        ("algorithm=winograd", "slices=4"),
    ] {
        assert!(cycles(&format!("{open} {worse}")) > cycles(open), "{open} {worse}");
    }
}
