//! Chooses the algorithm, the tiles, the blocks and the slices of a weight gradient.

use kernelsmith_codegen::generators::contract::{Product, Tile};
use kernelsmith_codegen::winograd::AxisTile;

use super::blocks::{COLUMNS, INPUTS};
use super::direct::DirectChoice;
use super::winograd::WinogradChoice;
use crate::operations::conv::geometry::{CHANNELS, Geometry};
use crate::operations::conv::winograd::{Candidate, Finalist, Sum, TransformCycles, finalists, transform_cycles};
use crate::plan::cost::{Contraction, Machine, cheapest, even_block, overlap, unaliased_f32};
use crate::problem::{Algorithm, Element, Error, Result};

/// Where the rows are taps, code grows with the kernel's width and a chunk is at least a line.
const MAX_TAP_ROWS: usize = 128;
const MAX_LINE: usize = 1 << 14;
/// The most tasks worth making, and the most elements of all slices' sums together.
const ENOUGH_TASKS: usize = 64;
const MAX_COMMON_ELEMENTS: usize = 1 << 21;
/// The most elements of both images' points for one chunk.
const MAX_POINT_ELEMENTS: usize = 1 << 20;
/// The share of the time that adding up the slices may take.
const SLICING_SHARE: f32 = 0.015;
/// Finding a tap's pixels and calling the kernel.
const CALL_CYCLES: f32 = 100.0;

/// What the planner chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Choice {
    /// Beside Winograd, this serves the blocks that are not finite.
    pub direct: DirectChoice,
    pub winograd: Option<WinogradChoice>,
    pub block: [usize; 5],
    pub slices: usize,
    pub cycles: f32,
}

pub(super) fn choose(geometry: &Geometry, machine: &Machine, algorithm: Algorithm, accuracy: f32) -> Result<Choice> {
    let direct = direct_choices(geometry, machine).filter(|_| algorithm != Algorithm::Winograd);
    let winograd = (algorithm != Algorithm::Direct).then(|| winograd(geometry, machine, accuracy, None));
    let best = direct.chain(winograd.and_then(|choice| choice.ok())).min_by(|a, b| a.cycles.total_cmp(&b.cycles));
    best.ok_or(Error::NoWinograd { reason: winograd.and_then(|choice| choice.err()).unwrap_or_default() })
}

/// The best choice for each way of laying out the direct sums.
pub(super) fn direct_choices(geometry: &Geometry, machine: &Machine) -> impl Iterator<Item = Choice> {
    let width = geometry.axes[CHANNELS - 1];
    let fits_by_taps = width.taps <= MAX_TAP_ROWS && width.output <= MAX_LINE;
    let forms = [(Product::Outer, false), (Product::Outer, true), (geometry.grouped(), true)];
    let forms = forms.into_iter().filter(move |&(product, by_taps)| {
        (!by_taps || fits_by_taps) && (product == Product::Outer || geometry.groups > 1)
    });
    forms.filter_map(|(product, by_taps)| direct(geometry, machine, product, by_taps))
}

fn direct(geometry: &Geometry, machine: &Machine, product: Product, by_taps: bool) -> Option<Choice> {
    let (width, slabs, columns) =
        (geometry.axes[CHANNELS - 1], geometry.slabs(product), geometry.slab_columns(product));
    let mut work = Contraction {
        is_padded: false,
        epilogue: 2,
        ..Contraction::new(Element::F32, product, [geometry.inputs, columns, geometry.pixels().min(128)])
    };
    if by_taps {
        work = Contraction {
            rows: width.taps,
            depth: 1,
            window: width.output,
            window_steps: [width.dilation, width.stride],
            is_contiguous: product == Product::Outer,
            outer_taps: (geometry.pixels() / width.output).min(2) as f32,
            ..work
        };
    }
    let (tile, call) = machine.best_tile(&work)?;
    // Each block reads the images again. Where those are small, small blocks keep the sums near and give many tasks.
    let images = geometry.pixels() as f32 * (geometry.groups * (geometry.inputs + geometry.outputs)) as f32;
    let budget = (images as usize / 2).max(machine.caches.l1 / 2 / size_of::<f32>()).min(sums_budget(machine));
    let block = block(geometry, (machine, budget), &tile, if by_taps { 1 } else { tile.rows }, by_taps);
    let choice = DirectChoice { tile, by_taps, chunk: chunk(geometry, machine, block, by_taps) };

    let taps: f32 = geometry.axes.iter().map(|axis| axis.mean_taps()).product();
    let steps = geometry.pixels() as f32 * taps * (slabs * geometry.inputs) as f32;
    let calls = steps / (work.rows * work.depth * work.window) as f32 / work.outer_taps;
    // Where the rows are taps, each input reads the output's gradient again.
    let chunk_columns = (choice.chunk.iter().product::<usize>() * block[COLUMNS]) as f32;
    let rereading = if by_taps {
        machine.stream_f32((work.window * columns) as f32 * work.outer_taps, 2.0 * chunk_columns)
    } else {
        0.0
    };
    let cycles = overlap(calls * (overlap(call, rereading) + CALL_CYCLES), machine.stream_f32(images, images))
        + geometry.split_lines(machine, product);
    let chunks = choice.grid(geometry).iter().product();
    Some(sliced(geometry, machine, Choice { direct: choice, winograd: None, block, slices: chunks, cycles }))
}

