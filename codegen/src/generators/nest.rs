//! The nest of loops over a box of strided tensors, which maps and reductions share.

use arrayvec::ArrayVec;
use kernelsmith_isa::Capabilities;

use super::CACHE_LINE_BYTES;
use crate::Expr;
use crate::ir::{Address, Builder, CacheLevel, Count, Element, Reg, WordOp};

/// The most axes of a box, and the most tensors in it.
const MAX_AXES: usize = 12;
pub const MAX_TENSORS: usize = 12;
const MAX_ABREAST: usize = 4;
/// The most nodes of all interleaved expressions together, so that what they spill fits the stack frame.
const NODES_ABREAST: usize = 96;
/// How many elements ahead a stream in far memory is prefetched. Hardware prefetchers stop at each page's end.
pub const LOOKAHEAD: usize = 512;
/// From this cost, an expression is bound by its latency rather than by its loop.
pub const COSTLY: usize = 8;

/// A number of elements along one axis.
#[derive(Clone, Copy)]
pub enum Span {
    Fixed(usize),
    /// The register is only read.
    Dynamic(Reg),
}

/// One loop of the nest: it moves along `axis` by `step` elements.
#[derive(Clone, Copy)]
pub struct Level {
    pub axis: usize,
    pub step: usize,
    /// A fixed span becomes straight-line code.
    pub unrolls: bool,
    /// So many steps of that code at a time are interleaved. They must not depend on each other.
    pub abreast: usize,
    /// The loop starts where the first tensor, which is contiguous along it, reaches a cache line. Its step is whole
    /// lines. The elements before that come first.
    pub aligns: bool,
}

/// Where the nest has got to.
#[derive(Clone)]
pub struct Place {
    /// One for each tensor.
    pub addresses: ArrayVec<Address, MAX_TENSORS>,
    /// What is left of each axis, or `None` where that is still in the kernel's arguments.
    spans: [Option<Span>; MAX_AXES],
    /// Inside the steps of a loop that [aligns](Level::aligns).
    pub is_aligned: bool,
}

pub type Body<'a> = dyn FnMut(&mut Builder, &Place) + 'a;

/// Each tensor's strides. A tensor without any stays where it is.
pub struct Nest<'a>(pub ArrayVec<&'a [usize], MAX_TENSORS>);

/// The narrowest vectors that cover an axis, whose extent may be unknown, or else the widest.
pub fn lanes_for(extent: Option<usize>, capabilities: Capabilities) -> usize {
    extent.unwrap_or(usize::MAX).min(capabilities.lanes).next_power_of_two().max(capabilities.min_lanes)
}

/// How many vectors of `expr` to compute in step, so that their latencies overlap and their values fit the registers.
pub fn abreast(expr: &Expr, capabilities: Capabilities) -> usize {
    let most = (capabilities.vector_registers / 8).min(MAX_ABREAST);
    if expr.cost() < COSTLY { 1 } else { (NODES_ABREAST / expr.node_count()).clamp(1, most) }
}

/// Ends a kernel whose loops are long. Where a constant would be a broadcast from memory, which takes a load as wide as
/// the vector, half of the registers hold constants.
pub fn hoist_constants(b: &mut Builder) {
    if b.capabilities().broadcast_operand {
        b.hoist_constants(b.capabilities().vector_registers / 2);
    }
}

/// Asks for the memory `elements` after the vector `at`, once for each cache line of an unrolled step.
pub fn prefetch(b: &mut Builder, at: Address, elements: usize) {
    if at.offset.rem_euclid(CACHE_LINE_BYTES as i64) < at.bytes(b.lanes()) {
        b.prefetch(at.skip(elements), CacheLevel::L2);
    }
}

impl Level {
    pub fn looped(axis: usize, step: usize) -> Level {
        Level { axis, step, unrolls: false, abreast: 1, aligns: false }
    }

    pub fn unrolled(axis: usize, step: usize) -> Level {
        Level { unrolls: true, ..Level::looped(axis, step) }
    }
}

impl Place {
    /// The box's corner, for a kernel whose arguments are one extent an axis and then one address a tensor.
    pub fn corner(b: &mut Builder, extents: &[Option<usize>], tensors: usize, element: Element) -> Place {
        Place {
            addresses: (0..tensors).map(|tensor| b.tensor(extents.len() + tensor, element)).collect(),
            spans: std::array::from_fn(|axis| extents.get(axis).copied().flatten().map(Span::Fixed)),
            is_aligned: false,
        }
    }

    /// What is left of an axis that a loop has entered. Without an axis there is one element.
    pub fn span(&self, axis: Option<usize>) -> Span {
        axis.and_then(|axis| self.spans[axis]).unwrap_or(Span::Fixed(1))
    }

    fn with_span(mut self, axis: usize, span: Span) -> Place {
        self.spans[axis] = Some(span);
        self
    }
}

