//! The rules of the IR that back ends take for granted.

use super::{Condition, Count, Element, Function, Inst, Pattern, Reg, Source, UnaryOp, Word};
use crate::Error;

/// The most instructions, and the most registers of each class.
const MAX_SIZE: usize = 1 << 16;

/// What an access does to an element on its way between memory and a lane.
///
/// Every back end matches on it, so a new conversion does not compile until all of them lower it.
pub(crate) enum Conversion {
    /// The element is as wide as the lane, and its bits are copied.
    Identity,
}

impl Inst {
    /// How it converts the elements, if any, that it loads or stores. Refuses a type that has no conversion.
    #[inline(always)]
    pub(crate) fn conversion(&self) -> Result<Conversion, Error> {
        let at = match self {
            Inst::Load { from: at, .. } | Inst::Store { to: at, .. } | Inst::Stream { to: at, .. } => at,
            Inst::Set { src, .. } | Inst::Binary { rhs: src, .. } | Inst::MulAdd { rhs: src, .. }
                if let Source::Memory(at) | Source::Broadcast(at) = src =>
            {
                at
            }
            _ => return Ok(Conversion::Identity),
        };
        match at.element {
            Element::F32 => Ok(Conversion::Identity),
            Element::U32 | Element::Bool => Err(Error::Element { action: "load or store", element: at.element }),
        }
    }
}

impl Function {
    /// Refuses a function that a back end could not even lower. One that no [`Builder`](super::Builder) wrote, such
    /// as one from a file, needs this before [`compile`](crate::compile).
    pub fn check(&self) -> Result<(), Error> {
        let sizes = [self.body.len(), self.scalar_count as usize, self.vector_count as usize];
        let broken = if sizes.into_iter().any(|size| size > MAX_SIZE) {
            Some("it has more than 65536 instructions or registers")
        } else if self.patterns.iter().any(|pattern| pattern.len() != self.lanes) {
            Some("a pattern is not one vector long")
        } else {
            self.body.iter().find_map(|&inst| self.broken_rule(inst))
        };
        if let Some(reason) = broken {
            return Err(Error::Malformed { reason });
        }
        self.check_arithmetic()?;
        self.body.iter().try_for_each(|inst| inst.conversion().map(drop))
    }

    pub(crate) fn check_arithmetic(&self) -> Result<(), Error> {
        match self.element {
            Element::F32 => Ok(()),
            element => Err(Error::Element { action: "compute in", element }),
        }
    }

    fn broken_rule(&self, inst: Inst) -> Option<&'static str> {
        let is_lane = |lane: usize| lane < self.lanes;
        let pattern = |Pattern(index)| self.patterns.get(index as usize);
        let picks_among = |indices, vectors: usize| {
            let is_kept =
                pattern(indices).is_some_and(|lanes| lanes.iter().all(|&lane| is_lane(lane as usize / vectors)));
            (is_kept, "a pattern of indices is missing, or names a lane past the vector")
        };
        let (is_kept, rule) = match inst {
            _ if inst.written_word() == Some(Reg::ARGUMENTS) => (false, "the arguments' register is written"),
            Inst::SetPattern { pattern: index, .. } => (pattern(index).is_some(), "a pattern is missing"),
            Inst::Permute { indices, .. } => picks_among(indices, 1),
            Inst::Shuffle { indices, .. } => picks_among(indices, 2),
            Inst::Load { count: Count::Fixed(count), .. } | Inst::Store { count: Count::Fixed(count), .. } => {
                (count > 0 && is_lane(count.into()), "a fixed count is not at least one lane and fewer than all")
            }
            Inst::Set { src: Source::Lane(_, lane), .. }
            | Inst::Binary { rhs: Source::Lane(_, lane), .. }
            | Inst::MulAdd { rhs: Source::Lane(_, lane), .. } => (is_lane(lane.into()), "a lane is past the vector"),
            Inst::Unary { op: UnaryOp::ShiftLeft(bits) | UnaryOp::ShiftRight(bits), .. } => {
                ((1..32).contains(&bits), "a shift is not by 1 to 31 bits")
            }
            Inst::Zip { low, high, .. } => (low != high, "a zip has one register for both halves"),
            Inst::While { condition, .. } | Inst::If { condition } => (
                !matches!(condition, Condition { less: Word::Imm(_), greater: Word::Imm(_) }),
                "a condition has no register",
            ),
            _ => return None,
        };
        (!is_kept).then_some(rule)
    }
}
