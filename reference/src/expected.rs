//! An f64 result, its post-ops, and its comparison with an f32 one.

use std::cmp::Reverse;
use std::fmt;

use ndarray::{ArrayD, Axis, Dimension, Zip};

use crate::{View, doubt};

/// How many times the budget one element may be off by. Winograd's error gathers in the corners of its tiles, and the
/// worst of 10^8 elements is six deviations out, but one missing term of 10^4 is still ten times this at 1e-5.
const ELEMENT_SLACK: f64 = 100.0;

/// What an operation should give.
#[derive(Clone, Debug)]
pub struct Expected {
    values: ArrayD<f64>,
    /// The L2 norm that errors are relative to: the largest that the values have had. A post-op that shrinks the
    /// values, as a clip does, need not shrink the rounding errors already made.
    norm: f64,
    /// How far each value may be off without that counting as an error, after [`with_doubt`](Self::with_doubt).
    doubts: Option<ArrayD<f64>>,
}

impl Expected {
    /// The norm starts at no less than one typical output's, or a lone sum that happens to cancel could never pass.
    pub(crate) fn new(values: ArrayD<f64>) -> Self {
        Self { values, norm: 1.0, doubts: None }.measured()
    }

    fn measured(self) -> Self {
        let squares = self.values.fold(0.0, |sum, x| if x.is_finite() { sum + x * x } else { sum });
        Self { norm: self.norm.max(squares.sqrt()), ..self }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.values.shape()
    }

    /// How many of the values matter to the norm: those that are finite and not zero.
    pub fn samples(&self) -> f64 {
        self.values.iter().filter(|value| value.is_normal()).count() as f64
    }

    /// For post-ops that jump or have a pole, after which no tolerance in the result would do. Each element may then be
    /// whatever they make of a value that is as far off as one element may be under `budget`.
    pub fn with_doubt(self, budget: f64) -> Self {
        let typical = self.norm / (self.values.len() as f64).sqrt();
        let doubt = |x: f64| if x.is_finite() { ELEMENT_SLACK * budget * typical.max(x.abs()) } else { 0.0 };
        Self { doubts: Some(self.values.mapv(doubt)), ..self }
    }

    /// Multiplies the values, and the error allowed in them, by `factor`.
    pub fn scale(self, factor: f64) -> Self {
        let scale_doubt = |doubt: f64| if doubt.is_finite() { doubt * factor.abs() } else { doubt };
        let doubts = self.doubts.map(|doubts| doubts.mapv_into(scale_doubt));
        Self { values: self.values * factor, norm: self.norm * factor.abs(), doubts }
    }

    /// Sums over the axes on which `shape` is 1, which is the gradient of broadcasting from it.
    pub fn sum_to(self, shape: &[usize]) -> Self {
        let axes = (0..shape.len()).filter(|&axis| shape[axis] == 1).map(Axis);
        Self { values: axes.fold(self.values, |sums, axis| sums.sum_axis(axis).insert_axis(axis)), ..self }.measured()
    }

    /// Applies `function` to each value.
    pub fn map(mut self, function: impl Fn(f64) -> f64 + Send + Sync) -> Self {
        if self.doubts.is_some() {
            return self.combine(&crate::view(&[0.0], &[], &[]), |x, _| function(x));
        }
        self.values.par_mapv_inplace(function);
        self.measured()
    }

    /// Applies `function` to each value and its element of `operand`, whose axes of extent 1 broadcast.
    pub fn combine(mut self, operand: &View, function: impl Fn(f64, f64) -> f64) -> Self {
        let operand = operand.broadcast(self.values.shape()).expect("the operand broadcasts to the result");
        if let Some(doubts) = &mut self.doubts {
            Zip::from(&mut self.values).and(doubts).and(operand).for_each(|x, doubt, &y| {
                (*x, *doubt) = doubt::propagate(|x| function(x, y.into()), *x, *doubt, y.into());
            });
            return self.measured();
        }
        let order = self.memory_order();
        let pairs = Zip::from(self.values.view_mut().permuted_axes(&*order)).and(operand.permuted_axes(&*order));
        pairs.for_each(|x, &y| *x = function(*x, y.into()));
        self.measured()
    }

