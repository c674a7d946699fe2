//! Checks a linked bundle, and plans its problems on its kernels.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

use kernelsmith_isa::{Cpu, Isa, MAX_ISA_VARIABLE};

use super::image::machine_code;
use super::{Header, MAGIC, Manifest};
use crate::plan::choices::Chooser;
use crate::plan::{Findings, Linker, PlanTable, Survey, register_plans};
use crate::problem::{Error, Result};
use crate::runtime::kernel::Kernel;
use crate::stored::digest;

/// Makes this process use a linked bundle, for good.
///
/// From now on, planning one of its problems returns the bundle's plan, which never maps executable memory, unless
/// the context forces choices or caps the back end below the bundle's. Where bundles share a problem,
/// the first wins. Registering one again does nothing.
///
/// The whole bundle is refused unless this CPU runs its code, and each kernel is byte for byte what this library
/// would generate.
///
/// ```ignore
/// unsafe extern "C" {
///     static kernels_bundle: std::ffi::c_void;
/// }
/// // SAFETY: `kernelsmith dump` wrote the object that defines this symbol.
/// unsafe { kernelsmith::bundle::register_bundle(&raw const kernels_bundle) }?;
/// ```
///
/// # Safety
/// `bundle` is null, or has eight readable bytes that are not a bundle's, or is the address of the symbol
/// `NAME_bundle` of an object that any release dumped, and that stays loaded while the process uses this library.
pub unsafe fn register_bundle(bundle: *const c_void) -> Result<()> {
    // SAFETY: in every release, the symbol starts with eight bytes that name its layout.
    if bundle.is_null() || unsafe { bundle.cast::<[u8; 8]>().read() } != MAGIC {
        return Err(Error::Invalid { field: "the bundle", expected: "the address of a dump's `_bundle` symbol" });
    }
    // SAFETY: in this layout the header is followed by the manifest, and neither is ever written.
    let (code, text) = unsafe {
        let header = bundle.cast::<Header>();
        ((*header).code, std::slice::from_raw_parts(header.add(1).cast::<u8>(), (*header).manifest_bytes))
    };
    let manifest: Manifest = String::from_utf8_lossy(text).parse()?;
    let plans = link(&manifest, code.expose_provenance());
    let plans = plans.map_err(|reason| Error::Bundle { name: manifest.name().to_owned(), reason })?;

    register_plans(bundle.addr(), manifest.0.cpu, plans);
    Ok(())
}

/// Plans every problem on the kernels at `code`, or says why that cannot be done.
fn link(manifest: &Manifest, code: usize) -> Result<PlanTable, String> {
    let target = manifest.cpu().target;
    let host = Cpu::host_up_to(target.isa).map_err(|cause| format!("{MAX_ISA_VARIABLE}: {cause}"))?.target;
    if host.isa != target.isa {
        let cause = if Isa::available().contains(&target.isa) { MAX_ISA_VARIABLE } else { "this CPU" };
        return Err(format!("it is for {}, but {cause} gives {}", target.isa, host.isa));
    }
    if host.abi != target.abi {
        return Err(format!("it has the {:?} calling convention, but this program has {:?}", target.abi, host.abi));
    }

    let offsets: HashMap<_, _> =
        manifest.0.kernels.iter().map(|kernel| (kernel.digest.clone(), kernel.offset)).collect();
    let name = manifest.name().to_owned();
    let linker: Linker = Arc::new(move |recipe| {
        let offset = offsets.get(&digest(&machine_code(recipe.function(target), target)?));
        let offset = offset.ok_or_else(|| {
            let reason = format!("its kernel {recipe} is not the one that this release generates");
            Error::Bundle { name: name.clone(), reason }
        })?;
        // SAFETY: the caller of `register_bundle` vouches that the code with this digest is there, and stays.
        Ok(unsafe { Kernel::linked(code + offset) })
    });
    let mut findings = Findings::default();
    for entry in &manifest.0.entries {
        findings.chooser = Chooser::advised(&entry.choices);
        findings = entry.problem.survey(Survey::new(manifest.0.cpu, linker.clone()), findings).map_err(|cause| {
            let cause = if let Error::Bundle { reason, .. } = cause { reason } else { cause.to_string() };
            format!("for problem {:?}, {cause}; `kernelsmith dump --manifest` regenerates the bundle", entry.name)
        })?;
    }
    Ok(findings.plans)
}
