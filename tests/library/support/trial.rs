//! A plan with seeded data, run between guard pages.

use std::fmt::Debug;

use kernelsmith::{Context, ConvPlan, Error, PackedWeights, PostOp, Result, Scratch, Tensor, Threads};
use kernelsmith_reference::{Expected, Flush, Guarded, View, fill_away_from_zero, fill_zero_mean};

use super::{BackEnd, Spawned, Strided, accuracy, oracle};

/// The library's `run_with` for one plan and its second input.
pub type Call<'a> = Box<dyn Fn(&[f32], &[&[f32]], &mut [f32], &mut [u8], &Threads) -> Result<()> + 'a>;

/// A problem with two inputs and an output.
pub trait Case: Debug + Clone {
    type Plan: Sync;

    /// The inputs, then the output.
    fn layouts(&self) -> [Strided; 3];
    /// Products summed into one output.
    fn terms(&self) -> usize;
    /// All that follows the sums.
    fn post_ops(&self) -> Vec<PostOp>;
    fn sums(&self, first: &View, second: &View) -> Expected;
    /// The error that the descriptor allows.
    fn budget(&self) -> f64 {
        oracle::BUDGET
    }

    fn plan(&self, context: &Context) -> Result<Self::Plan>;
    /// What the plan says of the inputs and the output, and of the post-ops' operands.
    fn tensors(plan: &Self::Plan) -> ([&Tensor; 3], &[Tensor]);
    fn scratch_bytes(plan: &Self::Plan, threads: usize) -> usize;
    fn is_winograd(plan: &Self::Plan) -> bool;
    /// Packs `second` if the plan takes it so.
    fn bind<'a>(&self, plan: &'a Self::Plan, second: &'a [f32]) -> Call<'a>;

    /// False if Winograd is demanded, and does not take this problem.
    fn applies(&self, back_end: &BackEnd) -> bool {
        !matches!(self.plan(&back_end.context), Err(Error::NoWinograd { .. }))
    }

    /// Plans this problem and checks it against the reference.
    fn check(&self, back_end: &BackEnd) {
        Trial::new(self, back_end).check();
    }
}

pub struct Trial<C: Case> {
    pub case: C,
    pub plan: C::Plan,
    /// Row-major, whatever the layouts.
    pub inputs: [Vec<f32>; 2],
    /// The destination before the run, row-major.
    pub old: Vec<f32>,
    /// In the plan's layouts.
    pub operands: Vec<Vec<f32>>,
    pub label: String,
}

impl<C: Case> Trial<C> {
    pub fn new(case: &C, back_end: &BackEnd) -> Self {
        let label = format!("{}: {case:?}", back_end.isa);
        println!("{label}");
        let plan = case.plan(&back_end.context).unwrap_or_else(|error| panic!("{error}\n{label}"));
        let (layouts, (tensors, operands)) = (case.layouts(), C::tensors(&plan));
        assert_eq!(tensors.map(Tensor::len), layouts.each_ref().map(Strided::span), "{label}");
        assert_eq!(tensors[2].shape(), layouts[2].shape, "{label}");

        let [mut first, mut second, mut old] = layouts.map(|layout| vec![f32::NAN; layout.count()]);
        fill_zero_mean(&mut first, 1, 1);
        fill_zero_mean(&mut second, case.terms(), 2);
        if case.post_ops().iter().any(|post_op| matches!(post_op, PostOp::Sum { .. })) {
            fill_zero_mean(&mut old, 1, 3);
        }
        let mut operands: Vec<_> = operands.iter().map(|tensor| vec![0.0; tensor.len()]).collect();
        operands.iter_mut().zip(4..).for_each(|(operand, seed)| fill_away_from_zero(operand, seed));
        Self { case: case.clone(), plan, inputs: [first, second], old, operands, label }
    }

    /// Runs flush against either guard page, on one thread and on several.
    pub fn check(&self) {
        let several = Spawned::several();
        let [first, second] = if several.0 % 2 == 1 { [Flush::End, Flush::Start] } else { [Flush::Start, Flush::End] };
        let output = self.run(&Threads::serial(), first);
        self.assert_right(&output);
        let again = self.run(&Threads::executor(&several), second);
        assert!(bits(&output) == bits(&again), "more threads gave other bits\n{}", self.label);
    }

