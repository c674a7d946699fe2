//! Chooses the product, the tile, the axis of its rows and the blocks.

use kernelsmith_codegen::generators::contract::{Product, Tile};

use super::Choice;
use crate::operations::conv::geometry::{CHANNELS, Geometry};
use crate::plan::Format;
use crate::plan::cost::{Contraction, Machine, cheapest, even_block, overlap};
use crate::problem::Element;

/// Starting one line, with its share of the calls that clip the taps.
const LINE_CYCLES: f32 = 30.0;
/// A unit of work is at least this long, so that finding it costs nothing in comparison.
const UNIT_CYCLES: f32 = 8000.0;
/// Larger problems have longer units, as long as that leaves this many to share out.
const ENOUGH_UNITS: f32 = 128.0;
/// Lane-wise products this short wait for memory, which is up to twice as fast if a tile's rows stay within a page.
const MEMORY_BOUND_DEPTH: usize = 16;
const PAGE_ELEMENTS: usize = 1024;
/// Enough pixels that fetching the weights again for them takes little beside the arithmetic.
const SWEEP_PIXELS: usize = 128;
/// Staged boxes are as large as this share of the work allows, since neighbours stage their overlap twice.
const STAGED_UNITS: f32 = 32.0;
/// A staged line has room for this many pixels: a cache line of each plane, and enough to pay for the weights.
const LEAST_STAGED_ROWS: usize = 16;

/// The best choice with its time, unless nothing can read weights in the format `packed`.
pub(in crate::operations::conv) fn choose(
    geometry: &Geometry,
    machine: &Machine,
    packed: Option<&Format>,
) -> Option<(Choice, f32)> {
    // Rows run along the innermost axis, unless that is too short to fill a tile.
    let innermost = (0..CHANNELS).rfind(|&axis| geometry.axes[axis].output > 1).unwrap_or(CHANNELS - 1);
    let length = geometry.axes[innermost].output;
    let row_axes =
        (0..=innermost).rev().filter(|&axis| axis == innermost || (length < 12 && geometry.axes[axis].output > length));
    let candidates = row_axes.flat_map(|row_axis| {
        let worth_trying = |&product: &Product| product != Product::Dot || geometry.outputs < 32 || packed.is_some();
        geometry.products(packed).filter(worth_trying).filter_map(move |product| {
            let (tile, cycles) = best_tile(geometry, machine, product, row_axis, packed)?;
            Some(((tile, row_axis), cycles))
        })
    });
    let ((tile, row_axis), cycles) = cheapest(candidates)?;
    let (block, block_panels) = blocks(geometry, machine, &tile, row_axis, cycles);
    Some((Choice { tile, row_axis, block, block_panels }, cycles))
}

/// One line of the output.
pub(super) fn work(
    geometry: &Geometry,
    machine: &Machine,
    product: Product,
    row_axis: usize,
    packed: Option<&Format>,
) -> Contraction {
    let (axis, columns) = (geometry.axes[row_axis], geometry.slab_columns(product));
    let is_staged = geometry.stages_source(product);
    let pixel = if is_staged { geometry.inputs } else { geometry.source[row_axis] };
    let others = geometry.axes.iter().enumerate().filter(|(index, _)| *index != row_axis);
    let is_innermost = geometry.axes[row_axis + 1..].iter().all(|axis| axis.taps == 1);
    let a_row = if is_staged { 1 } else { pixel.wrapping_mul(axis.stride) };
    let is_bound_by_memory = product == geometry.grouped()
        && geometry.terms() <= MEMORY_BOUND_DEPTH
        && geometry.activation_bytes() > 2.0 * machine.caches.l2 as f32;
    // The taps of rows that are whole ways apart share one cache set.
    let least_rows = if machine.sets_reached_f32(a_row) == 1 { 2 } else { 4 };
    Contraction {
        a_row,
        tallest: if is_bound_by_memory { (PAGE_ELEMENTS / a_row.max(1)).max(least_rows) } else { usize::MAX },
        window: axis.taps,
        window_steps: [axis.stride, axis.dilation],
        is_contiguous: product != geometry.grouped() && is_innermost && axis.dilation == 1 && pixel == geometry.inputs,
        outer_taps: others.map(|(_, axis)| axis.mean_taps()).product(),
        epilogue: geometry.sink.cost(),
        width: packed.map(|format| format.width),
        ..Contraction::new(Element::F32, product, [axis.output, columns, geometry.inputs])
    }
}

