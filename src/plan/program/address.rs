//! Addresses, and the arithmetic on them that programs need.

/// An address for a kernel. Arithmetic wraps, because a kernel's origin may lie outside the tensor that it reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address(pub usize);

impl Address {
    #[inline]
    pub fn of<T>(slice: &[T]) -> Address {
        Address(slice.as_ptr().expose_provenance())
    }

    #[inline]
    pub fn of_mut<T>(slice: &mut [T]) -> Address {
        Address(slice.as_mut_ptr().expose_provenance())
    }

    pub fn aligned(self, bytes: usize) -> Address {
        Address(self.0.next_multiple_of(bytes))
    }

    pub fn plus_bytes(self, bytes: usize) -> Address {
        Address(self.0.wrapping_add(bytes))
    }

    /// The address `elements` further on.
    pub fn plus(self, elements: usize) -> Address {
        self.plus_bytes(elements.wrapping_mul(size_of::<f32>()))
    }

    /// The address of `index` in a tensor that starts here. A negative index is passed as its two's complement.
    pub fn at(self, index: &[usize], strides: &[usize]) -> Address {
        index.iter().zip(strides).fold(self, |address, (index, stride)| address.plus(index.wrapping_mul(*stride)))
    }

    /// Where a tensor would start if `index` of it were here.
    pub fn origin(self, index: &[usize], strides: &[usize]) -> Address {
        self.plus_bytes(Address(0).at(index, strides).0.wrapping_neg())
    }

    pub fn pointer<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// # Safety
    /// `len` aligned floats are here, and nothing else reaches them while the slice is in use.
    pub unsafe fn floats<'a>(self, len: usize) -> &'a mut [f32] {
        // SAFETY: as the caller promises.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(), len) }
    }
}
