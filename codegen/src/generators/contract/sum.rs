//! The loops over taps and depth for one tile.

use std::ops::Range;

use super::update::{DepthStep, Sums};
use super::{Product, TapStrides, Window, argument};
use crate::ir::{Address, Builder, Word, WordOp};

/// About how many multiply-adds a loop's body has: enough to hide the loop's own instructions.
const LOOP_BODY: usize = 48;
/// A run of up to this many multiply-adds needs no loop.
const STRAIGHT_LINE: usize = 192;

/// A position in A and in B.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub a: Address,
    pub b: Address,
}

impl Cursor {
    fn moved(self, strides: TapStrides, times: usize) -> Cursor {
        Cursor { a: self.a.skip(strides.a.wrapping_mul(times)), b: self.b.skip(strides.b.wrapping_mul(times)) }
    }

    /// The same position in registers of its own, which may be moved on.
    fn copied(self, b: &mut Builder) -> Cursor {
        Cursor { a: b.rebased(self.a), b: b.rebased(self.b) }
    }

    /// Runs `body` at this [copied](Self::copied) position, and then moves it on by `times` strides.
    fn step(self, b: &mut Builder, (strides, times): (TapStrides, usize), body: impl FnOnce(&mut Builder, Cursor)) {
        body(b, self);
        b.step(self.a, strides.a.wrapping_mul(times));
        b.step(self.b, strides.b.wrapping_mul(times));
    }

    /// Runs `body` at `count` positions, each a `step` after the last.
    fn walk(
        self,
        b: &mut Builder,
        count: Word,
        step: (TapStrides, usize),
        hot: bool,
        body: impl FnOnce(&mut Builder, Cursor),
    ) {
        match count {
            Word::Imm(0) => return,
            Word::Imm(1) => return body(b, self),
            _ => {}
        }
        let cursor = self.copied(b);
        let iteration = |b: &mut Builder| cursor.step(b, step, body);
        if hot { b.repeat_hot(count, iteration) } else { b.repeat(count, iteration) }
    }
}

/// Sums over the tap loops from number `level` inwards.
pub fn all_taps(b: &mut Builder, sums: &Sums, at: Cursor, level: usize) {
    let contract = sums.contract;
    if let Some(&strides) = contract.tap_loops.get(level) {
        let count = b.argument(argument::TAPS + level);
        return at.walk(b, count.into(), (strides, 1), false, |b, at| all_taps(b, sums, at, level + 1));
    }
    if !splits_window(sums) {
        sums.make_room(b, contract.window_terms());
    }
    if let Some((window, strides)) = contract.window {
        window_taps(b, sums, at, window, strides);
    } else {
        depth(b, sums, at, contract.depth, &[Tap { index: 0, rows: 0..sums.place.rows }], TapStrides { a: 0, b: 0 });
    }
}

/// Whether the window is longer than a block of the sum, so that each run of its depth must make room for itself.
fn splits_window(sums: &Sums) -> bool {
    sums.block().is_some_and(|block| sums.contract.window_terms() > block)
}

/// One tap of a group, and the rows of the tile that it is inside the image for.
struct Tap {
    index: usize,
    rows: Range<usize>,
}

/// Splits the window into runs of taps that reach the same rows, so that code does not grow with the kernel.
fn window_taps(b: &mut Builder, sums: &Sums, at: Cursor, window: Window, strides: TapStrides) {
    let (contract, place) = (sums.contract, sums.place);
    let window = Window { before: -window.position(place.like_row, 0), ..window };
    let group = |taps: Range<usize>| -> Vec<Tap> {
        taps.clone().map(|tap| Tap { index: tap - taps.start, rows: window.rows_inside(tap, place.rows) }).collect()
    };
    // Where each tap starts at the end of the last one's depth, a run of taps is one longer depth.
    let continues_depth = contract.tile.taps == 1
        && !matches!(contract.tile.product, Product::Grouped { .. })
        && strides == TapStrides { a: contract.depth * contract.a.depth, b: contract.depth * contract.b.depth };

    let (mut tap, end) = (window.taps_inside(place.rows - 1).start, window.taps_inside(0).end);
    while tap < end {
        let changes = (0..place.rows).map(|row| window.taps_inside(row)).flat_map(|taps| [taps.start, taps.end]);
        let run = changes.filter(|&change| change > tap).min().unwrap_or(end) - tap;
        let at = at.moved(strides, tap);
        if continues_depth {
            depth(b, sums, at, run * contract.depth, &group(tap..tap + 1), strides);
            tap += run;
        } else {
            let held = contract.tile.taps.min(end - tap);
            let (taps, groups) = (group(tap..tap + held), (run / held).max(1));
            at.walk(b, Word::Imm(groups as i64), (strides, held), false, |b, at| {
                depth(b, sums, at, contract.depth, &taps, strides);
            });
            tap += groups * held;
        }
    }
}

/// Sums `length` steps of the depth for each of `taps`.
fn depth(b: &mut Builder, sums: &Sums, at: Cursor, length: usize, taps: &[Tap], tap_strides: TapStrides) {
    let contract = sums.contract;
    let rows: usize = taps.iter().map(|tap| tap.rows.len()).sum();
    if rows == 0 {
        return;
    }
    let is_grouped = matches!(contract.tile.product, Product::Grouped { .. });
    // A grouped product picks its element of A by permuting, at the same address for the whole depth.
    let strides = TapStrides { a: if is_grouped { 0 } else { contract.a.depth }, b: contract.b.depth };
    let stride = sums.depth_per_step(b);
    let unrolled = |b: &mut Builder, at: Cursor, length: usize| {
        sums.prefetch(b, sums.multiply_adds(rows, length));
        let mut steps = Vec::with_capacity(taps.len());
        for (way, k) in (0..length).step_by(stride).enumerate() {
            steps.clear();
            steps.extend(taps.iter().filter(|tap| !tap.rows.is_empty()).map(|tap| DepthStep {
                at: at.moved(tap_strides, tap.index).moved(strides, k),
                rows: tap.rows.clone(),
            }));
            sums.update(b, &steps, k..length.min(k + stride), way);
        }
    };

    let per_step = sums.multiply_adds(rows, stride);
    let unroll = stride * LOOP_BODY.div_ceil(per_step).min(8).next_power_of_two().max(sums.ways());
    let is_straight = is_grouped || length < 2 * unroll || sums.multiply_adds(rows, length) <= STRAIGHT_LINE;
    let (iterations, rest) = if is_straight { (0, length) } else { (length / unroll, length % unroll) };
    let terms = taps.len() * contract.terms(length);
    let blocks = sums.block().map_or(1, |block| terms.div_ceil(block).min(iterations).max(1));
    let iteration = |b: &mut Builder, at| unrolled(b, at, unroll);
    if blocks > 1 {
        let each = iterations.div_ceil(blocks);
        let (cursor, left) = (at.copied(b), b.word(iterations as i64));
        b.while_less(0, left, |b| {
            sums.make_room(b, terms.div_ceil(blocks));
            let count = b.word_op(WordOp::Min, left, each as i64);
            b.advance(left, -(each as i64));
            b.repeat_hot(count, |b| cursor.step(b, (strides, unroll), iteration));
        });
    } else {
        if splits_window(sums) {
            sums.make_room(b, terms);
        }
        at.walk(b, Word::Imm(iterations as i64), (strides, unroll), true, iteration);
    }
    if rest > 0 {
        unrolled(b, at.moved(strides, length - rest), rest);
    }
}
