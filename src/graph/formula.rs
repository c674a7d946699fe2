//! The element-wise ops of a group as one expression.

use std::collections::BTreeMap;

use kernelsmith_codegen::Expr;

use super::matcher::Group;
use super::{Graph, Node, Op, Value};
use crate::problem::MAX_BINARY_POST_OPS;

/// The most tensors that an element-wise kernel reads.
pub(super) const MAX_TENSORS: usize = MAX_BINARY_POST_OPS + 1;

/// An expression whose input 0 is the result of the group's first op, unless that is element-wise too.
pub(super) struct Formula {
    pub expr: Expr,
    /// The other inputs.
    pub operands: Vec<Operand>,
}

#[derive(PartialEq)]
pub(super) enum Operand {
    Value(Value),
    /// A function of vectors, with one result for each channel of a tensor of this rank.
    Channels {
        expr: Expr,
        vectors: Vec<Value>,
        rank: usize,
    },
}

struct Builder<'a> {
    graph: &'a Graph,
    known: BTreeMap<Value, Expr>,
    operands: Vec<Operand>,
    first_operand: usize,
}

impl Formula {
    pub fn new(graph: &Graph, group: &Group) -> Result<Formula, String> {
        let nodes = group.split(graph).0;
        let (first, last) = (&graph.nodes[nodes[0]], graph.nodes[nodes[nodes.len() - 1]].output());
        let mut builder = Builder { graph, known: BTreeMap::new(), operands: Vec::new(), first_operand: 0 };
        let mut room = MAX_TENSORS;
        if !first.is(Op::is_elementwise) {
            if graph.value(last).shape != graph.value(first.output()).shape {
                return Err(format!("the result of op {} is broadcast", nodes[0]));
            }
            builder.known.insert(first.output(), Expr::input(0));
            // Inputs after the first two belong to post-ops that the op came with.
            (builder.first_operand, room) = (1, MAX_BINARY_POST_OPS + 2 - first.inputs.len());
        }
        for &number in &nodes[builder.first_operand..] {
            let node = &graph.nodes[number];
            // The formula's values line up with the last axes of its result, and these with the channels.
            let vectors = if let Some(Op::BatchNorm { .. }) = node.op { &node.inputs[1..] } else { &[] };
            if vectors.iter().any(|vector| builder.known.contains_key(vector)) {
                return Err(format!("op {number} needs its parameters before it starts"));
            }
            let expr = builder.node(node);
            builder.known.insert(node.output(), expr);
        }
        let formula = Formula { expr: builder.value(last), operands: builder.operands };
        if formula.operands.len() > room {
            return Err(format!("one kernel reads at most {room} tensors here"));
        }
        if formula.expr.is_too_large() { Err("the expression is too large for one kernel".into()) } else { Ok(formula) }
    }
}

impl Builder<'_> {
    fn operand(&mut self, operand: Operand) -> Expr {
        let index = self.operands.iter().position(|known| *known == operand).unwrap_or_else(|| {
            self.operands.push(operand);
            self.operands.len() - 1
        });
        Expr::input(self.first_operand + index)
    }

    fn value(&mut self, value: Value) -> Expr {
        let known = self.known.get(&value).cloned().or(self.graph.scalar(value).map(Expr::from));
        known.unwrap_or_else(|| self.operand(Operand::Value(value)))
    }

    fn node(&mut self, node: &Node) -> Expr {
        if let (&Some(Op::BatchNorm { epsilon }), &[x, scale, shift, mean, variance]) = (&node.op, &node.inputs[..]) {
            return self.batch_norm(x, [scale, variance, mean, shift], epsilon);
        }
        let inputs: Vec<Expr> = node.inputs.iter().map(|&value| self.value(value)).collect();
        match (&node.op, &inputs[..]) {
            (Some(Op::Binary(operator)), [lhs, rhs]) => operator.apply(lhs.clone(), rhs.clone()),
            (Some(Op::Activation(function)), [x]) => function.apply(x),
            (Some(Op::Select), [condition, then, otherwise]) => condition.equal(0.0).select(otherwise, then),
            (Some(Op::Expr(expr)), _) => expr.substitute(|input| inputs[input].clone()),
            _ => unreachable!("the op is element-wise, and its inputs were counted when it was added"),
        }
    }

    /// One multiply-add, whose two operands are worked out beforehand if the statistics are constants.
    fn batch_norm(&mut self, x: Value, vectors: [Value; 4], epsilon: f32) -> Expr {
        let ([scale, variance, mean, shift], rank) = (Expr::inputs(), self.graph.value(x).shape.len());
        let factor = scale / (variance + epsilon).sqrt();
        let [factor, offset] = [factor.clone(), shift - mean * factor].map(|expr| {
            let vectors = vectors[..expr.input_count()].to_vec();
            self.operand(Operand::Channels { expr, vectors, rank })
        });
        self.value(x).mul_add(factor, offset)
    }
}
