//! `ndarray`'s views, whose gaps may belong to someone else.

use fastrand::Rng;
use kernelsmith::views::MaskView;
use kernelsmith::{Algorithm, Attention, Conv, Gemm, MaskKind, Result, Scratch, Threads};
use kernelsmith_reference::{self as reference, Expected, Flush, Guarded};
use ndarray::{Array1, Array2, Array4, ArrayViewD, ArrayViewMutD, Ix4, ShapeBuilder, s};
use region::{Protection, page};

use crate::support::{Spawned, accuracy, for_random, is_emulated, oracle};

/// What gaps hold: a NaN, which spoils any result that it enters.
const GAP: u32 = 0x7fa0_0001;

/// Random values with their axes in any order, and gaps between them or inaccessible pages between their rows.
struct Sparse {
    _memory: Guarded,
    /// The parts of the memory that can be touched.
    open: Vec<*mut [f32]>,
    start: *mut f32,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl Sparse {
    fn new(shape: &[usize], rng: &mut Rng) -> Sparse {
        let (mut order, page): (Vec<usize>, _) = ((0..shape.len()).collect(), page::size() / size_of::<f32>());
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        // The masked loads of qemu fault on the lanes that they leave out.
        let is_fenced = rng.bool() && !is_emulated();
        let (mut strides, mut span, mut start) = (vec![0; shape.len()], 1, 0);
        for (depth, &axis) in order.iter().rev().enumerate() {
            if is_fenced && depth == 1 {
                (start, span) = (if rng.bool() { page - span } else { 0 }, 2 * page);
            }
            strides[axis] = if is_fenced { span } else { span * rng.choice([1, 1, 2, 3]).unwrap() };
            span = strides[axis] * shape[axis];
        }
        let mut memory = Guarded::filled(span, f32::from_bits(GAP), Flush::Start);
        let pages = memory.chunks_mut(if is_fenced { page } else { span }).map(std::ptr::from_mut);
        let (open, fences): (Vec<_>, Vec<_>) = pages.enumerate().partition(|(index, _)| index % 2 == 0);
        let start = memory.as_mut_ptr().wrapping_add(start);
        for (_, fence) in fences {
            // SAFETY: the page holds no element, and the memory is never again borrowed as a whole.
            unsafe { region::protect(fence.cast::<f32>(), page::size(), Protection::NONE) }.unwrap();
        }
        let open = open.into_iter().map(|(_, page)| page).collect();
        let mut sparse = Sparse { _memory: memory, open, start, shape: shape.to_vec(), strides };
        sparse.view_mut().map_inplace(|element| *element = rng.f32() - 0.5);
        sparse
    }

    fn view(&self) -> ArrayViewD<'_, f32> {
        // SAFETY: the elements lie in the open parts of the memory, which `self` owns.
        unsafe { ArrayViewD::from_shape_ptr(self.shape.clone().strides(self.strides.clone()), self.start) }
    }

    fn view_mut(&mut self) -> ArrayViewMutD<'_, f32> {
        // SAFETY: as in `view`, and no two elements overlap.
        unsafe { ArrayViewMutD::from_shape_ptr(self.shape.clone().strides(self.strides.clone()), self.start) }
    }

    #[track_caller]
    fn assert_holds(&self, expected: &Expected, bound: f64) {
        let comparison = expected.compare(&self.view(), bound);
        assert!(comparison.passed(), "{comparison}");
        // SAFETY: these parts are readable, and no view is being written.
        let words = self.open.iter().flat_map(|&part| unsafe { &*part });
        assert_eq!(words.filter(|word| word.to_bits() != GAP).count(), self.view().len(), "a gap was written");
    }
}

const THREADS: Threads = Threads::executor(&Spawned(2));

