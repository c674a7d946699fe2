//! One argument, or one word of a batch file.

use crate::base::stop::Fault;

pub struct Token {
    pub text: String,
    /// `file:line`, if it came from a batch file.
    pub origin: Option<String>,
}

impl Token {
    pub fn argument(text: String) -> Self {
        Self { text, origin: None }
    }

    /// The message, then this token with the offending piece underlined.
    pub fn point_at(&self, fault: &Fault) -> String {
        let span = fault.span_in(&self.text);
        let printable = |text: &str| text.replace(char::is_control, "\u{fffd}");
        let (indent, width) = (self.text[..span.start].chars().count(), self.text[span].chars().count());
        let origin = self.origin.as_ref().map(|origin| format!("{origin}: ")).unwrap_or_default();
        let underline = " ".repeat(indent) + &"^".repeat(width.max(1));
        format!("{origin}{}\n  {}\n  {underline}", printable(&fault.message), printable(&self.text))
    }
}
