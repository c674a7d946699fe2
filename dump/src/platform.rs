//! The platforms that a bundle can be linked on.

use std::fmt;
use std::str::FromStr;

use kernelsmith::bundle::Manifest;
use kernelsmith::cpu::{Core, Cpu, Isa, Target};
use target_lexicon::{BinaryFormat, Endianness, PointerWidth, Triple, Vendor};

use crate::Error;

/// A target triple for x86-64 or AArch64 with ELF, Mach-O or COFF objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Platform(pub(crate) Triple);

impl Platform {
    /// The platform that this program was built for, if bundles can be linked there.
    pub fn host() -> Result<Platform, Error> {
        target_lexicon::HOST.to_string().parse()
    }

    /// An empty bundle that is planned for a typical CPU with this `core`, or with a generic one. Without an `isa`,
    /// it has the core's preferred back end.
    pub fn manifest(&self, name: &str, isa: Option<Isa>, core: Option<Core>) -> Result<Manifest, Error> {
        let generic = match self.0.vendor {
            _ if self.is_x86() => Core::Generic,
            Vendor::Apple => Core::AppleM1,
            _ => Core::GenericArm,
        };
        self.manifest_for(name, isa, Cpu::model(core.unwrap_or(generic)))
    }

    /// Like [`manifest`](Self::manifest), for exactly this CPU and its caches.
    pub fn manifest_for(&self, name: &str, isa: Option<Isa>, cpu: Cpu) -> Result<Manifest, Error> {
        let target = Target::new(isa.unwrap_or(cpu.target.isa), Target::from(&self.0).abi);
        self.check(target)?;
        if is_x86(Cpu::model(cpu.core).target.isa) != self.is_x86() {
            return Err(self.refuse(format!("{} is a core of another architecture", cpu.core)));
        }
        Ok(Manifest::new(name, &self.to_string(), Cpu { target, ..cpu })?)
    }

    pub(crate) fn is_x86(&self) -> bool {
        is_x86(Target::from(&self.0).isa)
    }

    pub(crate) fn check(&self, Target { isa, abi, .. }: Target) -> Result<(), Error> {
        if !(if self.is_x86() { is_x86(isa) } else { matches!(isa, Isa::Neon | Isa::Sve { .. }) }) {
            return Err(Error::Isa { triple: self.to_string(), isa });
        }
        let is_own = abi == Target::from(&self.0).abi;
        if is_own { Ok(()) } else { Err(self.refuse(format!("its calling convention is not {abi:?}"))) }
    }

    pub(crate) fn refuse(&self, reason: impl ToString) -> Error {
        Error::Target { triple: self.to_string(), reason: reason.to_string() }
    }
}

pub(crate) fn is_x86(isa: Isa) -> bool {
    matches!(isa, Isa::Avx2 | Isa::Avx512)
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Platform, Error> {
        let refuse = |reason: String| Error::Target { triple: text.into(), reason };
        let triple = Triple::from_str(text).map_err(|cause| refuse(cause.to_string()))?;
        let has_words =
            (triple.pointer_width(), triple.endianness()) == (Ok(PointerWidth::U64), Ok(Endianness::Little));
        if !has_words || Target::from(&triple).isa == Isa::Interpreter {
            return Err(refuse("only 64-bit, little-endian x86-64 and AArch64 have back ends".into()));
        }
        match triple.binary_format {
            BinaryFormat::Elf | BinaryFormat::Macho | BinaryFormat::Coff => Ok(Platform(triple)),
            _ => Err(refuse("it names no system with ELF, Mach-O or COFF objects".into())),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
