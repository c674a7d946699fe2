//! Winograd convolution: transform a block of tiles, multiply point by point, transform back.
//!
//! ```text
//!  image --input transform--> V[tile][point][input] --one GEMM a point--> M[tile][point][column]
//!        --output transform--> staged outputs --post-ops--> destination
//! ```
//!
//! A tile that the [screen] refuses, or whose outputs are not finite, is computed by the [direct] path instead.
//!
//! Inside a tile the width is the outermost axis, so that neighbouring tiles' staged outputs form one box.

mod choose;
mod cost;
mod direct;
mod reader;
mod schedule;
mod screen;
mod search;
mod stages;
mod tiling;

use kernelsmith_codegen::generators::contract::{AStrides, BStrides, Contract, Tile};
use kernelsmith_codegen::generators::lanes_for;
use kernelsmith_codegen::generators::map::Map;
use kernelsmith_codegen::generators::transform::MAX_CHANNELS;
use kernelsmith_codegen::winograd::{AxisTile, Stage};
use kernelsmith_isa::MAX_LANES;

pub(super) use self::cost::transform_cycles;
use self::cost::{Costs, Model};
use self::direct::DirectPath;
pub(super) use self::reader::{Points, Reader};
use self::screen::Screen;
pub(super) use self::search::{Candidate, Sum, TILE_LABELS, candidates, finalists};
pub(super) use self::stages::is_finite;
pub(super) use self::tiling::{Tiling, pieces};
use super::geometry::{CHANNELS, Geometry};
use crate::plan::cost::{Machine, stream_rate, unaliased};
use crate::plan::{Format, KernelId, KernelList, Piece, ScratchLayout};
use crate::problem::Element;

/// The type of V, of M and of the transformed weights.
const POINT: Element = Element::F32;

/// What the planner chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Choice {
    /// The tile along the depth, the height and the width.
    pub axes: [AxisTile; 3],
    /// The GEMM's register tile.
    pub tile: Tile,
    /// Input channels that are summed on their own before they join the total. Fewer round less.
    pub depth_block: usize,
    /// The most tiles that one worker transforms at once, a multiple of the register tile's rows.
    pub block_tiles: usize,
}

#[derive(Debug)]
struct Kernels {
    /// For a whole block of the depth, and for the last.
    product: KernelId,
    last_product: KernelId,
    output: KernelId,
    finish: KernelId,
}

/// The scratch that each worker has to itself.
#[derive(Debug)]
struct Local {
    check: Piece,
    staged: Piece,
    bytes: usize,
}

/// The layout of V and M, in elements.
#[derive(Clone, Copy, Debug)]
struct Strides {
    v_point: usize,
    /// A tile's points are followed by its record for the screen.
    v_tile: usize,
    m_tile: usize,
}

#[derive(Debug)]
pub(super) struct Winograd {
    geometry: Geometry,
    choice: Choice,
    pub format: Format,
    tiling: Tiling,
    /// The panels in one group.
    panels: usize,
    costs: Costs,
    reader: Reader,
    screen: Screen,
    direct: DirectPath,
    kernels: Kernels,
    strides: Strides,
    /// Tiles of one row that are written together.
    output_run: usize,
    /// For the output transform's prefetches, the bytes in the destination from one tile to the next.
    next_tile_bytes: usize,
    /// The same across and along its last lines, as it takes them.
    line_bytes: [usize; 2],
    local: Local,
}

