//! The public API against an f64 reference, on every back end that this machine can run.
//!
//! | Variable | Effect |
//! |---|---|
//! | `KERNELSMITH_TEST_EMULATED` | keeps problems small enough for an emulator |
//! | `KERNELSMITH_TEST_ROUNDS=N` | draws N times as many random problems |
//! | `KERNELSMITH_TEST_HOST=CORE` | with the feature `modelled-host`, plans as that core and interprets the kernels |
//!
//! Each problem is printed before it runs, so `--nocapture` names the one that hit a guard page.

mod activations;
mod attention;
mod bad_input;
mod choices;
mod conv;
mod cores;
mod extremes;
mod forced;
mod gemm;
mod graph;
mod known_faults;
mod limits;
mod long_sums;
mod non_finite;
mod observation;
mod ops;
mod plans;
mod resources;
mod scaling;
mod scratch;
mod slice_lengths;
mod soak;
mod support;
mod training;
#[cfg(feature = "ndarray")]
mod views;
mod windows;
mod workspaces;
