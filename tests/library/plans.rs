//! A plan is a value: any threads may run it, and packed weights outlive it.

use kernelsmith::{Algorithm, Cache, Conv, ConvPlan, GemmPlan, PackedWeights, Scratch, Threads};
use kernelsmith_reference::Flush;

use crate::support::{Axis, BackEnd, Case, ConvCase, GemmCase, Spawned, Trial, bits, extent, for_random, is_emulated};

pub fn assert_same_bits_on_any_threads(case: &impl Case, back_end: &BackEnd) {
    let trial = Trial::new(case, back_end);
    let serial = bits(&trial.run(&Threads::serial(), Flush::End));
    assert!(serial == bits(&trial.run(&Threads::default(), Flush::End)), "the default pool: {case:?}");
    for count in [2, 3, 8, 64] {
        assert!(
            serial == bits(&trial.run(&Threads::executor(&Spawned(count)), Flush::End)),
            "{count} threads: {case:?}"
        );
    }
}

#[test]
fn bits_do_not_depend_on_the_threads() {
    for_random(5, |back_end, rng, _| {
        let work = back_end.work_limit();
        assert_same_bits_on_any_threads(&ConvCase::random(rng, work).with_random_post_ops(rng), back_end);
        assert_same_bits_on_any_threads(&ConvCase::random_winograd(rng, work, back_end), back_end);
        assert_same_bits_on_any_threads(&GemmCase::random(rng, work).with_random_scales(rng), back_end);
    });
}

#[test]
fn plans_and_weights_can_be_shared() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(ConvPlan, GemmPlan, PackedWeights)>();

    for back_end in BackEnd::all() {
        let conv = Trial::new(&ConvCase::new(1, 8, 8, &[Axis::same(8, 3); 2]), &back_end);
        let gemm = Trial::new(&GemmCase::new(9, 20, 11), &back_end);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| conv.check());
                scope.spawn(|| gemm.check());
            }
        });
    }
}

#[test]
fn a_plan_outlives_its_cache_and_its_thread() {
    for BackEnd { isa, context } in BackEnd::all() {
        let plan = move || {
            let back_end = BackEnd { isa, context: context.with_cache(Cache::new(0)) };
            Trial::new(&ConvCase::new(1, 8, 8, &[Axis::same(8, 3); 2]), &back_end)
        };
        std::thread::spawn(plan).join().unwrap().check();
    }
}

#[test]
fn one_packing_serves_other_images_and_batches() {
    let back_end = BackEnd::all().next().unwrap();
    let (channels, most) = if is_emulated() { (5, 12) } else { (40, 60) };
    let rng = &mut fastrand::Rng::with_seed(1);
    for (algorithm, kernel) in
        [(Algorithm::Winograd, 3), (Algorithm::Direct, 3), (Algorithm::Auto, 5), (Algorithm::Auto, 1)]
    {
        let case = |batch, image: [usize; 2]| ConvCase {
            algorithm,
            ..ConvCase::new(batch, channels, channels + 1, &image.map(|input| Axis::same(input, kernel)))
        };
        let first = Trial::new(&case(1, [most / 2; 2]), &back_end);
        let weights = first.case.describe().plan().unwrap().pack_weights(&first.inputs[1]).unwrap();
        for _ in 0..6 {
            let trial = Trial::new(&case(extent(rng, 3), [extent(rng, most), extent(rng, most)]), &back_end);
            let plan = trial.case.describe().plan_for(&weights).unwrap();
            trial.assert_right_by(&plan, &trial.run_packed(&plan, &weights));
        }
    }
}

#[test]
fn one_packing_serves_other_row_counts() {
    let (back_end, case) = (BackEnd::all().next().unwrap(), |m| GemmCase { packed: true, ..GemmCase::new(m, 70, 21) });
    for first in [1, 50] {
        let first = Trial::new(&case(first), &back_end);
        let weights = first.case.describe().plan().unwrap().pack_weights(&first.inputs[1]).unwrap();
        for m in [0, 1, 2, 13, 64] {
            let trial = Trial::new(&case(m), &back_end);
            let (plan, mut c) = (trial.case.describe().plan_for(&weights).unwrap(), trial.old.clone());
            let scratch = &mut Scratch::new(plan.scratch_bytes(1));
            plan.run(&trial.inputs[0], &weights, &mut c, scratch, &Threads::serial()).unwrap();
            trial.assert_right(&c);
        }
    }
}

#[test]
fn weights_that_do_not_suit_a_plan_are_refused_with_the_cause() {
    let layer = |side| Conv::new(1, 64, 64, &[side; 2], &[3; 2]).padding(&[(1, 1); 2]).algorithm(Algorithm::Winograd);
    for back_end in BackEnd::all() {
        let forced = back_end.context.clone().with_choices("tile=1x7x7".parse().unwrap());
        let plan = layer(56).plan_in(&forced).unwrap();
        let weights = plan.pack_weights(&vec![1.0; plan.filter().len()]).unwrap();
        for (conv, cause) in [
            (layer(2), "its own image, which is too small"),
            (layer(56).accuracy(1e-6), "its own accuracy budget of 1e-6"),
            (layer(56).strides(&[2; 2]), "its own kernel and strides"),
        ] {
            let message = conv.plan_for_in(&weights, &back_end.context).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
        layer(2).algorithm(Algorithm::Auto).plan_for_in(&weights, &back_end.context).unwrap();
    }
}
