//! The cores that planners know, and how much each does in a cycle.

use std::str::FromStr;

use strum::{Display, IntoStaticStr, VariantArray};

use crate::UnknownName;

/// A microarchitecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Core {
    /// AMD Zen 2 and Zen 3: two 256-bit multiply-add pipes.
    Zen3,
    /// AMD Zen 4: the same pipes, with AVX-512.
    Zen4,
    /// AMD Zen 5: two 512-bit multiply-add pipes.
    Zen5,
    /// Intel Core: two 256-bit multiply-add pipes.
    IntelClient,
    /// Intel Xeon Scalable: two 512-bit multiply-add pipes.
    IntelServer,
    /// Any other core that is not AArch64.
    Generic,
    /// The performance core of Apple's M1.
    AppleM1,
    /// The performance core of Apple's M2.
    AppleM2,
    /// The performance core of Apple's M3.
    AppleM3,
    /// The performance core of Apple's M4.
    AppleM4,
    /// Arm Neoverse N1: Ampere Altra, Graviton 2.
    NeoverseN1,
    /// Arm Neoverse V1: Graviton 3.
    NeoverseV1,
    /// Arm Neoverse V2: Graviton 4, Grace.
    NeoverseV2,
    /// AmpereOne.
    AmpereOne,
    /// Any other AArch64 core.
    GenericArm,
    /// Apple silicon that does not say which it is, as in a virtual machine.
    AppleGuest,
    /// The AmpereOne that compilers call `ampere1b`.
    AmpereOneB,
    /// The AmpereOne that compilers call `ampere1c`.
    AmpereOneC,
    /// Arm's largest client cores: Cortex-X1 to X925, C1-Premium and C1-Ultra.
    CortexX,
    /// Qualcomm Oryon: Snapdragon X.
    Oryon,
}

/// What one core does in one cycle, unless a figure names another unit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pipeline {
    /// Vector multiply-add instructions, if they are narrow enough.
    pub multiply_adds: f32,
    /// f32 lanes over all of those instructions.
    pub multiply_add_lanes: f32,
    /// Cycles until a multiply-add's result can be added to again.
    pub multiply_add_latency: f32,
    /// Permutations of the lanes of the widest vector.
    pub permutes: f32,
    /// Loads into vector registers, if they are narrow enough.
    pub loads: f32,
    /// f32 lanes over all of those loads.
    pub load_lanes: f32,
    /// f32 lanes stored.
    pub store_lanes: f32,
    /// Bytes streamed from the second-level cache.
    pub l2_bytes: f32,
    /// Bytes streamed from the last-level cache.
    pub last_level_bytes: f32,
    /// Bytes streamed from memory.
    pub memory_bytes: f32,
    /// Bytes from memory when a loop reads several streams side by side, a vector from each in turn.
    pub interleaved_memory_bytes: f32,
    /// Prefetch instructions speed up a loop that reads the last-level cache, until it reads more than this many bytes
    /// for each vector multiply-add. Beyond that, the hardware's prefetchers do as well alone.
    pub last_level_prefetch_bytes: usize,
    /// The same for a loop that reads memory.
    pub memory_prefetch_bytes: usize,
    /// Cycles in which the multiply-add pipes idle between one register tile of eight short sums and the next.
    pub small_tile_gap_cycles: f32,
}

const ZEN4: Pipeline = Pipeline {
    multiply_adds: 2.0,
    multiply_add_lanes: 16.0,
    multiply_add_latency: 4.0,
    permutes: 1.0,
    loads: 2.0,
    load_lanes: 16.0,
    store_lanes: 8.0,
    l2_bytes: 32.0,
    last_level_bytes: 24.0,
    memory_bytes: 5.5,
    interleaved_memory_bytes: 4.23,
    last_level_prefetch_bytes: 128,
    memory_prefetch_bytes: 128,
    small_tile_gap_cycles: 12.0,
};

/// Two 512-bit pipes.
const WIDE_X86: Pipeline = Pipeline {
    multiply_add_lanes: 32.0,
    load_lanes: 32.0,
    store_lanes: 16.0,
    last_level_bytes: 10.0,
    memory_bytes: 5.0,
    interleaved_memory_bytes: 3.85,
    ..ZEN4
};

/// Two 128-bit pipes.
const NARROW_ARM: Pipeline = Pipeline {
    multiply_adds: 2.0,
    multiply_add_lanes: 8.0,
    multiply_add_latency: 4.0,
    permutes: 2.0,
    loads: 2.0,
    load_lanes: 8.0,
    store_lanes: 4.0,
    l2_bytes: 20.0,
    last_level_bytes: 10.0,
    memory_bytes: 5.0,
    interleaved_memory_bytes: 3.85,
    last_level_prefetch_bytes: 128,
    memory_prefetch_bytes: 128,
    small_tile_gap_cycles: 12.0,
};

const AMPERE: Pipeline = Pipeline { last_level_bytes: 7.0, ..NARROW_ARM };

