//! Dividing scratch into pieces.

use super::{Address, RawAddress};
use crate::problem::Element;

/// The alignment of every piece of scratch: a cache line on all cores, so that workers never share one.
pub(crate) const SCRATCH_ALIGNMENT: usize = 128;

/// Hands out the pieces of one worker's scratch, at plan time.
#[derive(Default)]
pub(crate) struct ScratchLayout {
    bytes: usize,
}

/// An array in scratch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    /// In bytes.
    pub offset: usize,
    element: Element,
}

impl RawAddress {
    /// Where `piece` is in the scratch that starts here.
    pub fn piece(self, piece: Piece) -> Address {
        self.plus_bytes(piece.offset).holding(piece.element)
    }
}

impl ScratchLayout {
    pub fn reserve(&mut self, element: Element, count: usize) -> Piece {
        Piece { offset: self.reserve_bytes(count * element.bytes()), element }
    }

    /// The offset of room for something that is no tensor.
    pub fn reserve_bytes(&mut self, bytes: usize) -> usize {
        let offset = self.bytes;
        self.bytes += bytes.next_multiple_of(SCRATCH_ALIGNMENT);
        offset
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
