//! Problems as plain data, and one way to run and check them.

pub mod accuracy;
mod conv;
mod gemm;
mod gradients;
#[path = "../../../cli/src/operation/oracle.rs"]
pub mod oracle;
mod random;
mod strided;
mod trial;

use std::cell::Cell;

use fastrand::Rng;
use kernelsmith::cpu::Isa;
use kernelsmith::{Context, Executor};

pub use self::conv::{Axis, ConvCase};
pub use self::gemm::GemmCase;
pub use self::gradients::{RelatedCase, Relation, WeightGradientCase};
pub use self::random::{ACTIVATIONS, BIAS, DEGENERATE, RELU, extent};
pub use self::strided::Strided;
pub use self::trial::{Case, Trial, bits};

pub fn is_emulated() -> bool {
    std::env::var_os("KERNELSMITH_TEST_EMULATED").is_some()
}

/// The number in an environment variable, if that is set.
pub fn setting(variable: &str) -> Option<usize> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

pub struct BackEnd {
    pub isa: Isa,
    pub context: Context,
}

impl BackEnd {
    /// Those that the host has and `KERNELSMITH_MAX_ISA` allows.
    pub fn all() -> impl Iterator<Item = BackEnd> {
        let all =
            Isa::available().into_iter().map(|isa| BackEnd { isa, context: Context::default().with_max_isa(isa) });
        all.filter(|back_end| back_end.context.cpu().unwrap().target.isa == back_end.isa)
    }

    /// Whether the interpreter runs this back end's kernels, as it does all those of a modelled host.
    pub fn is_interpreted(&self) -> bool {
        let is_modelled = cfg!(feature = "modelled-host") && std::env::var_os("KERNELSMITH_TEST_HOST").is_some();
        self.isa == Isa::Interpreter || is_modelled
    }

    /// Whether this back end runs at the speed of the hardware.
    pub fn is_fast(&self) -> bool {
        !is_emulated() && !matches!(self.isa, Isa::Interpreter | Isa::Cranelift)
    }

    /// The most multiply-adds that a random problem may take.
    pub fn work_limit(&self) -> usize {
        match (self.is_fast(), self.isa == Isa::Interpreter && is_emulated()) {
            (true, _) => 60_000_000,
            (false, false) => 100_000,
            (false, true) => 10_000,
        }
    }
}

/// The work limit that lies a `fraction` of the way from the least to `most`, on a logarithmic scale.
pub fn work_up_to(most: usize, fraction: f64) -> usize {
    const LEAST: f64 = 300.0;
    (LEAST * (most as f64 / LEAST).powf(fraction)) as usize
}

/// Calls `test` with a fresh generator and a work limit, `count` times for each fast back end and fewer for the others.
/// The limit rises, so the first problem to fail is among the smallest that do.
pub fn for_random(count: usize, test: impl Fn(&BackEnd, &mut Rng, usize)) {
    let rounds = setting("KERNELSMITH_TEST_ROUNDS").unwrap_or(1);
    for back_end in BackEnd::all() {
        let fewer = if is_emulated() { 10 } else { 3 };
        let count = rounds * if back_end.is_fast() { count } else { count.div_ceil(fewer) };
        for seed in 1..=count {
            let work = work_up_to(back_end.work_limit(), seed as f64 / count as f64);
            test(&back_end, &mut Rng::with_seed(seed as u64), work);
        }
    }
}

/// Has the work split for four threads and does it all on the caller, where allocations are counted.
pub struct Alone;

impl Executor for Alone {
    fn threads(&self) -> usize {
        4
    }

    fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
        work();
    }
}

/// An executor of exactly this many threads, however many cores there are.
pub struct Spawned(pub usize);

thread_local! {
    /// On how many threads a check repeats its serial run.
    pub static SEVERAL: Cell<usize> = const { Cell::new(3) };
}

impl Spawned {
    pub fn several() -> Spawned {
        Spawned(SEVERAL.get())
    }
}

impl Executor for Spawned {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| drop(scope.spawn(work)));
            work();
        });
    }
}
