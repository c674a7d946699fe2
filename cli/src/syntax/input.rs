//! The stream of tokens: the arguments, with batch files spliced in.

use std::path::PathBuf;

use super::batch_file::BatchFile;
use super::token::Token;
use crate::base::limits::{MAX_BATCH_FILE_BYTES, MAX_INCLUDED_BYTES, MAX_INCLUSIONS, MAX_NESTING};
use crate::base::stop::{Result, malformed};
use crate::base::text_file;

pub struct Input {
    arguments: std::vec::IntoIter<Token>,
    /// The batch files being read, each with its canonical name, the innermost last.
    open: Vec<(PathBuf, BatchFile)>,
    /// The directories of the files named so far, the latest last.
    directories: Vec<PathBuf>,
    inclusions: usize,
    included_bytes: usize,
}

impl Input {
    pub fn new(arguments: Vec<String>) -> Self {
        let tokens: Vec<_> = arguments.into_iter().map(Token::argument).collect();
        Self {
            arguments: tokens.into_iter(),
            open: Vec::new(),
            directories: Vec::new(),
            inclusions: 0,
            included_bytes: 0,
        }
    }

    /// Makes the tokens of the file `name` the next ones.
    pub fn splice(&mut self, name: &str, driver: &str) -> Result<()> {
        let path = self.locate(name, driver);
        let text = text_file::read(&path, MAX_BATCH_FILE_BYTES);
        let text = text.map_err(|error| malformed(name, format!("cannot read this batch file: {error}")))?;
        // A pipe has no canonical name.
        let identity = path.canonicalize().unwrap_or_else(|_| path.clone());
        if let Some(first) = self.open.iter().position(|(open, _)| *open == identity) {
            let cycle = self.open[first..].iter().map(|(open, _)| open).chain([&identity]);
            let cycle: Vec<_> = cycle.map(|path| path.display().to_string()).collect();
            return Err(malformed(name, format!("batch files include each other: {}", cycle.join(" -> "))));
        }
        self.charge(text.len()).map_err(|excess| malformed(name, excess))?;
        if let Some(directory) = path.parent() {
            self.directories.retain(|known| known != directory);
            self.directories.push(directory.into());
        }
        self.open.push((identity, BatchFile::new(path, &text)));
        Ok(())
    }

    /// Counts one more file against the limits.
    fn charge(&mut self, bytes: usize) -> Result<(), String> {
        self.inclusions += 1;
        self.included_bytes += bytes;
        if self.open.len() == MAX_NESTING {
            Err(format!("batch files nest more than {MAX_NESTING} deep"))
        } else if self.inclusions > MAX_INCLUSIONS {
            Err(format!("batch files are included more than {MAX_INCLUSIONS} times in all"))
        } else if self.included_bytes > MAX_INCLUDED_BYTES {
            Err(format!("batch files expand to more than {} MiB in all", MAX_INCLUDED_BYTES >> 20))
        } else {
            Ok(())
        }
    }

    fn locate(&self, name: &str, driver: &str) -> PathBuf {
        let program = std::env::current_exe().unwrap_or_default();
        let installed = program.ancestors().skip(1).take(2).map(|directory| directory.join("inputs").join(driver));
        // Drivers' directories have files of the same names, and a file may include one from another's.
        let own = self.open.last().and_then(|(_, file)| file.path.parent()).map(PathBuf::from);
        let earlier = self.directories.iter().rev().cloned();
        let directories = [PathBuf::new()].into_iter().chain(own).chain(earlier).chain(installed);
        directories.map(|directory| directory.join(name)).find(|path| path.exists()).unwrap_or_else(|| name.into())
    }
}

impl Iterator for Input {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        while let Some((_, tokens)) = self.open.last_mut() {
            if let Some(token) = tokens.next() {
                return Some(token);
            }
            self.open.pop();
        }
        self.arguments.next()
    }
}
