//! Cutting ranges into tasks, and walking boxes of indices.

use std::ops::Range;

use crate::runtime::threads::share;

/// Where each worker's share of the units is cut into tasks, in 32nds. Long pieces first keep a worker on one
/// stream of memory, and short ones last let all workers finish together.
const PIECES: [usize; 8] = [0, 8, 16, 22, 26, 29, 31, 32];

/// Piece number `index` of `0..total` cut into pieces of `size`.
pub(crate) fn piece(index: usize, size: usize, total: usize) -> Range<usize> {
    index * size..total.min((index + 1) * size)
}

/// The number of tasks that `units` are split into, and the units of each.
pub(super) fn split(units: usize, workers: usize) -> (usize, impl Fn(usize) -> Range<usize> + Sync) {
    let pieces = PIECES.len() - 1;
    let is_coarse = units <= workers * pieces;
    let tasks = if workers == 1 { 1 } else { units.min(workers * pieces) };
    let range = move |task: usize| match (workers, is_coarse) {
        (1, _) => 0..units,
        (_, true) => task..task + 1,
        _ => {
            let share = share(units, workers, task % workers);
            let piece = task / workers;
            let cut = |piece: usize| share.start + (share.len() * PIECES[piece]).div_ceil(32);
            cut(piece)..cut(piece + 1)
        }
    };
    (tasks, range)
}

/// How far `index` is from the start of a tensor. It wraps, so that either may hold two's complements.
pub(crate) fn offset(index: &[usize], strides: &[usize]) -> usize {
    index.iter().zip(strides).map(|(index, stride)| index.wrapping_mul(*stride)).fold(0, usize::wrapping_add)
}

/// The position of element number `index` in a row-major box.
pub(crate) fn unravel<const N: usize>(mut index: usize, extents: [usize; N]) -> [usize; N] {
    let mut position = [0; N];
    for axis in (0..N).rev().filter(|&axis| extents[axis] > 1) {
        (position[axis], index) = (index % extents[axis], index / extents[axis]);
    }
    position
}

/// Visits every position in a box, in row-major order.
pub(crate) fn for_each_index<const N: usize>(ranges: [Range<usize>; N], mut visit: impl FnMut([usize; N])) {
    if ranges.iter().any(Range::is_empty) {
        return;
    }
    let mut index = ranges.each_ref().map(|range| range.start);
    loop {
        visit(index);
        let Some(axis) = (0..N).rfind(|&axis| index[axis] + 1 < ranges[axis].end) else { return };
        index[axis] += 1;
        (axis + 1..N).for_each(|inner| index[inner] = ranges[inner].start);
    }
}
