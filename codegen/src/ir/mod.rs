//! The vector IR: mutable virtual registers, structured control flow, emitted in the order written.
//!
//! A kernel is a C function that takes one pointer, to an array of 64-bit words, and returns nothing.
//! Registers have no type. A vector is loaded or stored as the [`Element`] of its [`Address`].
//! A register whose first mention is inside a loop carries no value from one iteration to the next.

use serde::{Deserialize, Serialize};

mod arrange;
mod builder;
mod check;
mod element;
mod inst;
mod print;

pub use builder::Builder;
pub(crate) use check::Conversion;
pub use element::{Element, Scalar};
pub use inst::*;

/// The most stack that a kernel may use for locals and spills. Staying under a page avoids stack probes.
pub const MAX_FRAME_BYTES: usize = 3584;

/// One kernel in the IR.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Function {
    /// The type that arithmetic takes a lane for, which is f32.
    pub element: Element,
    /// Lanes in every vector of this kernel.
    pub lanes: usize,
    /// The instructions, in order.
    pub body: Vec<Inst>,
    /// Constant vectors, `lanes` words each, indexed by [`Pattern`].
    pub patterns: Vec<Vec<u32>>,
    /// Bytes in use from [`Reg::FRAME`].
    pub frame_bytes: usize,
    /// Scalar registers are numbered below this.
    #[serde(rename = "scalars")]
    pub scalar_count: u32,
    /// Vector registers are numbered below this.
    #[serde(rename = "vectors")]
    pub vector_count: u32,
}

impl Function {
    /// The size of a vector register.
    pub(crate) fn vector_bytes(&self) -> usize {
        self.lanes * size_of::<u32>()
    }
}
