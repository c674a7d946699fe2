//! One module for each kind of problem.
//!
//! A driver reads a descriptor and turns it into an [`Operation`](crate::operation::Operation).

mod attributes;
mod conv;
mod matmul;
mod post_ops;
mod sdpa;

use crate::base::stop::{Result, malformed};
use crate::run::{Job, Outcome};
use crate::syntax::settings::{Choice, Setting};

pub const DRIVERS: &[Driver] = &[conv::DRIVER, conv::TRANSPOSED_DRIVER, matmul::DRIVER, sdpa::DRIVER];

pub struct Driver {
    /// The driver is chosen by `--name`.
    pub name: &'static str,
    /// Its options, the slowest-changing first.
    pub settings: &'static [&'static [Setting]],
    /// The fields that stand for the problem in the `csv` template.
    pub csv_fields: &'static str,
    pub parse: fn(&str, &Choice) -> Result<Box<dyn Problem>>,
}

/// A parsed descriptor.
pub trait Problem {
    /// Its printed form, without the name. Defaults appear only if `canonical`.
    fn descriptor(&self, canonical: bool) -> String;

    /// The name, with its leading `n` or `_n`.
    fn name(&self) -> &str;

    /// Applies the options and hands the operation to `job`.
    fn execute(&self, choice: &Choice, job: &Job) -> Result<Outcome>;
}

/// One problem with one choice of options.
pub struct Case<'a> {
    pub driver: &'a Driver,
    pub problem: &'a dyn Problem,
    pub choice: &'a Choice<'a>,
    pub descriptor: String,
    /// The arguments that run this case alone.
    pub reproducer: String,
}

/// The shapes of a descriptor such as `2x3:3x4_nname`, and its name with `_n` in front.
fn split_name(text: &str) -> Result<(&str, String)> {
    let (tensors, name) = text.split_at(text.find(['_', 'n']).unwrap_or(text.len()));
    match name.strip_prefix('_').unwrap_or(name) {
        "" => Ok((tensors, String::new())),
        label if label.starts_with('n') => Ok((tensors, format!("_{label}"))),
        _ => Err(malformed(name, "a name starts with n or _n")),
    }
}

/// A shape as it is typed.
fn joined(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}
