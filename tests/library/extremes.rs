//! Descriptors with absurd sizes are planned or refused, without a panic and with little code and memory.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use kernelsmith::cpu::{Caches, Core, Cpu};
use kernelsmith::{Algorithm, Attention, Conv, Error, Explanation, Gemm, Layout, Result};

use crate::support::is_emulated;

const MAX_CODE_BYTES: usize = 2 << 20;
/// What planning asks the heap for before it starts.
const MAX_HEAP_BYTES: u64 = 4 << 20;

fn size(rng: &mut Rng) -> usize {
    match rng.u8(..16) {
        0 => [i32::MAX as usize, 1 << 30, 1 << 31, usize::MAX][rng.usize(..4)],
        1 | 2 => 1 << rng.usize(..24),
        3 => rng.usize(1..5000),
        4..8 => 1,
        _ => rng.usize(1..9),
    }
}

fn sizes(rng: &mut Rng, count: usize) -> Vec<usize> {
    (0..count).map(|_| size(rng)).collect()
}

fn layout(rng: &mut Rng, rank: usize) -> Layout {
    match rng.u8(..6) {
        0 => Layout::Strided((0..rank).map(|_| size(rng) - 1).collect()),
        1 | 2 => Layout::ChannelsFirst,
        _ => Layout::ChannelsLast,
    }
}

/// Explains what `draw` makes, for many seeds and every core.
fn sweep<D: std::fmt::Debug>(draw: impl Fn(&mut Rng) -> D, explain: impl Fn(&D, &Cpu) -> Result<Explanation>) {
    let (count, mut planned) = (if is_emulated() { 40 } else { 3000 }, 0);
    for seed in 0..count {
        let (problem, core) = (draw(&mut Rng::with_seed(seed as u64)), Core::ALL[seed % Core::ALL.len()]);
        let mut outcome = None;
        let heap = allocation_counter::measure(|| {
            outcome = catch_unwind(AssertUnwindSafe(|| explain(&problem, &Cpu::model(core)))).ok();
        });
        assert!(heap.bytes_max < MAX_HEAP_BYTES, "{core}: {problem:?}: {heap:?}");
        match outcome.unwrap_or_else(|| panic!("{core}: {problem:?}")) {
            Ok(plan) => {
                assert!(
                    plan.kernels.iter().all(|kernel| kernel.code.len() < MAX_CODE_BYTES),
                    "{core}: {problem:?}\n{plan}"
                );
                planned += 1;
            }
            Err(error) => assert!(!matches!(error, Error::Codegen(_)), "{core}: {problem:?}: {error}"),
        }
    }
    assert!(planned > count / 10, "only {planned} were planned");
}

fn conv(rng: &mut Rng) -> Conv {
    let (rank, groups) = (rng.usize(1..4), size(rng));
    let [inputs, outputs] = [(); 2].map(|()| groups.saturating_mul(size(rng)));
    let pad = |rng: &mut Rng| (size(rng) >> 1) as isize * if rng.u8(..8) == 0 { -1 } else { 1 };
    let padding: Vec<_> = (0..rank).map(|_| (pad(rng), pad(rng))).collect();
    let image: Vec<_> = (0..rank).map(|_| size(rng).saturating_add(20)).collect();
    let conv = Conv::new(size(rng), inputs, outputs, &image, &sizes(rng, rank)).groups(groups).padding(&padding);
    let conv = conv.strides(&sizes(rng, rank)).dilations(&sizes(rng, rank));
    let conv = conv.input_layout(layout(rng, rank + 2)).output_layout(layout(rng, rank + 2));
    let conv = conv.algorithm([Algorithm::Auto, Algorithm::Auto, Algorithm::Winograd][rng.usize(..3)]);
    if rng.u8(..3) == 0 { conv.transposed() } else { conv }
}

#[test]
fn convolutions() {
    sweep(conv, |conv, cpu| conv.explain(cpu, 7));
}

#[test]
fn weight_gradients() {
    sweep(|rng| conv(rng).weight_gradient().bias(), |gradient, cpu| gradient.explain(cpu, 7));
}

#[test]
fn matrix_products() {
    let gemm = |rng: &mut Rng| {
        let (rank, strides) = (rng.usize(..3), |rng: &mut Rng, rank: usize| sizes(rng, rank + 2));
        let batch = sizes(rng, rank);
        let gemm = Gemm::new(size(rng), size(rng), size(rng) - 1)
            .batch(&batch, &if rng.bool() { batch.clone() } else { vec![1; rank] });
        let gemm = if rng.bool() { gemm.a_strides(&strides(rng, rank)) } else { gemm };
        let gemm = if rng.bool() { gemm.b_strides(&strides(rng, rank)) } else { gemm };
        if rng.bool() { gemm.packed() } else { gemm }
    };
    sweep(gemm, |gemm, cpu| gemm.explain(cpu, 7));
}

/// A manifest may describe any CPU, and a virtual machine may report any caches.
#[test]
fn caches() {
    let sizes = [0, 100, 4 << 20, i32::MAX as usize, usize::MAX];
    let conv = Conv::new(2, 6, 10, &[8, 10], &[3, 3]).groups(2).strides(&[2, 2]);
    for (l1, l2) in sizes.into_iter().flat_map(|l1| sizes.map(|l2| (l1, l2))) {
        let cpu = &Cpu { caches: Caches::new(l1, l2, l1.min(l2)), ..Cpu::model(Core::AppleM2) };
        conv.explain(cpu, 2).unwrap();
        conv.clone().algorithm(Algorithm::Winograd).explain(cpu, 2).unwrap();
        conv.weight_gradient().explain(cpu, 2).unwrap();
        Gemm::new(70, 300, 200).explain(cpu, 2).unwrap();
        Attention::new(70, 300, 32).explain(cpu, 2).unwrap();
    }
}
