//! Choices that come from outside the planner: whatever it accepts must be right, and stay between the guard pages.

use fastrand::Rng;
use kernelsmith::cpu::{Core, Cpu, Isa};
use kernelsmith::tuning::{Choices, Tuning};
use kernelsmith::{Algorithm, Context, Conv, Error, Gemm, Problem};

use crate::support::{
    BackEnd, Case, ConvCase, GemmCase, RelatedCase, Relation, WeightGradientCase, extent, for_random,
};

/// The back end with random choices forced: some that the planner suggests, then any numbers that it lets through.
pub fn mutated(problem: impl Into<Problem>, back_end: &BackEnd, rng: &mut Rng) -> BackEnd {
    let (problem, cpu) = (problem.into(), back_end.context.cpu().unwrap());
    let mut decision = problem.decide(&cpu, &Choices::default()).unwrap();
    for step in 0..12 {
        let mut words: Vec<String> = decision.choices.to_string().split(' ').map(String::from).collect();
        let index = rng.usize(..words.len());
        let name = words[index].split('=').next().unwrap();
        words[index] = format!("{name}={}", extent(rng, 70) * rng.choice([0, 1, 1, 1, 4, 16]).unwrap());
        let suggested = rng.choice(&decision.alternatives).filter(|_| step < 4);
        let forced = suggested.cloned().map_or_else(|| words.join(" ").parse(), Ok);
        match forced.and_then(|forced| problem.decide(&cpu, &forced)) {
            Ok(accepted) => decision = accepted,
            Err(error) => assert!(matches!(error, Error::Choice { .. }), "{error}"),
        }
    }
    println!("{}", decision.choices);
    assert_eq!(problem.decide(&cpu, &decision.choices).unwrap().choices, decision.choices);
    BackEnd { isa: back_end.isa, context: back_end.context.clone().with_choices(decision.choices) }
}

fn dressed(case: ConvCase, rng: &mut Rng) -> ConvCase {
    if rng.bool() { case.with_random_layouts(rng).with_random_post_ops(rng) } else { case }
}

fn any_conv(rng: &mut Rng, work: usize, back_end: &BackEnd) -> ConvCase {
    let case = match rng.u8(..4) {
        0 => ConvCase::random_winograd(rng, work / 8 + 300, back_end),
        1 => ConvCase::random_with(rng, work / 16 + 300, |rng, case| ConvCase {
            groups: extent(rng, 70),
            channels: (extent(rng, 4), extent(rng, 4)),
            ..case
        }),
        _ => ConvCase::random(rng, work / 8 + 300),
    };
    dressed(case, rng)
}

#[test]
fn convolutions() {
    for_random(120, |back_end, rng, work| {
        let case = any_conv(rng, work, back_end);
        case.check(&mutated(case.describe(), back_end, rng));
    });
}

#[test]
fn gradients() {
    for_random(40, |back_end, rng, work| {
        let conv = ConvCase { algorithm: Algorithm::Auto, ..any_conv(rng, work, back_end) };
        let weights = WeightGradientCase { bias: rng.bool(), ..WeightGradientCase::new(conv.clone()) };
        weights.check(&mutated(weights.describe(), back_end, rng));
        let data = RelatedCase { conv, relation: Relation::DataGradient };
        data.check(&mutated(data.describe().unwrap(), back_end, rng));
    });
}

#[test]
fn products() {
    for_random(120, |back_end, rng, work| {
        let batch_axes = rng.usize(..3);
        let case = GemmCase::random_batched(rng, work / 8 + 300, batch_axes);
        let case = if rng.bool() { case.with_random_strides(rng).with_random_post_ops(rng) } else { case };
        case.check(&mutated(case.describe(), back_end, rng));
    });
}

