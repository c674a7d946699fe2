//! The tile of sums, and the multiply-adds that update it.

use std::ops::Range;

use kernelsmith_isa::Capabilities;

use super::sum::Cursor;
use super::sweep::{Place, Shared};
use super::totals::Totals;
use super::{AStrides, Contract, Product, STREAM_PERIOD, Tile};
use crate::generators::lanes::sum_lanes;
use crate::generators::{CACHE_LINE_BYTES, read};
use crate::ir::{Address, BinaryOp, Builder, CacheLevel, Count, Inst, Reg, Source, Vreg, Word};

/// From this many terms in one loop, a small tile is worth several copies, its [ways](Tile::ways).
pub const LONG_SUM: usize = 32;

/// Which factor stays in registers while the other streams past.
#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    HoldB,
    /// With a by-lane multiply-add, one register of A serves several steps of the depth.
    HoldA,
}

impl Schedule {
    /// The schedule for a tile, and the registers that its factors take.
    pub fn choose(tile: &Tile, capabilities: Capabilities) -> (Schedule, usize) {
        match tile.product {
            Product::Grouped { inputs: 1, outputs: 1 } => (Schedule::HoldB, tile.taps + 1),
            Product::Grouped { .. } => (Schedule::HoldB, tile.taps + 3),
            // Two registers let B arrive in pairs.
            Product::Outer if capabilities.lane_multiply && tile.taps == 1 => (Schedule::HoldA, tile.rows + 2),
            _ if tile.taps == 1 && tile.rows < tile.vectors() => (Schedule::HoldA, tile.rows + 1),
            _ => (Schedule::HoldB, tile.taps * tile.vectors() + 1),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Along {
    Depth,
    Rows,
}

/// One tap at one depth: where its factors are, and the rows that take part.
pub struct DepthStep {
    pub at: Cursor,
    pub rows: Range<usize>,
}

/// The registers that hold one tile.
pub struct Sums<'a> {
    pub contract: &'a Contract,
    pub place: &'a Place<'a>,
    streams: &'a [Reg],
    /// For a long sum, its totals and the count of the terms that have been added since they were brought up to date.
    totals: Option<(Totals, Reg)>,
    schedule: Schedule,
    columns_per_vector: usize,
    vectors: usize,
    /// Indexed by [way](Tile::ways), row and vector. The ways take turns along the depth and the held taps.
    registers: Vec<Vreg>,
}

impl<'a> Sums<'a> {
    pub fn zeroed(b: &mut Builder, contract: &'a Contract, place: &'a Place, shared: &'a Shared) -> Sums<'a> {
        let tile = Tile { rows: place.rows, columns: place.columns, ..contract.tile };
        let (vectors, capabilities) = (tile.vectors(), b.capabilities());
        let size = place.rows * vectors;
        let spare = capabilities.vector_registers.saturating_sub(tile.registers(capabilities, true));
        let taps = contract.window.map_or(0, |(window, _)| window.taps);
        let is_deep = contract.depth >= LONG_SUM
            || (tile.product == Product::Dot && taps > 0)
            || (tile.taps > 1 && taps >= LONG_SUM);
        let ways = if is_deep { Tile::ways(size).min(1 << (1 + spare / size).ilog2()) } else { 1 };
        let registers: Vec<Vreg> = (0..ways * size).map(|_| b.vector(0.0)).collect();
        Sums {
            contract,
            place,
            streams: &shared.streams,
            totals: shared.totals.map(|totals| (totals, totals.start(b, &registers[..size]))),
            schedule: Schedule::choose(&tile, capabilities).0,
            columns_per_vector: tile.product.columns_per_vector(tile.lanes),
            vectors,
            registers,
        }
    }

    pub fn ways(&self) -> usize {
        self.registers.len() / (self.place.rows * self.vectors)
    }

    /// How much of the depth one `update` covers.
    pub fn depth_per_step(&self, b: &Builder) -> usize {
        if self.contract.tile.product == Product::Dot || self.lanes_of_a(b) == Some(Along::Depth) {
            b.lanes()
        } else {
            1
        }
    }

    /// The axis along which A fills whole registers, if multiply-adds can pick their lanes.
    fn lanes_of_a(&self, b: &Builder) -> Option<Along> {
        let by_lane = self.contract.tile.product == Product::Outer
            && self.schedule == Schedule::HoldA
            && b.capabilities().lane_multiply;
        match self.contract.a {
            AStrides { depth: 1, .. } if by_lane && (self.contract.depth > 1 || self.contract.window.is_some()) => {
                Some(Along::Depth)
            }
            AStrides { row: 1, .. } if by_lane => Some(Along::Rows),
            _ => None,
        }
    }

    /// The instructions that `rows` rows take over `depth`.
    pub fn multiply_adds(&self, rows: usize, depth: usize) -> usize {
        rows * self.vectors * self.contract.terms(depth)
    }

    /// The most terms that a register may take at once, if the sum is long.
    pub fn block(&self) -> Option<usize> {
        self.totals.map(|(totals, _)| totals.block)
    }

    /// Makes room for `terms` more in each register, by emptying them into the totals if that would overfill a block.
    pub fn make_room(&self, b: &mut Builder, terms: usize) {
        let Some((totals, count)) = self.totals else { return };
        b.advance(count, terms as i64);
        b.if_less(totals.block as i64, count, |b| {
            let sums = self.gather(b);
            totals.store(b, sums);
            self.registers.iter().for_each(|&dst| b.push(Inst::Set { dst, src: 0.0.into() }));
            b.push(Inst::SetWord { dst: count, src: Word::Imm(terms as i64) });
        });
    }

    /// Adds the other ways and any totals to the first way, and returns that.
    fn gather(&self, b: &mut Builder) -> &[Vreg] {
        let (sums, other_ways) = self.registers.split_at(self.place.rows * self.vectors);
        for (&sum, &other) in sums.iter().cycle().zip(other_ways) {
            b.update(BinaryOp::Add, sum, other);
        }
        if let Some((totals, _)) = self.totals {
            totals.add_to(b, sums);
        }
        sums
    }

    /// Moves each stream on by its share for this many multiply-adds.
    pub fn prefetch(&self, b: &mut Builder, multiply_adds: usize) {
        for (&stream, rate) in self.streams.iter().zip(&self.contract.streams).filter(|(_, rate)| **rate > 0) {
            let bytes = (rate * multiply_adds).div_ceil(STREAM_PERIOD);
            for offset in (0..bytes).step_by(CACHE_LINE_BYTES) {
                b.prefetch(stream.at(offset as i64), CacheLevel::L2);
            }
            b.advance(stream, bytes as i64);
        }
    }

    /// Adds the products of `steps`, which are at `depth` along their taps.
    pub fn update(&self, b: &mut Builder, steps: &[DepthStep], depth: Range<usize>, way: usize) {
        match (self.schedule, self.contract.tile.product) {
            (Schedule::HoldA, _) => steps.iter().for_each(|step| self.hold_a(b, self.way(way), step, &depth)),
            (_, Product::Grouped { .. }) => {
                (0..self.vectors).for_each(|v| self.hold_b(b, way, steps, &depth, v..v + 1))
            }
            _ => self.hold_b(b, way, steps, &depth, 0..self.vectors),
        }
    }

    fn way(&self, turn: usize) -> &[Vreg] {
        let size = self.place.rows * self.vectors;
        &self.registers[turn % self.ways() * size..][..size]
    }

    fn hold_b(&self, b: &mut Builder, way: usize, steps: &[DepthStep], depth: &Range<usize>, vectors: Range<usize>) {
        let mut held = Vec::with_capacity(steps.len() * vectors.len());
        let mut uses = Vec::with_capacity(steps.len() * self.place.rows);
        for (turn, step) in (way..).zip(steps) {
            let sums = |row| &self.way(turn)[row * self.vectors..];
            uses.extend(step.rows.clone().map(|row| (self.a_address(step, row), sums(row), held.len())));
            for vector in vectors.clone() {
                let factor = self.b_factor(b, step.at.b, vector, depth);
                held.push(b.in_register(factor));
            }
        }
        // Taps of neighbouring rows that read one element of A load it once.
        uses.sort_by_key(|(address, ..)| address.offset);
        for sharing in uses.chunk_by(|first, second| first.0 == second.0) {
            let factor = self.a_factor(b, sharing[0].0, vectors.start, depth);
            let factor = shared(b, factor, sharing.len() * vectors.len());
            for &(_, sums, first_held) in sharing {
                for (vector, &held) in vectors.clone().zip(&held[first_held..]) {
                    b.accumulate(sums[vector], held, factor);
                }
            }
        }
    }

    fn hold_a(&self, b: &mut Builder, sums: &[Vreg], step: &DepthStep, depth: &Range<usize>) {
        let lanes = self.lanes_of_a(b);
        let rows_per_register = if lanes == Some(Along::Rows) { b.lanes() } else { 1 };
        let hold = |row| {
            let at = self.a_address(step, row);
            let factor = match lanes {
                Some(Along::Depth) => b.load(at, b.count(depth.len())).into(),
                Some(Along::Rows) => b.load(at, b.count(step.rows.end - row)).into(),
                None => self.a_factor(b, at, 0, depth),
            };
            b.in_register(factor)
        };
        let held: Vec<Vreg> = step.rows.clone().step_by(rows_per_register).map(hold).collect();
        // A paired load is three micro-operations on some cores, which only a tall tile has the slots for.
        let together = if lanes.is_some() && step.rows.len() > 4 { 2 } else { 1 };
        for k in 0..if lanes == Some(Along::Depth) { depth.len() } else { 1 } {
            let at = step.at.b.skip(self.contract.b.depth.wrapping_mul(k));
            for first in (0..self.vectors).step_by(together) {
                let mut factors = [None; 2];
                for (vector, slot) in (first..self.vectors.min(first + together)).zip(&mut factors) {
                    let factor = self.b_factor(b, at, vector, depth);
                    *slot = Some((vector, shared(b, factor, step.rows.len() + usize::from(lanes.is_some()))));
                }
                for (vector, factor) in factors.into_iter().flatten() {
                    for (index, row) in step.rows.clone().enumerate() {
                        let (sum, a) = (sums[row * self.vectors + vector], held[index / rows_per_register]);
                        match factor {
                            Source::Reg(factor) if lanes.is_some() => {
                                b.accumulate(sum, factor, Source::Lane(a, (k + index % rows_per_register) as u8))
                            }
                            _ => b.accumulate(sum, a, factor),
                        }
                    }
                }
            }
        }
    }

    fn a_address(&self, step: &DepthStep, row: usize) -> Address {
        step.at.a.skip(self.contract.a.row.wrapping_mul(row))
    }

    /// The columns that register number `vector` of a row covers.
    fn columns(&self, vector: usize) -> usize {
        self.columns_per_vector.min(self.place.columns - vector * self.columns_per_vector)
    }

    fn a_factor(&self, b: &mut Builder, at: Address, vector: usize, depth: &Range<usize>) -> Source {
        match self.contract.tile.product {
            Product::Outer => Source::Broadcast(at),
            Product::Dot => read(b, at, 1, b.count(depth.len())),
            Product::Grouped { inputs, outputs } => {
                let at = at.skip(vector * self.columns_per_vector / outputs * inputs);
                let groups =
                    read(b, at, 1, b.count((self.columns(vector) / outputs - 1) * inputs + self.contract.depth));
                if inputs == 1 && outputs == 1 {
                    return groups;
                }
                let (groups, lanes) = (b.in_register(groups), b.lanes());
                b.permute(groups, |lane| (lane / outputs * inputs + depth.start) % lanes).into()
            }
        }
    }

    fn b_factor(&self, b: &mut Builder, at: Address, vector: usize, depth: &Range<usize>) -> Source {
        let strides = self.contract.b;
        let count = match self.contract.tile.product {
            Product::Dot => b.count(depth.len()),
            _ if strides.padded => Count::All,
            _ => b.count(self.columns(vector)),
        };
        let offset = strides.column.wrapping_mul(vector * self.columns_per_vector);
        if self.contract.b_ahead > 0 && at.bytes(offset) % CACHE_LINE_BYTES as i64 == 0 {
            b.prefetch(at.skip(offset).skip(self.contract.b_ahead), CacheLevel::L2);
        }
        read(b, at.skip(offset), 1, count)
    }

    /// The finished tile: each vector of C with its row and first column.
    pub fn into_results(self, b: &mut Builder) -> Vec<Piece> {
        let sums = self.gather(b);
        let together = if self.contract.tile.product == Product::Dot { b.lanes() } else { 1 };
        let mut pieces = Vec::with_capacity(sums.len());
        for (row, sums) in sums.chunks(self.vectors).enumerate() {
            for (index, sums) in sums.chunks(together).enumerate() {
                let (value, columns) =
                    if together > 1 { (sum_lanes(b, sums), sums.len()) } else { (sums[0], self.columns(index)) };
                pieces.push(Piece {
                    row,
                    column: index * together * self.columns_per_vector,
                    count: b.count(columns),
                    value,
                });
            }
        }
        pieces
    }
}

/// One vector of a finished tile.
pub struct Piece {
    pub row: usize,
    pub column: usize,
    pub count: Count,
    pub value: Vreg,
}

/// A factor that is used `uses` times. It stays in memory only if that costs no further load.
fn shared(b: &mut Builder, factor: Source, uses: usize) -> Source {
    let is_operand = !matches!(factor, Source::Broadcast(_)) || b.capabilities().broadcast_operand;
    if uses == 1 && is_operand { factor } else { b.in_register(factor).into() }
}
