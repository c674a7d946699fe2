//! Recognising attention however it is spelt.

mod lower;

use super::matcher::Group;
use super::{Graph, Node, Op, Value};
use crate::operations::attention::Select;
use crate::problem::{Activation, Exact, Operator};

/// The parts of a chain that is attention. The scores are "turned" wherever their last two axes have been swapped.
pub(super) struct Recognised {
    /// The scales before the first product that are part of `scale`, each with its input.
    pub folded: Vec<(usize, Value)>,
    scale: f64,
    mask: Option<Masking>,
    /// The first product's rows are keys, and its columns queries.
    keys_are_rows: bool,
    v: Value,
    /// The weights are the second product's right factor, so V and the result are transposed.
    v_is_first: bool,
}

struct Masking {
    mask: Value,
    /// `None` adds the mask.
    select: Option<Select>,
    /// The scores that come out.
    scores: Value,
    is_turned: bool,
}

/// The input of a node that multiplies by a constant, and that constant.
pub(super) fn as_scale(graph: &Graph, node: &Node) -> Option<(Value, f64)> {
    let scalar = |value| graph.scalar(value).map(f64::from);
    match (node.op.as_ref()?, &node.inputs[..]) {
        (Op::Binary(Operator::Mul), &[a, b]) => Some(a).zip(scalar(b)).or(Some(b).zip(scalar(a))),
        (Op::Binary(Operator::Div), &[a, b]) => Some((a, scalar(b)?.recip())),
        (&Op::Activation(Activation::Linear { scale, shift: 0.0 }), &[a]) => Some((a, scale.into())),
        _ => None,
    }
}

/// The mask and how it applies, if the node masks `scores`.
fn as_mask(graph: &Graph, node: &Node, scores: Value) -> Option<(Value, Option<Select>)> {
    let select = |hides_on, fill| Some(Select { hides_on, fill: Exact::new(graph.scalar(fill)?) });
    match (node.op.as_ref()?, &node.inputs[..]) {
        (Op::Binary(Operator::Add), &[a, b]) => Some((if a == scores { b } else { a }, None)),
        (Op::Select, &[mask, then, fill]) if then == scores => Some((mask, Some(select(false, fill)?))),
        (Op::Select, &[mask, fill, otherwise]) if otherwise == scores => Some((mask, Some(select(true, fill)?))),
        _ => None,
    }
}

impl Recognised {
    pub fn new(graph: &Graph, group: &Group) -> Result<Recognised, String> {
        let (nodes, shape) = (group.split(graph).0, |value| &graph.value(value).shape[..]);
        let (mut scale, mut mask, mut keys_are_rows, mut is_turned) = (1.0, None, None, false);
        for pair in nodes.windows(2) {
            let (scores, node) = (graph.nodes[pair[0]].output(), &graph.nodes[pair[1]]);
            let refuse = |reason: &str| Err(format!("op {} {reason}", pair[1]));
            let (before, after) = (shape(scores), shape(node.output()));
            let rows = before.len() - 2;
            if graph.value(scores).users != pair[1..] {
                return Err(format!("the result of op {} is used more than once", pair[0]));
            }
            match node.op {
                Some(Op::Transpose { ref order }) if order[..rows].is_sorted() && order[rows..] == [rows + 1, rows] => {
                    is_turned = !is_turned;
                    continue;
                }
                Some(Op::Reshape { .. }) if after.ends_with(&before[rows..]) => {}
                Some(ref op) if op.is_view() => return refuse("mixes the queries or the keys with other axes"),
                Some(Op::Softmax { axis }) if axis >= rows => keys_are_rows = Some((axis == rows) != is_turned),
                Some(Op::Softmax { .. }) => return refuse("is a softmax over the batch or the heads"),
                Some(Op::MatMul) if keys_are_rows != Some((node.inputs[1] == scores) != is_turned) => {
                    return refuse("does not sum over the axis of the softmax");
                }
                Some(Op::MatMul) => {}
                _ if keys_are_rows.is_some() => return refuse("comes between the softmax and the second product"),
                _ if mask.is_some() => return refuse("comes between the mask and the softmax"),
                _ if let Some((_, factor)) = as_scale(graph, node) => scale *= factor,
                _ if let Some((found, select)) = as_mask(graph, node, scores) => {
                    mask = Some(Masking { mask: found, select, scores: node.output(), is_turned });
                }
                _ => return refuse("is neither a scale by a constant nor a mask"),
            }
            let is_product = matches!(node.op, Some(Op::MatMul));
            if matrices(after) != matrices(before) || !(is_product || after.ends_with(&before[rows..])) {
                return refuse("broadcasts the scores");
            }
        }

        let (keys_are_rows, second) = (keys_are_rows == Some(true), &graph.nodes[nodes[nodes.len() - 1]]);
        let v_is_first = keys_are_rows != is_turned;
        let v = second.inputs[usize::from(!v_is_first)];
        let mut found = Recognised { folded: Vec::new(), scale, mask, keys_are_rows, v, v_is_first };
        graph.nodes[nodes[0]].inputs.iter().for_each(|&factor| found.fold_scales(graph, group, factor));
        // Q is scaled before the product, where a factor of zero or infinity would not give the same.
        if (found.scale as f32).is_normal() { Ok(found) } else { Err(format!("the scales come to {:e}", found.scale)) }
    }

    /// Takes in the scales that lead to a factor of the first product. One that something else reads too stays a step
    /// of its own.
    fn fold_scales(&mut self, graph: &Graph, group: &Group, mut value: Value) {
        let is_private = |value| graph.value(value).users.len() == 1;
        while let Some(node) = graph.value(value).producer.filter(|n| group.feeders.contains(n) && is_private(value)) {
            value = match as_scale(graph, &graph.nodes[node]) {
                Some((input, factor)) => {
                    self.scale *= factor;
                    self.folded.push((node, input));
                    input
                }
                None if graph.nodes[node].is(Op::is_view) => graph.nodes[node].inputs[0],
                None => break,
            };
        }
    }
}

/// The number of matrices in a tensor of this shape.
fn matrices(shape: &[usize]) -> usize {
    shape[..shape.len() - 2].iter().product()
}