impl Nest<'_> {
    pub fn stride(&self, tensor: usize, axis: Option<usize>) -> usize {
        axis.and_then(|axis| self.0[tensor].get(axis)).copied().unwrap_or(0)
    }

    /// The address of a tensor, `index` elements along `axis` from `place`.
    pub fn address(&self, place: &Place, tensor: usize, (axis, index): (usize, usize)) -> Address {
        place.addresses[tensor].skip(self.stride(tensor, Some(axis)).wrapping_mul(index))
    }

    /// Emits the loops in `levels`, from the outermost, around `body`.
    pub fn walk(&self, b: &mut Builder, levels: &[Level], place: &Place, body: &mut Body) {
        let Some((&level, inner)) = levels.split_first() else { return body(b, place) };
        match place.spans[level.axis] {
            Some(Span::Fixed(extent)) if level.unrolls || extent <= level.step => {
                self.unroll(b, level, extent, place, &mut |b, place| self.walk(b, inner, place, body));
            }
            _ => self.repeat(b, level, place, &mut |b, place| self.walk(b, inner, place, body)),
        }
    }

    fn unroll(&self, b: &mut Builder, level: Level, extent: usize, place: &Place, body: &mut Body) {
        let Level { axis, step, abreast, .. } = level;
        let mut starts = ArrayVec::<usize, MAX_ABREAST>::new();
        for index in (0..extent).step_by(step) {
            starts.push(b.position());
            let addresses = (0..self.0.len()).map(|tensor| self.address(place, tensor, (axis, index))).collect();
            body(b, &Place { addresses, ..*place }.with_span(axis, Span::Fixed(step.min(extent - index))));
            if starts.len() == abreast || index + step >= extent {
                b.interleave(&starts.take());
            }
        }
    }

    fn repeat(&self, b: &mut Builder, Level { axis, step, aligns, .. }: Level, place: &Place, body: &mut Body) {
        let mut cursors = place.clone().with_span(axis, Span::Fixed(step));
        self.moving(axis).for_each(|tensor| cursors.addresses[tensor] = b.cursor(place.addresses[tensor]));
        let left = match place.spans[axis] {
            Some(Span::Fixed(extent)) => b.word(extent as i64),
            Some(Span::Dynamic(extent)) => b.word(extent),
            None => b.argument(axis),
        };
        if aligns {
            self.align(b, axis, left, &cursors, body);
        }
        b.while_less(step as i64 - 1, left, |b| {
            body(b, &Place { is_aligned: aligns || place.is_aligned, ..cursors.clone() });
            for tensor in self.moving(axis) {
                b.step(cursors.addresses[tensor], self.0[tensor][axis].wrapping_mul(step));
            }
            b.advance(left, -(step as i64));
        });
        let mut tail = |b: &mut Builder, span| body(b, &cursors.clone().with_span(axis, span));
        match place.spans[axis].filter(|_| !aligns) {
            Some(Span::Fixed(extent)) if extent % step > 0 => tail(b, Span::Fixed(extent % step)),
            Some(Span::Fixed(_)) => {}
            _ if step > 1 => b.if_less(0, left, |b| tail(b, Span::Dynamic(left))),
            _ => {}
        }
    }

    /// Runs `body` on as many of the elements `left` as precede the first tensor's next cache line, and passes them.
    fn align(&self, b: &mut Builder, axis: usize, left: Reg, cursors: &Place, body: &mut Body) {
        let (address, head) = (b.pointer(cursors.addresses[0]), b.word(0));
        let negated = b.word_op(WordOp::Mul, address, -1);
        let gap = b.word_op(WordOp::And, negated, CACHE_LINE_BYTES as i64 - 1);
        // Words have no division, so a loop counts the elements in the gap.
        b.while_less(0, gap, |b| {
            b.advance(gap, -cursors.addresses[0].bytes(1));
            b.advance(head, 1);
        });
        let head = b.word_op(WordOp::Min, head, left);
        b.if_less(0, head, |b| body(b, &cursors.clone().with_span(axis, Span::Dynamic(head))));
        let strides = self.moving(axis).map(|tensor| (cursors.addresses[tensor], self.0[tensor][axis]));
        for (reg, per_element) in strides.map(|(at, stride)| (at.base, at.bytes(stride))).chain([(left, -1)]) {
            let distance = b.word_op(WordOp::Mul, head, per_element);
            b.advance(reg, distance);
        }
    }

    /// The tensors that move along `axis`.
    fn moving(&self, axis: usize) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&tensor| self.stride(tensor, Some(axis)) != 0)
    }

    /// Calls `body` with a fixed span along `axis`: as it is, or else in loops with a step of `step` and then of one.
    ///
    /// Where no tensor has gaps along the axis, a dynamic span below `step` is passed on, for masked accesses.
    pub fn settle(&self, b: &mut Builder, (axis, step): (Option<usize>, usize), place: &Place, body: &mut Body) {
        let (Some(axis), Span::Dynamic(_)) = (axis, place.span(axis)) else { return body(b, place) };
        let has_gaps = (0..self.0.len()).any(|tensor| self.stride(tensor, Some(axis)) > 1);
        match step {
            1 if !has_gaps => body(b, place),
            _ => self.walk(b, &[Level::looped(axis, step)], place, &mut |b, place| {
                self.settle(b, (Some(axis), 1), place, body);
            }),
        }
    }
}

impl Span {
    pub fn count(self, b: &Builder) -> Count {
        match self {
            Span::Fixed(extent) => b.count(extent),
            Span::Dynamic(extent) => Count::Dynamic(extent),
        }
    }

    pub fn at_most(self, lanes: usize) -> usize {
        match self {
            Span::Fixed(extent) => extent,
            Span::Dynamic(_) => lanes - 1,
        }
    }

    /// Runs `body` if the span, which is not empty, holds `index`.
    pub fn if_reaches(self, b: &mut Builder, index: usize, body: impl FnOnce(&mut Builder)) {
        match self {
            Span::Dynamic(extent) if index > 0 => b.if_less(index as i64, extent, body),
            _ => body(b),
        }
    }
}
