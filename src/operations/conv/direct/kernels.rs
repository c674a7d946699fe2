//! Describes the lines of a convolution as contractions.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::contract::{
    AStrides, BStrides, Batch, Contract, Epilogue, Product, TapStrides, Tile, Window,
};

use super::{Choice, Staging, streams, tap_strides};
use crate::operations::conv::geometry::{CHANNELS, Geometry};
use crate::plan::cost::Machine;
use crate::plan::cost::constants::SHALLOW_DEPTH;
use crate::plan::{Format, KernelId, KernelList};

/// Code is written out for each tile that padding clips. Beyond this many such rows, they are done one by one.
const MAX_CLIPPED_ROWS: usize = 64;
/// Few taps make little code for each row, so the rows may be more while they have no more taps than this together.
const MAX_CLIPPED_TAPS: usize = 512;

#[derive(Debug)]
pub(super) struct LineKernels {
    /// The axes other than the rows' that have a loop over taps.
    pub tap_axes: ArrayVec<usize, 3>,
    /// Computes the rows in `tiled_rows`.
    pub tiled: KernelId,
    pub tiled_rows: Range<usize>,
    pub has_streams: bool,
    /// Computes one of the other rows, with a further loop over its taps.
    pub edge: Option<KernelId>,
    /// The axis along which one call takes several lines, and the lines there that no padding clips.
    pub line_axis: Option<usize>,
    pub interior_lines: Range<usize>,
}

impl LineKernels {
    pub fn new(
        geometry: &Geometry,
        machine: &Machine,
        choice: &Choice,
        format: &Format,
        staging: &Staging,
        list: &mut KernelList,
    ) -> LineKernels {
        let mut contract = one_line(geometry, choice, format, staging);
        if staging.source.patch.is_none() && staging.destination.is_none() {
            contract.streams = streams::rates(geometry, machine, choice);
        }
        let (tiled_rows, edge) = split_off_edges(&mut contract);

        let line_axis = (0..CHANNELS).rfind(|&axis| axis != choice.row_axis && choice.block[axis] > 1);
        let line_axis = line_axis.filter(|_| edge.is_none() && staging.partial.is_none());
        contract.batch = line_axis.map(|axis| {
            // All lines have the same weights.
            let mut strides: ArrayVec<_, _> = [staging.source.layout.output_stride(axis), 0].into_iter().collect();
            match &staging.destination {
                Some(patch) => strides.push(patch.array.strides[axis]),
                None => strides.extend(geometry.sink.strides.iter().map(|strides| strides[axis])),
            }
            Batch { items: 1, strides }
        });
        let interior = |axis: usize| geometry.axes[axis].window().interior(geometry.axes[axis].output);
        LineKernels {
            tap_axes: geometry.tap_axes(choice.row_axis).collect(),
            has_streams: contract.streams.iter().any(|&rate| rate > 0),
            edge: edge.map(|edge| list.add(edge)),
            tiled: list.add(contract.canonical()),
            tiled_rows,
            line_axis,
            interior_lines: line_axis.map_or(0..0, interior),
        }
    }
}

fn one_line(geometry: &Geometry, choice: &Choice, format: &Format, staging: &Staging) -> Contract {
    let Choice { tile, row_axis, .. } = *choice;
    let axis = geometry.axes[row_axis];
    let source = &staging.source.layout;
    let is_grouped = tile.product == geometry.grouped();
    let next_tap = |axis: usize| TapStrides { a: source.tap_stride(axis), b: tap_strides(format)[axis] };
    let a = AStrides {
        row: source.output_stride(row_axis),
        depth: match tile.product {
            // With one input channel, calling the window's taps the depth makes them one run.
            Product::Outer if geometry.inputs == 1 => source.tap_stride(row_axis),
            Product::Outer => source.strides[CHANNELS],
            _ => 1,
        },
        panel: if is_grouped { geometry.block_channels(&tile, 1).0 } else { 0 },
    };
    let b = BStrides::packed(&tile, format.tap_panel(), true);
    let (c_row, epilogue) = match &staging.destination {
        Some(patch) => (patch.array.strides[row_axis], Epilogue::none()),
        None => (geometry.sink.destination()[row_axis], geometry.sink.epilogue(row_axis)),
    };
    Contract {
        element: format.element,
        tap_loops: geometry.tap_axes(row_axis).map(next_tap).collect(),
        most_taps: geometry.tap_axes(row_axis).map(|axis| geometry.axes[axis].taps).product(),
        window: (!axis.is_pointwise()).then(|| (axis.window(), next_tap(row_axis))),
        rows_outermost: is_grouped || geometry.terms() <= SHALLOW_DEPTH,
        partial_row: staging.partial.map(|partial| partial.strides[0]),
        epilogue,
        ..Contract::new(tile, [axis.output, format.columns, geometry.inputs], a, b, c_row)
    }
}

/// Where padding clips too many rows to write code for each, leaves `contract` only the tiles that it does not clip.
///
/// Returns the rows that `contract` serves, and a kernel for any one of the others, whose window is a counted loop.
fn split_off_edges(contract: &mut Contract) -> (Range<usize>, Option<Contract>) {
    let Contract { rows, tile, .. } = *contract;
    let has_edges =
        |window: &Window| rows - window.interior(rows).len() > MAX_CLIPPED_ROWS.max(MAX_CLIPPED_TAPS / window.taps);
    let Some((window, strides)) = contract.window.filter(|(window, _)| has_edges(window)) else {
        return (0..rows, None);
    };
    let mut edge = Contract { tile: Tile { rows: 1, taps: 1, ..tile }, rows: 1, window: None, ..contract.clone() };
    edge.tap_loops.push(strides);
    edge.most_taps *= window.taps;
    let interior = window.interior(rows);
    let end = interior.end / tile.rows * tile.rows;
    contract.rows = end.max(tile.rows);
    contract.window = Some((Window { before: 0, extent: isize::MAX as usize, ..window }, strides));
    (interior.start.next_multiple_of(tile.rows).min(end)..end, Some(edge))
}
