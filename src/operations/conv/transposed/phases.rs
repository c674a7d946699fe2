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

/// Phases of one axis that differ only in where their outputs and taps start.
#[derive(Clone, Copy, Debug)]
pub(super) struct PhaseKind {
    /// The convolution that each is. It has no taps if none reaches these outputs, and may have no outputs.
    pub axis: Axis,
    pub count: usize,
    /// The first phase's first output, and the step to the next phase's.
    pub first_output: usize,
    pub output_step: usize,
    /// The index of their [`FilterSet`], and the first phase's number among its members.
    pub set: usize,
    pub first_member: usize,
}

/// The phases' filters that have equally many taps. Member `i` starts at tap `first_tap + i` of the whole filter.
#[derive(Clone, Copy, Debug)]
pub(super) struct FilterSet {
    pub first_tap: usize,
    pub members: usize,
    pub taps: usize,
}

/// All phases of one axis.
pub(super) struct AxisPhases {
    pub period: usize,
    pub sets: Vec<FilterSet>,
    /// Those with the most outputs first.
    pub kinds: Vec<PhaseKind>,
}

pub(super) fn split(axes: &[Axis; 3]) -> Result<[AxisPhases; 3]> {
    let phases = [split_axis(&axes[0])?, split_axis(&axes[1])?, split_axis(&axes[2])?];
    check_kinds(phases.iter().map(|phases| phases.kinds.len()).product())?;
    Ok(phases)
}

fn check_kinds(kinds: usize) -> Result<()> {
    match kinds {
        ..=MAX_KINDS => Ok(()),
        _ => Err(Error::TooLarge { what: "the number of unlike phases of the stride", limit: MAX_KINDS as u64 }),
    }
}

fn split_axis(whole: &Axis) -> Result<AxisPhases> {
    let Axis { input, output, taps, stride, dilation, .. } = *whole;
    let divisor = gcd(stride, dilation);
    let period = stride / divisor;
    if period.min(taps) > MAX_PHASES {
        let what = "the lesser of a transposed convolution's stride and kernel";
        return Err(Error::TooLarge { what, limit: MAX_PHASES as u64 });
    }
    let longer = FilterSet { first_tap: 0, members: taps % period, taps: taps / period + 1 };
    let shorter = FilterSet { first_tap: longer.members, members: period - longer.members, taps: taps / period };
    let sets: Vec<_> = [longer, shorter].into_iter().filter(|set| set.members > 0 && set.taps > 0).collect();
    let outputs_from = |first: usize| output.saturating_sub(first).div_ceil(stride);

    let mut kinds = Vec::<PhaseKind>::new();
    let mut reached = Vec::new();
    for (set, &FilterSet { first_tap, members, taps }) in sets.iter().enumerate() {
        for member in 0..members {
            // The output that this phase's first tap gives input 0 to.
            let reach = ((first_tap + member) * dilation) as isize - whole.before;
            let first_output = reach.rem_euclid(stride as isize) as usize;
            let spacing = if taps > 1 { dilation / divisor } else { 1 };
            let before = ((taps - 1) * spacing) as isize + reach.div_euclid(stride as isize);
            let axis = Axis { input, output: outputs_from(first_output), taps, stride: 1, dilation: spacing, before };
            reached.push(first_output);
            let kind = PhaseKind { axis, count: 1, first_output, output_step: dilation, set, first_member: member };
            match kinds.last_mut() {
                Some(last) if last.set == set && last.axis == axis => last.count += 1,
                _ => kinds.push(kind),
            }
            check_kinds(kinds.len())?;
        }
    }

    // The outputs that no tap reaches lie between those phases. Those before `output % stride` have one more.
    reached.sort_unstable();
    let starts = [0].into_iter().chain(reached.iter().map(|first| first + 1));
    for (start, end) in starts.zip(reached.iter().copied().chain([stride])) {
        let cut = (output % stride).clamp(start, end);
        for gap in [start..cut, cut..end].into_iter().filter(|gap| !gap.is_empty() && gap.start < output) {
            let first_output = gap.start;
            let axis = Axis { output: outputs_from(first_output), taps: 0, ..*whole };
            kinds.push(PhaseKind { axis, count: gap.len(), first_output, output_step: 1, set: 0, first_member: 0 });
            check_kinds(kinds.len())?;
        }
    }
    kinds.sort_by_key(|kind| Reverse(kind.count * kind.axis.output));
    Ok(AxisPhases { period, sets, kinds })
}
