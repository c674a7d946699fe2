//! The gradients of a matrix product, which are matrix products again.

use serde::{Deserialize, Serialize};

use super::shape::{COLUMNS, RANK, ROWS, padded};
use super::{Gemm, GemmPlan};
use crate::plan::{Context, Explanation, Key, descriptor, for_each_index};
use crate::problem::{Result, Tensor, merge_axes};
use crate::runtime::Threads;

/// The descriptor of the gradients of `alpha A B + bias`. See [`Gemm::gradients`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct GemmGradient {
    gemm: Gemm,
    #[serde(rename = "accumulate")]
    accumulates: bool,
}

/// A product's gradients with their kernels. It is immutable, cheap to clone, and may run on many threads at once.
///
/// Every tensor has the strides that the product's descriptor gave it, and B is plain.
///
/// ```
/// use kernelsmith::{Gemm, Scratch, Threads};
///
/// let (plan, threads) = (Gemm::new(2, 1, 1).gradients().plan()?, Threads::serial());
/// let (mut scratch, mut b_gradient) = (Scratch::new(plan.scratch_bytes(1)), vec![0.0; plan.b().len()]);
/// plan.run_b(&[1.0, 2.0], &[10.0, 100.0], &mut b_gradient, &mut scratch, &threads)?;
/// assert_eq!((b_gradient, plan.explain(1)?.len()), (vec![210.0], 3));
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GemmGradientPlan {
    a: Summed,
    b: Summed,
    bias: Summed,
}

/// A product that is also summed over the batch axes that its result lacks.
#[derive(Clone, Debug)]
struct Summed {
    first: GemmPlan,
    /// Adds the other terms, if the batch could not be folded into the depth.
    rest: Option<GemmPlan>,
    terms: [usize; ROWS],
    left: Moving,
    right: Moving,
    result: Tensor,
}

/// A factor, and how far it moves from one term to the next along each axis.
#[derive(Clone, Debug)]
struct Moving {
    tensor: Tensor,
    steps: [usize; RANK],
}

/// A tensor along the batch, the rows and the columns of one of the products.
#[derive(Clone, Copy)]
struct View<'a> {
    tensor: &'a Tensor,
    shape: [usize; RANK],
    strides: [usize; RANK],
}

impl<'a> View<'a> {
    fn new(tensor: &'a Tensor) -> View<'a> {
        View { tensor, shape: padded(tensor.shape(), 1), strides: padded(&tensor.steps(), 0) }
    }

    fn transposed(mut self) -> View<'a> {
        self.shape.swap(ROWS, COLUMNS);
        self.strides.swap(ROWS, COLUMNS);
        self
    }
}

impl Gemm {
    /// The gradients for A, B and a bias, given that of the result before any other post-op.
    pub fn gradients(&self) -> GemmGradient {
        GemmGradient { gemm: Gemm { post_ops: Vec::new(), is_packed: false, ..self.clone() }, accumulates: false }
    }
}

impl GemmGradient {
    /// Adds to the gradients of B and the bias instead of overwriting them.
    pub fn accumulate(self) -> GemmGradient {
        GemmGradient { accumulates: true, ..self }
    }

    /// Like [`plan`](Self::plan), with another cache or back end.
    pub fn plan_in(&self, context: &Context) -> Result<GemmGradientPlan> {
        let (signature, _) = self.gemm.check()?;
        let [a, b, c] = [&signature.input, &signature.weights, &signature.output].map(View::new);
        let one = Tensor::dense("one", c.tensor.element(), Vec::new(), 0..0)?;
        let bias = Tensor::dense("the bias gradient", c.tensor.element(), vec![self.gemm.n], 0..1)?;
        let mut ones = View { shape: c.transposed().shape, ..View::new(&one) };
        ones.shape[ROWS] = 1;
        let alpha = self.gemm.alpha.get();
        let beta = f32::from(self.accumulates);
        Ok(GemmGradientPlan {
            a: Summed::new(c, b.transposed(), a, alpha, 0.0, context)?,
            b: Summed::new(a.transposed(), c, b, alpha, beta, context)?,
            bias: Summed::new(ones, c, View::new(&bias), 1.0, beta, context)?,
        })
    }
}

