//! The kernel generators. Each is a descriptor that writes its kernel in the IR, once for every back end.
//!
//! Strides in descriptors count elements, and only a tensor's typed [`Address`] turns them into bytes.
//! A generator trusts its descriptor: planners validate.

pub mod contract;
pub mod energy;
mod lanes;
pub mod map;
pub mod margin;
mod nest;
pub mod reduce;
pub mod softmax;
pub mod transform;

use std::fmt::{Debug, Display};
use std::hash::Hash;

use kernelsmith_isa::Capabilities;

pub use self::nest::lanes_for;
use crate::ir::{Address, Builder, Count, Element, Function, Source};

/// The descriptor of one kernel. Equal descriptors give equal code, so a descriptor is a cache key.
///
/// `Display` gives the kernel's name, which is a C identifier.
pub trait Generator: Clone + Debug + Display + Eq + Hash + Send + Sync + 'static {
    /// Writes the kernel for a target with these capabilities.
    fn generate(&self, capabilities: Capabilities) -> Function;
}

/// The unit in which memory is prefetched.
pub const CACHE_LINE_BYTES: usize = 64;

/// The size of an entry in a table of offsets.
const ENTRY_BYTES: i64 = size_of::<u64>() as i64;

/// Starts one of the library's kernels, which all compute in f32 whatever their tensors hold.
fn builder(capabilities: Capabilities, lanes: usize) -> Builder {
    Builder::new(capabilities, Element::F32, lanes)
}

/// The pixel of `image` whose offset in bytes is the table's entry at `entry`.
fn look_up(b: &mut Builder, image: Address, entry: Address) -> Address {
    let pixel = b.load_word(entry);
    b.advance(pixel, image.base);
    Address { base: pixel, ..image }
}

/// One vector of a tensor whose stride along the lanes is zero or one.
fn read(b: &mut Builder, at: Address, lane_stride: usize, count: Count) -> Source {
    match (lane_stride, count) {
        (0, _) => Source::Broadcast(at),
        (_, Count::All) => Source::Memory(at),
        _ => b.load(at, count).into(),
    }
}
