//! The cache of plans and kernels.

mod store;
#[cfg(test)]
mod tests;

use std::hash::Hash;
use std::sync::{Arc, Weak};

use kernelsmith_isa::Target;
pub use store::CacheStats;
use store::Store;

use crate::problem::Result;
use crate::runtime::heap::check_planning_headroom;
use crate::runtime::locks::OnceLock;

/// What the store is built on. The model check supplies its own.
mod platform {
    /// Held across the host's code, so a fork does not wait for it.
    pub use std::sync::Mutex as LongMutex;

    pub(super) use crate::runtime::fork::Process;
    pub(super) use crate::runtime::locks::{Mutex, RwLock};

    /// Nanoseconds on a clock that all threads share without writing to it.
    pub fn now() -> u64 {
        use std::time::Instant;
        static START: super::OnceLock<Instant> = super::OnceLock::new();
        START.get_or_init(Instant::now).elapsed().as_nanos() as u64
    }
}

/// Keeps plans and kernels up to a budget in bytes, and evicts the least recently used. Clones share one cache.
///
/// Threads that ask for one thing at once generate it once. A plan owns its kernels, so eviction never harms it.
#[derive(Clone, derive_more::Debug)]
#[debug("Cache({:?})", self.stats())]
pub struct Cache(Arc<Store>);

/// A handle that something in the cache can hold without keeping the cache alive.
#[derive(Clone, Debug)]
pub(crate) struct WeakCache(Weak<Store>);

impl Cache {
    /// The budget that the global cache starts with.
    pub const DEFAULT_BUDGET: usize = 64 << 20;

    /// A private cache. With a budget of 0 it keeps nothing.
    pub fn new(budget_bytes: usize) -> Cache {
        Cache(Arc::new(Store::new(budget_bytes)))
    }

    /// The cache of the default [`Context`](crate::Context).
    pub fn global() -> &'static Cache {
        static GLOBAL: OnceLock<Cache> = OnceLock::new();
        GLOBAL.get_or_init(|| Cache::new(Cache::DEFAULT_BUDGET))
    }

    /// The counters now.
    pub fn stats(&self) -> CacheStats {
        self.0.stats()
    }

    /// Evicts everything.
    pub fn clear(&self) {
        self.0.clear();
    }

    /// Changes the budget, and evicts down to it.
    pub fn set_budget(&self, budget_bytes: usize) {
        self.0.set_budget(budget_bytes);
    }

    /// The value for `key` on `target`. On a miss, `create` makes it and says how many bytes it keeps beyond itself.
    ///
    /// `create` runs under no lock that other keys need, and may ask for other keys, but never in a cycle.
    /// It must not wait on a thread pool, whose worker might ask for this key meanwhile.
    pub(crate) fn get_or_create<K, V>(
        &self,
        target: Target,
        key: &K,
        create: impl FnOnce() -> Result<(V, usize)>,
    ) -> Result<Arc<V>>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        self.0.get_or_create(target, key, || check_planning_headroom().and_then(|()| create()))
    }

    pub(crate) fn downgrade(&self) -> WeakCache {
        WeakCache(Arc::downgrade(&self.0))
    }
}

impl WeakCache {
    /// The cache, unless it has been dropped.
    pub(crate) fn upgrade(&self) -> Option<Cache> {
        self.0.upgrade().map(Cache)
    }
}
