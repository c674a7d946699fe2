//! Averages whose sums overflow, for means and for pooling.

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::reduce::{Fold, Rescue, Step};

/// The operands are the terms and then the output.
const OUTPUT: usize = 1;

/// For two steps, of which the second stores `average`: where the first one's value is not finite, adds the terms again
/// on a smaller scale. There are at most `terms` of them, and their sum is divided by `divisor`.
pub(super) fn rescue(average: Expr, divisor: Expr, terms: f32) -> Rescue {
    // A power of two changes no digit. One more halving leaves room for the sum's rounding.
    let scale = 0.5 / (terms as u64).next_power_of_two() as f32;
    let doubt = Step::value(1);
    let sum = Step::value(2);
    // Rounding may carry the average of the largest floats past them.
    let bounded = (&sum / (divisor * scale)).max(f32::MIN).min(f32::MAX);
    let rescued = sum.abs().less(f32::INFINITY).select(bounded, &sum);
    Rescue {
        // This is NaN unless the value is finite.
        doubt: Step::value(0) * 0.0,
        is_deferred: true,
        steps: vec![
            Step::Fold(Fold::Sum, Expr::input(0) * scale, None),
            Step::Store(OUTPUT, doubt.equal(0.0).select(average, rescued)),
        ],
    }
}
