//! Lowering attention, which means finding a batch and heads in the strides of its tensors.

use super::{Masking, Recognised, matrices};
use crate::graph::lower::Lowering;
use crate::graph::matcher::Group;
use crate::graph::step::Callee;
use crate::graph::view::{View, row_major};
use crate::operations::attention::{Attention, MaskKind};
use crate::plan::cost::gcd;
use crate::problem::Result;

/// A tensor with its matrices along one axis.
#[derive(Clone)]
struct Stack {
    view: View,
    /// How many neighbours may be passed as one matrix, as a key head that several heads share is.
    shared: usize,
}

impl Stack {
    /// `view` with as many matrices as a tensor of `shape`, each transposed if `swaps`.
    fn new(view: View, shape: &[usize], swaps: bool) -> Stack {
        let (rows, own) = (shape.len() - 2, view.shape());
        let matrix = &own[own.len() - 2..];
        let view = view.broadcast(&[&shape[..rows], matrix].concat());
        let view = view.reshape(&[&[matrices(shape)], matrix].concat()).expect("joining axes cuts no digit");
        Stack { view: view.swapped_if(swaps), shared: 1 }
    }

    /// How many neighbours are one matrix.
    fn repeats(&self) -> usize {
        self.view.axes[0].last().filter(|digit| digit.stride == 0).map_or(1, |digit| digit.extent)
    }

    /// The numbers of heads that cut none of its digits.
    fn head_counts(&self) -> impl Iterator<Item = usize> {
        let digits = &self.view.axes[0];
        (0..=digits.len()).map(|first| digits[first..].iter().map(|digit| digit.extent).product())
    }

    /// The view without the matrices that only repeat another, and the shape that splits it into batch and heads.
    fn split(&self, heads: usize) -> (View, Vec<usize>) {
        let [count, rows, columns] = self.view.shape()[..] else { unreachable!("a stack has three axes") };
        let group = gcd(heads, self.shared);
        let mut view = self.view.reshape(&[count / group, group, rows, columns]).expect("a group divides a digit");
        view.axes.remove(1);
        (view, vec![count / heads, heads / group, rows, columns])
    }

    /// The view by batch and heads, if that needs no copy.
    fn in_place(&self, heads: usize) -> Option<View> {
        let (view, shape) = self.split(heads);
        view.reshape(&shape).filter(View::is_plain)
    }
}

/// A plan has two axes for the matrices. This is the split that leaves the fewest tensors to be copied.
fn best_heads(stacks: &[Stack]) -> usize {
    let copies = |&heads: &usize| stacks.iter().filter(|stack| stack.in_place(heads).is_none()).count();
    stacks.iter().flat_map(Stack::head_counts).min_by_key(copies).unwrap_or(1)
}

impl Lowering<'_> {
    pub(in crate::graph) fn attention(&mut self, group: &Group, found: Recognised) -> Result<()> {
        let (graph, result) = (self.graph, self.computed(group));
        let shape = &graph.value(result).shape;
        let result_stack = |view: &View| Stack::new(view.clone(), shape, found.v_is_first);
        let (stacks, direct) = (self.stacks(group, &found), self.written_through(group));
        let heads = best_heads(&stacks.iter().cloned().chain(direct.iter().map(result_stack)).collect::<Vec<_>>());

        let mut inputs = Vec::new();
        for (view, shape) in stacks.iter().map(|stack| stack.split(heads)) {
            inputs.push(self.plain_as(view, &shape)?);
        }
        let with_output = |view: View| result_stack(&view).in_place(heads).map(|output| (view, output));
        let (view, output) = direct.and_then(with_output).unwrap_or_else(|| {
            with_output(self.fresh(shape, &row_major(shape.len()))).expect("a dense stack splits evenly")
        });
        self.views.insert(result, view);

        let plan = self.descriptor(&found, &inputs, &output).plan_in(self.context)?;
        self.emit(Callee::Attention(plan), inputs.iter().map(|input| input.buffer).collect(), &output)
    }

    /// Q, K, V, and the mask if there is one.
    fn stacks(&self, group: &Group, found: &Recognised) -> Vec<Stack> {
        let (first, shape) = (&self.graph.nodes[group.chain[0]], |value| &self.graph.value(value).shape[..]);
        let factor = |is_right: bool| {
            Stack::new(self.view(first.inputs[usize::from(is_right)]), shape(first.output()), is_right)
        };
        let (q, k) = (factor(found.keys_are_rows), factor(!found.keys_are_rows));
        let v = Stack::new(self.view(found.v), shape(self.computed(group)), found.v_is_first);
        let mask = found.mask.as_ref().map(|&Masking { mask, scores, is_turned, .. }| {
            Stack::new(self.view(mask).broadcast(shape(scores)), shape(scores), found.keys_are_rows != is_turned)
        });
        let shared = gcd(k.repeats(), v.repeats());
        [q, Stack { shared, ..k }, Stack { shared, ..v }].into_iter().chain(mask).collect()
    }

    fn descriptor(&self, found: &Recognised, inputs: &[View], output: &View) -> Attention {
        let [q, k, v] = [0, 1, 2].map(|input| inputs[input].shape());
        let attention = (Attention::new(q[2], k[2], q[3]).batch(q[0]).heads(q[1], k[1]).value_size(v[3]))
            .scale(found.scale as f32)
            .q_strides(&inputs[0].strides())
            .k_strides(&inputs[1].strides())
            .v_strides(&inputs[2].strides())
            .output_strides(&output.strides());
        let (Some(mask), Some(masking)) = (inputs.get(3), &found.mask) else { return attention };
        let kind = if self.is_boolean(mask) { MaskKind::Boolean } else { MaskKind::Additive };
        attention.mask(kind, [q[0], q[1], q[2], k[2]]).mask_strides(&mask.strides()).select(masking.select)
    }
}
