//! A version 1 tuning file is followed, and not only read.

use kernelsmith::bundle::Manifest;
use kernelsmith::cpu::{Core, Cpu, Isa};
use kernelsmith::tuning::{Choices, Tuning};
use kernelsmith::*;

/// Has poor choices for each of [`problems`] on each of [`cpus`], and one entry for every other core and back end.
pub const SAMPLE: &str = include_str!("../samples/tuning-1-followed.json");

/// One problem for each planner that can be tuned.
fn problems() -> Vec<Problem> {
    let conv = Conv::new(2, 32, 48, &[12, 14], &[3, 3]).padding(&[(1, 1); 2]);
    let [direct, winograd] =
        [Algorithm::Direct, Algorithm::Winograd].map(|algorithm| conv.clone().algorithm(algorithm));
    vec![
        direct.weight_gradient().into(),
        winograd.weight_gradient().into(),
        direct.clone().transposed().strides(&[2, 1]).into(),
        direct.into(),
        winograd.into(),
        Gemm::new(40, 96, 80).into(),
        Gemm::new(40, 96, 80).packed().into(),
        Attention::new(48, 200, 16).heads(4, 2).into(),
    ]
}

fn cpus() -> [Cpu; 3] {
    [Cpu::model(Core::Zen4), Cpu::model(Core::NeoverseN1), interpreted()]
}

fn interpreted() -> Cpu {
    Cpu::model(Core::Generic).with_isa(Isa::Interpreter)
}

/// Each choice with the number of its part.
fn each(choices: &Choices) -> Vec<(usize, String)> {
    let text = choices.to_string();
    let parts = text.split('/').enumerate();
    parts.flat_map(|(part, words)| words.split_whitespace().map(move |word| (part, word.to_owned()))).collect()
}

#[test]
fn a_bundle_makes_every_stored_choice() {
    let tuning: Tuning = SAMPLE.parse().unwrap();
    for cpu in cpus() {
        for problem in problems() {
            let made_with = |tuning| {
                let mut manifest = Manifest::new("k", "", cpu).unwrap();
                manifest.add_tuned("", problem.clone(), tuning).unwrap();
                manifest.problems().flat_map(|(.., choices)| each(choices)).collect::<Vec<_>>()
            };
            let stored = each(tuning.get(&problem, &cpu).unwrap());
            let follows = |made: &[_]| stored.iter().all(|choice| made.contains(choice));
            let tuned = made_with(&tuning);
            assert!(follows(&tuned), "{problem:?} on {} has {tuned:?}, not {stored:?}", cpu.core);
            assert!(!follows(&made_with(&Tuning::default())), "{problem:?} on {} needs no tuning", cpu.core);
        }
    }
}

/// Entries are for one core, so the interpreter's are filed again under every core.
#[test]
fn a_plan_has_the_stored_tiles_and_blocks() {
    let sample: Tuning = SAMPLE.parse().unwrap();
    let untuned = Context::default().with_max_isa(Isa::Interpreter);
    let host = untuned.cpu().unwrap();
    for problem in problems() {
        let described = |context: &Context| {
            let explanation = match &problem {
                Problem::Conv(conv) => conv.plan_in(context)?.explain(1),
                Problem::WeightGradient(gradient) => gradient.plan_in(context)?.explain(1),
                Problem::Gemm(gemm) => gemm.plan_in(context)?.explain(1),
                Problem::Attention(attention) => attention.plan_in(context)?.explain(1),
                _ => unreachable!("{problem:?} has no choices"),
            };
            explanation.map(|explanation| explanation.choices)
        };
        let stored = sample.get(&problem, &interpreted()).unwrap();
        let mut tuning = Tuning::default();
        for &core in Core::ALL {
            tuning.insert(problem.clone(), &Cpu { core, ..host }, stored, "").unwrap();
        }

        let tuned = described(&untuned.clone().with_tuning(tuning)).unwrap();
        assert_eq!(tuned, problem.explain(&host, stored, 1).unwrap()[0].choices);
        assert_ne!(tuned, described(&untuned).unwrap());
    }
}
