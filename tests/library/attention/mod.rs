//! Attention: random problems, a growing cache, faults that other libraries had, and bad input.

mod counts;
mod hidden;

use fastrand::Rng;
use kernelsmith::{Attention, AttentionInputs, AttentionPlan, Cache, Context, Corner, Mask, MaskKind, Threads};
use kernelsmith_reference::{self as reference, Flush, Guarded, fill_zero_mean};

use crate::support::{BackEnd, Spawned, Strided, accuracy, bits, extent, for_random};

const HIDDEN: f32 = f32::NEG_INFINITY;

#[derive(Clone, Debug)]
struct Case {
    /// Q, K, V and the output.
    layouts: [Strided; 4],
    scale: f32,
    causal: Option<Corner>,
    mask: Option<(MaskKind, Strided)>,
    /// The keys of each sequence, unless it has all.
    counts: Option<Vec<usize>>,
}

/// Q, K, V and the mask, row-major. A boolean mask is zero or [`HIDDEN`].
type Data = [Vec<f32>; 4];

impl Case {
    fn new([batch, heads, key_heads]: [usize; 3], [queries, keys]: [usize; 2], [size, values]: [usize; 2]) -> Case {
        let shapes =
            [(heads, queries, size), (key_heads, keys, size), (key_heads, keys, values), (heads, queries, values)];
        let layouts = shapes.map(|(heads, positions, size)| Strided::row_major(&[batch, heads, positions, size]));
        Case { layouts, scale: (size.max(1) as f32).sqrt().recip(), causal: None, mask: None, counts: None }
    }

    fn random(rng: &mut Rng, work: usize) -> Case {
        let mut case = loop {
            let (batch, key_heads, group) = (extent(rng, 3), extent(rng, 3), extent(rng, 12));
            let lengths = [if rng.u8(..3) == 0 { 1 } else { extent(rng, 300) }, extent(rng, 2000)];
            let size = extent(rng, 140);
            let sizes = [size, if rng.bool() { size } else { extent(rng, 140) }];
            let products = batch * key_heads * group * lengths[0] * lengths[1] * (sizes[0] + sizes[1] + 40);
            if (work / 20..=work).contains(&products) {
                break Case::new([batch, key_heads * group, key_heads], lengths, sizes);
            }
        };
        let layout = |shape: &[usize], rng: &mut Rng| match rng.u8(..3) {
            0 => Strided::row_major(shape),
            order => Strided::random(shape, if order == 1 { vec![0, 1, 2, 3] } else { vec![0, 2, 1, 3] }, rng),
        };
        case.layouts = case.layouts.map(|dense| layout(&dense.shape, rng));
        case.scale *= rng.choice([1.0, 1.0, -0.7, 3.0]).unwrap();
        case.causal = rng.choice([None, None, Some(Corner::TopLeft), Some(Corner::BottomRight)]).unwrap();
        let shape = case.scores().map(|extent| if rng.u8(..3) == 0 { 1 } else { extent });
        let kind = rng.choice([None, Some(MaskKind::Additive), Some(MaskKind::Boolean)]).unwrap();
        Case { mask: kind.map(|kind| (kind, layout(&shape, rng))), ..case }
    }

    fn scores(&self) -> [usize; 4] {
        let q = &self.layouts[0].shape;
        [q[0], q[1], q[2], self.layouts[1].shape[2]]
    }

    fn masked(&self, kind: MaskKind) -> Case {
        Case { mask: Some((kind, Strided::row_major(&[1, 1, self.scores()[2], self.scores()[3]]))), ..self.clone() }
    }

    /// The same strides with only the first keys.
    fn cut(&self, keys: usize) -> Case {
        let mut case = self.clone();
        case.layouts[1..3].iter_mut().for_each(|layout| layout.shape[2] = keys);
        case.mask.iter_mut().for_each(|(_, layout)| layout.shape[3] = layout.shape[3].min(keys));
        case
    }

    fn plan(&self, context: &Context) -> AttentionPlan {
        println!("{}: {self:?}", context.cpu().unwrap().target.isa);
        self.describe().plan_in(context).unwrap()
    }

