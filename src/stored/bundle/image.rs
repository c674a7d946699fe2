//! Generates the code of a bundle, on any host.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::{Arc, mpsc};

use kernelsmith_codegen::ir::Function;
use kernelsmith_codegen::{Compiled, compile};
use kernelsmith_isa::Target;

use super::manifest::{Contents, Entry, Placement};
use super::{Header, MAGIC, Manifest};
use crate::plan::choices::Chooser;
use crate::plan::{Recipe, Survey};
use crate::problem::{Error, Result};
use crate::runtime::kernel::Kernel;
use crate::stored::{Problem, digest};

/// What an object file needs to hold a bundle.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BundleImage {
    /// The manifest, with the choices that were followed and the kernels' digests.
    pub manifest: Manifest,
    /// All kernels. It must be aligned to [`ALIGNMENT`](Self::ALIGNMENT), and needs no relocation.
    pub code: Vec<u8>,
    /// Each distinct kernel.
    pub kernels: Vec<BundleKernel>,
    /// One for each of the manifest's problems.
    pub problems: Vec<BundleProblem>,
}

/// One kernel of a bundle: a C function that takes the address of an array of words.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BundleKernel {
    /// A C identifier.
    pub symbol: String,
    /// Where its instructions and constants are in the code.
    pub bytes: Range<usize>,
    /// What it was compiled from.
    pub function: Function,
}

/// The kernels of one problem.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BundleProblem {
    /// Their positions in [`BundleImage::kernels`].
    pub kernels: Vec<usize>,
    /// If one call computes a whole product of plain matrices, the kernel, and whether it takes B, A and C instead of A, B and C.
    pub only_call: Option<(usize, bool)>,
}

impl Manifest {
    /// Generates every kernel that the problems can need, including those that pack weights. Equal manifests give
    /// equal bytes. Where this release no longer offers a stored choice, its planner chooses again.
    #[doc(hidden)]
    pub fn generate(&self) -> Result<BundleImage> {
        let manifest = Manifest(Contents { entries: Vec::new(), kernels: Vec::new(), ..self.0.clone() });
        let mut image = BundleImage { manifest, code: Vec::new(), kernels: Vec::new(), problems: Vec::new() };
        for (index, entry) in self.0.entries.iter().enumerate() {
            image.add(entry).map_err(|cause| Error::Descriptor { index, cause: Box::new(cause) })?;
        }
        Ok(image)
    }
}

impl BundleImage {
    /// The alignment of every kernel.
    pub const ALIGNMENT: usize = 64;
    /// Where in the [`descriptor`](Self::descriptor) the linker must put the 64-bit address of the code.
    pub const CODE_ADDRESS: usize = offset_of!(Header, code);

    /// The data whose address [`register_bundle`](super::register_bundle) takes. It must be aligned to 8.
    pub fn descriptor(&self) -> Vec<u8> {
        let manifest = self.manifest.to_string();
        [&MAGIC[..], &[0; 8], &(manifest.len() as u64).to_le_bytes(), manifest.as_bytes()].concat()
    }

    fn add(&mut self, entry: &Entry) -> Result<()> {
        let (cpu, (sender, functions)) = (self.manifest.0.cpu, mpsc::channel());
        let collect = move |recipe: &dyn Recipe| {
            _ = sender.send((recipe.to_string(), recipe.function(cpu.target)));
            Ok(Kernel::absent())
        };
        let findings =
            entry.problem.survey(Survey::new(cpu, Arc::new(collect)), Chooser::advised(&entry.choices).into())?;
        let kernels = functions.try_iter().map(|(name, function)| self.place(&name, function));
        let kernels: Vec<usize> = kernels.collect::<Result<_>>()?;
        let only_call = match (&entry.problem, &findings.only_calls[..]) {
            (Problem::Gemm(gemm), &[Some((kernel, swaps))]) if !gemm.is_packed => Some((kernels[kernel], swaps)),
            _ => None,
        };
        self.problems.push(BundleProblem { kernels, only_call });
        self.manifest.0.entries.push(Entry { choices: findings.chooser.finish()?.choices, ..entry.clone() });
        Ok(())
    }

    /// The position of this kernel, which is appended unless it is there.
    fn place(&mut self, name: &str, function: Function) -> Result<usize> {
        let code = machine_code(function.clone(), self.manifest.cpu().target)?;
        if let Some(known) = self.kernels.iter().position(|kernel| self.code[kernel.bytes.clone()] == code) {
            return Ok(known);
        }
        let (index, offset) = (self.kernels.len(), self.code.len().next_multiple_of(Self::ALIGNMENT));
        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        // With the digest in the symbol, a caller that was compiled with another dump's header fails to link.
        let digest = digest(&code);
        let symbol = format!("{}_k{index}_{name}_{digest}", self.manifest.name());
        self.code.resize(offset, 0);
        self.code.extend(&code);
        self.manifest.0.kernels.push(Placement { symbol: symbol.clone(), offset, digest });
        self.kernels.push(BundleKernel { symbol, bytes: offset..self.code.len(), function });
        Ok(index)
    }
}

pub(super) fn machine_code(function: Function, target: Target) -> Result<Vec<u8>> {
    match compile(function, target)? {
        Compiled::MachineCode(code) => Ok(code),
        Compiled::Program(_) => Err(Error::Invalid { field: "a bundle's back end", expected: "a native one" }),
    }
}
