//! Working memory that the caller owns.

use std::ops::{Deref, DerefMut};

use super::memory::AlignedMemory;
use crate::problem::Result;

/// Working memory for running plans. Any `&mut [u8]` will do; this one is aligned, and on huge pages when large.
///
/// Nothing is kept in it between runs, so one scratch serves any number of plans in turn.
#[derive(Debug)]
pub struct Scratch(AlignedMemory);

impl Scratch {
    /// Allocates `bytes` bytes.
    ///
    /// # Panics
    /// If the system refuses the memory. [`try_new`](Scratch::try_new) returns that as an error.
    pub fn new(bytes: usize) -> Scratch {
        Scratch::try_new(bytes).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Allocates `bytes` bytes, or says why the system refused.
    pub fn try_new(bytes: usize) -> Result<Scratch> {
        AlignedMemory::zeroed(bytes, "scratch").map(Scratch)
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
