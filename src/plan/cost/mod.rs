//! The cost model that every planner shares. All figures are cycles on one core.

mod tiles;

use std::ops::RangeInclusive;

use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::STREAM_PERIOD;
use kernelsmith_isa::{Caches, Capabilities, Cpu, Pipeline};

pub(crate) use self::tiles::{Work, describe};

/// The elements in a cache line.
const LINE: usize = CACHE_LINE_BYTES / size_of::<f32>();

/// The sizes of a cache that the model can work with.
pub(crate) const CACHE_BYTES: RangeInclusive<usize> = 1 << 10..=1 << 40;
/// A lower [`stream_rate`] needs no help.
pub(crate) const LEAST_STREAM_RATE: usize = 64;
/// Up to this depth, results take about as long to write as to compute, so they are best written row by row.
pub(crate) const SHALLOW_DEPTH: usize = 48;

/// A CPU as the cost model sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub capabilities: Capabilities,
    pub pipeline: Pipeline,
    pub caches: Caches,
    /// The bytes after which the sets of the first-level cache repeat.
    pub way_bytes: usize,
}

impl Machine {
    pub fn new(cpu: &Cpu) -> Machine {
        let [l1, l2, last_level] = [cpu.caches.l1, cpu.caches.l2, cpu.caches.last_level]
            .map(|bytes| bytes.clamp(*CACHE_BYTES.start(), *CACHE_BYTES.end()));
        let caches = Caches { l1, l2, last_level };
        let way_bytes = Cpu { caches, ..*cpu }.l1_way_bytes();
        Machine { capabilities: cpu.target.isa.capabilities(), pipeline: cpu.core.pipeline(), caches, way_bytes }
    }

    /// The vector widths, from the widest.
    pub fn widths(&self) -> impl Iterator<Item = usize> + use<> {
        let Capabilities { lanes, min_lanes, .. } = self.capabilities;
        std::iter::successors(Some(lanes), |lanes| Some(lanes / 2)).take_while(move |&lanes| lanes >= min_lanes)
    }

    pub fn multiply_add(&self, lanes: usize) -> f32 {
        (1.0 / self.pipeline.multiply_adds).max(lanes as f32 / self.pipeline.multiply_add_lanes)
    }

    pub fn load(&self, lanes: usize) -> f32 {
        (1.0 / self.pipeline.loads).max(lanes as f32 / self.pipeline.load_lanes)
    }

    pub fn store(&self, lanes: usize) -> f32 {
        (lanes as f32 / self.pipeline.store_lanes).max(0.5)
    }

    /// How many sets of the first-level cache are reached by rows that are `stride` elements apart.
    pub fn sets_reached(&self, stride: usize) -> usize {
        let alignment = stride.wrapping_mul(size_of::<f32>()).trailing_zeros();
        self.way_bytes >> alignment.clamp(CACHE_LINE_BYTES.ilog2(), self.way_bytes.ilog2())
    }

    /// Whether this many elements stay in the last-level cache beside other work.
    pub fn keeps(&self, elements: f32) -> bool {
        elements * (size_of::<f32>() as f32) < self.caches.last_level as f32 / 4.0
    }

    /// The highest [`stream_rate`] that is worth prefetching from a working set of this many elements.
    pub fn most_stream_rate(&self, elements: f32) -> usize {
        match self.pipeline.has_eager_prefetchers {
            true if self.keeps(elements) => 0,
            true => 3072,
            // More is bound by memory anyway.
            false => 32767,
        }
    }

    /// Reading `elements` once, from wherever a working set of `resident` elements lives.
    pub fn stream(&self, elements: f32, resident: f32) -> f32 {
        let (Pipeline { l2_bytes, last_level_bytes, memory_bytes, .. }, caches) = (self.pipeline, self.caches);
        let resident = resident * size_of::<f32>() as f32;
        // A cache starts to miss well before it is full, and goes on hitting a little after.
        let misses = |size: usize| ((resident / size as f32 - 0.3) / 0.9).clamp(0.0, 1.0);
        let levels = [(caches.l1, l2_bytes), (caches.l2, last_level_bytes), (caches.last_level, memory_bytes)];
        let per_byte =
            levels.into_iter().fold(0.0, |nearer, (size, rate)| nearer + misses(size) * (1.0 / rate - nearer));
        elements * size_of::<f32>() as f32 * per_byte
    }

    /// Copying `elements` within the caches, from a layout that is or is not contiguous the same way.
    pub fn copy(&self, elements: f32, transposes: bool) -> f32 {
        let lanes = self.capabilities.lanes;
        let shuffles = if transposes { lanes.ilog2() as f32 * self.multiply_add(lanes) } else { 0.0 };
        elements / lanes as f32 * (self.load(lanes) + self.store(lanes) + shuffles)
    }

    /// Transposing a matrix, in whole square blocks however narrow it is.
    pub fn transpose(&self, extents: [usize; 2]) -> f32 {
        self.copy(extents.iter().map(|extent| extent.next_multiple_of(self.capabilities.lanes) as f32).product(), true)
    }
}

/// The time of two things that overlap, though never perfectly.
pub(crate) fn overlap(first: f32, second: f32) -> f32 {
    let (long, short) = (first.max(second), first.min(second));
    if long > 0.0 { long + 0.15 * short * short / long } else { 0.0 }
}

/// The rate at which a contraction prefetches `elements` during this many vector multiply-adds.
pub(crate) fn stream_rate(elements: usize, multiply_adds: f32) -> usize {
    ((STREAM_PERIOD * size_of::<f32>()) as f32 * elements as f32 / multiply_adds.max(1.0)).ceil() as usize
}

/// The item with the least cost, and of those the first.
pub(crate) fn cheapest<T>(items: impl Iterator<Item = (T, f32)>) -> Option<(T, f32)> {
    items.min_by(|first, second| first.1.total_cmp(&second.1))
}

/// The size of blocks that split `extent` evenly: a multiple of `step`, and no more than `limit` if `step` allows.
pub(crate) fn even_block(extent: usize, limit: usize, step: usize) -> usize {
    let steps = extent.div_ceil(step).max(1);
    steps.div_ceil(steps.div_ceil((limit / step).max(1))) * step
}

/// `elements` rounded up to whole cache lines, plus one line if rows that far apart would share few cache sets.
pub(crate) fn unaliased(elements: usize) -> usize {
    let padded = elements.next_multiple_of(LINE);
    if padded.is_multiple_of(8 * LINE) { padded + LINE } else { padded }
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
