//! The activations and their gradients, as expressions.

use std::f32::consts::{FRAC_2_PI, TAU};
use std::hash::Hash;
use std::mem::discriminant;

use kernelsmith_codegen::Expr;
use serde::{Deserialize, Serialize};

use super::Exact;

const GELU_CUBIC: f32 = 0.044715;

/// A function of one number. Each gives NaN for NaN, and its limit for an infinity. `docs/operations.md` states the errors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each formula explains its parameters")]
pub enum Activation {
    /// `max(x, 0)`
    Relu,
    /// `x` if it is positive, else `slope * x`.
    LeakyRelu { slope: f32 },
    /// `min(max(x, low), high)`
    Clip { low: f32, high: f32 },
    /// `x` times the normal distribution function.
    GeluErf,
    /// The approximation of `GeluErf` by `tanh`.
    GeluTanh,
    /// `x * logistic(beta * x)`
    Swish { beta: f32 },
    /// `x * clip(alpha * x + beta, 0, 1)`. PyTorch's has 1/6 and 1/2.
    HardSwish { alpha: f32, beta: f32 },
    /// `1 / (1 + exp(-x))`
    Logistic,
    /// The hyperbolic tangent.
    Tanh,
    /// `scale * x + shift`
    Linear { scale: f32, shift: f32 },
}

impl Activation {
    /// The function of `x`.
    pub fn apply(self, x: impl Into<Expr>) -> Expr {
        let x: Expr = x.into();
        let over_one_plus_exp = |numerator: Expr, power: Expr| numerator / (power.exp() + 1.0);
        match self {
            Activation::Relu => x.max(0.0),
            Activation::LeakyRelu { slope } => x.less(0.0).select(factor_of(&x, slope) * slope, x),
            Activation::Clip { low, high } => x.max(low).min(high),
            Activation::GeluErf => x.normal_cdf() * gated(&x, 1.0),
            Activation::GeluTanh => {
                // (1 + tanh(u)) / 2 is logistic(2u).
                let scale = -2.0 * FRAC_2_PI.sqrt();
                let power = (&x * &x).mul_add(GELU_CUBIC * scale, scale) * &x;
                over_one_plus_exp(gated(&x, 1.0), power)
            }
            Activation::Swish { beta } => over_one_plus_exp(gated(&x, beta), factor_of(&x, beta) * -beta),
            Activation::HardSwish { alpha, beta } => {
                let gate = factor_of(&x, alpha).mul_add(alpha, beta).max(0.0).min(1.0);
                gate * if alpha == 0.0 && beta <= 0.0 { finite(&x) } else { gated(&x, alpha) }
            }
            Activation::Logistic => over_one_plus_exp(1.0.into(), x * -1.0),
            Activation::Tanh => x.tanh(),
            Activation::Linear { scale, shift } => factor_of(&x, scale).mul_add(scale, shift),
        }
    }

    /// The gradient of the input `x`, from the gradient `dy` of the result. At a kink it is PyTorch's.
    pub fn gradient(self, x: impl Into<Expr>, dy: impl Into<Expr>) -> Expr {
        let (x, dy): (Expr, Expr) = (x.into(), dy.into());
        // The logistic function and its derivative, from a power that cannot overflow and without cancellation.
        let logistic = |u: Expr| {
            let power = (-u.abs()).exp();
            let upper = 1.0 / (&power + 1.0);
            let lower = power * &upper;
            (u.less(0.0).select(&lower, &upper), lower * upper)
        };
        match self {
            Activation::Relu => x.less_or_equal(0.0).select(0.0, dy),
            Activation::LeakyRelu { slope } => x.greater(0.0).select(&dy, &dy * slope),
            Activation::Clip { low, high } => {
                x.less_or_equal(low).select(0.0, x.greater_or_equal(high).select(0.0, dy))
            }
            Activation::GeluErf => {
                let bell = (&x * &x * -0.5).exp();
                (finite(&x) * bell).mul_add(TAU.sqrt().recip(), x.normal_cdf()) * dy
            }
            Activation::GeluTanh => {
                // Past the bounds the derivative is constant, and the cube would overflow.
                let (x, scale) = (x.max(-20.0).min(20.0), 2.0 * FRAC_2_PI.sqrt());
                let (gate, slope) = logistic((&x * &x).mul_add(GELU_CUBIC * scale, scale) * &x);
                ((&x * &x).mul_add(3.0 * GELU_CUBIC * scale, scale) * x).mul_add(slope, gate) * dy
            }
            Activation::Swish { beta } => {
                let (gate, slope) = logistic(factor_of(&x, beta) * beta);
                (finite(&x) * slope).mul_add(beta, gate) * dy
            }
            Activation::HardSwish { alpha, beta } => {
                let x = factor_of(&x, alpha);
                let gate = x.mul_add(alpha, beta);
                let rising = x.mul_add(alpha, &gate) * &dy;
                gate.less_or_equal(0.0).select(0.0, gate.greater_or_equal(1.0).select(dy, rising))
            }
            Activation::Logistic => logistic(x).1 * dy,
            Activation::Tanh => logistic(&x + &x).1 * 4.0 * dy,
            Activation::Linear { scale, .. } => dy * scale,
        }
    }

    /// The function with its floats as bits.
    pub(super) fn identity(self) -> impl Eq + Hash {
        (discriminant(&self), self.parameters().map(Exact::new))
    }

    fn parameters(self) -> [f32; 2] {
        use Activation::*;
        match self {
            Relu | GeluErf | GeluTanh | Logistic | Tanh => [0.0; 2],
            LeakyRelu { slope: only } | Swish { beta: only } => [only, 0.0],
            Clip { low: a, high: b } | HardSwish { alpha: a, beta: b } | Linear { scale: a, shift: b } => [a, b],
        }
    }
}

/// `x`, with the largest floats for the infinities, so that its product with zero is zero.
fn finite(x: &Expr) -> Expr {
    x.max(f32::MIN).min(f32::MAX)
}

/// `x` as it is multiplied by `constant`.
fn factor_of(x: &Expr, constant: f32) -> Expr {
    if constant == 0.0 { finite(x) } else { x.clone() }
}

/// `x` as it is multiplied by a gate that rises with `slope * x`: finite at the end where that gate is zero.
fn gated(x: &Expr, slope: f32) -> Expr {
    match slope {
        0.0 => x.clone(),
        ..0.0 => x.min(f32::MAX),
        _ => x.max(f32::MIN),
    }
}
