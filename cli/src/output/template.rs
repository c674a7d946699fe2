//! `--perf-template`: the row that a timed problem prints.

use crate::base::stop::{Result, malformed};
use crate::drivers::{Case, Driver};
use crate::operation::Times;
use crate::run::Measurement;
use crate::syntax::value::keyword;

#[derive(Default)]
pub enum Template {
    #[default]
    Default,
    Csv,
    Custom(String),
}

/// All that a row can tell.
pub struct Row<'a> {
    pub case: &'a Case<'a>,
    pub index: usize,
    pub implementation: &'a str,
    pub measurement: &'a Measurement,
}

type Statistic = fn(&Times) -> f64;

#[derive(Clone, Copy)]
enum Field {
    Text(fn(&Row) -> String),
    Option(&'static str),
    Count(fn(&Row) -> f64),
    /// A count for each second.
    Rate(fn(&Row) -> f64),
    RunTime,
    CreationTime,
    Empty,
}

const OPERATIONS: fn(&Row) -> f64 = |row| row.measurement.flops;
const BYTES: fn(&Row) -> f64 = |row| row.measurement.bytes_read + row.measurement.bytes_written;

const FIELDS: &[(&str, Field)] = &[
    ("time", Field::RunTime),
    ("flops", Field::Rate(OPERATIONS)),
    ("ops", Field::Count(OPERATIONS)),
    ("bw", Field::Rate(BYTES)),
    ("ibytes", Field::Count(|row| row.measurement.bytes_read)),
    ("obytes", Field::Count(|row| row.measurement.bytes_written)),
    ("iobytes", Field::Count(BYTES)),
    ("ctime", Field::CreationTime),
    ("cptime", Field::CreationTime),
    // A plan is made in one step, so no time goes into a separate descriptor.
    ("cpdtime", Field::Count(|_| 0.0)),
    // Cycles are not counted, as in a default build of benchdnn.
    ("clocks", Field::Count(|_| 0.0)),
    ("freq", Field::Count(|_| 0.0)),
    ("engine", Field::Text(|_| "cpu".into())),
    ("impl", Field::Text(|row| row.implementation.into())),
    ("name", Field::Text(|row| row.case.problem.name().split_once('n').unwrap_or_default().1.into())),
    ("prb", Field::Text(|row| row.case.reproducer.clone())),
    ("desc", Field::Text(|row| row.case.descriptor.clone())),
    ("attr", Field::Text(attributes)),
    ("idx", Field::Text(|row| row.index.to_string())),
    ("driver", Field::Text(|row| row.case.driver.name.into())),
    ("dir", Field::Option("dir")),
    ("alg", Field::Option("alg")),
    ("sdt", Field::Option("dt")),
    ("dt", Field::Option("dt")),
    ("bia_dt", Field::Option("bia-dt")),
    ("stag", Field::Option("stag")),
    ("wtag", Field::Option("wtag")),
    ("dtag", Field::Option("dtag")),
    ("qtag", Field::Option("qtag")),
    ("ktag", Field::Option("ktag")),
    ("vtag", Field::Option("vtag")),
    ("mask", Field::Option("mask")),
    ("mb", Field::Option("mb")),
    ("ctx-init", Field::Option("ctx-init")),
    ("ctx-exe", Field::Option("ctx-exe")),
    // These belong to benchdnn's other drivers.
    ("activation", Field::Empty),
    ("axis", Field::Empty),
    ("cfg", Field::Empty),
    ("ddt", Field::Empty),
    ("direction", Field::Empty),
    ("flags", Field::Empty),
    ("group", Field::Empty),
    ("prop", Field::Empty),
    ("stat_tag", Field::Empty),
    ("tag", Field::Empty),
];

fn attributes(row: &Row) -> String {
    row.case.choice.arguments(false).filter(|argument| argument.starts_with("--attr-")).collect::<Vec<_>>().join(" ")
}

/// What stands between two percent signs.
struct Placeholder<'a> {
    statistic: Option<(&'static str, Statistic)>,
    /// The text after the statistic.
    label: &'a str,
    divisor: f64,
    field: Field,
}

impl<'a> Placeholder<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let statistic: Option<(_, Statistic)> = match text.chars().next() {
            Some('-') => Some(("min_", |times| times.least)),
            Some('0') => Some(("avg_", |times| times.mean)),
            Some('+') => Some(("max_", |times| times.most)),
            _ => None,
        };
        let label = &text[usize::from(statistic.is_some())..];
        let mut units = [('K', 1e3), ('M', 1e6), ('G', 1e9)].into_iter();
        let scaled = units.find_map(|(unit, divisor)| Some((label.strip_prefix(unit)?, divisor)));
        let (name, divisor) = scaled.unwrap_or((label, 1.0));
        Ok(Self { statistic, label, divisor, field: keyword(name, FIELDS)? })
    }

    fn heading(&self) -> String {
        format!("{}{}", self.statistic.map_or("", |(prefix, _)| prefix), self.label)
    }

    fn fill(&self, row: &Row) -> String {
        let pick = |times, default| self.statistic.map_or(default, |(_, statistic)| statistic(times));
        let Measurement { run, creation, .. } = row.measurement;
        let value = match self.field {
            Field::Empty => return String::new(),
            Field::Text(text) => return text(row),
            Field::Option(name) => return row.case.choice.get(name).into(),
            Field::Count(count) => count(row),
            Field::Rate(count) => count(row) / pick(run, run.least) * 1e3,
            Field::RunTime => pick(run, run.least),
            Field::CreationTime => pick(creation, creation.most),
        };
        significant(value / self.divisor)
    }
}