#[test]
fn convolutions() {
    for_random(24, |back_end, rng, work| {
        let most = if work > 100_000 { 36 } else { 5 };
        let [batch, groups, stride] = [(); 3].map(|()| rng.usize(1..=2));
        let ([inputs, outputs], taps) = ([(); 2].map(|()| rng.usize(1..most)), rng.choice([1, 3]).unwrap());
        let (image, before) = ([rng.usize(1..6), rng.usize(1..most.min(20))], taps as isize / 2);
        let axes = image.map(|size| reference::Axis { outputs: size.div_ceil(stride), stride, dilation: 1, before });
        let conv = Conv::new(batch, groups * inputs, groups * outputs, &image, &[taps; 2]).groups(groups);
        let algorithm = if taps > stride && groups == 1 && rng.bool() { Algorithm::Winograd } else { Algorithm::Auto };
        let conv = conv.strides(&[stride; 2]).padding(&[(before, before); 2]).algorithm(algorithm).relu();

        let input = Sparse::new(&[batch, groups * inputs, image[0], image[1]], rng);
        let filter = Sparse::new(&[groups * outputs, inputs, taps, taps], rng);
        let mut output = Sparse::new(&[batch, groups * outputs, axes[0].outputs, axes[1].outputs], rng);
        let conv = conv.with_views(&input.view(), &filter.view(), &output.view()).unwrap();
        println!("{}: {conv:?}", back_end.isa);
        let plan = conv.plan_in(&back_end.context).unwrap();
        let (weights, scratch) = (plan.pack_view(&filter.view()).unwrap(), &mut Scratch::new(plan.scratch_bytes(2)));
        plan.run_views(&input.view(), &weights, &[], &mut output.view_mut(), scratch, &THREADS).unwrap();
        let sums = reference::conv(&input.view(), &filter.view(), groups, &axes);
        let bound = match plan.explain(1).unwrap().algorithm {
            Algorithm::Winograd => oracle::BUDGET,
            _ => accuracy::of_sums(&sums, inputs * taps * taps),
        };
        output.assert_holds(&sums.map(|x| x.max(0.0)), bound);
    });
}

#[test]
fn products() {
    for_random(30, |back_end, rng, work| {
        let [m, n, k] = [(); 3].map(|()| rng.usize(1..if work > 100_000 { 70 } else { 20 }));
        let (batch, is_packed) = (rng.usize(1..3), rng.bool());
        let (a, b) = (Sparse::new(&[batch, m, k], rng), Sparse::new(&[k, n], rng));
        let (mut c, bias) = (Sparse::new(&[batch, m, n], rng), Array1::from_shape_simple_fn(n, || rng.f32() - 0.5));
        let expected = reference::gemm(&a.view(), &b.view().insert_axis(ndarray::Axis(0)));
        let expected = expected.combine(&c.view(), |x, old| x + old);
        let expected = expected.combine(&bias.broadcast(c.view().shape()).unwrap(), |x, bias| x + bias);

        let gemm = Gemm::new(m, n, k).batch(&[batch], &[1]).beta(1.0).bias();
        let gemm = if is_packed { gemm.packed() } else { gemm }.with_views(&a.view(), &b.view(), &c.view()).unwrap();
        println!("{}: {gemm:?}", back_end.isa);
        let plan = gemm.plan_in(&back_end.context).unwrap();
        let (bias, scratch) = (&[bias.as_slice().unwrap()], &mut Scratch::new(plan.scratch_bytes(2)));
        if is_packed {
            let b = plan.pack_view(&b.view()).unwrap();
            plan.run_packed_views(&a.view(), &b, bias, &mut c.view_mut(), scratch, &THREADS).unwrap();
        } else {
            plan.run_views(&a.view(), &b.view(), bias, &mut c.view_mut(), scratch, &THREADS).unwrap();
        }
        c.assert_holds(&expected, accuracy::of_sums(&expected, k + 2));
    });
}

#[test]
fn attention_on_part_of_a_cache() {
    for_random(24, |back_end, rng, work| {
        let [queries, capacity, size] = [(); 3].map(|()| rng.usize(1..if work > 100_000 { 40 } else { 9 }));
        let (queries, keys) = (rng.choice([1, queries]).unwrap(), rng.usize(0..=capacity));
        let [q, mut output] = [(); 2].map(|()| Sparse::new(&[1, 4, queries, size], rng));
        let [k, v] = [(); 2].map(|()| Sparse::new(&[1, 2, capacity, size], rng));
        let (added, is_boolean) = (Sparse::new(&[1, 1, queries, capacity], rng), rng.bool());
        let added = added.view().into_dimensionality::<Ix4>().unwrap();
        let shown = Array4::from_shape_simple_fn([1, 1, 2 * capacity, queries], || rng.u8(..4) > 0);
        let shown = shown.slice(s![.., .., ..;2, ..]).permuted_axes([0, 1, 3, 2]);
        let mask = |keys: usize| match is_boolean {
            true => Some(MaskView::Boolean(shown.slice(s![.., .., .., ..keys]))),
            false => Some(MaskView::Additive(added.slice(s![.., .., .., ..keys]))),
        };

        let kind = if is_boolean { MaskKind::Boolean } else { MaskKind::Additive };
        let attention = Attention::new(queries, capacity, size).heads(4, 2).scale(1.0);
        let attention = attention.mask(kind, [1, 1, queries, capacity]);
        let attention = attention.with_views(&q.view(), &k.view(), &v.view(), mask(capacity), &output.view()).unwrap();
        println!("{}, {keys} keys: {attention:?}", back_end.isa);
        let plan = attention.plan_in(&back_end.context).unwrap();
        let [k, v] = [&k, &v].map(|cache| cache.view().slice_move(s![.., .., ..keys, ..]).into_dyn());
        let scratch = &mut Scratch::new(plan.scratch_bytes(2));
        let mut run = |counts: Option<&[usize]>| {
            plan.run_views_with(&q.view(), &k, &v, mask(keys), counts, &mut output.view_mut(), scratch, &THREADS)
        };
        assert!(run(Some(&[keys + 1])).is_err());
        let count = if rng.bool() { keys } else { rng.usize(..=keys) };
        if count < keys {
            run(Some(&[count])).unwrap();
        } else {
            plan.run_views(&q.view(), &k, &v, mask(keys), &mut output.view_mut(), scratch, &THREADS).unwrap();
        }
        let expected = reference::attention([&q.view(), &k, &v], |[.., query, key], score| match is_boolean {
            _ if key >= count => f64::NEG_INFINITY,
            true if shown[[0, 0, query, key]] => score,
            true => f64::NEG_INFINITY,
            false => score + f64::from(added[[0, 0, query, key]]),
        });
        // Every element of Q, K and the mask has a variance of 1/12.
        let deviation = (size as f64 / 144.0 + 1.0 / 12.0).sqrt();
        output.assert_holds(&expected, accuracy::of_attention(&expected, keys, size, deviation));
    });
}

