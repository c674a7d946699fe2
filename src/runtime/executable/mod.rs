//! Executable memory: slots of 4 KiB out of one reserved region.
//!
//! The pool keeps a *window* of unused pages writable and resident. New code is copied to the front of the window,
//! which is then made executable, so a kernel costs one system call and no page fault. Freed pages stay executable
//! until they join a window again, so however scattered the live kernels are, the region is a handful of mappings.
//! No page is writable while it holds live code.
//!
//! That takes whole pages for each kernel. Where Linux's pages are larger than a slot, kernels share them instead, and
//! there is no window: see `splice.rs`.

#[cfg(target_os = "linux")]
mod splice;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{MutexGuard, PoisonError};

use rangemap::RangeSet;

use super::locks::{Held, Mutex, OnceLock};
use super::perf_map;
use crate::problem::{Error, Result};

/// Address space only: pages become memory when a window first covers them.
const REGION_BYTES: usize = if cfg!(target_pointer_width = "64") { 1 << 30 } else { 1 << 26 };
const WINDOW_BYTES: usize = 64 << 10;
/// The smallest page of any system, so that a cache holds as many kernels on one as on another.
const SLOT_BYTES: usize = 4 << 10;

static POOL: Mutex<Option<Pool>> = Mutex::new(None);
static FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// Whether the system lets this process run code that it has generated.
pub(crate) fn allowed() -> bool {
    // A shortage passes, so it fails plans while it lasts and does not condemn the process to the interpreter.
    static PROBED: OnceLock<bool> = OnceLock::new();
    let probe =
        || Code::install(&[0]).err().is_none_or(|error| error.kind() == io::ErrorKind::OutOfMemory || lock().is_some());
    *PROBED.get_or_init(probe) && !FORBIDDEN.load(Ordering::Relaxed)
}

/// Machine code that can be run until this is dropped.
#[derive(Debug)]
pub(crate) struct Code {
    addresses: Range<usize>,
}

impl Code {
    /// Copies position-independent code to executable pages. Other threads call
    /// [`check_thread`](super::check_thread) before they run it.
    pub(crate) fn new(code: &[u8]) -> Result<Code> {
        Code::install(code).map_err(|error| Error::OutOfMemory {
            what: "executable code",
            bytes: code.len(),
            reason: error.to_string(),
        })
    }

    fn install(code: &[u8]) -> io::Result<Code> {
        let install = |pool: &mut Option<Pool>| match pool {
            Some(pool) => pool.install(code),
            None => pool.insert(Pool::new(REGION_BYTES)?).install(code),
        };
        let addresses = install(&mut lock()).inspect_err(|error| {
            FORBIDDEN.fetch_or(system::is_refusal(error), Ordering::Relaxed);
        })?;
        Ok(Code { addresses })
    }

    /// The first byte, at the start of a slot.
    #[inline]
    pub(crate) fn entry(&self) -> *const u8 {
        std::ptr::with_exposed_provenance(self.addresses.start)
    }

    /// The memory that this keeps.
    pub(crate) fn bytes(&self) -> usize {
        self.addresses.len()
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if !perf_map::is_enabled()
            && let Some(pool) = &mut *lock()
        {
            pool.free.insert(self.addresses.clone());
        }
    }
}

fn lock() -> Held<MutexGuard<'static, Option<Pool>>> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A region that is never unmapped. Every range is of addresses, in whole slots.
struct Pool {
    /// The bytes whose protection changes together.
    page: usize,
    free: RangeSet<usize>,
    window: Range<usize>,
}

impl Pool {
    /// Reserves `bytes`, or less where address space is limited.
    fn new(bytes: usize) -> io::Result<Pool> {
        match system::reserve(bytes) {
            Ok(start) => Ok(Pool {
                page: system::protection_bytes().unwrap_or(SLOT_BYTES),
                free: std::iter::once(start..start + bytes).collect(),
                window: 0..0,
            }),
            Err(_) if bytes > 1 << 24 => Pool::new(bytes / 4),
            Err(error) => Err(error),
        }
    }

    fn install(&mut self, code: &[u8]) -> io::Result<Range<usize>> {
        #[cfg(target_os = "linux")]
        if self.page > SLOT_BYTES {
            return self.install_in_shared_pages(code);
        }
        let bytes = code.len().max(1).next_multiple_of(self.page);
        if self.window.len() < bytes {
            self.move_window(bytes)?;
        }
        let pages = self.window.start..self.window.start + bytes;
        self.window.start = pages.end;
        // SAFETY: the pages were in the window, so they are open and unused, and they are enough for the code.
        unsafe { system::seal(&pages, code) }.inspect_err(|_| self.free.insert(pages.clone()))?;
        Ok(pages)
    }

    #[cfg(target_os = "linux")]
    fn install_in_shared_pages(&mut self, code: &[u8]) -> io::Result<Range<usize>> {
        let bytes = code.len().max(1).next_multiple_of(SLOT_BYTES);
        let slots = self.take(bytes, bytes)?;
        let pages = slots.start / self.page * self.page..slots.end.next_multiple_of(self.page);
        // SAFETY: the region is whole pages, only this pool changes them, and the slots were free.
        unsafe { splice::splice(&pages, slots.start, code) }.inspect_err(|_| self.free.insert(slots.clone()))?;
        Ok(slots)
    }

    /// The lowest range of `at_least` to `at_most` bytes, so that pages are reused before new ones are touched.
    fn take(&mut self, at_least: usize, at_most: usize) -> io::Result<Range<usize>> {
        let full = || io::Error::new(io::ErrorKind::OutOfMemory, "live kernels fill the region reserved for code");
        let lowest = self.free.iter().find(|range| range.len() >= at_least).ok_or_else(full)?;
        let taken = lowest.start..lowest.end.min(lowest.start + at_most);
        self.free.remove(taken.clone());
        Ok(taken)
    }

    fn move_window(&mut self, at_least: usize) -> io::Result<()> {
        let rest = std::mem::take(&mut self.window);
        if !rest.is_empty() {
            // Left writable, the rest would be a mapping of its own.
            // SAFETY: the window is open and unused.
            let sealed = unsafe { system::seal(&rest, &[]) };
            self.free.insert(rest);
            sealed?;
        }
        let wanted = at_least.max(WINDOW_BYTES.next_multiple_of(self.page));
        let window = self.take(at_least, wanted)?;
        // SAFETY: free pages are in the region and hold no live code.
        unsafe { system::open(&window) }.inspect_err(|_| self.free.insert(window.clone()))?;
        self.window = window;
        Ok(())
    }
}
