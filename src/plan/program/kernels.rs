//! The kernels that a program asks for, and getting them through the cache.

use std::fmt::{Debug, Display};
use std::sync::Arc;

use kernelsmith_codegen::generators::Generator;
use kernelsmith_codegen::ir::Function;
use kernelsmith_isa::Target;

use crate::plan::cache::{Cache, WeakCache};
use crate::problem::Result;
use crate::runtime::kernel::Kernel;

/// A position in a [`KernelList`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct KernelId(pub(in crate::plan) usize);

/// Supplies a kernel in place of the cache.
pub(crate) type Linker = Arc<dyn Fn(&dyn Recipe) -> Result<Kernel> + Send + Sync>;

/// Where a plan gets its kernels, now and when it first packs weights.
#[derive(Clone)]
pub(crate) enum KernelSource {
    Cache(WeakCache),
    Linker(Linker),
}

/// A kernel's descriptor, whichever generator it is for.
pub(crate) trait Recipe: Debug + Display + Send + Sync {
    fn function(&self, target: Target) -> Function;

    fn load(&self, cache: &Cache, target: Target) -> Result<Arc<Kernel>>;
}

impl<G: Generator> Recipe for G {
    fn function(&self, target: Target) -> Function {
        self.generate(target.isa.capabilities())
    }

    fn load(&self, cache: &Cache, target: Target) -> Result<Arc<Kernel>> {
        cache.get_or_create(target, self, || {
            let kernel = Kernel::new(self.function(target), target)?;
            kernel.announce(self);
            let bytes = kernel.bytes();
            Ok((kernel, bytes))
        })
    }
}

/// The descriptors of a program's kernels.
#[derive(Debug, Default)]
pub(crate) struct KernelList(pub(in crate::plan) Vec<Box<dyn Recipe>>);

impl KernelList {
    pub fn add(&mut self, descriptor: impl Generator) -> KernelId {
        self.0.push(Box::new(descriptor));
        KernelId(self.0.len() - 1)
    }

    /// The kernels for a whole block of `extent` and for the last, which are one if the blocks are equal.
    pub fn add_with_last<G: Generator>(
        &mut self,
        extent: usize,
        block: usize,
        descriptor: impl Fn(usize) -> G,
    ) -> [KernelId; 2] {
        let whole = self.add(descriptor(block));
        [whole, extent.checked_rem(block).filter(|&rest| rest > 0).map_or(whole, |rest| self.add(descriptor(rest)))]
    }

    pub fn load(&self, source: &KernelSource, target: Target) -> Result<Vec<Arc<Kernel>>> {
        match source {
            KernelSource::Cache(cache) => {
                let cache = cache.upgrade().unwrap_or_else(|| Cache::new(0));
                self.0.iter().map(|recipe| recipe.load(&cache, target)).collect()
            }
            KernelSource::Linker(link) => self.0.iter().map(|recipe| link(&**recipe).map(Arc::new)).collect(),
        }
    }
}
