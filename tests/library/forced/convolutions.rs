//! A convolution that is given its choices reports the time of those choices.

use kernelsmith::cpu::{Core, Cpu};
use kernelsmith::{Conv, Problem};

fn cycles(choices: &str) -> f32 {
    let problem = Problem::from(Conv::new(1, 256, 256, &[28, 28], &[3, 3]));
    problem.explain(&Cpu::model(Core::Zen4), &choices.parse().unwrap(), 1).unwrap()[0].cycles
}

#[test]
fn a_worse_choice_is_modelled_as_slower() {
    for (algorithm, worse) in [
        ("winograd", "tile=1x1x2"),
        ("winograd", "block-inputs=16"),
        ("winograd", "columns=16 rows=1"),
        ("winograd", "columns=64 rows=6 block-tiles=6"),
        ("direct", "product=outer held-taps=1 columns=16 rows=1"),
        ("direct", "product=outer lanes=4"),
    ] {
        let best = cycles(&format!("algorithm={algorithm}"));
        let forced = cycles(&format!("algorithm={algorithm} {worse}"));
        assert!(forced > best, "{algorithm} with {worse} takes {forced} cycles, and with the best {best}");
    }
}
