//! The description of a CPU that planners work from.

use serde::{Deserialize, Serialize};

use crate::{Abi, Core, Isa, Target, as_text};

/// A CPU to plan for, which need not be the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cpu {
    /// The code that it runs.
    pub target: Target,
    /// Its microarchitecture.
    #[serde(with = "as_text")]
    pub core: Core,
    /// Its data caches.
    pub caches: Caches,
}

/// Data cache sizes in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caches {
    /// One core's first level.
    pub l1: usize,
    /// One core's second level, or its share of a cluster's.
    pub l2: usize,
    /// The whole of the last level that a core reaches.
    pub last_level: usize,
}

impl Caches {
    /// Caches of these sizes.
    pub const fn new(l1: usize, l2: usize, last_level: usize) -> Caches {
        Caches { l1, l2, last_level }
    }
}

impl Cpu {
    /// A typical CPU with this core, on its preferred back end. Works on any host.
    pub fn model(core: Core) -> Cpu {
        let (isa, l1_kib, l2_kib, last_level_mib) = match core {
            Core::Zen3 => (Isa::Avx2, 32, 512, 32),
            Core::Zen4 => (Isa::Avx512, 32, 1024, 32),
            Core::Zen5 => (Isa::Avx512, 48, 1024, 32),
            Core::IntelClient => (Isa::Avx2, 48, 1280, 24),
            Core::IntelServer => (Isa::Avx512, 48, 2048, 60),
            Core::Generic => (Isa::Avx2, 32, 256, 8),
            Core::AppleM1 | Core::AppleGuest => (Isa::Neon, 128, 3072, 12),
            Core::AppleM2 | Core::AppleM3 | Core::AppleM4 => (Isa::Neon, 128, 4096, 16),
            Core::NeoverseN1 | Core::NeoverseV1 => (Isa::Neon, 64, 1024, 32),
            Core::NeoverseV2 => (Isa::Neon, 64, 2048, 36),
            Core::AmpereOne | Core::AmpereOneB | Core::AmpereOneC => (Isa::Neon, 64, 2048, 64),
            Core::CortexX => (Isa::Neon, 64, 1024, 8),
            Core::Oryon => (Isa::Neon, 96, 3072, 12),
            Core::GenericArm => (Isa::Neon, 32, 256, 4),
        };
        let caches = Caches { l1: l1_kib << 10, l2: l2_kib << 10, last_level: last_level_mib << 20 };
        Cpu { target: Target { isa, abi: Abi::Standard }, core, caches }
    }

    /// The bytes in one way of the first-level cache, a power of two. Addresses this far apart share a set.
    ///
    /// It follows from the core, since firmware on Arm often does not describe the ways.
    pub fn l1_way_bytes(&self) -> usize {
        use Core::*;
        match self.core {
            // The set is found within a page, so a larger cache has more ways.
            Zen3 | Zen4 | Zen5 | IntelClient | IntelServer | Generic => 4 << 10,
            AppleM1 | AppleM2 | AppleM3 | AppleM4 | AppleGuest | Oryon => 16 << 10,
            // These have four ways at any size.
            NeoverseN1 | NeoverseV1 | NeoverseV2 | CortexX | AmpereOne | AmpereOneB | AmpereOneC | GenericArm => {
                (self.caches.l1 / 4).next_power_of_two()
            }
        }
    }

    /// This CPU on a back end no higher than `max`.
    ///
    /// From the lowest: the interpreter, Cranelift, AVX2 or NEON, AVX-512 or SVE.
    #[must_use]
    pub fn capped(self, max: Isa) -> Cpu {
        match (self.target.isa, max) {
            (isa, _) if isa.level() <= max.level() => self,
            (_, Isa::Interpreter | Isa::Cranelift) => self.with_isa(max),
            (Isa::Avx512, _) => self.with_isa(Isa::Avx2),
            _ => self.with_isa(Isa::Neon),
        }
    }

    /// This CPU's core and caches with another back end, whether or not it has it.
    #[must_use]
    pub fn with_isa(self, isa: Isa) -> Cpu {
        Cpu { target: Target { isa, ..self.target }, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_only_lowers_and_keeps_the_architecture() {
        let sve = Isa::Sve { bits: 256 };
        for (isa, max, expected) in [
            (Isa::Avx512, Isa::Avx2, Isa::Avx2),
            (Isa::Avx512, Isa::Neon, Isa::Avx2),
            (Isa::Avx2, Isa::Avx512, Isa::Avx2),
            (sve, Isa::Avx2, Isa::Neon),
            (sve, Isa::Sve { bits: 128 }, sve),
            (Isa::Neon, Isa::Cranelift, Isa::Cranelift),
            (Isa::Interpreter, Isa::Cranelift, Isa::Interpreter),
        ] {
            assert_eq!(Cpu::model(Core::Generic).with_isa(isa).capped(max).target.isa, expected);
        }
    }
}
