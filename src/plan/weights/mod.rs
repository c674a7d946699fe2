//! Weights that are packed once: their format, the program that packs them, and the plans that read them.

mod format;
mod pack;
mod weighted;

pub use self::format::PackedWeights;
pub(crate) use self::format::{Format, MAX_BATCH_AXES, Packing};
pub(crate) use self::pack::FilterStrides;
pub(crate) use self::weighted::Weighted;
pub use self::weighted::Weights;
