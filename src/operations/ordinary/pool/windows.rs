//! Where pooling's windows lie. Outputs whose windows are clipped alike form a box, and each box is a job.

use std::ops::Range;

use kernelsmith_codegen::Expr;

use super::Pool;
use crate::operations::ordinary::job::{Computation, Folds, Home, Job, Operand};
use crate::plan::offset;
use crate::problem::{Element, Error, Result, Tensor, check_extent, check_rank, merge_axes};

const MAX_BOXES: usize = 1 << 16;

/// What an operand of a job is.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// Something laid out like the source.
    Source(Home),
    /// Something laid out like the destination.
    Destination(Home),
    /// Something dense, with the destination's shape.
    Saved(Home),
    /// Each tap's index in its image.
    Positions,
    /// What an average divides by.
    Divisor,
}

pub(super) struct Windows {
    pub source: Tensor,
    pub destination: Tensor,
    pub saved: Tensor,
    axes: Vec<Axis>,
}

struct Axis {
    image: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    runs: Vec<Run>,
}

/// Neighbouring outputs along one axis whose windows are clipped alike.
#[derive(Clone)]
struct Run {
    outputs: Range<usize>,
    /// The taps that are inside the image.
    taps: Range<usize>,
    /// The taps that an average counts.
    counted: usize,
}

impl Axis {
    fn new(pool: &Pool, axis: usize) -> Result<Axis> {
        let [image, kernel, stride, dilation] =
            [&pool.image, &pool.kernel, &pool.strides, &pool.dilations].map(|list| list[axis]);
        for (field, size) in [
            ("an image's extent", image),
            ("a kernel's extent", kernel),
            ("a stride", stride),
            ("a dilation", dilation),
        ] {
            check_extent(field, size)?;
            if size == 0 {
                return Err(Error::Zero { field });
            }
        }
        let (before, after) = pool.padding[axis];
        let span = (kernel - 1) * dilation + 1;
        check_extent("a dilated kernel's extent", span)?;
        if before.max(after) >= span {
            return Err(Error::Invalid { field: "pooling's padding", expected: "shorter than the window" });
        }
        let padded = before + image + after;
        let Some(slack) = (padded + if pool.rounds_up { stride - 1 } else { 0 }).checked_sub(span) else {
            return Err(Error::KernelTooLarge { axis, kernel: span, padded: padded as i64 });
        };
        let outputs = (slack / stride + 1).min((before + image).div_ceil(stride));

        let mut runs = Vec::new();
        let mut output = 0;
        while output < outputs && runs.len() <= MAX_BOXES {
            let taps_before = |position: usize| position.saturating_sub(output * stride).div_ceil(dilation).min(kernel);
            let taps = taps_before(before)..taps_before(before + image);
            let end = if taps.len() == kernel { (before + image - span) / stride + 1 } else { output + 1 };
            let counted = if pool.counts_padding { taps_before(padded) } else { taps.len() };
            runs.push(Run { outputs: output..end, taps, counted });
            output = end;
        }
        Ok(Axis { image, kernel, stride, dilation, before, runs })
    }
}

impl Windows {
    pub fn new(pool: &Pool) -> Result<Windows> {
        let rank = pool.image.len();
        if !(1..=3).contains(&rank) {
            return Err(Error::Invalid { field: "the number of spatial axes", expected: "1, 2 or 3" });
        }
        check_rank("the kernel", pool.kernel.len(), rank)?;
        check_rank("the list of strides", pool.strides.len(), rank)?;
        check_rank("the list of dilations", pool.dilations.len(), rank)?;
        check_rank("the padding", pool.padding.len(), rank)?;
        let axes: Vec<Axis> = (0..rank).map(|axis| Axis::new(pool, axis)).collect::<Result<_>>()?;
        if axes.iter().map(|axis| axis.runs.len()).product::<usize>() > MAX_BOXES {
            let what = "the number of ways in which the image's edges clip the window";
            return Err(Error::TooLarge { what, limit: MAX_BOXES as u64 });
        }
        let planes = [pool.batch, pool.channels];
        let outputs = axes.iter().map(|axis| axis.runs.last().map_or(0, |run| run.outputs.end));
        let shape: Vec<usize> = planes.into_iter().chain(outputs).collect();
        let (source, destination) = pool.layouts.tensors(&[&planes, &pool.image[..]].concat(), &shape)?;
        let saved = Tensor::dense("the workspace", Element::F32, shape, destination.memory_order().into_iter())?;
        Ok(Windows { source, destination, saved, axes })
    }