#[test]
fn interleaved_views_are_written_at_once_without_allocating() {
    let (ones, mut both) = (Array2::<f32>::ones((1, 1)), Array2::<f32>::zeros((20, 40)));
    let (a, b) = (ones.broadcast((20, 1)).unwrap(), ones.broadcast((1, 20)).unwrap());
    let (even, odd) = both.multi_slice_mut((s![.., ..;2], s![.., 1..;2]));
    let plan = &Gemm::new(20, 20, 1).beta(1.0).with_views(&a, &b, &even).unwrap().plan().unwrap();
    std::thread::scope(|scope| {
        for mut c in [even, odd] {
            scope.spawn(move || {
                let scratch = &mut Scratch::new(plan.scratch_bytes(1));
                let mut run = |_| plan.run_views(&a, &b, &[], &mut c, scratch, &Threads::serial()).unwrap();
                assert_eq!(allocation_counter::measure(|| (0..100).for_each(&mut run)).count_total, 0);
            });
        }
    });
    assert!(both.iter().all(|&sum| sum == 100.0));
}

#[test]
fn a_view_that_cannot_be_taken_is_named() {
    #[track_caller]
    fn refused<T>(outcome: Result<T>, message: &str) {
        assert_eq!(outcome.err().map(|error| error.to_string()).as_deref(), Some(message));
    }
    let (a, mut c, gemm) = (Array2::<f32>::ones((3, 3)), Array2::<f32>::zeros((3, 3)), || Gemm::new(3, 3, 3));
    let (backwards, short, deep) = (a.slice(s![.., ..;-1]), a.slice(s![..2, ..]), Array4::<f32>::ones([1, 1, 3, 3]));
    refused(gemm().with_views(&a, &backwards, &c), "the view of B has a negative stride on axis 1");
    refused(gemm().with_views(&short, &a, &c), "the view of A has the shape [2, 3], but the plan needs [3, 3]");

    let (plan, packed, threads) = (gemm().plan().unwrap(), gemm().packed().plan().unwrap(), &Threads::serial());
    let scratch = &mut Scratch::new(1 << 16);
    let mut run = |b: ArrayViewD<f32>| plan.run_views(&a, &b, &[], &mut c, scratch, threads);
    refused(run(backwards.into_dyn()), "the view of B has a negative stride on axis 1");
    refused(run(a.t().into_dyn()), "the view of B has the strides [1, 3], but the plan needs [3, 1]");
    refused(run(deep.view().into_dyn()), "the view of B has the shape [1, 1, 3, 3], but the plan needs [3, 3]");
    refused(packed.pack_view(&short), "the view of B has the shape [2, 3], but the plan needs [3, 3]");
    let plain = packed.run_views(&a, &a, &[], &mut c, scratch, threads).unwrap_err().to_string();
    assert!(plain.starts_with("the weights are plain, but the plan needs them packed"), "{plain}");

    let plan = Attention::new(3, 2, 3).plan().unwrap();
    let mut run = |k, v, mask| plan.run_views(&a, k, v, mask, &mut c, scratch, threads);
    refused(run(&a, &a, None), "the view of K has the shape [1, 1, 3, 3], but the plan needs [1, 1, 2, 3]");
    let one = a.slice(s![..1, ..]);
    refused(run(&short, &one, None), "the view of V has the shape [1, 1, 1, 3], but the plan needs [1, 1, 2, 3]");
    refused(run(&short, &short, Some(MaskView::Additive(deep.view()))), "the mask must be absent, as planned");
    assert!(c.iter().all(|&element| element == 0.0));
}
