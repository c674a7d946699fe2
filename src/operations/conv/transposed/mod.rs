//! Transposed convolution, which is also the gradient for a convolution's data: one ordinary convolution a phase.

mod fill;
mod phases;

use self::fill::Fill;
use self::phases::{Phases, Split, split};
use super::check::Checked;
use super::geometry::Axis;
use super::select::{Bands, Selector};
use crate::plan::{
    Call, FilterStrides, Format, Outline, Packing, Program, Tensors, for_each_index, max_workers, unravel,
};
use crate::problem::{Algorithm, Error, Result, Sink};

/// Enough for all workers to finish at about the same time.
const BANDS_PER_WORKER: usize = 8;

/// One program, run once for each of some like phases.
#[derive(Debug)]
struct Part {
    program: Box<dyn Bands>,
    phases: [Phases; 3],
    /// The index of its weights' format, if it has taps.
    format: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Transposed {
    parts: Vec<Part>,
    packing: Packing,
    /// The whole destination, along the depth, the height and the width.
    sink: Sink,
    /// The number of bands that each fit the second-level cache.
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
        let splits = split(&axes)?;
        let (counts, kernel_counts) =
            (splits.each_ref().map(|split| split.phases.len()), splits.each_ref().map(|split| split.kernels.len()));
        let phase_sink = sink.with_axes(|strides| {
            let spatial =
                strides[2..].iter().zip(&checked.axes).map(|(stride, axis)| stride * axis.stride.min(axis.output));
            strides[..2].iter().copied().chain(spatial).collect()
        });

        let mut formats: Vec<Option<Format>> = vec![None; kernel_counts.iter().product()];
        for (format, (packed, _)) in formats.iter_mut().zip(packed.iter().flat_map(|packed| packed.formats.iter())) {
            *format = Some(packed.clone());
        }
        let (mut parts, mut refusal, mut has_winograd) = (Vec::new(), None, false);
        for index in (0..counts.iter().product()).map(|index| unravel(index, counts)) {
            let phases: [Phases; 3] = std::array::from_fn(|axis| splits[axis].phases[index[axis]]);
            let has_taps = phases.iter().all(|phases| phases.axis.taps > 0);
            let format = has_taps.then(|| {
                phases.iter().zip(kernel_counts).fold(0, |index, (phases, count)| index * count + phases.kernels)
            });
            // Phases without outputs are planned only for their format, so that the weights serve any image.
            let has_outputs = phases.iter().all(|phases| phases.axis.output > 0);
            if !has_outputs && format.is_none_or(|format| formats[format].is_some()) {
                continue;
            }
            let planned =
                |&Phases { axis, .. }: &Phases| Axis { output: axis.output.max(1), taps: axis.taps.max(1), ..axis };
            let geometry = checked.geometry(&phases[unused..].iter().map(planned).collect::<Vec<_>>(), &phase_sink);
            let program = match format.map(|format| &mut formats[format]) {
                None => Box::new(Fill::new(geometry, &selector.machine, &mut selector.kernels)) as Box<dyn Bands>,
                Some(format) => {
                    let (program, chosen) = match selector.program(geometry.clone(), algorithm, format.as_ref()) {
                        // Winograd, if it is demanded, is used for the phases that it applies to.
                        Err(error) if algorithm == Algorithm::Winograd && !matches!(error, Error::Choice { .. }) => {
                            refusal.get_or_insert(error);
                            selector.program(geometry, Algorithm::Direct, format.as_ref())?
                        }
                        result => result.inspect(|_| has_winograd = true)?,
                    };
                    *format = Some(chosen);
                    program
                }
            };
            parts.extend(has_outputs.then_some(Part { program, phases, format }));
        }
        if let Some(refusal) = refusal.filter(|_| !has_winograd) {
            return Err(refusal);
        }

        let (packing, sources) = packing(formats.into_iter().flatten(), &splits, &axes, &checked.filter_strides);
        let sink = sink.with_axes(|strides| [&[0; 3][..unused], &strides[2..]].concat());
        let bytes = (checked.source.len() + checked.destination.len()) * size_of::<f32>();
        let cached_bands = bytes.div_ceil(selector.machine.caches.l2 / 2);
        Ok((Transposed { parts, packing: packing.clone(), sink, cached_bands }, packing, sources))
    }

    /// The number of bands, if all phases take each band in turn. They share its inputs and its outputs' cache lines,
    /// which then come from memory once. Otherwise the phases run one after another.
    fn bands(&self, workers: usize) -> Option<usize> {
        let (most, phases) = (self.parts.first()?.program.bands(), self.parts.iter().map(Part::count).sum::<usize>());
        let wanted = self.cached_bands.max(if workers > 1 { BANDS_PER_WORKER * workers } else { 1 });
        let is_level = most >= 4 * workers || most.is_multiple_of(workers);
        (phases > 1 && is_level).then(|| wanted.min(most))
    }

