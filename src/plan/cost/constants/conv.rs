//! Direct and Winograd convolution.

/// Winograd rounds more and has larger weights, so it must take less than this share of the direct time. Estimated.
pub const WINOGRAD_TIME_SHARE: f32 = 0.9;
/// Where the other layers' weights pass through it, the last level keeps about one layer's activations. Estimated.
pub const COLD_LAST_LEVEL_L2_CACHES: usize = 4;
/// Cache lines that groups share are fetched again without prefetching, which takes this much longer. Estimated.
pub const SHARED_LINE_FACTOR: f32 = 2.0;
/// Groups take turns on a box of pixels, so no more than this passes before such a line is fetched again. Estimated.
pub const SHARED_LINE_DISTANCE_L2_CACHES: usize = 4;
/// Prefetchers follow runs of at least this length well. Fitted.
pub const PREFETCHED_RUN_BYTES: usize = 256;
/// Shorter ones leave the caches as early as whole lines of images this much larger would. Fitted.
pub const SHORT_RUN_FOOTPRINT_FACTOR: f32 = 4.0;
/// Starting one line of a direct convolution, with its share of clipping the taps. Estimated.
pub const DIRECT_LINE_CYCLES: f32 = 30.0;
/// Starting the workers and waiting for the last. Estimated.
pub const FORK_CYCLES: f32 = 3000.0;

// Winograd's arithmetic

/// A kernel that loops over the axes of a tile takes as long to start as this many plain calls. Estimated.
pub const TILE_KERNEL_CALLS: f32 = 2.0;
/// The loop around one line of a transform. Estimated.
pub const TRANSFORM_LINE_CYCLES: f32 = 3.0;
/// The share of a transform's loads that do not overlap with its stores. Estimated.
pub const TRANSFORM_LOAD_SHARE: f32 = 0.5;
/// A transform takes this much longer if its constants and a part of each line pass through memory. Fitted.
pub const TRANSFORM_SPILL_FACTOR: f32 = 1.25;
/// A line's prefetches and addresses take this share of one vector's time, however many vectors it has. Fitted.
pub const TRANSFORM_ADDRESSING_SHARE: f32 = 0.5;
/// Loading and storing a vector of sums, once for each block of the depth. Estimated.
pub const DEPTH_BLOCK_MULTIPLY_ADDS: f32 = 2.0;
/// Finding one piece of a tile's outputs, checking it and calling the post-ops. Fitted.
pub const OUTPUT_PIECE_CYCLES: f32 = 90.0;
/// The screen's read of one vector, from the second-level cache at best and with nothing to hide it. Estimated.
pub const SCREEN_READING_LOADS: f32 = 2.0;
/// Adding up the lanes of one slot's squares. Estimated.
pub const SCREEN_LANE_SUM_CYCLES: f32 = 2.0;
/// Weighing one slot's energy along all axes. Estimated.
pub const SCREEN_WEIGHING_LOADS: f32 = 5.0;

// Winograd's memory

/// The share of the time to move a block's points that a transform's arithmetic does not hide. Estimated.
pub const EXPOSED_POINTS_SHARE: f32 = 0.25;
/// The same for pixels, and for points that come from another core. Estimated.
pub const EXPOSED_PIXELS_SHARE: f32 = 0.5;
/// A store fetches its cache line and later writes it back. Counted.
pub const STORED_LINE_TRANSFERS: f32 = 2.0;
/// Weights arrive cold in a network. Counting this share of that lets the smaller of two close tiles win. Estimated.
pub const COLD_WEIGHTS_SHARE: f32 = 0.08;
