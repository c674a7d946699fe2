//! The choice of arithmetic that a descriptor may make, and that every explanation reports.

use serde::{Deserialize, Serialize};

/// How a convolution is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Algorithm {
    /// Whichever the cost model expects to be faster within the accuracy budget.
    #[default]
    Auto,
    /// Every product of a tap and a pixel, with no im2col buffer.
    Direct,
    /// Fewer multiplications and more rounding. Planning fails where no tile applies or meets the accuracy budget.
    Winograd,
}
