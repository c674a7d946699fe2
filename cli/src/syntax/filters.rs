//! `--match`, `--impl` and `--skip-impl`, which leave problems out.

use regex_lite::Regex;

use crate::base::stop::{Result, Stop, malformed};

#[derive(Default)]
pub struct Filters {
    pattern: Pattern,
    required: Vec<String>,
    avoided: Vec<String>,
}

#[derive(Default)]
enum Pattern {
    #[default]
    Any,
    Regex(Regex),
    /// It is valid, but cannot be matched here.
    WithBackReference,
}

impl Filters {
    /// Takes a POSIX basic regular expression, in which `+?|(){}` are operators only after a backslash.
    pub fn set_pattern(&mut self, text: &str) -> Result<()> {
        let (mut extended, mut characters) = (String::new(), text.chars());
        while let Some(first) = characters.next() {
            let escaped = if first == '\\' { characters.next() } else { None };
            if matches!(escaped, Some('1'..='9')) {
                self.pattern = Pattern::WithBackReference;
                return Ok(());
            }
            let character = escaped.unwrap_or(first);
            let is_leading_star = character == '*' && extended.is_empty();
            if is_leading_star || escaped.is_some() != "+?|(){}".contains(character) {
                extended.push('\\');
            }
            extended.push(character);
        }
        let refuse = |error| malformed(text, format!("not a basic regular expression: {error}"));
        self.pattern = Pattern::Regex(Regex::new(&extended).map_err(refuse)?);
        Ok(())
    }

    pub fn require(&mut self, list: &str) {
        self.required = names(list);
    }

    pub fn avoid(&mut self, list: &str) {
        self.avoided = names(list);
    }

    pub fn excludes(&self, reproducer: &str) -> bool {
        matches!(&self.pattern, Pattern::Regex(regex) if !regex.is_match(reproducer))
    }

    /// Skips a problem if there is no telling whether the pattern excludes it.
    pub fn check(&self) -> Result<()> {
        match self.pattern {
            Pattern::WithBackReference => Err(Stop::Skipped("back-references in --match are not supported".into())),
            _ => Ok(()),
        }
    }

    pub fn admit(&self, implementation: &str) -> bool {
        let any_in = |names: &[String]| names.iter().any(|name| implementation.contains(name));
        (self.required.is_empty() || any_in(&self.required)) && !any_in(&self.avoided)
    }
}

/// Batch files have no quoting, so quotes that were meant for a shell arrive here.
fn names(list: &str) -> Vec<String> {
    list.split(',').map(|name| name.replace(['"', '\''], "")).filter(|name| !name.is_empty()).collect()
}
