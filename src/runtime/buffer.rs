//! Zeroed, aligned memory: from the heap when small, and on huge pages when large.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

use memmap2::MmapMut;

use super::heap::EXHAUSTED;
use crate::problem::{Error, Result};

/// The longest cache line of any supported core.
const ALIGNMENT: usize = 128;
const HUGE_PAGE: usize = 2 << 20;

/// Bytes that start on a cache line.
pub(crate) struct Block {
    start: NonNull<u8>,
    bytes: usize,
    owner: Owner,
}

enum Owner {
    Heap(Layout),
    Mapping { _unmapped_on_drop: MmapMut },
}

// SAFETY: a block owns its bytes alone, like a `Box<[u8]>`.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub(crate) fn zeroed(bytes: usize, what: &'static str) -> Result<Block> {
        let refused = |reason| Error::OutOfMemory { what, bytes, reason };
        if bytes < HUGE_PAGE / 2 {
            let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).expect("the size is small");
            // SAFETY: the layout is not empty.
            let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
            let start = start.ok_or_else(|| refused(EXHAUSTED.into()))?;
            return Ok(Block { start, bytes, owner: Owner::Heap(layout) });
        }
        // Room to align the start, and to round the end up. What is never touched costs no memory.
        let mut mapping =
            MmapMut::map_anon(bytes.saturating_add(2 * HUGE_PAGE)).map_err(|error| refused(error.to_string()))?;
        let skipped = mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        #[cfg(target_os = "linux")]
        {
            // A last huge page is worth its memory if it is half full. Where the advice is refused, small pages do.
            let huge_bytes = (bytes + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE;
            let _ = mapping.advise_range(memmap2::Advice::HugePage, skipped, huge_bytes);
        }
        let start = NonNull::from(&mut mapping[skipped..]).cast();
        Ok(Block { start, bytes, owner: Owner::Mapping { _unmapped_on_drop: mapping } })
    }

    pub(crate) fn as_slice(&self) -> &[u8] {
        // SAFETY: the block owns this many initialised bytes.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.bytes) }
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the block owns this many initialised bytes, and is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.bytes) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Owner::Heap(layout) = self.owner {
            // SAFETY: `start` was allocated with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.bytes)
    }
}

/// The elements of a workspace, starting on a cache line.
#[derive(Debug)]
pub(crate) struct Buffer(Block);

impl Buffer {
    /// Zeros, for something that an error calls `what`.
    pub(crate) fn named(what: &'static str, elements: usize) -> Result<Buffer> {
        Block::zeroed(elements.saturating_mul(size_of::<f32>()), what).map(Buffer)
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the block is aligned, and any bits are an f32.
        unsafe { slice::from_raw_parts(self.0.start.as_ptr().cast(), self.0.bytes / size_of::<f32>()) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`, and the block is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.0.start.as_ptr().cast(), self.0.bytes / size_of::<f32>()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_zeroed_aligned_and_writable() {
        for (elements, alignment) in [(0, 64), (1, 64), (1000, 64), (1 << 18, HUGE_PAGE), (800_001, HUGE_PAGE)] {
            let mut buffer = Buffer::named("a test", elements).unwrap();
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % alignment), (elements, 0));
            assert!(buffer.iter().all(|&element| element == 0.0));
            buffer.fill(1.0);
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(matches!(
            Buffer::named("packed weights", usize::MAX),
            Err(Error::OutOfMemory { what: "packed weights", .. })
        ));
        assert!(matches!(
            crate::runtime::Scratch::try_new(usize::MAX / 4 * 3),
            Err(Error::OutOfMemory { what: "scratch", .. })
        ));
    }
}
