//! Gradients, transposed convolution and repacking.

use fastrand::Rng;
use kernelsmith::{Algorithm, Error, PackedWeights, Result, Scratch, Threads};
use kernelsmith_reference::{self as reference, Expected, Flush, Guarded, fill_zero_mean};

use crate::non_finite::check_spoilt;
use crate::plans::assert_same_bits_on_any_threads;
use crate::resources::assert_run_is_self_contained;
use crate::support::{
    Alone, Axis, BackEnd, Case, ConvCase, GemmCase, RelatedCase, Relation, Spawned, Strided, Trial, WeightGradientCase,
    accuracy, bits, extent, for_random, is_emulated, oracle,
};

/// Makes one of a convolution's gradients or relatives.
type Derive<C> = fn(&mut Rng, ConvCase) -> C;

const DATA: Derive<RelatedCase> = |_, conv| RelatedCase { conv, relation: Relation::DataGradient };
const TRANSPOSED: Derive<RelatedCase> = |_, conv| RelatedCase { conv, relation: Relation::Transposed };
const WEIGHTS: Derive<WeightGradientCase> = |rng, conv| WeightGradientCase {
    conv: if rng.u8(..3) == 0 { conv.with_outputs_innermost() } else { conv },
    transposed: rng.u8(..4) == 0,
    accumulate: rng.u8(..3) == 0,
    bias: rng.bool(),
};

/// Dense, grouped or depthwise, in any layout, under `Direct` or `Auto`.
fn any_conv(rng: &mut Rng, work: usize) -> ConvCase {
    let conv = if rng.u8(..4) == 0 { ConvCase::random_depthwise(rng, work) } else { ConvCase::random(rng, work) };
    let conv = ConvCase { algorithm: if rng.bool() { Algorithm::Direct } else { Algorithm::Auto }, ..conv };
    conv.sometimes(rng, ConvCase::with_random_layouts)
}

/// A convolution for which Winograd takes what `derive` makes of it, with that algorithm demanded.
fn winograd<C: Case>(derive: Derive<C>, back_end: &BackEnd, rng: &mut Rng, work: usize) -> C {
    let draw = || {
        let conv = ConvCase { algorithm: Algorithm::Winograd, ..ConvCase::random(rng, work) };
        let conv = conv.sometimes(rng, ConvCase::with_random_layouts);
        derive(rng, conv)
    };
    std::iter::repeat_with(draw).take(500).find(|case| case.applies(back_end)).expect("Winograd takes some problems")
}

fn any<C: Case>(derive: Derive<C>, rng: &mut Rng, work: usize) -> C {
    let conv = any_conv(rng, work);
    derive(rng, conv)
}

/// Calls `$test` on a data gradient and a weight gradient, each of any kind and then by Winograd.
macro_rules! for_each_gradient {
    ($back_end:expr, $rng:expr, $work:expr, |$case:ident| $test:expr) => {
        for $case in [any(DATA, $rng, $work), winograd(DATA, $back_end, $rng, $work)] {
            $test;
        }
        for $case in [any(WEIGHTS, $rng, $work), winograd(WEIGHTS, $back_end, $rng, $work)] {
            $test;
        }
    };
}

#[test]
fn data_gradients() {
    for_random(120, |back_end, rng, work| any(DATA, rng, work).check(back_end));
}

#[test]
fn data_gradients_by_winograd() {
    for_random(60, |back_end, rng, work| winograd(DATA, back_end, rng, work).check(back_end));
}

#[test]
fn weight_gradients() {
    for_random(150, |back_end, rng, work| any(WEIGHTS, rng, work).check(back_end));
}

#[test]
fn weight_gradients_by_winograd() {
    for_random(60, |back_end, rng, work| winograd(WEIGHTS, back_end, rng, work).check(back_end));
}

#[test]
fn transposed_convolutions_and_their_data_gradients_take_post_ops() {
    for_random(40, |back_end, rng, work| {
        for conv in [any_conv(rng, work), winograd(TRANSPOSED, back_end, rng, work).conv] {
            let conv = conv.with_random_post_ops(rng);
            RelatedCase { conv: conv.clone(), relation: Relation::Transposed }.check(back_end);
            let conv = ConvCase { algorithm: Algorithm::Auto, ..conv };
            RelatedCase { conv, relation: Relation::DataGradientOfTransposed }.check(back_end);
        }
    });
}