/// Four 128-bit pipes.
const WIDE_ARM: Pipeline = Pipeline {
    multiply_adds: 4.0,
    multiply_add_lanes: 16.0,
    permutes: 4.0,
    loads: 3.0,
    load_lanes: 12.0,
    store_lanes: 8.0,
    l2_bytes: 32.0,
    last_level_bytes: 12.0,
    memory_bytes: 8.0,
    interleaved_memory_bytes: 6.15,
    ..NARROW_ARM
};

/// Arm's own cores take the addend late, so a sum waits for only half of a multiply-add's four cycles.
const FORWARDED_LATENCY: f32 = 2.0;

impl Core {
    /// Every core.
    pub const ALL: &[Core] = Core::VARIANTS;

    /// The figures that cost models use. Issue rates follow the pipes; the rest are estimates, or fitted on Zen.
    pub fn pipeline(self) -> Pipeline {
        match self {
            Core::Zen3 => Pipeline {
                permutes: 0.5,
                interleaved_memory_bytes: 6.88,
                last_level_prefetch_bytes: 0,
                memory_prefetch_bytes: 12,
                small_tile_gap_cycles: 2.0,
                ..ZEN4
            },
            Core::Zen4 => ZEN4,
            Core::Zen5 => Pipeline {
                l2_bytes: 48.0,
                last_level_bytes: 24.0,
                memory_bytes: 9.0,
                interleaved_memory_bytes: 6.92,
                ..WIDE_X86
            },
            Core::IntelClient => {
                Pipeline { last_level_bytes: 14.0, memory_bytes: 6.0, interleaved_memory_bytes: 4.62, ..ZEN4 }
            }
            Core::IntelServer => {
                Pipeline { last_level_bytes: 8.0, memory_bytes: 4.0, interleaved_memory_bytes: 3.08, ..WIDE_X86 }
            }
            Core::Generic => WIDE_X86,
            // The cluster's second level is also the last that the planner counts on.
            Core::AppleM1 | Core::AppleM2 | Core::AppleM3 | Core::AppleM4 | Core::AppleGuest => Pipeline {
                l2_bytes: 26.0,
                last_level_bytes: 26.0,
                memory_bytes: 17.0,
                interleaved_memory_bytes: 13.1,
                ..WIDE_ARM
            },
            Core::Oryon => Pipeline { loads: 4.0, load_lanes: 16.0, ..Core::AppleM1.pipeline() },
            Core::NeoverseV1 | Core::NeoverseV2 | Core::CortexX => {
                Pipeline { multiply_add_latency: FORWARDED_LATENCY, ..WIDE_ARM }
            }
            Core::NeoverseN1 => Pipeline { multiply_add_latency: FORWARDED_LATENCY, ..NARROW_ARM },
            Core::AmpereOne => Pipeline { multiply_add_latency: 5.0, ..AMPERE },
            Core::AmpereOneB => AMPERE,
            Core::AmpereOneC => Pipeline {
                multiply_add_latency: FORWARDED_LATENCY,
                loads: 3.0,
                load_lanes: 12.0,
                store_lanes: 8.0,
                ..AMPERE
            },
            Core::GenericArm => NARROW_ARM,
        }
    }

    /// The broader name that a tuning file may have this core's entries under.
    pub fn broader(self) -> Option<Core> {
        match self {
            Core::AmpereOneB => Some(Core::AmpereOne),
            Core::AppleGuest | Core::AmpereOneC | Core::CortexX | Core::Oryon => Some(Core::GenericArm),
            _ => None,
        }
    }
}

impl FromStr for Core {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Core, UnknownName> {
        crate::name::look_up("core", text, Core::ALL.iter().map(|&core| (core.into(), core)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Apple's figures are Dougall Johnson's measurements, and the others are from LLVM's scheduling models.
    #[test]
    fn arm_cores_have_their_published_rates() {
        for (core, multiply_adds, latency, permutes, loads) in [
            (Core::NeoverseN1, 2.0, 2.0, 2.0, 2.0),
            (Core::NeoverseV1, 4.0, 2.0, 4.0, 3.0),
            (Core::NeoverseV2, 4.0, 2.0, 4.0, 3.0),
            (Core::CortexX, 4.0, 2.0, 4.0, 3.0),
            (Core::AmpereOne, 2.0, 5.0, 2.0, 2.0),
            (Core::AmpereOneB, 2.0, 4.0, 2.0, 2.0),
            (Core::AmpereOneC, 2.0, 2.0, 2.0, 3.0),
            (Core::Oryon, 4.0, 4.0, 4.0, 4.0),
            (Core::AppleM1, 4.0, 4.0, 4.0, 3.0),
        ] {
            let pipeline = core.pipeline();
            let modelled = (pipeline.multiply_adds, pipeline.multiply_add_latency, pipeline.permutes, pipeline.loads);
            assert_eq!(modelled, (multiply_adds, latency, permutes, loads), "{core}");
        }
    }
}
