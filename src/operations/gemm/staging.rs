//! The blocks that pass through scratch: A and B where the kernel cannot read them well, and sums on their way to C.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::{AStrides, BStrides};
use kernelsmith_codegen::generators::map::Map;

use super::choose::{BSource, Choice};
use super::shape::{COLUMNS, ROWS, Shape};
use crate::plan::cost::unaliased;
use crate::plan::{Address, Call, Format, KernelId, KernelList, Piece, RawAddress, Rounds, ScratchLayout};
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
    /// The factors as the kernel reads them.
    pub a_strides: AStrides,
    pub b_strides: BStrides,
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
    /// `format` is that of B if it is packed.
    pub fn new(shape: &Shape, choice: &Choice, format: Option<&Format>, list: &mut KernelList) -> Staging {
        let Choice { tile, block, .. } = *choice;
        let width = tile.packed_width();
        let rows = Map::up_to(shape.rows());
        let b_column = shape.b.strides[COLUMNS];
        let mut scratch = ScratchLayout::default();
        let mut stage = |element: Element, count: usize, stride: usize, copy: Map| Staged {
            piece: scratch.reserve(element, count * stride),
            stride,
            kernel: list.add(Map { element, ..copy }),
        };
        let a = choice.stages_a.then(|| {
            let stride = unaliased(shape.a.element, block.depth);
            let from = vec![shape.a.strides[ROWS], shape.a.depth];
            stage(shape.a.element, block.rows, stride, Map::copy(vec![rows, None], vec![stride, 1], from))
        });
        let b = (choice.b == BSource::Staged).then(|| {
            let stride = unaliased(shape.b.element, block.depth * width);
            // With its extents fixed, a narrow B is transposed in few shuffles.
            let panels = (width == 1 && tile.columns >= shape.columns()).then_some(shape.columns());
            let extents = vec![panels, None, shape.columns().is_multiple_of(width).then_some(width)];
            let from = vec![b_column.wrapping_mul(width), shape.b.depth, b_column];
            stage(shape.b.element, block.columns / width, stride, Map::copy(extents, vec![stride, width, 1], from))
        });
        let a_strides = match a {
            Some(staged) => AStrides { row: staged.stride, depth: 1, panel: 0 },
            None => AStrides { row: shape.a.strides[ROWS], depth: shape.a.depth, panel: 0 },
        };
        let panel = b_column.wrapping_mul(tile.columns);
        let b_strides = match (format, b) {
            (Some(format), _) => BStrides::packed(&tile, format.tap_panel(), true),
            (None, Some(staged)) => BStrides::packed(&tile, staged.stride, false),
            (None, None) => BStrides { depth: shape.b.depth, column: b_column, panel, padded: false },
        };

        let stages_c = !shape.c_has_contiguous_columns();
        let depth_blocks = shape.depth.div_ceil(block.depth.max(1));
        let sums_row = unaliased(Element::F32, block.columns);
        let sums = scratch.reserve(Element::F32, if depth_blocks > 1 || stages_c { block.rows * sums_row } else { 0 });
        let rounds = Rounds::new(depth_blocks, block.rows * block.columns, &mut scratch);
        let finish = stages_c.then(|| {
            let sink = shape.sink.with_axes(|strides| strides[ROWS..].to_vec());
            list.add(sink.map(vec![rows, None], vec![sums_row, 1]))
        });
        Staging { a, b, a_strides, b_strides, width, sums, sums_row, rounds, finish, bytes: scratch.bytes() }
    }

    /// Where the kernel finds row 0 of this block of the matrix at `a`.
    ///
    /// # Safety
    /// The block is inside the matrix and no larger than was planned, and the scratch is this worker's own.
    pub unsafe fn supply_a(
        &self,
        call: &Call,
        scratch: RawAddress,
        shape: &Shape,
        a: Address,
        rows: &Range<usize>,
        depth: &Range<usize>,
    ) -> Address {
        let a = a.plus(depth.start * shape.a.depth);
        let Some(staged) = self.a else { return a };
        let to = scratch.piece(staged.piece);
        let from = a.plus(rows.start * shape.a.strides[ROWS]);
        // SAFETY: as the caller promises.
        unsafe { call.kernel(staged.kernel).map(&[rows.len(), depth.len()], [to, from]) };
        to.origin(&[rows.start], &[staged.stride])
    }

    /// Where the kernel finds panel 0 of this block of the matrix at `b`.
    ///
    /// # Safety
    /// As for [`supply_a`](Self::supply_a).
    pub unsafe fn supply_b(
        &self,
        call: &Call,
        scratch: RawAddress,
        shape: &Shape,
        b: Address,
        depth: &Range<usize>,
        columns: &Range<usize>,
    ) -> Address {
        let Some(staged) = self.b else { return b.plus(depth.start * self.b_strides.depth) };
        let width = self.width;
        let whole_panels = columns.len() / width;
        let to = scratch.piece(staged.piece);
        let b_column = shape.b.strides[COLUMNS];
        let band = if b_column == 1 && width > 1 && whole_panels > 1 { BAND_ROWS } else { depth.len().max(1) };
        for row in (0..depth.len()).step_by(band) {
            // The whole panels, and then the narrower last.
            for (first, panels, length) in [(0, whole_panels, width), (whole_panels, 1, columns.len() % width)] {
                let from = b.at(&[depth.start + row, columns.start + first * width], &[shape.b.depth, b_column]);
                if panels > 0 && length > 0 {
                    let tensors = [to.at(&[first, row], &[staged.stride, width]), from];
                    // SAFETY: as the caller promises.
                    unsafe { call.kernel(staged.kernel).map(&[panels, band.min(depth.len() - row), length], tensors) };
                }
            }
        }
        to.origin(&[columns.start / width], &[staged.stride])
    }
}
