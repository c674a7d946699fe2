//! Takes a planner through its decisions, one named value at a time.
//!
//! A planner is one pass. At each decision it works out what the cost model likes best, given the decisions so far,
//! and asks the chooser. The default chooser agrees at once, and alternatives are listed only when somebody wants one.
//!
//! Programs trust their choice, so no given value reaches one: it only selects among those that the planner offers.

use std::fmt::Display;

use super::{Choices, Decision};
use crate::plan::cost::even_block;
use crate::problem::{Error, Result};

/// How many runners-up of each decision are worth timing.
const RUNNERS_UP: usize = 6;
/// Only the first parts of a plan get alternatives, since each alternative repeats all the parts before it.
const VARIED_PARTS: usize = 16;

/// Follows the choices that were given, and records all that are made.
#[derive(Debug, Default)]
pub(crate) struct Chooser {
    given: Choices,
    /// A given choice that the planner does not offer is an error. Otherwise the planner's own stands in for it.
    is_strict: bool,
    made: Choices,
    /// Each repeats the choices up to one decision, and makes that differently.
    alternatives: Option<Vec<Choices>>,
    is_listening: bool,
}

/// The name of a decision, and how it spells the value that a candidate has.
pub(crate) type Label<T> = (&'static str, fn(&T) -> String);

/// One number for each axis, written as in `1x7x4`.
#[derive(derive_more::Display)]
#[display("{}x{}x{}", _0[0], _0[1], _0[2])]
pub(crate) struct Extents(pub [usize; 3]);

impl Chooser {
    /// For choices that a user insists on.
    pub fn forced(given: &Choices) -> Chooser {
        Chooser { is_strict: true, ..Chooser::advised(given) }
    }

    /// For choices from a file, which another release may have written.
    pub fn advised(given: &Choices) -> Chooser {
        Chooser { given: given.clone(), is_listening: true, ..Chooser::default() }
    }

    pub fn with_alternatives(self) -> Chooser {
        Chooser { alternatives: Some(Vec::new()), ..self }
    }

    /// Starts the next part of the plan.
    pub fn begin(&mut self) {
        self.made.parts.extend(self.is_listening.then(Vec::new));
    }

    /// One candidate, which the `labels` single out one after the other. Where a value is not given, it is that of the
    /// first candidate left: `best`, and then `others` in their order.
    pub fn pick<T, Others: IntoIterator<Item = T>>(
        &mut self,
        labels: &[Label<T>],
        best: T,
        others: impl FnOnce() -> Others,
    ) -> Result<T> {
        if !self.is_listening {
            return Ok(best);
        }
        let is_overruled = |(name, spell): &Label<T>| self.given_text(name).is_some_and(|text| text != spell(&best));
        let others = (self.alternatives.is_some() || labels.iter().any(is_overruled)).then(others);
        let mut candidates: Vec<T> = [best].into_iter().chain(others.into_iter().flatten()).collect();
        for (name, spell) in labels {
            let values: Vec<String> = candidates.iter().map(spell).collect();
            let mut offered: Vec<&str> = Vec::new();
            for value in &values {
                if !offered.contains(&value.as_str()) {
                    offered.push(value);
                }
            }
            let expected = || format!("one of {}", offered.join(", "));
            let given = self.given(name, |text| offered.iter().find(|&&value| value == text), expected)?;
            let chosen = given.unwrap_or(&offered[0]);
            self.record(name, chosen, offered.iter().take(RUNNERS_UP + 1));
            let mut values = values.iter();
            candidates.retain(|_| values.next().is_some_and(|value| value == chosen));
        }
        Ok(candidates.swap_remove(0))
    }

    /// The given one of `candidates`, or else the first.
    pub fn one_of<V: Display>(&mut self, name: &'static str, candidates: impl IntoIterator<Item = V>) -> Result<V> {
        let mut candidates = candidates.into_iter();
        let best = candidates.next().ok_or_else(|| self.dead_end(name))?;
        self.pick(&[(name, V::to_string)], best, || candidates)
    }

    /// The size of a block: `whole`, or a smaller multiple of `step`. Unless one is given, it is near `own`.
    pub fn block(&mut self, name: &'static str, own: usize, step: usize, whole: usize) -> Result<usize> {
        let fits = |&size: &usize| size == whole || ((1..whole).contains(&size) && size.is_multiple_of(step));
        let near = |size: usize| even_block(whole, size, step).min(whole);
        let own = if fits(&own) { own } else { near(own) };
        if !self.is_listening {
            return Ok(own);
        }
        let expected = || format!("{whole}, or a smaller multiple of {step}");
        let given = self.given(name, |text| text.parse().ok().filter(fits), expected)?;
        let size = given.unwrap_or(own);
        let mut others = [size / 4, size / 2, size * 2, size * 4].map(near).to_vec();
        others.dedup();
        self.record(name, &size, others.iter());
        Ok(size)
    }

    /// Fails if a forced choice was never asked for.
    pub fn finish(self) -> Result<Decision> {
        for (index, part) in self.given.parts.iter().enumerate().filter(|_| self.is_strict) {
            if let Some((name, value)) = part.iter().find(|(name, _)| self.made.get(index, name).is_none()) {
                let names: Vec<&str> = self.made.parts.get(index).into_iter().flatten().map(|made| &*made.0).collect();
                let others = if names.is_empty() { String::new() } else { format!(", only {}", names.join(", ")) };
                let reason = format!("the plan has no such choice{others}");
                return Err(Error::Choice { given: format!("{name}={value}"), reason });
            }
        }
        Ok(Decision { choices: self.made, alternatives: self.alternatives.unwrap_or_default() })
    }

    /// The error for a decision that has no value to offer after those that were given.
    pub fn dead_end(&self, name: &str) -> Error {
        Error::Choice { given: self.made.to_string(), reason: format!("no value of `{name}` goes with it") }
    }

    fn given_text(&self, name: &str) -> Option<&str> {
        self.given.get(self.made.parts.len() - 1, name)
    }

    fn given<V>(
        &self,
        name: &str,
        read: impl FnOnce(&str) -> Option<V>,
        expected: impl FnOnce() -> String,
    ) -> Result<Option<V>> {
        let Some(text) = self.given_text(name) else { return Ok(None) };
        match read(text) {
            None if self.is_strict => {
                let after = if self.made.is_empty() { String::new() } else { format!("after {}, ", self.made) };
                let reason = format!("{after}expected {}", expected());
                Err(Error::Choice { given: format!("{name}={text}"), reason })
            }
            value => Ok(value),
        }
    }

    fn record<'a, V: PartialEq + Display>(&mut self, name: &str, chosen: &'a V, others: impl Iterator<Item = &'a V>) {
        let extended = |mut choices: Choices, value: &V| {
            choices.parts.last_mut().expect("a part has begun").push((name.into(), value.to_string()));
            choices
        };
        if let Some(alternatives) = self.alternatives.as_mut().filter(|_| self.made.parts.len() <= VARIED_PARTS) {
            alternatives
                .extend(others.filter(|&other| other != chosen).map(|other| extended(self.made.clone(), other)));
        }
        self.made = extended(std::mem::take(&mut self.made), chosen);
    }
}
