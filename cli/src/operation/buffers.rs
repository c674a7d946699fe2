//! The memory that one problem runs on.

use std::ops::{Deref, DerefMut};

use kernelsmith::{Scratch, Tensor};
use kernelsmith_reference::{fill_away_from_zero, fill_zero_mean};

use super::Needs;
use crate::base::limits::may_run;
use crate::base::stop::{Result, Stop};

const CACHE_LINE: usize = 64;

/// Floats that start on a cache line.
pub struct Buffer {
    storage: Vec<f32>,
    start: usize,
}

impl Buffer {
    fn new(len: usize, fill: impl FnOnce(&mut [f32])) -> Self {
        let mut storage = vec![0.0; len + CACHE_LINE / size_of::<f32>()];
        let start = storage.as_ptr().align_offset(CACHE_LINE);
        storage.truncate(start + len);
        fill(&mut storage[start..]);
        Self { storage, start }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.storage[self.start..]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..]
    }
}

pub fn slices(buffers: &[Buffer]) -> Vec<&[f32]> {
    buffers.iter().map(|buffer| &**buffer).collect()
}

impl Needs<'_> {
    /// Zero-mean inputs, scaled so that the outputs have variance 1.
    pub fn new_inputs(&self) -> Vec<Buffer> {
        let fill = |i, data: &mut [f32]| fill_zero_mean(data, if i == 1 { self.terms } else { 1 }, i as u64);
        self.inputs.iter().enumerate().map(|(i, tensor)| Buffer::new(tensor.len(), |data| fill(i, data))).collect()
    }

    pub fn new_operands(&self) -> Vec<Buffer> {
        let seeded = self.operands.iter().zip(100..);
        seeded.map(|(tensor, seed)| Buffer::new(tensor.len(), |data| fill_away_from_zero(data, seed))).collect()
    }

    /// NaN, which shows any element left unwritten, unless the old values are part of the result.
    pub fn new_output(&self, appendix: usize, is_read: bool) -> Buffer {
        Buffer::new(self.output.len() + appendix, |data| {
            if is_read { fill_zero_mean(data, 1, 99) } else { data.fill(f32::NAN) }
        })
    }

    /// Scratch in which every float is NaN.
    pub fn new_scratch(&self) -> Result<Scratch> {
        let mut scratch = Scratch::try_new(self.scratch_bytes)?;
        scratch.fill(0xff);
        Ok(scratch)
    }

    /// The bytes that a run reads, and those that it writes.
    pub fn traffic(&self) -> (f64, f64) {
        let inputs = self.inputs.iter().copied().chain(self.operands);
        (inputs.map(|tensor| 4.0 * tensor.len() as f64).sum(), 4.0 * self.output.len() as f64)
    }

    /// Skips a problem for which the system will not promise the memory, with that of the reference if it `is_checked`.
    pub fn check_memory(&self, is_checked: bool, is_repeated: bool) -> Result<()> {
        let tensors = || self.inputs.iter().copied().chain(self.operands).chain([self.output]);
        let elements = |tensor: &Tensor| tensor.shape().iter().map(|&extent| extent.max(1) as f64).product::<f64>();
        if !may_run(tensors().map(|tensor| elements(tensor).max(tensor.len() as f64)).fold(0.0, f64::max), is_repeated)
        {
            return Err(Stop::Skipped("too slow for a fuzzer".into()));
        }
        // Packed weights come on top of the tensors. The reference holds each element in f64, even where strides of
        // zero make the tensor itself small.
        let widened = if is_checked { tensors().map(elements).sum() } else { 0.0 };
        let (read, written) = self.traffic();
        let bytes = 2.0 * (read + written) + 16.0 * widened + self.scratch_bytes as f64;
        let mut probe = Vec::<u8>::new();
        let granted = probe.try_reserve_exact(bytes as usize);
        std::hint::black_box(probe);
        granted.map_err(|_| Stop::Skipped(format!("not enough memory: it needs about {:.1} GB", bytes / 1e9)))
    }
}
