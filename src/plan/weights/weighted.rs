//! Plans that multiply an input by weights: convolutions and matrix products.

use std::sync::Arc;

use super::pack::Packer;
use super::{FilterStrides, PackedWeights, Packing};
use crate::plan::cost::Machine;
use crate::plan::{Address, Blueprint, KernelList, Plan, SCRATCH_ALIGNMENT, Tensors};
use crate::problem::{Error, Result, Tensor, check_rank};
use crate::runtime::locks::OnceLock;
use crate::runtime::{Scratch, Threads, check_thread};

/// The signature of such a plan.
#[derive(Debug)]
pub(crate) struct Weighted {
    pub input: Tensor,
    pub weights: Tensor,
    pub output: Tensor,
    pub operands: Vec<Tensor>,
    /// How the weights are packed, and from what layout, unless the program reads them plain.
    pub packing: Option<(Packing, Vec<FilterStrides>)>,
    /// Made at first use, since many plans run on weights that another has packed.
    packer: Arc<OnceLock<Plan<()>>>,
}

/// The right-hand side of an operation: a plain slice, or weights that were packed once.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Weights<'a> {
    /// Elements in the layout that the descriptor gave.
    Plain(&'a [f32]),
    /// The result of `pack_weights`.
    Packed(&'a PackedWeights),
}

impl<'a, T: AsRef<[f32]> + ?Sized> From<&'a T> for Weights<'a> {
    #[inline]
    fn from(slice: &'a T) -> Weights<'a> {
        Weights::Plain(slice.as_ref())
    }
}

impl<'a> From<&'a PackedWeights> for Weights<'a> {
    #[inline]
    fn from(weights: &'a PackedWeights) -> Weights<'a> {
        Weights::Packed(weights)
    }
}

impl Weighted {
    /// A signature with plain weights.
    pub fn new([input, weights, output]: [Tensor; 3], operands: Vec<Tensor>) -> Weighted {
        Weighted { input, weights, output, operands, packing: None, packer: Arc::new(OnceLock::new()) }
    }

    /// The same signature, with the tensors as another descriptor of the problem spells them.
    pub fn with_tensors(&self, [input, weights, output]: [Tensor; 3]) -> Weighted {
        let operands = self.operands.clone();
        let packing = self.packing.clone();
        let packer = self.packer.clone();
        Weighted { input, weights, output, operands, packing, packer }
    }

    #[inline]
    fn packing(&self) -> Option<&Packing> {
        self.packing.as_ref().map(|(packing, _)| packing)
    }

    pub fn packed_bytes(&self) -> usize {
        self.packing().map_or(0, Packing::bytes)
    }

    /// Where the weights are, if they are what the plan needs.
    #[inline(always)]
    pub fn accept(&self, weights: Weights) -> Option<Address> {
        match (weights, self.packing()) {
            (Weights::Plain(slice), None) if self.weights.accepts(slice) => Some(Address::of(slice)),
            (Weights::Packed(packed), Some(needed)) if packed.packing() == needed => Some(packed.address()),
            _ => None,
        }
    }

    pub fn check_weights(&self, weights: Weights) -> Result<Address> {
        let given = match weights {
            Weights::Plain(slice) if self.packing.is_none() => {
                return self.weights.check_slice(slice).map(|()| Address::of(slice));
            }
            Weights::Plain(_) => None,
            Weights::Packed(packed) => Some(packed.packing()),
        };
        self.accept(weights)
            .ok_or_else(|| Packing::mismatch(given, self.packing().map_or("plain".into(), Packing::to_string)))
    }
}

impl Plan<Weighted> {
    /// The packing, and the plan that packs it, whose kernels are generated now if they never were.
    fn packer(&self) -> Result<(&Packing, &Plan<()>)> {
        let signature = self.signature();
        let cpu = self.blueprint.cpu;
        let Some((packing, sources)) = &signature.packing else {
            return Err(Error::Invalid { field: "the descriptor", expected: "marked `packed` for B to be packed" });
        };
        if let Some(packer) = signature.packer.get() {
            return Ok((packing, packer));
        }
        let mut kernels = KernelList::default();
        let program = Box::new(Packer::new(packing, sources, &Machine::new(&cpu), &mut kernels));
        let packer = Plan::load(Blueprint { cpu, signature: (), program, kernels }, self.source.clone())?;
        Ok((packing, signature.packer.get_or_init(|| packer)))
    }

    /// Generates the kernels that pack the weights, if they are packed.
    pub fn generate_packer(&self) -> Result<()> {
        self.signature().packing.as_ref().map_or(Ok(()), |_| self.packer().map(drop))
    }

    pub fn pack_weights(&self, plain: &[f32]) -> Result<PackedWeights> {
        self.signature().weights.check_slice(plain)?;
        // SAFETY: the slice holds the tensor.
        unsafe { self.pack_new(Address::of(plain)) }
    }

    pub fn pack_weights_into(
        &self,
        plain: &[f32],
        weights: &mut PackedWeights,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.signature().weights.check_slice(plain)?;
        // SAFETY: the slice holds the tensor.
        unsafe { self.pack_at(Address::of(plain), weights, scratch, threads) }
    }

    /// # Safety
    /// The plain weights are at `plain`.
    pub unsafe fn pack_new(&self, plain: Address) -> Result<PackedWeights> {
        let (packing, packer) = self.packer()?;
        let mut weights = PackedWeights::zeroed(packing)?;
        let mut scratch = Scratch::try_new(packer.scratch_bytes(1))?;
        // SAFETY: as the caller promises.
        unsafe { self.pack_at(plain, &mut weights, &mut scratch, &Threads::serial()) }.map(|()| weights)
    }

    /// # Safety
    /// The plain weights are at `plain`.
    unsafe fn pack_at(
        &self,
        plain: Address,
        weights: &mut PackedWeights,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let (packing, packer) = self.packer()?;
        packing.check_is(Some(weights.packing()))?;
        // Packing may be worth more workers than the run that the scratch was sized for.
        let room = scratch.len().saturating_sub(SCRATCH_ALIGNMENT - 1).checked_div(packer.needs.slot_bytes);
        let tensors = Tensors::at([plain], weights.address_mut(), &[]);
        // SAFETY: the caller vouches for the tensor that the packer reads, and the buffer has the packing's size.
        unsafe { packer.launch(Some(&tensors), scratch, &threads.limit(room.unwrap_or(usize::MAX))) }
    }

    /// A product that takes nanoseconds is checked and called here, in the caller's own code.
    #[inline(always)]
    pub fn run(
        &self,
        input: &[f32],
        weights: Weights,
        operands: &[&[f32]],
        output: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let signature = self.signature();
        if let (Some((kernel, swaps)), []) = (&self.only_call, operands)
            && let Some(weights) = signature.accept(weights)
            && !threads.flushes_denormals()
            && signature.input.accepts(input)
            && signature.output.accepts(output)
        {
            check_thread(self.blueprint.cpu.target.isa)?;
            let (first, second) = if *swaps { (weights, Address::of(input)) } else { (Address::of(input), weights) };
            // SAFETY: the kernel touches only these three tensors, whose lengths were just checked.
            unsafe { kernel.call(&[first.word(), second.word(), Address::of_mut(output).word()]) };
            return Ok(());
        }
        self.run_program(input, weights, operands, output, scratch, threads)
    }

    #[inline(never)]
    fn run_program(
        &self,
        input: &[f32],
        weights: Weights,
        operands: &[&[f32]],
        output: &mut [f32],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let signature = self.signature();
        signature.input.check_slice(input)?;
        let weights = signature.check_weights(weights)?;
        signature.output.check_slice(output)?;
        // SAFETY: the three lengths were checked above, and the borrows keep the output apart from the rest.
        unsafe { self.run_at([Address::of(input), weights], operands, Address::of_mut(output), scratch, threads) }
    }

    /// # Safety
    /// `inputs` hold the input, and the weights in the form that the plan reads. `output` holds the output, whose
    /// elements nothing else reaches.
    pub unsafe fn run_at(
        &self,
        inputs: [Address; 2],
        operands: &[&[f32]],
        output: Address,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let signature = self.signature();
        check_rank("the list of post-op operands", operands.len(), signature.operands.len())?;
        signature.operands.iter().zip(operands).try_for_each(|(tensor, slice)| tensor.check_slice(slice))?;
        let tensors = Tensors::at(inputs, output, operands);
        // SAFETY: the operands were checked above, and the caller vouches for the rest.
        unsafe { self.launch((!signature.output.is_empty()).then_some(&tensors), scratch, threads) }
    }
}
