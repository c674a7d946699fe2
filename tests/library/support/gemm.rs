//! Matrix product problems.

use fastrand::Rng;
use kernelsmith::{Context, Gemm, GemmPlan, PostOp, Result, Tensor};
use kernelsmith_reference::{self as reference, Expected, View};

use super::trial::Call;
use super::{Case, Strided, extent, random};

#[derive(Clone, Debug, Default)]
pub struct GemmCase {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Each batch axis's extent in A and in B.
    pub batch: Vec<(usize, usize)>,
    /// Of A, B and C; row-major where absent.
    pub strides: [Option<Vec<usize>>; 3],
    pub alpha: f32,
    pub beta: f32,
    pub post_ops: Vec<PostOp>,
    pub packed: bool,
}

impl GemmCase {
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        Self { m, n, k, alpha: 1.0, ..Self::default() }
    }

    /// Small, skinny or square, with B packed or not.
    pub fn random(rng: &mut Rng, work: usize) -> Self {
        Self::random_batched(rng, work, 0)
    }

    pub fn random_batched(rng: &mut Rng, work: usize, batch_axes: usize) -> Self {
        random::within(work, Self::work, || {
            let [m, n, k] = [(); 3].map(|()| if rng.u8(..8) == 0 { 1 } else { extent(rng, 2500) });
            let axis = |_| {
                let extent = extent(rng, 5);
                rng.choice([(extent, extent), (extent, 1), (1, extent)]).unwrap()
            };
            Self { batch: (0..batch_axes).map(axis).collect(), packed: rng.bool(), ..Self::new(m, n, k) }
        })
    }

    pub fn with_random_strides(self, rng: &mut Rng) -> Self {
        let strides = self.shapes().map(|shape| Some(Strided::random(&shape, (0..shape.len()).collect(), rng).strides));
        Self { strides, ..self }
    }

    pub fn with_random_scales(self, rng: &mut Rng) -> Self {
        Self { alpha: rng.choice([1.0, -0.5, 1.5, 0.0]).unwrap(), beta: rng.choice([0.0, 1.0, -0.75]).unwrap(), ..self }
    }

    pub fn with_random_post_ops(self, rng: &mut Rng) -> Self {
        Self { post_ops: random::post_ops(rng, self.batch.len() + 2), ..self }
    }

    fn shapes(&self) -> [Vec<usize>; 3] {
        let shape = |pick: fn(usize, usize) -> usize, matrix: [usize; 2]| {
            self.batch.iter().map(|&(a, b)| pick(a, b)).chain(matrix).collect()
        };
        [
            shape(|a, _| a, [self.m, self.k]),
            shape(|_, b| b, [self.k, self.n]),
            shape(|a, b| if a == 1 { b } else { a }, [self.m, self.n]),
        ]
    }

    /// Multiply-adds, with a charge for moving elements.
    fn work(&self) -> usize {
        let [a, b, c] = self.shapes().map(|shape| shape.iter().product::<usize>());
        c * self.k + 16 * (a + b + c)
    }

    pub fn describe(&self) -> Gemm {
        let (a_batch, b_batch): (Vec<_>, Vec<_>) = self.batch.iter().copied().unzip();
        let mut gemm = Gemm::new(self.m, self.n, self.k).batch(&a_batch, &b_batch).alpha(self.alpha).beta(self.beta);
        for (set, strides) in [Gemm::a_strides, Gemm::b_strides, Gemm::c_strides].into_iter().zip(&self.strides) {
            gemm = strides.as_deref().into_iter().fold(gemm, set);
        }
        self.post_ops.iter().cloned().fold(if self.packed { gemm.packed() } else { gemm }, Gemm::post_op)
    }
}

impl Case for GemmCase {
    type Plan = GemmPlan;

    fn layouts(&self) -> [Strided; 3] {
        let shapes = self.shapes();
        std::array::from_fn(|i| match &self.strides[i] {
            Some(strides) => Strided::new(&shapes[i], strides),
            None => Strided::row_major(&shapes[i]),
        })
    }

    fn terms(&self) -> usize {
        self.k
    }

    fn post_ops(&self) -> Vec<PostOp> {
        let beta = (self.beta != 0.0).then_some(PostOp::Sum { scale: self.beta });
        beta.into_iter().chain(self.post_ops.iter().cloned()).collect()
    }

    fn sums(&self, a: &View, b: &View) -> Expected {
        reference::gemm(a, b).scale(self.alpha.into())
    }

    fn plan(&self, context: &Context) -> Result<GemmPlan> {
        self.describe().plan_in(context)
    }

    fn tensors(plan: &GemmPlan) -> ([&Tensor; 3], &[Tensor]) {
        ([plan.a(), plan.b(), plan.c()], plan.operands())
    }

    fn scratch_bytes(plan: &GemmPlan, threads: usize) -> usize {
        plan.scratch_bytes(threads)
    }

    fn is_winograd(_: &GemmPlan) -> bool {
        false
    }

    fn bind<'a>(&self, plan: &'a GemmPlan, b: &'a [f32]) -> Call<'a> {
        let packed = self.packed.then(|| plan.pack_weights(b).unwrap());
        Box::new(move |a, operands, c, scratch, threads| match &packed {
            Some(b) => plan.run_with(a, b, operands, c, scratch, threads),
            None => plan.run_with(a, b, operands, c, scratch, threads),
        })
    }
}
