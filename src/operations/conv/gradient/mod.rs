//! The gradient for a convolution's weights and bias.

mod blocks;
mod choose;
mod cost;
mod direct;
mod winograd;
mod writer;

use std::sync::Arc;

use kernelsmith_isa::Cpu;
use serde::{Deserialize, Serialize};

use self::blocks::{Blocks, FilterBlocking};
use self::choose::GradientPlanner;
use self::winograd::WinogradSums;
use super::Conv;
use super::check::Checked;
use super::geometry::{Axis, Channels, Geometry};
use crate::plan::choices::Chooser;
use crate::plan::cost::Machine;
use crate::plan::{
    Address, Blueprint, Call, FilterStrides, KernelList, Key, Outline, Plan, Program, Spelling, Tensors, planned,
};
use crate::problem::{Algorithm, Error, Result, Sink, Tensor};
use crate::runtime::Threads;

/// The descriptor of the gradient for a convolution's weights. See [`Conv::weight_gradient`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct WeightGradient {
    conv: Conv,
    #[serde(rename = "bias")]
    has_bias: bool,
    #[serde(rename = "accumulate")]
    accumulates: bool,
}

/// A weight gradient with its kernels. It is immutable, cheap to clone, and may run on many threads at once.
#[derive(Clone, Debug)]
pub struct WeightGradientPlan(Arc<Plan<Signature>>);

#[derive(Debug)]
struct Signature {
    source: Tensor,
    output_gradient: Tensor,
    filter: Tensor,
    bias: Option<Tensor>,
}

/// Takes the source and the output's gradient, and writes the filter's gradient and then the bias's.
#[derive(Debug)]
struct Gradients {
    weights: Blocks,
    /// The weight gradient of a convolution with one tap, whose source is all ones.
    bias: Option<Blocks>,
    /// A transposed convolution has the weight gradient of an ordinary one, with the two images swapped.
    swaps_images: bool,
}

impl Conv {
    /// The gradient for the filter, in the filter's layout. It follows this descriptor's layouts, algorithm and
    /// accuracy budget, and takes the gradient of the output before any post-op.
    pub fn weight_gradient(&self) -> WeightGradient {
        WeightGradient { conv: Conv { post_ops: Vec::new(), ..self.clone() }, has_bias: false, accumulates: false }
    }
}

impl WeightGradient {
    /// Also computes the gradient for a bias: one number for each output channel.
    pub fn bias(self) -> WeightGradient {
        WeightGradient { has_bias: true, ..self }
    }

    /// Adds to the gradients instead of overwriting them.
    pub fn accumulate(self) -> WeightGradient {
        WeightGradient { accumulates: true, ..self }
    }

    fn blueprint(&self, cpu: &Cpu, chooser: &mut Chooser) -> Result<Blueprint<Signature>> {
        let conv = &self.conv;
        let machine = Machine::new(cpu);
        let Checked { source, filter, destination, axes, .. } = conv.check()?;
        filter.check_writable()?;
        let mut kernels = KernelList::default();
        let mut blocks = |geometry: Geometry, filter: FilterStrides, algorithm| {
            let planner = GradientPlanner { geometry: &geometry, machine: &machine, accuracy: conv.accuracy.get() };
            let choice = planner.choose(algorithm, chooser)?;
            let cycles = planner.cycles(&choice);
            let is_batch_empty = conv.batch == 0;
            let blocking = FilterBlocking { geometry, choice, filter, accumulates: self.accumulates, is_batch_empty };
            Ok::<_, Error>(Blocks::new(blocking, cycles, &mut kernels))
        };

        let ordinary = if conv.is_transposed { conv.data_gradient()?.check()? } else { conv.check()? };
        let geometry = ordinary.geometry(&ordinary.axes, &Sink::plain(&ordinary.destination));
        let weights = blocks(geometry, ordinary.filter_strides.clone(), conv.algorithm)?;
        let mut program = Gradients { weights, bias: None, swaps_images: conv.is_transposed };
        let mut bias = None;
        if self.has_bias {
            let axes: Vec<Axis> = axes.iter().map(|axis| Axis::pointwise(axis.output)).collect();
            let broadcast = vec![0; source.shape().len()];
            let channels = Channels { groups: 1, inputs: 1, outputs: conv.out_channels };
            let geometry = Geometry::new(&ordinary, &axes, channels, &broadcast, &Sink::plain(&destination));
            program.bias = Some(blocks(geometry, FilterStrides::new(&[0], 0, 1), Algorithm::Direct)?);
            bias = Some(Tensor::dense("the bias gradient", filter.element(), vec![conv.out_channels], 0..1)?);
        }
        let signature = Signature { source, output_gradient: destination, filter, bias };
        Ok(Blueprint { cpu: *cpu, signature, program: Box::new(program), kernels })
    }
}

