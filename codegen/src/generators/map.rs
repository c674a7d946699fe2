//! Map: an expression over strided tensors. With the identity it copies, packs and transposes.
//!
//! Vectors run along the output's contiguous axis. If one input is contiguous along another axis, square
//! blocks of it are transposed in registers. Other strided inputs are gathered, or where that
//! would not pay, handled one element at a time.

use std::cmp::Reverse;
use std::fmt;

use kernelsmith_isa::Capabilities;

use super::lanes::gather;
use super::nest::{COSTLY, LOOKAHEAD, Level, Nest, Place, Span, abreast, hoist_constants, lanes_for, prefetch};
use super::{Generator, builder};
use crate::Expr;
use crate::ir::{Builder, CacheLevel, Element, Function, Inst, Vreg};

/// Computes `output[i] = expr(inputs[0][i], inputs[1][i], ...)` for every index `i` in a box.
///
/// The kernel's arguments are one extent an axis (ignored where the descriptor fixes it), the output's address, and
/// each input's address. An input may be the output itself, with the same strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Map {
    /// The type of every tensor.
    pub element: Element,
    /// The box's extent on each axis, or `None` where it is an argument.
    pub extents: Vec<Option<usize>>,
    /// The output's stride on each axis.
    pub output: Vec<usize>,
    /// The strides of each input. Zero broadcasts.
    pub inputs: Vec<Vec<usize>>,
    /// What to compute.
    pub expr: Expr,
}

/// A [`Map`] that is a whole operation. It spends more code on its inner loop than one that serves another kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{map}")]
pub struct LongMap {
    /// What to compute, and the kernel's arguments.
    pub map: Map,
    /// How it meets the caches.
    pub traffic: Traffic,
}

/// How a [`LongMap`] meets the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Traffic {
    /// The tensors fit.
    Cached,
    /// They do not, so they are prefetched.
    Prefetched,
    /// Long rows of the output are also written past the caches, which saves reading them first.
    Streamed,
}

/// How vectors lie in the box.
#[derive(Clone, Copy, Default)]
struct Vectors {
    /// The axis that they run along.
    columns: Option<usize>,
    /// The input that is transposed, and the axis along which it is loaded.
    transposed: Option<(usize, usize)>,
}

/// Tensor 0 is the output, and the inputs follow.
struct Emitter<'a> {
    map: &'a Map,
    nest: Nest<'a>,
    columns: Option<usize>,
    /// The axis along which a transposed block prefetches its successor, in the tensor with the longer strides.
    /// Its many short streams are more than hardware prefetchers follow.
    ahead: Option<usize>,
    is_far: bool,
}

impl Generator for Map {
    fn generate(&self, capabilities: Capabilities) -> Function {
        self.write(capabilities, self.vectors(), 1, Traffic::Cached).finish()
    }
}

impl Generator for LongMap {
    fn generate(&self, capabilities: Capabilities) -> Function {
        let mut b = self.map.write(capabilities, self.vectors(), abreast(&self.map.expr, capabilities), self.traffic);
        // A transposed block needs the registers.
        if self.vectors().transposed.is_none() {
            hoist_constants(&mut b);
        }
        b.finish()
    }
}

impl LongMap {
    /// Long rows of a few interleaved channels are gathered, since most of a transposed block would be empty.
    fn vectors(&self) -> Vectors {
        match self.map.vectors() {
            Vectors { columns: Some(axis), transposed: Some((input, _)) }
                if self.map.inputs[input][axis] <= 4 && self.map.extents[axis].is_none_or(|extent| extent > 4) =>
            {
                Vectors { columns: Some(axis), transposed: None }
            }
            vectors => vectors,
        }
    }
}

impl Map {
    fn write(&self, capabilities: Capabilities, vectors: Vectors, abreast: usize, traffic: Traffic) -> Builder {
        let Vectors { columns, transposed } = vectors;
        let rows = transposed.map(|(_, axis)| axis);
        let lanes = lanes_for(columns.map_or(Some(1), |axis| self.extents[axis]), capabilities);
        let mut b = builder(capabilities, lanes);
        let nest = Nest(std::iter::once(&self.output).chain(&self.inputs).map(Vec::as_slice).collect());

        // The tensor with the longest strides is the one in far memory, so walk it in its own order.
        let mut axes: Vec<usize> = self.moving_axes().collect();
        let longest_stride = |axis: usize| nest.0.iter().map(|strides| strides[axis]).max();
        axes.sort_by_key(|&axis| (rows.is_none() && Some(axis) == columns, Reverse(longest_stride(axis))));
        let mut levels = Vec::new();
        for axis in axes {
            let is_vector = Some(axis) == columns || Some(axis) == rows;
            if is_vector && rows.is_none() && (self.expr.cost() < COSTLY || abreast > 1) {
                let steps = Level { aligns: traffic == Traffic::Streamed, ..Level::looped(axis, 4 * lanes) };
                levels.extend([steps, Level { abreast, ..Level::unrolled(axis, lanes) }]);
            } else {
                levels.push(Level::looped(axis, if is_vector { lanes } else { 1 }));
            }
        }

        let corner = Place::corner(&mut b, &self.extents, nest.0.len(), self.element);
        let ahead = levels.iter().rfind(|level| level.step == 1 && rows.is_some()).map(|level| level.axis);
        let emitter = Emitter { map: self, nest, columns, ahead, is_far: traffic != Traffic::Cached };
        emitter.nest.walk(&mut b, &levels, &corner, &mut |b, place| match (columns, transposed) {
            (Some(columns), Some((input, rows))) => emitter.block(b, place, 1 + input, [columns, rows]),
            _ => emitter.nest.settle(b, (columns, 1), place, &mut |b, place| emitter.vector(b, place, (0, 0), None)),
        });
        b
    }