/// The most sums in a block: half the second-level cache.
fn sums_budget(machine: &Machine) -> usize {
    machine.caches.l2 / 2 / size_of::<f32>()
}

/// The largest block with about `budget` sums. Taps are split only where there are very many.
fn block(
    geometry: &Geometry,
    (machine, budget): (&Machine, usize),
    tile: &Tile,
    input_step: usize,
    keeps_width: bool,
) -> [usize; 5] {
    let mut taps = geometry.taps();
    let (all_taps, columns) = (taps.iter().product::<usize>(), geometry.slab_columns(tile.product));
    let is_grouped = tile.product != Product::Outer;
    let least_inputs = if is_grouped { geometry.inputs } else { geometry.inputs.min(64) };
    // A block that has every channel reads both images from end to end, so that they can be prefetched.
    let is_whole = all_taps * geometry.inputs * columns <= budget;
    let most_columns = match is_grouped {
        true => (sums_budget(machine) / least_chunk(geometry) / (1 + geometry.new_pixels())).clamp(64, 1024),
        false if is_whole => 1024,
        false => 256,
    };
    let block_columns = even_block(
        columns,
        (budget / (all_taps * least_inputs)).min(most_columns) + if is_whole { tile.columns - 1 } else { 0 },
        tile.columns,
    );
    let inputs = if is_grouped {
        geometry.inputs
    } else {
        let most = (budget / (all_taps * unaliased_f32(block_columns))).clamp(16, if is_whole { 1024 } else { 512 });
        even_block(geometry.inputs, most + input_step - 1, input_step)
    };
    let inputs = inputs.min(geometry.inputs);
    let mut room = (budget / (inputs * block_columns)).max(512);
    for axis in (0..3).rev() {
        taps[axis] = if axis == 2 && keeps_width { taps[axis] } else { even_block(taps[axis], room, 1) };
        room /= taps[axis];
    }
    [taps[0], taps[1], taps[2], inputs, block_columns]
}

/// The fewest pixels that are worth a pass over the sums, where the rows are taps.
fn least_chunk(geometry: &Geometry) -> usize {
    4 * geometry.taps().iter().product::<usize>().clamp(8, 256)
}

/// A box of pixels whose channels stay in the second-level cache while every tap passes over them.
fn chunk(geometry: &Geometry, machine: &Machine, block: [usize; 5], by_taps: bool) -> [usize; 4] {
    let inputs = block[INPUTS].max(block[COLUMNS] / geometry.outputs * geometry.inputs);
    let cached = machine.caches.l2 / size_of::<f32>() / (inputs * geometry.new_pixels() + block[COLUMNS]);
    // Lane-wise products have few sums to amortise each call over.
    let mut pixels =
        if by_taps { (cached / 4).min(1024).max(least_chunk(geometry)) } else { (cached / 8).clamp(96, 1024) };
    let mut chunk = [1; 4];
    for (axis, size) in chunk.iter_mut().enumerate().rev() {
        let extent = geometry.axes[axis].output;
        *size = if by_taps && axis == CHANNELS - 1 { extent } else { even_block(extent, pixels, 1) };
        pixels = pixels.div_ceil(*size).min(pixels / *size + usize::from(*size < pixels));
    }
    chunk
}

/// Lowers the slices from one a chunk to as many as are worth their sums, and adds the time of writing the filter.
fn sliced(geometry: &Geometry, machine: &Machine, choice: Choice) -> Choice {
    let weights = geometry.weights();
    let (block, pass) = (choice.block.iter().product::<usize>(), 3.0 * machine.copy(weights as f32, false));
    let blocks = weights.div_ceil(block);
    let affordable = ((SLICING_SHARE * choice.cycles / pass) as usize).max(2 / blocks);
    let most =
        choice.slices.min(ENOUGH_TASKS.div_ceil(blocks)).min(MAX_COMMON_ELEMENTS / (blocks * block)).min(affordable);
    // A power of two splits evenly over the usual numbers of threads.
    let slices = 1 << most.max(1).ilog2();
    Choice { slices, cycles: choice.cycles + slices as f32 * pass + machine.copy(weights as f32, true), ..choice }
}