impl Key for WeightGradient {
    fn canonical(&self) -> Option<WeightGradient> {
        Some(WeightGradient { conv: self.conv.canonical()?, ..*self })
    }
}

impl Spelling<Signature> for WeightGradient {
    fn own_signature(&self, shared: &Signature) -> Result<Signature> {
        let Checked { source, filter, destination, .. } = self.conv.check()?;
        Ok(Signature { source, output_gradient: destination, filter, bias: shared.bias.clone() })
    }
}

planned!(WeightGradient => WeightGradientPlan);

impl WeightGradientPlan {
    /// The forward pass's image, which [`run`](Self::run) expects.
    pub fn input(&self) -> &Tensor {
        &self.0.signature().source
    }

    /// The gradient of the forward pass's output, which [`run`](Self::run) expects.
    pub fn output_gradient(&self) -> &Tensor {
        &self.0.signature().output_gradient
    }

    /// The filter's gradient, which [`run`](Self::run) writes.
    pub fn filter(&self) -> &Tensor {
        &self.0.signature().filter
    }

    /// Computes the filter's gradient, and the bias's if the descriptor said [`bias`](WeightGradient::bias).
    ///
    /// The bits of the result do not depend on the threads. Apart from waking workers, it takes no lock, allocates
    /// nothing and generates no code.
    pub fn run(
        &self,
        input: &[f32],
        output_gradient: &[f32],
        filter_gradient: &mut [f32],
        bias_gradient: Option<&mut [f32]>,
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let signature = self.0.signature();
        signature.source.check_slice(input)?;
        signature.output_gradient.check_slice(output_gradient)?;
        signature.filter.check_slice(filter_gradient)?;
        let mut tensors = Tensors::at([input, output_gradient].map(Address::of), Address::of_mut(filter_gradient), &[]);
        match (&signature.bias, bias_gradient) {
            (Some(tensor), Some(slice)) => {
                tensor.check_slice(slice)?;
                tensors.sink[1] = Address::of_mut(slice);
            }
            (None, None) => {}
            _ => {
                let expected = "given exactly if the descriptor said `bias`";
                return Err(Error::Invalid { field: "the bias gradient", expected });
            }
        }
        // SAFETY: every length was checked above, and the borrows keep the outputs apart from the rest.
        unsafe { self.0.launch(Some(&tensors), scratch, threads) }
    }
}

impl Gradients {
    fn all(&self) -> impl Iterator<Item = &Blocks> {
        [&self.weights].into_iter().chain(&self.bias)
    }
}

impl Program for Gradients {
    fn slot_bytes(&self) -> usize {
        self.all().map(|blocks| blocks.slot_bytes).max().unwrap_or(0)
    }

    fn most_tasks(&self) -> usize {
        self.all().map(Blocks::most_tasks).max().unwrap_or(0)
    }

    fn common_bytes(&self) -> usize {
        self.all().map(Blocks::common_bytes).max().unwrap_or(0)
    }

    fn cycles(&self) -> f32 {
        self.all().map(|blocks| blocks.cycles).sum()
    }

    fn heap_bytes(&self) -> usize {
        self.weights.winograd.as_ref().map_or(0, WinogradSums::heap_bytes)
    }

    fn outline(&self, workers: usize) -> Outline {
        let mut outline = self.weights.outline(workers);
        if let Some(bias) = &self.bias {
            outline.append(Outline { choices: Vec::new(), ..bias.outline(workers) }, 1, 1);
        }
        outline
    }

    unsafe fn run(&self, call: &Call) {
        let source = call.tensors.inputs[0];
        let gradient = call.tensors.inputs[1];
        let images = if self.swaps_images { [gradient, source] } else { [source, gradient] };
        // SAFETY: each was planned for these tensors, and the scratch suits both.
        unsafe {
            self.weights.run(&call.on(&Tensors::at(images, call.tensors.sink[0], &[])));
            if let Some(bias) = &self.bias {
                bias.run(&call.on(&Tensors::at([Address::of(&[1f32]), gradient], call.tensors.sink[1], &[])));
            }
        }
    }
}
