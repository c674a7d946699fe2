//! The public methods that operations have in common, written once so that they stay alike.

use super::Plan;
use crate::problem::{Result, Tensor};
use crate::runtime::heap::zeroed_vec;
use crate::runtime::{Scratch, Threads};

/// The body of a descriptor's `run`: calls `run` on a new output of zeros, new scratch and the default threads.
pub(crate) fn run_once<S: Send + Sync + 'static, T: Clone + Default>(
    plan: &Plan<S>,
    output: &Tensor,
    run: impl FnOnce(&mut [T], &mut [u8], &Threads) -> Result<()>,
) -> Result<Vec<T>> {
    let threads = Threads::default();
    let mut scratch = Scratch::try_new(plan.scratch_bytes(threads.count()))?;
    let mut output = zeroed_vec(output.len())?;
    run(&mut output, &mut scratch, &threads).map(|()| output)
}

/// For a descriptor that has `plan_in`, and a plan that has `scratch_bytes`: `plan`, and [`crate::Descriptor`].
/// `then` is a method of the plan that generates what is left.
macro_rules! descriptor {
    ($descriptor:ty => $plan:ty $(, then $finish:ident)?) => {
        impl $descriptor {
            /// Checks the problem and generates its kernels, or finds them in the global cache.
            pub fn plan(&self) -> $crate::problem::Result<$plan> {
                self.plan_in(&$crate::plan::Context::default())
            }
        }

        impl $crate::plan::Descriptor for $descriptor {
            type Plan = $plan;

            fn compile(&self, context: &$crate::plan::Context) -> $crate::problem::Result<$plan> {
                self.plan_in(context)$(.and_then(|plan| plan.$finish().map(|()| plan)))?
            }

            fn scratch_bytes(plan: &$plan, threads: usize) -> usize {
                plan.scratch_bytes(threads)
            }
        }
    };
}
pub(crate) use descriptor;

/// For a descriptor that has `blueprint(cpu, chooser)`, and a plan that wraps one [`Plan`](super::Plan): all that
/// does not depend on the operation's tensors.
macro_rules! planned {
    ($descriptor:ty => $plan:ident $(, then $finish:ident)?) => {
        $crate::plan::descriptor!($descriptor => $plan $(, then $finish)?);

        impl $descriptor {
            /// Like [`plan`](Self::plan), with another cache or back end.
            pub fn plan_in(&self, context: &$crate::plan::Context) -> $crate::problem::Result<$plan> {
                $crate::plan::Plan::chosen(context, self, |cpu, chooser| self.blueprint(cpu, chooser)).map($plan)
            }

            /// Describes the plan that `cpu` would get, run on this many threads. The CPU need not be the host.
            pub fn explain(&self, cpu: &kernelsmith_isa::Cpu, threads: usize) -> $crate::problem::Result<$crate::plan::Explanation> {
                self.blueprint(cpu, &mut Default::default())?.explain(threads)
            }
        }

        impl $plan {
            /// The scratch that a run on this many threads needs. It may hold anything and have any alignment.
            pub fn scratch_bytes(&self, threads: usize) -> usize {
                self.0.scratch_bytes(threads)
            }

            /// Describes the plan as it runs on this many threads.
            pub fn explain(&self, threads: usize) -> $crate::problem::Result<$crate::plan::Explanation> {
                self.0.explain(threads)
            }
        }
    };
}
pub(crate) use planned;

/// For a plan whose `$field` is a plan with weights: its post-ops' operands, and packing.
macro_rules! packing {
    ($plan:ty, $field:tt) => {
        impl $plan {
            /// The operands that the post-ops take, a bias included, in their order.
            pub fn operands(&self) -> &[$crate::problem::Tensor] {
                &self.$field.signature().operands
            }

            /// Puts a convolution's filter, or the B of a [`packed`](crate::Gemm::packed) product, into the order
            /// that this plan reads. Do it once, and share the result.
            pub fn pack_weights(&self, plain: &[f32]) -> $crate::problem::Result<$crate::plan::PackedWeights> {
                self.$field.pack_weights(plain)
            }

            /// Like [`pack_weights`](Self::pack_weights), into weights of the same format, as after each training
            /// step. It takes the same scratch as a run, and allocates nothing once this plan has packed before.
            pub fn pack_weights_into(
                &self,
                plain: &[f32],
                weights: &mut $crate::plan::PackedWeights,
                scratch: &mut [u8],
                threads: &$crate::runtime::Threads,
            ) -> $crate::problem::Result<()> {
                self.$field.pack_weights_into(plain, weights, scratch, threads)
            }

            fn generate_packer(&self) -> $crate::problem::Result<()> {
                self.$field.generate_packer()
            }
        }
    };
}
pub(crate) use packing;
