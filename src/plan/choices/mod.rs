//! A planner's choices as data, which tuning files, bundles and users all hand back to it in the same way.

mod chooser;
mod tile;

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

pub(crate) use self::chooser::{Chooser, Extents, Label};
use crate::problem::{Error, Result};

/// Some or all of what a planner decides, written as in `algorithm=winograd tile=1x4x4 rows=6`.
///
/// The planner makes the choices that are left out, and checks the others against the problem, the back end and the
/// accuracy budget. Where a plan has several parts, such as the phases of a transposed convolution, `/` separates them.
///
/// ```
/// use kernelsmith::{Context, Gemm};
///
/// let context = Context::default().with_choices("order=plain product=outer rows=2".parse()?);
/// assert!(Gemm::new(8, 4, 8).plan_in(&context)?.explain(1)?.to_string().contains("2 rows x"));
/// assert!(Gemm::new(1, 4, 8).plan_in(&context).is_err());
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Choices {
    /// Each part's names and values, in the order decided.
    parts: Vec<Vec<(String, String)>>,
}

/// All that a planner chose for one problem.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decision {
    /// The choices. Forcing them gives the same plan again.
    pub choices: Choices,
    /// What else is worth timing. Each keeps the choices before one decision, changes that, and leaves the rest open.
    pub alternatives: Vec<Choices>,
}

impl Choices {
    /// Whether everything is left to the planner.
    pub fn is_empty(&self) -> bool {
        self.parts.iter().all(Vec::is_empty)
    }

    fn get(&self, part: usize, name: &str) -> Option<&str> {
        self.parts.get(part)?.iter().find(|(known, _)| known == name).map(|(_, value)| &**value)
    }
}

impl fmt::Display for Choices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = |part: &Vec<_>| part.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>();
        f.write_str(&self.parts.iter().map(|part| words(part).join(" ")).collect::<Vec<_>>().join(" / "))
    }
}

/// Reads what `Display` writes. Commas separate choices as spaces do.
impl FromStr for Choices {
    type Err = Error;

    fn from_str(text: &str) -> Result<Choices> {
        let part = |text: &str| {
            let mut part = Vec::new();
            let mut names = HashSet::new();
            for word in text.split(',').flat_map(str::split_whitespace) {
                let refuse = |reason: &str| Error::Choice { given: word.into(), reason: reason.into() };
                let (name, value) = word.split_once('=').ok_or_else(|| refuse("expected NAME=VALUE"))?;
                if !names.insert(name) {
                    return Err(refuse("that choice is made twice"));
                }
                part.push((name.into(), value.into()));
            }
            Ok(part)
        };
        let parts = text.split('/').filter(|_| !text.trim().is_empty());
        Ok(Choices { parts: parts.map(part).collect::<Result<_>>()? })
    }
}
