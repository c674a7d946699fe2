//! One step of an online softmax: a block of scores becomes weights, and the running maxima and totals move on.
//!
//! Keys are rows and queries lie along the lanes, so nothing is reduced across a vector. Rows that are shorter than a
//! vector share one, and their lanes are folded once a block.

use std::f32::consts::LOG2_E;

use kernelsmith_isa::Capabilities;

use super::{Generator, builder, lanes};
use crate::expr::math::{BIASED_ROUNDER, EXP2, MANTISSA_BITS};
use crate::ir::BinaryOp::{self, Add, Max, Mul, Sub};
use crate::ir::{Address, Builder, Count, Element, Function, Source, UnaryOp, Vreg};

/// Vectors in one step along the keys.
const STEP_VECTORS: usize = 4;
/// Here the biased exponent is zero, so this power and all below it give exactly zero.
const LEAST_POWER: f32 = -88.0;

/// Replaces each score by `exp(score - maximum)`, where the maximum is its column's over this and all earlier blocks.
///
/// The kernel's arguments are the address of the scores, their length in [steps](OnlineSoftmax::step), and the
/// addresses of the maxima, the totals of the weights, and the factors by which earlier weights have now shrunk. Each
/// of those has [`OnlineSoftmax::state`] elements. Maxima start at `f32::MIN`, so that a score of minus infinity
/// always has weight zero. A NaN reaches its column's total.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("online_softmax_{row}")]
pub struct OnlineSoftmax {
    /// The type of every tensor.
    pub element: Element,
    /// Lanes in each vector.
    pub lanes: usize,
    /// Scores in a row: a multiple or a divisor of the lanes.
    pub row: usize,
}

impl OnlineSoftmax {
    /// For rows of at least `columns` scores.
    pub fn new(lanes: usize, columns: usize) -> OnlineSoftmax {
        let row = if columns < lanes { columns.next_power_of_two() } else { columns.next_multiple_of(lanes) };
        OnlineSoftmax { element: Element::F32, lanes, row }
    }

    /// The elements in the maxima, in the totals and in the factors. The first `row` of each are the columns'.
    pub fn state(&self) -> usize {
        self.row.max(self.lanes)
    }

    /// The scores in one step. The caller fills the last with minus infinity.
    pub fn step(&self) -> usize {
        STEP_VECTORS * self.state()
    }

    /// Runs `body` on each step's vectors in the column of vectors that starts at `scores`.
    fn walk(&self, b: &mut Builder, scores: Address, body: impl FnOnce(&mut Builder, [Address; STEP_VECTORS])) {
        let cursor = b.cursor(scores);
        let steps = b.argument(1);
        b.repeat(steps, |b| {
            body(b, std::array::from_fn(|vector| cursor.skip(vector * self.state())));
            b.step(cursor, self.step());
        });
    }

    /// Combines `vectors`, and then the lanes that belong to one column.
    fn fold(&self, b: &mut Builder, op: BinaryOp, vectors: &[Vreg]) -> Vreg {
        let vector = vectors[1..].iter().fold(vectors[0], |all, &next| b.binary(op, all, next));
        lanes::fold(b, &[vector], self.row..self.lanes, |b, all, partner| b.update(op, all, partner));
        vector
    }
}

impl Generator for OnlineSoftmax {
    fn generate(&self, capabilities: Capabilities) -> Function {
        let mut b = builder(capabilities, self.lanes);
        let cursors @ [scores, maxima, totals, factors] = [0, 2, 3, 4].map(|index| b.tensor(index, self.element));
        let exp = Exp::new(&mut b);
        // The chain of one exponential is long, so as many run side by side as the registers allow.
        let together = if capabilities.vector_registers >= 32 { STEP_VECTORS } else { 1 };
        b.repeat((self.state() / self.lanes) as i64, |b| {
            let greatest = [(); STEP_VECTORS].map(|()| b.load(maxima, Count::All));
            self.walk(b, scores, |b, step| {
                greatest.iter().zip(step).for_each(|(&greatest, at)| b.update(Max, greatest, Source::Memory(at)));
            });
            let maximum = self.fold(b, Max, &greatest);

            let sum = b.vector(0.0);
            self.walk(b, scores, |b, step| {
                for group in step.chunks(together) {
                    let weights = exp.of_differences(b, group, maximum);
                    group.iter().zip(&weights).for_each(|(&at, &weight)| b.store(weight, at, Count::All));
                    let added = weights[1..].iter().fold(weights[0], |all, &next| b.binary(Add, all, next));
                    b.update(Add, sum, added);
                }
            });
            let sum = self.fold(b, Add, &[sum]);

            let factor = exp.of_differences(b, &[maxima], maximum)[0];
            let total = b.mul_add(sum, factor, Source::Memory(totals));
            for (value, to) in [(maximum, maxima), (total, totals), (factor, factors)] {
                b.store(value, to, Count::All);
            }
            cursors.iter().for_each(|&cursor| b.step(cursor, self.lanes));
        });
        b.finish()
    }
}

/// The exponential of powers that are never positive, which takes half the instructions of the general one.
struct Exp {
    least: Vreg,
    rounder: Vreg,
    log2_e: Vreg,
    series: [Vreg; EXP2.len()],
}

impl Exp {
    fn new(b: &mut Builder) -> Exp {
        let [least, rounder, log2_e] = [LEAST_POWER, BIASED_ROUNDER, LOG2_E].map(|value| b.vector(value));
        Exp { least, rounder, log2_e, series: EXP2.map(|term| b.vector(term)) }
    }

    /// `exp(x - maximum)` for the vector `x` at each address, with the instructions of all interleaved.
    fn of_differences(&self, b: &mut Builder, addresses: &[Address], maximum: Vreg) -> Vec<Vreg> {
        let mut starts = Vec::new();
        let exponential = |&at: &Address| {
            starts.push(b.position());
            let x = b.load(at, Count::All);
            let x = b.binary(Sub, x, maximum);
            let x = b.binary(Max, self.least, x);
            let rounded = b.mul_add(self.rounder, x, self.log2_e);
            let less_whole = b.binary(Sub, self.rounder, rounded);
            let fraction = b.mul_add(less_whole, x, self.log2_e);
            let [lower @ .., highest] = self.series;
            let series = lower.iter().rfold(highest, |sum, &term| b.mul_add(term, sum, fraction));
            let power = b.unary(UnaryOp::ShiftLeft(MANTISSA_BITS), rounded);
            b.binary(Mul, series, power)
        };
        let results = addresses.iter().map(exponential).collect();
        b.interleave(&starts);
        results
    }
}
