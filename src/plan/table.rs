//! A map whose keys are descriptors of any type. Different spellings of one problem are one key.

use std::any::Any;
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use kernelsmith_isa::Isa;

/// What a plan is kept under: a descriptor, and whatever else decides the plan.
pub(crate) trait Key: Debug + Hash + Eq + Clone + Send + Sync + 'static {
    /// The one spelling of a valid descriptor that a command line and a program may each spell their own way.
    fn canonical(&self) -> Option<Self> {
        None
    }

    /// Its value among the problems of a bundle for `isa`.
    fn find_in_bundle<'t, V>(&self, problems: &'t Table<V>, _isa: Isa) -> Option<&'t V> {
        problems.get(self)
    }
}

/// A descriptor with something more that decides its plan, such as the format of weights that are already packed.
impl<K: Key, More: Debug + Hash + Eq + Clone + Send + Sync + 'static> Key for (K, More) {}

#[derive(Clone, Debug)]
pub(crate) struct Table<V>(HashTable<Entry<V>>);

#[derive(Clone, Debug)]
struct Entry<V> {
    hash: u64,
    key: Arc<dyn Any + Send + Sync>,
    value: V,
}

/// Plans of any operation.
pub(crate) type PlanTable = Table<Arc<dyn Any + Send + Sync>>;

impl<V> Table<V> {
    pub fn get<K: Key>(&self, key: &K) -> Option<&V> {
        self.find(key).or_else(|| self.find(&key.canonical()?))
    }

    /// The key's value, which is `value` if it had none.
    pub fn or_insert<K: Key>(&mut self, key: &K, value: V) -> &mut V {
        let key = key.canonical().unwrap_or_else(|| key.clone());
        let hash = FixedState::default().hash_one(&key);
        let entry = self.0.entry(hash, |entry| entry.key.downcast_ref() == Some(&key), |entry| entry.hash);
        &mut entry.or_insert(Entry { hash, key: Arc::new(key), value }).into_mut().value
    }

    fn find<K: Key>(&self, key: &K) -> Option<&V> {
        let found = self.0.find(FixedState::default().hash_one(key), |entry| entry.key.downcast_ref() == Some(key));
        found.map(|entry| &entry.value)
    }
}

impl<V> Default for Table<V> {
    fn default() -> Table<V> {
        Table(HashTable::new())
    }
}
