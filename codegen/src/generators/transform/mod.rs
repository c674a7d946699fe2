//! Transform: constant matrices applied across vectors of channels, one axis at a time.
//!
//! Both ends are row-major arrays of slots, and a slot is a run of channels. Strides are arguments, so one kernel
//! serves every image. `Input` and `OutputGradient` read an image through a table, which is how they see padding.
//! `FilterGradient` adds to its slots.

mod line;

use std::fmt;

use arrayvec::ArrayVec;
use kernelsmith_isa::Capabilities;

use self::line::Line;
use super::{CACHE_LINE_BYTES, ENTRY_BYTES, Generator, builder, look_up};
use crate::ir::{Address, BinaryOp, Builder, CacheLevel, Count, Element, Function, Reg, Source, Vreg, Word, WordOp};
use crate::winograd::{AxisTile, Stage};

/// The most channels in one call. Few enough that the slots between two axes stay in the first-level cache.
pub const MAX_CHANNELS: usize = 32;

/// The index of each argument word.
pub mod argument {
    /// How many channels to transform. They are written as whole vectors.
    pub const CHANNELS: usize = 0;
    /// The address of the first slot to read, or for an image the base of the table's offsets.
    pub const FROM: usize = 1;
    /// Bytes from one slot read to the next, or for an image the address of a table of each slot's offset.
    pub const FROM_SLOTS: usize = 2;
    /// The address of the first slot to write.
    pub const TO: usize = 3;
    /// Bytes from one slot written to the next.
    pub const TO_SLOTS: usize = 4;
    /// The address of [`Transform::work_elements`](super::Transform::work_elements) elements.
    pub const WORK: usize = 5;
    /// For the stages from points, where to store a vector that is finite only if all results are.
    pub const CHECK: usize = 6;
    /// Where to prefetch. For an image, another base for the table. For `Output`, the first pixel that a later tile
    /// writes, which is followed by the bytes from one line of the last axis to the next, and along such a line.
    pub const AHEAD: usize = 7;
    /// How many words there are.
    pub const COUNT: usize = 10;
}

/// The descriptor of one Winograd transform.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transform {
    /// The type of every slot.
    pub element: Element,
    /// Lanes in each vector.
    pub lanes: usize,
    /// Which matrices to apply.
    pub stage: Stage,
    /// The tile on each axis, outermost first.
    pub axes: ArrayVec<AxisTile, 3>,
    /// The number of channels is a multiple of `lanes`, or that plus this tail, past which nothing is read.
    pub tail: usize,
}

/// An array of slots.
#[derive(Clone, Copy)]
struct Slots {
    start: Address,
    /// In bytes.
    stride: Word,
    /// The slots are a table of offsets into this image, and hold no data themselves.
    image: Option<Address>,
}

impl Transform {
    /// The size of the buffer that holds the slots between one axis and the next.
    pub fn work_elements(&self) -> usize {
        self.work_slots() * self.axes.len().saturating_sub(1).min(2) * MAX_CHANNELS
    }

    fn work_slots(&self) -> usize {
        self.axes.iter().map(|axis| axis.points().max(axis.window())).product()
    }
}

impl Generator for Transform {
    fn generate(&self, capabilities: Capabilities) -> Function {
        let mut b = builder(capabilities, self.lanes);
        let matrices: Vec<_> = self.axes.iter().map(|axis| axis.matrix(self.stage)).collect();
        let mut extents: Vec<usize> = matrices.iter().map(|matrix| matrix.columns()).collect();
        let mut passes: Vec<usize> = (0..extents.len()).filter(|&axis| self.axes[axis].points() > 1).collect();
        passes.resize(passes.len().max(1), 0);

        let work = |b: &mut Builder, pass: usize| {
            let start = b.tensor(argument::WORK, self.element).skip(pass % 2 * self.work_slots() * MAX_CHANNELS);
            Slots { start, stride: Word::Imm(start.bytes(MAX_CHANNELS)), image: None }
        };
        let given = |b: &mut Builder, start, stride| Slots {
            start: b.tensor(start, self.element),
            stride: b.argument(stride).into(),
            image: None,
        };
        for (pass, &axis) in passes.iter().enumerate() {
            let is_last = pass + 1 == passes.len();
            let from = match (pass, self.stage) {
                (0, Stage::Input | Stage::OutputGradient) => Slots {
                    start: b.argument(argument::FROM_SLOTS).at(0),
                    stride: Word::Imm(ENTRY_BYTES),
                    image: Some(b.tensor(argument::FROM, self.element)),
                },
                (0, _) => given(&mut b, argument::FROM, argument::FROM_SLOTS),
                _ => work(&mut b, pass - 1),
            };
            let to = if is_last { given(&mut b, argument::TO, argument::TO_SLOTS) } else { work(&mut b, pass) };
            let check = (is_last && matches!(self.stage, Stage::Output | Stage::FilterGradient)).then(|| b.vector(0.0));
            let accumulates = is_last && self.stage == Stage::FilterGradient;
            let destination = (is_last && self.stage == Stage::Output).then(|| b.tensor(argument::AHEAD, self.element));
            let line = Line::new(&mut b, &matrices[axis]);
            let (outer, inner) = (extents[..axis].iter().product(), extents[axis + 1..].iter().product());
            Pass {
                line,
                from,
                to,
                outer,
                inner,
                tail: if pass == 0 { self.tail } else { 0 },
                check,
                accumulates,
                writes_weights: is_last && self.stage == Stage::Filter,
                destination,
            }
            .emit(&mut b);
            extents[axis] = matrices[axis].rows();
            if let Some(check) = check {
                let to = b.tensor(argument::CHECK, self.element);
                b.store(check, to, Count::All);
            }
        }
        b.finish()
    }
}