    fn describe(&self) -> Attention {
        let ([q, k, v, output], [batch, heads, queries, keys]) = (&self.layouts, self.scores());
        let mut attention = (Attention::new(queries, keys, q.shape[3]).batch(batch).heads(heads, k.shape[1]))
            .value_size(v.shape[3])
            .scale(self.scale)
            .q_strides(&q.strides)
            .k_strides(&k.strides)
            .v_strides(&v.strides)
            .output_strides(&output.strides);
        if let Some((kind, mask)) = &self.mask {
            attention = attention.mask(*kind, mask.shape[..].try_into().unwrap()).mask_strides(&mask.strides);
        }
        self.causal.into_iter().fold(attention, Attention::causal)
    }

    /// Masks hide scattered keys, long runs of them, or none.
    fn data(&self, rng: &mut Rng) -> Data {
        let counts = [0, 1, 2].map(|i| self.layouts[i].count());
        let mut data = [counts[0], counts[1], counts[2], self.mask.as_ref().map_or(0, |(_, mask)| mask.count())]
            .map(|count| vec![0.0; count]);
        data.iter_mut().for_each(|values| fill_zero_mean(values, 1, rng.u64(..)));
        if let Some((kind, mask)) = &self.mask {
            let (run, scattered) = (rng.usize(1..300), rng.choice([0.0, 0.3]).unwrap());
            for (index, value) in data[3].iter_mut().enumerate() {
                let is_hidden = index % mask.shape[3] / run % 2 == 1 || rng.f32() < scattered;
                *value = if is_hidden { HIDDEN } else { *value * f32::from(*kind == MaskKind::Additive) };
            }
        }
        data
    }

    /// The output, row-major. Every buffer is flush against a guard page.
    fn run(&self, plan: &AttentionPlan, data: &Data, threads: &Threads, flush: Flush) -> Vec<f32> {
        let [q, k, v] = [0, 1, 2].map(|i| self.layouts[i].scatter(&data[i], flush));
        let floats = self.mask.as_ref().map(|(kind, layout)| (kind, layout.scatter(&data[3], flush)));
        let bytes: Vec<u8> = floats.iter().flat_map(|(_, mask)| mask.iter().map(|&x| u8::from(x == 0.0))).collect();
        let bytes = Guarded::from_slice(&bytes, flush);
        let mask = floats.as_ref().map(|(kind, floats)| match kind {
            MaskKind::Additive => Mask::Additive(floats),
            MaskKind::Boolean => {
                // SAFETY: each byte is 0 or 1.
                Mask::Boolean(unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) })
            }
        });
        let mut output = self.layouts[3].scatter(&vec![f32::NAN; self.layouts[3].count()], flush);
        let mut scratch = Guarded::filled(plan.scratch_bytes(threads.count()), 0xff_u8, flush);
        let inputs = AttentionInputs::new(&q, &k, &v).mask(mask).keys(self.scores()[3]);
        let inputs = self.counts.as_ref().map_or(inputs, |counts| inputs.key_counts(counts));
        let mut run = || plan.run_with(inputs, &mut output, &mut scratch, threads).unwrap();
        if threads.count() == 1 {
            assert_eq!(allocation_counter::measure(run).count_total, 0)
        } else {
            run()
        }
        self.layouts[3].gather(output)
    }

    /// What the mask, the causal rule and the counts add to the score at a batch, head, query and key.
    fn added<'a>(&'a self, data: &'a Data) -> impl Fn([usize; 4]) -> f32 + Sync + 'a {
        let mask = self.mask.as_ref().map(|(_, layout)| layout.view(&data[3]));
        let [.., queries, keys] = self.scores();
        move |index @ [sequence, _, query, key]| {
            let keys = self.counts.as_ref().map_or(keys, |counts| counts[sequence]);
            let broadcast = |shape: &[usize]| std::array::from_fn::<_, 4, _>(|axis| index[axis] % shape[axis]);
            match self.causal {
                _ if key >= keys => HIDDEN,
                Some(Corner::TopLeft) if key > query => HIDDEN,
                Some(Corner::BottomRight) if key + queries > query + keys => HIDDEN,
                _ => mask.as_ref().map_or(0.0, |mask| mask[broadcast(mask.shape())]),
            }
        }
    }

    fn check(&self, plan: &AttentionPlan, data: &Data) -> Vec<f32> {
        let output = self.run(plan, data, &Threads::serial(), Flush::End);
        let ([q, k, v], added) = ([0, 1, 2].map(|i| self.layouts[i].view(&data[i])), self.added(data));
        let expected =
            reference::attention([&q, &k, &v], |index, score| score * f64::from(self.scale) + f64::from(added(index)));
        let &[.., keys, size] = k.shape() else { panic!("K has four axes") };
        // Q and K have variance 1, and so has an additive mask.
        let mask_variance = f64::from(matches!(self.mask, Some((MaskKind::Additive, _))));
        let deviation = (f64::from(self.scale).powi(2) * size as f64 + mask_variance).sqrt();
        let bound = accuracy::of_attention(&expected, keys, size, deviation);
        let comparison = expected.compare(&self.layouts[3].view(&output), bound);
        assert!(comparison.passed(), "{comparison}\n{self:?}");
        let again = self.run(plan, data, &Threads::executor(&Spawned::several()), Flush::Start);
        assert!(bits(&output) == bits(&again), "more threads gave other bits\n{self:?}");
        output
    }

    /// Checks on every back end with data that `edit` has changed, and gives the outputs.
    fn check_everywhere(&self, edit: impl Fn(&mut Data)) -> Vec<Vec<f32>> {
        let mut data = self.data(&mut Rng::with_seed(1));
        edit(&mut data);
        BackEnd::all().map(|back_end| self.check(&self.plan(&back_end.context), &data)).collect()
    }
}