/// The best choice with Winograd, and with the tile `only` if that is given.
pub(super) fn winograd(
    geometry: &Geometry,
    machine: &Machine,
    accuracy: f32,
    only: Option<[AxisTile; 3]>,
) -> Result<Choice, &'static str> {
    let tile = winograd_tile(geometry, machine).ok_or("the back end has too few registers")?;
    let block = block(geometry, (machine, sums_budget(machine)), &tile.0, 16, false);
    let chunk = |axes: &Candidate, limit: usize| {
        let points = axes.points as usize;
        let limit = limit.min(MAX_POINT_ELEMENTS / (points * (block[INPUTS] + tile.0.columns))).max(8);
        // An even number of chunks keeps two slices level.
        let (tiles, chunks) = (axes.tiles as usize, (axes.tiles as usize).div_ceil(limit));
        tiles.div_ceil(if chunks > 1 { chunks.next_multiple_of(2) } else { 1 })
    };
    let cycles = |axes: &Candidate, limit: usize| {
        let (lanes, points) = (tile.0.lanes, axes.points);
        let [inputs, outputs] = [geometry.inputs, geometry.outputs].map(|channels| channels.div_ceil(lanes) as f32);
        let TransformCycles { input, output } = transform_cycles(machine, axes, lanes);
        let reading = inputs * input * geometry.outputs.div_ceil(block[COLUMNS]) as f32
            + outputs * output * geometry.inputs.div_ceil(block[INPUTS]) as f32;
        // Narrow vectors do not make the transform's own loops any shorter.
        let point = (machine.store(lanes) + 4.0 * machine.multiply_add(lanes)).max(6.0);
        let back = geometry.inputs as f32 * outputs * (points * point + 40.0);
        geometry.groups as f32
            * axes.tiles
            * (points * tile.1 + 1.3 * reading + 4.0 * CALL_CYCLES + back / chunk(axes, limit) as f32)
    };
    let samples = (geometry.groups * geometry.inputs * geometry.outputs) as f32;
    let sums = [64, 32].map(|terms| Sum { terms, parts: 1, samples });
    let Finalist { candidate: axes, terms: limit, cycles } = finalists(geometry, only, &sums, accuracy, cycles)?[0];

    let winograd = WinogradChoice { axes: axes.axes(), tile: tile.0, chunk: chunk(&axes, limit) };
    // The fallback shares the blocks, so its rows divide theirs.
    let heights = [4, 2, 1].map(|rows| Tile { rows, ..tile.0 });
    let fallback = heights
        .into_iter()
        .find(|tile| tile.registers(machine.capabilities, true) <= machine.capabilities.vector_registers);
    let direct = DirectChoice {
        tile: fallback.unwrap_or(heights[2]),
        by_taps: false,
        chunk: self::chunk(geometry, machine, block, false),
    };
    let (slices, cycles) =
        ((axes.tiles as usize).div_ceil(winograd.chunk), cycles + geometry.split_lines(machine, Product::Outer));
    Ok(sliced(geometry, machine, Choice { direct, winograd: Some(winograd), block, slices, cycles }))
}

/// The register tile for the points' products, with its time for one tile and point of one group.
fn winograd_tile(geometry: &Geometry, machine: &Machine) -> Option<(Tile, f32)> {
    const DEPTH: usize = 48;
    let work = Contraction::new(Element::F32, Product::Outer, [geometry.inputs, geometry.outputs, DEPTH]);
    let shapes = machine.widths().flat_map(|lanes| machine.shapes(&work, lanes));
    let tiles = shapes.flat_map(|shape| [8, 6, 4].map(|rows| Tile { rows: geometry.inputs.min(rows), ..shape }));
    cheapest(
        tiles.filter(|tile| tile.registers(machine.capabilities, false) <= machine.capabilities.vector_registers).map(
            |tile| {
                // The kernel computes only whole tiles, in blocks of 64 inputs or more.
                let rows = geometry.inputs.min(64);
                let whole = Contraction {
                    rows: rows.next_multiple_of(tile.rows),
                    columns: geometry.outputs.next_multiple_of(tile.columns),
                    ..work
                };
                (tile, machine.contract(&whole, &tile) * geometry.inputs as f32 / (rows * DEPTH) as f32)
            },
        ),
    )
}
