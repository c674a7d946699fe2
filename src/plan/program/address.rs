//! Addresses, and the arithmetic on them that programs need.
//!
//! Arithmetic wraps, because a kernel's origin may lie outside the tensor that it reads.

use super::offset;
use crate::problem::{Element, Scalar};

/// The address of an element, which knows its type, so that offsets and strides are counted in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    raw: RawAddress,
    element: Element,
}

/// The address of scratch, or of a table that is no tensor. It counts in bytes, and cannot take a stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RawAddress(pub usize);

impl RawAddress {
    pub const NULL: RawAddress = RawAddress(0);

    #[inline]
    pub fn of<T>(pointer: *const T) -> RawAddress {
        RawAddress(pointer.expose_provenance())
    }

    pub fn plus_bytes(self, bytes: usize) -> RawAddress {
        RawAddress(self.0.wrapping_add(bytes))
    }

    pub fn holding(self, element: Element) -> Address {
        Address { raw: self, element }
    }

    pub fn pointer<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

impl Address {
    #[inline]
    pub fn of<T: Scalar>(slice: &[T]) -> Address {
        RawAddress::of(slice.as_ptr()).holding(T::ELEMENT)
    }

    #[inline]
    pub fn of_mut<T: Scalar>(slice: &mut [T]) -> Address {
        RawAddress::of(slice.as_mut_ptr()).holding(T::ELEMENT)
    }

    pub fn raw(self) -> RawAddress {
        self.raw
    }

    /// As a kernel's argument.
    #[inline]
    pub fn word(self) -> usize {
        self.raw.0
    }

    /// A stride of so many elements from here, as kernels take it at run time.
    pub fn bytes(self, elements: usize) -> usize {
        elements.wrapping_mul(self.element.bytes())
    }

    /// The address `elements` further on.
    pub fn plus(self, elements: usize) -> Address {
        self.raw.plus_bytes(self.bytes(elements)).holding(self.element)
    }

    /// The address of `index` in a tensor that starts here. A negative index is passed as its two's complement.
    pub fn at(self, index: &[usize], strides: &[usize]) -> Address {
        self.plus(offset(index, strides))
    }

    /// Where a tensor would start if `index` of it were here.
    pub fn origin(self, index: &[usize], strides: &[usize]) -> Address {
        self.plus(offset(index, strides).wrapping_neg())
    }

    /// # Panics
    /// If the elements are not `T`, which only a fault in a program can cause.
    pub fn pointer<T: Scalar>(self) -> *mut T {
        assert!(self.element == T::ELEMENT, "a program took memory for another type");
        self.raw.pointer()
    }

    /// # Safety
    /// `len` aligned elements are here, and nothing else reaches them while the slice is in use.
    pub unsafe fn floats<'a>(self, len: usize) -> &'a mut [f32] {
        // SAFETY: as the caller promises, and `pointer` checks the type.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(), len) }
    }
}