fn best_tile(
    geometry: &Geometry,
    machine: &Machine,
    product: Product,
    row_axis: usize,
    packed: Option<&Format>,
) -> Option<(Tile, f32)> {
    let (axis, slabs) = (geometry.axes[row_axis], geometry.slabs(product));
    let is_staged = geometry.stages_source(product);
    let (tile, line) = machine.best_tile(&work(geometry, machine, product, row_axis, packed))?;
    let lines = (geometry.pixels() / axis.output) as f32 * slabs as f32;
    let arithmetic = lines * (line * axis.mean_taps() / axis.taps as f32 + LINE_CYCLES);

    let source = geometry.axes.iter().map(|axis| axis.input as f32).product::<f32>()
        * (geometry.groups * geometry.inputs) as f32;
    let destination = geometry.pixels() as f32 * (geometry.groups * geometry.outputs) as f32;
    let weights = geometry.weights() as f32;
    let staged =
        if is_staged { source } else { 0.0 } + if geometry.destination_is_channels_last() { 0.0 } else { destination };
    let all = source + destination + weights;
    // Rows that run across the memory's order get no prefetching.
    let is_across = geometry.axes[row_axis + 1..].iter().any(|axis| axis.output > 1);
    let traffic = all + if is_across { source + destination } else { 0.0 };
    Some((
        tile,
        overlap(arithmetic, machine.stream_f32(traffic, all))
            + machine.copy(staged, true)
            + geometry.split_lines_within(machine, product, machine.caches.l2 as f32),
    ))
}

/// How many of the `boxes` meet one block of the weights before the next.
pub(super) fn sweep(geometry: &Geometry, machine: &Machine, choice: &Choice, boxes: usize) -> usize {
    let (Choice { tile, block, block_panels, .. }, product) = (*choice, choice.tile.product);
    let slabs = geometry.slabs(product);
    let columns = geometry.slab_columns(product);
    // A staged patch, and the cache lines that groups share, are dearer to fetch again than the weights.
    if slabs > 1
        || block_panels * tile.columns >= columns
        || (geometry.stages_source(product) && product != geometry.grouped())
    {
        return 1;
    }
    let cached = machine.caches.l2 / 2 / size_of::<f32>() / (geometry.new_pixels() * geometry.groups * geometry.inputs);
    even_block(boxes, cached.max(SWEEP_PIXELS).div_ceil(block.iter().product()), 1)
}

/// Grows a box of pixels, rows first, until it is worth a unit of work or fills its share of the cache.
pub(super) fn blocks(
    geometry: &Geometry,
    machine: &Machine,
    tile: &Tile,
    row_axis: usize,
    cycles: f32,
) -> ([usize; 4], usize) {
    let slabs = geometry.slabs(tile.product);
    let columns = geometry.slab_columns(tile.product);
    let is_staged = geometry.stages_source(tile.product) || !geometry.destination_is_channels_last();
    let budget = machine.caches.l2 / 4 / size_of::<f32>();
    let panel = geometry.terms() * tile.columns;
    let most_panels = if is_staged && tile.product == geometry.grouped() { 32 / tile.columns } else { budget / panel };
    let panels = columns.div_ceil(tile.columns);
    let block_panels = even_block(panels, most_panels, 1);

    let (inputs, outputs) = geometry.block_channels(tile, block_panels);
    let staged_elements = |block: &[usize; 4]| {
        let patch: usize = geometry.axes.iter().zip(block).map(|(axis, &extent)| axis.staged(extent)).product();
        patch * inputs + block.iter().product::<usize>() * outputs
    };
    // Where one pixel's inputs alone fill the budget, small boxes would stage little but overlap.
    let short_line = std::array::from_fn(|axis| if axis == row_axis { LEAST_STAGED_ROWS } else { 1 });
    let staging_budget = budget.max(6 * staged_elements(&[1; 4])).max(staged_elements(&short_line));
    let pixel_cycles = cycles / geometry.pixels() as f32 / (slabs * panels.div_ceil(block_panels)) as f32;
    let target =
        UNIT_CYCLES.max(if is_staged { cycles / STAGED_UNITS } else { (cycles / ENOUGH_UNITS).min(8.0 * UNIT_CYCLES) });
    let mut pixels = ((target / pixel_cycles) as usize).max(1);

    if slabs > 1 && !is_staged {
        // Groups take turns on one box, and share its cache lines. But each box reads all their weights again.
        let room = budget.max(geometry.weights());
        pixels = pixels.min(room / (slabs * (inputs * geometry.new_pixels() + outputs))).max(1);
    }

    let mut block = [1; 4];
    for axis in [row_axis].into_iter().chain((0..CHANNELS).rev().filter(|&axis| axis != row_axis)) {
        let (extent, step) = (geometry.axes[axis].output, if axis == row_axis { tile.rows } else { 1 });
        // Transposing wants long rows, and a patch wants several lines.
        let mut limit = if is_staged && axis == row_axis { pixels.clamp(64, 256) } else { pixels };
        loop {
            block[axis] = even_block(extent, limit, step).min(extent);
            if !is_staged || limit <= step || staged_elements(&block) <= staging_budget {
                break;
            }
            limit = limit.min(extent) / 2;
        }
        pixels /= block[axis];
    }
    (block, block_panels)
}
