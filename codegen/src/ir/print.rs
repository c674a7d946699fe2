//! The IR as text.

use std::fmt::{self, Display, Formatter};

use super::*;

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if *self == Reg::FRAME { f.write_str("frame") } else { write!(f, "r{}", self.0) }
    }
}

/// An offset of zero and the type f32 go without saying.
impl Display for Address {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let offset = if self.offset == 0 { String::new() } else { format!("{:+}", self.offset) };
        match self.element {
            Element::F32 => write!(f, "[{}{offset}]", self.base),
            element => write!(f, "[{}{offset} {element}]", self.base),
        }
    }
}

/// A suffix to an address, empty for a whole vector.
impl Display for Count {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Count::All => Ok(()),
            Count::Fixed(lanes) => write!(f, ":{lanes}"),
            Count::Dynamic(reg) => write!(f, ":{reg}"),
        }
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match *self {
            Source::Reg(reg) => reg.fmt(f),
            Source::Lane(reg, lane) => write!(f, "{reg}.{lane}"),
            Source::Memory(address) => address.fmt(f),
            Source::Broadcast(address) => write!(f, "all{address}"),
            // Integers and bit masks would be denormals and NaNs, which say little as floats.
            Source::Splat(bits) => match f32::from_bits(bits) {
                value if value.is_nan() || value.is_subnormal() => write!(f, "{bits:#x}"),
                value => write!(f, "{value:?}"),
            },
        }
    }
}

/// An operation's name in lower case.
fn name(op: impl fmt::Debug) -> String {
    format!("{op:?}").to_lowercase()
}

impl Display for Inst {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match *self {
            Inst::SetWord { dst, src } => write!(f, "{dst} = {src}"),
            Inst::Word { op, dst, lhs, rhs } => write!(f, "{dst} = {} {lhs}, {rhs}", name(op)),
            Inst::LoadWord { dst, from } => write!(f, "{dst} = {from}"),
            Inst::StoreWord { src, to } => write!(f, "{to} = {src}"),
            Inst::Prefetch { at, level } => write!(f, "prefetch {at}, {level:?}"),
            Inst::Set { dst, src } => write!(f, "{dst} = {src}"),
            Inst::SetPattern { dst, pattern } => write!(f, "{dst} = {pattern}"),
            Inst::Load { dst, from, count } => write!(f, "{dst} = {from}{count}"),
            Inst::Store { src, to, count } => write!(f, "{to}{count} = {src}"),
            Inst::Stream { src, to } => write!(f, "{to} = stream {src}"),
            Inst::Unary { op, dst, src } => write!(f, "{dst} = {} {src}", name(op)),
            Inst::Binary { op, dst, lhs, rhs } => write!(f, "{dst} = {} {lhs}, {rhs}", name(op)),
            Inst::MulAdd { dst, addend, lhs, rhs, subtract } => {
                let sign = if subtract { '-' } else { '+' };
                if dst == addend {
                    write!(f, "{dst} {sign}= {lhs} * {rhs}")
                } else {
                    write!(f, "{dst} = {addend} {sign} {lhs} * {rhs}")
                }
            }
            Inst::Select { dst, compare, lhs, rhs, then, otherwise } => {
                let compare = match compare {
                    Compare::Less => "<",
                    Compare::LessOrEqual => "<=",
                    Compare::Equal => "==",
                    Compare::NotEqual => "!=",
                };
                write!(f, "{dst} = {lhs} {compare} {rhs} ? {then} : {otherwise}")
            }
            Inst::Permute { dst, src, indices } => write!(f, "{dst} = permute {src}, {indices}"),
            Inst::Shuffle { dst, first, second, indices } => write!(f, "{dst} = shuffle {first}, {second}, {indices}"),
            Inst::Zip { low, high, even, odd } => write!(f, "{low}, {high} = zip {even}, {odd}"),
            Inst::While { condition, hot } => write!(f, "{}while {condition} {{", if hot { "hot " } else { "" }),
            Inst::If { condition } => write!(f, "if {condition} {{"),
            Inst::End => f.write_str("}"),
        }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "kernel {}x{}, frame {}", self.element, self.lanes, self.frame_bytes)?;
        for (index, words) in (0..).zip(&self.patterns) {
            writeln!(f, "  {} = {words:?}", Pattern(index))?;
        }
        let mut depth = 1_usize;
        for inst in &self.body {
            depth = depth.saturating_sub((*inst == Inst::End).into());
            writeln!(f, "{:indent$}{inst}", "", indent = 2 * depth)?;
            depth += usize::from(inst.opens_block());
        }
        Ok(())
    }
}
