//! What cannot be planned as a whole is lowered as its parts: a fusion as its ops, and an op as its arithmetic.

use kernelsmith_codegen::Expr;

use super::Lowering;
use crate::graph::descriptor::Descriptor;
use crate::graph::formula::Formula;
use crate::graph::matcher::Group;
use crate::graph::view::{View, row_major};
use crate::graph::{Op, Value};
use crate::problem::{Error, PostOps, Result};

impl Lowering<'_> {
    /// Lowers `whole`. If a plan refuses, it undoes that and lowers `parts`, which is given the refusal.
    pub(super) fn whole_or_parts(
        &mut self,
        whole: impl FnOnce(&mut Self) -> Result<()>,
        parts: impl FnOnce(&mut Self, Error) -> Result<()>,
    ) -> Result<()> {
        let earlier_steps = self.steps.len();
        whole(self).or_else(|error| {
            // These are no limits of a plan, and what runs should not depend on the memory that happened to be free.
            if matches!(error, Error::OutOfMemory { .. } | Error::Choice { .. }) {
                return Err(error);
            }
            log::debug!(target: "kernelsmith::plan", "a step of a graph runs as its parts: {error}");
            // A buffer takes no room once its step is gone, and the parts give each result a new view.
            self.steps.truncate(earlier_steps);
            parts(self, error)
        })
    }

    pub(super) fn alone(&mut self, node: usize) -> Result<()> {
        let group = &Group::alone(node);
        self.whole_or_parts(|this| this.group(group, None), |this, refusal| this.apart(group, refusal))
    }

    /// Whether the registers and the stack hold all that an expression keeps alive depends on the back end. So of the
    /// limits of one op, `Graph::add` cannot find that one.
    fn apart(&mut self, group: &Group, refusal: Error) -> Result<()> {
        let node = &self.graph.nodes[group.chain[0]];
        match &node.op {
            Some(Op::Expr(expr)) => {
                self.step_by_step(expr, node.inputs.iter().map(|&value| self.view(value)).collect(), node.output())
            }
            Some(Op::Conv(conv)) => {
                let unchanged = Formula { expr: Expr::input(0), operands: Vec::new() };
                self.conv(group, &conv.clone().truncate_chain(0), unchanged)?;
                let post_ops = PostOps::new([1.0, 0.0], &conv.chain(), &conv.tensors()?.1)?;
                let mut inputs = vec![self.view(node.output())];
                for (&operand, shape) in node.inputs.iter().zip(conv.shapes()?.inputs).skip(2) {
                    inputs.push(self.plain_as(self.view(operand), &shape)?);
                }
                self.step_by_step(&post_ops.sink.expr, inputs, node.output())
            }
            _ => Err(refusal),
        }
    }

    /// Computes `result` from the inputs in `views`, with one plan for each node of the expression.
    fn step_by_step(&mut self, expr: &Expr, mut views: Vec<View>, result: Value) -> Result<()> {
        let shape = &self.graph.value(result).shape;
        for (step, read) in expr.steps(views.len()) {
            // A plan takes its shape from its inputs, so even a constant needs one.
            let read = if read.is_empty() { vec![0] } else { read };
            let output = self.fresh(shape, &row_major(shape.len()));
            self.map(step, read.into_iter().map(|index| views[index].clone()).collect(), &output)?;
            views.push(output);
        }
        self.views.extend(views.pop().map(|last| (result, last)));
        Ok(())
    }
}