    /// Holds Winograd to its budget, and any other algorithm to the rounding errors of its sums.
    pub fn assert_right(&self, output: &[f32]) {
        self.assert_right_by(&self.plan, output);
    }

    /// Like [`assert_right`](Self::assert_right), for the output of another plan for this problem.
    pub fn assert_right_by(&self, plan: &C::Plan, output: &[f32]) {
        if C::is_winograd(plan) {
            return self.assert_within_budget(output);
        }
        self.assert_within(output, |sums| {
            let rounding = accuracy::after(&self.case.post_ops(), accuracy::of_sums(sums, self.case.terms()));
            rounding.min(self.case.budget())
        });
    }

    /// The budget is all that is promised for terms whose rounding errors lean the same way.
    pub fn assert_within_budget(&self, output: &[f32]) {
        self.assert_within(output, |_| self.case.budget());
    }

    /// `bound` gives the relative error that is allowed, from the sums before their post-ops.
    fn assert_within(&self, output: &[f32], bound: impl Fn(&Expected) -> f64) {
        let [first, second, result] = self.case.layouts();
        let sums = self.case.sums(&first.view(&self.inputs[0]), &second.view(&self.inputs[1]));
        let bound = bound(&sums);
        let operands = self.operands.iter().zip(C::tensors(&self.plan).1);
        let operands: Vec<_> = operands.map(|(operand, tensor)| oracle::view(operand, tensor)).collect();
        let expected = oracle::apply(sums, &self.case.post_ops(), &operands, &result.view(&self.old));
        let comparison = expected.compare(&result.view(output), bound);
        assert!(comparison.passed(), "{comparison}\n{}", self.label);
    }

    /// The output, row-major.
    pub fn run(&self, threads: &Threads, flush: Flush) -> Vec<f32> {
        self.run_inside(threads, flush, |call| call())
    }

    /// Like [`run`](Self::run), with another plan for this problem and weights that are already packed.
    pub fn run_packed(&self, plan: &ConvPlan, weights: &PackedWeights) -> Vec<f32> {
        let [source, _, destination] = self.case.layouts();
        let (source, mut output) =
            (source.scatter(&self.inputs[0], Flush::End), destination.scatter(&self.old, Flush::End));
        plan.run(&source, weights, &mut output, &mut Scratch::new(plan.scratch_bytes(1)), &Threads::serial()).unwrap();
        destination.gather(output)
    }

    /// Like [`run`](Self::run), with the library's call, and nothing else, handed to `around`.
    pub fn run_inside(&self, threads: &Threads, flush: Flush, around: impl FnOnce(&mut dyn FnMut())) -> Vec<f32> {
        let layouts = self.case.layouts();
        let [first, second] = [0, 1].map(|i| layouts[i].scatter(&self.inputs[i], flush));
        let mut output = layouts[2].scatter(&self.old, flush);
        let operands: Vec<_> = self.operands.iter().map(|operand| Guarded::from_slice(operand, flush)).collect();
        let operands: Vec<&[f32]> = operands.iter().map(|operand| &**operand).collect();

        // Scratch either ends at a guard page, or starts one byte past a page, which wastes the most on alignment.
        let bytes = C::scratch_bytes(&self.plan, threads.count());
        let (before, after) = if flush == Flush::Start { (1, 64) } else { (0, 0) };
        let mut scratch = Guarded::filled(before + bytes + after, 0xff_u8, flush);
        let call = self.case.bind(&self.plan, &second);
        around(&mut || call(&first, &operands, &mut output, &mut scratch[before..][..bytes], threads).unwrap());
        let mut margins = scratch[..before].iter().chain(&scratch[before + bytes..]);
        assert!(margins.all(|&byte| byte == 0xff), "written outside the scratch\n{}", self.label);
        layouts[2].gather(output)
    }
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
