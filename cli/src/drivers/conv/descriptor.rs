//! Convolution descriptors, such as `mb1ic64ih56oc64kh3ph1`.

use std::collections::HashMap;
use std::fmt::Write;

use crate::base::stop::{Result, malformed};
use crate::syntax::value;

const AXES: [char; 3] = ['d', 'h', 'w'];

/// One spatial axis. The stride and the padding of a transposed convolution are on its output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    /// 1 is dense: the descriptor's value plus one.
    pub dilation: usize,
    pub before: isize,
    pub after: isize,
}

#[derive(Debug, PartialEq)]
pub struct Descriptor {
    pub transposed: bool,
    /// `None` if the weights have no group axis.
    pub groups: Option<usize>,
    pub batch: usize,
    pub in_channels: usize,
    pub out_channels: usize,
    pub axes: Vec<Axis>,
    pub name: String,
}

/// The values of a descriptor's keys.
struct Keys<'a> {
    text: &'a str,
    values: HashMap<&'a str, usize>,
}

impl Descriptor {
    pub fn parse(text: &str, transposed: bool) -> Result<Self> {
        let (sizes, name) = text.split_at(text.find('n').unwrap_or(text.len()));
        let keys = Keys::parse(if sizes.is_empty() { text } else { sizes })?;
        let (in_channels, out_channels) = (keys.required("ic")?, keys.required("oc")?);
        let letters = match AXES.map(|axis| keys.uses(axis)) {
            [false, false, true] => "w",
            [false, true, false] => "hh",
            [false, true, true] => "hw",
            [true, false, false] => "ddd",
            [true, true, true] => "dhw",
            [false, false, false] => {
                return Err(malformed(sizes, "no image size: expected iw, ih or id, as in ih8kh3"));
            }
            _ => return Err(malformed(sizes, "a depth goes with both a height and a width, or with neither")),
        };
        let axes = letters.chars().map(|axis| keys.axis(axis, transposed)).collect::<Result<_>>()?;
        let batch = keys.get("mb").unwrap_or(2);
        Ok(Self { transposed, groups: keys.get("g"), batch, in_channels, out_channels, axes, name: name.into() })
    }

    /// The extents that `field` picks, after `leading`.
    pub fn shape(&self, leading: &[usize], field: fn(&Axis) -> usize) -> Vec<usize> {
        leading.iter().copied().chain(self.axes.iter().map(field)).collect()
    }

    pub fn print(&self, canonical: bool) -> String {
        let is_cubic = self.axes.iter().all(|axis| *axis == self.axes[0]);
        let shown = if is_cubic && !canonical { &self.axes[..1] } else { &self.axes };
        let group = |key: char, default: Option<isize>, field: fn(&Axis) -> isize| {
            let mut text = String::new();
            if canonical || shown.iter().any(|axis| Some(field(axis)) != default) {
                // Negative padding cannot be written, but is derived again from the output's extent.
                for (axis, letter) in
                    shown.iter().zip(&AXES[3 - self.axes.len()..]).filter(|(axis, _)| field(axis) >= 0)
                {
                    let _ = write!(text, "{key}{letter}{}", field(axis));
                }
            }
            text
        };
        [
            self.groups.map(|groups| format!("g{groups}")).unwrap_or_default(),
            if canonical || self.batch != 2 { format!("mb{}", self.batch) } else { String::new() },
            format!("ic{}", self.in_channels),
            group('i', None, |axis| axis.input as isize),
            format!("oc{}", self.out_channels),
            group('o', None, |axis| axis.output as isize),
            group('k', None, |axis| axis.kernel as isize),
            group('s', Some(1), |axis| axis.stride as isize),
            group('p', None, |axis| axis.before),
            group('d', Some(0), |axis| axis.dilation as isize - 1),
        ]
        .concat()
    }
}

