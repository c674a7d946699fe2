//! What both kinds of file have: JSON with a format, a version and a checksum.

use std::fs::File;
use std::hash::Hasher;
use std::io::Read;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::json;
use crate::problem::{Error, Result};
use crate::runtime::heap::check_headroom;

const MAX_BYTES: usize = 64 << 20;
/// Bytes of memory that one byte of a file takes while it is read.
const EXPANSION: usize = 16;
/// Values nested deeper than this are written on one line.
const SPREAD_LEVELS: usize = 3;

pub(super) struct FileFormat {
    pub kind: &'static str,
    /// The version that is written, and the newest that is read.
    pub version: u64,
}

/// 64-bit FNV-1a in hexadecimal. It shows accidents, and is no defence against forgery.
pub(super) fn digest(bytes: &[u8]) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    format!("{:016x}", hasher.finish())
}

impl FileFormat {
    pub fn load(&self, path: &Path) -> Result<String> {
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_string(&mut text));
        read.map(|_| text).map_err(|error| self.refuse(format!("cannot be read: {error}")))
    }

    pub fn write(&self, contents: &impl Serialize) -> String {
        let mut contents = json::write(contents);
        let checksum = checksum(&mut contents);
        let (name, version) = (self.name(), self.version);
        let header = format!("  \"format\": \"{name}\",\n  \"version\": {version},\n  \"checksum\": \"{checksum}\",");
        format!("{{\n{header}{}\n", &spread(&contents, 0)[1..])
    }

    pub fn read<T: DeserializeOwned>(&self, text: &str) -> Result<T> {
        if text.len() > MAX_BYTES {
            return Err(self.refuse(format!("is larger than {} MiB", MAX_BYTES >> 20)));
        }
        check_headroom("reading a file", EXPANSION * text.len())?;
        let mut contents: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            self.refuse(format!("is {}: {error}", if error.is_eof() { "truncated" } else { "not valid JSON" }))
        })?;
        let mut take = |name| contents.as_object_mut().and_then(|object| object.remove(name)).unwrap_or_default();
        let [name, version, stated] = ["format", "version", "checksum"].map(&mut take);
        Err(self.refuse(match version.as_u64() {
            _ if name != self.name() => format!("has the format {name}, not {:?}", self.name()),
            Some(version) if version > self.version => {
                format!("is of version {version}, from a newer release; this one reads up to {}", self.version)
            }
            None | Some(0) => format!("has no valid version, but {version}"),
            _ if stated != checksum(&mut contents) => "was edited or damaged: its checksum does not match".into(),
            _ => return json::read(&contents).map_err(|cause| self.refuse(format!("cannot be understood: {cause}"))),
        }))
    }

    fn name(&self) -> String {
        format!("kernelsmith {}", self.kind)
    }

    fn refuse(&self, reason: String) -> Error {
        Error::File { kind: self.kind, reason }
    }
}

/// Covers the values alone, so that line endings, spacing and the order of fields may change.
fn checksum(contents: &mut Value) -> String {
    contents.sort_all_objects();
    digest(contents.to_string().as_bytes())
}

fn spread(value: &Value, level: usize) -> String {
    let (brackets, lines): (_, Vec<String>) = match value {
        Value::Object(fields) if level < SPREAD_LEVELS => (
            ['{', '}'],
            fields.iter().map(|(name, field)| format!("\"{name}\": {}", spread(field, level + 1))).collect(),
        ),
        Value::Array(items) if level < SPREAD_LEVELS && !items.is_empty() => {
            (['[', ']'], items.iter().map(|item| spread(item, level + 1)).collect())
        }
        _ => return value.to_string(),
    };
    let indent = "  ".repeat(level);
    format!("{}\n  {indent}{}\n{indent}{}", brackets[0], lines.join(&format!(",\n  {indent}")), brackets[1])
}
