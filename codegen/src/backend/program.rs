//! Prepares a function for the interpreter.

use crate::Error;
use crate::ir::{Conversion, Function, Inst};
use crate::regalloc::{Needs, RegisterFile, allocate};

/// A function that fits the interpreter's fixed state: [`REGISTERS`](Self::REGISTERS) of each class, with the
/// argument in scalar register 0, and a frame of at most [`MAX_FRAME_BYTES`](crate::ir::MAX_FRAME_BYTES).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    function: Function,
    partners: Vec<u32>,
}

impl Program {
    /// Registers of each class.
    pub const REGISTERS: usize = 32;

    /// Allocates the registers of `function`, whichever target it was written for.
    pub fn new(function: Function) -> Result<Program, Error> {
        let registers: [u8; Self::REGISTERS] = std::array::from_fn(|number| number as u8);
        let file = RegisterFile { scalars: &registers, vectors: &registers, argument: 0 };
        let function = allocate(function, file, |_| Needs::default())?.function;
        let mut partners = vec![0; function.body.len()];
        let mut open = Vec::new();
        for (index, inst) in function.body.iter().enumerate() {
            // The interpreter copies the bits of every element.
            let Conversion::Identity = inst.conversion()?;
            match inst {
                Inst::While { .. } | Inst::If { .. } => open.push(index),
                Inst::End => {
                    let start = open.pop().expect("the allocator has checked that blocks are balanced");
                    (partners[start], partners[index]) = (index as u32, start as u32);
                }
                _ => {}
            }
        }
        Ok(Program { function, partners })
    }

    /// The instructions and constants.
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// The index of the `End` of the block that opens at `index`, or of the opening if `index` is an `End`.
    pub fn partner(&self, index: usize) -> usize {
        self.partners[index] as usize
    }

    /// The memory that the program keeps.
    pub fn bytes(&self) -> usize {
        let patterns = self.function.patterns.iter().map(|pattern| size_of_val(pattern) + size_of_val(&pattern[..]));
        size_of_val(&self.function.body[..]) + size_of_val(&self.partners[..]) + patterns.sum::<usize>()
    }
}
