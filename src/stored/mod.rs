//! Tuning files, manifests and bundles.
//!
//! A stored name is the one that serde derives. The samples in `dump/tests/samples` have every field and variant, so
//! renaming or reordering one fails a test until `#[serde(rename)]` keeps what files have. A new field needs a default
//! that is left out, or a new version.

pub mod bundle;
mod file;
mod json;
mod problem;
#[cfg(test)]
mod tests;
mod tuning;

use self::file::{FileFormat, digest};
pub use self::problem::Problem;
use self::problem::with_descriptor;
pub use self::tuning::Tuning;
