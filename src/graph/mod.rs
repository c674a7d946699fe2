//! A framework's graph, cut into partitions that the library runs and partitions that are left to the framework.
//!
//! A [`Graph`] is cut into [`Partitions`], and any range of those compiles to an [`Executable`].

// `fusions` says what fuses, `matcher` finds that in a graph, and `lower` turns each partition into steps.
//
// What is accepted compiles for three reasons. `add` refuses an op that no plan takes. An op that cannot be lowered
// alone has an `obstacle`, and is in no partition but a foreign one. What a plan still refuses is lowered as its parts.
mod attention;
mod descriptor;
mod executable;
mod formula;
mod fusions;
mod lower;
mod matcher;
mod op;
mod partition;
mod shelf;
mod step;
mod view;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use self::executable::{Elements, Executable};
use self::formula::MAX_TENSORS;
pub use self::op::Op;
pub use self::partition::{NearMiss, Partition, PartitionKind, Partitions};
pub use crate::problem::Element as DataType;
use crate::problem::{Error, Layout, Result, Serial, Tensor, check_rank};

const MAX_OPS: usize = 100_000;

/// Ops and the values between them. An op can read only values that exist, so the order of adding is runnable.
///
/// Ops are numbered from zero as they are added. Whatever passes between the framework and the library is dense and
/// row-major: another layout is said with [`Op::Transpose`], which is folded into its neighbour.
///
/// ```
/// use kernelsmith::graph::{DataType, Graph, Op};
/// use kernelsmith::{Activation, Context, Scratch, Threads};
///
/// let mut graph = Graph::new();
/// let x = graph.input(DataType::F32, &[1, 2])?;
/// let weights = graph.constant(&[2, 2], [1.0, -1.0, 1.0, -1.0])?;
/// let product = graph.add(Op::MatMul, &[x, weights])?;
/// let y = graph.add(Op::Activation(Activation::Relu), &[product])?;
///
/// let partitions = graph.partition(&[y])?;
/// assert_eq!(partitions[0].ops(), [0, 1]);
/// let layer = partitions.compile(0..1, &Context::default())?;
/// let (mut y, mut scratch) = ([0.0; 2], Scratch::new(layer.scratch_bytes(1)));
/// layer.run(&[[3.0, 4.0][..].into()], &mut [&mut y], &mut scratch, &Threads::serial())?;
/// assert_eq!(y, [7.0, 0.0]);
/// assert_eq!(layer.explain(1)?.len(), 1); // one plan does both ops
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Graph {
    serial: Serial,
    values: Vec<Definition>,
    nodes: Vec<Node>,
    /// Where the constants' data lie, so that data which several of them share count once.
    addresses: BTreeSet<usize>,
    constant_bytes: usize,
}

/// One tensor of a [`Graph`]. Values are ordered as they were made, and errors number them so from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    serial: Serial,
    index: usize,
}

#[derive(Debug)]
struct Definition {
    data_type: DataType,
    shape: Vec<usize>,
    constant: Option<Arc<[f32]>>,
    /// It is a constant, or the library can compute it from constants alone.
    is_fixed: bool,
    producer: Option<usize>,
    /// The nodes that read it, in order, each as often as it does.
    users: Vec<usize>,
    /// Where it stands among the graph's outputs.
    positions: Vec<usize>,
}

