//! Splits each axis of a transposed convolution into phases, each an ordinary convolution with stride 1.
//!
//! Output `o` gets tap `t` from input `(o + before - t * dilation) / stride`, where that divides. So outputs one
//! stride apart use the same taps, which are one *period* apart, and use them in reverse order.

use std::cmp::Reverse;

use crate::operations::conv::geometry::Axis;
use crate::plan::cost::gcd;
use crate::problem::{Error, Result};

/// The limit on the phases of one axis that have taps, which planning visits one by one.
const MAX_PHASES: usize = 1 << 16;
/// The limit on kinds of phase. Only a large stride with an unrelated dilation has more than five an axis.
const MAX_KINDS: usize = 1024;

/// Phases that differ only in where their outputs and taps start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Phases {
    /// The convolution that each is. It has no taps if none reaches these outputs, and may have no outputs.
    pub axis: Axis,
    pub count: usize,
    /// The first phase's first output, and the step to the next phase's.
    pub first_output: usize,
    pub output_step: usize,
    /// Which of the [`Kernels`] they use, and the first phase's number among its members.
    pub kernels: usize,
    pub first_member: usize,
}

/// The phases' kernels that have equally many taps. Member `i` starts at tap `first_tap + i`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kernels {
    pub first_tap: usize,
    pub members: usize,
    pub taps: usize,
}

pub(super) struct Split {
    pub period: usize,
    pub kernels: Vec<Kernels>,
    /// Those with the most outputs first.
    pub phases: Vec<Phases>,
}

pub(super) fn split(axes: &[Axis; 3]) -> Result<[Split; 3]> {
    let splits = [split_axis(&axes[0])?, split_axis(&axes[1])?, split_axis(&axes[2])?];
    check_kinds(splits.iter().map(|split| split.phases.len()).product())?;
    Ok(splits)
}

fn check_kinds(kinds: usize) -> Result<()> {
    match kinds {
        ..=MAX_KINDS => Ok(()),
        _ => Err(Error::TooLarge { what: "the number of unlike phases of the stride", limit: MAX_KINDS as u64 }),
    }
}

fn split_axis(axis: &Axis) -> Result<Split> {
    let Axis { input, output, taps, stride, dilation, before } = *axis;
    let divisor = gcd(stride, dilation);
    let (period, longer) = (stride / divisor, taps % (stride / divisor));
    if period.min(taps) > MAX_PHASES {
        let what = "the lesser of a transposed convolution's stride and kernel";
        return Err(Error::TooLarge { what, limit: MAX_PHASES as u64 });
    }
    let kernels = [(0, longer, taps / period + 1), (longer, period - longer, taps / period)];
    let kernels = kernels.into_iter().filter(|&(_, members, taps)| members > 0 && taps > 0);
    let kernels: Vec<_> = kernels.map(|(first_tap, members, taps)| Kernels { first_tap, members, taps }).collect();
    let outputs_from = |first: usize| output.saturating_sub(first).div_ceil(stride);

    let (mut phases, mut reached): (Vec<Phases>, Vec<usize>) = Default::default();
    for (index, &Kernels { first_tap, members, taps }) in kernels.iter().enumerate() {
        for member in 0..members {
            let reach = ((first_tap + member) * dilation) as isize - before;
            let (first_output, shift) = (reach.rem_euclid(stride as isize) as usize, reach.div_euclid(stride as isize));
            let before = ((taps - 1) * dilation / divisor) as isize + shift;
            let axis = Axis {
                input,
                output: outputs_from(first_output),
                taps,
                stride: 1,
                dilation: if taps > 1 { dilation / divisor } else { 1 },
                before,
            };
            reached.push(first_output);
            match phases.last_mut().filter(|last| last.kernels == index && last.axis == axis) {
                Some(last) => last.count += 1,
                None => phases.push(Phases {
                    axis,
                    count: 1,
                    first_output,
                    output_step: dilation,
                    kernels: index,
                    first_member: member,
                }),
            }
            check_kinds(phases.len())?;
        }
    }

    // The outputs that no tap reaches lie between those phases. Those before `output % stride` have one more.
    reached.sort_unstable();
    let starts = [0].into_iter().chain(reached.iter().map(|first| first + 1));
    for (start, end) in starts.zip(reached.iter().copied().chain([stride])) {
        let cut = (output % stride).clamp(start, end);
        for gap in [start..cut, cut..end].into_iter().filter(|gap| !gap.is_empty() && gap.start < output) {
            let axis = Axis { output: outputs_from(gap.start), taps: 0, ..*axis };
            phases.push(Phases {
                axis,
                count: gap.len(),
                first_output: gap.start,
                output_step: 1,
                kernels: 0,
                first_member: 0,
            });
            check_kinds(phases.len())?;
        }
    }
    phases.sort_by_key(|phases| Reverse(phases.count * phases.axis.output));
    Ok(Split { period, kernels, phases })
}
