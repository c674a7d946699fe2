//! Turning each kind of partition into steps.

mod boundary;
mod buffers;
mod constants;
mod fallback;

use std::collections::BTreeMap;

use kernelsmith_codegen::Expr;

use self::boundary::Boundary;
use self::constants::Constants;
use super::attention::Recognised;
use super::descriptor::{Descriptor, has_channels_last_filter};
use super::formula::{Formula, Operand};
use super::matcher::Group;
use super::shelf::Shelf;
use super::step::{Buffer, Callee, Place, Step};
use super::view::{View, row_major};
use super::{Executable, Graph, Op, Partition, PartitionKind, Value};
use crate::operations::conv::Conv;
use crate::operations::gemm::Gemm;
use crate::plan::Context;
use crate::plan::cost::Machine;
use crate::problem::{PostOp, Result, Spans};

const CHECKED: &str = "the fusion's check has passed, and an op without an obstacle passes it alone";

pub(super) struct Lowering<'a> {
    pub graph: &'a Graph,
    pub context: &'a Context,
    buffers: Vec<Buffer>,
    steps: Vec<Step>,
    pub views: BTreeMap<Value, View>,
    /// Where the caller takes each output, once for each time that it was asked for.
    outputs: BTreeMap<Value, Vec<View>>,
    constants: Constants<'a>,
    /// The graph's constants are too large to stay in the caches from one run to the next.
    is_cold: bool,
}

pub(super) fn lower(graph: &Graph, partitions: &[Partition], shelf: &Shelf, context: &Context) -> Result<Executable> {
    let Boundary { borrowed, constants, inputs, outputs } = Boundary::new(graph, partitions);
    let mut lowering = Lowering {
        graph,
        context,
        buffers: vec![],
        steps: vec![],
        views: BTreeMap::new(),
        outputs: BTreeMap::new(),
        constants: Constants::new(shelf),
        is_cold: Machine::new(&context.cpu()?).crowds_caches(graph.constant_bytes as f32),
    };
    for (index, &value) in inputs.iter().enumerate() {
        let view = lowering.hold(value, Place::Input(index, graph.value(value).data_type));
        lowering.views.insert(value, view);
    }
    for (index, &value) in outputs.iter().enumerate() {
        let view = lowering.hold(value, Place::Output(index));
        lowering.outputs.entry(value).or_default().push(view);
    }
    for value in constants {
        let view = lowering.hold_constant(value);
        lowering.views.insert(value, view);
    }
    borrowed.into_iter().try_for_each(|node| lowering.alone(node))?;
    partitions.iter().try_for_each(|partition| lowering.partition(partition))?;
    Ok(Executable::new(graph, [inputs, outputs], lowering.buffers, lowering.steps))
}

