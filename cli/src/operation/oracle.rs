//! The library's tensors and post-ops in the reference's terms. The library's own tests include this file too.

use kernelsmith::{Activation, Operator, PostOp, Tensor};
use kernelsmith_reference::{Expected, View, activation};

/// The library's default accuracy budget.
pub const BUDGET: f64 = 1e-5;

pub fn view<'a>(data: &'a [f32], tensor: &Tensor) -> View<'a> {
    kernelsmith_reference::view(data, tensor.shape(), tensor.strides())
}

/// Applies `post_ops` to `sums`, given an operand for each binary one and the destination as it was.
pub fn apply(sums: Expected, post_ops: &[PostOp], operands: &[View], old: &View) -> Expected {
    let mut operands = operands.iter();
    post_ops.iter().fold(sums, |values, post_op| match *post_op {
        PostOp::Sum { scale } => values.combine(old, |x, old| x + f64::from(scale) * old),
        PostOp::Binary { operator, .. } => {
            values.combine(operands.next().expect("each binary post-op has an operand"), |x, y| operate(operator, x, y))
        }
        PostOp::Activation(Activation::Linear { scale, shift }) => {
            values.scale(scale.into()).map(|x| x + f64::from(shift))
        }
        PostOp::Activation(function) => values.map(|x| activate(function, x)),
        _ => panic!("{post_op:?} has no reference"),
    })
}

pub fn operate(operator: Operator, x: f64, y: f64) -> f64 {
    match operator {
        _ if x.is_nan() || y.is_nan() => f64::NAN,
        Operator::Add => x + y,
        Operator::Sub => x - y,
        Operator::Mul => x * y,
        Operator::Div => x / y,
        Operator::Min => x.min(y),
        Operator::Max => x.max(y),
        _ => panic!("{operator:?} has no reference"),
    }
}

pub fn activate(function: Activation, x: f64) -> f64 {
    match function {
        Activation::Relu => activation::relu(x),
        Activation::LeakyRelu { slope } => activation::leaky_relu(x, slope.into()),
        Activation::Clip { low, high } => operate(Operator::Min, operate(Operator::Max, x, low.into()), high.into()),
        Activation::GeluErf => activation::gelu_erf(x),
        Activation::GeluTanh => activation::gelu_tanh(x),
        Activation::Swish { beta } => activation::swish(x, beta.into()),
        Activation::HardSwish { alpha, beta } => activation::hard_swish(x, alpha.into(), beta.into()),
        Activation::Logistic => activation::logistic(x),
        Activation::Tanh => x.tanh(),
        Activation::Linear { scale, shift } => activation::linear(x, scale.into(), shift.into()),
        _ => panic!("{function:?} has no reference"),
    }
}
