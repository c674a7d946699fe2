//! One of the library's operations, and the means to run it, time it and check its result.

mod buffers;
mod chain;
mod formula;
mod oracle;
mod rig;
mod timer;

use kernelsmith::{Context, Problem, Tensor, Threads};
use kernelsmith_reference::{Expected, View};

pub use self::buffers::slices;
pub use self::chain::{Chain, Link};
pub use self::formula::Formula;
pub use self::rig::Rig;
pub use self::timer::{Caller, Sample, Schedule, Times, time_creation};

/// A problem in the library's terms.
pub trait Operation {
    type Plan;

    fn problem(&self) -> Problem;

    /// Floating-point operations of the plain algorithm. Only asked once it has run.
    fn flops(&self) -> f64;

    fn plan(&self, context: &Context) -> kernelsmith::Result<Self::Plan>;

    fn needs<'p>(&self, plan: &'p Self::Plan, threads: usize) -> kernelsmith::Result<Needs<'p>>;

    /// Packs whatever is packed once, then gives `caller` the library's public call.
    fn run(&self, plan: &Self::Plan, arguments: Arguments, caller: &mut Caller) -> kernelsmith::Result<()>;

    /// The reference's result before post-ops.
    fn expected(&self, inputs: &[View]) -> Expected;

    /// The length of a second result, a vector, which follows the first in [`Arguments::output`].
    fn appendix_len(&self) -> usize {
        0
    }

    /// The reference's second result.
    fn expected_appendix(&self, _inputs: &[View]) -> Option<Expected> {
        None
    }
}

/// What a plan runs on.
pub struct Needs<'p> {
    pub algorithm: String,
    pub inputs: Vec<&'p Tensor>,
    /// Products summed into one output. The second input is scaled down to suit.
    pub terms: usize,
    pub operands: &'p [Tensor],
    pub output: &'p Tensor,
    pub scratch_bytes: usize,
}

/// Memory as [`Needs`] describes it.
pub struct Arguments<'a> {
    pub inputs: &'a [&'a [f32]],
    pub operands: &'a [&'a [f32]],
    pub output: &'a mut [f32],
    pub scratch: &'a mut [u8],
    pub threads: &'a Threads<'a>,
}
