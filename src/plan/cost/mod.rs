//! The cost model that every planner shares. Times are cycles on one core, and amounts of memory are bytes.
//!
//! A planner adds up a few of the terms that are here. Every figure that they use is a core's own, in its
//! [`Pipeline`], or one of the [`constants`].

pub(crate) mod constants;
mod contraction;
mod tiles;

use std::ops::RangeInclusive;

use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::STREAM_PERIOD;
use kernelsmith_isa::{Caches, Capabilities, Cpu, Pipeline};

use self::constants::*;
pub(crate) use self::contraction::Contraction;
pub(crate) use self::tiles::describe;
use crate::problem::Element;

/// The sizes of a cache that the model can work with.
pub(crate) const CACHE_BYTES: RangeInclusive<usize> = 1 << 10..=1 << 40;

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
        let caches = Caches::new(l1, l2, last_level);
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
        (lanes as f32 / self.pipeline.store_lanes).max(LEAST_STORE_CYCLES)
    }

    /// How many sets of the first-level cache are reached by rows that are so far apart.
    pub fn sets_reached(&self, stride_bytes: usize) -> usize {
        self.way_bytes >> stride_bytes.trailing_zeros().clamp(CACHE_LINE_BYTES.ilog2(), self.way_bytes.ilog2())
    }

    /// Whether this much would miss the last-level cache, which other data and other cores share.
    pub fn crowds_caches(&self, bytes: f32) -> bool {
        bytes > CROWDING_SHARE * self.caches.last_level as f32
    }

    /// Whether this much stays in the last-level cache beside other work.
    pub fn keeps(&self, bytes: f32) -> bool {
        bytes < LAST_LEVEL_SHARE * self.caches.last_level as f32
    }

    /// The highest [`stream_rate`] that is worth prefetching from a working set of this size.
    pub fn most_stream_rate(&self, working_set_bytes: f32) -> usize {
        let Pipeline { last_level_prefetch_bytes, memory_prefetch_bytes, .. } = self.pipeline;
        STREAM_PERIOD * if self.keeps(working_set_bytes) { last_level_prefetch_bytes } else { memory_prefetch_bytes }
    }

    /// Reading `bytes` once, from wherever a working set of that size lives.
    pub fn stream(&self, bytes: f32, working_set_bytes: f32) -> f32 {
        let Pipeline { l2_bytes, last_level_bytes, memory_bytes, .. } = self.pipeline;
        let Caches { l1, l2, last_level, .. } = self.caches;
        let mut cycles_per_byte = 0.0;
        for (cache_bytes, next_level_rate) in [(l1, l2_bytes), (l2, last_level_bytes), (last_level, memory_bytes)] {
            let fullness = working_set_bytes / cache_bytes as f32;
            let missed_share = ((fullness - FIRST_MISS_FULLNESS) / MISS_RAMP_FULLNESS).clamp(0.0, 1.0);
            cycles_per_byte += missed_share * (1.0 / next_level_rate - cycles_per_byte);
        }
        bytes * cycles_per_byte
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

/// The size of so many elements.
pub(crate) fn bytes_of(element: Element, count: f32) -> f32 {
    count * element.bytes() as f32
}

/// The time of two things that overlap, though never perfectly.
pub(crate) fn overlap(first: f32, second: f32) -> f32 {
    let long = first.max(second);
    let short = first.min(second);
    if long > 0.0 { long + UNHIDDEN_SHARE * short * short / long } else { 0.0 }
}

/// The rate at which a contraction prefetches `bytes` during this many vector multiply-adds.
pub(crate) fn stream_rate(bytes: usize, multiply_adds: f32) -> usize {
    (STREAM_PERIOD as f32 * bytes as f32 / multiply_adds.max(1.0)).ceil() as usize
}

/// The item with the least cost, and of those the first.
pub(crate) fn cheapest<T>(items: impl Iterator<Item = (T, f32)>) -> Option<(T, f32)> {
    items.min_by(|first, second| first.1.total_cmp(&second.1))
}

/// The items in the order of their costs. Equal ones keep theirs.
pub(crate) fn cheapest_first<T>(items: impl Iterator<Item = (T, f32)>) -> impl Iterator<Item = T> {
    let mut items: Vec<_> = items.collect();
    items.sort_by(|first, second| first.1.total_cmp(&second.1));
    items.into_iter().map(|(item, _)| item)
}

/// The size of blocks that split `extent` evenly: a multiple of `step`, and no more than `limit` if `step` allows.
pub(crate) fn even_block(extent: usize, limit: usize, step: usize) -> usize {
    let steps = extent.div_ceil(step).max(1);
    steps.div_ceil(steps.div_ceil((limit / step).max(1))) * step
}

/// `count` elements rounded up to whole cache lines, plus one line if rows that far apart would share few cache sets.
pub(crate) fn unaliased(element: Element, count: usize) -> usize {
    let line = CACHE_LINE_BYTES / element.bytes();
    let lines = count.div_ceil(line);
    line * if lines.is_multiple_of(ALIASING_LINES) { lines + 1 } else { lines }
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