#[test]
fn random_problems_match_with_all_their_keys_and_with_fewer() {
    for_random(150, check_random);
}

pub fn check_random(back_end: &BackEnd, rng: &mut Rng, work: usize) {
    let case = Case::random(rng, work * 2);
    let plan = case.plan(&back_end.context);
    for case in [case.cut(rng.usize(..=case.scores()[3])), case] {
        case.check(&plan, &case.data(rng));
    }
}

#[test]
fn any_choices_that_the_planner_accepts_match() {
    for_random(40, |back_end, rng, work| {
        let case = Case::random(rng, work / 4 + 300);
        let plan = case.plan(&crate::choices::mutated(case.describe(), back_end, rng).context);
        let case = if rng.bool() { case.cut(rng.usize(..=case.scores()[3])) } else { case };
        case.check(&plan, &case.data(rng));
    });
}

#[test]
fn a_growing_cache_generates_no_code() {
    for back_end in BackEnd::all() {
        let context = back_end.context.with_cache(Cache::new(1 << 24));
        let case = Case { causal: Some(Corner::BottomRight), ..Case::new([1, 3, 1], [2, 800], [5, 6]) };
        let (plan, before) = (case.plan(&context), context.cache().stats());
        for keys in (0..20).chain([97, 511, 512, 800]) {
            case.cut(keys).check(&plan, &case.cut(keys).data(&mut Rng::with_seed(keys as u64)));
        }
        assert_eq!(context.cache().stats(), before);
    }
}

#[test]
fn scratch_does_not_grow_with_the_sequence() {
    for back_end in BackEnd::all() {
        let bytes = |queries, keys| {
            let attention = Attention::new(queries, keys, 64).heads(8, 2).causal(Corner::BottomRight);
            attention.plan_in(&back_end.context).unwrap().scratch_bytes(2)
        };
        assert_eq!(bytes(1, 4096), bytes(1, 1 << 22));
        assert_eq!(bytes(1024, 1024), bytes(1 << 20, 1 << 20));
        assert!(bytes(1024, 1024) < 200_000);
    }
}

