//! Bundles and the two file formats, from dumping to running.

mod every_name;
mod files;
mod forged;
#[cfg(target_os = "linux")]
mod linked;
mod objects;
mod problems;
mod replacing;
mod tuned;
