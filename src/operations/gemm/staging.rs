//! The blocks that pass through scratch: A and B where the kernel cannot read them well, and sums on their way to C.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::{AStrides, BStrides, Tile};
use kernelsmith_codegen::generators::map::Map;

use super::choose::{Choice, Supply};
use super::shape::{COLUMNS, ROWS, Shape};
use crate::plan::cost::unaliased_f32;
use crate::plan::{Address, Call, KernelId, KernelList, Piece, RawAddress, Rounds, ScratchLayout};
use crate::problem::Element;

/// Rows of B that are packed side by side. With more, each of their cache lines would be a lone trip to memory.
const BAND_ROWS: usize = 8;

/// A block of a factor.
#[derive(Clone, Copy, Debug)]
struct Staged {
    piece: Piece,
    /// The stride of its rows, or for B of its panels.
    stride: usize,
    kernel: KernelId,
}

#[derive(Debug)]
pub(super) struct Staging {
    a: Option<Staged>,
    b: Option<Staged>,
    /// The columns in one panel of B.
    width: usize,
    /// Sums that wait in scratch, and the stride of their rows.
    pub sums: Piece,
    pub sums_row: usize,
    pub rounds: Rounds,
    /// Sends the sums to a C whose columns are not contiguous.
    pub finish: Option<KernelId>,
    pub bytes: usize,
}

impl Staging {
    pub fn new(shape: &Shape, choice: &Choice, list: &mut KernelList) -> Staging {
        let ([block_rows, block_columns, block_depth], width) = (choice.block, choice.tile.packed_width());
        let (rows, mut scratch) = (Map::up_to(shape.rows()), ScratchLayout::default());
        let mut stage = |count: usize, stride: usize, copy: Map| Staged {
            piece: scratch.reserve(Element::F32, count * stride),
            stride,
            kernel: list.add(copy),
        };
        let a = choice.stages_a.then(|| {
            let (stride, from) = (unaliased_f32(block_depth), vec![shape.a.strides[ROWS], shape.a.depth]);
            stage(block_rows, stride, Map::copy(vec![rows, None], vec![stride, 1], from))
        });
        let b = (choice.b == Supply::Staged).then(|| {
            let (stride, column) = (unaliased_f32(block_depth * width), shape.b.strides[COLUMNS]);
            // With its extents fixed, a narrow B is transposed in few shuffles.
            let panels = (width == 1 && choice.tile.columns >= shape.columns()).then_some(shape.columns());
            let extents = vec![panels, None, shape.columns().is_multiple_of(width).then_some(width)];
            let from = vec![column.wrapping_mul(width), shape.b.depth, column];
            stage(block_columns / width, stride, Map::copy(extents, vec![stride, width, 1], from))
        });

        let (stages_c, sums_row) = (!shape.c_has_contiguous_columns(), unaliased_f32(block_columns));
        let sums = scratch
            .reserve(Element::F32, if block_depth < shape.depth || stages_c { block_rows * sums_row } else { 0 });
        let rounds = Rounds::new(shape.depth.div_ceil(block_depth.max(1)), block_rows * block_columns, &mut scratch);
        let finish = stages_c.then(|| {
            let sink = shape.sink.with_axes(|strides| strides[ROWS..].to_vec());
            list.add(sink.map(vec![rows, None], vec![sums_row, 1]))
        });
        Staging { a, b, width, sums, sums_row, rounds, finish, bytes: scratch.bytes() }
    }

    /// A as the kernel reads it.
    pub fn a_strides(&self, shape: &Shape) -> AStrides {
        let (row, depth) = self.a.map_or((shape.a.strides[ROWS], shape.a.depth), |staged| (staged.stride, 1));
        AStrides { row, depth, panel: 0 }
    }

    /// A plain B as the kernel reads it.
    pub fn b_strides(&self, shape: &Shape, tile: &Tile) -> BStrides {
        let column = shape.b.strides[COLUMNS];
        match self.b {
            Some(staged) => BStrides::packed(tile, staged.stride, false),
            None => BStrides { depth: shape.b.depth, column, panel: column.wrapping_mul(tile.columns), padded: false },
        }
    }

    /// Where the kernel finds row 0 of this block of the matrix at `a`.
    ///
    /// # Safety
    /// The block is inside the matrix and no larger than was planned, and the scratch is this worker's own.
    pub unsafe fn supply_a(
        &self,
        (call, scratch): (&Call, RawAddress),
        shape: &Shape,
        a: Address,
        rows: &Range<usize>,
        depth: &Range<usize>,
    ) -> Address {
        let a = a.plus(depth.start * shape.a.depth);
        let Some(staged) = self.a else { return a };
        let (to, from) = (scratch.piece(staged.piece), a.plus(rows.start * shape.a.strides[ROWS]));
        // SAFETY: as the caller promises.
        unsafe { call.kernel(staged.kernel).map(&[rows.len(), depth.len()], [to, from]) };
        to.origin(&[rows.start], &[staged.stride])
    }

    /// If B is staged, packs this block of the matrix at `b`: the whole panels, then the narrower last.
    ///
    /// # Safety
    /// As for [`supply_a`](Self::supply_a).
    pub unsafe fn stage_b(
        &self,
        (call, scratch): (&Call, RawAddress),
        shape: &Shape,
        b: Address,
        depth: &Range<usize>,
        columns: &Range<usize>,
    ) -> Option<Address> {
        let (staged, width) = (self.b?, self.width);
        let (to, whole) = (scratch.piece(staged.piece), columns.len() / width);
        let strides = [shape.b.depth, shape.b.strides[COLUMNS]];
        let band = if strides[1] == 1 && width > 1 && whole > 1 { BAND_ROWS } else { depth.len().max(1) };
        for row in (0..depth.len()).step_by(band) {
            for (first, panels, length) in [(0, whole, width), (whole, 1, columns.len() % width)] {
                let from = b.at(&[depth.start + row, columns.start + first * width], &strides);
                if panels > 0 && length > 0 {
                    let tensors = [to.at(&[first, row], &[staged.stride, width]), from];
                    // SAFETY: as the caller promises.
                    unsafe { call.kernel(staged.kernel).map(&[panels, band.min(depth.len() - row), length], tensors) };
                }
            }
        }
        Some(to)
    }
}
