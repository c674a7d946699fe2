//! Moves between lanes: folds, blends, and vectors whose elements lie a stride apart in memory.
//!
//! The gaps between such elements may be read, and nothing outside them is.

use std::ops::Range;

use super::nest::Span;
use crate::ir::{Address, BinaryOp, Builder, Count, Source, Vreg};

/// One contiguous access: it starts `start` elements in, and holds the elements of `lanes`.
struct Window {
    start: usize,
    count: Count,
    lanes: Range<usize>,
}

fn windows(b: &Builder, stride: usize, elements: usize) -> Vec<Window> {
    let width = b.lanes();
    if stride >= width || !b.capabilities().loads_gaps {
        let single =
            |lane: usize| Window { start: lane.wrapping_mul(stride), count: Count::Fixed(1), lanes: lane..lane + 1 };
        return (0..elements).map(single).collect();
    }
    let reach = (elements - 1) * stride + 1;
    let mut windows = Vec::new();
    let mut lane = 0;
    while lane < elements {
        // The last one steps back, since a whole vector is cheaper than a part.
        let start = (lane * stride).min(reach.saturating_sub(width));
        let end = (start + width).div_ceil(stride).min(elements);
        windows.push(Window { start, count: b.count(reach), lanes: lane..end });
        lane = end;
    }
    windows
}

/// Has `add` update each of `totals` with the lanes that lie each power of two in `distances` away.
pub fn fold(b: &mut Builder, totals: &[Vreg], distances: Range<usize>, add: impl Fn(&mut Builder, Vreg, Vreg)) {
    for distance in distances.filter(|distance| distance.is_power_of_two()) {
        for &total in totals {
            let partner = b.permute(total, |lane| lane ^ distance);
            add(b, total, partner);
        }
    }
}

/// The vector whose lane `i` is the sum of the lanes of `vectors[i]`.
pub fn sum_lanes(b: &mut Builder, vectors: &[Vreg]) -> Vreg {
    if !(b.capabilities().shuffles_by_fours && b.lanes() == 8) {
        return sum_spans(b, vectors, b.lanes());
    }
    // Each half is summed apart, so that only the last step crosses between them.
    let halves: Vec<Vreg> = vectors.chunks(4).map(|four| sum_spans(b, four, 4)).collect();
    let (first, second) = (halves[0], halves[halves.len() - 1]);
    let kept = if first == second { first } else { blend(b, |lane| lane >= 4, second, first) };
    let crossed = b.shuffle(first, second, |lane| lane + 4);
    b.binary(BinaryOp::Add, kept, crossed)
}

/// Like [`sum_lanes`], for each `span` of lanes as if it were a vector of its own.
fn sum_spans(b: &mut Builder, vectors: &[Vreg], span: usize) -> Vreg {
    let (period, lanes) = (vectors.len().next_power_of_two(), b.lanes());
    let zip = |b: &mut Builder, even: Vreg, odd: Vreg| {
        if span == lanes {
            return b.zip(even, odd);
        }
        let source = |lane: usize| lane / span * span + lane % span / 2 + lane % 2 * lanes;
        (b.shuffle(even, odd, source), b.shuffle(even, odd, |lane| source(lane) + span / 2))
    };
    let mut vectors = vectors.to_vec();
    for half in (0..period.ilog2()).rev().map(|level| 1 << level) {
        let fold = |i: usize| {
            let (low, high) = zip(b, vectors[i], *vectors.get(i + half).unwrap_or(&vectors[i]));
            b.binary(BinaryOp::Add, low, high)
        };
        vectors = (0..half).map(fold).collect();
    }
    (period.ilog2()..span.ilog2()).fold(vectors[0], |sums, level| {
        let swapped = b.permute(sums, |lane| lane ^ (1 << level));
        b.binary(BinaryOp::Add, sums, swapped)
    })
}

/// `then` in the lanes for which `is_chosen` holds, and `otherwise` in the rest.
pub fn blend(b: &mut Builder, is_chosen: impl Fn(usize) -> bool, then: Vreg, otherwise: Vreg) -> Vreg {
    let width = b.lanes();
    b.shuffle(otherwise, then, |lane| if is_chosen(lane) { width + lane } else { lane })
}

/// The leading lanes, from `at`. The span is fixed if the stride is above one.
pub fn gather(b: &mut Builder, at: Address, stride: usize, span: Span) -> Source {
    let (2.., Span::Fixed(elements @ 2..)) = (stride, span) else { return super::read(b, at, stride, span.count(b)) };
    let (width, windows) = (b.lanes(), windows(b, stride, elements));
    let load = |b: &mut Builder, window: &Window| match (at.skip(window.start), window.count) {
        (from, Count::Fixed(1)) => b.vector(Source::Broadcast(from)),
        (from, count) => b.load(from, count),
    };
    // Where a window's vector holds the element of a lane.
    let place = |window: &Window, lane: usize| {
        window.lanes.contains(&lane).then(|| if stride < width { lane * stride - window.start } else { lane })
    };
    let in_first = |lane| place(&windows[0], lane).unwrap_or(lane);
    let mut gathered = load(b, &windows[0]);
    if windows.len() == 1 {
        return b.permute(gathered, in_first).into();
    }
    for (turn, window) in windows[1..].iter().enumerate() {
        let (part, kept) = (load(b, window), |lane| if turn == 0 { in_first(lane) } else { lane });
        gathered = b.shuffle(gathered, part, |lane| place(window, lane).map_or(kept(lane), |index| width + index));
    }
    gathered.into()
}

/// Undoes [`gather`]. The gaps are written too, with what they held.
pub fn scatter(b: &mut Builder, value: Vreg, at: Address, stride: usize, span: Span) {
    let (2.., Span::Fixed(elements @ 2..)) = (stride, span) else { return b.store(value, at, span.count(b)) };
    let parts = windows(b, stride, elements);
    let merge = |Window { start, count, lanes }| {
        let to = at.skip(start);
        if count == Count::Fixed(1) {
            return (b.permute(value, |_| lanes.start), to, count);
        }
        let (spread, old) = (b.permute(value, |lane| ((start + lane) / stride).min(elements - 1)), b.load(to, count));
        (blend(b, |lane| (start + lane).is_multiple_of(stride), spread, old), to, count)
    };
    // All loads come first, because one that overlaps a recent store stalls.
    let merged: Vec<_> = parts.into_iter().map(merge).collect();
    merged.into_iter().for_each(|(vector, to, count)| b.store(vector, to, count));
}

#[cfg(test)]
mod tests {
    use kernelsmith_isa::Isa;

    use super::*;
    use crate::generators::builder;

    #[test]
    fn the_interpreter_reads_no_gap() {
        let counts = |isa: Isa| -> Vec<Count> {
            let b = builder(isa.capabilities(), 16);
            windows(&b, 2, 16).iter().map(|window| window.count).collect()
        };
        assert_eq!(counts(Isa::Interpreter), [Count::Fixed(1); 16]);
        assert_eq!(counts(Isa::Avx512), [Count::All; 2]);
    }
}