impl Template {
    pub fn parse(text: &str) -> Result<Self> {
        match text {
            "" | "def" => Ok(Self::Default),
            "csv" => Ok(Self::Csv),
            _ if text.matches('%').count() % 2 == 1 => {
                Err(malformed(&text[text.rfind('%').unwrap_or(0)..], "this field has no closing %"))
            }
            _ => expand(text, |_| String::new()).map(|_| Self::Custom(text.into())),
        }
    }

    fn text(&self, driver: &Driver) -> String {
        let problem = match self {
            Self::Default => "%prb%",
            Self::Csv => driver.csv_fields,
            Self::Custom(text) => return text.clone(),
        };
        format!("perf,%engine%,%impl%,%name%,{problem},%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%")
    }

    /// The two lines that come before the first row.
    pub fn header(&self, driver: &Driver) -> Result<String> {
        let text = self.text(driver);
        Ok(format!("Template entries: {text}\n{}", expand(&text, |placeholder| placeholder.heading())?))
    }

    pub fn row(&self, row: &Row) -> Result<String> {
        let cell = if matches!(self, Self::Csv) { csv_cell } else { std::convert::identity };
        expand(&self.text(row.case.driver), |placeholder| cell(placeholder.fill(row)))
    }
}

fn expand(template: &str, fill: impl Fn(&Placeholder) -> String) -> Result<String> {
    let piece = |(i, text): (usize, &str)| Ok(if i % 2 == 0 { text.into() } else { fill(&Placeholder::parse(text)?) });
    template.split('%').enumerate().map(piece).collect()
}

/// Keeps a problem's name from splitting its cell or being run as a formula.
fn csv_cell(text: String) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@']) && !text.starts_with("--attr-");
    let text = if is_formula { format!("'{text}") } else { text };
    if text.contains([',', '"', '\r', '\n']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

/// At least five significant digits, without an exponent.
pub fn significant(value: f64) -> String {
    let decimals = if value.is_normal() { 4.0 - value.log10().floor() } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_five_digits() {
        assert_eq!([0.0, 4.123456e-6, 1.5, 1234567.0].map(significant), ["0", "0.0000041235", "1.5000", "1234567"]);
    }
}
