//! Energy: for each slot of a Winograd tile, the sum of the squares of its channels.

use kernelsmith_isa::Capabilities;

use super::lanes::sum_lanes;
use super::{ENTRY_BYTES, Generator, builder, look_up};
use crate::ir::{Address, BinaryOp, Builder, Element, Function, Reg, Vreg};

/// The index of each argument word.
pub mod argument {
    /// The base of the table's offsets.
    pub const FROM: usize = 0;
    /// The address of a table of each slot's offset, as the input transform takes it.
    pub const TABLE: usize = 1;
    /// The address of one element for each slot.
    pub const TO: usize = 2;
    /// How many words there are.
    pub const COUNT: usize = 3;
}

/// The descriptor of such a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("energy_{slots}x{channels}")]
pub struct Energy {
    /// The type of the channels and of the sums.
    pub element: Element,
    /// Lanes in each vector.
    pub lanes: usize,
    /// Entries in the table.
    pub slots: usize,
    /// Channels in each slot, past which nothing is read.
    pub channels: usize,
}

impl Energy {
    /// Stores the energies of `slots` slots, at most a vector of them, whose entries start at `table`.
    fn one_vector(&self, b: &mut Builder, image: Address, table: Reg, to: Address, slots: usize) {
        let squares = |slot: usize| {
            let pixel = look_up(b, image, table.at(ENTRY_BYTES * slot as i64));
            self.squares(b, pixel)
        };
        let squares: Vec<Vreg> = (0..slots).map(squares).collect();
        let energies = sum_lanes(b, &squares);
        b.store(energies, to, b.count(slots));
    }

    /// A vector whose lanes add up to the energy of the slot at `pixel`.
    fn squares(&self, b: &mut Builder, pixel: Address) -> Vreg {
        let load = |b: &mut Builder, channel: usize| b.load(pixel.skip(channel), b.count(self.channels - channel));
        let first = load(b, 0);
        let sum = b.binary(BinaryOp::Mul, first, first);
        for channel in (self.lanes..self.channels).step_by(self.lanes) {
            let values = load(b, channel);
            b.accumulate(sum, values, values);
        }
        sum
    }
}

impl Generator for Energy {
    fn generate(&self, capabilities: Capabilities) -> Function {
        let mut b = builder(capabilities, self.lanes);
        let image = b.tensor(argument::FROM, self.element);
        let table = b.argument(argument::TABLE);
        let to = b.tensor(argument::TO, self.element);
        b.repeat((self.slots / self.lanes) as i64, |b| {
            self.one_vector(b, image, table, to, self.lanes);
            b.advance(table, ENTRY_BYTES * self.lanes as i64);
            b.step(to, self.lanes);
        });
        if let rest @ 1.. = self.slots % self.lanes {
            self.one_vector(&mut b, image, table, to, rest);
        }
        b.finish()
    }
}
