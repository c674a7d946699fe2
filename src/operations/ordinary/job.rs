//! One kernel's worth of an operation: a box of indices, the tensors in it, and what to compute.

use std::cmp::Reverse;
use std::sync::Arc;

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::reduce::{Rescue, Step};

use super::custom::RowKernel;
use crate::problem::{Element, Tensor, merge_axes};

/// Where an operand is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Home {
    Input(usize),
    Output(usize),
    /// The scratch that all workers share.
    Scratch,
    /// Nowhere: each element is its own offset. See [`Reduce::positions`](kernelsmith_codegen::generators::reduce::Reduce).
    Positions,
    /// One number, which the kernel reads so that it can serve other jobs.
    Constant(f32),
}

#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub home: Home,
    pub element: Element,
    /// Of the box's corner, in elements.
    pub offset: usize,
    pub strides: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(super) enum Computation {
    /// The first operand is the output, and the expression's inputs follow.
    Map(Expr),
    Reduce(Arc<Folds>),
    /// Like a map of one axis.
    Custom(RowKernel),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Folds {
    pub steps: Vec<Step>,
    pub rescue: Option<Rescue>,
    /// The reduced extents are arguments, so that jobs share a kernel.
    pub is_variable: bool,
    /// An axis along which the gaps between stored elements belong to the same task, and may be rewritten.
    pub owns_gaps: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub extents: Vec<usize>,
    /// Where the box starts among those of its stage. Zero on axes past the end.
    pub corner: Vec<usize>,
    /// The axes before this are kept, and the others reduced.
    pub kept: usize,
    /// Tasks may split the axes before this.
    pub independent: usize,
    pub operands: Vec<Operand>,
    pub computation: Computation,
}

impl Home {
    /// Those of a map's operands.
    pub fn output_then_inputs() -> impl Iterator<Item = Home> {
        [Home::Output(0)].into_iter().chain((0..).map(Home::Input))
    }
}

impl Operand {
    /// One of floats.
    pub fn new(home: Home, strides: Vec<usize>) -> Operand {
        Operand { home, element: Element::F32, offset: 0, strides }
    }

    /// A tensor whose axes are the last of `rank`. It broadcasts along the others, and where its extent is 1.
    pub fn of(home: Home, tensor: &Tensor, rank: usize) -> Operand {
        let strides = [vec![0; rank - tensor.shape().len()], tensor.steps()].concat();
        Operand { home, element: tensor.element(), offset: 0, strides }
    }
}

impl Computation {
    pub fn reduce(steps: Vec<Step>) -> Computation {
        Folds::new(steps, None).into()
    }
}

impl Folds {
    pub fn new(steps: Vec<Step>, rescue: Option<Rescue>) -> Folds {
        Folds { steps, rescue, ..Folds::default() }
    }
}

impl From<Folds> for Computation {
    fn from(folds: Folds) -> Computation {
        Computation::Reduce(Arc::new(folds))
    }
}

impl Job {
    pub fn new(extents: Vec<usize>, kept: usize, operands: Vec<Operand>, computation: Computation) -> Job {
        Job { extents, corner: Vec::new(), kept, independent: kept, operands, computation }
    }

    /// A job on the fewest axes that do. The kept ones come first, and both kinds are in the first operand's order.
    pub fn merged(
        shape: &[usize],
        is_reduced: impl Fn(usize) -> bool,
        mut operands: Vec<Operand>,
        computation: Computation,
    ) -> Job {
        let mut extents = shape.to_vec();
        let mut order: Vec<usize> = (0..shape.len()).collect();
        order.sort_by_key(|&axis| (is_reduced(axis), Reverse(operands[0].strides[axis])));
        let mut strides: Vec<&mut [usize]> = operands.iter_mut().map(|operand| &mut operand.strides[..]).collect();
        for axes in order.chunk_by(|&outer, &inner| is_reduced(outer) == is_reduced(inner)) {
            merge_axes(axes.iter().copied(), &mut extents, &mut strides);
        }
        order.retain(|&axis| extents[axis] != 1);
        let pick = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect();
        operands.iter_mut().for_each(|operand| operand.strides = pick(&operand.strides));
        Job::new(pick(&extents), order.partition_point(|&axis| !is_reduced(axis)), operands, computation)
    }

    pub fn start(&self, axis: usize) -> usize {
        self.corner.get(axis).copied().unwrap_or(0)
    }

    /// Indices in the box.
    pub fn size(&self) -> f32 {
        self.extents.iter().map(|&extent| extent.max(1) as f32).product()
    }

    /// Indices of the reduced axes.
    pub fn terms(&self) -> f32 {
        self.extents[self.kept..].iter().map(|&extent| extent.max(1) as f32).product()
    }

    /// The size of an element of the first operand, which sets the pace through memory.
    pub fn element_bytes(&self) -> usize {
        self.operands[0].element.bytes()
    }

    /// The strides on `axis` of the operands that are in memory.
    pub fn strides(&self, axis: usize) -> impl Iterator<Item = usize> {
        self.operands.iter().filter(|operand| operand.home != Home::Positions).map(move |operand| operand.strides[axis])
    }
}
