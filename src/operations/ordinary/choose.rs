//! How a job's kernel uses vectors and caches.

use kernelsmith_codegen::generators::map::Traffic;
use kernelsmith_codegen::generators::reduce::{Step, UNROLL};

use super::job::{Computation, Job};
use crate::plan::cost::constants::*;
use crate::plan::cost::{Machine, bytes_of, cheapest};

/// With this many rows, threads lose little by taking several at a time.
const MANY_ROWS: usize = 16 * UNROLL;

impl Job {
    /// Whether its tensors are too large for the caches. Within them, prefetching costs more than it gains.
    pub fn is_far(&self, machine: &Machine) -> bool {
        machine.crowds_caches(self.moved_bytes())
    }

    /// For a map. An output that the caches could keep for its next reader is left to them.
    pub fn traffic(&self, machine: &Machine) -> Traffic {
        let output = &self.operands[0];
        let is_long_row =
            |(&extent, &stride): (&usize, &usize)| stride == 1 && extent * self.element_bytes() >= STREAMED_ROW_BYTES;
        if machine.crowds_caches(self.bytes_of(output)) && self.extents.iter().zip(&output.strides).any(is_long_row) {
            Traffic::Streamed
        } else if self.is_far(machine) {
            Traffic::Prefetched
        } else {
            Traffic::Cached
        }
    }

    /// For a reduction, the axis of the rows that are in flight together, if that pays.
    pub fn row_axis(&self, machine: &Machine) -> Option<usize> {
        let Computation::Reduce(folds) = &self.computation else { return None };
        let lanes = machine.capabilities.lanes;
        self.vector_axis(lanes).0.filter(|&axis| axis >= self.kept)?;
        let least_rows = if self.terms() <= (SHORT_ROW_VECTORS * lanes) as f32 {
            UNROLL
        } else if self.is_far(machine)
            && STREAM_ROW_BYTES.contains(&bytes_of(self.operands[0].element, self.terms()))
            && !folds.steps.iter().any(Step::is_costly)
        {
            MANY_ROWS
        } else {
            return None;
        };
        (0..self.independent).rfind(|&axis| self.extents[axis] >= least_rows)
    }

    /// The axis that vectors are best run along, and roughly the vector instructions that each index then takes,
    /// relative to those of one whole, contiguous vector.
    pub fn vector_axis(&self, lanes: usize) -> (Option<usize>, f32) {
        let can_store = |axis: usize| match &self.computation {
            Computation::Reduce(folds) => {
                let mut targets = folds.steps.iter().filter_map(Step::target);
                let is_dense = |stride| stride == 1 || stride == 0 && axis >= self.kept;
                folds.owns_gaps == Some(axis) || targets.all(|target| is_dense(self.operands[target].strides[axis]))
            }
            Computation::Map(_) | Computation::Custom(_) => self.operands[0].strides[axis] == 1,
        };
        let cost = |axis: usize| {
            let loads: usize = self.strides(axis).filter(|&stride| stride > 1).map(|stride| stride.min(lanes)).sum();
            let vectors_per_index = self.extents[axis].div_ceil(lanes) as f32 / self.extents[axis] as f32;
            let folding = if axis < self.kept { 0.0 } else { LANE_FOLD_INSTRUCTIONS / self.terms() };
            (Some(axis), (1.0 + GATHERED_LOAD_INSTRUCTIONS * loads as f32) * vectors_per_index + folding)
        };
        let axes = (0..self.extents.len()).rev().filter(|&axis| self.extents[axis] > 1 && can_store(axis));
        cheapest(axes.map(cost).chain([(None, 1.0)])).unwrap_or((None, 1.0))
    }
}
