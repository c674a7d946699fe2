//! Memory layouts: tags such as `acdb`, and `--strides`.

use super::settings::{Choice, Setting};
use super::value;
use crate::base::stop::{Result, Stop, malformed};

pub const SETTINGS: &[Setting] = &[
    Setting::new("stag", "any", check_tag),
    Setting::new("wtag", "any", check_tag),
    Setting::new("dtag", "any", check_tag),
    Setting::new("strides", "", |text| stride_lists(text).map(drop)),
];

/// The tags that name their axes, each in logical order. Any permutation of one is a tag too.
const NAMED_AXES: &str = "nc ncw nchw ncdhw oi oiw oihw oidhw goiw goihw goidhw tn tnc ldnc ldio ldgo ldigo";

/// A plain layout: logical axes, outermost first. `None` stands for all the axes that are not listed.
#[derive(Clone)]
pub struct Tag {
    text: String,
    axes: Vec<Option<usize>>,
}

impl Tag {
    /// `any` gives `None`.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        if text == "any" || text == "undef" {
            return Ok(None);
        }
        let is_blocked = text.contains(char::is_uppercase) && text.contains(|c: char| c.is_ascii_digit());
        if is_blocked && text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Stop::Skipped(format!("blocked layout {text} is not supported")));
        }
        let listed = text.replacen('x', "", 1);
        let permutes = |names: &&str| names.len() == listed.len() && names.chars().all(|name| listed.contains(name));
        let names = "abcdefghijkl".get(..listed.len()).into_iter().chain(NAMED_AXES.split(' ')).find(permutes);
        let names = names.ok_or_else(|| {
            malformed(text, "expected `any`, or each axis once, outermost first, as in abcd, acdb, axb or nhwc")
        })?;
        Ok(Some(Self { text: text.into(), axes: text.chars().map(|letter| names.find(letter)).collect() }))
    }

    /// The strides of a dense tensor in this layout.
    pub fn strides(&self, shape: &[usize]) -> Result<Vec<usize>> {
        let (rank, listed) = (shape.len(), self.axes.iter().flatten().count());
        if listed != rank && !self.axes.contains(&None) {
            return Err(Stop::Invalid(format!("tag {} has {listed} axes, but its tensor has {rank}", self.text)));
        }
        let order = self.axes.iter().flat_map(|axis| axis.map_or(listed..rank, |axis| axis..axis + 1));
        let (mut strides, mut stride) = (vec![0; rank], 1_usize);
        for axis in order.rev().filter(|&axis| axis < rank) {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1));
        }
        Ok(strides)
    }
}

pub fn check_tag(text: &str) -> Result<()> {
    Tag::parse(text).map(drop)
}

fn stride_lists(text: &str) -> Result<[Option<Vec<usize>>; 3]> {
    let list = |part: &str| (!part.is_empty()).then(|| value::sizes(part)).transpose();
    match text.split(':').collect::<Vec<_>>()[..] {
        [""] => Ok([None, None, None]),
        [source, weights, destination] => Ok([list(source)?, list(weights)?, list(destination)?]),
        _ => Err(malformed(text, "expected SRC:WEI:DST with both colons, as in 8x1::")),
    }
}

/// The strides of the source, weights and destination, or `None` where the choice is the library's.
pub fn strides(choice: &Choice, shapes: [&[usize]; 3]) -> Result<[Option<Vec<usize>>; 3]> {
    let mut lists = stride_lists(choice.get("strides"))?;
    for ((strides, shape), option) in lists.iter_mut().zip(shapes).zip(["stag", "wtag", "dtag"]) {
        let Some(tag) = Tag::parse(choice.get(option))? else { continue };
        if strides.replace(tag.strides(shape)?).is_some() {
            return Err(Stop::Invalid(format!("a tensor has both --{option} and --strides")));
        }
    }
    Ok(lists)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_give_dense_strides() {
        let strides = |tag, shape: &[usize]| Tag::parse(tag).unwrap().unwrap().strides(shape).unwrap();
        for tag in ["acdb", "axb", "nhwc", "ohwi"] {
            assert_eq!(strides(tag, &[2, 3, 5, 7]), [105, 1, 21, 3], "{tag}");
        }
        for tag in ["cdba", "xba", "hwio"] {
            assert_eq!(strides(tag, &[2, 3, 5, 7]), [1, 2, 42, 6], "{tag}");
        }
        assert_eq!(strides("abx", &[2, 3]), [3, 1]);
        assert_eq!(strides("xcab", &[2, 3, 5, 7]), [3, 1, 6, 30]);
    }
}
