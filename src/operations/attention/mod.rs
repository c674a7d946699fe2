//! Scaled dot-product attention: `softmax(scale Q K' + mask) V`, without the matrix of scores.

mod block;
mod choose;
mod cost;
mod counts;
mod mask;
mod plan;
mod screen;
mod tiled;
#[cfg(feature = "ndarray")]
mod views;

use serde::{Deserialize, Serialize};

pub(crate) use self::mask::Select;
pub use self::mask::{Corner, Mask, MaskKind};
pub use self::plan::{AttentionInputs, AttentionPlan};
use crate::plan::Key;
use crate::problem::{Element, Error, Exact, Layout, Result, Tensor};

/// The logical axes of every tensor. A mask's last two are the queries and the keys.
const HEAD: usize = 1;
const POSITION: usize = 2;
const FEATURE: usize = 3;
/// Scratch holds whole heads of a block of queries.
const MAX_HEAD_SIZE: usize = 1 << 14;

/// The descriptor of attention. The logical axes of Q, K, V and the output are batch, head, position and feature.
///
/// Nothing is checked until [`plan`](Attention::plan).
///
/// ```
/// use kernelsmith::{Attention, Corner};
///
/// // Equal scores, so each query averages the values that it sees.
/// let causal = Attention::new(2, 2, 1).causal(Corner::TopLeft);
/// assert_eq!(causal.run(&[0.0, 0.0], &[5.0, 7.0], &[1.0, 3.0], None)?, [1.0, 2.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Attention {
    batch: usize,
    heads: usize,
    key_heads: usize,
    queries: usize,
    keys: usize,
    head_size: usize,
    value_size: usize,
    scale: Exact,
    causal: Option<Corner>,
    mask: Option<(MaskKind, [usize; 4])>,
    #[serde(skip_serializing_if = "Option::is_none")]
    select: Option<Select>,
    /// Those of Q, K, V, the output and the mask. `ChannelsFirst` is row-major.
    layouts: [Layout; 5],
}

/// A checked problem: what a call is checked against, and what the planner works from.
#[derive(Clone, Debug)]
struct Shape {
    q: Tensor,
    k: Tensor,
    v: Tensor,
    output: Tensor,
    mask: Option<(MaskKind, Tensor)>,
    select: Option<Select>,
    scale: f32,
    causal: Option<Corner>,
}

impl Attention {
    /// One head, with all tensors row-major. Any extent may be zero.
    ///
    /// `keys` is the most that a run may have, such as the capacity of a cache: see [`AttentionInputs::keys`].
    pub fn new(queries: usize, keys: usize, head_size: usize) -> Attention {
        Attention {
            batch: 1,
            heads: 1,
            key_heads: 1,
            queries,
            keys,
            head_size,
            value_size: head_size,
            scale: Exact::new((head_size.max(1) as f64).sqrt().recip() as f32),
            causal: None,
            mask: None,
            select: None,
            layouts: [const { Layout::ChannelsFirst }; 5],
        }
    }

    /// The number of sequences.
    pub fn batch(self, batch: usize) -> Attention {
        Attention { batch, ..self }
    }

    /// The heads of Q, and those of K and V. Each of the latter serves `heads / key_heads` neighbouring heads of Q.
    pub fn heads(self, heads: usize, key_heads: usize) -> Attention {
        Attention { heads, key_heads, ..self }
    }

    /// The head size of V and of the output. The default is that of Q and K.
    pub fn value_size(self, value_size: usize) -> Attention {
        Attention { value_size, ..self }
    }

    /// The factor of the scores. The default is one over the square root of the head size.
    pub fn scale(self, scale: f32) -> Attention {
        Attention { scale: Exact::new(scale), ..self }
    }

    /// Hides the keys past the diagonal that starts in `corner`. A [`mask`](Attention::mask) may hide more.
    pub fn causal(self, corner: Corner) -> Attention {
        Attention { causal: Some(corner), ..self }
    }

    /// Says that each run has a mask whose axes are batch, head of Q, query and key. An extent of 1 broadcasts.
    pub fn mask(self, kind: MaskKind, shape: [usize; 4]) -> Attention {
        Attention { mask: Some((kind, shape)), ..self }
    }

    /// Makes the mask a select. Its kind then only says what type its elements have.
    pub(crate) fn select(self, select: Option<Select>) -> Attention {
        Attention { select, ..self }
    }

    /// The stride of each of Q's logical axes, in elements.
    pub fn q_strides(self, strides: &[usize]) -> Attention {
        self.strides(0, strides)
    }

