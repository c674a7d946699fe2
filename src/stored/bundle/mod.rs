//! Kernels that were generated ahead of time: describing them, generating them, and running on them once linked.

mod image;
mod link;
mod manifest;

// For `kernelsmith-dump`, which turns an image into an object file.
#[doc(hidden)]
pub use self::image::{BundleImage, BundleKernel, BundleProblem};
pub use self::link::register_bundle;
pub use self::manifest::Manifest;

/// The first bytes of a bundle's symbol. The address of the code, the manifest's length and the manifest follow.
const MAGIC: [u8; 8] = *b"ksbundl1";

/// What the symbol of a linked bundle starts with.
#[repr(C)]
struct Header {
    magic: [u8; 8],
    code: *const u8,
    manifest_bytes: usize,
}
