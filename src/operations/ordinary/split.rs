//! Where the jobs of a stage are cut into tasks.

use std::cmp::Reverse;

use kernelsmith_codegen::generators::reduce::UNROLL;
use kernelsmith_isa::MAX_LANES;

use super::job::{Computation, Job};
use crate::plan::cost::Machine;
use crate::plan::cost::constants::PAGE_BYTES;

/// An axis that splits into this many pieces keeps any number of cores busy.
const AMPLE_PIECES: f32 = 256.0;
/// What a task takes through all jobs at a time, so that it is still in the cache for the last.
const BLOCK_BYTES: usize = 64 << 10;
/// The rows of the output that a transpose in far memory writes side by side.
const TRANSPOSED_ROWS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Split {
    pub axis: usize,
    pub extent: usize,
    /// Ranges start at multiples of this.
    pub step: usize,
    /// The longest range that goes through the jobs at once.
    pub block: usize,
}

impl Split {
    pub fn choose(jobs: &[Job], machine: &Machine) -> Option<Split> {
        let largest = jobs.iter().max_by(|first, second| first.size().total_cmp(&second.size()))?;
        let extent = |axis: usize| jobs.iter().map(|job| job.start(axis) + job.extents[axis]).max().unwrap_or(0);
        let stride = |axis: usize| largest.strides(axis).max().unwrap_or(0);
        let stride_bytes = |axis: usize| stride(axis).max(1).saturating_mul(largest.element_bytes());
        let step = |axis: usize| {
            let is_vector = match largest.computation {
                Computation::Map(_) => largest.strides(axis).any(|stride| stride == 1),
                Computation::Reduce(_) => largest.vector_axis(machine.capabilities.lanes).0 == Some(axis),
                Computation::Custom(_) => false,
            };
            let rows = if largest.row_axis(machine) == Some(axis) { UNROLL } else { 1 };
            if is_vector { MAX_LANES } else { rows }
        };
        // Pieces that share a page are poor streams.
        let pieces = |axis: usize| {
            let streams = extent(axis) as f32 * stride_bytes(axis) as f32 / PAGE_BYTES as f32;
            streams.min(extent(axis).div_ceil(step(axis)) as f32).min(AMPLE_PIECES)
        };
        let axes = (0..jobs.iter().map(|job| job.independent).min()?).filter(|&axis| extent(axis) > step(axis));
        // The bits of positive floats are in their order.
        let axis = axes.min_by_key(|&axis| Reverse((pieces(axis).to_bits(), stride(axis))))?;
        let is_transposed = matches!(largest.computation, Computation::Map(_))
            && step(axis) > 1
            && largest.operands[0].strides[axis] > 1;
        // Jobs that follow each other along the axis share no memory, and gain nothing from taking turns.
        let side_by_side = jobs.iter().filter(|job| job.start(axis) == largest.start(axis)).count();
        let block = match side_by_side {
            1 if is_transposed && largest.is_far(machine) => TRANSPOSED_ROWS,
            1 => extent(axis),
            _ => (BLOCK_BYTES / stride_bytes(axis)).max(1),
        };
        Some(Split { axis, extent: extent(axis), step: step(axis), block: block.next_multiple_of(step(axis)) })
    }

    pub fn units(self) -> usize {
        self.extent.div_ceil(self.step)
    }
}
