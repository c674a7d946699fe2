//! How a job's kernel uses vectors and caches, and how long it takes.

use std::ops::Range;

use kernelsmith_codegen::generators::map::Traffic;
use kernelsmith_codegen::generators::reduce::{Step, UNROLL};

use super::job::{Home, Job, Operand, Work};
use crate::plan::cost::{Machine, cheapest};

/// The shortest row that is streamed. Its ends, which share cache lines with others, are not.
const STREAMED_ROW: usize = 512;
/// Up to this many vectors, a reduced row is bound by the latency of folding its lanes.
const SHORT_ROW: usize = 16;
/// The lengths at which a reduced row has pages of its own, and several still fit the second-level cache.
const STREAM_ROWS: Range<f32> = 4096.0..32768.0;
/// With this many rows, threads lose little by taking several at a time.
const MANY_ROWS: usize = 16 * UNROLL;

impl Job {
    fn elements_of(&self, operand: &Operand) -> f32 {
        let moving = self.extents.iter().zip(&operand.strides).filter(|&(_, &stride)| stride != 0);
        moving.map(|(&extent, _)| extent as f32).product()
    }

    /// The elements that it reads and writes in memory, unless a result needs a rescue.
    fn elements(&self) -> f32 {
        let is_used = |index: usize| match &self.work {
            Work::Reduce(folds) => folds.steps.iter().any(|step| step.uses(index)),
            Work::Map(_) | Work::Custom(_) => true,
        };
        let moved =
            (0..).zip(&self.operands).filter(|&(index, operand)| operand.home != Home::Positions && is_used(index));
        moved.map(|(_, operand)| self.elements_of(operand)).sum()
    }

    /// Whether its tensors are too large for the caches. Within them, prefetching costs more than it gains.
    pub fn is_far(&self, machine: &Machine) -> bool {
        crowds_caches(self.elements(), machine)
    }

    /// For a map. An output that the caches could keep for its next reader is left to them.
    pub fn traffic(&self, machine: &Machine) -> Traffic {
        let output = &self.operands[0];
        let is_long_row = |(&extent, &stride): (&usize, &usize)| stride == 1 && extent >= STREAMED_ROW;
        if crowds_caches(self.elements_of(output), machine) && self.extents.iter().zip(&output.strides).any(is_long_row)
        {
            Traffic::Streamed
        } else if self.is_far(machine) {
            Traffic::Prefetched
        } else {
            Traffic::Cached
        }
    }

    /// For a reduction, the axis of the rows that are in flight together, if that pays.
    pub fn row_axis(&self, machine: &Machine) -> Option<usize> {
        let (Work::Reduce(folds), lanes) = (&self.work, machine.capabilities.lanes) else { return None };
        self.vector_axis(lanes).0.filter(|&axis| axis >= self.kept)?;
        let least_rows = if self.terms() <= (SHORT_ROW * lanes) as f32 {
            UNROLL
        } else if self.is_far(machine)
            && STREAM_ROWS.contains(&self.terms())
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
        /// The cost of each further load that a strided vector takes, and of folding a vector's lanes.
        const GATHER: f32 = 1.5;
        const LANE_FOLD: f32 = 8.0;

        let can_store = |axis: usize| match &self.work {
            Work::Reduce(folds) => {
                let mut targets = folds.steps.iter().filter_map(Step::target);
                let is_dense = |stride| stride == 1 || stride == 0 && axis >= self.kept;
                folds.owns_gaps == Some(axis) || targets.all(|target| is_dense(self.operands[target].strides[axis]))
            }
            Work::Map(_) | Work::Custom(_) => self.operands[0].strides[axis] == 1,
        };
        let cost = |axis: usize| {
            let loads: usize = self.strides(axis).filter(|&stride| stride > 1).map(|stride| stride.min(lanes)).sum();
            let (extent, ending) = (self.extents[axis], if axis < self.kept { 0.0 } else { LANE_FOLD / self.terms() });
            (Some(axis), (1.0 + GATHER * loads as f32) * extent.div_ceil(lanes) as f32 / extent as f32 + ending)
        };
        let axes = (0..self.extents.len()).rev().filter(|&axis| self.extents[axis] > 1 && can_store(axis));
        cheapest(axes.map(cost).chain([(None, 1.0)])).unwrap_or((None, 1.0))
    }

    /// The modelled time on one core.
    pub fn cycles(&self, machine: &Machine) -> f32 {
        let lanes = machine.capabilities.lanes;
        let instructions = match &self.work {
            Work::Map(expr) => expr.cost() + self.operands.len(),
            Work::Reduce(folds) => {
                folds.steps.iter().filter(|step| step.is_pass()).map(|step| step.expr().cost() + 2).sum()
            }
            Work::Custom(kernel) => return self.size() * kernel.rows.cycles as f32,
        };
        let moved = self.elements();
        let vectors = self.size() * self.vector_axis(lanes).1;
        (vectors * instructions as f32 * machine.multiply_add(lanes)).max(machine.stream_f32(moved, moved))
    }
}

/// Whether so many elements would miss the last level, which other data and other cores share.
fn crowds_caches(elements: f32, machine: &Machine) -> bool {
    elements * size_of::<f32>() as f32 > machine.caches.last_level as f32 / 2.0
}
