//! Transposed convolution, which is also the gradient for a convolution's data: one ordinary convolution a phase.

mod fill;
mod phases;

use self::fill::Fill;
use self::phases::{AxisPhases, PhaseKind, split};
use super::check::Checked;
use super::geometry::Axis;
use super::select::{Bands, Selector};
use crate::plan::{
    Call, FilterStrides, Format, Outline, Packing, Program, Tensors, for_each_index, max_workers, unravel,
};
use crate::problem::{Algorithm, Error, Result, Sink, Tensor};

/// Enough for all workers to finish at about the same time.
const BANDS_PER_WORKER: usize = 8;
/// With this many tasks each, it does not matter that some workers have one more than others.
const LEVEL_TASKS_PER_WORKER: usize = 4;
/// About what a phase's program keeps in its boxes and small tables.
const PROGRAM_BYTES: usize = 1024;

/// One program, run once for each of some like phases.
#[derive(Debug)]
struct PhaseGroup {
    program: Box<dyn Bands>,
    kinds: [PhaseKind; 3],
    /// The index of its weights' format, if it has taps.
    format: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Transposed {
    groups: Vec<PhaseGroup>,
    packing: Packing,
    /// The whole destination, along the depth, the height and the width.
    sink: Sink,
    /// The number of bands that each fit half the second-level cache.
    cached_bands: usize,
}

impl Transposed {
    /// Also returns how the weights are packed, and from where. `packed` is a packing to follow.
    pub fn new(
        checked: &Checked,
        sink: &Sink,
        algorithm: Algorithm,
        packed: Option<&Packing>,
        selector: &mut Selector,
    ) -> Result<(Transposed, Packing, Vec<FilterStrides>)> {
        let unused = 3 - checked.axes.len();
        let axes: [Axis; 3] =
            std::array::from_fn(|axis| axis.checked_sub(unused).map_or(Axis::pointwise(1), |axis| checked.axes[axis]));
        let phases = split(&axes)?;
        let kind_counts = phases.each_ref().map(|phases| phases.kinds.len());
        let set_counts = phases.each_ref().map(|phases| phases.sets.len());
        let phase_sink = sink.with_axes(|strides| {
            let spatial =
                strides[2..].iter().zip(&checked.axes).map(|(stride, axis)| stride * axis.stride.min(axis.output));
            strides[..2].iter().copied().chain(spatial).collect()
        });

        let given_format = |index: usize| Some(packed?.formats.get(index)?.0.clone());
        let mut formats: Vec<Option<Format>> = (0..set_counts.iter().product()).map(given_format).collect();
        let mut groups = Vec::new();
        // Winograd, if it is demanded, is used for the phases that it applies to. That must be at least one.
        let mut refusal = None;
        let mut is_demand_met = false;
        for index in (0..kind_counts.iter().product()).map(|index| unravel(index, kind_counts)) {
            let kinds: [PhaseKind; 3] = std::array::from_fn(|axis| phases[axis].kinds[index[axis]]);
            let has_taps = kinds.iter().all(|kind| kind.axis.taps > 0);
            let format = has_taps.then(|| (0..3).fold(0, |index, axis| index * set_counts[axis] + kinds[axis].set));
            // Phases without outputs are planned only for their format, so that the weights serve any image.
            let has_outputs = kinds.iter().all(|kind| kind.axis.output > 0);
            if !has_outputs && format.is_none_or(|format| formats[format].is_some()) {
                continue;
            }
            let planned =
                kinds.map(|PhaseKind { axis, .. }| Axis { output: axis.output.max(1), taps: axis.taps.max(1), ..axis });
            let geometry = checked.geometry(&planned[unused..], &phase_sink);
            let program = match format.map(|format| &mut formats[format]) {
                None => Box::new(Fill::new(geometry, &selector.machine, &mut selector.kernels)) as Box<dyn Bands>,
                Some(format) => {
                    let (program, chosen) = match selector.program(geometry.clone(), algorithm, format.as_ref()) {
                        Err(error) if algorithm == Algorithm::Winograd && !matches!(error, Error::Choice { .. }) => {
                            refusal.get_or_insert(error);
                            selector.program(geometry, Algorithm::Direct, format.as_ref())?
                        }
                        result => result.inspect(|_| is_demand_met = true)?,
                    };
                    *format = Some(chosen);
                    program
                }
            };
            groups.extend(has_outputs.then_some(PhaseGroup { program, kinds, format }));
        }
        if let Some(refusal) = refusal.filter(|_| !is_demand_met) {
            return Err(refusal);
        }

        let (packing, sources) = packing(formats.into_iter().flatten(), &phases, &axes, &checked.filter_strides);
        let sink = sink.with_axes(|strides| [&[0; 3][..unused], &strides[2..]].concat());
        let bytes = |image: &Tensor| image.len() * image.element().bytes();
        let cached_bands =
            (bytes(&checked.source) + bytes(&checked.destination)).div_ceil(selector.machine.caches.l2 / 2);
        Ok((Transposed { groups, packing: packing.clone(), sink, cached_bands }, packing, sources))
    }

