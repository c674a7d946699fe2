//! Reading a file that a user names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark. It may be a pipe or a device that never ends.
pub fn read(path: &Path, most_bytes: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(most_bytes as u64 + 1).read_to_end(&mut bytes)? > most_bytes {
        return Err(io::Error::other(format!("it is larger than {} MiB", most_bytes >> 20)));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