#[test]
fn a_data_gradient_drops_the_forward_post_ops_and_takes_its_own() {
    for_random(20, |back_end, rng, work| {
        let conv = any_conv(rng, work).with_random_post_ops(rng);
        DATA(rng, conv).check(back_end);
    });
}

#[test]
fn bias_gradients() {
    for_random(25, |back_end, rng, work| {
        for case in [any(WEIGHTS, rng, work), winograd(WEIGHTS, back_end, rng, work)] {
            let Trial { case, plan, inputs, old, .. } =
                Trial::new(&WeightGradientCase { bias: true, ..case }, back_end);
            let layouts = case.layouts();
            let vector = Strided::row_major(&layouts[1].shape[1..2]);
            let old_bias = if case.accumulate { seeded(&vector, 1, 4) } else { vec![f32::NAN; vector.count()] };
            let run = |threads: &Threads, flush| {
                let [source, gradient] = [0, 1].map(|i| layouts[i].scatter(&inputs[i], flush));
                let (mut filter, mut bias) = (layouts[2].scatter(&old, flush), vector.scatter(&old_bias, flush));
                let mut scratch = Guarded::filled(plan.scratch_bytes(threads.count()), 0xff, flush);
                plan.run(&source, &gradient, &mut filter, Some(&mut bias), &mut scratch, threads).unwrap();
                bias.to_vec()
            };
            let sums = reference::conv_bias_gradient(&layouts[1].view(&inputs[1]));
            let terms = layouts[1].count() / vector.count();
            let expected = oracle::apply(sums, &case.post_ops(), &[], &vector.view(&old_bias));
            assert_right_on_any_threads(&expected, terms, &vector, run, &case);
        }
    });
}

fn seeded(layout: &Strided, terms: usize, seed: u64) -> Vec<f32> {
    let mut values = vec![0.0; layout.count()];
    fill_zero_mean(&mut values, terms, seed);
    values
}

fn assert_right_on_any_threads(
    expected: &Expected,
    terms: usize,
    layout: &Strided,
    run: impl Fn(&Threads, Flush) -> Vec<f32>,
    case: &impl Case,
) {
    let output = run(&Threads::serial(), Flush::End);
    let comparison = expected.compare(&layout.view(&output), accuracy::of_sums(expected, terms));
    assert!(comparison.passed(), "{comparison}\n{case:?}");
    assert!(bits(&output) == bits(&run(&Threads::executor(&Spawned::several()), Flush::Start)), "other bits\n{case:?}");
}

/// The loss is half the sum of the squared outputs. It is quadratic in each input, so a central difference is exact.
#[test]
fn gradients_match_finite_differences() {
    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum::<f64>();
    for_random(25, |back_end, rng, work| {
        let conv = ConvCase { algorithm: Algorithm::Auto, ..any_conv(rng, work / 30 + 300) };
        let mut forward = Trial::new(&conv, back_end);
        let ([source, filter], output) = (forward.inputs.clone(), forward.run(&Threads::serial(), Flush::End));
        let data = Trial { inputs: [output.clone(), filter], ..Trial::new(&DATA(rng, conv.clone()), back_end) };
        let weights =
            Trial { inputs: [source, output], ..Trial::new(&WeightGradientCase::new(conv.clone()), back_end) };
        let gradients = [data.run(&Threads::serial(), Flush::End), weights.run(&Threads::serial(), Flush::End)];

        for (input, terms) in [(0, 1), (1, conv.terms())] {
            let (centre, step) = (forward.inputs[input].clone(), seeded(&conv.layouts()[input], terms, 7));
            let [ahead, behind] = [1.0, -1.0].map(|sign| {
                forward.inputs[input] = centre.iter().zip(&step).map(|(x, step)| x + sign * step).collect();
                let output = forward.run(&Threads::serial(), Flush::End);
                dot(&output, &output) / 2.0
            });
            forward.inputs[input] = centre;
            let (difference, slope) = ((ahead - behind) / 2.0, dot(&gradients[input], &step));
            let allowed = oracle::BUDGET * (ahead + behind).max(1.0);
            assert!((difference - slope).abs() <= allowed, "{slope} for {difference} in input {input} of {conv:?}");
        }
    });
}

#[test]
fn an_empty_batch_has_no_data_gradient_and_a_weight_gradient_of_zero() {
    for_random(10, |back_end, rng, work| {
        let conv = ConvCase { batch: 0, ..any_conv(rng, work) };
        DATA(rng, conv.clone()).check(back_end);
        WEIGHTS(rng, conv).check(back_end);
    });
}

