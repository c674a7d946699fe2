//! Moves values to the frame: each mention becomes a new, short-lived register with a load before or a store after.

use arrayvec::ArrayVec;

use super::lifetime::{Value, Values};
use super::mention::{Class, Visitor};
use crate::ir::{Address, Count, Function, Inst, Reg, Source, Vreg};

/// A register that stands in for a spilled value during one instruction.
#[derive(Clone, Copy)]
struct StandIn {
    class: Class,
    number: u32,
    slot: Address,
    read: bool,
    written: bool,
}

impl StandIn {
    fn load(&self) -> Inst {
        match self.class {
            Class::Scalar => Inst::LoadWord { dst: Reg(self.number), from: self.slot },
            Class::Vector => Inst::Load { dst: Vreg(self.number), from: self.slot, count: Count::All },
        }
    }

    fn store(&self) -> Inst {
        match self.class {
            Class::Scalar => Inst::StoreWord { src: Reg(self.number), to: self.slot },
            Class::Vector => Inst::Store { src: Vreg(self.number), to: self.slot, count: Count::All },
        }
    }
}

struct Rewriter {
    /// The frame offset of each spilled value, by class.
    slots: [Vec<Option<u32>>; 2],
    counts: [u32; 2],
    /// Each stand-in of this instruction, with the number of the value that it stands for.
    stand_ins: ArrayVec<(u32, StandIn), 5>,
}

impl Rewriter {
    fn slot(&self, class: Class, number: u32) -> Option<Address> {
        self.slots[class as usize][number as usize].map(|offset| Reg::FRAME.at(offset.into()))
    }

    fn replace(&mut self, class: Class, number: &mut u32) -> Option<&mut StandIn> {
        let slot = self.slot(class, *number)?;
        let known = self.stand_ins.iter().position(|(value, stand_in)| (stand_in.class, value) == (class, number));
        let index = known.unwrap_or_else(|| {
            let count = &mut self.counts[class as usize];
            self.stand_ins.push((*number, StandIn { class, number: *count, slot, read: false, written: false }));
            *count += 1;
            self.stand_ins.len() - 1
        });
        let stand_in = &mut self.stand_ins[index].1;
        *number = stand_in.number;
        Some(stand_in)
    }
}

impl Visitor for Rewriter {
    fn read(&mut self, class: Class, number: &mut u32) {
        if let Some(stand_in) = self.replace(class, number) {
            stand_in.read = true;
        }
    }

    fn write(&mut self, class: Class, number: &mut u32) {
        if let Some(stand_in) = self.replace(class, number) {
            stand_in.written = true;
        }
    }
}

/// Gives each spilled value a slot past `frame_bytes`. Values whose lives do not overlap share one.
fn assign_slots(values: &[Value], slot_bytes: usize, frame_bytes: &mut usize) -> Vec<Option<u32>> {
    let mut spilled: Vec<usize> = (0..values.len()).filter(|&number| values[number].spilled).collect();
    spilled.sort_unstable_by_key(|&number| values[number].first);
    let start = frame_bytes.next_multiple_of(slot_bytes);
    let mut slots = vec![None; values.len()];
    let mut taken_until = Vec::new();
    for number in spilled {
        let Value { first, last, .. } = values[number];
        let index = taken_until.iter().position(|&until| until < first).unwrap_or_else(|| {
            taken_until.push(0);
            *frame_bytes = start + taken_until.len() * slot_bytes;
            taken_until.len() - 1
        });
        taken_until[index] = last;
        slots[number] = Some((start + index * slot_bytes) as u32);
    }
    slots
}

pub(super) fn rewrite(function: &mut Function, values: &Values) {
    let slot_bytes = [size_of::<u64>(), function.vector_bytes()];
    let slots = Class::BOTH
        .map(|class| assign_slots(&values[class as usize], slot_bytes[class as usize], &mut function.frame_bytes));
    let counts = [function.scalar_count, function.vector_count];
    let mut rewriter = Rewriter { slots, counts, stand_ins: ArrayVec::new() };

    let mut body = Vec::with_capacity(2 * function.body.len());
    if let Some(to) = rewriter.slot(Class::Scalar, Reg::ARGUMENTS.0) {
        body.push(Inst::StoreWord { src: Reg::ARGUMENTS, to });
    }
    // For each open block, the loads that bring its condition up to date before it is tested again.
    let mut refreshes: Vec<ArrayVec<Inst, 2>> = Vec::new();
    for mut inst in function.body.iter().copied() {
        if let Some(source) = inst.source_mut()
            && let Source::Reg(reg) = *source
            && let Some(slot) = rewriter.slot(Class::Vector, reg.0)
        {
            *source = Source::Memory(slot);
        }
        rewriter.stand_ins.clear();
        rewriter.visit(&mut inst);
        let stand_ins = rewriter.stand_ins.iter().map(|(_, stand_in)| stand_in);
        let loads = stand_ins.clone().filter(|stand_in| stand_in.read).map(StandIn::load);
        body.extend(loads.clone());
        match inst {
            Inst::While { .. } => refreshes.push(loads.collect()),
            Inst::If { .. } => refreshes.push(ArrayVec::new()),
            Inst::End => body.extend(refreshes.pop().into_iter().flatten()),
            _ => {}
        }
        body.push(inst);
        body.extend(stand_ins.filter(|stand_in| stand_in.written).map(StandIn::store));
    }
    function.body = body;
    [function.scalar_count, function.vector_count] = rewriter.counts;
}