    /// Compares `actual` with these values, allowing a relative L2 error of `budget`.
    pub fn compare(&self, actual: &View, budget: f64) -> Comparison {
        assert_eq!(actual.shape(), self.values.shape(), "the result has the wrong shape");
        if let Some(doubts) = &self.doubts {
            let values = Zip::from(&self.values).and(doubts).and(actual).map_collect(doubt::nearest);
            return Self { values, norm: self.norm, doubts: None }.compare(actual, budget);
        }
        let typical = self.norm / (self.values.len() as f64).sqrt();
        let is_wrong = |expected: f64, actual: f32| match expected as f32 {
            rounded if rounded.is_nan() => !actual.is_nan(),
            rounded if rounded.is_infinite() => actual != rounded,
            _ => {
                let allowed = ELEMENT_SLACK * budget * typical.max(expected.abs());
                actual.is_nan() || (f64::from(actual) - expected).abs() > allowed
            }
        };
        let order = self.memory_order();
        let (mut squares, mut wrong) = (0.0, 0);
        let pairs = Zip::from(self.values.view().permuted_axes(&*order)).and(actual.view().permuted_axes(&*order));
        pairs.for_each(|&expected, &actual| {
            wrong += usize::from(is_wrong(expected, actual));
            let error = f64::from(actual) - expected;
            squares += if error.is_finite() { error * error } else { 0.0 };
        });
        let first_wrong = (wrong > 0).then(|| {
            let mut pairs = self.values.indexed_iter().zip(actual);
            let ((index, &expected), &actual) = pairs.find(|&((_, &e), &a)| is_wrong(e, a)).expect("one is wrong");
            (index.slice().to_vec(), expected, actual)
        });
        let relative_error = if squares == 0.0 { 0.0 } else { f64::sqrt(squares) / self.norm };
        Comparison { relative_error, wrong, total: actual.len(), budget, first_wrong }
    }

    /// The largest error of `actual`, where each element's is relative to the root of its own `squared_size`.
    /// It is infinite if an element is NaN, or is off at all where its size is zero.
    pub fn worst_error(&self, actual: &View, squared_sizes: &Expected) -> f64 {
        let elements = Zip::from(&self.values).and(actual).and(&squared_sizes.values);
        elements.fold(0.0, |worst, &expected, &actual, &squared_size| match (f64::from(actual) - expected).abs() {
            0.0 => worst,
            error if error.is_nan() => f64::INFINITY,
            error => worst.max(error / squared_size.sqrt()),
        })
    }

    /// The axes, outermost first. Walking them so is many times faster than in logical order.
    fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.values.ndim()).collect();
        order.sort_by_key(|&axis| (self.values.shape()[axis] > 1, Reverse(self.values.strides()[axis])));
        order
    }
}

impl From<&View<'_>> for Expected {
    fn from(values: &View) -> Self {
        Self::new(values.mapv(f64::from))
    }
}

/// How far a result is from the expected one.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The relative L2 error over the finite elements.
    pub relative_error: f64,
    /// Elements that are far off, or differ in being infinite or NaN.
    pub wrong: usize,
    /// Elements compared.
    pub total: usize,
    budget: f64,
    first_wrong: Option<(Vec<usize>, f64, f32)>,
}

impl Comparison {
    /// Whether the error is within the budget and no element is wrong.
    pub fn passed(&self) -> bool {
        self.wrong == 0 && self.relative_error <= self.budget
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "relative L2 error {:.2e}, budget {:.1e}", self.relative_error, self.budget)?;
        let Some((index, expected, actual)) = &self.first_wrong else { return Ok(()) };
        write!(f, "; {} of {} wrong, first {index:?}: {actual:e} for {expected:.7e}", self.wrong, self.total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view;

    fn passes(expected: Vec<f64>, actual: &[f32]) -> bool {
        let expected = Expected::new(ndarray::Array::from_vec(expected).into_dyn());
        expected.compare(&view(actual, &[actual.len()], &[1]), 1e-5).passed()
    }

    #[test]
    fn a_small_error_everywhere_fails_the_norm() {
        assert!(passes(vec![1.0; 100], &[1.000_005; 100]));
        assert!(!passes(vec![1.0; 100], &[1.000_02; 100]));
    }

    #[test]
    fn one_wrong_element_fails_a_big_tensor() {
        let mut actual = vec![1.0; 1_000_000];
        actual[777] = 1.002;
        assert!(!passes(vec![1.0; actual.len()], &actual));
    }

    #[test]
    fn infinities_and_nans_must_match() {
        let values = [1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        for (i, &expected) in values.iter().enumerate() {
            for (j, &actual) in values.iter().enumerate() {
                assert_eq!(passes(vec![expected.into()], &[actual]), i == j);
            }
        }
    }
}
