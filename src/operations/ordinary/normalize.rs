//! Softmax and layer norm: a few reductions of a row, and then a pass that rewrites it.

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::reduce::{Fold, Step};
use serde::{Deserialize, Serialize};

use super::chunks::{Chunks, Statistic};
use super::job::{Computation, Home, Job, Operand};
use super::moments::normalise;
use super::plan::{Lowered, operation};
use super::{Layouts, axis_set, layouts, only, tensor};
use crate::plan::Key;
use crate::problem::{Exact, Layout, Result};

/// The operands are the input, the output, and then the parameters.
const OUTPUT: usize = 1;

/// The descriptor of a softmax along one axis. A row that holds NaN or +Inf, or only -Inf, becomes NaN.
///
/// Both tensors are row-major unless a layout is given. Nothing is checked until [`plan`](Softmax::plan).
///
/// ```
/// assert_eq!(kernelsmith::Softmax::new(&[3], 0).run(&[&[5.0, f32::NEG_INFINITY, 5.0]])?, [0.5, 0.0, 0.5]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Softmax {
    rows: Rows,
    #[serde(rename = "log")]
    is_log: bool,
}

/// The descriptor of a layer norm over some axes: `(x - mean) / sqrt(variance + epsilon) * scale + shift`.
///
/// Its inputs are `x`, and then the scale and the shift if it has them, which are row-major over those axes. Both
/// tensors are row-major unless a layout is given. Nothing is checked until [`plan`](LayerNorm::plan).
///
/// ```
/// let norm = kernelsmith::LayerNorm::new(&[1, 2], &[1]).epsilon(0.0).shift();
/// assert_eq!(norm.run(&[&[3.0, 7.0], &[10.0, 20.0]])?, [9.0, 21.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct LayerNorm {
    rows: Rows,
    epsilon: Exact,
    #[serde(rename = "scale")]
    has_scale: bool,
    #[serde(rename = "shift")]
    has_shift: bool,
}

/// A tensor, and the axes that a row of it spans.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Rows {
    shape: Vec<usize>,
    axes: Vec<usize>,
    layouts: Layouts,
}

operation!(Softmax => f32);
impl Key for Softmax {}
operation!(LayerNorm => f32);
impl Key for LayerNorm {}
layouts!(Softmax, rows.layouts);
layouts!(LayerNorm, rows.layouts);

impl Softmax {
    /// The softmax along `axis` of a tensor of at most eight axes.
    pub fn new(shape: &[usize], axis: usize) -> Softmax {
        Softmax { rows: Rows::new(shape, &[axis]), is_log: false }
    }

    /// Gives the logarithm of the softmax, which does not underflow.
    pub fn log(self) -> Softmax {
        Softmax { is_log: true, ..self }
    }

    fn lower(&self) -> Result<Lowered> {
        let x = Expr::input(0);
        // A NaN that the maximum passes over still reaches the sum.
        let maximum = Step::Fold(Fold::MaxNumber, x.clone(), None);
        let (saved, result) = match self.is_log {
            true => (None, self.result(&x, Step::value(0), Step::value(2))),
            false => (Some(OUTPUT), Expr::input(OUTPUT) * Step::value(2)),
        };
        let sum = Step::Fold(Fold::Sum, (x - Step::value(0)).exp(), saved);
        let steps = vec![maximum, sum, Step::Derive(self.scale()), Step::StoreEach(OUTPUT, result)];
        let mut lowered = self.rows.lower(&[], |_| Computation::reduce(steps))?;
        let whole = &lowered.stages[0][0];
        if let Some(chunks) = Chunks::new(whole).filter(Chunks::saves_traffic) {
            lowered.stages = self.in_chunks(whole, &chunks);
        }
        Ok(lowered)
    }

    /// What the result needs of the sum of the exponentials, which is the second step's value.
    fn scale(&self) -> Expr {
        if self.is_log { Step::value(1).ln() } else { 1.0 / Step::value(1) }
    }

    fn result(&self, x: &Expr, maximum: Expr, scale: Expr) -> Expr {
        if self.is_log { x - maximum - scale } else { (x - maximum).exp() * scale }
    }

