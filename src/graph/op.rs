//! The ops that a graph knows, and the shapes of their results.

use kernelsmith_codegen::Expr;

use super::descriptor::{Descriptor, Shapes, Single};
use super::{DataType, Definition, elements};
use crate::operations::conv::Conv;
use crate::operations::ordinary::{LayerNorm, MAX_RANK, Pad, Pool, Reduce, Softmax, broadcast};
use crate::plan::MAX_BATCH_AXES;
use crate::problem::{Activation, Error, Operator, Result, check_expr, check_rank};

/// What a node of a [`Graph`](super::Graph) computes. Its tensors have at most eight axes, none of them empty.
///
/// Element-wise ops broadcast as in NumPy. An op that holds a descriptor takes the inputs that the descriptor's plan
/// would, though they may differ in axes of extent 1. Their axes and the result's are the logical ones, and the graph
/// chooses the layouts: a descriptor is refused if its input's or its output's is neither the default nor row-major.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Op {
    /// Takes the image, the filter, and the operands of the descriptor's post-ops, such as a bias. None may be a `Sum`.
    ///
    /// If the descriptor's filter is channels-last, the value is too: its shape is `[o, h, w, i]`.
    Conv(Conv),
    /// Multiplies the matrices in the last two axes of two inputs. The other axes broadcast.
    MatMul,
    /// Takes `x`, and for each of its channels (axis 1) a scale, a shift, a mean and a variance, as in inference.
    ///
    /// It gives `x * factor + (shift - mean * factor)`, where the factor is `scale / sqrt(variance + epsilon)`.
    BatchNorm {
        /// What is added to the variance.
        epsilon: f32,
    },
    /// Combines two inputs.
    Binary(Operator),
    /// Applies a function to one input.
    Activation(Activation),
    /// Takes a condition, the value where it is true or not zero, and the value elsewhere.
    Select,
    /// Any element-wise function of the inputs.
    Expr(Expr),
    /// The softmax of one input.
    Softmax {
        /// The axis along which the results sum to 1.
        axis: usize,
    },
    /// The logarithm of the softmax.
    LogSoftmax {
        /// As for the softmax.
        axis: usize,
    },
    /// Takes `x`, and the scale and the shift if the descriptor has them.
    LayerNorm(LayerNorm),
    /// Reduces one input.
    Reduce(Reduce),
    /// Pools one image.
    Pool(Pool),
    /// Pads one input.
    Pad(Pad),
    /// Reorders the axes.
    Transpose {
        /// Axis `i` of the result is axis `order[i]` of the input.
        order: Vec<usize>,
    },
    /// The same elements in the same row-major order.
    Reshape {
        /// The result's shape.
        shape: Vec<usize>,
    },
    /// Stretches axes of extent 1, and adds axes in front.
    Broadcast {
        /// The result's shape.
        shape: Vec<usize>,
    },
    /// Repeats each index of an axis where it stands, as PyTorch's `repeat_interleave` does.
    Repeat {
        /// The axis that grows.
        axis: usize,
        /// How often each index stands in the result.
        times: usize,
    },
}

impl Op {
    pub(super) fn is_elementwise(&self) -> bool {
        matches!(self, Op::BatchNorm { .. } | Op::Binary(_) | Op::Activation(_) | Op::Select | Op::Expr(_))
    }

    /// Whether it only changes where elements are found.
    pub(super) fn is_view(&self) -> bool {
        self.is_reversible() || matches!(self, Op::Broadcast { .. } | Op::Repeat { .. })
    }

    /// Whether it is a view that can be written through.
    pub(super) fn is_reversible(&self) -> bool {
        matches!(self, Op::Transpose { .. } | Op::Reshape { .. })
    }

    /// The descriptor of an op that is one of the ordinary operations, given the shape of its first input.
    pub(super) fn single(&self, shape: &[usize]) -> Option<Box<dyn Single>> {
        Some(match self.clone() {
            Op::Softmax { axis } => Box::new(Softmax::new(shape, axis)),
            Op::LogSoftmax { axis } => Box::new(Softmax::new(shape, axis).log()),
            Op::LayerNorm(descriptor) => Box::new(descriptor),
            Op::Reduce(descriptor) => Box::new(descriptor),
            Op::Pool(descriptor) => Box::new(descriptor),
            Op::Pad(descriptor) => Box::new(descriptor),
            _ => return None,
        })
    }

