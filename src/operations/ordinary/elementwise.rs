//! Element-wise expressions of broadcasting inputs.

use kernelsmith_codegen::Expr;
use kernelsmith_isa::as_text;
use serde::{Deserialize, Serialize};

use super::job::{Computation, Home, Job, Operand};
use super::plan::{Lowered, operation};
use super::tensor;
use crate::plan::Key;
use crate::problem::{Activation, Error, Layout, Operator, Result, check_expr};

/// What errors call the inputs, of which there are at most this many.
const INPUTS: [&str; 8] = ["input 0", "input 1", "input 2", "input 3", "input 4", "input 5", "input 6", "input 7"];

/// The descriptor of an expression that is computed for every element, in one pass.
///
/// Inputs broadcast as in NumPy. All tensors are row-major unless a layout is given. Nothing is checked until
/// [`plan`](Elementwise::plan).
///
/// ```
/// use kernelsmith::{Elementwise, Expr};
///
/// let [x, y] = Expr::inputs();
/// let distance = Elementwise::new((x - y).abs(), &[&[2, 1], &[2]]);
/// assert_eq!(distance.run(&[&[1.0, 10.0], &[2.0, 4.0]])?, [1.0, 3.0, 8.0, 6.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Elementwise {
    #[serde(with = "as_text")]
    expr: Expr,
    shapes: Vec<Vec<usize>>,
    /// Each with its input's number. The last for an input counts.
    layouts: Vec<(usize, Layout)>,
    output: Layout,
}

operation!(Elementwise => f32);
impl Key for Elementwise {}

impl Elementwise {
    /// An expression of at most eight inputs, with one shape for each. A shape has at most eight axes.
    pub fn new(expr: impl Into<Expr>, shapes: &[&[usize]]) -> Elementwise {
        let shapes = shapes.iter().map(|shape| shape.to_vec()).collect();
        Elementwise { expr: expr.into(), shapes, layouts: Vec::new(), output: Layout::ChannelsFirst }
    }

    /// An activation of one input.
    pub fn unary(activation: Activation, shape: &[usize]) -> Elementwise {
        Elementwise::new(activation.apply(Expr::input(0)), &[shape])
    }

    /// An operator on two inputs.
    pub fn binary(operator: Operator, lhs: &[usize], rhs: &[usize]) -> Elementwise {
        Elementwise::new(operator.apply(Expr::input(0), Expr::input(1)), &[lhs, rhs])
    }

    /// The gradient of an activation's input. The inputs are the gradient of its result, and then its own input.
    pub fn gradient(activation: Activation, shape: &[usize]) -> Elementwise {
        Elementwise::new(activation.gradient(Expr::input(1), Expr::input(0)), &[shape, shape])
    }

    /// How input number `input` lies in memory.
    pub fn input_layout(mut self, input: usize, layout: Layout) -> Elementwise {
        self.layouts.push((input, layout));
        self
    }

    /// How the output lies in memory. No two elements may overlap.
    pub fn output_layout(self, output: Layout) -> Elementwise {
        Elementwise { output, ..self }
    }

    pub(super) fn lower(&self) -> Result<Lowered> {
        let names = input_names(self.shapes.len())?;
        check_expr(&self.expr, names.len())?;
        if self.layouts.iter().any(|&(input, _)| input >= names.len()) {
            return Err(Error::Invalid { field: "the input of a layout", expected: "one that has a shape" });
        }
        let mut inputs = Vec::new();
        for (input, (given, name)) in self.shapes.iter().zip(names).enumerate() {
            let layout = self.layouts.iter().rfind(|(number, _)| *number == input);
            inputs.push(tensor(name, given, layout.map_or(&Layout::ChannelsFirst, |(_, layout)| layout))?);
        }
        let shape = broadcast(&self.shapes)?;
        let output = tensor("the output", &shape, &self.output)?;

        let operands = Home::output_then_inputs().zip([&output].into_iter().chain(&inputs));
        let operands = operands.map(|(home, tensor)| Operand::of(home, tensor, shape.len())).collect();
        let job = Job::merged(&shape, |_| false, operands, Computation::Map(self.expr.clone()));
        Ok(Lowered { inputs, output, stages: vec![vec![job]], allows_in_place: true })
    }
}

pub(super) fn input_names(count: usize) -> Result<&'static [&'static str]> {
    INPUTS.get(..count).ok_or(Error::TooLarge { what: "the number of inputs", limit: INPUTS.len() as u64 })
}

/// The shape that all of `shapes` broadcast to.
pub(crate) fn broadcast(shapes: &[impl AsRef<[usize]>]) -> Result<Vec<usize>> {
    shapes.iter().map(AsRef::as_ref).enumerate().try_fold(Vec::new(), |others, (input, given)| {
        broadcast_pair(&others, given).ok_or_else(|| Error::Shapes {
            input,
            given: given.into(),
            others: others.into(),
        })
    })
}

fn broadcast_pair(first: &[usize], second: &[usize]) -> Option<Vec<usize>> {
    let from_end = |shape: &[usize], distance| shape.iter().rev().nth(distance).copied().unwrap_or(1);
    let extent = |distance| match (from_end(first, distance), from_end(second, distance)) {
        (1, other) | (other, 1) => Some(other),
        (first, second) => (first == second).then_some(first),
    };
    (0..first.len().max(second.len())).rev().map(extent).collect()
}
