//! From benchdnn's tensors, which have two axes or more, to the library's: one batch axis, the heads, and the last two.

use crate::base::stop::{Result, Stop};
use crate::syntax::layout::Tag;

pub fn four_axes(shape: &[usize]) -> [usize; 4] {
    let padded = [&[1], shape].concat();
    let (batch, &[heads, rows, columns]) = padded.split_last_chunk().expect("a tensor has two axes or more");
    [batch.iter().copied().fold(1, usize::saturating_mul), heads, rows, columns]
}

/// The strides of the four axes under `tag`, or `None` if the choice is the library's.
pub fn four_strides(tag: &str, shape: &[usize]) -> Result<Option<[usize; 4]>> {
    let Some(tag) = Tag::parse(tag)? else { return Ok(None) };
    let missing = 4_usize.saturating_sub(shape.len());
    let extents = [&vec![1; missing], shape].concat();
    let strides = [vec![0; missing], tag.strides(shape)?].concat();
    let (batch, &[heads, rows, columns]) = strides.split_last_chunk().expect("there are four axes or more");

    // The stride of an axis of one element says nothing.
    let long_axes: Vec<usize> = (0..batch.len()).filter(|&axis| extents[axis] > 1).collect();
    let are_nested = |&[outer, inner]: &[usize; 2]| batch[outer] == batch[inner].saturating_mul(extents[inner]);
    if !long_axes.array_windows().all(are_nested) {
        return Err(Stop::Skipped("the batch axes of attention must be neighbours in memory, and in order".into()));
    }
    let innermost = long_axes.last().copied().unwrap_or(0);
    Ok(Some([batch[innermost], heads, rows, columns]))
}
