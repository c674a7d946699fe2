//! What the kernel prefetches. Its tiles touch many short runs of each matrix, which hardware prefetchers follow badly.

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::{MAX_STREAMS, Product, argument};

use super::choose::{BSource, Choice};
use super::shape::{ITEMS, ROWS, Shape};
use crate::plan::cost::constants::LEAST_STREAM_RATE;
use crate::plan::cost::{Machine, stream_rate};
use crate::plan::{Address, ContractArguments};

/// A stream runs at least a page ahead of the kernel, which covers a trip to memory.
const LEAST_LEAD_BYTES: usize = 4096;
/// How far along its rows a plain B is prefetched, at least.
const ROW_AHEAD_BYTES: usize = 4 * CACHE_LINE_BYTES;
/// Matrices that together take up to this share of the second-level cache stay there, and need no prefetching.
const NEAR_L2_SHARE: f32 = 0.75;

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
    /// In elements.
    lead: usize,
}

impl Streams {
    /// `b_len` is the size of one B as it is passed, and `b_item` its stride along the batch.
    pub fn new(shape: &Shape, choice: &Choice, machine: &Machine, b_len: usize, b_item: usize) -> Streams {
        let Choice { tile, block, rows_outermost, .. } = *choice;
        let [.., rows, columns] = shape.extents;
        let all_bytes = shape.batch() as f32 * shape.bytes();
        let most_rate = machine.most_stream_rate(all_bytes);
        let mut streams = Streams::default();
        let mut add = |target, elements: usize, multiply_adds: f32, lead: usize| {
            let element = match target {
                Target::A => shape.a.element,
                Target::C => shape.c_element,
                Target::PackedB | Target::NextB => shape.b.element,
            };
            let rate = stream_rate(elements * element.bytes(), multiply_adds);
            if target == Target::PackedB || (LEAST_STREAM_RATE..=most_rate).contains(&rate) {
                streams.streams.push(Stream { target, rate, lead: lead.max(LEAST_LEAD_BYTES / element.bytes()) });
            }
        };

        let walks_rows =
            block.columns >= columns && block.depth >= shape.depth && (rows_outermost || rows <= tile.rows);
        if walks_rows && all_bytes > NEAR_L2_SHARE * machine.caches.l2 as f32 {
            let row_multiply_adds = tile.multiply_adds(columns, shape.depth);
            let next_row = if rows > 1 { ROWS } else { ITEMS };
            let rows_ahead = 2 * tile.rows;
            if shape.a.depth == 1 && shape.a.strides[next_row] == shape.depth {
                add(Target::A, shape.depth, row_multiply_adds, rows_ahead * shape.depth);
            }
            if shape.c_has_contiguous_columns() && shape.sink.destination()[next_row] == columns {
                add(Target::C, columns, row_multiply_adds, rows_ahead * columns);
            }
            if rows_outermost && shape.extents[ITEMS] > 1 && b_item == b_len {
                add(Target::NextB, b_len, rows as f32 * row_multiply_adds, b_len);
            }
        }
        if tile.product == Product::Outer && !rows_outermost {
            // With one tile of rows, B is one stream, which hardware fetches faster. With more, the next block should be
            // in the cache when the first tile starts on it.
            if choice.b == BSource::Packed && rows > tile.rows {
                add(Target::PackedB, tile.lanes, block.rows.min(rows) as f32, block.depth * tile.columns);
            } else if choice.b == BSource::InPlace && columns > tile.columns && most_rate > 0 {
                streams.b_ahead = tile.columns.max(ROW_AHEAD_BYTES / shape.b.element.bytes());
            }
        }
        streams
    }

    pub fn rates(&self) -> ArrayVec<usize, MAX_STREAMS> {
        self.streams.iter().map(|stream| stream.rate).collect()
    }

    /// Starts each stream for a call on the product of `a` and `b`, whose rows and C are set. It reads `panel` first.
    pub fn aim(&self, arguments: &mut ContractArguments, shape: &Shape, a: Address, b: Address, panel: Address) {
        let first_row = arguments.0[argument::ROWS];
        for (index, stream) in self.streams.iter().enumerate() {
            let start = match stream.target {
                Target::A => a.plus(first_row * shape.depth),
                Target::C => arguments.address(argument::C, shape.c_element).plus(first_row * shape.columns()),
                Target::PackedB => panel,
                Target::NextB => b.plus(first_row * shape.depth * shape.columns() / shape.rows()),
            };
            arguments.set(argument::STREAMS + index, start.plus(stream.lead));
        }
    }
}
