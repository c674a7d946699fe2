//! `kernelsmith dump`: kernels ahead of time.

use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;

use kernelsmith::bundle::Manifest;
use kernelsmith::cpu::{Core, UnknownName};
use kernelsmith_dump::{Dump, Listing, Platform};

use super::Machine;
use super::flags::Flags;
use crate::base::stop::failure;
use crate::output::say;
use crate::session::visit;

/// A core's name, or `host` for this very CPU with its caches.
struct CpuName(Option<Core>);

pub fn run(arguments: &[String], host: Machine) -> Result<(), ExitCode> {
    let mut flags = Flags::new(arguments);
    let out: PathBuf = flags.value("--out")?.ok_or_else(|| failure("`dump` needs --out DIRECTORY"))?;
    let listing = if flags.switch("--ir") { Listing::AssemblyAndIr } else { Listing::Assembly };
    let manifest = match (flags.value::<PathBuf>("--manifest")?, flags.first_left()) {
        (Some(_), Some(extra)) => {
            return Err(failure(format!("{extra} cannot go with --manifest, which decides everything")));
        }
        (Some(path), None) => Manifest::load(&path).map_err(|error| failure(format!("{}: {error}", path.display())))?,
        (None, _) => describe(flags, host)?,
    };
    let dump = Dump::new(&manifest, listing).map_err(failure)?;
    dump.write(&out).map_err(failure)?;
    dump.files().for_each(|(name, bytes)| say(format_args!("{}: {} bytes", out.join(name).display(), bytes.len())));
    Ok(())
}

fn describe(mut flags: Flags, host: Machine) -> Result<Manifest, ExitCode> {
    let platform = flags.value("--target")?.map_or_else(Platform::host, Ok).map_err(failure)?;
    let (name, isa) = (flags.value("--name")?.unwrap_or(String::from("kernels")), flags.value("--isa")?);
    let manifest = match flags.value("--cpu")? {
        Some(CpuName(None)) => platform.manifest_for(&name, isa, host.cpu),
        named => platform.manifest(&name, isa, named.and_then(|named| named.0)),
    };
    let mut manifest = manifest.map_err(failure)?;
    visit(flags.into_problems(), &mut |subject| {
        let choices = subject.choices(manifest.cpu())?;
        Ok(manifest.add(subject.reproducer, subject.problem, &choices)?)
    })?;
    Ok(manifest)
}

impl FromStr for CpuName {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<CpuName, UnknownName> {
        (text != "host").then(|| text.parse()).transpose().map(CpuName)
    }
}
