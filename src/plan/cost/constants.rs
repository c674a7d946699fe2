//! Every figure of the cost model that is not a core's own.
//!
//! A name ends in its unit, and a comment in its source:
//! - *Counted*: it follows from the instructions or the hardware.
//! - *Fitted*: it made the model pick the plans that timed best, on the benchmark suites on Zen cores.
//! - *Estimated*: it is a judgement that no timing has yet contradicted.

use std::ops::Range;

// Calls and threads

/// Calling a kernel, with the work of finding its arguments. Estimated.
pub const CALL_CYCLES: f32 = 40.0;
/// Below this much work for each, another worker costs more than it saves. Estimated.
pub const WORKER_CYCLES: f32 = 12_000.0;
/// Starting the workers and waiting for the last. Estimated.
pub const FORK_CYCLES: f32 = 3000.0;

// The core

/// No core stores more than two vectors in a cycle, however narrow. Counted.
pub const LEAST_STORE_CYCLES: f32 = 0.5;
/// Of two equally long things that overlap, this share of one is not hidden. Estimated.
pub const UNHIDDEN_SHARE: f32 = 0.15;

// Caches

/// Hardware prefetchers follow a stream only within the smallest page. Counted.
pub const PAGE_BYTES: usize = 4096;
/// A cache starts to miss when the working set is this share of it. Estimated.
pub const FIRST_MISS_FULLNESS: f32 = 0.3;
/// It always misses once the working set has grown by this share more, which is a little after it is full. Estimated.
pub const MISS_RAMP_FULLNESS: f32 = 0.9;
/// The share of the last-level cache that one problem can count on beside other work. Estimated.
pub const LAST_LEVEL_SHARE: f32 = 0.25;
/// Past this share of the last-level cache, little of a tensor is still there for its next reader. Estimated.
pub const CROWDING_SHARE: f32 = 0.5;
/// Rows that are a multiple of this many cache lines apart reach too few of the first level's sets. Estimated.
pub const ALIASING_LINES: usize = 8;
/// A lower [`stream_rate`](super::stream_rate) needs no prefetching. Estimated.
pub const LEAST_STREAM_RATE: usize = 64;
/// Above this [`stream_rate`](super::stream_rate), prefetches must save a trip to memory to pay. Estimated.
pub const MOST_CACHED_STREAM_RATE: usize = 4096;
/// Up to this depth, results take about as long to write as to compute, so they are best written row by row. Estimated.
pub const SHALLOW_DEPTH: usize = 48;

// Register tiles

/// The gap in the pipes between two tiles, unless they are small. Estimated.
pub const TILE_GAP_CYCLES: f32 = 12.0;
/// A tile of up to this many sums is small: it has the core's own `small_tile_gap_cycles`. Fitted.
pub const SMALL_TILE_SUMS: usize = 8;
/// Only up to this many steps does the gap between tiles outweigh a small tile's extra loads. Fitted.
pub const SHORT_SUM_STEPS: f32 = 16.0;
/// Entering a loop over the depth. Estimated.
pub const DEPTH_LOOP_CYCLES: f32 = 2.0;
/// The front end's time for one instruction, which makes wide vectors win where narrow ones have their peak. Estimated.
pub const ISSUE_CYCLES: f32 = 0.025;
/// Stores that take this long wait in a queue while the next tile starts. Further ones stall it. Estimated.
pub const QUEUED_STORE_CYCLES: f32 = 24.0;
/// The most rows that are counted on to stay in one set of the first-level cache, however many ways it has. Estimated.
pub const CACHE_SET_ROWS: usize = 7;
/// Rows that evict each other take this many loads for each element, even where one load brings several. Estimated.
pub const CONFLICT_LOADS: f32 = 3.0;
/// A B that is read once comes from the second-level cache, as a working set of this many first levels does. Estimated.
pub const UNSHARED_B_FULLNESS: f32 = 4.0;
/// Loading a vector of A whose groups must then be spread over the lanes. Estimated.
pub const SPREAD_GROUP_LOADS: f32 = 1.7;
/// What spreading them takes from the pipes that multiply. Estimated.
pub const SPREAD_GROUP_MULTIPLY_ADDS: f32 = 0.5;
/// Storing a row of a lane-wise tile whose last cache line the next panel shares. Estimated.
pub const SPLIT_LINE_STORE_CYCLES: f32 = 2.0;
/// Adding the lanes of two vectors of dot products into one takes two shuffles and an addition. Counted.
pub const PAIR_FOLD_INSTRUCTIONS: f32 = 3.0;
/// Halving the lanes of one vector takes a shuffle and an addition. Counted.
pub const HALF_FOLD_INSTRUCTIONS: f32 = 2.0;

// Matrix products

/// Finding a block's rows, columns and addresses, where one call cannot do the whole product. Estimated.
pub const GEMM_BLOCK_CYCLES: f32 = 150.0;
/// Cutting a block of B into bands and panels to stage it. Estimated.
pub const STAGED_B_CYCLES: f32 = 100.0;
/// The share of a transposition's time that is left if the matrix is at most half a vector wide. Estimated.
pub const NARROW_TRANSPOSE_SHARE: f32 = 0.5;
/// Dot products whose A and B cannot both stay in the first-level cache take this many times as long. Fitted.
pub const DOT_REFETCH_FACTOR: f32 = 1.25;
/// Dot products read a packed B in many short streams, which take this many times as long from a cache. Estimated.
pub const SHORT_STREAMS_FACTOR: f32 = 1.3;
/// The rows of a scattered B fill only parts of their cache lines, so fetching them moves this much more. Fitted.
pub const SCATTERED_FETCH_FACTOR: f32 = 2.0;
/// Tiles take this many times as long if a scattered B is too large to stay in the second-level cache. Fitted.
pub const FAR_ROWS_FACTOR: f32 = 1.08;
/// The same if its rows evict each other from the first level. Fitted.
pub const L1_CONFLICT_FACTOR: f32 = 1.2;
/// The same if they do so from the second level too. Fitted.
pub const L2_CONFLICT_FACTOR: f32 = 1.6;

// Attention

/// The softmax of one vector of scores takes as long as this many. Estimated.
pub const SOFTMAX_MULTIPLY_ADDS: f32 = 12.0;
/// One block of keys has two products, the softmax, a mask and a copy. Estimated.
pub const KEY_BLOCK_CALLS: f32 = 5.0;

// Convolution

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

// Weight gradients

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

// Maps and reductions

/// Each further load that a strided vector takes, with the shuffle that merges it. Estimated.
pub const GATHERED_LOAD_INSTRUCTIONS: f32 = 1.5;
/// Folding a vector's lanes: a permutation and an operation for each of four halvings. Counted.
pub const LANE_FOLD_INSTRUCTIONS: f32 = 8.0;
/// What a reduction's pass takes for each vector besides its expression: a load, and a fold or a store. Counted.
pub const PASS_INSTRUCTIONS: usize = 2;
/// The shortest row that is written past the caches. Its ends, which share cache lines with others, are not. Estimated.
pub const STREAMED_ROW_BYTES: usize = 2 << 10;
/// Up to this length, a reduced row is bound by the latency of folding its lanes. Estimated.
pub const SHORT_ROW_VECTORS: usize = 16;
/// The lengths at which a reduced row has pages of its own, and several still fit the second-level cache. Estimated.
pub const STREAM_ROW_BYTES: Range<f32> = 16_384.0..131_072.0;