    fn phases(&self) -> usize {
        self.groups.iter().map(PhaseGroup::count).sum()
    }

    /// The most bands that the image can be cut into, by the largest group's.
    fn most_bands(&self) -> usize {
        self.groups.first().map_or(1, |group| group.program.bands())
    }

    /// The number of bands, if all phases take each band in turn. They share its inputs and its outputs' cache lines,
    /// which then come from memory once. Otherwise the phases run one after another.
    fn bands(&self, workers: usize) -> Option<usize> {
        let most = self.most_bands();
        let wanted = self.cached_bands.max(if workers > 1 { BANDS_PER_WORKER * workers } else { 1 });
        let is_level = most >= LEVEL_TASKS_PER_WORKER * workers || most.is_multiple_of(workers);
        (self.phases() > 1 && is_level).then(|| wanted.min(most))
    }

    /// The tensors as one phase of `group` sees them.
    fn tensors(&self, call: &Call, group: &PhaseGroup, phase: [usize; 3]) -> Tensors {
        let kinds = &group.kinds;
        let first_output = [0, 1, 2].map(|axis| kinds[axis].first_output + phase[axis] * kinds[axis].output_step);
        let member = [0, 1, 2].map(|axis| kinds[axis].first_member + phase[axis]);
        let weights = call.weights().plus(group.format.map_or(0, |format| self.packing.start(format, member)));
        let sink = call.sink_at(&self.sink, &first_output).collect();
        Tensors { inputs: [call.input(), weights].into_iter().collect(), sink, ..*call.tensors }
    }
}

/// Lays out one format for each combination of the axes' filter sets, and finds each one's taps in the `whole` filter.
fn packing(
    formats: impl Iterator<Item = Format>,
    phases: &[AxisPhases; 3],
    axes: &[Axis; 3],
    whole: &FilterStrides,
) -> (Packing, Vec<FilterStrides>) {
    let periods = phases.each_ref().map(|phases| phases.period);
    let laid_out = formats.enumerate().map(|(index, format)| {
        let index = unravel(index, phases.each_ref().map(|phases| phases.sets.len()));
        let sets = [0, 1, 2].map(|axis| phases[axis].sets[index[axis]]);
        let source = FilterStrides {
            start: (0..3).map(|axis| sets[axis].first_tap * whole.taps[axis]).sum(),
            copies: whole.taps,
            taps: [0, 1, 2].map(|axis| whole.taps[axis] * periods[axis].min(axes[axis].taps)),
            is_reversed: true,
            ..whole.clone()
        };
        ((format, sets.map(|set| set.members)), source)
    });
    let (formats, sources): (Vec<_>, _) = laid_out.unzip();
    (Packing { formats: formats.into(), periods: Some(periods) }, sources)
}

/// `total` times `numerator` over `denominator`, rounded down.
fn fraction(total: usize, numerator: usize, denominator: usize) -> usize {
    (total as u128 * numerator as u128 / denominator as u128) as usize
}

impl PhaseGroup {
    fn counts(&self) -> [usize; 3] {
        self.kinds.map(|kind| kind.count)
    }

    fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// Whether each worker takes whole phases, instead of all sharing each: if there are enough to stay level, or if one
    /// phase is too short for all.
    fn is_shared_out(&self, workers: usize) -> bool {
        let count = self.count();
        count >= LEVEL_TASKS_PER_WORKER * workers || max_workers(self.program.cycles()) < workers.min(count)
    }

    /// The most workers that then have a phase at once.
    fn most_alone(&self) -> usize {
        let count = self.count();
        if self.is_shared_out(count) { count } else { count / LEVEL_TASKS_PER_WORKER }
    }
}

impl Program for Transposed {
    fn slot_bytes(&self) -> usize {
        // The same scratch serves for packing.
        self.groups.iter().map(|group| group.program.slot_bytes()).fold(self.packing.work_bytes(), usize::max)
    }

    fn scratch_bytes(&self, workers: usize) -> usize {
        // Workers need a whole slot each only while they take bands or phases on their own.
        let alone = self.groups.iter().map(PhaseGroup::most_alone).fold(self.most_bands(), usize::max);
        let together = self.groups.iter().map(|group| group.program.scratch_bytes(workers));
        together.fold(self.slot_bytes().saturating_mul(workers.min(alone)), usize::max)
    }

    fn cycles(&self) -> f32 {
        self.groups.iter().map(|group| group.count() as f32 * group.program.cycles()).sum()
    }

    fn heap_bytes(&self) -> usize {
        self.groups.iter().map(|group| size_of::<PhaseGroup>() + PROGRAM_BYTES + group.program.heap_bytes()).sum()
    }

    fn outline(&self, workers: usize) -> Outline {
        let choices = vec![("phases", self.phases().to_string())];
        let mut whole = Outline::of_units(Algorithm::Direct, choices, 0, workers, 0.0);
        for group in &self.groups {
            if self.bands(workers).is_none() && group.is_shared_out(workers) {
                whole.append(group.program.outline(1), group.count(), group.count().div_ceil(workers));
            } else {
                whole.append(group.program.outline(workers), group.count(), group.count());
            }
        }
        whole
    }

    unsafe fn run(&self, call: &Call) {
        if let Some(bands) = self.bands(call.workers) {
            return call.for_each_range(bands, |slot, range| {
                let call = call.alone(slot);
                for_each_index([range, 0..self.groups.len()], |[band, group]| {
                    let group = &self.groups[group];
                    // Each group has its own number of bands, of which this is the same part.
                    let [start, end] = [band, band + 1].map(|band| fraction(group.program.bands(), band, bands));
                    for_each_index(group.counts().map(|count| 0..if start < end { count } else { 0 }), |phase| {
                        // SAFETY: the program was planned for this phase, and no other task has these bands of it.
                        unsafe { group.program.run_bands(&call.on(&self.tensors(&call, group, phase)), start..end) }
                    });
                });
            });
        }
        for group in &self.groups {
            // SAFETY: the program was planned for these phases, which have disjoint outputs, and the scratch suits all.
            let run = |call: Call, phase| unsafe { group.program.run(&call.on(&self.tensors(&call, group, phase))) };
            if group.is_shared_out(call.workers) {
                call.for_each_task(group.count(), |slot, phase| run(call.alone(slot), unravel(phase, group.counts())));
            } else {
                let call = call.divided_for(&*group.program);
                for_each_index(group.counts().map(|count| 0..count), |phase| run(call, phase));
            }
        }
    }
}
