//! Element-wise steps that are fused into an operation's last store.

use std::hash::Hash;

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::contract::{Epilogue, MAX_OPERANDS};
use kernelsmith_codegen::generators::map::Map;
use kernelsmith_codegen::ir::Element;
use kernelsmith_isa::as_text;
use serde::{Deserialize, Serialize};

use super::{Activation, Error, Exact, Result, Tensor, check_expr, compared_by_identity};

const MAX_POST_OPS: usize = 32;
/// One of the kernel's operands is kept for the old destination.
pub(crate) const MAX_BINARY_POST_OPS: usize = MAX_OPERANDS - 1;
/// What errors call the operands, which count along the whole chain.
const OPERAND_NAMES: [&str; MAX_BINARY_POST_OPS] = [
    "post-op operand 0",
    "post-op operand 1",
    "post-op operand 2",
    "post-op operand 3",
    "post-op operand 4",
    "post-op operand 5",
    "post-op operand 6",
];

/// One step applied to each result before it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PostOp {
    /// Adds `scale` times what the destination held before the call.
    Sum {
        /// With zero, the destination is not read.
        scale: f32,
    },
    /// Combines the result, on the left, with a tensor that is passed to `run_with`.
    Binary {
        /// What to compute.
        operator: Operator,
        /// The axes that the tensor spans. It is dense, with its axes in the destination's memory order.
        spans: Spans,
    },
    /// Applies a function.
    Activation(Activation),
    /// Replaces the result by an expression, whose input 0 is the result.
    Expr {
        /// What to compute.
        #[serde(with = "as_text")]
        expr: Expr,
        /// The further inputs: tensors that are passed to `run_with`, as for [`Binary`](PostOp::Binary).
        operands: Vec<Spans>,
    },
}

/// A set of the destination's logical axes: bit `j` stands for axis `j`. An operand broadcasts along the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spans(pub u32);

/// An operation on two numbers. `Min` and `Max` give NaN if either is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Operator {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
    /// `min(a, b)`
    Min,
    /// `max(a, b)`
    Max,
}

impl Operator {
    /// The operation as an expression.
    pub fn apply(self, lhs: Expr, rhs: Expr) -> Expr {
        match self {
            Operator::Add => lhs + rhs,
            Operator::Sub => lhs - rhs,
            Operator::Mul => lhs * rhs,
            Operator::Div => lhs / rhs,
            Operator::Min => lhs.min(rhs),
            Operator::Max => lhs.max(rhs),
        }
    }
}

impl PostOp {
    /// The step with its floats as bits, so that a descriptor can be a cache key.
    fn identity(&self) -> impl Eq + Hash {
        match self {
            PostOp::Sum { scale } => (Some(Exact::new(*scale)), None, None, None),
            PostOp::Binary { operator, spans } => (None, Some((operator, spans)), None, None),
            PostOp::Activation(function) => (None, None, Some(function.identity()), None),
            PostOp::Expr { expr, operands } => (None, None, None, Some((expr, operands))),
        }
    }

    /// The axes that each of the step's operands spans.
    pub(crate) fn operands(&self) -> &[Spans] {
        match self {
            PostOp::Binary { spans, .. } => std::slice::from_ref(spans),
            PostOp::Expr { operands, .. } => operands,
            PostOp::Sum { .. } | PostOp::Activation(_) => &[],
        }
    }
}

compared_by_identity!(PostOp);

/// A checked chain of post-ops.
pub(crate) struct PostOps {
    /// What the steps expect, in their order.
    pub operands: Vec<Tensor>,
    pub sink: Sink,
}

/// Where results go: through an expression into the destination.
#[derive(Clone, Debug)]
pub(crate) struct Sink {
    /// Input 0 is the result. The operands follow, and then the old destination if it is read.
    pub expr: Expr,
    /// The strides of the destination, and then of each input after the first.
    pub strides: Vec<Vec<usize>>,
}

