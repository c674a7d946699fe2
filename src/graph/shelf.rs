//! Packed weights, kept so that all readers of a constant share one copy in each format.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard, PoisonError, Weak};

use super::view::Digit;
use crate::plan::{FilterStrides, PackedWeights, Packing, Plan, Weighted};
use crate::problem::Result;
use crate::runtime::locks::{Held, Mutex};

/// A name for the elements of a constant buffer. Buffers of one origin hold the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    /// The address of a constant's data, which the graph keeps alive.
    Given(usize),
    /// A number from [`Shelf::copy_of`].
    Copied(usize),
    /// The number of a buffer, which means nothing to another executable.
    Computed(usize),
}

/// It does not keep weights alive: they go with the last executable that reads them.
#[derive(Debug, Default)]
pub(super) struct Shelf(Mutex<Contents>);

/// The axes through which a copy reads its source, and the order in which it lays them out.
type Rearrangement = (Vec<Vec<Digit>>, Vec<usize>);
/// A packed format, and where the packer finds each plain element.
type Form = Option<(Packing, Vec<FilterStrides>)>;

#[derive(Debug, Default)]
struct Contents {
    copies: HashMap<(Origin, Rearrangement), Origin>,
    packed: HashMap<(Origin, Form), Weak<PackedWeights>>,
}

impl Shelf {
    fn contents(&self) -> Held<MutexGuard<'_, Contents>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn copy_of(&self, source: Origin, rearrangement: Rearrangement) -> Origin {
        let copies = &mut self.contents().copies;
        let next = Origin::Copied(copies.len());
        *copies.entry((source, rearrangement)).or_insert(next)
    }

    /// `plain`, which is of this origin, as `plan` reads it. Nothing waits while it is packed.
    pub fn packed(&self, origin: Origin, plain: &[f32], plan: &Plan<Weighted>) -> Result<Arc<PackedWeights>> {
        let key = (origin, plan.signature().packing.clone());
        if let Some(known) = self.contents().packed.get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let packed = Arc::new(plan.pack_weights(plain)?);
        self.contents().packed.insert(key, Arc::downgrade(&packed));
        Ok(packed)
    }
}
