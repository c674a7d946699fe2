//! Ordinary operations, each written once as jobs for the map and reduce generators.
//!
//! A descriptor checks itself and lists its [`Job`](job::Job)s. The [`schedule`] gives those [`kernels`], and
//! runs them in the tasks of a [`split`].

mod average;
mod choose;
mod chunks;
mod code;
mod cost;
mod custom;
mod elementwise;
mod job;
mod kernels;
mod moments;
mod normalize;
mod pad;
mod plan;
mod pool;
mod reduce;
mod schedule;
mod split;

use serde::{Deserialize, Serialize};

pub use self::code::CustomCode;
pub use self::custom::{Custom, Registry, Rows};
pub use self::elementwise::Elementwise;
pub(crate) use self::elementwise::broadcast;
pub use self::normalize::{LayerNorm, Softmax};
pub use self::pad::{Pad, PadMode};
pub use self::plan::OpPlan;
pub use self::pool::{Pool, PoolTraining, PoolTrainingPlan};
pub use self::reduce::{ArgReduce, Reduce, Reduction};
use crate::problem::{Element, Error, Layout, Result, Tensor};

pub(crate) const MAX_RANK: usize = 8;

/// The descriptor of any of these operations.
pub(crate) trait Operation {
    /// Checks it, and gives the inputs and the output of its plan without generating code.
    fn tensors(&self) -> Result<(Vec<Tensor>, Tensor)>;
}

/// The layouts of an operation's one input and its output.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Layouts {
    input: Layout,
    output: Layout,
}

impl Layouts {
    const ROW_MAJOR: Layouts = Layouts { input: Layout::ChannelsFirst, output: Layout::ChannelsFirst };

    fn tensors(&self, input: &[usize], output: &[usize]) -> Result<(Tensor, Tensor)> {
        Ok((tensor("the input", input, &self.input)?, tensor("the output", output, &self.output)?))
    }
}

/// The builder's methods of a descriptor that has [`Layouts`] in this field.
macro_rules! layouts {
    ($descriptor:ty, $($field:tt).+) => {
        impl $descriptor {
            /// How the input lies in memory.
            pub fn input_layout(mut self, layout: $crate::problem::Layout) -> Self {
                self.$($field).+.input = layout;
                self
            }

            /// How the output lies in memory. No two elements may overlap.
            pub fn output_layout(mut self, layout: $crate::problem::Layout) -> Self {
                self.$($field).+.output = layout;
                self
            }
        }
    };
}
use layouts;

fn tensor(name: &'static str, shape: &[usize], layout: &Layout) -> Result<Tensor> {
    if shape.len() > MAX_RANK {
        return Err(Error::TooLarge { what: "the number of axes", limit: MAX_RANK as u64 });
    }
    // Without a second axis there are no channels to move.
    let is_plain = shape.len() < 2 && *layout == Layout::ChannelsLast;
    Tensor::new(name, Element::F32, shape.to_vec(), if is_plain { &Layout::ChannelsFirst } else { layout })
}

/// For each of `rank` axes, whether it is among `axes`.
fn axis_set(axes: &[usize], rank: usize) -> Result<Vec<bool>> {
    let mut set = vec![false; rank];
    for &axis in axes {
        *set.get_mut(axis).filter(|is_listed| !**is_listed).ok_or(Error::Axis { axis, rank })? = true;
    }
    Ok(set)
}

/// `shape` with an extent of 1 on each axis whose membership of `set` is not `is_member`.
fn only(shape: &[usize], set: &[bool], is_member: bool) -> Vec<usize> {
    shape.iter().zip(set).map(|(&extent, &member)| if member == is_member { extent } else { 1 }).collect()
}
