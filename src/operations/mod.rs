//! The operations. Each has a descriptor, a planner that turns it into choices, and a program that follows them.

pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod gemm;
pub(crate) mod ordinary;
pub(crate) mod training;
#[cfg(feature = "ndarray")]
pub mod views;
