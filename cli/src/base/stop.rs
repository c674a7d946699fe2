//! Why a command line or a problem goes no further.

use std::fmt::Display;
use std::ops::Range;
use std::process::ExitCode;

pub type Result<T, E = Stop> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Stop {
    /// The text cannot be read, which ends the program.
    Malformed(Fault),
    /// The request is valid, but asks for something that kernelsmith lacks.
    Skipped(String),
    /// Each part is well-formed, but together they describe no problem.
    Invalid(String),
    /// A valid problem went wrong.
    Failed(String),
}

/// A complaint about a piece of an argument.
#[derive(Debug)]
pub struct Fault {
    pub message: String,
    pub exit_status: u8,
    /// Where the piece lies in memory, so that parsers can pass slices around without tracking offsets.
    addresses: Range<usize>,
}

impl Fault {
    pub fn new(piece: &str, message: impl Into<String>) -> Self {
        let start = piece.as_ptr().addr();
        Self { message: message.into(), exit_status: 1, addresses: start..start + piece.len() }
    }

    /// The bytes of `text` that are at fault: all of them if the piece was cut from something else.
    pub fn span_in(&self, text: &str) -> Range<usize> {
        let start = self.addresses.start.checked_sub(text.as_ptr().addr());
        let span = start.map(|start| start..start + self.addresses.len());
        span.filter(|span| text.get(span.clone()).is_some()).unwrap_or(0..text.len())
    }
}

pub fn malformed(piece: &str, message: impl Into<String>) -> Stop {
    Stop::Malformed(Fault::new(piece, message))
}

/// An option that does not exist or does not apply, for which benchdnn has its own exit status.
pub fn bad_option(piece: &str, message: impl Into<String>) -> Stop {
    Stop::Malformed(Fault { exit_status: 2, ..Fault::new(piece, message) })
}

/// Reports an error that belongs to no one argument.
pub fn failure(error: impl Display) -> ExitCode {
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

/// Collects `results`. Malformed text counts for more than a skip that comes before it.
pub fn all<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut results: Vec<_> = results.collect();
    results.sort_by_key(|result| !matches!(result, Err(Stop::Malformed(_))));
    results.into_iter().collect()
}

impl From<kernelsmith::Error> for Stop {
    fn from(error: kernelsmith::Error) -> Self {
        use kernelsmith::Error::*;
        match error {
            NoWinograd { .. } | TooLarge { .. } => Stop::Skipped(error.to_string()),
            Zero { .. } | Rank { .. } | KernelTooLarge { .. } | Groups { .. } | Broadcast { .. } => {
                Stop::Invalid(error.to_string())
            }
            Invalid { .. } | Choice { .. } => Stop::Invalid(error.to_string()),
            _ => Stop::Failed(error.to_string()),
        }
    }
}