    /// Finds the maximum and the sum in one pass over memory, by rescaling the sum as the maximum grows.
    fn in_chunks(&self, whole: &Job, chunks: &Chunks) -> Vec<Vec<Job>> {
        let [x, second, third] = Expr::inputs();
        let weight = (&x - Step::value(0)).exp();
        let statistics = [
            // From a finite start, a chunk that holds only minus infinity has a sum of zero.
            Statistic { empty: f32::MIN, ..Statistic::plain(Fold::MaxNumber, x.clone()) },
            Statistic { of_summary: &weight * &second, ..Statistic::plain(Fold::Sum, weight) },
        ];
        let finish = [Step::Store(0, Step::value(0)), Step::Store(1, self.scale())];
        let mut stages = chunks.stages(1, &statistics, &finish, &[]);
        let [input, output] = [0, OUTPUT].map(|operand| whole.operands[operand].clone());
        let operands = vec![output, input, chunks.summary(0, 0), chunks.summary(1, 0)];
        stages.push(vec![Job::merged(
            &whole.extents,
            |_| false,
            operands,
            Computation::Map(self.result(&x, second, third)),
        )]);
        stages
    }
}

impl LayerNorm {
    /// Normalises over `axes` of a tensor of at most eight, with an epsilon of 1e-5 and no scale or shift.
    pub fn new(shape: &[usize], axes: &[usize]) -> LayerNorm {
        LayerNorm { rows: Rows::new(shape, axes), epsilon: Exact::new(1e-5), has_scale: false, has_shift: false }
    }

    /// What is added to the variance.
    pub fn epsilon(self, epsilon: f32) -> LayerNorm {
        LayerNorm { epsilon: Exact::new(epsilon), ..self }
    }

    /// Multiplies by a further input.
    pub fn scale(self) -> LayerNorm {
        LayerNorm { has_scale: true, ..self }
    }

    /// Adds a further input.
    pub fn shift(self) -> LayerNorm {
        LayerNorm { has_shift: true, ..self }
    }

    fn lower(&self) -> Result<Lowered> {
        let names = [("the scale", self.has_scale), ("the shift", self.has_shift)];
        let parameters: Vec<_> = names.into_iter().filter_map(|(name, is_given)| is_given.then_some(name)).collect();
        let [_, _, first, second] = Expr::inputs();
        let result = |normal: Expr| match (self.has_scale, self.has_shift) {
            (true, true) => normal.mul_add(&first, &second),
            (true, false) => normal * &first,
            (false, true) => normal + &first,
            (false, false) => normal,
        };
        let store = |normal| Step::StoreEach(OUTPUT, result(normal));
        self.rows.lower(&parameters, |count| normalise(count, self.epsilon.get(), store).into())
    }
}

impl Rows {
    fn new(shape: &[usize], axes: &[usize]) -> Rows {
        Rows { shape: shape.to_vec(), axes: axes.to_vec(), layouts: Layouts::ROW_MAJOR }
    }

    /// `computation` gets the number of elements in a row.
    fn lower(&self, parameters: &[&'static str], computation: impl FnOnce(f32) -> Computation) -> Result<Lowered> {
        let rank = self.shape.len();
        let is_reduced = axis_set(&self.axes, self.shape.len())?;
        let (input, output) = self.layouts.tensors(&self.shape, &self.shape)?;
        let row = only(&self.shape, &is_reduced, true);
        let parameters = parameters.iter().map(|name| tensor(name, &row, &Layout::ChannelsFirst));
        let inputs: Vec<_> = [Ok(input)].into_iter().chain(parameters).collect::<Result<_>>()?;

        let mut operands: Vec<_> =
            (0..).zip(&inputs).map(|(i, input)| Operand::of(Home::Input(i), input, rank)).collect();
        operands.insert(OUTPUT, Operand::of(Home::Output(0), &output, rank));
        let computation = computation(row.iter().product::<usize>() as f32);
        let job = Job::merged(&self.shape, |axis| is_reduced[axis], operands, computation);
        Ok(Lowered { inputs, output, stages: vec![vec![job]], allows_in_place: true })
    }
}
