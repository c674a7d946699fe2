//! The words in which problems are stated: tensors, element types, layouts, post-ops and errors.

mod activation;
mod algorithm;
mod error;
mod post_op;
mod tensor;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kernelsmith_codegen::Expr;
pub use kernelsmith_codegen::ir::Element;
pub(crate) use kernelsmith_codegen::ir::Scalar;
use serde::{Deserialize, Serialize};

pub use activation::Activation;
pub use algorithm::Algorithm;
pub use error::{Error, Result};
pub(crate) use post_op::{MAX_BINARY_POST_OPS, PostOps, Sink};
pub use post_op::{Operator, PostOp, Spans};
pub use tensor::{Layout, Tensor};
pub(crate) use tensor::{check_extent, check_rank, merge_axes};

/// Tells one list from all others, so that it can refuse their handles. Each default is a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Serial(u64);

impl Default for Serial {
    fn default() -> Serial {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Serial(MADE.fetch_add(1, Relaxed))
    }
}

/// Checks a user's expression, which may read this many inputs.
pub(crate) fn check_expr(expr: &Expr, inputs: usize) -> Result<()> {
    if expr.is_too_large() {
        return Err(Error::TooLarge { what: "an expression's number of nodes", limit: Expr::MAX_NODES as u64 });
    }
    if expr.input_count() > inputs {
        return Err(Error::MissingInput { index: expr.input_count() - 1, inputs });
    }
    Ok(())
}

/// An `f32` in a descriptor, compared by its bits so that the descriptor can be a cache key.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "f32", into = "f32")]
pub(crate) struct Exact(u32);

impl Exact {
    pub const fn new(value: f32) -> Exact {
        Exact(value.to_bits())
    }

    pub const fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

impl From<f32> for Exact {
    fn from(value: f32) -> Exact {
        Exact::new(value)
    }
}

impl From<Exact> for f32 {
    fn from(exact: Exact) -> f32 {
        exact.get()
    }
}

impl std::fmt::Debug for Exact {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.get().fmt(f)
    }
}
