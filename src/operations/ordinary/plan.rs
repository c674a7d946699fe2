//! The plan that all ordinary operations share.

use std::marker::PhantomData;
use std::sync::Arc;

use kernelsmith_isa::Cpu;

use super::job::Job;
use super::schedule::Schedule;
use crate::plan::{Address, Blueprint, Context, Explanation, Key, Plan, RawAddress, Tensors, run_once};
use crate::problem::{Error, Result, Scalar, Tensor, check_rank};
use crate::runtime::Threads;

/// An ordinary operation with its kernels. It is immutable, cheap to clone, and may run on many threads at once.
///
/// `T` is the type of the output's elements.
#[derive(Clone, Debug)]
pub struct OpPlan<T = f32>(Arc<Plan<Signature>>, PhantomData<T>);

#[derive(Debug)]
pub(super) struct Signature {
    inputs: Vec<Tensor>,
    output: Tensor,
    /// The output may be the first input.
    runs_in_place: bool,
}

/// A checked descriptor: its tensors, and what to do with them.
pub(super) struct Lowered {
    pub inputs: Vec<Tensor>,
    pub output: Tensor,
    /// Each stage is finished before the next starts.
    pub stages: Vec<Vec<Job>>,
    /// No element of the first input is read after the output's at the same index was written.
    pub allows_in_place: bool,
}

impl Lowered {
    pub fn blueprint(self, cpu: &Cpu) -> Result<Blueprint<Signature>> {
        let Lowered { inputs, output, stages, allows_in_place } = self;
        output.check_writable()?;
        let runs_in_place = allows_in_place && inputs.first().is_some_and(|input| same_elements(input, &output));
        let (schedule, kernels) = Schedule::new(if output.is_empty() { Vec::new() } else { stages }, cpu);
        let signature = Signature { inputs, output, runs_in_place };
        Ok(Blueprint { cpu: *cpu, signature, program: Box::new(schedule), kernels })
    }
}

/// Whether both have each index at one offset. Leading axes of extent 1 do not count.
fn same_elements(input: &Tensor, output: &Tensor) -> bool {
    input.len() == output.len() && output.shape().ends_with(input.shape()) && output.steps().ends_with(&input.steps())
}

/// Gives a descriptor that has a `lower` method its public ones, for an output of this element type.
macro_rules! operation {
    ($descriptor:ty => $element:ty) => {
        impl $descriptor {
            /// Like [`plan`](Self::plan), with another cache or back end.
            pub fn plan_in(&self, context: &$crate::plan::Context) -> $crate::problem::Result<$crate::operations::ordinary::OpPlan<$element>> {
                $crate::operations::ordinary::OpPlan::cached(context, self, || self.lower())
            }

            /// Describes the plan that `cpu` would get, run on this many threads. The CPU need not be the host.
            pub fn explain(&self, cpu: &kernelsmith_isa::Cpu, threads: usize) -> $crate::problem::Result<$crate::plan::Explanation> {
                self.lower()?.blueprint(cpu)?.explain(threads)
            }

            /// Plans, allocates the output as zeros and runs, on the default threads.
            pub fn run(&self, inputs: &[&[f32]]) -> $crate::problem::Result<Vec<$element>> {
                self.plan()?.run_allocating(inputs)
            }
        }

        impl $crate::operations::ordinary::Operation for $descriptor {
            fn tensors(&self) -> $crate::problem::Result<(Vec<$crate::problem::Tensor>, $crate::problem::Tensor)> {
                self.lower().map(|lowered| (lowered.inputs, lowered.output))
            }
        }

        $crate::plan::descriptor!($descriptor => $crate::operations::ordinary::OpPlan<$element>);
    };
}
pub(super) use operation;

impl<T> OpPlan<T> {
    pub(super) fn cached(
        context: &Context,
        key: &impl Key,
        lower: impl FnOnce() -> Result<Lowered>,
    ) -> Result<OpPlan<T>>
    where
        T: Scalar,
    {
        let plan = Plan::cached(context, key, |cpu| lower()?.blueprint(cpu))?;
        plan.signature().output.check_element(T::ELEMENT)?;
        Ok(OpPlan(plan, PhantomData))
    }

    /// The inputs that [`run`](Self::run) expects.
    pub fn inputs(&self) -> &[Tensor] {
        &self.0.signature().inputs
    }

    /// The output that [`run`](Self::run) writes.
    pub fn output(&self) -> &Tensor {
        &self.0.signature().output
    }

