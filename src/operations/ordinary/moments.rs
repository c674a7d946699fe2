//! The steps of a layer norm: a row's mean and variance, and the pass that normalises it.
//!
//! Three passes serve a row whose mean is not far from zero, and whose squares are in range. Any other row is done
//! again with care.

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::reduce::{Fold, Rescue, Step};
use kernelsmith_codegen::ir::BinaryOp;

use super::job::Folds;

/// The mean's rounding error is about 1e-7 of it. Up to this many standard deviations, that stays near 1e-6 of one.
const FARTHEST_MEAN: f32 = 8.0;
/// Above this variance, the squares that underflow do not count.
const LEAST_VARIANCE: f32 = 1e-28;
/// The greatest power of two whose reciprocal is a normal float.
const GREATEST_POWER: f32 = 1.0 / f32::MIN_POSITIVE;

/// Steps, in which each gives the expression for its value.
#[derive(Default)]
struct Steps(Vec<Step>);

impl Steps {
    fn push(&mut self, step: Step) -> Expr {
        self.0.push(step);
        Step::value(self.0.len() - 1)
    }

    fn sum(&mut self, term: Expr) -> Expr {
        self.push(Step::Fold(Fold::Sum, term, None))
    }

    fn derive(&mut self, value: Expr) -> Expr {
        self.push(Step::Derive(value))
    }
}

/// Normalises rows of `count` elements, which are input 0. `store` gives the step that takes each result.
pub(super) fn normalise(count: f32, epsilon: f32, store: impl Fn(Expr) -> Step) -> Folds {
    let x = Expr::input(0);
    let mut steps = Steps::default();
    let sum = steps.sum(x.clone());
    let mean = steps.derive(sum * (1.0 / count));
    let centred = &x - &mean;
    let squares = steps.sum(&centred * &centred);
    let factor = steps.derive(1.0 / squares.mul_add(1.0 / count, epsilon).sqrt());
    // In the careful steps, the doubt has this step's number.
    let doubt = steps.push(store(centred * &factor));
    let usual_steps = steps.0.len();

    // A row that is not in doubt gets the usual bits, whichever rows are in flight with it.
    let unless_sure = |careful: Expr, usual: Expr| doubt.equal(0.0).select(usual, careful);
    let largest = steps.push(Step::Fold(Fold::MaxNumber, x.abs(), None));
    let scale = steps.derive(unless_sure(scale_to_one(largest.max(epsilon.abs().sqrt())), 1.0.into()));
    let scaled = &x * &scale;
    // About the first element, a constant row has exactly its mean.
    let first = steps.derive(scaled.clone());
    let sum = steps.sum(&scaled - &first);
    let centre = steps.derive(unless_sure(first + sum / count, mean.clone()));
    // The mean may lie between two floats that are as far apart as the elements.
    let sum = steps.sum(&scaled - &centre);
    let remainder = steps.derive(unless_sure(sum / count, 0.0.into()));
    let centred = scaled - centre - remainder;
    let scaled_squares = steps.sum(&centred * &centred);
    // If epsilon underflowed, a constant row would be zero over zero.
    let scaled_epsilon = (&scale * epsilon * &scale).max(if epsilon > 0.0 { f32::MIN_POSITIVE } else { f32::MIN });
    let careful = 1.0 / scaled_squares.mul_add(1.0 / count, scaled_epsilon).sqrt();
    let careful = steps.derive(unless_sure(careful, factor));
    steps.0.push(store(centred * careful));

    // A norm may run in place, so each row is judged before it is stored.
    let doubt = is_in_doubt(mean, squares, count, epsilon);
    let careful_steps = steps.0.split_off(usual_steps);
    Folds::new(steps.0, Some(Rescue { doubt, is_deferred: false, steps: careful_steps }))
}

/// One, unless the usual passes that gave this mean and this sum of squares were accurate.
fn is_in_doubt(mean: Expr, squares: Expr, count: f32, epsilon: f32) -> Expr {
    let room = squares * (FARTHEST_MEAN.powi(2) / count);
    let least_room = LEAST_VARIANCE * FARTHEST_MEAN.powi(2);
    // Rows of zeros are common as padding, and need no care if epsilon outweighs what underflows.
    let floor = if epsilon >= LEAST_VARIANCE { mean.abs().min(least_room) } else { least_room.into() };
    // The product with zero is NaN if the squares overflowed.
    let needed = room.mul_add(0.0, mean.mul_add(&mean, floor));
    needed.less_or_equal(room).select(0.0, 1.0)
}

/// The power of two that brings `magnitude` near one. Multiplying by it changes no digit.
fn scale_to_one(magnitude: Expr) -> Expr {
    // Infinity's bits are the exponent field, and those of 2^127 are twice the bias.
    let power = magnitude.max(f32::MIN_POSITIVE).min(GREATEST_POWER).binary(BinaryOp::And, f32::INFINITY);
    Expr::from(2.0 * GREATEST_POWER).binary(BinaryOp::SubInt, power)
}
