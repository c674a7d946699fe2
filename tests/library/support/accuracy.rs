//! How far rounding may move a result that is summed term by term, as a relative L2 error on zero-mean data.
//!
//! That covers GEMM, direct convolution, their gradients and attention. Winograd spends the budget that its descriptor
//! gives it, which is ten to a hundred times as much.

use kernelsmith::{Operator, PostOp};
use kernelsmith_reference::Expected;

/// The most that one rounding changes a float, relative to its size.
const WORST_ROUNDING: f64 = f32::EPSILON as f64 / 2.0;
/// Its root mean square. The error is uniform within half an ulp, and significands are uniform in their logarithm.
const ROUNDING: f64 = 0.425 * WORST_ROUNDING;
/// The most terms that a register takes before it is emptied into a total, unless there are more blocks than that.
const BLOCK_TERMS: f64 = 576.0;
/// The root mean square error of attention's exponential, a polynomial whose error swings between 2.4e-7 either way.
const EXP_ERROR: f64 = 1.7e-7;
/// The manual's limit for an activation.
const ACTIVATION_ERROR: f64 = 5e-7;

/// The root mean square of the error in a sum of products.
///
/// After `i` of `n` terms a sum has `i / n` of its final variance, so its `n` roundings add up to `n / 2` times the
/// variance of the last. In blocks, a term meets only its own block's roundings and those that add up the blocks.
fn typical_error(terms: usize) -> f64 {
    let terms = terms as f64;
    let additions = terms.min(BLOCK_TERMS + 2.0 * terms.sqrt());
    // One more for the products where they are not fused, and one for a scale or for adding to what is there.
    ROUNDING * (additions / 2.0 + 2.0).sqrt()
}

/// How many times its root mean square an error may be, if it is measured over `samples` independent ones.
///
/// Many samples come close to it, or to the root of 2 times it if they share a factor whose largest terms come first.
/// A lone sum can be several deviations out, and can stray far from zero on its way.
fn margin(samples: f64) -> f64 {
    2.0 + 8.0 / samples.max(1.0).sqrt()
}

/// The bound for `sums` of so many `terms` each.
pub fn of_sums(sums: &Expected, terms: usize) -> f64 {
    typical_error(terms) * margin(sums.samples())
}

/// The bound after `post_ops`. Each stretches the error so far by its steepest slope, and adds its own.
pub fn after(post_ops: &[PostOp], bound: f64) -> f64 {
    post_ops.iter().fold(bound, |bound, post_op| match post_op {
        // The steepest is hard swish.
        PostOp::Activation(_) => 1.5 * bound + ACTIVATION_ERROR,
        // Operands are between 0.5 and 1.5 in size.
        PostOp::Binary { operator: Operator::Mul | Operator::Div, .. } => 2.0 * bound + WORST_ROUNDING,
        _ => bound + WORST_ROUNDING,
    })
}

/// The bound for attention's `output`, from heads of `size` features and scores of this standard `deviation`.
///
/// A score's absolute error is its weight's relative error, and so the output's. The scores that weigh most are about
/// two deviations out. Then come `exp`, and two sums over the keys: the weighted values, and the weights.
pub fn of_attention(output: &Expected, keys: usize, size: usize, deviation: f64) -> f64 {
    let of_scores = 2.0 * deviation * typical_error(size);
    let variance = of_scores.powi(2) + EXP_ERROR.powi(2) + 2.0 * typical_error(keys).powi(2);
    // One query's features share the errors of its weights. One feature's queries share values, which may cancel.
    let &[batch, heads, queries, features] = output.shape() else { panic!("the output has four axes") };
    let independent = features.min(batch * heads * queries);
    variance.sqrt() * margin(output.samples().min(independent as f64))
}
