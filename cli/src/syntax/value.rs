//! Numbers, keywords and data types.

use crate::base::stop::{Result, Stop, all, malformed};

/// Far past any real size, and small enough that the product of two cannot overflow an `i128`.
const MAX_SIZE: u64 = 1 << 48;

const OTHER_TYPES: &str = "f64 bf16 f16 f8_e5m2 f8_e4m3 f4_e2m1 f4_e3m0 e8m0 nf4 boolean \
    s64 u64 s32 u32 s16 u16 s8 u8 s4 u4 s3 u3 s2 u2 u1 undef data_type_undef";

pub fn size(text: &str) -> Result<usize> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(malformed(text, "expected a whole number, without a sign"));
    }
    let size = text.parse().ok().filter(|&size| size as u64 <= MAX_SIZE);
    size.ok_or_else(|| malformed(text, "this number is too large: the limit is 2^48"))
}

/// A whole number, of which a negative one counts as zero.
pub fn count(text: &str) -> Result<usize> {
    text.strip_prefix('-').map_or_else(|| size(text), |digits| size(digits).map(|_| 0))
}

/// Sizes separated by `x`.
pub fn sizes(text: &str) -> Result<Vec<usize>> {
    text.split('x').map(size).collect()
}

/// A number, perhaps with C's suffix `f`.
pub fn float(text: &str) -> Result<f32> {
    let number = text.parse().ok().or_else(|| text.strip_suffix(['f', 'F'])?.parse().ok());
    number.filter(|value: &f32| !value.is_nan()).ok_or_else(|| malformed(text, "expected a number"))
}

pub fn boolean(text: &str) -> Result<bool> {
    keyword(text, &[("true", true), ("false", false), ("1", true), ("0", false)])
}

/// The meaning of the word in `table` that `text` spells, in either case.
pub fn keyword<T: Copy>(text: &str, table: &[(&str, T)]) -> Result<T> {
    let entry = table.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    entry.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let words: Vec<_> = table.iter().map(|&(word, _)| word).collect();
        malformed(text, format!("expected one of {}", words.join(", ")))
    })
}

/// Whether `text` is among the space-separated `words`, in either case.
fn is_among(text: &str, words: &str) -> bool {
    words.split(' ').any(|word| word.eq_ignore_ascii_case(text))
}

/// What follows `prefix`, in either case, or else all of `text`.
pub fn without_prefix<'a>(text: &'a str, prefix: &str) -> &'a str {
    let parts = text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix));
    parts.map_or(text, |(_, rest)| rest)
}

/// Accepts f32.
pub fn data_type(text: &str) -> Result<()> {
    let name = without_prefix(text, "dnnl_");
    if name.eq_ignore_ascii_case("f32") {
        Ok(())
    } else if is_among(name, OTHER_TYPES) {
        Err(Stop::Skipped(format!("data type {text} is not supported, only f32")))
    } else {
        Err(malformed(text, "unknown data type; expected f32, bf16, f16, s8 or the like"))
    }
}

/// Accepts f32 for all tensors at once, or for each of the three.
pub fn data_types(text: &str) -> Result<()> {
    match all(text.split(':').map(data_type)) {
        Err(fault @ Stop::Malformed(_)) => Err(fault),
        _ if !matches!(text.split(':').count(), 1 | 3) => Err(malformed(text, "expected one type, or SRC:WEI:DST")),
        types => types.map(drop),
    }
}

/// Accepts f32 or no type, and says whether there is one.
pub fn optional_type(text: &str) -> Result<bool> {
    if is_among(text, "undef dnnl_data_type_undef") { Ok(false) } else { data_type(text).map(|()| true) }
}
