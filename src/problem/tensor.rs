//! Shapes and strides, and the limits on them.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Element, Error, Result, Scalar};

/// The limit on one extent, convolution stride, dilation or padding.
const MAX_EXTENT: usize = i32::MAX as usize;
/// The limit on a tensor's elements, and on the distance from its first to its last.
const MAX_ELEMENTS: usize = if usize::BITS < 64 { 1 << 28 } else { (1u64 << 44) as usize };

/// How a tensor whose logical axes are batch, channels and then space lies in memory.
///
/// For a filter, the logical axes are output channels, input channels of one group, and then space.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// Dense, with the channels innermost: NHWC, or OHWI for a filter.
    ChannelsLast,
    /// Dense, in logical order: NCHW, or OIHW for a filter.
    ChannelsFirst,
    /// One stride for each logical axis, in elements. A filter may have one more in front, for the group.
    ///
    /// The tensor may be part of a larger array, so its slice may be longer than [`Tensor::len`].
    Strided(Vec<usize>),
}

/// The element type, shape and strides that a plan expects of a slice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    name: &'static str,
    element: Element,
    shape: Vec<usize>,
    strides: Vec<usize>,
    len: usize,
    /// The longest slice that is accepted: `len`, unless the descriptor gave strides.
    max_len: usize,
    /// `len` if the elements are f32, and otherwise more than any slice has.
    usual_floats: usize,
}

impl Tensor {
    /// The type of its elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The extent of each logical axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The stride of each logical axis, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The elements that a slice needs to hold this tensor. It may have more only if the descriptor gave strides.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether an extent is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[cfg(feature = "ndarray")]
    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn new(name: &'static str, element: Element, shape: Vec<usize>, layout: &Layout) -> Result<Tensor> {
        let rank = shape.len();
        match layout {
            Layout::ChannelsFirst => Tensor::dense(name, element, shape, 0..rank),
            Layout::ChannelsLast => Tensor::dense(name, element, shape, [0].into_iter().chain(2..rank).chain([1])),
            Layout::Strided(strides) => {
                Ok(Tensor { max_len: usize::MAX, ..Tensor::strided(name, element, shape, strides.clone())? })
            }
        }
    }

    /// A tensor without gaps. `order` lists the axes from the outermost.
    pub(crate) fn dense(
        name: &'static str,
        element: Element,
        shape: Vec<usize>,
        order: impl DoubleEndedIterator<Item = usize>,
    ) -> Result<Tensor> {
        let mut strides = vec![0; shape.len()];
        order.rev().fold(1, |stride: usize, axis| {
            strides[axis] = stride;
            stride.saturating_mul(shape[axis].max(1))
        });
        Tensor::strided(name, element, shape, strides)
    }

    fn strided(name: &'static str, element: Element, shape: Vec<usize>, strides: Vec<usize>) -> Result<Tensor> {
        check_rank("a list of strides", strides.len(), shape.len())?;
        shape.iter().try_for_each(|&extent| check_extent("an extent", extent))?;
        let reach = |(extent, stride): (&usize, &usize)| extent.saturating_sub(1).saturating_mul(*stride);
        let span = shape.iter().zip(&strides).map(reach).fold(1, usize::saturating_add);
        let elements = shape.iter().map(|&extent| extent.max(1)).fold(1, usize::saturating_mul);
        if span.max(elements) > MAX_ELEMENTS {
            return Err(Error::TooLarge { what: name, limit: MAX_ELEMENTS as u64 });
        }
        let len = if shape.contains(&0) { 0 } else { span };
        Ok(Tensor { name, element, shape, strides, len, max_len: len, usual_floats: len }.holding(element))
    }

    /// The same shape and strides, with elements of another type.
    pub(crate) fn holding(self, element: Element) -> Tensor {
        Tensor { element, usual_floats: if element == Element::F32 { self.len } else { usize::MAX }, ..self }
    }

    /// The axes from the outermost in memory.
    pub(crate) fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| Reverse(self.strides[axis]));
        order
    }

    /// The strides, with zero where the extent is 1, so that the axis broadcasts.
    pub(crate) fn steps(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).map(|(&extent, &stride)| if extent > 1 { stride } else { 0 }).collect()
    }

    /// Threads write different elements at once, so no two may share an address.
    pub(crate) fn check_writable(&self) -> Result<()> {
        let mut span = 1;
        for axis in self.memory_order().into_iter().rev().filter(|&axis| self.shape[axis] > 1 && !self.is_empty()) {
            if self.strides[axis] < span {
                return Err(Error::Invalid { field: self.name, expected: "laid out so that its axes do not overlap" });
            }
            span += (self.shape[axis] - 1) * self.strides[axis];
        }
        Ok(())
    }

    /// Whether [`check_slice`](Self::check_slice) passes. The usual slice takes one comparison.
    #[inline(always)]
    pub(crate) fn accepts(&self, slice: &[f32]) -> bool {
        slice.len() == self.usual_floats || (self.usual_floats..=self.max_len).contains(&slice.len())
    }

    #[inline]
    pub(crate) fn check_slice<T: Scalar>(&self, slice: &[T]) -> Result<()> {
        self.check_element(T::ELEMENT)?;
        self.check_length(slice.len(), self.len)
    }

    #[inline]
    pub(crate) fn check_element(&self, given: Element) -> Result<()> {
        let needed = self.element;
        if given == needed { Ok(()) } else { Err(Error::ElementType { tensor: self.name, given, needed }) }
    }

    /// Checks the length of a slice of which a run touches only the first `needed` elements.
    #[inline]
    pub(crate) fn check_length(&self, given: usize, needed: usize) -> Result<()> {
        if given < needed {
            Err(Error::SliceTooShort { tensor: self.name, given, needed })
        } else if given > self.max_len {
            Err(Error::SliceTooLong { tensor: self.name, given, needed: self.len })
        } else {
            Ok(())
        }
    }
}

pub(crate) fn check_extent(what: &'static str, extent: usize) -> Result<()> {
    if extent > MAX_EXTENT { Err(Error::TooLarge { what, limit: MAX_EXTENT as u64 }) } else { Ok(()) }
}

pub(crate) fn check_rank(field: &'static str, given: usize, expected: usize) -> Result<()> {
    if given == expected { Ok(()) } else { Err(Error::Rank { field, given, expected }) }
}

/// Folds each of `axes` into the next inner one where every tensor is contiguous across both. Its extent becomes 1.
pub(crate) fn merge_axes(
    axes: impl DoubleEndedIterator<Item = usize>,
    extents: &mut [usize],
    tensors: &mut [&mut [usize]],
) {
    let mut from_innermost = axes.rev();
    let Some(mut inner) = from_innermost.next() else { return };
    for outer in from_innermost {
        if extents[inner] == 1 {
            extents.swap(inner, outer);
            tensors.iter_mut().for_each(|strides| strides.swap(inner, outer));
        } else if tensors.iter().all(|strides| strides[outer] == strides[inner] * extents[inner]) {
            extents[inner] *= std::mem::replace(&mut extents[outer], 1);
        } else if extents[outer] > 1 {
            inner = outer;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_of_another_type_is_refused() {
        let indices = Tensor::dense("the output", Element::U32, vec![2], 0..1).unwrap();
        assert!(indices.check_slice(&[0u32; 2]).is_ok() && !indices.accepts(&[0f32; 2]));
        let refusal = indices.check_slice(&[0f32; 2]).unwrap_err();
        assert_eq!(refusal.to_string(), "the output holds f32, but the plan needs u32");
    }
}
