//! Winograd convolution: transform a block of tiles, multiply point by point, transform back.
//!
//! ```text
//!  image --input transform--> V[tile][point][input] --one GEMM a point--> M[tile][point][column]
//!        --output transform--> staged outputs --post-ops--> destination
//! ```
//!
//! A tile that the [screen] refuses, or whose outputs are not finite, is computed by the [direct] path instead.
//!
//! The channels fall into *sections* that share nothing, one for each group.
//! Inside a tile the width is the outermost axis, so that neighbouring tiles' staged outputs form one box.

mod choose;
mod direct;
mod follow;
mod reader;
mod schedule;
mod screen;
mod search;
mod stages;
mod tiling;

use kernelsmith_codegen::generators::contract::{AStrides, BStrides, Contract, Tile};
use kernelsmith_codegen::generators::map::Map;
use kernelsmith_codegen::generators::transform::MAX_CHANNELS;
use kernelsmith_codegen::winograd::{AxisTile, Stage};
use kernelsmith_isa::MAX_LANES;

use self::choose::{Costs, Sections};
pub(super) use self::choose::{choose, misfit};
use self::direct::DirectPath;
pub(super) use self::follow::follow;
pub(super) use self::reader::{Points, Reader, Worker};
use self::screen::Screen;
pub(super) use self::search::{
    Candidate, Finalist, Sum, TILE_LABELS, TransformCycles, candidates, finalists, transform_cycles,
};
pub(super) use self::stages::is_finite;
pub(super) use self::tiling::{Tiling, pieces};
use super::geometry::{CHANNELS, Geometry};
use crate::plan::cost::{Machine, describe, stream_rate_f32, unaliased_f32};
use crate::plan::{Call, Format, KernelId, KernelList, Outline, Piece, Program, ScratchLayout};
use crate::problem::{Algorithm, Element};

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
    product: [KernelId; 2],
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

#[derive(Debug)]
pub(super) struct Winograd {
    geometry: Geometry,
    choice: Choice,
    pub format: Format,
    tiling: Tiling,
    sections: Sections,
    costs: Costs,
    reader: Reader,
    screen: Screen,
    direct: DirectPath,
    kernels: Kernels,
    /// The strides of a point and of a tile in V. A tile's points are followed by its record for the screen.
    v: [usize; 2],
    /// The stride of a tile in M.
    m_tile: usize,
    /// Tiles of one row that are written together.
    output_run: usize,
    /// Bytes in the destination from one tile to the next, and across and along the output transform's last lines.
    prefetch_steps: [usize; 3],
    local: Local,
}

impl Winograd {
    pub fn new(
        geometry: Geometry,
        machine: &Machine,
        choice: Choice,
        accuracy: f32,
        list: &mut KernelList,
    ) -> Winograd {
        let Choice { axes, tile, depth_block, .. } = choice;
        let format = Format { winograd: Some(axes), ..geometry.format(tile.product, tile.columns) };
        let (tiling, sections) = (Tiling::new(&geometry, axes, true), Sections::new(&geometry, &tile));
        let (costs, mut scratch) = (Costs::new(&geometry, machine, &choice), ScratchLayout::default());

        let lanes = lanes_for(machine, sections.inputs);
        let reader = Reader::new(&geometry, tiling, Stage::Input, lanes, &mut scratch, list);

        let screen = Screen::new(&geometry, machine, &choice, accuracy, &mut scratch, list);
        let direct = DirectPath::new(machine, &tiling, &reader, &format, tile.lanes, list);

        let v_point = sections.inputs.next_multiple_of(lanes);
        let v_tile = unaliased_f32(tiling.points * v_point + screen.record_elements());
        let m_tile = unaliased_f32(tiling.points * tile.columns);
        let output_run = if geometry.destination_is_channels_last() { 1 } else { tiling.run_length(axes[2].outputs) };
        let staged = [axes[0].outputs, axes[1].outputs, axes[2].outputs * output_run];
        let kernels = Kernels {
            product: list.add_with_last(geometry.inputs, depth_block, |depth| {
                product(&choice, &tiling, &sections, &format, [v_point, v_tile, m_tile], depth)
            }),
            output: list.add(tiling.transform(Stage::Output, tile.lanes, 0)),
            finish: list.add(finish(&geometry, &tiling, staged, [tile.columns, sections.columns])),
        };

        let (check, staged) = (
            scratch.reserve(Element::F32, MAX_LANES),
            scratch.reserve(Element::F32, staged.iter().product::<usize>() * MAX_CHANNELS),
        );
        let local = Local { check, staged, bytes: scratch.bytes() };
        Winograd {
            prefetch_steps: prefetch_steps(&geometry, &tiling, axes),
            geometry,
            choice,
            format,
            tiling,
            sections,
            costs,
            reader,
            screen,
            direct,
            kernels,
            v: [v_point, v_tile],
            m_tile,
            output_run,
            local,
        }
    }
}

