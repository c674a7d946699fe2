//! Planning attention, and running the plan.

use std::sync::Arc;

use kernelsmith_isa::Cpu;

use super::choose::choose;
use super::counts::KeyCounts;
use super::tiled::Tiled;
use super::{Attention, FEATURE, Mask, MaskKind, POSITION, Shape};
use crate::plan::choices::Chooser;
use crate::plan::cost::Machine;
use crate::plan::{Address, Blueprint, KernelList, Plan, Spelling, Tensors, planned, run_once};
use crate::problem::{Error, Result, Tensor};
use crate::runtime::Threads;

/// Attention with its kernels. It is immutable, cheap to clone, and may run on many threads at once.
///
/// ```
/// use kernelsmith::{Attention, AttentionInputs, Scratch, Threads};
///
/// // One step of decoding, from a cache that has room for 100 keys and holds two.
/// let (plan, threads) = (Attention::new(1, 100, 1).plan()?, Threads::default());
/// let (mut scratch, mut output) = (Scratch::new(plan.scratch_bytes(threads.count())), [0.0]);
/// let inputs = AttentionInputs::new(&[1.0], &[5.0, 5.0], &[1.0, 3.0]).keys(2);
/// plan.run_with(inputs, &mut output, &mut scratch, &threads)?;
/// assert_eq!(output, [2.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AttentionPlan(pub(super) Arc<Plan<Shape>>);

/// All that one run of an [`AttentionPlan`] reads.
#[derive(Clone, Copy, Debug)]
pub struct AttentionInputs<'a> {
    q: &'a [f32],
    k: &'a [f32],
    v: &'a [f32],
    mask: Option<Mask<'a>>,
    keys: Option<KeyCounts<'a>>,
}

impl<'a> AttentionInputs<'a> {
    /// All the planned keys, and no mask.
    pub fn new(q: &'a [f32], k: &'a [f32], v: &'a [f32]) -> Self {
        AttentionInputs { q, k, v, mask: None, keys: None }
    }

    /// With this mask, or with `None` without one.
    #[must_use]
    pub fn mask(self, mask: impl Into<Option<Mask<'a>>>) -> Self {
        AttentionInputs { mask: mask.into(), ..self }
    }

    /// How many keys there are now, or with `None` as many as were planned. The strides stay as planned. Later keys
    /// are never read, and the slices of K, V and the mask may end before them.
    #[must_use]
    pub fn keys(self, keys: impl Into<Option<usize>>) -> Self {
        AttentionInputs { keys: keys.into().map(KeyCounts::Same), ..self }
    }

    /// In place of [`keys`](Self::keys), one count for each sequence of the batch. Each sequence gets the bits that
    /// `keys` would give it with its count.
    #[must_use]
    pub fn key_counts(self, counts: &'a [usize]) -> Self {
        AttentionInputs { keys: Some(KeyCounts::Each(counts)), ..self }
    }
}

impl Attention {
    /// Plans, allocates the output and runs, on the default threads.
    pub fn run(&self, q: &[f32], k: &[f32], v: &[f32], mask: Option<Mask>) -> Result<Vec<f32>> {
        let plan = self.plan()?;
        let inputs = AttentionInputs::new(q, k, v).mask(mask);
        plan.q().check_slice(q)?;
        run_once(&plan.0, plan.output(), |output, scratch, threads| plan.run_with(inputs, output, scratch, threads))
    }

    fn blueprint(&self, cpu: &Cpu, chooser: &mut Chooser) -> Result<Blueprint<Shape>> {
        let shape = self.check()?;
        chooser.begin();
        let (choice, cycles) = choose(&shape, &Machine::new(cpu), chooser)?;
        let mut kernels = KernelList::default();
        let program = Box::new(Tiled::new(shape.clone(), choice, cycles, &mut kernels));
        Ok(Blueprint { cpu: *cpu, signature: shape, program, kernels })
    }
}

impl Spelling<Shape> for Attention {
    fn own_signature(&self, _: &Shape) -> Result<Shape> {
        self.check()
    }
}

planned!(Attention => AttentionPlan);

impl AttentionPlan {
    /// The Q that [`run`](Self::run) expects.
    pub fn q(&self) -> &Tensor {
        &self.0.signature().q
    }

    /// The K that [`run`](Self::run) expects.
    pub fn k(&self) -> &Tensor {
        &self.0.signature().k
    }

    /// The V that [`run`](Self::run) expects.
    pub fn v(&self) -> &Tensor {
        &self.0.signature().v
    }

    /// The mask that [`run_with`](Self::run_with) expects.
    pub fn mask(&self) -> Option<&Tensor> {
        self.0.signature().mask.as_ref().map(|(_, tensor)| tensor)
    }

    /// The output that [`run`](Self::run) writes.
    pub fn output(&self) -> &Tensor {
        &self.0.signature().output
    }

    /// Attends to all the planned keys. A query that sees no key gives zeros.
    ///
    /// The bits of the result do not depend on the threads. Apart from waking workers, it takes no lock, allocates
    /// nothing and generates no code.
    pub fn run(
        &self,
        q: &[f32],
        k: &[f32],
        v: &[f32],
        output: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.run_with(AttentionInputs::new(q, k, v), output, scratch, threads)
    }

    /// Like [`run`](Self::run), with a mask or with fewer keys.
    pub fn run_with(
        &self,
        inputs: AttentionInputs,
        output: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let shape = self.0.signature();
        let AttentionInputs { q, k, v, mask, keys } = inputs;
        let keys = keys.unwrap_or(KeyCounts::Same(shape.keys()));
        keys.check(shape.q.shape()[0], shape.keys())?;
        shape.q.check_slice(q)?;
        keys.check_length(&shape.k, POSITION, k.len())?;
        keys.check_length(&shape.v, POSITION, v.len())?;
        shape.output.check_slice(output)?;
        let (mask, len) = match (shape.mask.as_ref().map(|(kind, _)| kind), mask) {
            (None, None) => (Address::of::<f32>(&[]), 0),
            (Some(MaskKind::Additive), Some(Mask::Additive(mask))) => (Address::of(mask), mask.len()),
            (Some(MaskKind::Boolean), Some(Mask::Boolean(mask))) => (Address::of(mask), mask.len()),
            _ => return Err(shape.wrong_mask()),
        };
        self.mask().map_or(Ok(()), |tensor| keys.check_length(tensor, FEATURE, len))?;
        let inputs = [Address::of(q), Address::of(k), Address::of(v), mask];
        // SAFETY: every slice holds its tensor up to `keys`, and the output is borrowed exclusively.
        unsafe { self.run_at(inputs, keys, Address::of_mut(output), scratch, threads) }
    }

    /// # Safety
    /// Each sequence has `keys`, no more than were planned, and `inputs` hold Q, K, V and any planned mask up to
    /// them. `output` holds the output, whose elements nothing else reaches.
    pub(super) unsafe fn run_at(
        &self,
        inputs: [Address; 4],
        keys: KeyCounts,
        output: Address,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let mut tensors = Tensors::at(inputs, output, &[]);
        keys.attach(&mut tensors);
        // SAFETY: as the caller promises.
        unsafe { self.0.launch((!self.output().is_empty()).then_some(&tensors), scratch, threads) }
    }
}

impl Shape {
    /// The error for a run whose mask is not of the planned kind.
    pub(super) fn wrong_mask(&self) -> Error {
        let expected = match self.mask {
            None => "absent, as planned",
            Some((MaskKind::Additive, _)) => "additive, as planned",
            Some((MaskKind::Boolean, _)) => "boolean, as planned",
        };
        Error::Invalid { field: "the mask", expected }
    }
}
