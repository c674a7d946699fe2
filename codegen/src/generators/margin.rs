//! Margin: by how much the window of each output of a Winograd tile outweighs the rounding noise that reaches it.
//!
//! Both are weighted sums of the slots' [energies](super::energy). A window counts its own slots once each, and the
//! noise counts all slots, by [`AxisTile::noise`]. Both factor by axis, so the kernel sums along one axis at a time:
//!
//! ```text
//!  energies[slot][slot] --innermost axis--> pairs[slot][output] --each outer axis--> window - noise --> the least
//! ```
//!
//! The outputs of the innermost axis lie along the lanes. A *pair* is their windows and then their noises.

use std::fmt;

use arrayvec::ArrayVec;
use kernelsmith_isa::Capabilities;

use super::{Generator, builder};
use crate::ir::{Address, BinaryOp, Builder, Count, Element, Function, Source, Vreg};
use crate::winograd::AxisTile;

/// The index of each argument word.
pub mod argument {
    /// The address of the first part's energies, to which the other parts' are added. All are overwritten.
    pub const ENERGIES: usize = 0;
    /// How many parts there are, each of [`Margin::part_elements`](super::Margin::part_elements) elements.
    pub const PARTS: usize = 1;
    /// The address of [`Margin::weights`](super::Margin::weights).
    pub const WEIGHTS: usize = 2;
    /// The address of [`Margin::work_elements`](super::Margin::work_elements) elements. The result is left at their
    /// start: for each output along the innermost axis, the least margin over the other axes.
    pub const WORK: usize = 3;
    /// For each axis but the innermost, how many of its leading outputs count.
    pub const OUTPUTS: usize = 4;
    /// How many words there are.
    pub const COUNT: usize = OUTPUTS + 2;
}

/// Sums in flight while lines are weighed: enough to hide a multiply-add's latency, and few enough for 16 registers.
const LINE_SUMS: usize = 10;

/// The descriptor of such a kernel. An energy that is not finite makes every margin NaN or minus infinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Margin {
    /// The type of the energies.
    pub element: Element,
    /// Lanes in each vector.
    pub lanes: usize,
    /// The tile on each axis, outermost first. There is at least one.
    pub axes: ArrayVec<AxisTile, 3>,
}

/// One vector of a pair.
#[derive(Clone, Copy)]
struct Sums {
    window: Vreg,
    noise: Vreg,
}

impl Margin {
    /// The room for one part's energies.
    pub fn part_elements(&self) -> usize {
        self.slots(0..self.axes.len()).next_multiple_of(self.lanes)
    }

    /// The room for the pairs between one axis and the next.
    pub fn work_elements(&self) -> usize {
        self.first_pair(self.outer_axes()) + self.pair_elements()
    }

    /// The kernel's table, in which all noise is multiplied by `scale`: a pair for each slot of the innermost axis,
    /// and then the noise of each outer axis by output and slot.
    pub fn weights(&self, scale: f64) -> Vec<f32> {
        let (axis, row) = (self.innermost(), self.row_elements());
        let (noise, mut weights) = (axis.noise(), vec![0.0; axis.window() * self.pair_elements()]);
        for (slot, pair) in weights.chunks_mut(self.pair_elements()).enumerate() {
            for output in 0..axis.outputs {
                pair[output] = f32::from(axis.window_of(output).contains(&slot));
                pair[row + output] = (scale * noise[output][slot]) as f32;
            }
        }
        for outer in &self.axes[..self.outer_axes()] {
            // Most tiles are square, and deriving the noise is slow.
            let noise = if *outer == axis { &noise } else { &outer.noise() };
            weights.extend((0..outer.outputs).flat_map(|output| &noise[output]).map(|&weight| weight as f32));
        }
        weights
    }

    fn outer_axes(&self) -> usize {
        self.axes.len() - 1
    }

    fn innermost(&self) -> AxisTile {
        self.axes[self.outer_axes()]
    }

    fn slots(&self, axes: std::ops::Range<usize>) -> usize {
        self.axes[axes].iter().map(|axis| axis.window()).product()
    }

    /// The innermost axis's outputs, in whole vectors.
    fn row_elements(&self) -> usize {
        self.innermost().outputs.next_multiple_of(self.lanes)
    }

    fn pair_elements(&self) -> usize {
        2 * self.row_elements()
    }

    /// Where the pairs that outer axis number `axis` sums are in the work buffer.
    fn first_pair(&self, axis: usize) -> usize {
        (0..axis).map(|earlier| self.slots(earlier..self.outer_axes()) * self.pair_elements()).sum()
    }

    /// Where the noise of outer axis number `axis` is in the table.
    fn first_weight(&self, axis: usize) -> usize {
        let earlier: usize = self.axes[..axis].iter().map(|axis| axis.outputs * axis.window()).sum();
        self.innermost().window() * self.pair_elements() + earlier
    }

    /// The offset of each vector in a row.
    fn vectors(&self) -> impl Iterator<Item = usize> {
        (0..self.row_elements()).step_by(self.lanes)
    }

    fn add_parts(&self, b: &mut Builder) {
        let parts = b.argument(argument::PARTS);
        b.if_less(1, parts, |b| {
            let first = b.tensor(argument::ENERGIES, self.element);
            b.repeat((self.part_elements() / self.lanes) as i64, |b| {
                let total = b.vector(0.0);
                let part = b.cursor(first);
                let left = b.word(parts);
                b.repeat(left, |b| {
                    b.update(BinaryOp::Add, total, Source::Memory(part));
                    b.step(part, self.part_elements());
                });
                b.store(total, first, Count::All);
                b.step(first, self.lanes);
            });
        });
    }

