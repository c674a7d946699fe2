//! Reductions over any axes.

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::reduce::{FIRST_POSITION, Fold, MAX_POSITIONS, Step};
use kernelsmith_codegen::ir::BinaryOp;
use serde::{Deserialize, Serialize};

use super::chunks::{Chunks, Statistic};
use super::job::{Folds, Home, Job, Operand};
use super::plan::{Lowered, operation};
use super::{Layouts, average, axis_set, layouts, only};
use crate::plan::Key;
use crate::problem::{Element, Error, Layout, Result, Tensor};

/// What a [`Reduce`] computes. Each gives NaN if any element is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reduction {
    /// The sum, which is 0 for no elements.
    Sum,
    /// The mean, which is NaN for no elements.
    Mean,
    /// The greatest element. Planning fails if there is none.
    Max,
    /// The least element. Planning fails if there is none.
    Min,
}

/// The descriptor of a reduction over some axes. The output keeps them, with an extent of 1.
///
/// Both tensors are row-major unless a layout is given. Nothing is checked until [`plan`](Reduce::plan).
///
/// ```
/// use kernelsmith::{Reduce, Reduction};
///
/// let column_means = Reduce::new(Reduction::Mean, &[2, 2], &[0]);
/// assert_eq!(column_means.run(&[&[1.0, 2.0, 3.0, 6.0]])?, [2.0, 4.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Reduce {
    reduction: Reduction,
    shape: Vec<usize>,
    axes: Vec<usize>,
    layouts: Layouts,
}

/// The descriptor of an argmax or an argmin: like a [`Reduce`], with the extreme's index as a `u32`.
///
/// The first NaN wins, and otherwise the first of equals. Over several axes, the index counts in row-major order.
///
/// ```
/// assert_eq!(kernelsmith::ArgReduce::max(&[4], &[0]).run(&[&[1.0, 7.0, 7.0, 2.0]])?, [1]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct ArgReduce(Reduce);

operation!(Reduce => f32);
impl Key for Reduce {}
operation!(ArgReduce => u32);
impl Key for ArgReduce {}
layouts!(Reduce, layouts);
layouts!(ArgReduce, 0.layouts);

impl ArgReduce {
    /// The index of the greatest element along `axes`.
    pub fn max(shape: &[usize], axes: &[usize]) -> ArgReduce {
        ArgReduce(Reduce::new(Reduction::Max, shape, axes))
    }

    /// The index of the least element along `axes`.
    pub fn min(shape: &[usize], axes: &[usize]) -> ArgReduce {
        ArgReduce(Reduce::new(Reduction::Min, shape, axes))
    }

    fn lower(&self) -> Result<Lowered> {
        self.0.lower_to(true)
    }
}

impl Reduce {
    /// Reduces `axes` of a tensor of at most eight. With no axes, each element is reduced alone.
    pub fn new(reduction: Reduction, shape: &[usize], axes: &[usize]) -> Reduce {
        Reduce { reduction, shape: shape.to_vec(), axes: axes.to_vec(), layouts: Layouts::ROW_MAJOR }
    }

    pub(super) fn lower(&self) -> Result<Lowered> {
        self.lower_to(false)
    }

    fn lower_to(&self, is_index: bool) -> Result<Lowered> {
        let rank = self.shape.len();
        let is_reduced = axis_set(&self.axes, self.shape.len())?;
        let (input, output) = self.layouts.tensors(&self.shape, &only(&self.shape, &is_reduced, false))?;
        let output = output.holding(if is_index { Element::U32 } else { Element::F32 });
        let terms =
            Tensor::new("the input", Element::F32, only(&self.shape, &is_reduced, true), &Layout::ChannelsFirst)?;
        let fold = match self.reduction {
            Reduction::Sum | Reduction::Mean => Fold::Sum,
            _ if terms.is_empty() => {
                return Err(Error::Zero { field: "the extent of an axis that a maximum or minimum is taken over" });
            }
            Reduction::Max => Fold::Max,
            Reduction::Min => Fold::Min,
        };

        // There are as many statistics as sources, so the output is the same tensor with chunks and without.
        let mut sources = vec![Operand::of(Home::Input(0), &input, rank)];
        let mut statistics = vec![Statistic::plain(fold, Expr::input(0))];
        let mut result = Step::value(0);
        if is_index {
            check_positions("the number of elements that an index is taken over", terms.len())?;
            let [x, position] = Expr::inputs();
            let candidate = x.equal(Step::value(0)).select(&position, x.is_nan().select(&position, f32::INFINITY));
            sources.push(Operand::of(Home::Positions, &terms, rank));
            statistics.push(Statistic::plain(Fold::MinNumber, candidate));
            result = Step::value(1).binary(BinaryOp::SubInt, FIRST_POSITION);
        } else if self.reduction == Reduction::Mean {
            result = result / terms.len() as f32;
        }
        let rescue = |mean: Expr| {
            let terms = terms.len() as f32;
            (self.reduction == Reduction::Mean).then(|| average::rescue(mean, terms.into(), terms))
        };
        let count = sources.len();
        let finish = Step::Store(sources.len(), result.clone());
        let folds = statistics.iter().map(|statistic| Step::Fold(statistic.fold, statistic.of_element.clone(), None));
        let work = Folds::new(folds.chain([finish.clone()]).collect(), rescue(result)).into();
        sources.push(Operand::of(Home::Output(0), &output, rank));
        let job = Job::merged(&self.shape, |axis| is_reduced[axis], sources, work);
        let stages = match Chunks::new(&job) {
            Some(chunks) => {
                let mut stages = chunks.stages(count, &statistics, &[finish], &job.operands[count..]);
                // The summaries cannot undo an overflow, so a last stage looks at the stored means.
                if let rescue @ Some(_) = rescue(Step::value(0)) {
                    let review = vec![Step::Derive(Expr::input(count)), Step::Store(count, Step::value(0))];
                    stages.push(vec![Job { computation: Folds::new(review, rescue).into(), ..job }]);
                }
                stages
            }
            None => vec![vec![job]],
        };
        Ok(Lowered { inputs: vec![input], output, stages, allows_in_place: false })
    }
}

pub(super) fn check_positions(what: &'static str, count: usize) -> Result<()> {
    if count > MAX_POSITIONS { Err(Error::TooLarge { what, limit: MAX_POSITIONS as u64 }) } else { Ok(()) }
}
