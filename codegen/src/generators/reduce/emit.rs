//! Writes the steps of a reduction.

use kernelsmith_isa::Capabilities;

use super::{FIRST_POSITION, Fold, Reduce, Step, UNROLL};
use crate::generators::builder;
use crate::generators::lanes::{self, blend, gather, scatter};
use crate::generators::nest::{Level, MAX_TENSORS, Nest, Place, Span, abreast, hoist_constants, lanes_for, prefetch};
use crate::ir::{Address, BinaryOp, Builder, Compare, Function, Inst, Reg, Source, UnaryOp, Vreg, WordOp};

/// What all of a kernel's code shares.
pub(super) struct Kernel<'a> {
    pub reduce: &'a Reduce,
    corner: Place,
    /// Where a value passes between a word and a vector.
    pub local: Address,
}

/// The results that are in flight together.
#[derive(Clone)]
pub(super) struct Group<'a> {
    kernel: &'a Kernel<'a>,
    place: &'a Place,
    /// The vectors of each step's value so far.
    pub values: Vec<Vec<Vreg>>,
}

/// Emits one step, for the few vectors of results that are in flight.
struct Emitter<'a> {
    reduce: &'a Reduce,
    step: &'a Step,
    /// Moves only the tensors that the step uses.
    nest: Nest<'a>,
    /// The vectors of each earlier step's value.
    values: &'a [Vec<Vreg>],
    vectors: usize,
    /// Where a word passes through on its way to a vector.
    local: Address,
}

pub(super) fn kernel(reduce: &Reduce, capabilities: Capabilities) -> Function {
    let lanes = lanes_for(reduce.vector_axis.map_or(Some(1), |axis| reduce.extents[axis]), capabilities);
    let mut b = builder(capabilities, lanes);
    let corner = Place::corner(&mut b, &reduce.extents, reduce.tensors.len(), reduce.element);
    let kernel = Kernel { reduce, corner, local: b.local() };
    match &reduce.rescue {
        Some(rescue) => rescue.emit(&mut b, &kernel),
        None => kernel.for_each_group(&mut b, |b, group| group.emit(b, &reduce.steps)),
    }
    hoist_constants(&mut b);
    b.finish()
}

impl Kernel<'_> {
    /// Emits the loops over the kept axes around `body`.
    pub fn for_each_group(&self, b: &mut Builder, mut body: impl FnMut(&mut Builder, &mut Group)) {
        let row_axis = self.reduce.row_axis;
        let lanes = b.lanes();
        let nest = nest(self.reduce, |_| true);
        let mut group =
            |b: &mut Builder, place: &Place| body(b, &mut Group { kernel: self, place, values: Vec::new() });
        let loops = self.reduce.kept_loops(lanes);
        nest.walk(b, &loops, &self.corner, &mut |b, place| match (row_axis, place.span(row_axis)) {
            (Some(axis), Span::Dynamic(_)) => nest.walk(b, &[Level::looped(axis, 1)], place, &mut group),
            _ => nest.settle(b, (self.reduce.across(), lanes), place, &mut group),
        });
    }
}

impl Group<'_> {
    /// Emits the next steps.
    pub fn emit(&mut self, b: &mut Builder, steps: &[Step]) {
        let &Kernel { reduce, local, .. } = self.kernel;
        let [columns, rows] = [reduce.across(), reduce.row_axis].map(|axis| self.place.span(axis).at_most(b.lanes()));
        let vectors = columns.div_ceil(b.lanes()) * rows;
        for step in steps {
            let nest = nest(reduce, |tensor| step.uses(tensor));
            let value = Emitter { reduce, step, nest, values: &self.values, vectors, local }.emit(b, self.place);
            self.values.push(value);
        }
    }
}

fn nest(reduce: &Reduce, moves: impl Fn(usize) -> bool) -> Nest<'_> {
    Nest((0..).zip(&reduce.tensors).map(|(tensor, strides)| if moves(tensor) { &strides[..] } else { &[] }).collect())
}