    /// The jobs that run `folds` on every window. Their axes are batch, channels, the outputs' and then the taps'.
    ///
    /// The first role is a `Source`. If the steps write it, tasks are kept to whole images, where windows overlap.
    pub fn jobs(&self, roles: &[Role], folds: Folds) -> Vec<Job> {
        let kept = 2 + self.axes.len();
        let scatters = folds.steps.iter().any(|step| step.target() == Some(0));
        let owns_gaps = (2..kept).rfind(|&axis| scatters && self.source.steps()[axis] == 1);
        let computation = |is_variable| Computation::from(Folds { is_variable, owns_gaps, ..folds.clone() });
        let inside = computation(false);
        let clipped = computation(true);
        let (planes, strides) = self.strides(roles);

        let boxes = self.axes.iter().fold(vec![Vec::new()], |boxes: Vec<Vec<&Run>>, axis| {
            boxes.iter().flat_map(|runs| axis.runs.iter().map(move |run| [&runs[..], &[run]].concat())).collect()
        });
        let job = |runs: Vec<&Run>| {
            let corner: Vec<usize> = [0, 0].into_iter().chain(runs.iter().map(|run| run.outputs.start)).collect();
            let pixel = runs.iter().zip(&self.axes).map(|(run, axis)| {
                // Without a tap inside, this may lie anywhere, and is not read.
                (run.outputs.start * axis.stride + run.taps.start * axis.dilation).wrapping_sub(axis.before)
            });
            let pixel: Vec<usize> = [0, 0].into_iter().chain(pixel).collect();
            let operand = |(role, strides): (&Role, &Vec<usize>)| {
                let (home, index) = match *role {
                    Role::Source(home) => (home, &pixel),
                    Role::Positions => (Home::Positions, &pixel),
                    Role::Destination(home) | Role::Saved(home) => (home, &corner),
                    Role::Divisor => (Home::Constant(runs.iter().map(|run| run.counted as f32).product()), &corner),
                };
                Operand { offset: offset(index, strides), ..Operand::new(home, self.over_windows(*role, strides)) }
            };
            let operands = roles.iter().zip(&strides).map(operand).collect();
            let extents = runs.iter().map(|run| run.outputs.len()).chain(runs.iter().map(|run| run.taps.len()));
            let is_inside = runs.iter().zip(&self.axes).all(|(run, axis)| run.taps.len() == axis.kernel);
            let computation = if is_inside { inside.clone() } else { clipped.clone() };
            let job = Job::new(planes.into_iter().chain(extents).collect(), kept, operands, computation);
            Job { corner, independent: if scatters { 2 } else { kept }, ..job }
        };
        boxes.into_iter().map(job).collect()
    }

    /// The job that zeroes the first of `roles`, on the same batch and channel axes as their [`jobs`](Self::jobs).
    pub fn clearing(&self, roles: &[Role]) -> Job {
        let (planes, mut strides) = self.strides(roles);
        let mut extents = [&planes, &self.source.shape()[2..]].concat();
        let mut strides = strides.swap_remove(0);
        merge_axes(2..extents.len(), &mut extents, &mut [&mut strides]);
        let rank = extents.len();
        let operand = Operand::new(Home::Output(0), strides);
        Job::new(extents, rank, vec![operand], Computation::Map(Expr::from(0.0)))
    }

    /// The extents of batch and channels, merged if they can be, and each role's strides on those and on space.
    fn strides(&self, roles: &[Role]) -> ([usize; 2], Vec<Vec<usize>>) {
        let pixels_after = |axis: usize| self.axes[axis + 1..].iter().map(|axis| axis.image).product();
        let strides = roles.iter().map(|role| match role {
            Role::Source(_) => self.source.steps(),
            Role::Destination(_) => self.destination.steps(),
            Role::Saved(_) => self.saved.steps(),
            Role::Positions => [0, 0].into_iter().chain((0..self.axes.len()).map(pixels_after)).collect(),
            Role::Divisor => vec![0; 2 + self.axes.len()],
        });
        let (mut strides, mut planes): (Vec<_>, _) = (strides.collect(), [0, 1].map(|axis| self.source.shape()[axis]));
        merge_axes(0..2, &mut planes, &mut strides.iter_mut().map(|strides| &mut strides[..]).collect::<Vec<_>>());
        (planes, strides)
    }

    /// A role's strides on the axes of a job.
    fn over_windows(&self, role: Role, strides: &[usize]) -> Vec<usize> {
        let times = |factor: fn(&Axis) -> usize| {
            self.axes.iter().zip(&strides[2..]).map(move |(axis, stride)| stride.wrapping_mul(factor(axis)))
        };
        let (outputs, taps) = match role {
            Role::Source(_) | Role::Positions => (times(|axis| axis.stride), times(|axis| axis.dilation)),
            _ => (times(|_| 1), times(|_| 0)),
        };
        strides[..2].iter().copied().chain(outputs).chain(taps).collect()
    }
}
