//! One run of a program: its tensors, kernels, scratch and workers.

use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::contract::MAX_OPERANDS;
use kernelsmith_isa::Isa;

use super::indices::split;
use super::{Address, KernelId, Program, RawAddress};
use crate::problem::Sink;
use crate::runtime::kernel::Kernel;
use crate::runtime::{Threads, check_thread};

/// The most inputs of one operation.
const MAX_INPUTS: usize = 8;

/// Where one call's tensors are.
#[derive(Default)]
pub(crate) struct Tensors {
    pub inputs: ArrayVec<Address, MAX_INPUTS>,
    /// The tensors of the program's [`Sink`], in its order.
    pub sink: ArrayVec<Address, { MAX_OPERANDS + 1 }>,
    /// The extent that a program takes at run time, if it takes one. Beside `extents`, it is their number.
    pub extent: usize,
    /// An array of such extents, one for each item of the batch.
    pub extents: Option<RawAddress>,
}

impl Tensors {
    /// The sink is the output, the operands, and the output again for a post-op that reads it.
    #[inline(always)]
    pub fn at(inputs: impl IntoIterator<Item = Address>, output: Address, operands: &[&[f32]]) -> Tensors {
        // Filled in place, since copying it would take a tenth of the time of a small operation.
        let mut tensors = Tensors::default();
        inputs.into_iter().for_each(|input| tensors.inputs.push(input));
        tensors.sink.push(output);
        operands.iter().for_each(|operand| tensors.sink.push(Address::of(operand)));
        tensors.sink.push(output);
        tensors
    }
}

/// One call of `run`, after its checks.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(in crate::plan) kernels: &'a [Arc<Kernel>],
    pub(in crate::plan) isa: Isa,
    pub tensors: &'a Tensors,
    /// The scratch that all workers share.
    pub common: RawAddress,
    pub(in crate::plan) slots: RawAddress,
    pub(in crate::plan) slot_bytes: usize,
    pub workers: usize,
    pub(in crate::plan) threads: &'a Threads<'a>,
}

/// One thread's part in a call.
#[derive(Clone, Copy)]
pub(crate) struct Worker<'a> {
    pub call: &'a Call<'a>,
    /// No other worker touches it.
    pub scratch: RawAddress,
}

impl<'c> Call<'c> {
    /// The same call on other tensors, for a program that is part of a larger one.
    pub fn on(self, tensors: &'c Tensors) -> Call<'c> {
        Call { tensors, ..self }
    }

    /// The same call with the scratch divided as `part` expects, which then stays within its own `scratch_bytes`.
    pub fn divided_for(self, part: &dyn Program) -> Call<'c> {
        Call { slot_bytes: part.slot_bytes(), ..self }
    }

    /// The same call for one worker on its own, from inside a task.
    pub fn alone(self, slot: usize) -> Call<'c> {
        Call { slots: self.slot(slot), workers: 1, ..self }
    }

    pub fn input(&self) -> Address {
        self.tensors.inputs[0]
    }

    pub fn weights(&self) -> Address {
        self.tensors.inputs[1]
    }

    pub fn kernel(&self, id: KernelId) -> &Kernel {
        &self.kernels[id.0]
    }

    /// The address of `index` in each of the sink's tensors.
    pub fn sink_at<'a>(&'a self, sink: &'a Sink, index: &'a [usize]) -> impl Iterator<Item = Address> + 'a {
        self.tensors.sink.iter().zip(&sink.strides).map(|(address, strides)| address.at(index, strides))
    }

    /// Sends results that were staged at `staged` through `sink`, whose map is `kernel`, to the box at `index`.
    ///
    /// # Safety
    /// The box is inside the destination and belongs to this worker, and `staged` holds it as the kernel expects.
    pub unsafe fn finish(
        &self,
        kernel: KernelId,
        extents: &[usize],
        staged: Address,
        mut sink: impl Iterator<Item = Address>,
    ) {
        // SAFETY: as the caller promises.
        unsafe { self.kernel(kernel).map(extents, sink.next().into_iter().chain([staged]).chain(sink)) }
    }

    /// Calls `task(slot, index)` for each index below `tasks`, where `slot` is the worker's number.
    pub fn for_each_task(&self, tasks: usize, task: impl Fn(usize, usize) + Sync) {
        // A worker with another vector length leaves the work to the others.
        self.threads.run_tasks_where(self.workers, tasks, || check_thread(self.isa).is_ok(), task);
    }

    /// Calls `task(slot, range)` on ranges that cover `0..units`. Neighbouring units tend to stay with one worker.
    pub fn for_each_range(&self, units: usize, task: impl Fn(usize, Range<usize>) + Sync) {
        let (tasks, range) = split(units, self.workers);
        self.for_each_task(tasks, |slot, index| task(slot, range(index)));
    }

    /// The scratch of one worker.
    pub fn slot(&self, slot: usize) -> RawAddress {
        self.slots.plus_bytes(slot * self.slot_bytes)
    }
}
