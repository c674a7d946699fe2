//! The loops over tiles. Neighbouring tiles that need the same code share one loop.

use super::totals::Totals;
use super::update::Sums;
use super::{Contract, argument, finish, sum};
use crate::ir::{Address, Builder, Reg, Word, WordOp};

/// A run of like tiles along the rows or the panels.
struct Band {
    start: usize,
    /// How far the position moves from one tile to the next.
    step: usize,
    tiles: usize,
    /// The rows or columns in each tile.
    size: usize,
    /// The band ends where it says. Otherwise it goes on while the range holds another tile.
    bounded: bool,
}

/// What all tiles of a kernel use in turn.
pub struct Shared {
    /// The next address that each stream prefetches.
    pub streams: Vec<Reg>,
    pub totals: Option<Totals>,
}

/// One tile of C.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    contract: &'a Contract,
    /// The product of the batch.
    item: Word,
    pub row: Word,
    pub panel: Word,
    pub rows: usize,
    pub columns: usize,
    /// The first row of a tile whose taps are clipped as this one's are.
    pub like_row: usize,
}

impl Place<'_> {
    /// The tile's address in the tensor that `argument` points at.
    pub fn address(&self, b: &mut Builder, argument: usize, row_stride: usize, panel_stride: usize) -> Address {
        let mut address = b.tensor(argument, self.contract.element);
        let item_strides = self.contract.batch.as_ref().map_or(&[][..], |batch| &batch.strides);
        let tensor = argument.checked_sub(argument::OPERANDS).map_or(argument, |operand| argument::C + 1 + operand);
        let item_stride = item_strides.get(tensor).copied().filter(|_| argument != argument::PARTIAL).unwrap_or(0);
        for (index, stride) in [(self.item, item_stride), (self.row, row_stride), (self.panel, panel_stride)] {
            match index {
                Word::Imm(index) => address = address.skip(stride.wrapping_mul(index as usize)),
                Word::Reg(index) if stride != 0 => {
                    let offset = b.word_op(WordOp::Mul, index, address.bytes(stride));
                    b.advance(address.base, offset);
                }
                Word::Reg(_) => {}
            }
        }
        address
    }
}

pub fn all_tiles(b: &mut Builder, contract: &Contract) {
    let streams: Vec<Reg> = (0..contract.streams.len()).map(|stream| b.argument(argument::STREAMS + stream)).collect();
    let shared = Shared { streams, totals: Totals::reserve(b, contract) };
    let Some(batch) = &contract.batch else { return one_item(b, contract, Word::Imm(0), &shared) };
    let items = even_bands(batch.items, 1, |_| 1, false);
    sweep(b, &items, contract.ranged.then_some(argument::ITEMS), |b, item, _| one_item(b, contract, item, &shared));
}

fn one_item(b: &mut Builder, contract: &Contract, item: Word, shared: &Shared) {
    let row_bands = row_bands(contract);
    let row_range = contract.ranged.then_some(argument::ROWS);
    let panel_bands = even_bands(contract.columns, contract.tile.columns, |_| 1, true);
    let panel_range = contract.ranged.then_some(argument::PANELS);
    let visit = |b: &mut Builder, row, rows: &Band, panel, columns: &Band| {
        let place = Place { contract, item, row, panel, rows: rows.size, columns: columns.size, like_row: rows.start };
        tile(b, contract, &place, shared);
    };
    if contract.rows_outermost {
        sweep(b, &row_bands, row_range, |b, row, rows| {
            sweep(b, &panel_bands, panel_range, |b, panel, columns| visit(b, row, rows, panel, columns));
        });
    } else {
        sweep(b, &panel_bands, panel_range, |b, panel, columns| {
            sweep(b, &row_bands, row_range, |b, row, rows| visit(b, row, rows, panel, columns));
        });
    }
}

fn tile(b: &mut Builder, contract: &Contract, place: &Place, shared: &Shared) {
    let at = sum::Cursor {
        a: place.address(b, argument::A, contract.a.row, contract.a.panel),
        b: place.address(b, argument::B, 0, contract.b.panel),
    };
    let sums = Sums::zeroed(b, contract, place, shared);
    sum::all_taps(b, &sums, at, 0);
    let results = sums.into_results(b);
    finish::store(b, contract, place, results, shared.totals);
}

fn row_bands(contract: &Contract) -> Vec<Band> {
    if contract.any_rows {
        let heights = std::iter::successors(Some(contract.tile.rows), |&rows| (rows > 1).then(|| rows.div_ceil(2)));
        return heights.map(|size| Band { start: 0, step: size, tiles: 1, size, bounded: false }).collect();
    }
    let Some((window, _)) = contract.window else {
        return even_bands(contract.rows, contract.tile.rows, |size| size, false);
    };
    let (height, interior) = (contract.tile.rows, window.interior(contract.rows));
    let mut bands = Vec::new();
    let mut start = 0;
    while start < contract.rows {
        let size = height.min(contract.rows - start);
        let tiles = if interior.contains(&start) { ((interior.end - start) / height).max(1) } else { 1 };
        bands.push(Band { start, step: size, tiles, size, bounded: true });
        start += tiles * size;
    }
    bands
}

/// Whole tiles of `size`, then what is left of `extent`. `step` gives how far a tile of some size moves the position.
fn even_bands(extent: usize, size: usize, step: impl Fn(usize) -> usize, bounded: bool) -> Vec<Band> {
    let (tiles, rest) = (extent / size, extent % size);
    let whole = Band { start: 0, step: step(size), tiles, size, bounded };
    let last = Band { start: tiles * step(size), step: step(rest), tiles: rest.min(1), size: rest, bounded };
    [whole, last].into_iter().filter(|band| band.tiles > 0).collect()
}

/// Runs `body` on every tile, or on those in the range that starts at argument number `range`.
fn sweep(b: &mut Builder, bands: &[Band], range: Option<usize>, mut body: impl FnMut(&mut Builder, Word, &Band)) {
    let ranged = range.map(|range| (b.argument(range), range + 1));
    for band in bands {
        let end = (band.start + band.tiles * band.step) as i64;
        let (position, limit) = match ranged {
            Some((position, end_argument)) => {
                let mut limit = b.argument(end_argument);
                b.advance(limit, 1 - band.step as i64);
                if band.bounded {
                    limit = b.word_op(WordOp::Min, limit, end);
                }
                (position, Word::Reg(limit))
            }
            None if band.tiles == 1 => {
                body(b, Word::Imm(band.start as i64), band);
                continue;
            }
            None => (b.word(band.start as i64), Word::Imm(end)),
        };
        b.while_less(position, limit, |b| {
            body(b, Word::Reg(position), band);
            b.advance(position, band.step as i64);
        });
    }
}