    /// The scratch that a run on this many threads needs. It may hold anything and have any alignment.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        self.0.scratch_bytes(threads)
    }

    /// Describes the plan as it runs on this many threads.
    pub fn explain(&self, threads: usize) -> Result<Explanation> {
        self.0.explain(threads)
    }

    /// Computes `output` from `inputs`.
    ///
    /// The bits of the result do not depend on the threads. Apart from waking workers, it takes no lock, allocates
    /// nothing and generates no code.
    pub fn run(&self, inputs: &[&[f32]], output: &mut [T], scratch: &mut [u8], threads: &Threads) -> Result<()> {
        self.run_into(inputs, output, &mut [], scratch, threads)
    }

    /// Like `run`, with the second output of a program that has one. The caller has checked its length.
    pub(super) fn run_into(
        &self,
        inputs: &[&[f32]],
        output: &mut [T],
        second: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        check_inputs(self.inputs(), inputs)?;
        self.output().check_length(output.len(), self.output().len())?;
        let output = RawAddress::of(output.as_mut_ptr()).holding(self.output().element());
        let mut tensors = Tensors::at(inputs.iter().map(|input| Address::of(input)), output, &[]);
        tensors.sink[1] = Address::of_mut(second);
        // SAFETY: the lengths were checked, and the borrows keep the outputs apart from the rest. `T` was checked to be
        // the output's type when the plan was made.
        unsafe { self.0.launch(Some(&tensors), scratch, threads) }
    }

    pub(super) fn run_allocating(&self, inputs: &[&[f32]]) -> Result<Vec<T>>
    where
        T: Clone + Default,
    {
        check_inputs(self.inputs(), inputs)?;
        run_once(&self.0, self.output(), |output, scratch, threads| self.run(inputs, output, scratch, threads))
    }
}

impl OpPlan {
    /// Whether [`run_in_place`](Self::run_in_place) is allowed: for an element-wise operation, a softmax or a layer
    /// norm whose first input has the output's shape and strides.
    pub fn runs_in_place(&self) -> bool {
        self.0.signature().runs_in_place
    }

    /// Like [`run`](Self::run), where `data` holds the first input and gets the output. `others` are the other inputs.
    pub fn run_in_place(
        &self,
        data: &mut [f32],
        others: &[&[f32]],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        if !self.runs_in_place() {
            let expected = "an element-wise operation or a normalisation whose first input lies like its output";
            return Err(Error::Invalid { field: "a plan that runs in place", expected });
        }
        self.inputs()[0].check_slice(data)?;
        check_inputs(&self.inputs()[1..], others)?;
        self.output().check_slice(data)?;
        let data = Address::of_mut(data);
        let tensors = Tensors::at([data].into_iter().chain(others.iter().map(|other| Address::of(other))), data, &[]);
        // SAFETY: the lengths were checked, and this program allows its output to be its first input.
        unsafe { self.0.launch(Some(&tensors), scratch, threads) }
    }
}

fn check_inputs(tensors: &[Tensor], slices: &[&[f32]]) -> Result<()> {
    check_rank("the list of inputs", slices.len(), tensors.len())?;
    tensors.iter().zip(slices).try_for_each(|(tensor, slice)| tensor.check_slice(slice))
}

/// With a last level that holds nothing, small tensors take the paths of those in far memory.
#[cfg(test)]
mod tests {
    use kernelsmith_isa::Caches;
    use kernelsmith_reference::{Flush, Guarded};

    use super::*;
    use crate::operations::ordinary::Elementwise;
    use crate::operations::ordinary::Reduce;
    use crate::operations::ordinary::Reduction;
    use crate::operations::ordinary::Softmax;
    use crate::plan::Cache;
    use kernelsmith_codegen::Expr;
    use kernelsmith_isa::Isa;

    fn far_plans(lower: impl Fn() -> Result<Lowered>) -> impl Iterator<Item = OpPlan> {
        Isa::available().into_iter().map(move |isa| {
            let context = Context::default().with_cache(Cache::new(0)).with_max_isa(isa);
            let blueprint =
                |cpu: &Cpu| lower()?.blueprint(&Cpu { caches: Caches::new(cpu.caches.l1, cpu.caches.l2, 64), ..*cpu });
            OpPlan(Plan::cached(&context, &Softmax::new(&[], 0), blueprint).unwrap(), PhantomData)
        })
    }

    fn whole_numbers(count: usize) -> Vec<f32> {
        (0..count).map(|i| (i % 251) as f32).collect()
    }

    #[test]
    fn streamed_rows_start_at_any_alignment() {
        // An odd width gives the rows every offset within a cache line.
        for [rows, width] in [[17, 513], [1, 1027]] {
            let x = whole_numbers(rows * width);
            let row = whole_numbers(width);
            let [a, b] = Expr::inputs();
            let expected: Vec<f32> = (0..x.len()).map(|i| 2.0 * x[i] + row[i % width]).collect();
            let descriptor = Elementwise::new(a * 2.0 + b, &[&[rows, width], &[width]]);
            for plan in far_plans(|| descriptor.lower()) {
                for flush in [Flush::Start, Flush::End] {
                    let mut data = Guarded::from_slice(&x, flush);
                    let mut output = Guarded::filled(x.len(), f32::NAN, flush);
                    plan.run(&[&data, &row], &mut output, &mut [], &Threads::serial()).unwrap();
                    plan.run_in_place(&mut data, &[&row], &mut [], &Threads::serial()).unwrap();
                    assert!(*output == expected && *data == expected);
                }
            }
        }
    }

    #[test]
    fn long_rows_are_summed_several_at_a_time() {
        let [rows, width] = [67, 4101];
        let x = Guarded::from_slice(&whole_numbers(rows * width), Flush::End);
        let expected: Vec<f32> = x.chunks(width).map(|row| row.iter().sum()).collect();
        for plan in far_plans(|| Reduce::new(Reduction::Sum, &[rows, width], &[1]).lower()) {
            assert_eq!(plan.run_allocating(&[&x]).unwrap(), expected);
        }
    }
}
