//! Dividing scratch into pieces.

/// The alignment of every piece of scratch: a cache line on all cores, so that workers never share one.
pub(crate) const SCRATCH_ALIGNMENT: usize = 128;

/// Hands out the pieces of one worker's scratch, at plan time.
#[derive(Default)]
pub(crate) struct ScratchLayout {
    bytes: usize,
}

impl ScratchLayout {
    /// The offset in bytes of a new piece.
    pub fn reserve(&mut self, elements: usize) -> usize {
        let offset = self.bytes;
        self.bytes += (elements * size_of::<f32>()).next_multiple_of(SCRATCH_ALIGNMENT);
        offset
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
