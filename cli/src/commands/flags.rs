//! A command's own flags, among benchdnn's arguments.

use std::fmt::Display;
use std::process::ExitCode;
use std::str::FromStr;

use crate::base::stop::malformed;
use crate::drivers::DRIVERS;
use crate::session::complain;
use crate::syntax::token::Token;

/// The arguments that have not been taken yet. An error has already been reported.
pub struct Flags(Vec<String>);

impl Flags {
    pub fn new(arguments: &[String]) -> Flags {
        Flags(arguments.into())
    }

    /// Takes every `--flag=VALUE` and `--flag VALUE`, and gives the last value.
    pub fn value<T: FromStr<Err: Display>>(&mut self, flag: &str) -> Result<Option<T>, ExitCode> {
        let mut value = None;
        while let Some(index) = self.0.iter().position(|argument| argument.split('=').next() == Some(flag)) {
            let attached = self.0.remove(index).split_once('=').map(|(_, text)| text.to_owned());
            let is_next = self.0.get(index).is_some_and(|next| !next.starts_with("--"));
            let text = attached.or_else(|| is_next.then(|| self.0.remove(index))).unwrap_or_default();
            let token = Token::argument(format!("{flag} {text}"));
            let text = &token.text[flag.len() + 1..];
            let parsed = text.parse().map_err(|error: T::Err| error.to_string());
            let parsed =
                parsed.and_then(|parsed| if text.is_empty() { Err("expected a value".into()) } else { Ok(parsed) });
            value = Some(parsed.map_err(|message| complain(&token, malformed(text, message)))?);
        }
        Ok(value)
    }

    /// Takes a flag that has no value, and says whether it was there.
    pub fn switch(&mut self, flag: &str) -> bool {
        self.0.extract_if(.., |argument| argument == flag).count() > 0
    }

    pub fn first_left(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    /// The rest. If it names no driver, that is told from the problems.
    pub fn into_problems(self) -> Vec<String> {
        let mut rest = self.0;
        if !rest.iter().any(|argument| DRIVERS.iter().any(|driver| argument.strip_prefix("--") == Some(driver.name))) {
            let is_product = rest.iter().any(|argument| argument.starts_with(|c: char| c.is_ascii_digit()));
            rest.insert(0, if is_product { "--matmul" } else { "--conv" }.into());
        }
        rest
    }
}
