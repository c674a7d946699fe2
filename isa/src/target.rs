//! Instruction sets, calling conventions, and what kernel generators may ask about them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use target_lexicon::{Architecture, CallingConvention, Triple};

use crate::{UnknownName, as_text};

/// The most f32 lanes that a vector has on any back end.
pub const MAX_LANES: usize = 16;

/// A back end: what a kernel is turned into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// The IR is interpreted. Runs anywhere, without executable memory.
    Interpreter,
    /// Cranelift's 128-bit vectors for the host. Needs the `cranelift` feature.
    Cranelift,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// x86-64 with AVX-512 F, VL, DQ and BW, and BMI2.
    Avx512,
    /// AArch64 Advanced SIMD.
    Neon,
    /// AArch64 SVE at one vector length.
    Sve {
        /// The vector length: 128, 256 or 512.
        bits: u16,
    },
}

/// A calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Abi {
    /// The platform's standard: System V on x86-64, AAPCS64 (leaving x18 alone) on AArch64.
    Standard,
    /// Microsoft's x64 convention.
    Win64,
}

/// All that decides a kernel's bytes, apart from the kernel's own descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Target {
    /// The back end.
    #[serde(with = "as_text")]
    pub isa: Isa,
    /// The calling convention.
    pub abi: Abi,
}

/// What a generator may know about a back end. Generators never ask for its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Capabilities {
    /// f32 lanes in the widest vector.
    pub lanes: usize,
    /// Lanes in the narrowest vector. Every power of two from here to `lanes` is available.
    pub min_lanes: usize,
    /// Vector registers that a kernel may use.
    pub vector_registers: usize,
    /// A multiply-add can take one lane of a register as a factor.
    pub lane_multiply: bool,
    /// A multiply-add can take one element of memory as a factor, without a register.
    pub broadcast_operand: bool,
    /// Loading or storing part of a vector takes one more vector register, for the mask.
    pub mask_in_vector: bool,
    /// Lanes move freely within each four of them, but crossing from one four to the next takes a slower instruction.
    pub shuffles_by_fours: bool,
    /// A minimum or maximum is NaN if either operand is.
    pub extremes_keep_nan: bool,
    /// A load may cover the gaps between a tensor's elements, which another thread may be writing. Machine code can
    /// drop those lanes, but in the interpreter it would be a data race.
    pub loads_gaps: bool,
}

impl Isa {
    /// What generators may use on this back end.
    pub fn capabilities(self) -> Capabilities {
        let plain = |lanes, min_lanes, vector_registers| Capabilities {
            lanes,
            min_lanes,
            vector_registers,
            lane_multiply: false,
            broadcast_operand: false,
            mask_in_vector: false,
            shuffles_by_fours: false,
            extremes_keep_nan: matches!(self, Isa::Neon | Isa::Sve { .. }),
            loads_gaps: true,
        };
        match self {
            Isa::Interpreter => {
                Capabilities { broadcast_operand: true, loads_gaps: false, ..plain(MAX_LANES, MAX_LANES, 32) }
            }
            Isa::Cranelift => plain(4, 4, 16),
            Isa::Avx2 => Capabilities { mask_in_vector: true, shuffles_by_fours: true, ..plain(8, 4, 16) },
            Isa::Avx512 => Capabilities { broadcast_operand: true, ..plain(16, 4, 32) },
            Isa::Neon => Capabilities { lane_multiply: true, ..plain(4, 4, 32) },
            // Any other length is planned for as a near one, and refused when code is generated.
            Isa::Sve { bits } => {
                let lanes = usize::from(bits / 32).next_power_of_two().clamp(4, MAX_LANES);
                plain(lanes, lanes, 32)
            }
        }
    }

    /// Orders back ends for caps. The two architectures share their levels.
    pub(crate) fn level(self) -> u8 {
        match self {
            Isa::Interpreter => 0,
            Isa::Cranelift => 1,
            Isa::Avx2 | Isa::Neon => 2,
            Isa::Avx512 | Isa::Sve { .. } => 3,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Isa::Sve { bits } => f.pad(&format!("sve{bits}")),
            _ => f.pad(&format!("{self:?}").to_ascii_lowercase()),
        }
    }
}

/// Reads what `Display` writes, in any case. A bare `sve` is 256 bits; as a cap, the length does not matter.
impl FromStr for Isa {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Isa, UnknownName> {
        let names = [
            ("avx2", Isa::Avx2),
            ("avx512", Isa::Avx512),
            ("neon", Isa::Neon),
            ("sve", Isa::Sve { bits: 256 }),
            ("sve128", Isa::Sve { bits: 128 }),
            ("sve256", Isa::Sve { bits: 256 }),
            ("sve512", Isa::Sve { bits: 512 }),
            ("cranelift", Isa::Cranelift),
            ("interpreter", Isa::Interpreter),
        ];
        crate::name::look_up("back end", text, names.into_iter())
    }
}

impl Target {
    /// This back end with this calling convention.
    pub const fn new(isa: Isa, abi: Abi) -> Target {
        Target { isa, abi }
    }
}

/// The triple's calling convention and its lowest native back end, or the interpreter if it has none.
impl From<&Triple> for Target {
    fn from(triple: &Triple) -> Target {
        let windows = triple.default_calling_convention() == Ok(CallingConvention::WindowsFastcall);
        let (isa, abi) = match triple.architecture {
            Architecture::X86_64 | Architecture::X86_64h if windows => (Isa::Avx2, Abi::Win64),
            Architecture::X86_64 | Architecture::X86_64h => (Isa::Avx2, Abi::Standard),
            Architecture::Aarch64(_) => (Isa::Neon, Abi::Standard),
            _ => (Isa::Interpreter, Abi::Standard),
        };
        Target { isa, abi }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn triples_give_their_convention() {
        for (triple, isa, abi) in [
            ("x86_64-unknown-linux-gnu", Isa::Avx2, Abi::Standard),
            ("x86_64-pc-windows-msvc", Isa::Avx2, Abi::Win64),
            ("aarch64-pc-windows-msvc", Isa::Neon, Abi::Standard),
            ("aarch64-apple-darwin", Isa::Neon, Abi::Standard),
            ("riscv64gc-unknown-linux-gnu", Isa::Interpreter, Abi::Standard),
        ] {
            assert_eq!(Target::from(&triple.parse::<Triple>().unwrap()), Target { isa, abi });
        }
    }
}
