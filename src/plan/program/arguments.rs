//! The words that the two most used kinds of kernel take.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::contract::argument;

use super::{Address, RawAddress};
use crate::problem::Element;
use crate::runtime::kernel::Kernel;

/// The most arguments of a map: extents and addresses.
const MAX_MAP_ARGUMENTS: usize = 24;

impl Kernel {
    /// Calls a map on its output and then its inputs.
    ///
    /// # Safety
    /// This kernel is a map of that many axes and tensors, and each tensor holds a box of `extents`.
    pub(crate) unsafe fn map(&self, extents: &[usize], tensors: impl IntoIterator<Item = Address>) {
        // Pushed one by one, since `collect` and `extend` take a fifth of the time of a small operation.
        let mut arguments = ArrayVec::<usize, MAX_MAP_ARGUMENTS>::new();
        extents.iter().for_each(|&extent| arguments.push(extent));
        tensors.into_iter().for_each(|address| arguments.push(address.word()));
        // SAFETY: as the caller promises.
        unsafe { self.call(&arguments) }
    }
}

/// The arguments of a contraction.
pub(crate) struct ContractArguments(pub [usize; argument::COUNT]);

impl ContractArguments {
    pub fn new(rows: Range<usize>, panels: Range<usize>) -> ContractArguments {
        let mut arguments = ContractArguments([0; argument::COUNT]);
        arguments.set_range(argument::ROWS, rows);
        arguments.set_range(argument::PANELS, panels);
        arguments
    }

    pub fn set(&mut self, index: usize, address: Address) {
        self.0[index] = address.word();
    }

    /// An address that was set.
    pub fn address(&self, index: usize, element: Element) -> Address {
        RawAddress(self.0[index]).holding(element)
    }

    pub fn set_range(&mut self, index: usize, range: Range<usize>) {
        (self.0[index], self.0[index + 1]) = (range.start, range.end);
    }

    /// Sets C and then the epilogue's operands.
    pub fn set_sink(&mut self, tensors: impl Iterator<Item = Address>) {
        for (index, address) in [argument::C].into_iter().chain(argument::OPERANDS..).zip(tensors) {
            self.set(index, address);
        }
    }

    /// Marks the call as number `part` of the `parts` that one sum is split into.
    pub fn set_part(&mut self, part: usize, parts: usize) {
        self.0[argument::RESUME] = usize::from(part > 0);
        self.0[argument::SUSPEND] = usize::from(part + 1 < parts);
    }
}
