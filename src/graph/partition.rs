//! Partitions, as a framework sees them.

use std::ops::{Bound, RangeBounds};

use derive_more::{Deref, Display};

use super::matcher::{Group, match_fusions};
use super::shelf::Shelf;
use super::{Executable, Graph, lower};
use crate::plan::Context;
use crate::problem::{Error, Result};

/// All the ops of a graph, in partitions. It derefs to their slice, which is in a runnable order.
#[derive(Debug, Deref)]
pub struct Partitions {
    graph: Graph,
    #[deref(forward)]
    list: Vec<Partition>,
    shelf: Shelf,
}

/// Some ops that run as one.
#[derive(Clone, Debug)]
pub struct Partition {
    kind: PartitionKind,
    pub(super) group: Group,
    ops: Vec<usize>,
    near_misses: Vec<NearMiss>,
}

/// What a [`Partition`] is. All but the last two also take in the transposes and reshapes around them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PartitionKind {
    /// Two products with a softmax between them, and their scales and mask.
    Attention,
    /// A convolution and the element-wise ops after it.
    Conv,
    /// A matrix product and the element-wise ops after it.
    MatMul,
    /// Element-wise ops.
    Elementwise,
    /// One softmax, norm, reduction, pooling or padding.
    Single,
    /// Ops that only move elements. They cost nothing if they are compiled together with their readers.
    Copy,
    /// One op that the framework must run itself.
    Foreign,
}

/// Why ops that resemble a fusion were not fused.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[display("ops {ops:?} are not fused as {kind:?}: {reason}")]
#[non_exhaustive]
pub struct NearMiss {
    /// What they would have been.
    pub kind: PartitionKind,
    /// The ops, from the first of the pattern.
    pub ops: Vec<usize>,
    /// What is in the way.
    pub reason: String,
}

impl Partition {
    /// Which fusion it is, if any.
    pub fn kind(&self) -> PartitionKind {
        self.kind
    }

    /// The numbers of its ops, in order. Only the last has results that are read outside the partition.
    pub fn ops(&self) -> &[usize] {
        &self.ops
    }

    /// The larger fusions that would have started at one of its ops.
    pub fn near_misses(&self) -> &[NearMiss] {
        &self.near_misses
    }
}

impl Partitions {
    pub(super) fn new(graph: Graph) -> Partitions {
        let (groups, mut misses) = match_fusions(&graph);
        let partition = |(kind, group): (PartitionKind, Group)| {
            let mut ops: Vec<usize> = group.feeders.iter().chain(&group.chain).copied().collect();
            ops.sort_unstable();
            let near_misses = ops.iter().flat_map(|&node| std::mem::take(&mut misses[node])).collect();
            Partition { kind, group, ops, near_misses }
        };
        Partitions { list: groups.into_iter().map(partition).collect(), graph, shelf: Shelf::default() }
    }

    /// The graph that was partitioned.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Generates the kernels and packs the weights of a range of partitions, none of them foreign, to run as one.
    ///
    /// Values that stay inside the range lie in scratch, in whatever layout is fastest, so a long range is best. A
    /// fusion that cannot be planned runs as its ops. Executables share the packed weights of a constant.
    pub fn compile(&self, range: impl RangeBounds<usize>, context: &Context) -> Result<Executable> {
        let range: (Bound<usize>, Bound<usize>) = (range.start_bound().cloned(), range.end_bound().cloned());
        let partitions = self.list.get(range).ok_or(Error::PartitionRange { partitions: self.list.len() })?;
        if let Some(foreign) = partitions.iter().find(|partition| partition.kind == PartitionKind::Foreign) {
            let partition = self.list.iter().take_while(|earlier| earlier.ops != foreign.ops).count();
            let reason = foreign.near_misses.first().map_or("it is opaque", |miss| &miss.reason).into();
            return Err(Error::ForeignPartition { partition, op: foreign.ops[0], reason });
        }
        lower::lower(&self.graph, partitions, &self.shelf, context)
    }
}
