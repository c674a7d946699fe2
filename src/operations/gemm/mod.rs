//! Matrix products: `C = post_ops(alpha A B + beta C)`, in batches, with any strides.

mod blocked;
mod blocking;
mod choose;
mod cost;
mod gradient;
mod plan;
mod scattered;
mod shape;
mod staging;
mod streams;
#[cfg(feature = "ndarray")]
mod views;

use serde::{Deserialize, Serialize};

pub use self::gradient::{GemmGradient, GemmGradientPlan};
pub use self::plan::GemmPlan;
use self::shape::Shape;
use crate::plan::{Key, MAX_BATCH_AXES, Weighted};
use crate::problem::{
    Activation, Element, Error, Exact, Layout, Operator, PostOp, PostOps, Result, Spans, Tensor, check_rank,
};

/// The descriptor of a matrix product. The logical axes of each tensor are the batch's, the rows and the columns.
///
/// Nothing is checked until [`plan`](Gemm::plan).
///
/// ```
/// use kernelsmith::Gemm;
///
/// let transposed_b = Gemm::new(1, 2, 2).b_strides(&[1, 2]);
/// assert_eq!(transposed_b.run(&[1.0, 10.0], &[1.0, 2.0, 3.0, 4.0], &[])?, [21.0, 43.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Gemm {
    m: usize,
    n: usize,
    k: usize,
    batches: [Vec<usize>; 2],
    /// Those of A, B and C. For a matrix, `ChannelsFirst` is row-major.
    layouts: [Layout; 3],
    alpha: Exact,
    beta: Exact,
    post_ops: Vec<ChainEntry>,
    #[serde(rename = "packed")]
    pub(crate) is_packed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ChainEntry {
    /// Spans the last axis, whose number depends on the batch.
    Bias,
    #[serde(rename = "op")]
    Given(PostOp),
}

impl Gemm {
    /// The product of an `m` by `k` and a `k` by `n` matrix, all row-major. Any extent may be zero.
    pub fn new(m: usize, n: usize, k: usize) -> Gemm {
        Gemm {
            m,
            n,
            k,
            batches: Default::default(),
            layouts: [const { Layout::ChannelsFirst }; 3],
            alpha: Exact::new(1.0),
            beta: Exact::new(0.0),
            post_ops: Vec::new(),
            is_packed: false,
        }
    }

    /// The extents of A's and of B's batch axes, equally many and at most six. An extent of 1 broadcasts.
    pub fn batch(self, a: &[usize], b: &[usize]) -> Gemm {
        Gemm { batches: [a.to_vec(), b.to_vec()], ..self }
    }

    /// The stride of each of A's logical axes, in elements.
    pub fn a_strides(self, strides: &[usize]) -> Gemm {
        self.strides(0, strides)
    }

    /// The stride of each of B's logical axes, in elements.
    pub fn b_strides(self, strides: &[usize]) -> Gemm {
        self.strides(1, strides)
    }

    /// The stride of each of C's logical axes, in elements. No two elements may overlap.
    pub fn c_strides(self, strides: &[usize]) -> Gemm {
        self.strides(2, strides)
    }

    fn strides(mut self, tensor: usize, strides: &[usize]) -> Gemm {
        self.layouts[tensor] = Layout::Strided(strides.to_vec());
        self
    }

    /// The factor of the product. The default is 1.
    pub fn alpha(self, alpha: f32) -> Gemm {
        Gemm { alpha: Exact::new(alpha), ..self }
    }

    /// The factor of the old C. With the default of 0, C is not read.
    pub fn beta(self, beta: f32) -> Gemm {
        Gemm { beta: Exact::new(beta), ..self }
    }

    /// Appends a post-op. They apply in the order given, after `alpha` and `beta`.
    pub fn post_op(mut self, op: PostOp) -> Gemm {
        self.post_ops.push(ChainEntry::Given(op));
        self
    }

    /// Appends the addition of one number for each column, which is an operand of [`GemmPlan::run_with`].
    pub fn bias(mut self) -> Gemm {
        self.post_ops.push(ChainEntry::Bias);
        self
    }

    /// Appends a ReLU.
    pub fn relu(self) -> Gemm {
        self.post_op(PostOp::Activation(Activation::Relu))
    }

    /// Says that B will be packed once, by [`GemmPlan::pack_weights`]. Otherwise `run` takes it as a slice.
    pub fn packed(self) -> Gemm {
        Gemm { is_packed: true, ..self }
    }

    pub(crate) fn chain(&self) -> Vec<PostOp> {
        let op = |step: &ChainEntry| match step {
            ChainEntry::Bias => {
                PostOp::Binary { operator: Operator::Add, spans: Spans(2 << self.batches[0].len().min(MAX_BATCH_AXES)) }
            }
            ChainEntry::Given(op) => op.clone(),
        };
        self.post_ops.iter().map(op).collect()
    }

    /// Keeps only the first post-ops.
    pub(crate) fn truncate_chain(mut self, length: usize) -> Gemm {
        self.post_ops.truncate(length);
        self
    }

    /// Checks everything, and puts the problem in the form that the planner takes.
    fn check(&self) -> Result<(Weighted, Shape)> {
        let [a_batch, b_batch] = &self.batches;
        check_rank("B's batch", b_batch.len(), a_batch.len())?;
        if a_batch.len() > MAX_BATCH_AXES {
            return Err(Error::TooLarge { what: "the number of batch axes", limit: MAX_BATCH_AXES as u64 });
        }
        let broadcast = |(axis, (&a, &b)): (usize, (&usize, &usize))| match (a, b) {
            (1, other) | (other, 1) => Ok(other),
            _ if a == b => Ok(a),
            _ => Err(Error::Broadcast { axis, a, b }),
        };
        let batch: Vec<usize> = a_batch.iter().zip(b_batch).enumerate().map(broadcast).collect::<Result<_>>()?;
        let input = Tensor::new("A", Element::F32, [a_batch, &[self.m, self.k][..]].concat(), &self.layouts[0])?;
        let weights = Tensor::new("B", Element::F32, [b_batch, &[self.k, self.n][..]].concat(), &self.layouts[1])?;
        let output = Tensor::new("C", Element::F32, [&batch, &[self.m, self.n][..]].concat(), &self.layouts[2])?;

        let PostOps { operands, sink } = PostOps::new([self.alpha.get(), self.beta.get()], &self.chain(), &output)?;
        let shape = Shape::new(&output, self.k, &input, &weights, &sink);
        Ok((Weighted::new([input, weights, output], operands), shape))
    }
}

impl Key for Gemm {
    /// The same problem with its layouts as strides, and with a bias as the post-op that it is.
    fn canonical(&self) -> Option<Gemm> {
        let Weighted { input, weights, output, .. } = self.check().ok()?.0;
        let layouts = [input, weights, output].map(|tensor| Layout::Strided(tensor.steps()));
        Some(Gemm { layouts, post_ops: self.chain().into_iter().map(ChainEntry::Given).collect(), ..self.clone() })
    }
}
