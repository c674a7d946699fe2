//! Masks: hiding scores, and finding the blocks that need none computed.

use std::ops::Range;

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::map::Map;
use serde::{Deserialize, Serialize};

use super::block::Unit;
use super::choose::{BlockChoice, MAX_BLOCK_QUERIES};
use super::{FEATURE, HEAD, POSITION};
use crate::plan::{Address, Call, KernelId, KernelList, Piece, ScratchLayout, for_each_index};
use crate::problem::{Element, Exact, Scalar, Tensor};

/// The corner of the scores in which a causal mask's diagonal starts. With as many keys as queries, both are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Corner {
    /// The first query sees the first key alone.
    TopLeft,
    /// The last query sees every key, as when the queries are the newest entries of a cache.
    BottomRight,
}

/// What a mask's elements mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaskKind {
    /// They are added to the scaled scores. Minus infinity hides a key.
    Additive,
    /// `false` hides a key.
    Boolean,
}

impl MaskKind {
    pub(super) fn element(self) -> Element {
        match self {
            MaskKind::Additive => Element::F32,
            MaskKind::Boolean => Element::Bool,
        }
    }
}

/// The elements of a mask of each [`MaskKind`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Mask<'a> {
    /// For [`MaskKind::Additive`].
    Additive(&'a [f32]),
    /// For [`MaskKind::Boolean`].
    Boolean(&'a [bool]),
}

/// A mask that replaces scores, as a graph's select does. A float in it is true unless it is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Select {
    /// The truth value that replaces a score.
    pub hides_on: bool,
    pub fill: Exact,
}

/// 0, 1, 2 and so on, for a kernel to compare positions with.
static COUNTING: [f32; MAX_BLOCK_QUERIES] = {
    let mut numbers = [0.0; MAX_BLOCK_QUERIES];
    let mut i = 0;
    while i < numbers.len() {
        numbers[i] = i as f32;
        i += 1;
    }
    numbers
};

/// A map that rewrites a block's scores, along head, position and key. They are its last input.
fn over_scores(choice: &BlockChoice, others: &[[usize; 3]], expr: Expr) -> Map {
    let BlockChoice { heads, positions, .. } = *choice;
    let scores = vec![positions, 1, choice.softmax().row];
    let inputs = others.iter().map(|strides| strides.to_vec()).chain([scores.clone()]).collect();
    Map { element: Element::F32, extents: vec![Some(heads), Some(positions), None], output: scores, inputs, expr }
}

/// Hides the scores past a causal diagonal.
#[derive(Debug)]
pub(super) struct Diagonal(KernelId);

impl Diagonal {
    pub fn new(choice: &BlockChoice, list: &mut KernelList) -> Diagonal {
        let [key, position, score] = Expr::inputs();
        let expr = key.less(position).select(score, f32::NEG_INFINITY);
        Diagonal(list.add(over_scores(choice, &[[0, 0, 1], [0, 1, 0]], expr)))
    }

    /// `keys` are counted from the first that the block's first position does not see.
    ///
    /// # Safety
    /// `scores` holds the rows of `keys`, all of which the block's last position sees.
    pub unsafe fn apply(&self, call: &Call, scores: Address, keys: Range<usize>) {
        let tensors = [scores, Address::of(&COUNTING[keys.clone()]), Address::of(&COUNTING), scores];
        // SAFETY: as the caller promises, and no block has more positions than there are numbers.
        unsafe { call.kernel(self.0).map(&[0, 0, keys.len()], tensors) }
    }
}

/// Applies the caller's mask to a block.
#[derive(Debug)]
pub(super) struct Masker {
    kind: MaskKind,
    /// `None` adds the mask.
    select: Option<Select>,
    /// Along each of the mask's axes.
    steps: [usize; 4],
    /// The heads and positions of a block, or 1 where the mask broadcasts.
    heads: usize,
    positions: usize,
    /// A boolean block as floats, and its strides.
    staged: Piece,
    staged_strides: [usize; 3],
    kernel: KernelId,
    /// The same, but it also hides a score that is NaN or infinite, which adding minus infinity does not.
    screened_kernel: KernelId,
}

