//! Writes a tile: to the partial sums, or through the epilogue to C.

use super::sweep::Place;
use super::totals::Totals;
use super::update::Piece;
use super::{Contract, argument};
use crate::generators::read;
use crate::ir::{Address, BinaryOp, Builder, Source};

/// A tile's position in one tensor.
struct Corner {
    address: Address,
    row_stride: usize,
    column_stride: usize,
}

impl Corner {
    fn at(&self, piece: &Piece) -> Address {
        self.address.skip(self.row_stride.wrapping_mul(piece.row)).skip(self.column_stride * piece.column)
    }
}

pub fn store(b: &mut Builder, contract: &Contract, place: &Place, mut pieces: Vec<Piece>, totals: Option<Totals>) {
    // A long epilogue needs the sums' registers, but nothing that a hot loop mentions may spill. So it reads copies,
    // which may. If the stack has totals, the sums wait in those instead, since it has no room for both.
    let is_computed = contract.epilogue.expr.cost() > 0;
    let waiting = totals.filter(|_| is_computed);
    if is_computed && waiting.is_none() {
        pieces.iter_mut().for_each(|piece| piece.value = b.vector(piece.value));
    }
    let corner = |b: &mut Builder, argument, [row_stride, column_stride]: [usize; 2]| Corner {
        address: place.address(b, argument, row_stride, column_stride * contract.tile.columns),
        row_stride,
        column_stride,
    };
    let through_epilogue = |b: &mut Builder| {
        let c = corner(b, argument::C, [contract.c_row, 1]);
        let operands = contract.epilogue.operands.iter().enumerate();
        let operands: Vec<Corner> = operands.map(|(i, &strides)| corner(b, argument::OPERANDS + i, strides)).collect();
        if let Some(totals) = waiting {
            totals.store(b, &pieces.iter().map(|piece| piece.value).collect::<Vec<_>>());
        }
        for (index, piece) in pieces.iter().enumerate() {
            let sum = waiting.map_or(piece.value.into(), |totals| Source::Memory(totals.at(b, index)));
            let result = contract.epilogue.expr.emit(b, |b, input| match input.checked_sub(1) {
                Some(index) => read(b, operands[index].at(piece), operands[index].column_stride, piece.count),
                None => sum,
            });
            b.store(result, c.at(piece), piece.count);
        }
    };

    let Some(partial_row) = contract.partial_row else { return through_epilogue(b) };
    let partial = corner(b, argument::PARTIAL, [partial_row, 1]);
    let resume = b.argument(argument::RESUME);
    b.if_less(0, resume, |b| {
        for piece in &pieces {
            let earlier = read(b, partial.at(piece), 1, piece.count);
            b.update(BinaryOp::Add, piece.value, earlier);
        }
    });
    let suspend = b.argument(argument::SUSPEND);
    b.if_less(0, suspend, |b| pieces.iter().for_each(|piece| b.store(piece.value, partial.at(piece), piece.count)));
    b.if_less(suspend, 1, through_epilogue);
}
