//! benchdnn's post-ops that the library has no name for: each as an expression, and in f64 to check that against.

use kernelsmith::Expr;

/// A function of the result `x`, and for the last seven of an operand `y`.
#[derive(Clone, Copy)]
pub enum Formula {
    Abs,
    Elu { alpha: f32 },
    Exp,
    HardSigmoid { alpha: f32, beta: f32 },
    Log,
    Mish,
    Pow { scale: f32, exponent: f32 },
    Round,
    SoftRelu { alpha: f32 },
    Sqrt,
    Square,
    Prelu,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Formula {
    pub fn expr(self) -> Expr {
        let [x, y] = Expr::inputs();
        match self {
            Formula::Abs => x.abs(),
            Formula::Elu { alpha } => x.greater(0.0).select(&x, (x.exp() - 1.0) * alpha),
            Formula::Exp => x.exp(),
            Formula::HardSigmoid { alpha, beta } => x.mul_add(alpha, beta).max(0.0).min(1.0),
            Formula::Log => x.ln(),
            Formula::Mish => softplus(&x).tanh() * x,
            Formula::Pow { scale, exponent } => power(x, exponent) * scale,
            Formula::Round => x.round(),
            Formula::SoftRelu { alpha } => softplus(&(x * alpha)) / alpha,
            Formula::Sqrt => x.sqrt(),
            Formula::Square => &x * &x,
            Formula::Prelu => x.greater(0.0).select(&x, &x * y),
            Formula::Equal => x.equal(y).select(1.0, 0.0),
            Formula::NotEqual => x.not_equal(y).select(1.0, 0.0),
            Formula::Less => x.less(y).select(1.0, 0.0),
            Formula::LessOrEqual => x.less_or_equal(y).select(1.0, 0.0),
            Formula::Greater => x.greater(y).select(1.0, 0.0),
            Formula::GreaterOrEqual => x.greater_or_equal(y).select(1.0, 0.0),
        }
    }

    /// Straight from the definition.
    pub fn reference(self, x: f64, y: f64) -> f64 {
        // Past this, one is lost beside the power, which would soon overflow.
        let softplus = |x: f64| if x > 40.0 { x } else { x.exp().ln_1p() };
        match self {
            Formula::Abs => x.abs(),
            Formula::Elu { alpha } if x <= 0.0 => f64::from(alpha) * x.exp_m1(),
            Formula::Prelu if x <= 0.0 => x * y,
            Formula::Elu { .. } | Formula::Prelu => x,
            Formula::Exp => x.exp(),
            Formula::HardSigmoid { alpha, beta } => (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0),
            Formula::Log => x.ln(),
            Formula::Mish => x * softplus(x).tanh(),
            Formula::Pow { scale, exponent } => f64::from(scale) * x.powf(exponent.into()),
            Formula::Round => x.round_ties_even(),
            Formula::SoftRelu { alpha } => softplus(f64::from(alpha) * x) / f64::from(alpha),
            Formula::Sqrt => x.sqrt(),
            Formula::Square => x * x,
            Formula::Equal => (x == y).into(),
            Formula::NotEqual => (x != y).into(),
            Formula::Less => (x < y).into(),
            Formula::LessOrEqual => (x <= y).into(),
            Formula::Greater => (x > y).into(),
            Formula::GreaterOrEqual => (x >= y).into(),
        }
    }

    /// Whether it can magnify a rounding error without bound, as a jump or a pole does.
    pub fn is_ill_conditioned(self) -> bool {
        use Formula::*;
        !matches!(self, Abs | Elu { .. } | HardSigmoid { .. } | Mish | SoftRelu { .. } | Square | Prelu)
    }
}

/// `ln(1 + exp(x))`, from a power that cannot overflow.
fn softplus(x: &Expr) -> Expr {
    let power = (-x.abs()).exp();
    let sum = &power + 1.0;
    // What the addition rounded away is most of the result when the power is small.
    let lost = power - (&sum - 1.0);
    x.max(0.0) + (sum.ln() + lost / sum)
}

/// As C's `pow`: a negative base needs a whole exponent.
fn power(base: Expr, exponent: f32) -> Expr {
    let of_positive = |base: &Expr| (base.ln() * exponent).exp();
    match (exponent % 2.0).abs() {
        _ if exponent == 0.0 => 1.0.into(),
        0.0 => of_positive(&base.abs()),
        1.0 => base.less(0.0).select(-of_positive(&base.abs()), of_positive(&base.abs())),
        _ => of_positive(&base),
    }
}
