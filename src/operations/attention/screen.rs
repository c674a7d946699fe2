//! Keeps a NaN or an infinity in V from the queries that its key is hidden from.
//!
//! A hidden key's weight is zero, which does not cancel such a value. So the product reads a copy of V with zeros in
//! their places, and they are then added for the queries that see them. The other queries get the very bits that
//! finite values would give.

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::map::Map;

use super::Shape;
use super::choose::{BlockChoice, MAX_BLOCK_QUERIES};
use crate::plan::cost::unaliased;
use crate::plan::{Address, Call, KernelId, KernelList, Piece, RawAddress, ScratchLayout};
use crate::problem::Element;

/// A set of a block's queries, with one bit for each.
type Queries = u128;
const _: () = assert!(MAX_BLOCK_QUERIES < Queries::BITS as usize);

/// Stands for the weight of a hidden key. A weight that underflows to zero still lets a NaN through.
const UNSEEN: f32 = -1.0;

#[derive(Debug)]
pub(super) struct Screen {
    /// The queries of a block, and the length of a key's row of scores.
    queries: usize,
    row: usize,
    value_size: usize,
    /// From one key to the next in V, and in the copy.
    stride: usize,
    pub copy_stride: usize,
    /// From one of a query's sums to the next.
    sums_stride: usize,
    copy: Piece,
    /// The offset in scratch of an array that has, for each key, the queries that it is hidden from.
    hidden: usize,
    /// Adds the non-finite values of one key to the sums.
    add_key: KernelId,
}

/// One block of keys.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub count: usize,
    /// Their rows of V, with the features contiguous.
    pub values: Address,
}

impl Screen {
    /// V's keys are `stride` apart, and `sums` are the strides of the sums along the queries and the features.
    pub fn new(
        choice: &BlockChoice,
        shape: &Shape,
        stride: usize,
        sums @ [_, sums_stride]: [usize; 2],
        scratch: &mut ScratchLayout,
        list: &mut KernelList,
    ) -> Screen {
        let queries = choice.width();
        let row = choice.softmax().row;
        let value_size = shape.value_size();
        // With V's own stride, the copy needs no kernels of its own.
        let copy_stride =
            if (value_size..=unaliased(shape.v.element(), value_size)).contains(&stride) { stride } else { value_size };
        let [sum, weight, value] = Expr::inputs();
        let added = value.abs().less(f32::INFINITY).select(&sum, weight.mul_add(&value, &sum));
        let add_key = Map {
            element: Element::F32,
            extents: vec![Some(queries), Some(value_size)],
            output: sums.to_vec(),
            inputs: vec![sums.to_vec(), vec![1, 0], vec![0, 1]],
            expr: weight.equal(UNSEEN).select(sum, added),
        };
        Screen {
            queries,
            row,
            value_size,
            stride,
            copy_stride,
            sums_stride,
            copy: scratch.reserve(shape.v.element(), choice.keys * copy_stride.max(row)),
            hidden: scratch.reserve_bytes(choice.keys * size_of::<Queries>()),
            add_key: list.add(add_key),
        }
    }

    fn everyone(&self) -> Queries {
        (1 << self.queries) - 1
    }

    /// # Safety
    /// V holds the keys, and this is one of them.
    unsafe fn values<'a>(&self, keys: Keys, key: usize) -> &'a [f32] {
        // SAFETY: as the caller promises.
        unsafe { std::slice::from_raw_parts(keys.values.plus(key * self.stride).pointer(), self.value_size) }
    }

    /// # Safety
    /// `slot` is this worker's scratch, and the keys are no more than a block.
    unsafe fn hidden<'a>(&self, keys: Keys, slot: RawAddress) -> &'a mut [Queries] {
        // SAFETY: as the caller promises, and every piece of scratch is aligned to a cache line.
        unsafe { std::slice::from_raw_parts_mut(slot.plus_bytes(self.hidden).pointer(), keys.count) }
    }