    /// Turns each line of energies along the innermost axis into a pair.
    fn sum_lines(&self, b: &mut Builder) {
        let cursors =
            [argument::ENERGIES, argument::WEIGHTS, argument::WORK].map(|index| b.tensor(index, self.element));
        let (lines, vectors) = (self.slots(0..self.outer_axes()), self.pair_elements() / self.lanes);
        let together = (LINE_SUMS / vectors).clamp(1, lines);
        b.repeat((lines / together) as i64, |b| self.sum_some_lines(b, cursors, together));
        if let rest @ 1.. = lines % together {
            self.sum_some_lines(b, cursors, rest);
        }
    }

    /// Does so for the next `count` lines, which share each load of the weights.
    fn sum_some_lines(&self, b: &mut Builder, [lines, weights, pairs]: [Address; 3], count: usize) {
        let (slots, vectors) = (self.innermost().window(), self.pair_elements() / self.lanes);
        let sums: Vec<Vreg> = (0..count * vectors).map(|_| b.vector(0.0)).collect();
        let (energies, row) = (b.cursor(lines), b.cursor(weights));
        b.repeat(slots as i64, |b| {
            let factors: Vec<Vreg> = (0..vectors).map(|i| b.load(row.skip(i * self.lanes), Count::All)).collect();
            for (line, sums) in sums.chunks(vectors).enumerate() {
                let energy = b.vector(Source::Broadcast(energies.skip(line * slots)));
                sums.iter().zip(&factors).for_each(|(&sum, &factor)| b.accumulate(sum, energy, factor));
            }
            b.step(energies, 1);
            b.step(row, self.pair_elements());
        });
        for (index, &sum) in sums.iter().enumerate() {
            b.store(sum, pairs.skip(index * self.lanes), Count::All);
        }
        b.step(lines, count * slots);
        b.step(pairs, count * self.pair_elements());
    }

    /// Sums the pairs along outer axis number `level` and those inside it, and lowers `least` to each margin.
    fn sum_pairs(&self, b: &mut Builder, level: usize, least: &[Vreg]) {
        let work = b.tensor(argument::WORK, self.element);
        let pairs = work.skip(self.first_pair(level));
        let noise_offset = self.row_elements();
        let lower = |b: &mut Builder, least: Vreg, Sums { window, noise }| {
            let margin = b.binary(BinaryOp::Sub, window, noise);
            b.update(BinaryOp::Min, least, margin);
        };
        if level == self.outer_axes() {
            for (&least, offset) in least.iter().zip(self.vectors()) {
                let [window, noise] = [0, noise_offset].map(|kind| b.load(pairs.skip(offset + kind), Count::All));
                lower(b, least, Sums { window, noise });
            }
            return;
        }

        let (axis, inner_pairs) = (self.axes[level], self.slots(level + 1..self.outer_axes()));
        let slot_stride = inner_pairs * self.pair_elements();
        let weights = b.tensor(argument::WEIGHTS, self.element);
        let window = b.rebased(pairs);
        b.step(weights, self.first_weight(level));
        let outputs = b.argument(argument::OUTPUTS + level);
        b.repeat(outputs, |b| {
            if level + 1 == self.outer_axes() {
                for (&least, offset) in least.iter().zip(self.vectors()) {
                    let starts = [window.skip(offset), pairs.skip(noise_offset + offset)];
                    let sums = sum_slots(b, axis, starts, slot_stride, weights);
                    lower(b, least, sums);
                }
            } else {
                let results = work.skip(self.first_pair(level + 1));
                let cursors @ [window, pairs, results] = [window, pairs, results].map(|start| b.rebased(start));
                b.repeat(inner_pairs as i64, |b| {
                    for offset in self.vectors() {
                        let starts = [window.skip(offset), pairs.skip(noise_offset + offset)];
                        let Sums { window, noise } = sum_slots(b, axis, starts, slot_stride, weights);
                        b.store(window, results.skip(offset), Count::All);
                        b.store(noise, results.skip(noise_offset + offset), Count::All);
                    }
                    cursors.into_iter().for_each(|cursor| b.step(cursor, self.pair_elements()));
                });
                self.sum_pairs(b, level + 1, least);
            }
            b.step(window, axis.stride * slot_stride);
            b.step(weights, axis.window());
        });
    }
}

/// One output's sums along `axis`, from the first slot of its window and the first of the tile's noise.
fn sum_slots(
    b: &mut Builder,
    axis: AxisTile,
    [windows, noises]: [Address; 2],
    stride: usize,
    weights: Address,
) -> Sums {
    let (window, noise) = (b.load(windows, Count::All), b.vector(0.0));
    for tap in 1..axis.taps {
        b.update(BinaryOp::Add, window, Source::Memory(windows.skip(tap * stride)));
    }
    for slot in 0..axis.window() {
        let weight = b.vector(Source::Broadcast(weights.skip(slot)));
        b.accumulate(noise, weight, Source::Memory(noises.skip(slot * stride)));
    }
    Sums { window, noise }
}

impl Generator for Margin {
    fn generate(&self, capabilities: Capabilities) -> Function {
        let mut b = builder(capabilities, self.lanes);
        self.add_parts(&mut b);
        self.sum_lines(&mut b);
        let least: Vec<Vreg> = self.vectors().map(|_| b.vector(f32::INFINITY)).collect();
        self.sum_pairs(&mut b, 0, &least);
        let result = b.tensor(argument::WORK, self.element);
        for (least, offset) in least.into_iter().zip(self.vectors()) {
            b.store(least, result.skip(offset), Count::All);
        }
        b.finish()
    }
}

impl fmt::Display for Margin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("margin")?;
        self.axes.iter().try_for_each(|axis| write!(f, "_{axis}"))
    }
}
