//! Walks the instructions in order, handing out registers and choosing what to spill.

use super::lifetime::{Value, Values};
use super::mention::{Class, Visitor};
use super::{Needs, RegisterFile, Temporaries, members};
use crate::Error;
use crate::ir::{Inst, Reg, Source, Vreg};

/// The result of a scan that spilled nothing.
pub(super) struct Assignment {
    pub body: Vec<Inst>,
    pub temporaries: Vec<Temporaries>,
    /// A bit for each physical register used, by class.
    pub used: [u32; 2],
}

/// The registers of one class. They are known by rank, their place in the order of preference; masks have a bit a rank.
struct Bank<'a> {
    class: Class,
    values: &'a mut [Value],
    spillable: u32,
    physical: &'a [u8],
    /// The value that each register was last given to.
    holders: [u32; 32],
    free: u32,
    /// Holding a value, rather than free or lent as a temporary.
    held: u32,
    used: u32,
    /// Holding a value that needs no register after this instruction.
    dying: u32,
    /// The register of this instruction's first operand, or none.
    first_operand: u32,
    spilled: bool,
    exhausted: bool,
}

impl<'a> Bank<'a> {
    fn new(class: Class, values: &'a mut [Value], spillable: [u32; 2], physical: &'a [u8]) -> Self {
        Bank {
            class,
            values,
            spillable: spillable[class as usize],
            physical,
            holders: [0; 32],
            free: u32::MAX >> (32 - physical.len()),
            held: 0,
            used: 0,
            dying: 0,
            first_operand: 0,
            spilled: false,
            exhausted: false,
        }
    }

    #[inline(always)]
    fn take(&mut self, inst: &Inst, position: u32) -> usize {
        if self.free == 0 {
            self.evict(inst, position);
        }
        let rank = self.free.trailing_zeros() as usize % 32;
        self.free &= !(1 << rank);
        self.used |= 1 << rank;
        rank
    }

    #[inline(always)]
    fn give(&mut self, rank: usize, number: u32) -> usize {
        self.values[number as usize].rank = Some(rank as u8);
        self.holders[rank] = number;
        self.held |= 1 << rank;
        rank
    }

    #[inline(always)]
    fn release(&mut self, mask: u32) {
        for rank in members(mask) {
            self.values[self.holders[rank] as usize].rank = None;
        }
        self.held &= !mask;
        self.dying &= !mask;
        self.free |= mask;
    }

    /// Frees the register whose value has the fewest uses for the time that it would go on holding it.
    #[cold]
    fn evict(&mut self, inst: &Inst, position: u32) {
        let mut candidates = self.held;
        let mut protect = |class, number| {
            if class == self.class
                && let Some(rank) = self.values[number as usize].rank
            {
                candidates &= !(1 << rank);
            }
        };
        protect.visit(&mut { *inst });
        let costs = members(candidates).filter(|&rank| self.holders[rank] < self.spillable).filter_map(|rank| {
            let value = self.values[self.holders[rank] as usize];
            let cost = value.weight as f32 / (value.last - position + 1) as f32;
            // Positive floats are ordered as their bits are.
            (!value.hot).then_some((cost.to_bits(), rank))
        });
        let Some((_, victim)) = costs.min() else {
            self.exhausted = true;
            return;
        };
        self.values[self.holders[victim] as usize].spilled = true;
        self.spilled = true;
        self.release(1 << victim);
    }

    /// The physical register of `reg`, if it has one that it keeps past `position`.
    #[inline(always)]
    fn kept(&self, reg: Vreg, position: u32) -> Option<Vreg> {
        let value = &self.values[reg.0 as usize];
        value.rank.filter(|_| value.last != position).map(|rank| Vreg(self.physical[usize::from(rank)].into()))
    }

    /// Renames a mention of the value that is in `rank`.
    #[inline(always)]
    fn rename(&mut self, rank: usize, number: &mut u32, position: u32) {
        let value = &self.values[*number as usize];
        self.dying |= u32::from(value.last == position || value.spilled) << rank;
        *number = self.physical[rank].into();
    }

    fn release_at_end_of_block(&mut self, position: u32) {
        let ended = members(self.held).filter(|&rank| self.values[self.holders[rank] as usize].last == position);
        self.release(ended.fold(0, |mask, rank| mask | 1 << rank));
    }
}

