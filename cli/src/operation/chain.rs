//! What follows the main operation: a bias, and then post-ops.

use kernelsmith::{Operator, PostOp, Spans, Tensor};
use kernelsmith_reference::{Expected, View};

use super::formula::Formula;
use super::oracle;
use crate::base::stop::{Result, Stop};
use crate::syntax::layout::Tag;

/// One step of a chain.
pub struct Link {
    post_op: PostOp,
    /// What `post_op` computes, if it is an expression.
    formula: Option<Formula>,
    /// The layout asked of its operand.
    tag: Option<Tag>,
}

pub struct Chain(pub Vec<Link>);

impl Link {
    pub fn binary(operator: Operator, spans: Spans) -> Link {
        PostOp::Binary { operator, spans }.into()
    }

    pub fn formula(formula: Formula, operand: Option<Spans>) -> Link {
        let post_op = PostOp::Expr { expr: formula.expr(), operands: operand.into_iter().collect() };
        Link { post_op, formula: Some(formula), tag: None }
    }

    pub fn with_tag(self, tag: Option<Tag>) -> Link {
        Link { tag, ..self }
    }

    fn has_operand(&self) -> bool {
        match &self.post_op {
            PostOp::Expr { operands, .. } => !operands.is_empty(),
            post_op => matches!(post_op, PostOp::Binary { .. }),
        }
    }
}

impl From<PostOp> for Link {
    fn from(post_op: PostOp) -> Link {
        Link { post_op, formula: None, tag: None }
    }
}

impl Chain {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn post_ops(&self) -> impl Iterator<Item = PostOp> {
        self.0.iter().map(|link| link.post_op.clone())
    }

    pub fn reads_destination(&self) -> bool {
        self.0.iter().any(|link| matches!(link.post_op, PostOp::Sum { .. }))
    }

    /// Skips the problem if an operand's tag is not the layout that the plan gave it.
    pub fn check_layouts(&self, operands: &[Tensor]) -> Result<()> {
        for (link, operand) in self.0.iter().filter(|link| link.has_operand()).zip(operands) {
            let Some(tag) = &link.tag else { continue };
            let (shape, asked) = (operand.shape(), tag.strides(operand.shape())?);
            if (0..shape.len()).any(|axis| shape[axis] > 1 && asked[axis] != operand.strides()[axis]) {
                return Err(Stop::Skipped("a post-op's operand must have the destination's order of axes".into()));
            }
        }
        Ok(())
    }

    /// What the chain makes of `sums`, given its operands and the destination as it was.
    pub fn expected(&self, sums: Expected, operands: &[View], old: &View) -> Expected {
        let is_ill_conditioned = self.0.iter().filter_map(|link| link.formula).any(Formula::is_ill_conditioned);
        let sums = if is_ill_conditioned { sums.with_doubt(oracle::BUDGET) } else { sums };
        let mut operands = operands.iter();
        self.0.iter().fold(sums, |values, link| {
            let operand = link.has_operand().then(|| operands.next().expect("the plan has each link's operand"));
            match (link.formula, operand) {
                (Some(formula), Some(operand)) => values.combine(operand, |x, y| formula.reference(x, y)),
                (Some(formula), None) => values.map(|x| formula.reference(x, 0.0)),
                (None, _) => {
                    oracle::apply(values, std::slice::from_ref(&link.post_op), operand.cloned().as_slice(), old)
                }
            }
        })
    }
}
