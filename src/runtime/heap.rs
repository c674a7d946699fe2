//! Errors where Rust's collections and threads would abort for want of memory.

use crate::problem::{Error, Result};

pub(super) const EXHAUSTED: &str = "the heap is exhausted";

/// A vector for the caller to keep.
pub(crate) fn zeroed_vec<T: Clone + Default>(elements: usize) -> Result<Vec<T>> {
    let mut vector = with_capacity("the output", elements)?;
    vector.resize(elements, T::default());
    Ok(vector)
}

/// Fails unless the heap can give `bytes` now. Rust's collections abort when it cannot, so work that makes many small
/// ones asks first.
pub(crate) fn check_headroom(what: &'static str, bytes: usize) -> Result<()> {
    // An allocation that nothing looks at would be optimised away.
    with_capacity::<u8>(what, bytes).map(|room| drop(std::hint::black_box(room)))
}

/// Asks for more heap than planning a problem or generating a kernel takes.
pub(crate) fn check_planning_headroom() -> Result<()> {
    check_headroom("planning", 4 << 20)
}

fn with_capacity<T>(what: &'static str, elements: usize) -> Result<Vec<T>> {
    let (mut vector, bytes) = (Vec::new(), elements.saturating_mul(size_of::<T>()));
    vector.try_reserve_exact(elements).map_err(|_| Error::OutOfMemory { what, bytes, reason: EXHAUSTED.into() })?;
    Ok(vector)
}

/// Whether the system can map these threads' stacks now. A Rust thread aborts if it gets its stack but not its
/// signal stack.
#[cfg(feature = "rayon")]
pub(crate) fn has_room_for_threads(threads: usize) -> bool {
    // Both stacks and their guard pages, with a margin. Neighbours with different protections are not merged.
    const PAIRS: usize = 4;
    let map = || memmap2::MmapMut::map_anon(320 << 10);
    let pairs = (0..PAIRS * threads).map(|_| Ok((map()?, map()?.make_read_only()?)));
    pairs.collect::<std::io::Result<Vec<_>>>().is_ok()
}