impl Lowering<'_> {
    fn partition(&mut self, partition: &Partition) -> Result<()> {
        let group = &partition.group;
        let attention =
            (partition.kind() == PartitionKind::Attention).then(|| Recognised::new(self.graph, group).expect(CHECKED));
        self.whole_or_parts(
            |this| this.group(group, attention),
            |this, _| partition.ops().iter().try_for_each(|&node| this.alone(node)),
        )?;

        let result = group.result(self.graph);
        let (computed, places) = (self.view(result), self.outputs.get(&result).cloned().unwrap_or_default());
        places.iter().filter(|place| place.buffer != computed.buffer).try_for_each(|place| self.copy(&computed, place))
    }

    fn group(&mut self, group: &Group, attention: Option<Recognised>) -> Result<()> {
        let (graph, folded) = (self.graph, attention.as_ref().map_or(&[][..], |found| &found.folded));
        group.feeders.iter().try_for_each(|&node| self.feeder(node, folded))?;

        let (first, formula) = (&graph.nodes[group.chain[0]], || Formula::new(graph, group).expect(CHECKED));
        match (attention, &first.op) {
            (Some(attention), _) => self.attention(group, attention)?,
            (_, Some(Op::Conv(conv))) => self.conv(group, conv, formula())?,
            (_, Some(Op::MatMul)) => self.matmul(group, formula())?,
            (_, Some(op)) if op.is_elementwise() => self.elementwise(group, formula())?,
            _ => self.single(group)?,
        }
        group.split(graph).1.iter().try_for_each(|&node| self.move_view(node, graph.nodes[node].inputs[0]))
    }

    /// Lowers a view, or a scale before attention. `folded` are the scales that attention applies itself.
    fn feeder(&mut self, node: usize, folded: &[(usize, Value)]) -> Result<()> {
        let Some(&(_, unscaled)) = folded.iter().find(|(scale, _)| *scale == node) else { return self.alone(node) };
        let scaled = self.graph.nodes[node].output();
        self.views.insert(scaled, self.view(unscaled).broadcast(&self.graph.value(scaled).shape));
        Ok(())
    }

    fn conv(&mut self, group: &Group, conv: &Conv, formula: Formula) -> Result<()> {
        let mut inputs = self.inputs(&self.graph.nodes[group.chain[0]], &conv.shapes()?.inputs)?;
        let (source, mut filter, rank) = (inputs.remove(0), inputs.remove(0), self.shape(group).len());
        if has_channels_last_filter(conv) {
            filter.axes[1..].rotate_right(1);
        }
        let output = self.destination(group, &[&[0], &row_major(rank)[2..], &[1]].concat());
        let post_op = self.post_op(formula, &output.shape(), &mut inputs)?;
        let conv = conv.clone().cold(self.is_cold).input_layout(source.layout()).filter_layout(filter.layout());
        let plan =
            post_op.into_iter().fold(conv.output_layout(output.layout()), Conv::post_op).plan_in(self.context)?;
        let weights = self.packed(&filter, &plan.0)?.expect("the filter is fixed, so it has been computed");
        let buffers = [vec![source.buffer], self.arrange(inputs, plan.operands())?].concat();
        self.emit(Callee::Conv(plan, weights), buffers, &output)
    }

    fn matmul(&mut self, group: &Group, formula: Formula) -> Result<()> {
        let (shape, factors) = (self.shape(group), &self.graph.nodes[group.chain[0]].inputs);
        let mut factor = |value: Value| {
            let given = &self.graph.value(value).shape;
            self.plain(self.view(value).broadcast(&[&vec![1; shape.len() - given.len()], &given[..]].concat()))
        };
        let (mut a, mut b, rows) = (factor(factors[0])?, factor(factors[1])?, shape.len() - 2);
        if self.constant(&b).is_some() {
            // A matrix that stands for many is packed once, and A alone says how many there are.
            for axis in (0..rows).filter(|&axis| b.strides()[axis] == 0).collect::<Vec<_>>() {
                let stretched = std::mem::take(&mut b.axes[axis]);
                if a.axes[axis].is_empty() {
                    a.axes[axis] = stretched;
                }
            }
        }
        let (output, mut operands) = (self.destination(group, &row_major(shape.len())), Vec::new());
        let gemm =
            Gemm::new(shape[rows], shape[rows + 1], b.shape()[rows]).batch(&a.shape()[..rows], &b.shape()[..rows]);
        let gemm = gemm.a_strides(&a.strides()).b_strides(&b.strides()).c_strides(&output.strides());
        let gemm = self.post_op(formula, &shape, &mut operands)?.into_iter().fold(gemm, Gemm::post_op);
        let plan = if self.constant(&b).is_some() { gemm.packed() } else { gemm }.plan_in(self.context)?;
        let weights = self.packed(&b, &plan.0)?;
        let factors = if weights.is_some() { vec![a.buffer] } else { vec![a.buffer, b.buffer] };
        let buffers = [factors, self.arrange(operands, plan.operands())?].concat();
        self.emit(Callee::Gemm(plan, weights), buffers, &output)
    }

    fn elementwise(&mut self, group: &Group, formula: Formula) -> Result<()> {
        let shape = self.shape(group);
        let mut inputs = formula.operands.iter().map(|operand| self.operand(operand)).collect::<Result<Vec<_>>>()?;
        // A plan takes its shape from its inputs, so even an expression of constants needs one.
        inputs.extend(inputs.is_empty().then(|| self.view(self.graph.nodes[group.chain[0]].inputs[0])));
        let model = inputs.iter().find(|input| input.shape() == shape);
        let output = self.destination(group, &model.map_or(row_major(shape.len()), View::order));
        self.map(formula.expr, inputs, &output)
    }

    /// Lowers the group's first op if it is one of the ordinary operations.
    fn single(&mut self, group: &Group) -> Result<()> {
        let node = &self.graph.nodes[group.chain[0]];
        let Some(single) = node.op.as_ref().and_then(|op| op.single(&self.graph.value(node.inputs[0]).shape)) else {
            return Ok(());
        };
        let mut parameters = self.inputs(node, &single.shapes()?.inputs)?;
        let input = parameters.remove(0);
        let output = self.destination(group, &input.order());
        let plan = single.plan_between(input.layout(), output.layout(), self.context)?;
        let buffers = [vec![input.buffer], self.arrange(parameters, &plan.inputs()[1..])?].concat();
        self.emit(Callee::Op(plan), buffers, &output)
    }

    /// The formula as a post-op on a result of this shape, unless it does nothing. Appends what it reads to `views`.
    fn post_op(&mut self, formula: Formula, shape: &[usize], views: &mut Vec<View>) -> Result<Option<PostOp>> {
        let mut operands = Vec::new();
        for operand in &formula.operands {
            let view = self.operand(operand)?.broadcast(shape).unbroadcast();
            operands.push(Spans(view.axes.iter().rev().fold(0, |bits, axis| bits << 1 | u32::from(!axis.is_empty()))));
            views.push(view);
        }
        let is_needed = formula.expr != Expr::input(0) || !operands.is_empty();
        Ok(is_needed.then_some(PostOp::Expr { expr: formula.expr, operands }))
    }

    fn operand(&mut self, operand: &Operand) -> Result<View> {
        match operand {
            Operand::Value(value) => Ok(self.view(*value)),
            Operand::Channels { expr, vectors, rank } => {
                let mut result = self.fresh(&self.graph.value(vectors[0]).shape, &[0]);
                self.map(expr.clone(), vectors.iter().map(|&vector| self.view(vector)).collect(), &result)?;
                result.axes.resize(rank - 1, Vec::new());
                Ok(result)
            }
        }
    }
}