/// Renames the registers of one instruction.
struct Renumbering<'a, 'b> {
    banks: &'a mut [Bank<'b>; 2],
    inst: &'a Inst,
    position: u32,
    share_only_first: bool,
}

impl Visitor for Renumbering<'_, '_> {
    #[inline(always)]
    fn read(&mut self, class: Class, number: &mut u32) {
        let bank = &mut self.banks[class as usize];
        let rank = match bank.values[*number as usize].rank {
            Some(rank) => rank.into(),
            None => {
                let rank = bank.take(self.inst, self.position);
                bank.give(rank, *number)
            }
        };
        if bank.first_operand == 0 {
            bank.first_operand = 1 << rank;
        }
        bank.rename(rank, number, self.position);
    }

    #[inline(always)]
    fn write(&mut self, class: Class, number: &mut u32) {
        let bank = &mut self.banks[class as usize];
        let rank = match bank.values[*number as usize].rank {
            Some(rank) => rank.into(),
            None => {
                let shareable = match bank.dying & bank.first_operand {
                    _ if matches!(self.inst, Inst::Zip { .. }) => 0,
                    0 if !self.share_only_first => bank.dying,
                    first => first,
                };
                let rank = match members(shareable).next() {
                    Some(rank) => {
                        bank.values[bank.holders[rank] as usize].rank = None;
                        bank.dying &= !(1 << rank);
                        rank
                    }
                    None => bank.take(self.inst, self.position),
                };
                bank.give(rank, *number)
            }
        };
        bank.rename(rank, number, self.position);
    }
}

/// Assigns registers, or returns `None` after marking the values to spill.
pub(super) fn scan(
    body: &[Inst],
    [scalars, vectors]: &mut Values,
    file: RegisterFile,
    spillable: [u32; 2],
    needs: &impl Fn(&Inst) -> Needs,
) -> Result<Option<Assignment>, Error> {
    let mut banks = [
        Bank::new(Class::Scalar, scalars, spillable, file.scalars),
        Bank::new(Class::Vector, vectors, spillable, file.vectors),
    ];
    let scalars = &mut banks[Class::Scalar as usize];
    if scalars.values[Reg::ARGUMENTS.0 as usize].last != 0 {
        let rank = file.scalars.iter().position(|&reg| reg == file.argument).expect("the argument is allocatable");
        scalars.free &= !(1 << scalars.give(rank, Reg::ARGUMENTS.0));
        scalars.used |= 1 << rank;
    }

    let mut renamed = body.to_vec();
    let mut temporaries = vec![Temporaries::default(); body.len()];
    for (position, ((inst, renamed), temporaries)) in (1..).zip(body.iter().zip(&mut renamed).zip(&mut temporaries)) {
        let Needs { temporaries: count, share_only_first } = (*needs)(inst);
        // Most of a kernel is multiply-adds whose values all have registers, and keep them.
        if count == 0
            && let Inst::MulAdd { dst, addend, lhs, rhs: Source::Reg(rhs) | Source::Lane(rhs, _), .. } = renamed
            && dst == addend
            && let vectors = &banks[Class::Vector as usize]
            && let Some(sum) = vectors.kept(*dst, position)
            && let Some(left) = vectors.kept(*lhs, position)
            && let Some(right) = vectors.kept(*rhs, position)
        {
            (*dst, *addend, *lhs, *rhs) = (sum, sum, left, right);
            continue;
        }
        let mut lent = 0;
        for temporary in &mut temporaries[..count.into()] {
            let rank = banks[Class::Vector as usize].take(inst, position);
            *temporary = file.vectors[rank];
            lent |= 1 << rank;
        }
        Renumbering { banks: &mut banks, inst, position, share_only_first }.visit(renamed);
        banks[Class::Vector as usize].free |= lent;
        for bank in &mut banks {
            if bank.exhausted {
                let class = if bank.class == Class::Scalar { "scalar" } else { "vector" };
                return Err(Error::OutOfRegisters { class, available: bank.physical.len() });
            }
            bank.first_operand = 0;
            if bank.dying != 0 {
                bank.release(bank.dying);
            }
            if matches!(inst, Inst::End) {
                bank.release_at_end_of_block(position);
            }
        }
    }
    if banks.iter().any(|bank| bank.spilled) {
        return Ok(None);
    }
    let used = banks.map(|bank| members(bank.used).fold(0, |mask, rank| mask | 1 << bank.physical[rank]));
    Ok(Some(Assignment { body: renamed, temporaries, used }))
}