/// One matrix applied to the middle axis of an array of `outer` by `n` by `inner` slots.
struct Pass {
    line: Line,
    from: Slots,
    to: Slots,
    outer: usize,
    inner: usize,
    tail: usize,
    /// Collects the sum of all results.
    check: Option<Vreg>,
    accumulates: bool,
    /// Each slot is then a stream in far memory that the next call continues, and too many for hardware to follow.
    writes_weights: bool,
    /// Moves over the pixels to prefetch, one line at a time.
    destination: Option<Address>,
}

impl Pass {
    fn emit(&self, b: &mut Builder) {
        let [from, to] = [self.from, self.to].map(|slots| b.rebased(slots.start));
        let reader = Walker { at: from, step: times(b, self.from.stride, self.inner), index: 0 };
        let writer = Walker { at: to, step: times(b, self.to.stride, self.inner), index: 0 };
        b.repeat(self.outer as i64, |b| {
            b.repeat(self.inner as i64, |b| {
                self.prefetch(b, reader);
                self.all_channels(b, reader, writer);
                b.advance(from.base, self.from.stride);
                b.advance(to.base, self.to.stride);
            });
            if self.outer > 1 {
                for (walker, length) in [(reader, self.line.inputs()), (writer, self.line.outputs())] {
                    let rest = times(b, walker.step, length - 1);
                    b.advance(walker.at.base, rest);
                }
            }
        });
    }

    /// Prefetches one line of pixels. A tile's pixels are too scattered for hardware prefetchers.
    fn prefetch(&self, b: &mut Builder, mut table: Walker) {
        let fetch = |b: &mut Builder, pixel: Address| {
            for offset in (0..pixel.bytes(MAX_CHANNELS)).step_by(CACHE_LINE_BYTES) {
                b.prefetch(pixel.plus(offset), CacheLevel::L2);
            }
        };
        if let Some(image) = self.from.image {
            let ahead = b.tensor(argument::AHEAD, image.element);
            for input in 0..self.line.inputs() {
                let entry = table.slot(b, input);
                let pixel = look_up(b, ahead, entry);
                fetch(b, pixel);
            }
        }
        if let Some(line) = self.destination {
            let pixel = b.cursor(line);
            let pixel_bytes = b.argument(argument::AHEAD + 2);
            for _ in 0..self.line.outputs() {
                fetch(b, pixel);
                b.advance(pixel.base, pixel_bytes);
            }
            let line_bytes = b.argument(argument::AHEAD + 1);
            b.advance(line.base, line_bytes);
        }
    }

    fn all_channels(&self, b: &mut Builder, reader: Walker, writer: Walker) {
        let left = b.argument(argument::CHANNELS);
        // One offset in bytes serves both ends, which have one type.
        let offset = b.word(0);
        let lanes = b.lanes();
        b.while_less(if self.tail > 0 { lanes as i64 - 1 } else { 0 }, left, |b| {
            self.one_vector(b, reader, writer, offset, Count::All);
            b.advance(offset, writer.at.bytes(lanes));
            b.advance(left, -(lanes as i64));
        });
        if self.tail > 0 {
            b.if_less(0, left, |b| self.one_vector(b, reader, writer, offset, b.count(self.tail)));
        }
    }

    /// Transforms the vector that lies `offset` bytes into each slot of one line.
    fn one_vector(&self, b: &mut Builder, mut reader: Walker, mut writer: Walker, offset: Reg, count: Count) {
        let mut image = self.from.image;
        for at in [image.as_mut().unwrap_or(&mut reader.at), &mut writer.at] {
            at.base = b.word_op(WordOp::Add, at.base, offset);
        }
        let mut total = None;
        let load = |b: &mut Builder, input| {
            let slot = reader.slot(b, input);
            let from = image.map_or(slot, |image| look_up(b, image, slot));
            b.load(from, count)
        };
        self.line.emit(b, load, |b, output, value| {
            let slot = writer.slot(b, output);
            let value = if self.accumulates { b.binary(BinaryOp::Add, value, Source::Memory(slot)) } else { value };
            b.store(value, slot, Count::All);
            if self.writes_weights {
                b.prefetch(slot.skip(MAX_CHANNELS), CacheLevel::L2);
            }
            if self.check.is_some() {
                total = Some(total.map_or(value, |total| b.binary(BinaryOp::Add, total, value)));
            }
        });
        if let (Some(check), Some(total)) = (self.check, total) {
            b.update(BinaryOp::Add, check, total);
        }
    }
}

/// Gives the addresses of the slots of a line in rising order. With a run-time step, it moves its register.
#[derive(Clone, Copy)]
struct Walker {
    at: Address,
    /// In bytes.
    step: Word,
    /// The slot that `at` has reached.
    index: usize,
}

impl Walker {
    fn slot(&mut self, b: &mut Builder, index: usize) -> Address {
        if let Word::Imm(step) = self.step {
            return self.at.plus(step * index as i64);
        }
        (self.index..index).for_each(|_| b.advance(self.at.base, self.step));
        self.index = index;
        self.at
    }
}

fn times(b: &mut Builder, word: Word, factor: usize) -> Word {
    match word {
        Word::Imm(value) => Word::Imm(value * factor as i64),
        Word::Reg(_) if factor == 1 => word,
        Word::Reg(reg) => b.word_op(WordOp::Mul, reg, factor as i64).into(),
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "transform_{}", format!("{:?}", self.stage).to_lowercase())?;
        self.axes.iter().try_for_each(|axis| write!(f, "_{axis}"))
    }
}
