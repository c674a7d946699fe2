//! What a training forward pass saves for its backward pass.

use std::any::Any;

use crate::problem::{Error, Result};
use crate::runtime::memory::AlignedMemory;

/// What a forward pass saves for the backward pass, such as a ReLU's mask or max pooling's indices.
///
/// A training plan makes one, its forward pass fills it, and its backward passes read it. The caller owns it, so
/// threads that share a plan each keep their own. Plans of equal descriptors accept each other's.
#[derive(derive_more::Debug)]
pub struct Workspace {
    #[debug(skip)]
    problem: Box<dyn Any + Send + Sync>,
    memory: AlignedMemory,
    is_filled: bool,
}

impl Workspace {
    /// `problem` holds all that decides the size and the meaning of the `floats`.
    pub(crate) fn new<P: Any + Eq + Send + Sync>(problem: P, floats: usize) -> Result<Workspace> {
        let memory = AlignedMemory::zeroed(floats.saturating_mul(size_of::<f32>()), "a workspace")?;
        Ok(Workspace { problem: Box::new(problem), memory, is_filled: false })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.memory.len()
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
        let outcome = forward(bytemuck::cast_slice_mut(&mut self.memory));
        self.is_filled = was_filled || outcome.is_ok();
        outcome
    }

    /// The elements that a forward pass of `problem` saved.
    pub(crate) fn saved<P: Any + Eq>(&self, problem: &P) -> Result<&[f32]> {
        self.check(problem)?;
        if self.is_filled { Ok(bytemuck::cast_slice(&self.memory)) } else { Err(Error::EmptyWorkspace) }
    }

    fn check<P: Any + Eq>(&self, problem: &P) -> Result<()> {
        if self.problem.downcast_ref() == Some(problem) { Ok(()) } else { Err(Error::ForeignWorkspace) }
    }
}
