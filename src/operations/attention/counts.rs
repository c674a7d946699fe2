//! How many of the planned keys a run has, and how much of each slice they take up.

use crate::plan::{Address, Call};
use crate::problem::{Error, Result, Tensor, check_rank};

/// Among a call's inputs, the counts follow Q, K, V and the mask.
const COUNTS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) enum KeyCounts<'a> {
    Same(usize),
    /// One for each sequence.
    Each(&'a [usize]),
}

impl<'a> KeyCounts<'a> {
    pub fn of(self, sequence: usize) -> usize {
        match self {
            KeyCounts::Same(keys) => keys,
            KeyCounts::Each(counts) => counts[sequence],
        }
    }

    pub fn most(self) -> usize {
        match self {
            KeyCounts::Same(keys) => keys,
            KeyCounts::Each(counts) => counts.iter().copied().max().unwrap_or(0),
        }
    }

    pub fn mean(self) -> usize {
        match self {
            KeyCounts::Same(keys) => keys,
            KeyCounts::Each(counts) => counts.iter().sum::<usize>() / counts.len().max(1),
        }
    }

    /// Checks that each of so many `sequences` has a count of at most `limit`.
    pub fn check(self, sequences: usize, limit: usize) -> Result<()> {
        match self {
            KeyCounts::Same(keys) if keys > limit => {
                Err(Error::TooLarge { what: "this run's number of keys", limit: limit as u64 })
            }
            KeyCounts::Same(_) => Ok(()),
            KeyCounts::Each(counts) => {
                check_rank("the list of key counts", counts.len(), sequences)?;
                let excess = counts.iter().position(|&keys| keys > limit);
                excess.map_or(Ok(()), |sequence| Err(Error::KeyCount { sequence, given: counts[sequence], limit }))
            }
        }
    }

    /// Checks that `given` elements hold these keys of a tensor whose keys lie along `axis`.
    pub fn check_length(self, tensor: &Tensor, axis: usize, given: usize) -> Result<()> {
        let left_out = |axis: usize, used: usize| tensor.shape()[axis].saturating_sub(used) * tensor.strides()[axis];
        let reach = |sequences: usize, keys: usize| match keys.min(tensor.len()) {
            0 => 0,
            _ => tensor.len() - left_out(0, sequences) - left_out(axis, keys),
        };
        let needed = match self {
            KeyCounts::Same(keys) => reach(usize::MAX, keys),
            KeyCounts::Each(counts) => (1..).zip(counts).map(|(end, &keys)| reach(end, keys)).max().unwrap_or(0),
        };
        tensor.check_length(given, needed)
    }

    /// What a call carries as its last input and as its extent.
    pub fn for_call(self) -> (Address, usize) {
        match self {
            KeyCounts::Same(keys) => (Address(0), keys),
            KeyCounts::Each(counts) => (Address::of(counts), counts.len()),
        }
    }

    /// # Safety
    /// The call carries what [`for_call`](Self::for_call) gave, for counts that are still borrowed.
    pub unsafe fn of_call(call: &Call<'a>) -> KeyCounts<'a> {
        match (call.tensors.inputs[COUNTS], call.tensors.extent) {
            (Address(0), keys) => KeyCounts::Same(keys),
            // SAFETY: as the caller promises.
            (counts, sequences) => KeyCounts::Each(unsafe { std::slice::from_raw_parts(counts.pointer(), sequences) }),
        }
    }
}
