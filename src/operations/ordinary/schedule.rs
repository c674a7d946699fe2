//! Runs jobs, stage by stage.
//!
//! All jobs of a stage are split along one axis. A task takes a range of it, a cache's worth at a time, through each
//! job in turn. No result depends on where the ranges are cut.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_isa::Cpu;

use super::MAX_RANK;
use super::job::{Home, Job, Operand};
use super::kernels::Kernels;
use super::split::Split;
use crate::plan::cost::Machine;
use crate::plan::{Address, Call, KernelId, KernelList, Outline, Program, RawAddress, ScratchLayout, max_workers};
use crate::problem::{Algorithm, Element};

#[derive(Debug)]
pub(super) struct Schedule {
    stages: Vec<Stage>,
    scratch_bytes: usize,
}

#[derive(Debug)]
struct Stage {
    jobs: Vec<(Job, KernelId)>,
    /// `None` where the work is not worth a second thread.
    split: Option<Split>,
    cycles: f32,
}

impl Schedule {
    pub fn new(stages: Vec<Vec<Job>>, cpu: &Cpu) -> (Schedule, KernelList) {
        let machine = Machine::new(cpu);
        let mut kernels = Kernels::default();
        let mut scratch = ScratchLayout::default();
        let reach = |job: &Job, operand: &Operand| -> usize {
            let last: usize =
                job.extents.iter().zip(&operand.strides).map(|(extent, stride)| (extent - 1) * stride).sum();
            operand.offset + last + 1
        };
        let reaches = stages.iter().flatten().flat_map(|job| {
            job.operands.iter().filter(|operand| operand.home == Home::Scratch).map(move |operand| reach(job, operand))
        });
        scratch.reserve(Element::F32, reaches.max().unwrap_or(0));

        let stage = |jobs: Vec<Job>| {
            let cycles = jobs.iter().map(|job| job.cycles(&machine)).sum();
            let split = Split::choose(&jobs, &machine).filter(|_| max_workers(cycles) > 1);
            let jobs = jobs.into_iter().map(|job| (kernels.add(&job, split, &machine), job));
            Stage { jobs: jobs.map(|(kernel, job)| (job, kernel)).collect(), split, cycles }
        };
        (Schedule { stages: stages.into_iter().map(stage).collect(), scratch_bytes: scratch.bytes() }, kernels.list)
    }
}

impl Stage {
    /// Runs each job on its part of `range` along `axis`, or else whole.
    ///
    /// # Safety
    /// As for [`Program::run`], and no other worker has any of the range.
    unsafe fn run(&self, call: &Call, part: Option<(usize, Range<usize>)>) {
        for (job, kernel) in &self.jobs {
            let mut extents: ArrayVec<usize, { MAX_RANK + 2 }> = job.extents.iter().copied().collect();
            // The elements of `axis` that come before the range.
            let mut skipped = None;
            if let Some((axis, range)) = &part {
                let first = job.start(*axis);
                let shared = range.start.max(first)..range.end.min(first + job.extents[*axis]);
                if shared.is_empty() {
                    continue;
                }
                extents[*axis] = shared.len();
                skipped = Some((*axis, shared.start - first));
            }
            let address = |operand: &Operand| {
                let home = match &operand.home {
                    Home::Input(input) => call.tensors.inputs[*input],
                    Home::Output(output) => call.tensors.sink[*output],
                    Home::Scratch => call.common.holding(operand.element),
                    Home::Positions => RawAddress::NULL.holding(operand.element),
                    Home::Constant(value) => Address::of(std::slice::from_ref(value)),
                };
                home.plus(operand.offset)
                    .plus(skipped.map_or(0, |(axis, count)| operand.strides[axis].wrapping_mul(count)))
            };
            // SAFETY: the operation put the job's box inside each operand, and these extents are inside that box.
            unsafe { call.kernel(*kernel).map(&extents, job.operands.iter().map(address)) };
        }
    }
}

impl Program for Schedule {
    fn slot_bytes(&self) -> usize {
        0
    }

    fn common_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn cycles(&self) -> f32 {
        self.stages.iter().map(|stage| stage.cycles).sum()
    }

    fn outline(&self, workers: usize) -> Outline {
        let mut outline = Outline::of_units(Algorithm::Direct, Vec::new(), 0, workers, 0.0);
        for Stage { jobs, split, cycles } in &self.stages {
            let how = split.map_or("on one thread".into(), |split| format!("split along an axis of {}", split.extent));
            let choices = vec![("stage", format!("{} job(s), {how}", jobs.len()))];
            let units = split.map_or(1, Split::units);
            outline.append(Outline::of_units(Algorithm::Direct, choices, units, workers, *cycles), 1, 1);
        }
        outline
    }

    fn heap_bytes(&self) -> usize {
        let bytes = |job: &Job| (job.operands.len() + 2) * (size_of::<Operand>() + size_of_val(&job.extents[..]));
        self.stages.iter().flat_map(|stage| &stage.jobs).map(|(job, _)| size_of::<Job>() + bytes(job)).sum()
    }

    unsafe fn run(&self, call: &Call) {
        for stage in &self.stages {
            let Some(split @ Split { axis, extent, step, block }) = stage.split else {
                // SAFETY: as the caller promises, and no other worker has started.
                unsafe { stage.run(call, None) };
                continue;
            };
            call.for_each_range(split.units(), |_, units| {
                let end = extent.min(units.end * step);
                for start in (units.start * step..end).step_by(block) {
                    // SAFETY: as the caller promises, and tasks have disjoint ranges of an independent axis.
                    unsafe { stage.run(call, Some((axis, start..end.min(start + block)))) };
                }
            });
        }
    }
}