impl<'a> Keys<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let (mut values, mut rest) = (HashMap::new(), text);
        while !rest.is_empty() {
            let (key, tail) = rest.split_at(rest.find(|c: char| c.is_ascii_digit() || c == '-').unwrap_or(rest.len()));
            let digits = tail.trim_start_matches('-').trim_start_matches(|c: char| c.is_ascii_digit());
            let (number, tail) = tail.split_at(tail.len() - digits.len());
            let is_spatial =
                |key: &str| key.len() == 2 && key.starts_with(['i', 'o', 'k', 's', 'p', 'd']) && key.ends_with(AXES);
            if !matches!(key, "g" | "mb" | "ic" | "oc") && !is_spatial(key) {
                let known = "g, mb, ic, oc, or one of i, o, k, s, p, d followed by d, h or w";
                return Err(malformed(key, format!("expected a key and a number; the keys are {known}")));
            }
            let value = value::size(number)?;
            if value == 0 && matches!(key, "g" | "ic" | "oc" | "sd" | "sh" | "sw") {
                return Err(malformed(&rest[..key.len() + number.len()], format!("{key} must not be zero")));
            }
            values.insert(key, value);
            rest = tail.strip_prefix('_').unwrap_or(tail);
        }
        Ok(Self { text, values })
    }

    fn get(&self, key: &str) -> Option<usize> {
        self.values.get(key).copied()
    }

    fn required(&self, key: &str) -> Result<usize> {
        self.get(key)
            .filter(|&value| value > 0)
            .ok_or_else(|| malformed(self.text, format!("{key} is missing or zero")))
    }

    fn uses(&self, axis: char) -> bool {
        let differs = |key, default| self.get(&format!("{key}{axis}")).is_some_and(|value| value != default);
        "iokpd".chars().any(|key| differs(key, 0)) || differs('s', 1)
    }

    fn axis(&self, axis: char, transposed: bool) -> Result<Axis> {
        let get = |key: char| self.get(&format!("{key}{axis}"));
        let (input, kernel) = (self.required(&format!("i{axis}"))?, self.required(&format!("k{axis}"))?);
        let (stride, dilation) = (get('s').unwrap_or(1), get('d').unwrap_or(0) + 1);
        let (i, s, reach) = (input as i128, stride as i128, (kernel as i128 - 1) * dilation as i128 + 1);
        let padding = get('p').map(|padding| padding as i128);
        let both_paddings = |o: i128| if transposed { (i - 1) * s + reach - o } else { (o - 1) * s + reach - i };
        let (output, before) = match get('o').filter(|&output| output > 0).map(|output| output as i128) {
            Some(output) => (output, padding.unwrap_or(both_paddings(output) / 2)),
            None if transposed => (both_paddings(0) - 2 * padding.unwrap_or(0), padding.unwrap_or(0)),
            None => ((i + 2 * padding.unwrap_or(0) - reach) / s + 1, padding.unwrap_or(0)),
        };
        if output <= 0 && transposed {
            return Err(malformed(self.text, format!("p{axis} crops all {} outputs", both_paddings(0))));
        }
        if output <= 0 {
            let padded = i + 2 * before;
            let message = format!("k{axis} spans {reach} elements, but the padded image has only {padded}");
            return Err(malformed(self.text, message));
        }
        let narrow = |value| isize::try_from(value).map_err(|_| malformed(self.text, "the sizes overflow"));
        let after = narrow(both_paddings(output) - before)?;
        Ok(Axis { input, output: narrow(output)? as usize, kernel, stride, dilation, before: narrow(before)?, after })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn derived(text: &str, transposed: bool) -> (usize, isize, isize) {
        let axis = Descriptor::parse(&format!("ic1oc1{text}"), transposed).unwrap().axes[0];
        (axis.output, axis.before, axis.after)
    }

    #[test]
    fn derives_outputs_and_padding() {
        for (text, expected) in [
            ("iw8kw3", (6, 0, 0)),
            ("iw8kw3pw1sw2", (4, 1, 0)),
            ("iw8ow8kw3dw1", (8, 2, 2)),
            ("iw32ow16kw1sw2pw0", (16, 0, -1)),
            ("iw9ow3kw3", (3, -2, -2)),
            ("iw2kw3sw2", (1, 0, 1)),
        ] {
            assert_eq!(derived(text, false), expected, "{text}");
        }
    }

    #[test]
    fn derives_them_when_transposed() {
        for (text, expected) in [
            ("iw6kw3", (8, 0, 0)),
            ("iw4kw3pw1sw2", (7, 1, 1)),
            ("iw4ow8kw3pw1sw2", (8, 1, 0)),
            ("iw8ow8kw3dw1", (8, 2, 2)),
            ("iw16ow32kw1sw2pw0", (32, 0, -1)),
        ] {
            assert_eq!(derived(text, true), expected, "{text}");
        }
    }

    #[test]
    fn the_printed_form_reads_back() {
        for (text, printed) in [
            ("mb2_ic3oc4_ih8kh3_iw8kw3", "ic3ih8oc4oh6kh3ph0"),
            ("g1mb1ic3oc4ih8iw8kh3kw3ph1sw2", "g1mb1ic3ih8iw8oc4oh8ow3kh3kw3sh1sw2ph1pw0"),
            ("ic3oc4id5kd2dd1", "ic3id5oc4od3kd2pd0dd1"),
            ("ic1oc1iw9ow3kw3", "ic1iw9oc1ow3kw3"),
        ] {
            let descriptor = Descriptor::parse(text, false).unwrap();
            assert_eq!(descriptor.print(false), printed);
            for canonical in [false, true] {
                assert_eq!(Descriptor::parse(&descriptor.print(canonical), false).unwrap(), descriptor);
            }
        }
    }
}
