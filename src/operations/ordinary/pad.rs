//! Padding: a copy of the middle, and one job for each piece of the border.

use std::hash::Hash;
use std::mem::discriminant;

use kernelsmith_codegen::Expr;
use serde::{Deserialize, Serialize};

use super::job::{Computation, Home, Job, Operand};
use super::plan::{Lowered, operation};
use super::{Layouts, layouts};
use crate::plan::Key;
use crate::problem::{Error, Exact, Result, check_rank, compared_by_identity, merge_axes};

/// Where the border is made from the input, each padded axis triples its pieces.
const MAX_COPIED_AXES: usize = 4;

/// What the border of a [`Pad`] holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PadMode {
    /// This number.
    Constant(f32),
    /// The mirror image of the input, without its edge. The padding must be shorter than the axis.
    Reflect,
    /// The nearest element of the input.
    Replicate,
}

/// The descriptor of padding.
///
/// Both tensors are row-major unless a layout is given. Nothing is checked until [`plan`](Pad::plan).
///
/// ```
/// use kernelsmith::{Pad, PadMode};
///
/// let pad = Pad::new(&[3], &[(2, 1)]).mode(PadMode::Reflect);
/// assert_eq!(pad.run(&[&[1.0, 2.0, 3.0]])?, [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Pad {
    shape: Vec<usize>,
    padding: Vec<(usize, usize)>,
    mode: PadMode,
    layouts: Layouts,
}

operation!(Pad => f32);
impl Key for Pad {}
layouts!(Pad, layouts);

impl Pad {
    /// Puts zeros before and after each of at most eight axes, as many as `padding` says.
    pub fn new(shape: &[usize], padding: &[(usize, usize)]) -> Pad {
        let shape = shape.to_vec();
        let padding = padding.to_vec();
        Pad { shape, padding, mode: PadMode::Constant(0.0), layouts: Layouts::ROW_MAJOR }
    }

    /// What the border holds. Unless it is a constant, at most four axes may be padded.
    pub fn mode(self, mode: PadMode) -> Pad {
        Pad { mode, ..self }
    }

    fn check(&self) -> Result<()> {
        check_rank("the padding", self.padding.len(), self.shape.len())?;
        let padded = || self.shape.iter().zip(&self.padding).filter(|(_, padding)| **padding != (0, 0));
        match self.mode {
            PadMode::Constant(_) => Ok(()),
            _ if padded().count() > MAX_COPIED_AXES => {
                Err(Error::TooLarge { what: "the number of padded axes", limit: MAX_COPIED_AXES as u64 })
            }
            PadMode::Reflect if padded().any(|(extent, (before, after))| before.max(after) >= extent) => {
                Err(Error::Invalid { field: "reflected padding", expected: "shorter than its axis" })
            }
            _ if padded().any(|(&extent, _)| extent == 0) => {
                Err(Error::Zero { field: "the extent of a replicated axis" })
            }
            _ => Ok(()),
        }
    }

    fn lower(&self) -> Result<Lowered> {
        self.check()?;
        let padded = |(extent, (before, after)): (&usize, &(usize, usize))| {
            extent.saturating_add(*before).saturating_add(*after)
        };
        let shape: Vec<usize> = self.shape.iter().zip(&self.padding).map(padded).collect();
        let (input, output) = self.layouts.tensors(&self.shape, &shape)?;

        let mut extents = self.shape.clone();
        let mut to = output.steps();
        let mut from = input.steps();
        let is_plain = |axis: &usize| self.padding[*axis] == (0, 0);
        merge_axes(output.memory_order().into_iter().filter(is_plain), &mut extents, &mut [&mut to, &mut from]);
        let operands = vec![Operand::new(Home::Output(0), to), Operand::new(Home::Input(0), from)];
        let middle = Job::new(extents, shape.len(), operands, Computation::Map(Expr::input(0)));

        // Pad one axis at a time, from the innermost, so that the longest pieces of a constant border are contiguous.
        let mut jobs = vec![Job { corner: vec![0; shape.len()], ..middle }];
        let mut whole = jobs[0].clone();
        for axis in output.memory_order().into_iter().rev().filter(|axis| !is_plain(axis)) {
            let extent = self.shape[axis];
            let (before, after) = self.padding[axis];
            let beside = if let PadMode::Constant(_) = self.mode { std::slice::from_ref(&whole) } else { &jobs };
            let sides = [(0, before), (before + extent, after)];
            let border = beside.iter().flat_map(|job| sides.map(|side| self.border(job.clone(), axis, side)));
            let border: Vec<Job> = border.collect();
            jobs = jobs.into_iter().map(|job| placed(job, axis, (before, extent))).chain(border).collect();
            whole.extents[axis] = shape[axis];
        }
        jobs.retain(|job| !job.extents.contains(&0));
        Ok(Lowered { inputs: vec![input], output, stages: vec![jobs], allows_in_place: false })
    }

    /// The job that fills `length` elements of `axis` from `start`, beside the box of `job`.
    fn border(&self, mut job: Job, axis: usize, (start, length): (usize, usize)) -> Job {
        let edge = if start == 0 { 0 } else { self.shape[axis].wrapping_sub(1) };
        let (first, direction) = match self.mode {
            PadMode::Constant(value) => {
                job.operands.truncate(1);
                return placed(Job { computation: Computation::Map(value.into()), ..job }, axis, (start, length));
            }
            PadMode::Reflect => (if start == 0 { length } else { edge.wrapping_sub(1) }, -1),
            PadMode::Replicate => (edge, 0_isize),
        };
        let Operand { offset, strides, .. } = &mut job.operands[1];
        *offset = offset.wrapping_add(first.wrapping_mul(strides[axis]));
        strides[axis] = strides[axis].wrapping_mul(direction as usize);
        placed(job, axis, (start, length))
    }
}

/// `job`, writing `length` elements of the output's `axis` from `start`.
fn placed(mut job: Job, axis: usize, (start, length): (usize, usize)) -> Job {
    (job.corner[axis], job.extents[axis]) = (start, length);
    job.operands[0].offset += start * job.operands[0].strides[axis];
    job
}

impl PadMode {
    /// The mode with its float as bits, so that a descriptor can be a cache key.
    fn identity(self) -> impl Eq + Hash {
        (discriminant(&self), if let PadMode::Constant(value) = self { Some(Exact::new(value)) } else { None })
    }
}

compared_by_identity!(PadMode);
