//! How much a command line may ask for. `docs/limits.md` states these.
//!
//! A fuzzer gets far less, since hours of honest work would hide the real hangs.

pub const MAX_REPORT_BYTES: usize = 64 << 20;
pub const MAX_BATCH_FILE_BYTES: usize = 16 << 20;
pub const MAX_NESTING: usize = 32;
/// Batch files read in all, a file counting each time.
pub const MAX_INCLUSIONS: usize = if cfg!(fuzzing) { 40 } else { 1 << 16 };
/// The bytes of those.
pub const MAX_INCLUDED_BYTES: usize = 256 << 20;
/// The combinations of options that apply to one problem, times its repeats.
pub const MAX_CASES: usize = if cfg!(fuzzing) { 6 } else { 1 << 20 };

/// Whether a problem is to be run, if its largest tensor has this many elements.
pub fn may_run(elements: f64, is_repeated: bool) -> bool {
    !cfg!(fuzzing) || (elements < 3000.0 && !is_repeated)
}
