//! Zeroed, aligned memory: from the heap when small, and on huge pages when large.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;

use memmap2::MmapMut;

use super::heap::EXHAUSTED;
use crate::problem::{Error, Result};

/// The longest cache line of any supported core.
const ALIGNMENT: usize = 128;
const HUGE_PAGE: usize = 2 << 20;

/// Bytes that start on a cache line.
#[derive(derive_more::Debug)]
#[debug("{bytes} bytes")]
pub(crate) struct AlignedMemory {
    start: NonNull<u8>,
    bytes: usize,
    owner: Owner,
}

enum Owner {
    Heap(Layout),
    Mapping { _unmapped_on_drop: MmapMut },
}

// SAFETY: it owns its bytes alone, like a `Box<[u8]>`.
unsafe impl Send for AlignedMemory {}
// SAFETY: as above.
unsafe impl Sync for AlignedMemory {}

impl AlignedMemory {
    /// For something that an error calls `what`.
    pub fn zeroed(bytes: usize, what: &'static str) -> Result<AlignedMemory> {
        let refused = |reason| Error::OutOfMemory { what, bytes, reason };
        if bytes < HUGE_PAGE / 2 {
            let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).expect("the size is small");
            // SAFETY: the layout is not empty.
            let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
            let start = start.ok_or_else(|| refused(EXHAUSTED.into()))?;
            return Ok(AlignedMemory { start, bytes, owner: Owner::Heap(layout) });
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
        Ok(AlignedMemory { start, bytes, owner: Owner::Mapping { _unmapped_on_drop: mapping } })
    }
}

impl Deref for AlignedMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it owns this many initialised bytes.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.bytes) }
    }
}

impl DerefMut for AlignedMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: it owns this many initialised bytes, and is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.bytes) }
    }
}

impl Drop for AlignedMemory {
    fn drop(&mut self) {
        if let Owner::Heap(layout) = self.owner {
            // SAFETY: `start` was allocated with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_zeroed_aligned_and_writable() {
        for (bytes, alignment) in [(0, 64), (4, 64), (4000, 64), (1 << 20, HUGE_PAGE), (3_200_004, HUGE_PAGE)] {
            let mut buffer = AlignedMemory::zeroed(bytes, "a test").unwrap();
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % alignment), (bytes, 0));
            assert!(buffer.iter().all(|&byte| byte == 0));
            buffer.fill(1);
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(matches!(
            AlignedMemory::zeroed(usize::MAX, "packed weights"),
            Err(Error::OutOfMemory { what: "packed weights", .. })
        ));
        assert!(matches!(
            crate::runtime::Scratch::try_new(usize::MAX / 4 * 3),
            Err(Error::OutOfMemory { what: "scratch", .. })
        ));
    }
}