    /// The tensors as one phase of `part` sees them.
    fn tensors(&self, call: &Call, part: &Part, phase: [usize; 3]) -> Tensors {
        let first_output =
            [0, 1, 2].map(|axis| part.phases[axis].first_output + phase[axis] * part.phases[axis].output_step);
        let member = [0, 1, 2].map(|axis| part.phases[axis].first_member + phase[axis]);
        let weights = call.weights().plus(part.format.map_or(0, |format| self.packing.start(format, member)));
        Tensors {
            extent: 0,
            extents: None,
            inputs: [call.input(), weights].into_iter().collect(),
            sink: call.sink_at(&self.sink, &first_output).collect(),
        }
    }
}

/// Lays out one format for each combination of the axes' kernels, and finds each one's taps in the `whole` filter.
fn packing(
    formats: impl Iterator<Item = Format>,
    splits: &[Split; 3],
    axes: &[Axis; 3],
    whole: &FilterStrides,
) -> (Packing, Vec<FilterStrides>) {
    let periods = splits.each_ref().map(|split| split.period);
    let (mut packed, mut sources) = (Vec::new(), Vec::new());
    for (index, format) in formats.enumerate() {
        let index = unravel(index, splits.each_ref().map(|split| split.kernels.len()));
        let kernels = [0, 1, 2].map(|axis| splits[axis].kernels[index[axis]]);
        packed.push((format, kernels.map(|kernels| kernels.members)));
        sources.push(FilterStrides {
            start: (0..3).map(|axis| kernels[axis].first_tap * whole.taps[axis]).sum(),
            copies: whole.taps,
            taps: [0, 1, 2].map(|axis| whole.taps[axis] * periods[axis].min(axes[axis].taps)),
            is_reversed: true,
            ..whole.clone()
        });
    }
    (Packing { formats: packed.into(), periods: Some(periods) }, sources)
}

/// `total` times `numerator` over `denominator`, rounded down.
fn fraction(total: usize, numerator: usize, denominator: usize) -> usize {
    (total as u128 * numerator as u128 / denominator as u128) as usize
}

impl Part {
    fn counts(&self) -> [usize; 3] {
        self.phases.map(|phases| phases.count)
    }

    fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// Whether each worker takes whole phases, instead of all sharing each.
    fn is_shared_out(&self, workers: usize) -> bool {
        self.count() >= 4 * workers || max_workers(self.program.cycles()) < workers.min(self.count())
    }

    /// The most workers that then have a phase at once.
    fn most_shared_out(&self) -> usize {
        if self.is_shared_out(self.count()) { self.count() } else { self.count() / 4 }
    }
}

impl Program for Transposed {
    fn slot_bytes(&self) -> usize {
        // The same scratch serves for packing.
        self.parts.iter().map(|part| part.program.slot_bytes()).fold(self.packing.work_bytes(), usize::max)
    }

    fn scratch_bytes(&self, workers: usize) -> usize {
        // Workers need a whole slot each only while they take bands or phases on their own.
        let phases = self.parts.iter().map(Part::most_shared_out);
        let alone = phases.chain(self.parts.first().map(|part| part.program.bands())).max().unwrap_or(1);
        let together = self.parts.iter().map(|part| part.program.scratch_bytes(workers));
        together.fold(self.slot_bytes().saturating_mul(workers.min(alone)), usize::max)
    }

    fn cycles(&self) -> f32 {
        self.parts.iter().map(|part| part.count() as f32 * part.program.cycles()).sum()
    }

    fn heap_bytes(&self) -> usize {
        self.parts.iter().map(|part| size_of::<Part>() + 1024 + part.program.heap_bytes()).sum()
    }

    fn outline(&self, workers: usize) -> Outline {
        let phases: usize = self.parts.iter().map(Part::count).sum();
        let mut whole = Outline::of_units(Algorithm::Direct, vec![("phases", phases.to_string())], 0, workers, 0.0);
        for part in &self.parts {
            let (inner_workers, rounds) = if self.bands(workers).is_none() && part.is_shared_out(workers) {
                (1, part.count().div_ceil(workers))
            } else {
                (workers, part.count())
            };
            whole.append(part.program.outline(inner_workers), part.count(), rounds);
        }
        whole
    }

    unsafe fn run(&self, call: &Call) {
        if let Some(bands) = self.bands(call.workers) {
            return call.for_each_range(bands, |slot, range| {
                for_each_index([range, 0..self.parts.len()], |[band, part]| {
                    let (part, call) = (&self.parts[part], call.alone(slot));
                    let [start, end] = [band, band + 1].map(|band| fraction(part.program.bands(), band, bands));
                    for_each_index(part.counts().map(|count| 0..if start < end { count } else { 0 }), |phase| {
                        // SAFETY: the program was planned for this phase, and no other task has these bands of it.
                        unsafe { part.program.run_bands(&call.on(&self.tensors(&call, part, phase)), start..end) }
                    });
                });
            });
        }
        for part in &self.parts {
            // SAFETY: the program was planned for these phases, which have disjoint outputs, and the scratch suits all.
            let run = |call: Call, phase| unsafe { part.program.run(&call.on(&self.tensors(&call, part, phase))) };
            if part.is_shared_out(call.workers) {
                call.for_each_task(part.count(), |slot, phase| run(call.alone(slot), unravel(phase, part.counts())));
            } else {
                let call = call.divided_for(&*part.program);
                for_each_index(part.counts().map(|count| 0..count), |phase| run(call, phase));
            }
        }
    }
}
