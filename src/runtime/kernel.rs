//! A compiled kernel that is ready to call.

use std::fmt::Display;
use std::sync::Arc;

use kernelsmith_codegen::ir::Function;
use kernelsmith_codegen::{Compiled, Program, compile};
use kernelsmith_isa::Target;

use super::executable::Code;
use super::fork::Delay;
use super::profile::Timer;
use super::{denormals, interpreter, perf_map};
use crate::problem::Result;

const _: () = assert!(usize::BITS == 64, "kernels take their arguments as 64-bit words");

/// Machine code in executable memory, or a program for the interpreter.
#[derive(Debug)]
pub(crate) struct Kernel(Body);

#[derive(Debug)]
enum Body {
    /// `pages` hold the code, unless it was linked into the program.
    Native {
        entry: usize,
        pages: Option<Code>,
    },
    Interpreted(Box<Program>),
    Timed(Arc<Kernel>, Arc<Timer>),
    Flushing(Arc<Kernel>),
}

impl Kernel {
    /// Compiles `function` for `target`.
    pub fn new(function: Function, target: Target) -> Result<Kernel> {
        // Cranelift has once-cells of its own.
        let _delay = Delay::new();
        #[cfg(feature = "modelled-host")]
        if kernelsmith_isa::modelled_host().is_some() {
            // The real host may not run this back end, which must still be able to compile the kernel.
            compile(function.clone(), target)?;
            return Ok(Kernel(Body::Interpreted(Box::new(Program::new(function)?))));
        }
        Ok(Kernel(match compile(function, target)? {
            Compiled::MachineCode(bytes) => {
                let code = Code::new(&bytes)?;
                Body::Native { entry: code.entry().expose_provenance(), pages: Some(code) }
            }
            Compiled::Program(program) => Body::Interpreted(Box::new(program)),
        }))
    }

    /// The same kernel, with every call timed.
    pub fn timed(self: Arc<Kernel>, timer: Arc<Timer>) -> Arc<Kernel> {
        Arc::new(Kernel(Body::Timed(self, timer)))
    }

    /// The same kernel, run with denormals flushed to zero. The interpreter, being Rust, keeps them.
    pub fn flushing(self: &Arc<Kernel>) -> Arc<Kernel> {
        Arc::new(Kernel(Body::Flushing(self.clone())))
    }

    /// Tells the log and profilers of a kernel that was just generated.
    pub fn announce(&self, name: &dyn Display) {
        log::trace!("generated {name}");
        if let Body::Native { entry, pages: Some(pages) } = &self.0 {
            perf_map::record(*entry..entry + pages.bytes(), name);
        }
    }

    /// A kernel that is part of the program.
    ///
    /// # Safety
    /// Its code starts at `entry`, whose provenance was exposed, and stays there.
    pub unsafe fn linked(entry: usize) -> Kernel {
        Kernel(Body::Native { entry, pages: None })
    }

    /// Stands in for a kernel in a plan that is never run.
    pub fn absent() -> Kernel {
        extern "C" fn never(_: *const usize) {
            unreachable!("a surveyed plan was run");
        }
        Kernel(Body::Native { entry: (never as *const ()).expose_provenance(), pages: None })
    }

    /// Runs the kernel.
    ///
    /// # Safety
    /// The host must have the target's instruction set and calling convention, and this thread must have passed
    /// [`check_thread`](super::check_thread). `arguments` must have every word that the function reads. The memory
    /// that it reaches through them must be valid for those accesses, by pointers whose provenance was exposed.
    #[inline]
    pub unsafe fn call(&self, arguments: &[usize]) {
        match &self.0 {
            // SAFETY: the code is a C function of one pointer, and lives as long as `self`. The caller vouches that
            // the host can run it, and for the memory that it touches.
            Body::Native { entry, .. } => unsafe { function(*entry)(arguments.as_ptr()) },
            // SAFETY: as the caller promises.
            _ => unsafe { self.call_slowly(arguments) },
        }
    }

    /// Kept out of line, so that calling machine code takes one test however many other kinds of body there are.
    #[cold]
    #[inline(never)]
    unsafe fn call_slowly(&self, arguments: &[usize]) {
        // SAFETY: the caller vouches for all that `call` asks.
        unsafe {
            match &self.0 {
                Body::Interpreted(program) => interpreter::run(program, arguments),
                Body::Timed(kernel, timer) => timer.time(|| kernel.call(arguments)),
                Body::Flushing(kernel) => match kernel.0 {
                    Body::Native { entry, .. } => denormals::call_flushing(function(entry), arguments.as_ptr()),
                    _ => kernel.call(arguments),
                },
                Body::Native { .. } => unreachable!("machine code is called directly"),
            }
        }
    }

    /// The memory that the kernel keeps.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Body::Native { pages, .. } => pages.as_ref().map_or(0, Code::bytes),
            Body::Interpreted(program) => size_of::<Program>() + program.bytes(),
            Body::Timed(kernel, _) | Body::Flushing(kernel) => kernel.bytes(),
        }
    }
}

/// # Safety
/// A kernel's code starts at `entry`, whose provenance was exposed.
#[inline]
unsafe fn function(entry: usize) -> unsafe extern "C" fn(*const usize) {
    // SAFETY: a kernel is a C function of one pointer.
    unsafe { std::mem::transmute(std::ptr::with_exposed_provenance::<u8>(entry)) }
}