#[derive(Debug)]
struct Node {
    /// `None` is opaque.
    op: Option<Op>,
    inputs: Vec<Value>,
    /// One, unless the node is opaque.
    outputs: Vec<Value>,
    /// Why the library cannot run the op, though it knows it.
    obstacle: Option<&'static str>,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Graph {
        Graph::default()
    }

    /// A value that each run supplies.
    pub fn input(&mut self, data_type: DataType, shape: &[usize]) -> Result<Value> {
        elements(shape)?;
        Ok(self.define(data_type, shape.to_vec(), None))
    }

    /// A value that never changes, such as weights, in row-major order.
    pub fn constant(&mut self, shape: &[usize], data: impl Into<Arc<[f32]>>) -> Result<Value> {
        let data = data.into();
        check_rank("a constant's data", data.len(), elements(shape)?)?;
        let value = self.define(DataType::F32, shape.to_vec(), None);
        if self.addresses.insert(data.as_ptr().addr()) {
            self.constant_bytes += size_of_val(&*data);
        }
        let definition = &mut self.values[value.index];
        (definition.constant, definition.is_fixed) = (Some(data), true);
        Ok(value)
    }

    /// Appends an op and gives its result. If the op does not fit its inputs or is past a limit of its plan, the graph
    /// stays as it was.
    pub fn add(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        self.check(inputs)?;
        let definitions: Vec<&Definition> = inputs.iter().map(|&value| &self.values[value.index]).collect();
        let (data_type, shape) = op.result(&definitions)?;
        Ok(self.append(Some(op), inputs, &[(data_type, &shape)])?[0])
    }

    /// Appends an op that the library does not know, and gives its results. It becomes a partition of its own.
    pub fn opaque(&mut self, inputs: &[Value], results: &[(DataType, &[usize])]) -> Result<Vec<Value>> {
        self.check(inputs)?;
        self.append(None, inputs, results)
    }

    /// The extents of a value.
    pub fn shape(&self, value: Value) -> Result<&[usize]> {
        self.check(&[value]).map(|()| &self.values[value.index].shape[..])
    }

    /// Cuts the graph into partitions. `outputs` are the results of ops that the framework reads afterwards, in the
    /// order in which an [`Executable`] is to write them.
    pub fn partition(mut self, outputs: &[Value]) -> Result<Partitions> {
        self.check(outputs)?;
        for (position, &value) in outputs.iter().enumerate() {
            let definition = &mut self.values[value.index];
            if definition.producer.is_none() {
                let value = value.describe("output", position, &definition.shape);
                return Err(Error::ValueKind { value, expected: "the result of an op" });
            }
            definition.positions.push(position);
        }
        Ok(Partitions::new(self))
    }

    fn check(&self, values: &[Value]) -> Result<()> {
        let is_own = values.iter().all(|value| value.serial == self.serial);
        if is_own { Ok(()) } else { Err(Error::Invalid { field: "a value", expected: "from this graph" }) }
    }

    fn define(&mut self, data_type: DataType, shape: Vec<usize>, producer: Option<usize>) -> Value {
        let (users, positions) = (Vec::new(), Vec::new());
        self.values.push(Definition { data_type, shape, constant: None, is_fixed: false, producer, users, positions });
        Value { serial: self.serial, index: self.values.len() - 1 }
    }

    fn append(&mut self, op: Option<Op>, inputs: &[Value], results: &[(DataType, &[usize])]) -> Result<Vec<Value>> {
        results.iter().try_for_each(|(_, shape)| elements(shape).map(drop))?;
        let node = self.nodes.len();
        if node == MAX_OPS {
            return Err(Error::TooLarge { what: "a graph's number of ops", limit: MAX_OPS as u64 });
        }
        inputs.iter().for_each(|value| self.values[value.index].users.push(node));
        let outputs: Vec<Value> =
            results.iter().map(|&(data_type, shape)| self.define(data_type, shape.to_vec(), Some(node))).collect();
        let obstacle = op.as_ref().and_then(|op| self.obstacle(op, inputs));
        if op.is_some() && obstacle.is_none() {
            self.values[outputs[0].index].is_fixed = inputs.iter().all(|&value| self.value(value).is_fixed);
        }
        self.nodes.push(Node { op, inputs: inputs.to_vec(), outputs: outputs.clone(), obstacle });
        Ok(outputs)
    }

    fn obstacle(&self, op: &Op, inputs: &[Value]) -> Option<&'static str> {
        let tensors = || inputs.iter().filter(|&&value| self.scalar(value).is_none()).collect::<BTreeSet<_>>().len();
        match op {
            Op::Conv(_) if !self.value(inputs[1]).is_fixed => {
                Some("the filter is not a constant, so it cannot be packed")
            }
            Op::Expr(_) if tensors() > MAX_TENSORS => Some("the expression alone has more tensors than a kernel reads"),
            _ => None,
        }
    }

    fn value(&self, value: Value) -> &Definition {
        &self.values[value.index]
    }

    /// The number in `value`, if it is a constant of one element.
    fn scalar(&self, value: Value) -> Option<f32> {
        if let Some(&[scalar]) = self.value(value).constant.as_deref() { Some(scalar) } else { None }
    }

    /// Whether anything reads `value` besides the nodes for which `is_inside` holds.
    fn escapes(&self, value: Value, is_inside: impl Fn(usize) -> bool) -> bool {
        let Definition { positions, users, .. } = self.value(value);
        !positions.is_empty() || !users.iter().all(|&user| is_inside(user))
    }
}

impl Value {
    /// What an error calls it, where it is entry `position` of a list of inputs or outputs.
    fn describe(self, list: &str, position: usize, shape: &[usize]) -> String {
        format!("{list} {position} (value {}, of shape {shape:?})", self.index)
    }
}

impl Node {
    fn output(&self) -> Value {
        self.outputs[0]
    }

    fn is(&self, test: fn(&Op) -> bool) -> bool {
        self.op.as_ref().is_some_and(test)
    }
}

/// The elements in a value of this shape, if it is within the limits.
fn elements(shape: &[usize]) -> Result<usize> {
    Tensor::new("a value", DataType::F32, shape.to_vec(), &Layout::ChannelsFirst).map(|tensor| tensor.len())
}