    /// Copies a box from one layout to another.
    pub fn copy(extents: Vec<Option<usize>>, output: Vec<usize>, input: Vec<usize>) -> Map {
        Map { element: Element::F32, extents, output, inputs: vec![input], expr: Expr::input(0) }
    }

    /// An extent that is an argument of at most `most`. An axis that is always 1 is fixed, and then needs no loop.
    pub fn up_to(most: usize) -> Option<usize> {
        (most == 1).then_some(1)
    }

    fn moving_axes(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.extents.len()).filter(|&axis| self.extents[axis] != Some(1))
    }

    fn vectors(&self) -> Vectors {
        let contiguous = |strides: &[usize]| self.moving_axes().rfind(|&axis| strides[axis] == 1);
        let Some(columns) = contiguous(&self.output) else { return Vectors::default() };
        let mut strided = self.inputs.iter().enumerate().filter(|(_, strides)| strides[columns] > 1);
        let widest = self.inputs.iter().map(|strides| strides[columns]).max().unwrap_or(0);
        let gathering_pays = self.expr.cost() >= if widest <= 4 { 1 } else { COSTLY };
        match (strided.next(), strided.next()) {
            (Some((input, strides)), None) if let Some(rows) = contiguous(strides) => {
                Vectors { columns: Some(columns), transposed: Some((input, rows)) }
            }
            (Some(_), _) if !gathering_pays => Vectors::default(),
            _ => Vectors { columns: Some(columns), transposed: None },
        }
    }
}

impl Emitter<'_> {
    /// Emits one block, for which the tensor `source` is transposed.
    fn block(&self, b: &mut Builder, place: &Place, source: usize, [column_axis, row_axis]: [usize; 2]) {
        let (columns, rows) = (place.span(Some(column_axis)), place.span(Some(row_axis)));
        let far = if self.nest.0[source][column_axis] > self.map.output[row_axis] { source } else { 0 };
        let successor = |b: &mut Builder, tensor: usize, along: (usize, usize)| {
            if self.ahead.is_some() && tensor == far {
                let successor = self.nest.address(place, tensor, along).skip(self.nest.stride(tensor, self.ahead));
                b.prefetch(successor, CacheLevel::L2);
            }
        };
        let zero = b.vector(0.0);
        let mut vectors = vec![zero; b.lanes()];
        for (column, vector) in vectors.iter_mut().enumerate().take(columns.at_most(b.lanes())) {
            let from = self.nest.address(place, source, (column_axis, column));
            let dst = if matches!(columns, Span::Fixed(_)) { b.new_vreg() } else { b.vector(0.0) };
            columns.if_reaches(b, column, |b| {
                b.push(Inst::Load { dst, from, count: rows.count(b) });
                successor(b, source, (column_axis, column));
                if self.is_far {
                    b.prefetch(self.nest.address(place, source, (column_axis, column + b.lanes())), CacheLevel::L2);
                }
            });
            *vector = dst;
        }
        for (row, vector) in transpose(b, vectors, rows.at_most(b.lanes())).into_iter().enumerate() {
            rows.if_reaches(b, row, |b| {
                self.vector(b, place, (row_axis, row), Some((source, vector)));
                successor(b, 0, (row_axis, row));
            });
        }
    }

    /// Whether a tensor is contiguous along the vectors, and each of its elements is used once.
    fn is_stream(&self, tensor: usize) -> bool {
        self.nest.stride(tensor, self.columns) == 1 && self.map.moving_axes().all(|axis| self.nest.0[tensor][axis] != 0)
    }

    /// Computes and stores the vector that lies `along` an axis from `place`. One tensor's may be `loaded` already.
    fn vector(&self, b: &mut Builder, place: &Place, along: (usize, usize), loaded: Option<(usize, Vreg)>) {
        let span = place.span(self.columns);
        let fetched = usize::from(place.is_aligned)..self.nest.0.len();
        for tensor in fetched.filter(|&tensor| self.is_far && self.is_stream(tensor)) {
            // A transposed block has a stream for each row, and moves along them slowly.
            let elements = if loaded.is_some() { 2 * b.lanes() } else { LOOKAHEAD };
            prefetch(b, self.nest.address(place, tensor, along), elements);
        }
        let result = self.map.expr.emit(b, |b, input| match loaded {
            Some((tensor, vector)) if tensor == 1 + input => vector.into(),
            _ => gather(b, self.nest.address(place, 1 + input, along), self.nest.stride(1 + input, self.columns), span),
        });
        let to = self.nest.address(place, 0, along);
        if place.is_aligned { b.push(Inst::Stream { src: result, to }) } else { b.store(result, to, span.count(b)) }
    }
}

/// The first `rows` rows of a square block's transpose, by repeated perfect shuffles.
fn transpose(b: &mut Builder, mut vectors: Vec<Vreg>, rows: usize) -> Vec<Vreg> {
    let (lanes, half) = (vectors.len(), vectors.len() / 2);
    for later_rounds in (0..lanes.ilog2()).rev() {
        // Each later round shifts a vector's index left by a bit, so these low bits become the high bits of its rows.
        let is_needed = |index: usize| (index << later_rounds) % lanes < rows;
        let pair =
            |i: usize| if is_needed(2 * i) { b.zip(vectors[i], vectors[i + half]).into() } else { [vectors[i]; 2] };
        vectors = (0..half).flat_map::<[Vreg; 2], _>(pair).collect();
    }
    vectors.truncate(rows);
    vectors
}

impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.vectors().transposed.is_some() { "transpose" } else { "map" };
        write!(f, "{kind}_{}d_{}in", self.moving_axes().count(), self.inputs.len())
    }
}
