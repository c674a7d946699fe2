//! The standard locks, for state that a forked child inherits. No thread can [fork](super::fork) while one is held.

use std::sync::{self, LockResult, MutexGuard, PoisonError, RwLockReadGuard, RwLockWriteGuard};

use derive_more::{Deref, DerefMut};

use super::fork::Delay;

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Mutex(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> LockResult<Held<MutexGuard<'_, T>>> {
        Held::by(|| self.0.lock())
    }
}

#[derive(Default)]
pub(crate) struct RwLock<T>(sync::RwLock<T>);

impl<T> RwLock<T> {
    pub fn read(&self) -> LockResult<Held<RwLockReadGuard<'_, T>>> {
        Held::by(|| self.0.read())
    }

    pub fn write(&self) -> LockResult<Held<RwLockWriteGuard<'_, T>>> {
        Held::by(|| self.0.write())
    }
}

/// A lock's guard.
#[derive(Deref, DerefMut)]
pub(crate) struct Held<G> {
    #[deref(forward)]
    #[deref_mut(forward)]
    guard: G,
    /// Declared last, so that it ends after the lock is released.
    _delay: Delay,
}

impl<G> Held<G> {
    fn by(lock: impl FnOnce() -> LockResult<G>) -> LockResult<Self> {
        let _delay = Delay::new();
        match lock() {
            Ok(guard) => Ok(Held { guard, _delay }),
            Err(poisoned) => Err(PoisonError::new(Held { guard: poisoned.into_inner(), _delay })),
        }
    }
}

/// Reading one that is set costs no more than with the standard type.
#[derive(Debug)]
pub(crate) struct OnceLock<T>(sync::OnceLock<T>);

impl<T> OnceLock<T> {
    pub const fn new() -> Self {
        OnceLock(sync::OnceLock::new())
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _delay = Delay::new();
            self.0.get_or_init(make)
        })
    }

    pub fn set(&self, value: T) -> Result<(), T> {
        let _delay = Delay::new();
        self.0.set(value)
    }
}
