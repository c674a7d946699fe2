//! What a training forward pass saves for its backward pass.

use std::any::Any;
use std::fmt;

use crate::problem::{Error, Result};
use crate::runtime::buffer::Buffer;

/// What a forward pass saves for the backward pass, such as a ReLU's mask or max pooling's indices.
///
/// A training plan makes one, its forward pass fills it, and its backward passes read it. The caller owns it, so
/// threads that share a plan each keep their own. Plans of equal descriptors accept each other's.
pub struct Workspace {
    problem: Box<dyn Any + Send + Sync>,
    buffer: Buffer,
    is_filled: bool,
}

impl Workspace {
    /// `problem` holds all that decides the size and the meaning of the 32-bit `elements`.
    pub(crate) fn new<P: Any + Eq + Send + Sync>(problem: P, elements: usize) -> Result<Workspace> {
        Ok(Workspace { problem: Box::new(problem), buffer: Buffer::named("a workspace", elements)?, is_filled: false })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.buffer)
    }

    /// Lends the elements to a forward pass of `problem`, which writes nothing if it fails.
    pub(crate) fn fill<P: Any + Eq>(
        &mut self,
        problem: &P,
        forward: impl FnOnce(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        self.check(problem)?;
        // A panic leaves it unfilled.
        let was_filled = std::mem::take(&mut self.is_filled);
        let outcome = forward(&mut self.buffer);
        self.is_filled = was_filled || outcome.is_ok();
        outcome
    }

    /// The elements that a forward pass of `problem` saved.
    pub(crate) fn saved<P: Any + Eq>(&self, problem: &P) -> Result<&[f32]> {
        self.check(problem)?;
        if self.is_filled { Ok(&self.buffer) } else { Err(Error::EmptyWorkspace) }
    }

    fn check<P: Any + Eq>(&self, problem: &P) -> Result<()> {
        if self.problem.downcast_ref() == Some(problem) { Ok(()) } else { Err(Error::ForeignWorkspace) }
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").field("bytes", &self.bytes()).field("is_filled", &self.is_filled).finish()
    }
}
