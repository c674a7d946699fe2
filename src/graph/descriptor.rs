//! The ops that hold a descriptor: which values they take, and what a descriptor's layouts mean in a graph.

use super::view::row_major;
use crate::operations::conv::Conv;
use crate::operations::ordinary::{LayerNorm, OpPlan, Operation, Pad, Pool, Reduce, Softmax};
use crate::plan::Context;
use crate::problem::{Element, Error, Layout, Result, Tensor};

/// The shapes of the values that an op takes, and of the one that it gives.
pub(super) struct Shapes {
    pub inputs: Vec<Vec<usize>>,
    pub result: Vec<usize>,
}

pub(super) trait Descriptor {
    /// Checks all that could keep it from being planned.
    fn shapes(&self) -> Result<Shapes>;
}

/// An ordinary operation on one tensor, and perhaps some parameters.
pub(super) trait Single: Descriptor {
    fn plan_between(&self, input: Layout, output: Layout, context: &Context) -> Result<OpPlan>;
}

/// Whether the builder's method of a descriptor would change nothing with this layout.
macro_rules! has_layout {
    ($descriptor:expr, $method:ident, $layout:ident) => {
        $descriptor.clone().$method(Layout::$layout) == *$descriptor
    };
}

/// Each descriptor comes with its default layout.
macro_rules! singles {
    ($($descriptor:ty: $default:ident),*) => {$(
        impl Descriptor for $descriptor {
            fn shapes(&self) -> Result<Shapes> {
                let is_default = [has_layout!(self, input_layout, $default), has_layout!(self, output_layout, $default)];
                Shapes::new(&self.tensors()?, is_default)
            }
        }

        impl Single for $descriptor {
            fn plan_between(&self, input: Layout, output: Layout, context: &Context) -> Result<OpPlan> {
                self.clone().input_layout(input).output_layout(output).plan_in(context)
            }
        }
    )*};
}

singles!(Softmax: ChannelsFirst, LayerNorm: ChannelsFirst, Reduce: ChannelsFirst, Pad: ChannelsFirst, Pool: ChannelsLast);

impl Descriptor for Conv {
    fn shapes(&self) -> Result<Shapes> {
        let tensors = self.tensors()?;
        let is_default =
            [has_layout!(self, input_layout, ChannelsLast), has_layout!(self, output_layout, ChannelsLast)];
        let mut shapes = Shapes::new(&tensors, is_default)?;
        if has_channels_last_filter(self) {
            shapes.inputs[1][1..].rotate_left(1);
        } else if !is_row_major(&tensors.0[1]) {
            let expected = "row-major or channels-last in a graph, where `Op::Transpose` says any other";
            return Err(Error::Invalid { field: "the filter's layout", expected });
        }
        Ok(shapes)
    }
}

/// Such a filter is a value whose axes are in the order of memory, with the channels last.
pub(super) fn has_channels_last_filter(conv: &Conv) -> bool {
    has_layout!(conv, filter_layout, ChannelsLast)
}

impl Shapes {
    /// A value is row-major along the logical axes. So a layout of the first input or of the output is refused unless
    /// it says the same, or `is_default` and so says nothing.
    fn new((inputs, output): &(Vec<Tensor>, Tensor), is_default: [bool; 2]) -> Result<Shapes> {
        let tensors = [("the input's layout", &inputs[0]), ("the output's layout", output)];
        for ((field, tensor), is_default) in tensors.into_iter().zip(is_default) {
            if !is_default && !is_row_major(tensor) {
                let expected = "the default or row-major in a graph, where `Op::Transpose` says any other";
                return Err(Error::Invalid { field, expected });
            }
        }
        Ok(Shapes { inputs: inputs.iter().map(|input| input.shape().into()).collect(), result: output.shape().into() })
    }
}

fn is_row_major(tensor: &Tensor) -> bool {
    let dense =
        Tensor::dense("a value", Element::F32, tensor.shape().into(), row_major(tensor.shape().len()).into_iter());
    dense.is_ok_and(|dense| dense.steps() == tensor.steps())
}
