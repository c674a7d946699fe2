//! What the kernel prefetches. Its tiles touch many short runs of each matrix, which hardware prefetchers follow badly.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::contract::{MAX_STREAMS, Product};

use super::choose::{Choice, Supply};
use super::shape::{COLUMNS, ITEMS, ROWS, Shape};
use crate::plan::Address;
use crate::plan::cost::constants::LEAST_STREAM_RATE;
use crate::plan::cost::stream_rate_f32;

/// The least lead of a stream, in elements.
const LEAST_LEAD: usize = 1024;
/// How far along its rows a plain B is prefetched, at least.
const ROW_AHEAD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    /// The rows that follow.
    A,
    C,
    /// The panels that follow.
    PackedB,
    /// The batch's next B, a share for each row.
    NextB,
}

#[derive(Debug, Default)]
pub(super) struct Streams {
    streams: ArrayVec<Stream, MAX_STREAMS>,
    /// See `Contract::b_ahead`.
    pub b_ahead: usize,
}

#[derive(Debug)]
struct Stream {
    target: Target,
    rate: usize,
    lead: usize,
}

impl Streams {
    /// `b_len` is the size of one B as it is passed, and `b_item` its stride along the batch.
    pub fn new(shape: &Shape, choice: &Choice, [b_len, b_item]: [usize; 2]) -> Streams {
        let Choice { tile, b, block: [block_rows, block_columns, block_depth], .. } = *choice;
        let (rows, columns, depth) = (shape.rows(), shape.columns(), shape.depth);
        let row_work = tile.multiply_adds(columns, depth);
        let mut streams = Streams::default();
        let mut add = |target, elements: usize, multiply_adds: f32, lead: usize| {
            let rate = stream_rate_f32(elements, multiply_adds);
            if target == Target::PackedB || (LEAST_STREAM_RATE..=choice.most_rate).contains(&rate) {
                streams.streams.push(Stream { target, rate, lead: lead.max(LEAST_LEAD) });
            }
        };

        let is_whole = block_columns >= columns && block_depth >= depth;
        if is_whole && (choice.rows_outermost || rows <= tile.rows) && choice.is_far {
            let (a, c) = (shape.a, shape.sink.destination());
            let is_dense = |strides: &[usize], row: usize| strides[if rows > 1 { ROWS } else { ITEMS }] == row;
            if a.depth == 1 && is_dense(&a.strides, depth) {
                add(Target::A, depth, row_work, 2 * tile.rows * depth);
            }
            if c[COLUMNS] <= 1 && is_dense(c, columns) {
                add(Target::C, columns, row_work, 2 * tile.rows * columns);
            }
            if choice.rows_outermost && shape.extents[ITEMS] > 1 && b_item == b_len {
                add(Target::NextB, b_len, rows as f32 * row_work, b_len);
            }
        }
        if tile.product == Product::Outer && !choice.rows_outermost {
            // With one tile of rows, B is one stream, which hardware fetches faster. With more, the next block should be
            // in the cache when the first tile starts on it.
            if b == Supply::Packed && rows > tile.rows {
                let lead = block_depth * tile.columns;
                add(Target::PackedB, tile.lanes, block_rows.min(rows) as f32, lead);
            } else if b == Supply::InPlace && columns > tile.columns && choice.most_rate > 0 {
                streams.b_ahead = tile.columns.max(ROW_AHEAD);
            }
        }
        streams
    }

    pub fn rates(&self) -> ArrayVec<usize, MAX_STREAMS> {
        self.streams.iter().map(|stream| stream.rate).collect()
    }

    /// Where each stream starts for a call on `rows` of the product at `a`, `b` and `c`. It reads `panel` first.
    pub fn starts<'a>(
        &'a self,
        shape: &'a Shape,
        [a, b, c, panel]: [Address; 4],
        rows: &'a Range<usize>,
    ) -> impl Iterator<Item = Address> + 'a {
        self.streams.iter().map(move |&Stream { target, lead, .. }| {
            let start = match target {
                Target::A => a.plus(rows.start * shape.depth),
                Target::C => c.plus(rows.start * shape.columns()),
                Target::PackedB => panel,
                Target::NextB => b.plus(rows.start * shape.depth * shape.columns() / shape.rows()),
            };
            start.plus(lead)
        })
    }
}
