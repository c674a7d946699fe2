//! Convolution, matrix and attention kernels, generated at run time for exactly your shape.
//!
//! Describe a problem, plan it once, and run the plan as often as you like. [`ConvPlan`] shows a whole program.
//!
//! | Descriptor | Plan | For training |
//! |---|---|---|
//! | [`Conv`], also transposed | [`ConvPlan`] | [`Conv::training`], [`Conv::data_gradient`], [`Conv::weight_gradient`] |
//! | [`Gemm`] | [`GemmPlan`] | [`Gemm::training`], [`Gemm::gradients`] |
//! | [`Attention`] | [`AttentionPlan`] | |
//! | [`Elementwise`], [`Reduce`], [`ArgReduce`], [`Softmax`], [`LayerNorm`], [`Pool`], [`Pad`] | [`OpPlan`] | [`Elementwise::gradient`], [`Pool::training`] |
//! | a [`graph`] of these | [`Executable`](graph::Executable) | |
//!
//! They are all used alike:
//!
//! - A descriptor is a plain value. `plan()` checks it and generates its kernels, or finds them in a [`Cache`].
//!   `plan_in` does that in another [`Context`].
//! - A plan is immutable, so any number of threads can share it. It gives each [`Tensor`] that it expects, its
//!   `scratch_bytes(threads)`, and with `explain(threads)` what the planner chose.
//! - `run` takes the inputs, then the outputs, then [`Scratch`] and [`Threads`]. It checks all of them before it writes.
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `rayon` (default) | [`Threads::default`] is rayon's pool; without it, the library starts no thread |
//! | `ndarray` | the `views` module, which runs on `ndarray`'s arrays without copying them |
//! | `cranelift` | a back end for CPUs that have no native one, which otherwise get the interpreter |

pub mod graph;
mod operations;
mod plan;
mod problem;
mod runtime;
mod stored;

pub use kernelsmith_codegen::{Comparison, Expr};
pub use operations::attention::{Attention, AttentionInputs, AttentionPlan, Corner, Mask, MaskKind};
pub use operations::conv::{Conv, ConvPlan, WeightGradient, WeightGradientPlan};
pub use operations::gemm::{Gemm, GemmGradient, GemmGradientPlan, GemmPlan};
pub use operations::ordinary::{
    ArgReduce, Elementwise, LayerNorm, OpPlan, Pad, PadMode, Pool, PoolTraining, PoolTrainingPlan, Reduce, Reduction,
    Softmax,
};
pub use operations::training::{Training, TrainingPlan};
#[cfg(feature = "ndarray")]
pub use operations::views;
pub use plan::{
    Cache, CacheStats, Compilation, Context, Descriptor, Explanation, KernelSummary, PackedWeights, PlanId, Plans,
    Weights, Workspace,
};
pub use problem::{Activation, Algorithm, Element, Error, Layout, Operator, PostOp, Result, Spans, Tensor};
pub use runtime::{Executor, KernelTime, Profile, Scratch, Threads};
pub use stored::{Problem, bundle};

/// Descriptions of CPUs, for planning for one that is not the host or on a lower back end.
pub mod cpu {
    pub use kernelsmith_isa::{Abi, Caches, Core, Cpu, Isa, Pipeline, Target, UnknownName};
}

/// Your own kernels, written once for all back ends.
pub mod custom {
    pub use kernelsmith_codegen::generators::Generator;
    pub use kernelsmith_codegen::ir;
    pub use kernelsmith_isa::Capabilities;

    pub use crate::operations::ordinary::{Custom, CustomCode, Registry, Rows};
}

/// The planner's choices: reading them, forcing them, and keeping those that were measured to be best.
pub mod tuning {
    pub use crate::plan::choices::{Choices, Decision};
    pub use crate::stored::Tuning;
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