#[test]
fn the_recorded_choices_give_the_planners_own_plan() {
    for_random(40, |back_end, rng, work| {
        let (conv, gemm) = (any_conv(rng, work, back_end).describe(), GemmCase::random(rng, work).describe());
        let cpu = Cpu::model(*rng.choice(Core::ALL).unwrap());
        let (gradient, data) =
            (conv.clone().algorithm(Algorithm::Auto).weight_gradient(), conv.data_gradient().unwrap());
        let plans = [
            (conv.explain(&cpu, 1), Problem::from(conv)),
            (data.explain(&cpu, 1), data.into()),
            (gradient.explain(&cpu, 1), gradient.into()),
            (gemm.explain(&cpu, 1), gemm.into()),
        ];
        for (own, problem) in plans.into_iter().filter_map(|(own, problem)| Some((own.ok()?, problem))) {
            let choices = problem.decide(&cpu, &Choices::default()).unwrap().choices;
            let again = problem.explain(&cpu, &choices, 1).unwrap().remove(0);
            assert_eq!(
                format!("{:?}{:?}", own.choices, own.kernels),
                format!("{:?}{:?}", again.choices, again.kernels)
            );
        }
    });
}

#[test]
fn a_choice_that_does_not_fit_is_named() {
    let conv = Conv::new(1, 64, 64, &[28, 28], &[3, 3]);
    for (conv, choices, message) in [
        (&conv, "rows=99", "choice \"rows=99\": after algorithm=winograd"),
        (&conv, "colour=red", "choice \"colour=red\": the plan has no such choice, only algorithm, tile"),
        (&conv, "algorithm=direct,block-width=0", "expected 26, or a smaller multiple of"),
        (&conv, "rows", "choice \"rows\": expected NAME=VALUE"),
        (&conv, "rows=1 rows=2", "made twice"),
        (&conv, "/ rows=2", "no such choice"),
        (&conv.clone().accuracy(1e-6), "algorithm=winograd tile=1x6x6", "\"tile=1x6x6\""),
        (&conv.clone().algorithm(Algorithm::Direct), "algorithm=winograd", "expected one of direct"),
    ] {
        let decide = |choices| Problem::from(conv.clone()).decide(&Cpu::model(Core::Zen4), &choices);
        let error = choices.parse().and_then(decide).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_tuning_applies_to_its_problem_and_cpu_alone() {
    let (gemm, other, cpu) = (Gemm::new(9, 4, 8), Gemm::new(9, 4, 7), Context::default().cpu().unwrap());
    let mut tuning = Tuning::default();
    for (cpu, rows) in [(cpu, 3), (cpu.with_isa(Isa::Sve { bits: 128 }), 4), (cpu, 1)] {
        let choices = format!("order=plain product=outer rows={rows}").parse().unwrap();
        tuning.insert(gemm.clone().into(), &cpu, &choices, "").unwrap();
    }
    assert!(tuning.insert(gemm.clone().into(), &cpu, &"rows=10".parse().unwrap(), "").is_err());
    let tuned = Context::default().with_tuning(tuning.to_string().parse().unwrap());
    let has_one_row = |gemm: &Gemm, context: &Context| {
        gemm.plan_in(context).unwrap().explain(1).unwrap().to_string().contains("tile   1 rows x")
    };
    assert!(has_one_row(&gemm, &tuned));
    assert!(!has_one_row(&gemm, &Context::default()) && !has_one_row(&other, &tuned));
}

#[test]
fn a_tuning_applies_to_weights_that_the_tuned_plan_reads() {
    for BackEnd { isa, context } in BackEnd::all() {
        let (gemm, lanes) = (Gemm::new(9, 64, 8).packed(), isa.capabilities().lanes);
        let [tuned_columns, other_columns] = [lanes, 2 * lanes].map(|n| format!("product=outer columns={n}"));
        let choices = format!("{tuned_columns} rows=1").parse().unwrap();
        let mut tuning = Tuning::default();
        tuning.insert(gemm.clone().into(), &context.cpu().unwrap(), &choices, "").unwrap();
        let tuned = context.clone().with_tuning(tuning);

        let has_one_row = |packed_with: &str, planned_in: &Context| {
            let packer = context.clone().with_choices(packed_with.parse().unwrap());
            let weights = Gemm::new(20, 64, 8).packed().plan_in(&packer).unwrap().pack_weights(&[0.0; 8 * 64]).unwrap();
            let plan = gemm.plan_for_in(&weights, planned_in).unwrap();
            plan.explain(1).unwrap().to_string().contains("tile   1 rows x")
        };
        assert!(has_one_row(&tuned_columns, &tuned), "{isa}");
        assert!(!has_one_row(&tuned_columns, &context), "{isa}");
        assert!(!has_one_row(&other_columns, &tuned), "{isa}");
    }
}