impl Masker {
    pub fn new(
        (kind, mask): &(MaskKind, Tensor),
        select: Option<Select>,
        choice: &BlockChoice,
        scratch: &mut ScratchLayout,
        list: &mut KernelList,
    ) -> Masker {
        let steps = mask.steps();
        let heads = if steps[HEAD] == 0 { 1 } else { choice.heads };
        let positions = if steps[POSITION] == 0 { 1 } else { choice.positions };
        let [given, score] = Expr::inputs();
        let hiding = Select { hides_on: false, fill: Exact::new(f32::NEG_INFINITY) };
        let select = select.or((*kind == MaskKind::Boolean).then_some(hiding));
        let expr = match select {
            None => &given + score,
            Some(Select { hides_on: false, fill }) => given.equal(0.0).select(fill.get(), score),
            Some(Select { hides_on: true, fill }) => given.equal(0.0).select(score, fill.get()),
        };
        let (staged, strides) = match kind {
            MaskKind::Additive => (0, [steps[HEAD], steps[POSITION], steps[FEATURE]]),
            MaskKind::Boolean => {
                let stride = |extent: usize, inner_rows: usize| if extent > 1 { inner_rows * choice.keys } else { 0 };
                (heads * positions * choice.keys, [stride(heads, positions), stride(positions, 1), 1])
            }
        };
        let mut add = |expr| list.add(over_scores(choice, &[strides], expr));
        let screened_kernel = select.is_none().then(|| add(given.equal(f32::NEG_INFINITY).select(&given, &expr)));
        let kernel = add(expr);
        Masker {
            kind: *kind,
            select,
            steps: std::array::from_fn(|axis| steps[axis]),
            heads,
            positions,
            staged: scratch.reserve(Element::F32, staged),
            staged_strides: strides,
            kernel,
            screened_kernel: screened_kernel.unwrap_or(kernel),
        }
    }

    /// The element for the unit's first query and the first of `keys`.
    fn start(&self, unit: &Unit, keys: &Range<usize>) -> Address {
        unit.call.tensors.inputs[3].at(&unit.query, &self.steps).plus(keys.start * self.steps[FEATURE])
    }

    /// # Safety
    /// The mask's elements are `T`, and so many `keys` from `start` are inside it for this head and position.
    unsafe fn row<T: Scalar>(&self, start: Address, keys: usize, row: [usize; 2]) -> impl Iterator<Item = T> {
        let start = start.at(&row, &self.steps[HEAD..]).pointer::<T>();
        let step = self.steps[FEATURE];
        // SAFETY: as the caller promises.
        (0..keys).map(move |key| unsafe { start.add(key * step).read() })
    }

    /// Whether every element is `value`. It stops only between rows, so that a row compiles to vector code.
    unsafe fn is_all<T: Scalar + PartialEq>(&self, start: Address, keys: usize, value: T) -> bool {
        let mut rows = (0..self.heads).flat_map(|head| (0..self.positions).map(move |position| [head, position]));
        // SAFETY: as for `row`.
        rows.all(|row| unsafe { self.row::<T>(start, keys, row) }.fold(true, |all, element| all & (element == value)))
    }

    /// # Safety
    /// The unit's queries and these keys are inside the mask.
    pub unsafe fn hides_all(&self, unit: &Unit, keys: &Range<usize>) -> bool {
        let start = self.start(unit, keys);
        // SAFETY: as the caller promises, and only a mask of floats has no select.
        unsafe {
            match (self.kind, self.select) {
                (_, None) => self.is_all(start, keys.len(), f32::NEG_INFINITY),
                (_, Some(select)) if select.fill.get() != f32::NEG_INFINITY => false,
                (MaskKind::Additive, Some(select)) => self.is_all(start, keys.len(), f32::from(select.hides_on)),
                (MaskKind::Boolean, Some(select)) => self.is_all(start, keys.len(), select.hides_on),
            }
        }
    }

    /// Returns whether it may have hidden a score.
    ///
    /// # Safety
    /// As for [`hides_all`](Self::hides_all). `scores` holds the block, and the unit's slot is this worker's scratch.
    pub unsafe fn apply(&self, unit: &Unit, keys: &Range<usize>, scores: Address, is_screened: bool) -> bool {
        let start = self.start(unit, keys);
        let mut floats = start;
        // SAFETY: as the caller promises. The slot has room for a whole block's rows.
        unsafe {
            if let (MaskKind::Boolean, Some(select)) = (self.kind, self.select) {
                if self.is_all(start, keys.len(), !select.hides_on) {
                    return false;
                }
                floats = unit.slot.piece(self.staged);
                for_each_index([0..self.heads, 0..self.positions], |row| {
                    let staged = floats.at(&row, &self.staged_strides).floats(keys.len()).iter_mut();
                    staged.zip(self.row::<bool>(start, keys.len(), row)).for_each(|(to, from)| *to = from.into());
                });
            }
            let kernel = if is_screened { self.screened_kernel } else { self.kernel };
            unit.call.kernel(kernel).map(&[0, 0, keys.len()], [scores, floats, scores]);
        }
        true
    }
}