    /// Checks the inputs, and gives the result's type and shape.
    pub(super) fn result(&self, inputs: &[&Definition]) -> Result<(DataType, Vec<usize>)> {
        let first = inputs.first().ok_or(Error::Zero { field: "the number of an op's inputs" })?;
        let conditions = usize::from(self.is_view() || matches!(self, Op::Select));
        if inputs[conditions..].iter().any(|input| input.data_type != DataType::F32) {
            return Err(Error::Invalid { field: "an input that is not a condition", expected: "f32" });
        }
        if !matches!(first.data_type, DataType::F32 | DataType::Bool) {
            return Err(Error::Invalid { field: "a condition, or the input of a view", expected: "f32 or bool" });
        }
        let shapes: Vec<&[usize]> = inputs.iter().map(|input| &input.shape[..]).collect();
        shapes.iter().try_for_each(|shape| check_shape(shape))?;
        let shape = self.shape(&shapes)?;
        check_shape(&shape)?;
        Ok((if self.is_view() { first.data_type } else { DataType::F32 }, shape))
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        if let Some(single) = self.single(inputs[0]) {
            return fit(inputs, single.shapes()?);
        }
        let count = match self {
            Op::Conv(conv) => {
                return fit(inputs, conv.shapes()?).and_then(|shape| conv.check_plannable().map(|()| shape));
            }
            Op::Expr(expr) => return check_expr(expr, inputs.len()).and_then(|()| broadcast(inputs)),
            Op::MatMul | Op::Binary(_) => 2,
            Op::Select => 3,
            Op::BatchNorm { .. } => 5,
            _ => 1,
        };
        check_rank("the list of inputs", inputs.len(), count)?;
        let (first, rank) = (inputs[0], inputs[0].len());
        let invalid = |field, expected| Err(Error::Invalid { field, expected });
        match self {
            Op::MatMul => {
                let ([a @ .., rows, depth], [b @ .., b_depth, columns]) = (first, inputs[1]) else {
                    return invalid("a factor", "of at least two axes");
                };
                const { assert!(MAX_RANK <= MAX_BATCH_AXES + 2) };
                check_input(1, inputs[1], depth == b_depth, &[b, &[*depth, *columns]].concat())?;
                Ok([broadcast(&[a, b])?, vec![*rows, *columns]].concat())
            }
            Op::BatchNorm { .. } => {
                let channels = first.get(1..2).ok_or(Error::Axis { axis: 1, rank })?;
                (1..count).try_for_each(|i| check_input(i, inputs[i], inputs[i] == channels, channels))?;
                Ok(first.to_vec())
            }
            Op::Transpose { order } if order.len() == rank && (0..rank).all(|axis| order.contains(&axis)) => {
                Ok(order.iter().map(|&axis| first[axis]).collect())
            }
            Op::Transpose { .. } => invalid("the order of a transpose", "a list of all the input's axes"),
            Op::Reshape { shape } => {
                check_input(0, first, elements(shape)? == elements(first)?, shape).map(|()| shape.clone())
            }
            Op::Broadcast { shape } => {
                let fits = broadcast(&[first, shape])? == *shape;
                check_input(0, first, fits, shape).map(|()| shape.clone())
            }
            &Op::Repeat { axis, times } => {
                let mut shape = first.to_vec();
                let extent = shape.get_mut(axis).ok_or(Error::Axis { axis, rank })?;
                *extent = extent.saturating_mul(times);
                Ok(shape)
            }
            _ => broadcast(inputs),
        }
    }
}

fn check_shape(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(Error::TooLarge { what: "the number of axes", limit: MAX_RANK as u64 });
    }
    if shape.contains(&0) { Err(Error::Zero { field: "an extent of an op that is not opaque" }) } else { Ok(()) }
}

fn check_input(input: usize, given: &[usize], fits: bool, needed: &[usize]) -> Result<()> {
    if fits { Ok(()) } else { Err(Error::InputShape { input, given: given.into(), needed: needed.into() }) }
}

/// The shape of a descriptor's output, if `inputs` are those that it expects.
fn fit(inputs: &[&[usize]], expected: Shapes) -> Result<Vec<usize>> {
    check_rank("the list of inputs", inputs.len(), expected.inputs.len())?;
    let squeezed = |shape: &[usize]| shape.iter().copied().filter(|&extent| extent != 1).collect::<Vec<_>>();
    for (input, (given, needed)) in inputs.iter().zip(&expected.inputs).enumerate() {
        check_input(input, given, squeezed(given) == squeezed(needed), needed)?;
    }
    Ok(expected.result)
}
