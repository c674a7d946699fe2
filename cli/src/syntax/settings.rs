//! Options that hold a list of alternatives, and the combinations of those.

use crate::base::stop::{Result, Stop};

/// One option.
#[derive(Clone, Copy)]
pub struct Setting {
    name: &'static str,
    default: &'static str,
    /// Says whether a value is supported. Without it, only the default is.
    check: Option<fn(&str) -> Result<()>>,
}

impl Setting {
    pub const fn new(name: &'static str, default: &'static str, check: fn(&str) -> Result<()>) -> Self {
        Self { name, default, check: Some(check) }
    }

    /// An option of benchdnn's for which any other value than `default` skips the problem.
    pub const fn lacking(name: &'static str, default: &'static str) -> Self {
        Self { name, default, check: None }
    }

    fn is_default(&self, value: &str) -> bool {
        value.eq_ignore_ascii_case(self.default)
    }

    fn check(&self, value: &str) -> Result<()> {
        match self.check {
            _ if self.is_default(value) => Ok(()),
            Some(check) => check(value),
            None => Err(Stop::Skipped(format!("--{}={value} is not supported", self.name))),
        }
    }
}

/// The alternatives in force for each option of a table, the slowest-changing first.
pub struct Settings(Vec<(Setting, Vec<String>)>);

impl Settings {
    pub fn new(tables: &[&[Setting]]) -> Self {
        Self(tables.concat().into_iter().map(|setting| (setting, vec![setting.default.into()])).collect())
    }

    /// Replaces the alternatives of `name`. Returns false if there is no such option.
    pub fn set(&mut self, name: &str, list: &str) -> Result<bool> {
        let Some((setting, values)) = self.0.iter_mut().find(|(setting, _)| setting.name == name) else {
            return Ok(false);
        };
        values.clear();
        for value in list.split(',').map(|value| if value.is_empty() { setting.default } else { value }) {
            if let Err(fault @ Stop::Malformed(_)) = setting.check(value) {
                return Err(fault);
            }
            values.push(value.into());
        }
        Ok(true)
    }

    /// How many [`choices`](Self::choices) there are.
    pub fn combinations(&self) -> usize {
        self.0.iter().map(|(_, values)| values.len()).fold(1, usize::saturating_mul)
    }

    /// Every combination of the alternatives.
    pub fn choices(&self) -> impl Iterator<Item = Choice<'_>> {
        let advance = |picks: &Vec<usize>| {
            let moved = (0..picks.len()).rfind(|&i| picks[i] + 1 < self.0[i].1.len())?;
            let mut picks = picks.clone();
            picks[moved] += 1;
            picks[moved + 1..].fill(0);
            Some(picks)
        };
        std::iter::successors(Some(vec![0; self.0.len()]), advance).map(|picks| {
            Choice(self.0.iter().zip(picks).map(|((setting, values), pick)| (setting, &*values[pick])).collect())
        })
    }
}

/// One value for each option.
pub struct Choice<'a>(Vec<(&'a Setting, &'a str)>);

impl<'a> Choice<'a> {
    /// The value of `name`, which is empty if this driver has no such option.
    pub fn get(&self, name: &str) -> &'a str {
        self.0.iter().find(|(setting, _)| setting.name == name).map_or("", |&(_, value)| value)
    }

    /// Stops at the first value that is not supported.
    pub fn check(&self) -> Result<()> {
        self.0.iter().try_for_each(|(setting, value)| setting.check(value))
    }

    /// The options as they would be typed. Defaults appear only if `canonical`.
    pub fn arguments(&self, canonical: bool) -> impl Iterator<Item = String> {
        let shown = move |setting: &Setting, value: &str| {
            !setting.is_default(value) || (canonical && setting.check.is_some() && !value.is_empty())
        };
        let options = self.0.iter().filter(move |(setting, value)| shown(setting, value));
        options.map(|(setting, value)| format!("--{}={value}", setting.name))
    }
}
