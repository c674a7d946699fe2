//! The types that memory holds. Registers have none: they are lanes of 32 bits.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Element {
    /// IEEE 754 single precision.
    #[default]
    F32,
    /// An index, such as that of a maximum.
    U32,
    /// One byte of a mask.
    Bool,
}

/// A Rust type that is an [`Element`].
pub trait Scalar: Copy + sealed::Sealed {
    /// Which one it is.
    const ELEMENT: Element;
}

/// Memory is read and written on the word of [`Scalar::ELEMENT`], so no other crate may give it.
mod sealed {
    pub trait Sealed {}
}

macro_rules! scalars {
    ($($variant:ident => $type:ident),*) => {
        impl Element {
            /// The size of one element.
            pub const fn bytes(self) -> usize {
                match self { $(Element::$variant => size_of::<$type>()),* }
            }
        }

        impl fmt::Display for Element {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Element::$variant => stringify!($type)),* })
            }
        }

        $(impl sealed::Sealed for $type {}

        impl Scalar for $type {
            const ELEMENT: Element = Element::$variant;
        })*
    };
}
scalars!(F32 => f32, U32 => u32, Bool => bool);