impl Fold {
    fn add(self, b: &mut Builder, total: Vreg, term: Vreg) {
        if b.capabilities().extremes_keep_nan || !matches!(self, Fold::Max | Fold::Min) {
            return b.update(self.op(), total, term);
        }
        let otherwise = b.binary(self.op(), term, total);
        b.push(Inst::Select { dst: total, compare: Compare::NotEqual, lhs: term, rhs: term, then: term, otherwise });
    }

    fn add_each(self, b: &mut Builder, totals: &[Vreg], parts: Vec<Vreg>) {
        totals.iter().zip(parts).for_each(|(&total, part)| self.add(b, total, part));
    }
}

impl Emitter<'_> {
    /// Returns the step's value.
    fn emit(&self, b: &mut Builder, place: &Place) -> Vec<Vreg> {
        let (reduce, lanes) = (self.reduce, b.lanes());
        match *self.step {
            Step::Fold(fold, ..) => {
                let totals = self.fold(b, fold, &reduce.reduced_loops(lanes, fold == Fold::Sum), place);
                // This leaves the total in every lane that a later pass uses.
                let filled = reduce.along().map_or(1, |axis| reduce.extents[axis].unwrap_or(lanes).min(lanes));
                lanes::fold(b, &totals, 1..filled, |b, total, partner| fold.add(b, total, partner));
                totals
            }
            Step::StoreEach(..) => {
                self.compute(b, &reduce.reduced_loops(lanes, false)[0], reduce.vector_axis, place, |_, _, _, _| {});
                Vec::new()
            }
            Step::Derive(_) | Step::Store(..) => {
                let mut values = Vec::new();
                self.compute(b, &[], reduce.across(), place, |_, _, value, _| values.push(value));
                values
            }
        }
    }

    /// One total for each vector of results.
    fn fold(&self, b: &mut Builder, fold: Fold, groups: &[Vec<Level>], place: &Place) -> Vec<Vreg> {
        let (along, lanes) = (self.reduce.along(), b.lanes());
        // A row has one chain whether or not others are in flight, so that its bits do not depend on them.
        let chains = match (along, self.reduce.row_axis, groups) {
            (Some(axis), None, [_]) => self.reduce.extents[axis].map_or(UNROLL, |n| n.div_ceil(lanes).clamp(1, UNROLL)),
            _ => self.vectors,
        };
        let mut totals: Vec<Vreg> = (0..chains).map(|_| b.vector(fold.identity())).collect();
        if let [levels] = groups {
            self.compute(b, levels, self.reduce.vector_axis, place, |b, turn, term, span| {
                let term = if along.is_some() { self.padded(b, term, span, fold.identity()) } else { term };
                fold.add(b, totals[turn % chains], term);
            });
        } else {
            self.nest.walk(b, &groups[0], place, &mut |b, place| {
                let parts = self.fold(b, fold, &groups[1..], place);
                fold.add_each(b, &totals, parts);
            });
        }
        while totals.len() > self.vectors {
            let upper = totals.split_off(totals.len().div_ceil(2));
            fold.add_each(b, &totals, upper);
        }
        totals
    }

    /// Computes the step's expression inside `levels`, for each vector along `axis`, and stores it if it has a target.
    /// `then` gets the vectors, which are numbered in the order that they are emitted.
    fn compute(
        &self,
        b: &mut Builder,
        levels: &[Level],
        axis: Option<usize>,
        place: &Place,
        mut then: impl FnMut(&mut Builder, usize, Vreg, Span),
    ) {
        let (reduce, lanes) = (self.reduce, b.lanes());
        // Positions and dynamic counts pass through one local, so their vectors must follow each other.
        let uses_local =
            reduce.positions.is_some() || reduce.along().is_some_and(|axis| reduce.extents[axis].is_none());
        let abreast = if uses_local { 1 } else { abreast(self.step.expr(), b.capabilities()) };
        let rows = reduce.row_axis.map(|axis| Level { abreast, ..Level::unrolled(axis, 1) });
        // Across, the kept loops have settled the span: it is a part of one vector, or fixed.
        let is_partial = reduce.along().is_none() && matches!(place.span(axis), Span::Dynamic(_));
        let vectors = axis
            .filter(|_| !is_partial)
            .map(|axis| Level { abreast: if rows.is_some() { 1 } else { abreast }, ..Level::unrolled(axis, lanes) });
        let streams: Vec<_> = (0..reduce.tensors.len())
            .filter_map(|tensor| Some((tensor, reduce.lookahead(self.step, tensor, lanes)?)))
            .collect();
        let mut turn = 0;
        let mut vector = |b: &mut Builder, place: &Place| {
            streams.iter().for_each(|&(tensor, elements)| prefetch(b, place.addresses[tensor], elements));
            let value = self.vector(b, place, axis, turn);
            then(b, turn, value, place.span(axis));
            turn += 1;
        };
        self.nest.walk(b, &[levels, vectors.as_slice()].concat(), place, &mut |b, place| {
            self.nest
                .settle(b, (axis, 1), place, &mut |b, place| self.nest.walk(b, rows.as_slice(), place, &mut vector));
        });
    }

    /// Computes and stores the vector at `place`, which is number `turn`.
    fn vector(&self, b: &mut Builder, place: &Place, axis: Option<usize>, turn: usize) -> Vreg {
        let (span, at) = (place.span(axis), |tensor: usize| place.addresses[tensor]);
        let value = self.step.expr().emit(b, |b, input| match input.checked_sub(MAX_TENSORS) {
            Some(step) => self.values[step][turn % self.vectors].into(),
            None if Some(input) == self.reduce.positions => self.positions(b, at(input), self.nest.stride(input, axis)),
            None => {
                let element = gather(b, at(input), self.nest.stride(input, axis), span);
                b.in_register(element).into()
            }
        });
        if let Some(target) = self.step.target() {
            scatter(b, value, at(target), self.nest.stride(target, axis), span);
        }
        value
    }

    /// A vector of the [positions](Reduce::positions), whose "address" `at` says which element comes first.
    fn positions(&self, b: &mut Builder, at: Address, stride: usize) -> Source {
        let first = FIRST_POSITION.to_bits().wrapping_add((at.offset / at.bytes(1)) as u32);
        let pattern = b.pattern(|lane| lane.wrapping_mul(stride) as u32);
        let (steps, index) = (b.constant(pattern), self.broadcast(b, at.base, at.bytes(1)));
        let steps = b.binary(BinaryOp::AddInt, steps, Source::Splat(first));
        b.binary(BinaryOp::AddInt, steps, index).into()
    }

    /// The integer `word / unit` in every lane. `unit` is a power of two.
    fn broadcast(&self, b: &mut Builder, word: Reg, unit: i64) -> Source {
        // The product has the quotient in its high half, which is then read as one element.
        let src = b.word_op(WordOp::Mul, word, (1 << 32) / unit);
        b.push(Inst::StoreWord { src, to: self.local });
        // Only the portable back ends run on big-endian machines, and only where they generated the kernel.
        Source::Broadcast(self.local.skip(cfg!(target_endian = "little").into()))
    }

    /// `value`, with `filler` in the lanes past `span`.
    fn padded(&self, b: &mut Builder, value: Vreg, span: Span, filler: f32) -> Vreg {
        match span {
            Span::Fixed(count) if count == b.lanes() => value,
            Span::Fixed(count) => {
                let filler = b.vector(filler);
                blend(b, |lane| lane < count, value, filler)
            }
            Span::Dynamic(count) => {
                let count = self.broadcast(b, count, 1);
                let count = b.vector(count);
                let numbers = b.pattern(|lane| (lane as f32).to_bits());
                let numbers = b.constant(numbers);
                let filler = b.vector(filler);
                let count = b.unary(UnaryOp::IntToFloat, count);
                b.select((numbers, Compare::Less, count), value, filler)
            }
        }
    }
}