impl PostOps {
    /// The chain starts from `alpha` times the result plus `beta` times the old destination.
    pub fn new([alpha, beta]: [f32; 2], chain: &[PostOp], destination: &Tensor) -> Result<PostOps> {
        let binaries = chain.iter().map(|op| op.operands().len()).sum();
        for (what, count, limit) in [
            ("the number of post-ops", chain.len(), MAX_POST_OPS),
            ("the number of binary post-ops", binaries, MAX_BINARY_POST_OPS),
        ] {
            if count > limit {
                return Err(Error::TooLarge { what, limit: limit as u64 });
            }
        }
        destination.check_writable()?;

        let (mut operands, mut expr, mut reads_destination) = (Vec::new(), Expr::input(0), false);
        if alpha != 1.0 {
            expr = expr * alpha;
        }
        for op in [PostOp::Sum { scale: beta }].iter().chain(chain) {
            let first = 1 + operands.len();
            for spans in op.operands() {
                operands.push(spans.operand(OPERAND_NAMES[operands.len()], destination)?);
            }
            expr = match *op {
                PostOp::Sum { scale: 0.0 } => expr,
                PostOp::Sum { scale } => {
                    reads_destination = true;
                    let old = Expr::input(1 + binaries);
                    if scale == 1.0 { expr + old } else { old.mul_add(scale, expr) }
                }
                PostOp::Binary { operator, .. } => operator.apply(expr, Expr::input(first)),
                PostOp::Activation(function) => function.apply(expr),
                PostOp::Expr { expr: ref step, ref operands } => {
                    check_expr(step, 1 + operands.len())?;
                    step.substitute(|input| if input == 0 { expr.clone() } else { Expr::input(first + input - 1) })
                }
            };
        }
        check_expr(&expr, usize::MAX)?;
        let tensors = [destination].into_iter().chain(&operands).chain(reads_destination.then_some(destination));
        let sink = Sink { expr, strides: tensors.map(Tensor::steps).collect() };
        Ok(PostOps { operands, sink })
    }
}

impl Spans {
    fn operand(self, name: &'static str, destination: &Tensor) -> Result<Tensor> {
        if self.0 >> destination.shape().len() != 0 {
            return Err(Error::Invalid { field: "a post-op's spans", expected: "axes that the destination has" });
        }
        let extent = |(axis, &extent): (usize, &usize)| if self.0 >> axis & 1 == 1 { extent } else { 1 };
        let shape = destination.shape().iter().enumerate().map(extent).collect();
        Tensor::dense(name, Element::F32, shape, destination.memory_order().into_iter())
    }
}

impl Sink {
    /// Stores the results as they are.
    pub fn plain(destination: &Tensor) -> Sink {
        Sink::accumulating(destination.steps(), false)
    }

    /// Adds the results to a destination with these strides, or else stores them.
    pub fn accumulating(strides: Vec<usize>, adds: bool) -> Sink {
        let expr = if adds { Expr::input(0) + Expr::input(1) } else { Expr::input(0) };
        Sink { expr, strides: vec![strides; 1 + usize::from(adds)] }
    }

    /// The same sink over other axes. `strides` derives a tensor's new strides from its old ones.
    pub fn with_axes(&self, strides: impl Fn(&[usize]) -> Vec<usize>) -> Sink {
        Sink { expr: self.expr.clone(), strides: self.strides.iter().map(|old| strides(old)).collect() }
    }

    pub fn destination(&self) -> &[usize] {
        &self.strides[0]
    }

    /// Roughly the instructions for one vector of results.
    pub fn cost(&self) -> usize {
        self.expr.cost() + self.strides.len() - 1
    }

    /// The sink as a contraction's epilogue, for a destination whose last axis is contiguous.
    pub fn epilogue(&self, row_axis: usize) -> Epilogue {
        let operands = self.strides[1..].iter().map(|strides| [strides[row_axis], strides[strides.len() - 1]]);
        Epilogue { expr: self.expr.clone(), operands: operands.collect() }
    }

    /// The sink as a kernel of its own, for results that were staged with these strides.
    pub fn map(&self, extents: Vec<Option<usize>>, staged: Vec<usize>) -> Map {
        let inputs = [staged].into_iter().chain(self.strides[1..].iter().cloned()).collect();
        Map { element: Element::F32, extents, output: self.strides[0].clone(), inputs, expr: self.expr.clone() }
    }
}
