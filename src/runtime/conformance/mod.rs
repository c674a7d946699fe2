//! What every back end must do. Each test runs on all the back ends that the host has, at each of their widths,
//! and compares a guarded buffer with what a plain [`model`] of the IR leaves in it.

mod instructions;
mod model;
mod programs;
#[cfg(target_arch = "x86_64")]
mod x86_conventions;

use kernelsmith_codegen::ir::{Builder, Element, Function};
use kernelsmith_isa::{Cpu, Isa, Target};
use kernelsmith_reference::{Flush, Guarded};

use self::model::{ANY_NAN, Choices};
use super::check_thread;
use super::kernel::Kernel;

/// What the part of a buffer for results holds at first: a NaN that no operation produces.
const UNWRITTEN: u32 = 0x7FC0_DEAD;

/// One back end at one width.
#[derive(Clone, Copy, Debug)]
struct Subject {
    target: Target,
    lanes: usize,
}

fn subjects() -> impl Iterator<Item = Subject> {
    let abi = Cpu::host().unwrap().target.abi;
    Isa::available().into_iter().flat_map(move |isa| {
        let capabilities = isa.capabilities();
        let widths = capabilities.min_lanes.ilog2()..=capabilities.lanes.ilog2();
        widths.map(move |log| Subject { target: Target::new(isa, abi), lanes: 1 << log })
    })
}

impl Subject {
    fn builder(self) -> Builder {
        Builder::new(self.target.isa.capabilities(), Element::F32, self.lanes)
    }

    /// Runs `function`, whose one argument points to a copy of `data`, with a guard page at either end in turn.
    fn check(self, function: &Function, data: &[u32]) {
        let kernel = Kernel::new(function.clone(), self.target).unwrap_or_else(|error| panic!("{self:?}: {error}"));
        check_thread(self.target.isa).unwrap();
        // SAFETY: the host has the back end, and the model has found every access to be within the buffer.
        self.check_call(function, data, |arguments| unsafe { kernel.call(arguments) });
    }

    fn check_call(self, function: &Function, data: &[u32], call: impl Fn(&[usize])) {
        let may_round_products = matches!(self.target.isa, Isa::Interpreter | Isa::Cranelift);
        let allowed: Vec<Vec<u32>> = [(true, false), (true, true), (false, false)]
            .into_iter()
            .filter(|&(fused, _)| fused || may_round_products)
            .map(|(fused, ties_to_lhs)| model::run(function, data, Choices { fused, ties_to_lhs }))
            .collect();
        for flush in [Flush::Start, Flush::End] {
            let mut buffer = Guarded::from_slice(data, flush);
            call(&[buffer.as_mut_ptr().expose_provenance()]);
            for (index, &got) in buffer.iter().enumerate() {
                let agrees = |expected: u32| expected == got || expected == ANY_NAN && f32::from_bits(got).is_nan();
                assert!(
                    allowed.iter().any(|expected| agrees(expected[index])),
                    "{self:?}: byte {} holds {got:#x}, not {:#x}, after\n{function}",
                    4 * index,
                    allowed[0][index],
                );
            }
        }
    }
}

/// `inputs` floats between -1 and 1, then room for `outputs`.
fn buffer(inputs: usize, outputs: usize) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(inputs as u64);
    let inputs = (0..inputs).map(|_| (2.0 * rng.f32() - 1.0).to_bits());
    inputs.chain(std::iter::repeat_n(UNWRITTEN, outputs)).collect()
}
