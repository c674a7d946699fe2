//! The kernel descriptors of jobs.

use kernelsmith_codegen::generators::Generator;
use kernelsmith_codegen::generators::map::{LongMap, Map};
use kernelsmith_codegen::generators::reduce::Reduce;

use super::job::{Computation, Home, Job};
use super::split::Split;
use crate::plan::cost::Machine;
use crate::plan::{KernelId, KernelList};

/// The kernels so far, so that jobs with equal descriptors share one.
#[derive(Default)]
pub(super) struct Kernels {
    pub list: KernelList,
    maps: Vec<(LongMap, KernelId)>,
    reductions: Vec<(Reduce, KernelId)>,
}

impl Kernels {
    pub fn add(&mut self, job: &Job, split: Option<Split>, machine: &Machine) -> KernelId {
        fn once<G: Generator>(known: &mut Vec<(G, KernelId)>, list: &mut KernelList, descriptor: G) -> KernelId {
            known.iter().find(|(other, _)| *other == descriptor).map(|&(_, id)| id).unwrap_or_else(|| {
                let id = list.add(descriptor.clone());
                known.push((descriptor, id));
                id
            })
        }

        let extents = |is_variable: &dyn Fn(usize) -> bool| {
            let is_fixed = |axis| !is_variable(axis) && split.is_none_or(|split| split.axis != axis);
            job.extents.iter().enumerate().map(|(axis, &extent)| is_fixed(axis).then_some(extent)).collect()
        };
        let element = job.operands[0].element;
        let mut tensors = job.operands.iter().map(|operand| operand.strides.clone());
        match &job.computation {
            Computation::Map(expr) => {
                // One kernel serves every length of a flat map.
                let (extents, output) = (extents(&|_| job.extents.len() == 1), tensors.next().unwrap_or_default());
                let map = Map { element, extents, output, inputs: tensors.collect(), expr: expr.clone() };
                once(&mut self.maps, &mut self.list, LongMap { map, traffic: job.traffic(machine) })
            }
            Computation::Reduce(folds) => {
                let reduce = Reduce {
                    element,
                    extents: extents(&|axis| folds.is_variable && axis >= job.kept),
                    kept: job.kept,
                    vector_axis: job.vector_axis(machine.capabilities.lanes).0,
                    row_axis: job.row_axis(machine),
                    tensors: tensors.collect(),
                    positions: job.operands.iter().position(|operand| operand.home == Home::Positions),
                    steps: folds.steps.clone(),
                    rescue: folds.rescue.clone(),
                    is_far: job.is_far(machine),
                };
                once(&mut self.reductions, &mut self.list, reduce)
            }
            Computation::Custom(kernel) => self.list.add(kernel.clone()),
        }
    }
}
