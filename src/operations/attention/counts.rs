//! How many of the planned keys a run has, and how much of each slice they take up.

use crate::plan::{Call, RawAddress, Tensors};
use crate::problem::{Error, Result, Tensor, check_rank};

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

    /// Has a call carry the counts.
    pub fn attach(self, tensors: &mut Tensors) {
        (tensors.extent, tensors.extents) = match self {
            KeyCounts::Same(keys) => (keys, None),
            KeyCounts::Each(counts) => (counts.len(), Some(RawAddress::of(counts.as_ptr()))),
        };
    }

    /// # Safety
    /// The call carries counts that were [attached](Self::attach), and that are still borrowed.
    pub unsafe fn of_call(call: &Call<'a>) -> KeyCounts<'a> {
        let &Tensors { extent, extents, .. } = call.tensors;
        // SAFETY: as the caller promises.
        let each = |counts: RawAddress| unsafe { std::slice::from_raw_parts(counts.pointer(), extent) };
        extents.map_or(KeyCounts::Same(extent), |counts| KeyCounts::Each(each(counts)))
    }
}