/// The narrowest vector that holds `elements`, or else the widest.
fn lanes_for(machine: &Machine, elements: usize) -> usize {
    machine.widths().filter(|&lanes| lanes >= elements).last().unwrap_or(machine.capabilities.lanes)
}

/// The GEMMs for `depth` input channels. The strides are those of a point and a tile in V, and of a tile in M.
fn product(
    choice: &Choice,
    tiling: &Tiling,
    sections: &Sections,
    format: &Format,
    [v_point, v_tile, m_tile]: [usize; 3],
    depth: usize,
) -> Contract {
    let (tile, is_split) = (choice.tile, choice.depth_block < format.inputs);
    let (columns, a_panel, b_panel) = match sections.has_one_call(&tile, is_split) {
        true => (tiling.points * tile.columns, v_point, format.plane()),
        false => (tile.columns + sections.narrow_panel(&tile), 0, 0),
    };
    let a = AStrides { row: v_tile, depth: 1, panel: a_panel };
    let b = BStrides { depth: tile.columns, column: 1, panel: b_panel, padded: true };
    let mut contract = Contract::new(tile, [tiling.tiles, columns, depth], a, b, m_tile);
    contract.partial_row = is_split.then_some(m_tile);
    contract.streams.push(stream_rate_f32(tile.lanes, choice.block_tiles.min(tiling.tiles) as f32));
    contract.canonical()
}

/// Sends a box of `staged` pixels through the post-ops. `columns` are those of a panel and of a section.
fn finish(geometry: &Geometry, tiling: &Tiling, staged: [usize; 3], columns: [usize; 2]) -> Map {
    let piece = Some(MAX_CHANNELS.min(columns[0])).filter(|&piece| columns.iter().all(|all| all.is_multiple_of(piece)));
    let extents = staged.map(Map::up_to).into_iter().chain([piece]).collect();
    let sink = geometry.sink.with_axes(|strides| [&tiling.dilated(strides)[..], &[strides[CHANNELS]]].concat());
    sink.map(extents, [&tiling.staged_strides()[..], &[1]].concat())
}

fn prefetch_steps(geometry: &Geometry, tiling: &Tiling, axes: [AxisTile; 3]) -> [usize; 3] {
    let [_, height, width] = tiling.dilated(geometry.sink.destination());
    let (across, along) = if axes[1].points() > 1 { (width, height) } else { (height, width) };
    // A transposing map does its own prefetching.
    let scale = if geometry.destination_is_channels_last() { size_of::<f32>() } else { 0 };
    [width.wrapping_mul(axes[2].outputs), across, along].map(|step| step.wrapping_mul(scale))
}

impl Program for Winograd {
    fn slot_bytes(&self) -> usize {
        self.scratch_bytes(1)
    }

    fn scratch_bytes(&self, workers: usize) -> usize {
        workers * self.local.bytes + self.pool_bytes(workers)
    }

    fn cycles(&self) -> f32 {
        self.schedule(1).cycles
    }

    fn heap_bytes(&self) -> usize {
        self.reader.heap_bytes() + self.screen.heap_bytes()
    }

    fn outline(&self, workers: usize) -> Outline {
        let (Choice { axes, tile, depth_block, block_tiles }, schedule) = (self.choice, self.schedule(workers));
        let Tiling { tiles, points, .. } = self.tiling;
        let error = Candidate::new(&self.geometry, axes).error(&choose::sum(&self.geometry, depth_block));
        let choices = vec![
            ("tile", self.tiling.to_string()),
            ("error", format!("{error:.1e} relative L2 (modelled)")),
            ("register tile", describe(&tile)),
            ("block", format!("{} tiles x {depth_block} input channels", block_tiles.min(tiles))),
            ("schedule", schedule.split.to_string()),
        ];
        let vectors = |channels: usize| (tiles * self.sections.count) as f32 * channels.div_ceil(tile.lanes) as f32;
        let work = vec![
            (self.reader.kernel, vectors(self.sections.inputs)),
            (self.kernels.product[0], vectors(self.sections.columns) * (points * self.geometry.inputs) as f32),
            (self.kernels.output, vectors(self.sections.columns)),
        ];
        Outline {
            algorithm: Algorithm::Winograd,
            choices,
            tasks: schedule.tasks,
            makespan: schedule.cycles,
            task_cycles: schedule.task_cycles,
            work,
        }
    }

    unsafe fn run(&self, call: &Call) {
        // SAFETY: as the caller promises.
        unsafe { self.run_schedule(call) }
    }
}
