//! Every figure of the cost model that is not a core's own.
//!
//! A name ends in its unit, and a comment in its source:
//! - *Counted*: it follows from the instructions or the hardware.
//! - *Fitted*: it made the model pick the plans that timed best, on the benchmark suites on Zen cores.
//! - *Estimated*: it is a judgement that no timing has yet contradicted.

mod conv;
mod gemm;
mod gradient;

#[allow(unused_imports)]
pub(crate) use self::{conv::*, gemm::*, gradient::*};

use std::ops::Range;

// Calls and threads

/// Calling a kernel, with the work of finding its arguments. Fitted.
pub const CALL_CYCLES: f32 = 40.0;
/// Below this much work for each, another worker costs more than it saves. Fitted.
pub const WORKER_CYCLES: f32 = 12_000.0;

// The core

/// No core stores more than two vectors in a cycle, however narrow. Counted.
pub const LEAST_STORE_CYCLES: f32 = 0.5;
/// Of two equally long things that overlap, this share of one is not hidden. Fitted.
pub const OVERLAP_LOSS: f32 = 0.15;

// Caches

/// Hardware prefetchers follow a stream only within the smallest page. Counted.
pub const PAGE_BYTES: usize = 4096;
/// A cache starts to miss when the working set is this share of it. Fitted.
pub const FIRST_MISS_FULLNESS: f32 = 0.3;
/// It always misses once the working set has grown by this share more, which is a little after it is full. Fitted.
pub const MISS_RAMP_FULLNESS: f32 = 0.9;
/// The share of the last-level cache that one problem can count on beside other work. Estimated.
pub const LAST_LEVEL_SHARE: f32 = 0.25;
/// Past this share of the last-level cache, little of a tensor is still there for its next reader. Estimated.
pub const CROWDING_SHARE: f32 = 0.5;
/// Rows that are a multiple of this many cache lines apart reach too few of the first level's sets. Estimated.
pub const ALIASING_LINES: usize = 8;
/// A lower [`stream_rate`](super::stream_rate) needs no prefetching. Fitted.
pub const LEAST_STREAM_RATE: usize = 64;
/// Up to this depth, results take about as long to write as to compute, so they are best written row by row. Fitted.
pub const SHALLOW_DEPTH: usize = 48;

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
