//! The order in which a reduction visits its elements, and how far ahead it prefetches them.

use std::cmp::Reverse;

use kernelsmith_isa::MAX_LANES;

use super::{Reduce, Step, UNROLL};
use crate::generators::nest::{LOOKAHEAD, Level};

/// A reduced axis up to this long is unrolled.
const SHORT_AXIS: usize = 3;
/// A sum adds about this many terms, then this many of those sums, and so on. Its error grows with the logarithm,
/// and loops this short have their ends predicted.
const SUM_BLOCK: usize = 16;
/// What is prefetched up to this many elements ahead is still in the second-level cache when its turn comes.
const MAX_LOOKAHEAD: usize = 64 << 10;

impl Reduce {
    /// The axes by falling stride in the first tensor. One that vectors run along comes last.
    fn in_memory_order(&self, axes: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut axes: Vec<usize> = axes.collect();
        axes.sort_by_key(|&axis| (Some(axis) == self.along(), Reverse(self.tensors[0][axis])));
        axes
    }

    /// The loops over the kept axes, from the outermost.
    pub(super) fn kept_loops(&self, lanes: usize) -> Vec<Level> {
        let step = |axis| match Some(axis) {
            axis if axis == self.across() => UNROLL * lanes,
            axis if axis == self.row_axis => UNROLL,
            _ => 1,
        };
        self.in_memory_order(0..self.kept).into_iter().map(|axis| Level::looped(axis, step(axis))).collect()
    }

    /// The step of the innermost loop over a reduced axis, and the terms that one such step adds to each total.
    fn reduced_step(&self, axis: usize, lanes: usize) -> (usize, usize) {
        match self.row_axis {
            _ if Some(axis) != self.along() => (1, 1),
            None => (UNROLL * lanes, 1),
            Some(_) if self.extents[axis].is_some_and(|extent| extent <= UNROLL * lanes) => (UNROLL * lanes, UNROLL),
            Some(_) => (MAX_LANES, MAX_LANES / lanes),
        }
    }

    /// The loops over the reduced axes, from the outermost, in groups that each have totals of their own.
    pub(super) fn reduced_loops(&self, lanes: usize, is_blocked: bool) -> Vec<Vec<Level>> {
        let mut groups = Vec::new();
        let mut group = Vec::new();
        // The terms that the loops of `group` add to one total, and the copies of the body that unrolling has made.
        let mut terms = 1;
        let mut unrolled = 1;
        for axis in self.in_memory_order(self.kept..self.extents.len()).into_iter().rev() {
            let extent = self.extents[axis].unwrap_or(1);
            let (mut step, mut terms_per_step) = self.reduced_step(axis, lanes);
            let unrolls = step == 1 && extent <= SHORT_AXIS && unrolled <= SHORT_AXIS;
            unrolled *= if unrolls { extent } else { SHORT_AXIS + 1 };
            loop {
                let added = extent.div_ceil(step) * terms_per_step;
                if is_blocked && terms >= SUM_BLOCK / 4 && terms * added > 2 * SUM_BLOCK {
                    groups.insert(0, std::mem::take(&mut group));
                    terms = 1;
                }
                group.insert(0, Level { unrolls, ..Level::looped(axis, step) });
                if !is_blocked || added <= 2 * SUM_BLOCK {
                    terms *= added;
                    break;
                }
                (terms, step, terms_per_step) = (terms * SUM_BLOCK, step * SUM_BLOCK / terms_per_step, 1);
            }
        }
        groups.insert(0, group);
        groups
    }

    /// How many elements ahead `step` prefetches a tensor, if it does.
    pub(super) fn lookahead(&self, step: &Step, tensor: usize, lanes: usize) -> Option<usize> {
        let strides = &self.tensors[tensor];
        let is_stream = strides[self.vector_axis?] == 1
            && strides.iter().zip(&self.extents).all(|(&stride, &extent)| stride != 0 || extent == Some(1));
        if !self.is_far || !is_stream || self.positions == Some(tensor) || !step.is_pass() || !step.uses(tensor) {
            return None;
        }
        let inner = *self.in_memory_order(self.kept..strides.len()).last()?;
        let length = self.extents[inner]?;
        if self.along().is_some() {
            // A costly pass leaves the hardware time to fetch the next row.
            return (!self.steps.iter().any(Step::is_costly)).then_some(LOOKAHEAD);
        }
        let moving = (0..self.kept).filter(|&axis| self.extents[axis] != Some(1));
        let next_sweep = moving.map(|axis| strides[axis]).filter(|&stride| stride > strides[inner]).min();
        match (length, next_sweep) {
            // The same columns of the rows that come next.
            (_, Some(distance @ LOOKAHEAD..=MAX_LOOKAHEAD)) => Some(distance),
            // Each of a few rows is a stream.
            (..16, _) => Some(LOOKAHEAD),
            // The next columns of these rows, if they will still be in the cache then, or else some rows on.
            (..=256, _) => Some(UNROLL * lanes),
            _ => Some(strides[inner].wrapping_mul(8).max(LOOKAHEAD)),
        }
    }
}