#[test]
fn accuracy_budgets_are_kept() {
    for_random(6, |back_end, rng, work| {
        for budget in [1e-3, 3e-6, 1e-6] {
            let within = |conv| ConvCase { algorithm: Algorithm::Auto, accuracy: Some(budget), ..conv };
            let (data, weights) = (winograd(DATA, back_end, rng, work), winograd(WEIGHTS, back_end, rng, work));
            DATA(rng, within(data.conv)).check(back_end);
            WEIGHTS(rng, within(weights.conv)).check(back_end);
        }
    });
}

#[test]
fn layers_of_real_models() {
    let layers = [
        ConvCase::new(2, 64, 64, &[Axis::same(56, 3); 2]),
        ConvCase::new(8, 256, 256, &[Axis::same(7, 3); 2]),
        ConvCase::new(2, 3, 64, &[Axis { stride: 2, ..Axis::same(112, 7) }; 2]),
        ConvCase::new(2, 128, 128, &[Axis { stride: 2, ..Axis::same(28, 3) }; 2]),
        ConvCase::new(4, 256, 64, &[Axis::same(28, 1); 2]),
        ConvCase { groups: 144, ..ConvCase::new(2, 1, 1, &[Axis::same(28, 3); 2]) },
    ];
    for back_end in BackEnd::all().filter(BackEnd::is_fast) {
        for conv in &layers {
            RelatedCase { conv: conv.clone(), relation: Relation::DataGradient }.check(&back_end);
            WeightGradientCase::new(conv.clone().with_outputs_innermost()).check(&back_end);
        }
    }
}

#[test]
fn threads_may_split_the_rows_of_a_dense_weight_gradient() {
    let case = WeightGradientCase::new(ConvCase::new(2, 3, 64, &[Axis::unpadded(224, 7)]).with_outputs_innermost());
    BackEnd::all().filter(BackEnd::is_fast).for_each(|back_end| assert_same_bits_on_any_threads(&case, &back_end));
}

#[test]
fn a_nan_does_not_make_the_finite_weights_depend_on_the_threads() {
    let conv = ConvCase { algorithm: Algorithm::Winograd, ..ConvCase::new(1, 32, 256, &[Axis::same(14, 3); 2]) };
    for back_end in BackEnd::all().filter(BackEnd::is_fast) {
        let mut trial = Trial::new(&WeightGradientCase::new(conv.clone()), &back_end);
        trial.inputs[1][0] = f32::NAN;
        trial.check();
    }
}

#[test]
fn bits_do_not_depend_on_the_threads() {
    for_random(3, |back_end, rng, _| {
        let work = back_end.work_limit();
        for_each_gradient!(back_end, rng, work, |case| assert_same_bits_on_any_threads(&case, back_end));
    });
}

#[test]
fn infinities_and_nans_go_where_a_direct_sum_takes_them() {
    for_random(30, |back_end, rng, work| {
        for_each_gradient!(back_end, rng, work / 30 + 300, |case| check_spoilt(&case, back_end, rng));
    });
}

#[test]
fn gradients_neither_allocate_nor_generate() {
    for_random(10, |back_end, rng, work| {
        for_each_gradient!(back_end, rng, work / 8 + 300, |case| assert_run_is_self_contained(&case, back_end));
    });
}

#[test]
fn one_packing_serves_a_transposed_convolution_of_other_images() {
    let (back_end, rng) = (BackEnd::all().next().unwrap(), &mut Rng::with_seed(1));
    let (channels, most) = if is_emulated() { (5, 10) } else { (40, 40) };
    for (kernel, stride) in [(3, 1), (3, 2), (4, 2), (1, 1), (2, 3)] {
        let case = |batch, image: [usize; 2]| {
            let axes = image.map(|input| Axis { stride, ..Axis::same(input, kernel) });
            RelatedCase { conv: ConvCase::new(batch, channels, channels + 1, &axes), relation: Relation::Transposed }
        };
        let first = Trial::new(&case(1, [most / 2; 2]), &back_end);
        let weights = first.case.describe().unwrap().plan().unwrap().pack_weights(&first.inputs[1]).unwrap();
        for _ in 0..6 {
            let trial = Trial::new(&case(extent(rng, 3), [extent(rng, most), extent(rng, most)]), &back_end);
            let plan = trial.case.describe().unwrap().plan_for(&weights).unwrap();
            trial.assert_right_by(&plan, &trial.run_packed(&plan, &weights));
        }
    }
}

