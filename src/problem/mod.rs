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
#[derive(Clone, Copy, derive_more::Debug, Serialize, Deserialize)]
#[debug("{_0:?}")]
pub(crate) struct Exact(f32);

impl Exact {
    pub const fn new(value: f32) -> Exact {
        Exact(value)
    }

    pub const fn get(self) -> f32 {
        self.0
    }

    fn identity(self) -> u32 {
        self.0.to_bits()
    }
}

/// Makes a type that holds floats a cache key, by comparing and hashing what its `identity` method gives.
macro_rules! compared_by_identity {
    ($type:ty) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.identity() == other.identity()
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.identity().hash(state);
            }
        }
    };
}
pub(crate) use compared_by_identity;

compared_by_identity!(Exact);