impl Summed {
    fn new(mut left: View, mut right: View, result: View, alpha: f32, beta: f32, context: &Context) -> Result<Summed> {
        // The axes to sum over are the batch's that the result broadcasts along, and then the depth.
        let is_summed = |axis: usize| axis == ROWS || result.shape[axis] == 1;
        let extent = |axis: usize| if left.shape[axis] == 1 { right.shape[axis] } else { left.shape[axis] };
        let mut terms: [usize; COLUMNS] = std::array::from_fn(|axis| if is_summed(axis) { extent(axis) } else { 1 });
        terms[ROWS] = left.shape[COLUMNS];
        let mut left_steps = left.transposed().strides;
        let mut right_steps = right.strides;
        if terms.contains(&0) {
            terms = std::array::from_fn(|axis| usize::from(axis != ROWS));
        } else {
            let summed = (0..COLUMNS).filter(|&axis| is_summed(axis));
            merge_axes(summed, &mut terms, &mut [&mut left_steps, &mut right_steps]);
        }

        let batch: [usize; ROWS] = std::array::from_fn(|axis| result.shape[axis]);
        left.strides[COLUMNS] = left_steps[ROWS];
        right.strides[ROWS] = right_steps[ROWS];
        let product =
            Gemm::new(result.shape[ROWS], result.shape[COLUMNS], terms[ROWS]).batch(&batch, &batch).alpha(alpha);
        let product = product.a_strides(&left.strides).b_strides(&right.strides).c_strides(&result.strides);
        let terms: [usize; ROWS] = std::array::from_fn(|axis| terms[axis]);
        Ok(Summed {
            first: product.clone().beta(beta).plan_in(context)?,
            rest: (terms != [1; ROWS]).then(|| product.beta(1.0).plan_in(context)).transpose()?,
            terms,
            left: Moving { tensor: left.tensor.clone(), steps: left_steps },
            right: Moving { tensor: right.tensor.clone(), steps: right_steps },
            result: result.tensor.clone(),
        })
    }

    fn plans(&self) -> impl Iterator<Item = &GemmPlan> {
        [&self.first].into_iter().chain(&self.rest)
    }

    fn run(
        &self,
        left: &[f32],
        right: &[f32],
        result: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.left.tensor.check_slice(left)?;
        self.right.tensor.check_slice(right)?;
        self.result.check_slice(result)?;
        // The plans are checked against the scratch before the first writes anything.
        if let Some(rest) = &self.rest {
            rest.0.check_scratch(scratch, threads)?;
        }
        let mut plan = &self.first;
        let mut outcome = Ok(());
        for_each_index(self.terms.map(|terms| 0..terms), |term| {
            let [left, right] = [(left, &self.left), (right, &self.right)].map(|(slice, factor)| {
                let offset = term.iter().zip(factor.steps).map(|(index, step)| index * step).sum();
                slice.get(offset..).unwrap_or_default()
            });
            if outcome.is_ok() {
                outcome = plan.run(left, right, result, scratch, threads);
            }
            plan = self.rest.as_ref().unwrap_or(plan);
        });
        outcome
    }
}

descriptor!(GemmGradient => GemmGradientPlan);
impl Key for GemmGradient {}

impl GemmGradientPlan {
    /// A, and its gradient.
    pub fn a(&self) -> &Tensor {
        &self.a.result
    }

    /// B, and its gradient.
    pub fn b(&self) -> &Tensor {
        &self.b.result
    }

    /// C's gradient.
    pub fn c(&self) -> &Tensor {
        &self.a.left.tensor
    }

    /// The scratch that any of the three runs needs on this many threads.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        self.plans().map(|plan| plan.scratch_bytes(threads)).fold(0, usize::max)
    }

    /// Describes the products for A, B and the bias, as they run on this many threads.
    pub fn explain(&self, threads: usize) -> Result<Vec<Explanation>> {
        self.plans().map(|plan| plan.explain(threads)).collect()
    }

    fn plans(&self) -> impl Iterator<Item = &GemmPlan> {
        [&self.a, &self.b, &self.bias].into_iter().flat_map(Summed::plans)
    }

    /// Computes A's gradient from C's and from B.
    pub fn run_a(
        &self,
        c_gradient: &[f32],
        b: &[f32],
        a_gradient: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.a.run(c_gradient, b, a_gradient, scratch, threads)
    }

    /// Computes B's gradient from A and from C's.
    pub fn run_b(
        &self,
        a: &[f32],
        c_gradient: &[f32],
        b_gradient: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.b.run(a, c_gradient, b_gradient, scratch, threads)
    }

    /// Computes the bias's gradient: the sum of each column of C's.
    pub fn run_bias(
        &self,
        c_gradient: &[f32],
        bias_gradient: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.bias.run(&[1.0], c_gradient, bias_gradient, scratch, threads)
    }
}