    /// Whether a unit may have met a score or a value that is not finite. Such a score reaches its query's total.
    /// Whatever its weights, such a value spoils the sums of every query, so the first query's tell.
    pub fn is_spoiled(&self, totals: &[f32], sums: &[f32]) -> bool {
        let has_finite_sums = match self.sums_stride {
            1 => all(&sums[..self.value_size], f32::is_finite),
            stride => (0..self.value_size).all(|feature| sums[feature * stride].is_finite()),
        };
        !(has_finite_sums && all(&totals[..self.queries], f32::is_finite))
    }

    /// Whether any value is NaN or infinite. Those that are tend to be last.
    ///
    /// # Safety
    /// V holds the keys.
    pub unsafe fn is_needed(&self, keys: Keys) -> bool {
        // SAFETY: as the caller promises.
        (0..keys.count).rev().any(|key| !all(unsafe { self.values(keys, key) }, f32::is_finite))
    }

    /// Makes the copy, and returns its address. `hide` applies the masks to a block of scores.
    ///
    /// # Safety
    /// V holds the keys, which are no more than a block, and `slot` is this worker's scratch.
    pub unsafe fn copy(&self, keys: Keys, slot: RawAddress, hide: impl FnOnce(Address)) -> Address {
        let copy = slot.piece(self.copy);
        // SAFETY: as the caller promises. The copy has room for a block of scores too.
        unsafe {
            // The real scores would not tell a hidden key from one whose product is minus infinity.
            copy.floats(keys.count * self.row).fill(0.0);
            hide(copy);
            let hidden = self.hidden(keys, slot);
            for (hidden, probes) in hidden.iter_mut().zip(copy.floats(keys.count * self.row).chunks(self.row)) {
                let is_hidden = probes[..self.queries].iter().map(|&probe| probe == f32::NEG_INFINITY);
                *hidden = is_hidden.rfold(0, |later, is_hidden| later << 1 | Queries::from(is_hidden));
            }
            for (key, &hidden) in hidden.iter().enumerate() {
                let from = self.values(keys, key);
                let to = copy.plus(key * self.copy_stride).floats(self.value_size);
                if hidden == 0 {
                    to.copy_from_slice(from);
                } else if hidden == self.everyone() {
                    to.fill(0.0);
                } else {
                    to.iter_mut().zip(from).for_each(|(to, &value)| *to = if value.is_finite() { value } else { 0.0 });
                }
            }
        }
        copy
    }

    /// Adds what the copy left out, for the queries that see it.
    ///
    /// # Safety
    /// [`copy`](Self::copy) was last called with these keys and this slot. `weights` holds their block, and `sums` are
    /// this worker's.
    pub unsafe fn add_seen(&self, call: &Call, keys: Keys, slot: RawAddress, weights: Address, sums: Address) {
        // The queries whose sums are all NaN, which no further key can change.
        let mut lost: Queries = 0;
        // SAFETY: as the caller promises.
        unsafe {
            for (key, &hidden) in self.hidden(keys, slot).iter().enumerate() {
                let values = self.values(keys, key);
                if hidden == 0 || hidden | lost == self.everyone() || all(values, f32::is_finite) {
                    continue;
                }
                if all(values, f32::is_nan) {
                    lost |= self.everyone() & !hidden;
                }
                let weights = weights.plus(key * self.row).floats(self.queries);
                for (query, weight) in weights.iter_mut().enumerate() {
                    *weight = if hidden >> query & 1 == 1 { UNSEEN } else { *weight };
                }
                call.kernel(self.add_key).map(&[0; 2], [sums, sums, Address::of(weights), Address::of(values)]);
            }
        }
    }
}

/// Like `Iterator::all`, but it does not stop early, so that it compiles to vector code.
fn all(values: &[f32], test: impl Fn(f32) -> bool) -> bool {
    values.iter().fold(true, |all, &value| all & test(value))
}