    /// The stride of each of K's logical axes, in elements.
    pub fn k_strides(self, strides: &[usize]) -> Attention {
        self.strides(1, strides)
    }

    /// The stride of each of V's logical axes, in elements.
    pub fn v_strides(self, strides: &[usize]) -> Attention {
        self.strides(2, strides)
    }

    /// The stride of each of the output's logical axes, in elements. No two elements may overlap.
    pub fn output_strides(self, strides: &[usize]) -> Attention {
        self.strides(3, strides)
    }

    /// The stride of each of the mask's axes, in elements.
    pub fn mask_strides(self, strides: &[usize]) -> Attention {
        self.strides(4, strides)
    }

    fn strides(mut self, tensor: usize, strides: &[usize]) -> Attention {
        self.layouts[tensor] = Layout::Strided(strides.to_vec());
        self
    }

    fn check(&self) -> Result<Shape> {
        let Attention { batch, heads, key_heads, queries, keys, head_size, value_size, causal, .. } = *self;
        if !heads.is_multiple_of(key_heads) {
            return Err(match key_heads {
                0 => Error::Zero { field: "the number of key heads" },
                groups => Error::Groups { field: "query heads", channels: heads, groups },
            });
        }
        if head_size.max(value_size) > MAX_HEAD_SIZE {
            return Err(Error::TooLarge { what: "the head size", limit: MAX_HEAD_SIZE as u64 });
        }
        let tensor = |index: usize, name, shape: [usize; 4]| {
            Tensor::new(name, Element::F32, shape.to_vec(), &self.layouts[index])
        };
        let output = tensor(3, "the output", [batch, heads, queries, value_size])?;
        output.check_writable()?;
        let mask = self.mask.map(|(kind, shape)| {
            let scores = [batch, heads, queries, keys];
            match (0..4).find(|&axis| shape[axis] != 1 && shape[axis] != scores[axis]) {
                Some(axis) => Err(Error::MaskShape { axis, given: shape[axis], scores: scores[axis] }),
                None => Ok((kind, tensor(4, "the mask", shape)?.holding(kind.element()))),
            }
        });
        Ok(Shape {
            q: tensor(0, "Q", [batch, heads, queries, head_size])?,
            k: tensor(1, "K", [batch, key_heads, keys, head_size])?,
            v: tensor(2, "V", [batch, key_heads, keys, value_size])?,
            output,
            mask: mask.transpose()?,
            select: self.select,
            scale: self.scale.get(),
            causal,
        })
    }
}

impl Key for Attention {
    /// The same problem with its layouts as strides.
    fn canonical(&self) -> Option<Attention> {
        let Shape { q, k, v, output, mask, .. } = self.check().ok()?;
        let tensors = [Some(q), Some(k), Some(v), Some(output), mask.map(|(_, tensor)| tensor)];
        let layouts = tensors.map(|tensor| Layout::Strided(tensor.as_ref().map(Tensor::steps).unwrap_or_default()));
        Some(Attention { layouts, ..self.clone() })
    }
}

/// The extents that a planner works with are never zero, except Q's head size: an empty problem is not run.
impl Shape {
    fn queries(&self) -> usize {
        self.q.shape()[POSITION].max(1)
    }

    fn keys(&self) -> usize {
        self.k.shape()[POSITION]
    }

    fn head_size(&self) -> usize {
        self.q.shape()[FEATURE]
    }

    fn value_size(&self) -> usize {
        self.v.shape()[FEATURE].max(1)
    }

    /// The heads of Q that share a head of K and V.
    fn group(&self) -> usize {
        (self.q.shape()[HEAD] / self.k.shape()[HEAD].max(1)).max(1)
    }

    /// The number of blocks of this many heads and positions along the batch, the heads and the positions.
    fn grid(&self, heads: usize, positions: usize) -> [usize; 3] {
        [self.q.shape()[0].max(1), self.q.shape()[HEAD].max(1) / heads, self.queries().div_ceil(positions)]
    }

    /// About how many keys a block of this many positions goes through.
    fn mean_keys(&self, positions: usize) -> f32 {
        let middle = (self.queries() + positions) / 2 - 1;
        self.horizon(middle, self.keys()).min(self.keys() as isize).max(1) as f32
    }

    /// How many of `keys` keys the causal mask shows to the query at `position`, before clamping to `0..=keys`.
    fn horizon(&self, position: usize, keys: usize) -> isize {
        match self.causal {
            None => keys as isize,
            Some(Corner::TopLeft) => position as isize + 1,
            Some(Corner::BottomRight) => (position + keys + 1) as isize - self.queries() as isize,
        }
    }
}