impl Winograd {
    pub fn new(geometry: Geometry, machine: &Machine, choice: Choice, accuracy: f32, list: &mut KernelList) -> Self {
        let Choice { axes, tile, depth_block, .. } = choice;
        let format = Format { winograd: Some(axes), ..geometry.format(tile.product, tile.columns) };
        let tiling = Tiling::new(&geometry, axes, true);
        let model = Model { geometry: &geometry, machine, candidate: &Candidate::new(&geometry, axes), depth_block };
        let costs = model.costs(&tile, machine.contract(&model.gemm(None), &tile), choice.block_tiles);

        let mut scratch = ScratchLayout::default();
        let lanes = lanes_for(Some(geometry.inputs), machine.capabilities);
        let reader = Reader::new(&geometry, tiling, Stage::Input, lanes, &mut scratch, list);
        let screen = Screen::new(&model, accuracy, &mut scratch, list);
        let direct = DirectPath::new(machine, &reader, &format, tile.lanes, list);

        let v_point = geometry.inputs.next_multiple_of(lanes);
        let v_tile = unaliased(POINT, tiling.points * v_point + screen.record_elements());
        let strides = Strides { v_point, v_tile, m_tile: unaliased(POINT, tiling.points * tile.columns) };
        let [product, last_product] = list.add_with_last(geometry.inputs, depth_block, |depth| {
            product(&geometry, &choice, &tiling, &format, strides, depth)
        });
        let output = list.add(tiling.transform(Stage::Output, tile.lanes, 0));

        let is_channels_last = geometry.destination_is_channels_last();
        let output_run = if is_channels_last { 1 } else { tiling.run_length(axes[2].outputs) };
        let staged_box = [axes[0].outputs, axes[1].outputs, axes[2].outputs * output_run];
        let finish = list.add(finish(&geometry, &tiling, staged_box, tile.columns));
        let check = scratch.reserve(POINT, MAX_LANES);
        let staged = scratch.reserve(POINT, staged_box.iter().product::<usize>() * MAX_CHANNELS);

        // A transposing map does its own prefetching.
        let scale = if is_channels_last { geometry.output_element.bytes() } else { 0 };
        let [_, height, width] = tiling.dilated(geometry.sink.destination()).map(|stride| stride.wrapping_mul(scale));
        Winograd {
            panels: format.panels(),
            kernels: Kernels { product, last_product, output, finish },
            next_tile_bytes: width.wrapping_mul(axes[2].outputs),
            line_bytes: if axes[1].points() > 1 { [width, height] } else { [height, width] },
            local: Local { check, staged, bytes: scratch.bytes() },
            geometry,
            choice,
            format,
            tiling,
            costs,
            reader,
            screen,
            direct,
            strides,
            output_run,
        }
    }
}

/// The columns that the kernel computes in the last panel, or zero if that is as wide as the others.
fn narrow_panel(geometry: &Geometry, tile: &Tile) -> usize {
    geometry.outputs.next_multiple_of(tile.lanes) % tile.columns
}

/// Whether every point is one like GEMM, so that the kernel can loop over the points as if they were panels.
fn has_one_call(geometry: &Geometry, tile: &Tile, depth_block: usize) -> bool {
    depth_block >= geometry.inputs && narrow_panel(geometry, tile) == 0
}

/// The GEMMs for `depth` input channels.
fn product(
    geometry: &Geometry,
    choice: &Choice,
    tiling: &Tiling,
    format: &Format,
    strides: Strides,
    depth: usize,
) -> Contract {
    let Choice { tile, depth_block, block_tiles, .. } = *choice;
    let (columns, a_panel, b_panel) = match has_one_call(geometry, &tile, depth_block) {
        true => (tiling.points * tile.columns, strides.v_point, format.plane()),
        false => (tile.columns + narrow_panel(geometry, &tile), 0, 0),
    };
    let a = AStrides { row: strides.v_tile, depth: 1, panel: a_panel };
    let b = BStrides { depth: tile.columns, column: 1, panel: b_panel, padded: true };
    let mut contract = Contract::new(tile, [tiling.tiles, columns, depth], a, b, strides.m_tile);
    contract.partial_row = (depth_block < geometry.inputs).then_some(strides.m_tile);
    // Each vector of the weights meets every tile of the block.
    contract.streams.push(stream_rate(tile.lanes * POINT.bytes(), block_tiles.min(tiling.tiles) as f32));
    contract.canonical()
}

/// Sends a box of `staged` pixels through the post-ops, for one piece of a panel of this `width`.
fn finish(geometry: &Geometry, tiling: &Tiling, staged: [usize; 3], width: usize) -> Map {
    let piece = MAX_CHANNELS.min(width);
    let has_equal_pieces = width.is_multiple_of(piece) && geometry.outputs.is_multiple_of(piece);
    let extents = staged.map(Map::up_to).into_iter().chain([has_equal_pieces.then_some(piece)]).collect();
    let sink = geometry.sink.with_axes(|strides| [&tiling.dilated(strides)[..], &[strides[CHANNELS]]].concat());
    sink.map(extents, [&tiling.output_strides(MAX_CHANNELS)[..], &[1]].concat())
}