/// `repack` and `run` are a plan's calls, and `weights` were packed by it from NaNs.
fn assert_repacking_is_packing<C: Case>(
    trial: &Trial<C>,
    mut weights: PackedWeights,
    repack: impl Fn(&[f32], &mut PackedWeights, &mut [u8], &Threads) -> Result<()>,
    run: impl Fn(&[f32], &PackedWeights, &mut [f32], &mut [u8]) -> Result<()>,
) {
    let ([input, filter, output], case) = (trial.case.layouts(), &trial.case);
    let (input, filter) = (input.scatter(&trial.inputs[0], Flush::End), filter.scatter(&trial.inputs[1], Flush::End));
    let (expected, nans) = (bits(&trial.run(&Threads::serial(), Flush::End)), vec![f32::NAN; filter.len()]);
    for (threads, is_counted) in [(Threads::executor(&Alone), true), (Threads::executor(&Spawned(3)), false)] {
        let mut scratch = Guarded::filled(C::scratch_bytes(&trial.plan, threads.count()), 0xff, Flush::End);
        let made = allocation_counter::measure(|| repack(&filter, &mut weights, &mut scratch, &threads).unwrap());
        assert!(!is_counted || made.count_total == 0, "repacking allocated: {case:?}");
        let mut result = output.scatter(&trial.old, Flush::End);
        run(&input, &weights, &mut result, &mut scratch).unwrap();
        assert!(bits(&output.gather(result)) == expected, "{case:?}");
        repack(&nans, &mut weights, &mut scratch, &threads).unwrap();
    }
}

fn check_conv_repacking(case: &impl Case<Plan = kernelsmith::ConvPlan>, back_end: &BackEnd) {
    let trial = Trial::new(case, back_end);
    let plan = &trial.plan;
    assert_repacking_is_packing(
        &trial,
        plan.pack_weights(&vec![f32::NAN; plan.filter().len()]).unwrap(),
        |filter, weights, scratch, threads| plan.pack_weights_into(filter, weights, scratch, threads),
        |source, weights, output, scratch| plan.run(source, weights, output, scratch, &Threads::serial()),
    );
}

#[test]
fn repacking_equals_packing_and_allocates_nothing() {
    for_random(15, |back_end, rng, work| {
        check_conv_repacking(&any_conv(rng, work), back_end);
        check_conv_repacking(&ConvCase::random_winograd(rng, work, back_end), back_end);
        check_conv_repacking(&any(DATA, rng, work), back_end);
        check_conv_repacking(&winograd(DATA, back_end, rng, work), back_end);

        let gemm = GemmCase { packed: true, ..GemmCase::random_batched(rng, work, 1).with_random_strides(rng) };
        let trial = Trial::new(&gemm, back_end);
        let plan = &trial.plan;
        assert_repacking_is_packing(
            &trial,
            plan.pack_weights(&vec![f32::NAN; plan.b().len()]).unwrap(),
            |b, weights, scratch, threads| plan.pack_weights_into(b, weights, scratch, threads),
            |a, weights, c, scratch| plan.run(a, weights, c, scratch, &Threads::serial()),
        );
    });
}

#[test]
fn the_scratch_serves_for_repacking_even_if_a_run_needs_none() {
    let conv = ConvCase::new(1, 2, 6, &[Axis { stride: 2, ..Axis::same(1, 3) }]);
    let case =
        RelatedCase { conv: ConvCase { algorithm: Algorithm::Winograd, ..conv }, relation: Relation::DataGradient };
    BackEnd::all()
        .filter(|back_end| case.applies(back_end))
        .for_each(|back_end| check_conv_repacking(&case, &back_end));
}

