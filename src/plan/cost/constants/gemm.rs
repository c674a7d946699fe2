//! Register tiles, matrix products and attention.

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
