//! Weight gradients, transposed convolution and attention.

/// Finding the pixels of a chunk that one tap of a weight gradient has inside the image. Estimated.
pub const TAP_CLIPPING_CYCLES: f32 = 60.0;
/// Finding one Winograd tile in both images of a weight gradient, with the calls that read it. Estimated.
pub const GRADIENT_TILE_CYCLES: f32 = 400.0;
/// Transforming a weight gradient's images takes this much longer than it would from the nearest cache. Estimated.
pub const GRADIENT_READING_FACTOR: f32 = 1.3;
/// Transforming one vector at one point back to taps, which narrow vectors make no quicker. Estimated.
pub const BACK_TRANSFORM_POINT_CYCLES: f32 = 6.0;
/// Clearing one slice's sums and adding them to the others' moves as much as this many copies. Estimated.
pub const SLICE_COPIES: f32 = 3.0;
/// The share of a weight gradient's time that its slices may add, so that threads have more tasks. Estimated.
pub const SLICING_SHARE: f32 = 0.015;
/// The share of a block's time that a task repeats if it takes only some of the block's panels. Estimated.
pub const REPEATED_BLOCK_SHARE: f32 = 0.05;
/// Above this [`stream_rate`](crate::plan::cost::stream_rate), prefetches must save a trip to memory to pay. Estimated.
pub const MOST_CACHED_STREAM_RATE: usize = 4096;