#[test]
fn a_data_gradient_refuses_the_forward_weights() {
    for algorithm in [Algorithm::Direct, Algorithm::Winograd] {
        // As many channels in as out, so that the two packings have one size.
        let conv = ConvCase { algorithm, ..ConvCase::new(1, 16, 16, &[Axis::same(8, 3); 2]) }.describe();
        let (forward, backward) = (conv.plan().unwrap(), conv.data_gradient().unwrap().plan().unwrap());
        let (filter, input) = (vec![1.0; forward.filter().len()], vec![1.0; forward.input().len()]);
        for (packer, plan) in [(&forward, &backward), (&backward, &forward)] {
            let (mut weights, mut output) = (packer.pack_weights(&filter).unwrap(), input.clone());
            let (scratch, threads) = (&mut Scratch::new(plan.scratch_bytes(1)), &Threads::serial());
            let refusals = [
                plan.run(&input, &weights, &mut output, scratch, threads),
                plan.pack_weights_into(&filter, &mut weights, scratch, threads),
            ];
            assert!(refusals.iter().all(|result| matches!(result, Err(Error::WeightsFormat { .. }))), "{refusals:?}");
            assert_eq!(output, input);
        }
    }
}

#[test]
fn gradients_of_products_with_broadcast_batches() {
    for_random(50, check_random_product_gradients);
}

pub fn check_random_product_gradients(back_end: &BackEnd, rng: &mut Rng, work: usize) {
    let (batch_axes, accumulate) = (rng.choice([0, 1, 1, 2, 3]).unwrap(), rng.bool());
    let case = GemmCase::random_batched(rng, work / 2 + 300, batch_axes);
    let case = GemmCase { alpha: rng.choice([1.0, -0.5]).unwrap(), ..case };
    let case = if rng.bool() { case.with_random_strides(rng) } else { case };
    println!("{}: {case:?}, accumulating: {accumulate}", back_end.isa);
    let gradients = case.describe().bias().gradients();
    let plan = if accumulate { gradients.accumulate() } else { gradients }.plan_in(&back_end.context).unwrap();

    let [a, b, c] = case.layouts();
    let bias = Strided::row_major(&[vec![1; batch_axes + 1], vec![case.n]].concat());
    let [a_values, b_values, gradient] = [(&a, 1), (&b, 2), (&c, 3)].map(|(layout, seed)| seeded(layout, 1, seed));
    let transposed = |layout: &Strided, values| {
        let mut view = layout.view(values);
        view.swap_axes(batch_axes, batch_axes + 1);
        view
    };
    type Run<'a> = &'a dyn Fn([&[f32]; 3], &mut [f32], &mut [u8], &Threads) -> Result<()>;
    let check = |sums: Expected, products: usize, layout: &Strided, adds: bool, call: Run| {
        let old = if adds { seeded(layout, 1, 4) } else { vec![f32::NAN; layout.count()] };
        let expected = sums.sum_to(&layout.shape).combine(&layout.view(&old), |x, old| if adds { x + old } else { x });
        let run = |threads: &Threads, flush| {
            let inputs = [a.scatter(&a_values, flush), b.scatter(&b_values, flush), c.scatter(&gradient, flush)];
            let mut scratch = Guarded::filled(plan.scratch_bytes(threads.count()), 0xff, flush);
            let mut output = layout.scatter(&old, flush);
            call(inputs.each_ref().map(|input| &**input), &mut output, &mut scratch, threads).unwrap();
            layout.gather(output)
        };
        assert_right_on_any_threads(&expected, products / layout.count(), layout, run, &case);
    };
    let products = c.count() * case.k;
    let for_a = reference::gemm(&c.view(&gradient), &transposed(&b, &b_values)).scale(case.alpha.into());
    check(for_a, products, &a, false, &|[_, b, dc], da, scratch, threads| plan.run_a(dc, b, da, scratch, threads));
    let for_b = reference::gemm(&transposed(&a, &a_values), &c.view(&gradient)).scale(case.alpha.into());
    check(for_b, products, &b, accumulate, &|[a, _, dc], db, scratch, threads| plan.run_b(a, dc, db, scratch, threads));
    let for_bias = Expected::from(&c.view(&gradient));
    check(for_bias, c.count(), &bias, accumulate, &|[.., dc], db, scratch, threads| {
        plan.run_bias(dc, db, scratch, threads)
    });
}

#[test]
fn a_filter_gradient_whose_rows_are_padded_to_whole_panels() {
    for (outputs, padded) in [(7, 16), (15, 16), (31, 32), (47, 48), (63, 64)] {
        let filter = kernelsmith::Layout::Strided(vec![1, 1, padded, 1]);
        let conv = ConvCase { filter, ..ConvCase::new(2, 2, outputs, &[Axis::same(1100, 1)]) };
        let case = WeightGradientCase { conv, transposed: false, accumulate: false, bias: false };
        BackEnd::all().for_each(|back_end| case.check(&back_end));
    }
}
