//! What a job moves, and how long it takes.

use super::job::{Computation, Home, Job, Operand};
use crate::plan::cost::constants::PASS_INSTRUCTIONS;
use crate::plan::cost::{Machine, bytes_of};

impl Job {
    pub fn bytes_of(&self, operand: &Operand) -> f32 {
        let moving = self.extents.iter().zip(&operand.strides).filter(|&(_, &stride)| stride != 0);
        bytes_of(operand.element, moving.map(|(&extent, _)| extent as f32).product())
    }

    /// What it reads and writes in memory, unless a result needs a rescue.
    pub fn moved_bytes(&self) -> f32 {
        let is_used = |index: usize| match &self.computation {
            Computation::Reduce(folds) => folds.steps.iter().any(|step| step.uses(index)),
            Computation::Map(_) | Computation::Custom(_) => true,
        };
        let moved =
            (0..).zip(&self.operands).filter(|&(index, operand)| operand.home != Home::Positions && is_used(index));
        moved.map(|(_, operand)| self.bytes_of(operand)).sum()
    }

    /// The modelled time on one core.
    pub fn cycles(&self, machine: &Machine) -> f32 {
        let lanes = machine.capabilities.lanes;
        let instructions = match &self.computation {
            Computation::Map(expr) => expr.cost() + self.operands.len(),
            Computation::Reduce(folds) => folds
                .steps
                .iter()
                .filter(|step| step.is_pass())
                .map(|step| step.expr().cost() + PASS_INSTRUCTIONS)
                .sum(),
            Computation::Custom(kernel) => return self.size() * kernel.rows.cycles as f32,
        };
        let moved = self.moved_bytes();
        let vectors = self.size() * self.vector_axis(lanes).1;
        (vectors * instructions as f32 * machine.multiply_add(lanes)).max(machine.stream(moved, moved))
    }
}