#[test]
fn a_sliding_window_hides_whole_blocks_of_keys() {
    for kind in [MaskKind::Additive, MaskKind::Boolean] {
        Case::new([1; 3], [600; 2], [2; 2]).masked(kind).check_everywhere(|[.., mask]| {
            let is_seen = |query: usize, key: usize| (query.saturating_sub(9)..=query).contains(&key);
            *mask = (0..600 * 600).map(|i| if is_seen(i / 600, i % 600) { 0.0 } else { HIDDEN }).collect();
        });
    }
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() {
    for (kind, keys) in [(MaskKind::Additive, 10), (MaskKind::Boolean, 10), (MaskKind::Boolean, 520)] {
        let case = Case::new([1, 2, 2], [6, keys], [8; 2]).masked(kind);
        for output in case.check_everywhere(|[.., mask]| mask[3 * keys..4 * keys].fill(HIDDEN)) {
            assert_eq!(output[3 * 8..4 * 8], [0.0; 8]);
        }
    }
}

#[test]
fn a_mask_of_the_least_float_hides_keys_only_beside_others() {
    let case = Case::new([1; 3], [2, 200], [4; 2]).masked(MaskKind::Additive);
    case.check_everywhere(|[.., mask]| mask[..350].fill(f32::MIN));
}

#[test]
fn nan_reaches_the_queries_that_it_belongs_to() {
    for output in Case::new([2, 4, 4], [16; 2], [8; 2]).check_everywhere(|[q, ..]| q.fill(f32::NAN)) {
        assert!(output.iter().all(|value| value.is_nan()));
    }
    for case in [Case::new([1, 2, 1], [20; 2], [3; 2]), Case::new([1, 2, 1], [1, 520], [3; 2])] {
        (0..3).for_each(|tensor| drop(case.check_everywhere(|data| data[tensor][4] = f32::NAN)));
        Case { causal: Some(Corner::TopLeft), ..case }.check_everywhere(|[_, k, ..]| k[30] = f32::NAN);
    }
}

#[test]
fn scores_far_apart_do_not_overflow() {
    let case = Case { scale: 1.0, ..Case::new([1; 3], [3, 600], [1, 4]) };
    case.check_everywhere(|[q, k, ..]| (*q, *k) = (vec![1.0, -1.0, 1e30], (0..600).map(|i| i as f32 * 7.0).collect()));
}

#[test]
fn any_extent_may_be_zero() {
    for axis in 0..6 {
        let mut n = [2, 2, 3, 4, 5, 6];
        n[axis] = 0;
        Case::new([n[0], n[1], n[1]], [n[2], n[3]], [n[4], n[5]]).check_everywhere(|_| ());
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let small = || Attention::new(2, 3, 4);
    for (attention, cause) in [
        (small().heads(4, 0), "key heads must not be zero"),
        (small().heads(4, 3), "3 groups do not divide 4 query heads"),
        (small().mask(MaskKind::Boolean, [1, 1, 2, 2]), "axis 3 of the mask is 2"),
        (small().k_strides(&[1]), "has 1 entries"),
        (small().output_strides(&[0, 0, 1, 1]), "do not overlap"),
        (small().value_size(1 << 20), "head size is too large"),
        (small().batch(usize::MAX), "too large"),
    ] {
        let error = attention.plan().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }

    let (plan, ones) = (small().mask(MaskKind::Additive, [1, 1, 2, 3]).plan().unwrap(), [1.0; 12]);
    let masked = |q, k, v| AttentionInputs::new(q, k, v).mask(Mask::Additive(&ones[..6]));
    let good = masked(&ones[..8], &ones, &ones);
    let bytes = plan.scratch_bytes(1);
    for (inputs, len, bytes, cause) in [
        (masked(&ones[..7], &ones, &ones), 8, bytes, "Q has 7"),
        (masked(&ones[..8], &ones[..11], &ones), 8, bytes, "K has 11"),
        (masked(&ones[..8], &ones, &ones[..7]).keys(2), 8, bytes, "V has 7 elements, but the plan needs 8"),
        (good.keys(4), 8, bytes, "the limit is 3"),
        (good.mask(Mask::Additive(&ones[..5])), 8, bytes, "the mask has 5"),
        (good.mask(Mask::Boolean(&[true; 6])), 8, bytes, "must be additive"),
        (good.mask(None), 8, bytes, "must be additive"),
        (good, 7, bytes, "the output has 7"),
        (good, 8, bytes - 1, "scratch has"),
    ] {
        let mut output = vec![7.0; len];
        let error = plan.run_with(inputs, &mut output, &mut vec![0; bytes], &Threads::serial()).unwrap_err();
        assert!(error.to_string().contains(cause) && output == vec![7.0; len], "{error}");
    }
}
