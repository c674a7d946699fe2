//! Where values lie. Each is a view of a buffer, and is copied only where a plan cannot read it so.
//!
//! One plan can copy the view of any value to row-major, and from there one plan can copy it to any layout.

use kernelsmith_codegen::Expr;

use super::Lowering;
use crate::graph::matcher::Group;
use crate::graph::step::{Buffer, Callee, Place};
use crate::graph::view::{View, row_major};
use crate::graph::{DataType, Node, Value};
use crate::operations::ordinary::Elementwise;
use crate::problem::{Result, Tensor};

impl Lowering<'_> {
    pub fn view(&self, value: Value) -> View {
        self.views[&value].clone()
    }

    /// The value that the group computes before its last views.
    pub fn computed(&self, group: &Group) -> Value {
        let nodes = group.split(self.graph).0;
        self.graph.nodes[nodes[nodes.len() - 1]].output()
    }

    pub(super) fn shape(&self, group: &Group) -> Vec<usize> {
        self.graph.value(self.computed(group)).shape.clone()
    }

    fn allocate(&mut self, place: Place, shape: &[usize], order: &[usize]) -> View {
        self.buffers.push(Buffer { len: shape.iter().product(), place });
        View::dense(self.buffers.len() - 1, shape, order)
    }

    pub(super) fn hold(&mut self, value: Value, place: Place) -> View {
        let shape = &self.graph.value(value).shape;
        self.allocate(place, shape, &row_major(shape.len()))
    }

    /// Room in scratch, with the axes in this order.
    pub fn fresh(&mut self, shape: &[usize], order: &[usize]) -> View {
        self.allocate(Place::Scratch(0), shape, order)
    }

    pub fn is_boolean(&self, view: &View) -> bool {
        matches!(self.buffers[view.buffer].place, Place::Input(_, DataType::Bool))
    }

    /// Where the caller takes the value, unless it is to be computed once and only copied there by each run.
    fn callers_place(&self, value: Value) -> Option<View> {
        self.outputs.get(&value).filter(|_| !self.graph.value(value).is_fixed).map(|places| places[0].clone())
    }

    /// Where the group must compute for its last views to give a row-major result, in the caller's output if it is one.
    pub fn written_through(&mut self, group: &Group) -> Option<View> {
        let (graph, result) = (self.graph, group.result(self.graph));
        let last = self.callers_place(result).unwrap_or_else(|| self.hold(result, Place::Scratch(0)));
        let mut views = group.split(graph).1.iter().rev().map(|&node| &graph.nodes[node]);
        views.try_fold(last, |view, node| view.back_through(node.op.as_ref(), &graph.value(node.inputs[0]).shape))
    }

    /// Where the group computes: straight into the caller's output if it can, or else in scratch in this order.
    pub(super) fn destination(&mut self, group: &Group, order: &[usize]) -> View {
        let is_output = self.callers_place(group.result(self.graph)).is_some();
        let direct = is_output.then(|| self.written_through(group)).flatten().filter(View::is_plain);
        let view = direct.unwrap_or_else(|| self.fresh(&self.shape(group), order));
        self.views.insert(self.computed(group), view.clone());
        view
    }

    pub(super) fn move_view(&mut self, node: usize, input: Value) -> Result<()> {
        let (op, result) = (self.graph.nodes[node].op.as_ref(), self.graph.nodes[node].output());
        let through = |view: &View| view.through(op, &self.graph.value(result).shape);
        let view = match through(&self.view(input)).filter(|view| view.copies_at_once(&row_major(view.axes.len()))) {
            Some(view) => view,
            None => through(&self.densify(self.view(input))?).expect("a dense view takes any shape"),
        };
        self.views.insert(result, view);
        Ok(())
    }

    /// The node's inputs as plain views with these shapes, which differ from theirs only in axes of extent 1.
    pub(super) fn inputs(&mut self, node: &Node, shapes: &[Vec<usize>]) -> Result<Vec<View>> {
        node.inputs.iter().zip(shapes).map(|(&value, shape)| self.plain_as(self.view(value), shape)).collect()
    }

    pub fn plain_as(&mut self, view: View, shape: &[usize]) -> Result<View> {
        match view.reshape(shape) {
            Some(view) => self.plain(view),
            None => self.densify(view).and_then(|view| self.plain_as(view, shape)),
        }
    }

    pub(super) fn plain(&mut self, view: View) -> Result<View> {
        if view.is_plain() { Ok(view) } else { Ok(self.densify(view.clone().unbroadcast())?.broadcast(&view.shape())) }
    }

    /// A row-major copy.
    fn densify(&mut self, view: View) -> Result<View> {
        self.rearranged(row_major(view.axes.len()), view)
    }

    /// A dense copy with the axes in this order. A constant is copied so only once.
    fn rearranged(&mut self, order: Vec<usize>, view: View) -> Result<View> {
        if let Some(copy) = self.constants.copy_of(&view, &order) {
            return Ok(copy);
        }
        let copy = self.fresh(&view.shape(), &order);
        self.copy(&view, &copy)?;
        if self.constant(&copy).is_some() {
            self.constants.note_copy(view, order, &copy);
        }
        Ok(copy)
    }

    /// The buffers that hold `views` just as `tensors` lie, which are dense.
    pub(super) fn arrange(&mut self, views: Vec<View>, tensors: &[Tensor]) -> Result<Vec<usize>> {
        let arrange = |(view, tensor): (View, &Tensor)| {
            if view.is_plain() && view.strides() == tensor.steps() {
                return Ok(self.floats(view)?.buffer);
            }
            let order = tensor.memory_order();
            let view = if view.copies_at_once(&order) { view } else { self.densify(view)? };
            Ok(self.rearranged(order, view)?.buffer)
        };
        views.into_iter().zip(tensors).map(arrange).collect()
    }

    fn floats(&mut self, view: View) -> Result<View> {
        if !self.is_boolean(&view) {
            return Ok(view);
        }
        let floats = self.fresh(&[self.buffers[view.buffer].len], &[0]);
        self.emit(Callee::Widen, vec![view.buffer], &floats).map(|()| View { buffer: floats.buffer, ..view })
    }

    /// `to` is plain.
    pub(super) fn copy(&mut self, from: &View, to: &View) -> Result<()> {
        let [from, to] = from.paired_with(to);
        self.map(Expr::input(0), vec![from], &to)
    }

    pub(super) fn map(&mut self, expr: Expr, inputs: Vec<View>, output: &View) -> Result<()> {
        let shape = output.shape();
        let mut map = Elementwise::new(expr, &vec![&shape[..]; inputs.len()]).output_layout(output.layout());
        let mut buffers = Vec::new();
        for (index, input) in inputs.into_iter().enumerate() {
            let input = self.plain(input).and_then(|input| self.floats(input))?.broadcast(&shape);
            map = map.input_layout(index, input.layout());
            buffers.push(input.buffer);
        }
        self.emit(Callee::Op(map.plan_in(self.context)?), buffers, output)
    }
}
