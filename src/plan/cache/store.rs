//! A sharded map with one generation for each key and least-recently-used eviction.
//!
//! A hit takes its shard's read lock and stamps its entry with the time. The eviction heap is not told: when an
//! entry reaches the top with an out-of-date stamp, it goes back in with the true one.
//!
//! Locks are taken in the order flight, ledger, shard. Values are made and dropped outside the last two.

use std::any::{Any, TypeId};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LockResult, PoisonError};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use kernelsmith_isa::Target;

use super::platform::{LongMutex, Mutex, Process, RwLock, now};

const SHARDS: usize = 64;

/// An entry's places in a table and in the heap, both about half full, and its allocations' headers.
const ENTRY_OVERHEAD: usize = 2 * (size_of::<Entry>() + size_of::<Ticket>()) + 64;

/// What a cache has done since it was made, and what it holds. Plans and kernels both count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Requests served without generating, including those that waited for another thread's generation.
    pub hits: u64,
    /// Requests that started a generation.
    pub misses: u64,
    /// Entries dropped, or never kept, for the budget's sake or by `clear`.
    pub evictions: u64,
    /// Entries held.
    pub entries: usize,
    /// Memory held, with the cache's own for each entry.
    pub bytes: usize,
    /// The most memory that may be held.
    pub budget: usize,
}

type Value = Arc<dyn Any + Send + Sync>;

/// Locked by the generating thread until it has left the value here, or has failed.
type Flight = LongMutex<Option<Value>>;

