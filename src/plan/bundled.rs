//! The plans of the bundles that this process runs on.

use std::any::Any;
use std::sync::Arc;

use kernelsmith_isa::{Cpu, Isa};

use super::{Key, PlanTable};
use crate::runtime::locks::OnceLock;

/// The head of a list that only grows, so reading it takes no lock.
static FIRST: OnceLock<Box<Bundle>> = OnceLock::new();

struct Bundle {
    address: usize,
    cpu: Cpu,
    plans: PlanTable,
    next: OnceLock<Box<Bundle>>,
}

/// Appends the plans of the bundle at `address`, unless they are there.
pub(crate) fn register_plans(address: usize, cpu: Cpu, plans: PlanTable) {
    let mut new = Box::new(Bundle { address, cpu, plans, next: OnceLock::new() });
    let mut link = &FIRST;
    while let Err(refused) = link.set(new) {
        match link.get() {
            Some(earlier) if earlier.address != address => (new, link) = (refused, &earlier.next),
            _ => break,
        }
    }
}

/// The plan that a bundle for a back end up to `max_isa` has for `key`.
#[inline]
pub(super) fn find<P: Any + Send + Sync>(key: &impl Key, max_isa: Option<Isa>) -> Option<Arc<P>> {
    std::iter::successors(FIRST.get(), |bundle| bundle.next.get())
        .filter(|bundle| max_isa.is_none_or(|max| bundle.cpu.capped(max) == bundle.cpu))
        .find_map(|bundle| key.find_in_bundle(&bundle.plans, bundle.cpu.target.isa))
        .and_then(|plan| plan.clone().downcast().ok())
}