pub struct Store {
    shards: [CachePadded<Shard>; SHARDS],
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Shard {
    entries: RwLock<HashTable<Entry>>,
    hits: AtomicU64,
    misses: AtomicU64,
}

struct Entry {
    id: EntryId,
    /// The target, the type of the value, and the caller's key.
    key: Box<dyn Any + Send + Sync>,
    state: State,
    last_used: AtomicU64,
}

impl Entry {
    /// Whether it was pending when the process forked, so that the thread to finish it is not in this one.
    fn is_abandoned(&self) -> bool {
        matches!(self.state, State::Pending(_, process) if !process.is_current())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EntryId {
    hash: u64,
    /// Tells apart entries with one hash.
    serial: u64,
}

#[derive(Clone)]
enum State {
    Pending(Arc<Flight>, Process),
    Ready(Value),
}

/// Accounts for the ready entries. Pending ones have no ticket, and so cannot be evicted.
struct Ledger {
    oldest_first: BinaryHeap<Reverse<Ticket>>,
    bytes: usize,
    budget: usize,
    evictions: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    /// No later than the entry's own stamp.
    last_used: u64,
    id: EntryId,
    bytes: usize,
}

/// A panic cannot leave the state behind any of these locks half changed.
fn unpoisoned<T>(result: LockResult<T>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    pub fn new(budget: usize) -> Store {
        let ledger = Ledger { oldest_first: BinaryHeap::new(), bytes: 0, budget, evictions: 0 };
        Store { shards: std::array::from_fn(|_| CachePadded::default()), ledger: Mutex::new(ledger) }
    }

    pub fn get_or_create<K, V, E>(
        &self,
        target: Target,
        key: &K,
        create: impl FnOnce() -> Result<(V, usize), E>,
    ) -> Result<Arc<V>, E>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        let scope = (target, TypeId::of::<V>());
        let hash = foldhash::quality::FixedState::default().hash_one((scope, key));
        let is_wanted = |entry: &Entry| {
            let known = entry.key.downcast_ref::<((Target, TypeId), K)>();
            known.is_some_and(|known| known.0 == scope && known.1 == *key) && !entry.is_abandoned()
        };
        let shard = self.shard(hash);
        loop {
            if let Some(value) = shard.wait_for(hash, &is_wanted) {
                return Ok(value.downcast().expect("the value's type is part of its key"));
            }

            let flight = Arc::new(Flight::new(None));
            let mut outcome = unpoisoned(flight.lock());
            let Some(id) = shard.claim(hash, &is_wanted, Box::new((scope, key.clone())), &flight) else { continue };
            // Declared after `outcome`, so that a failed entry is gone before the waiters wake to try again.
            let claim = Claim { shard, id };
            let (value, bytes) = create()?;
            let value = Arc::new(value);
            *outcome = Some(value.clone());
            self.admit(claim, value.clone(), bytes.saturating_add(ENTRY_OVERHEAD + size_of::<K>() + size_of::<V>()));
            return Ok(value);
        }
    }

    pub fn stats(&self) -> CacheStats {
        let total =
            |counter: fn(&Shard) -> &AtomicU64| self.shards.iter().map(|shard| counter(shard).load(Relaxed)).sum();
        let Ledger { ref oldest_first, bytes, budget, evictions } = *unpoisoned(self.ledger.lock());
        let (hits, misses) = (total(|shard| &shard.hits), total(|shard| &shard.misses));
        CacheStats { hits, misses, evictions, entries: oldest_first.len(), bytes, budget }
    }

    pub fn clear(&self) {
        self.make_room(|_| 0);
    }

    pub fn set_budget(&self, budget: usize) {
        self.make_room(|ledger| {
            ledger.budget = budget;
            budget
        });
    }

    fn shard(&self, hash: u64) -> &Shard {
        // The tables use the lowest and the highest bits.
        &self.shards[(hash >> 32) as usize % SHARDS]
    }

    fn admit(&self, claim: Claim, value: Value, bytes: usize) {
        self.make_room(|ledger| {
            if bytes > ledger.budget {
                // Keeping it would push out everything else, and then itself.
                ledger.evictions += 1;
            } else {
                let id = claim.id;
                let last_used = now();
                claim.fulfil(value);
                ledger.oldest_first.push(Reverse(Ticket { last_used, id, bytes }));
                ledger.bytes += bytes;
            }
            ledger.budget
        });
    }

    /// Changes the ledger, then evicts down to the number of bytes that `change` returns.
    fn make_room(&self, change: impl FnOnce(&mut Ledger) -> usize) {
        // Declared first, so that it is dropped after the lock.
        let mut evicted = Vec::new();
        let mut ledger = unpoisoned(self.ledger.lock());
        let limit = change(&mut ledger);
        let started = now();
        while ledger.bytes > limit
            && let Some(Reverse(ticket)) = ledger.oldest_first.pop()
        {
            let mut entries = unpoisoned(self.shard(ticket.id.hash).entries.write());
            let Ok(entry) = entries.find_entry(ticket.id.hash, |entry| entry.id == ticket.id) else {
                unreachable!("every ticket has an entry");
            };
            let last_used = entry.get().last_used.load(Relaxed);
            // Without the second test, a stream of hits could keep this loop going for ever.
            if last_used > ticket.last_used && ticket.last_used < started {
                ledger.oldest_first.push(Reverse(Ticket { last_used, ..ticket }));
            } else {
                evicted.push(entry.remove().0);
                ledger.bytes -= ticket.bytes;
                ledger.evictions += 1;
            }
        }
    }
}

impl Shard {
    /// The wanted value, once any generation of it has ended. `None` if there is none or it failed.
    fn wait_for(&self, hash: u64, is_wanted: &impl Fn(&Entry) -> bool) -> Option<Value> {
        let state = {
            let entries = unpoisoned(self.entries.read());
            let entry = entries.find(hash, is_wanted)?;
            entry.last_used.store(now(), Relaxed);
            entry.state.clone()
        };
        let value = match state {
            State::Ready(value) => value,
            State::Pending(flight, _) => unpoisoned(flight.lock()).clone()?,
        };
        self.hits.fetch_add(1, Relaxed);
        Some(value)
    }

    /// Adds a pending entry, unless another thread has just added the wanted one.
    fn claim(
        &self,
        hash: u64,
        is_wanted: &dyn Fn(&Entry) -> bool,
        key: Box<dyn Any + Send + Sync>,
        flight: &Arc<Flight>,
    ) -> Option<EntryId> {
        let mut entries = unpoisoned(self.entries.write());
        if entries.find(hash, is_wanted).is_some() {
            return None;
        }
        let id = EntryId { hash, serial: self.misses.fetch_add(1, Relaxed) };
        let state = State::Pending(flight.clone(), Process::current());
        let entry = Entry { id, key, state, last_used: AtomicU64::new(0) };
        entries.insert_unique(hash, entry, |entry| entry.id.hash);
        Some(id)
    }
}

/// A pending entry, which is removed unless it is fulfilled.
struct Claim<'a> {
    shard: &'a Shard,
    id: EntryId,
}

impl Claim<'_> {
    fn fulfil(self, value: Value) {
        if let Some(entry) = unpoisoned(self.shard.entries.write()).find_mut(self.id.hash, |entry| entry.id == self.id)
        {
            entry.state = State::Ready(value);
        }
        std::mem::forget(self);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Ok(entry) = unpoisoned(self.shard.entries.write()).find_entry(self.id.hash, |entry| entry.id == self.id)
        {
            entry.remove();
        }
    }
}
