//! Searches the Winograd tiles that meet an accuracy budget.

use arrayvec::ArrayVec;
use kernelsmith_codegen::winograd::{AxisTile, MAX_POINTS};

use super::tiling::tiles_along;
use crate::operations::conv::geometry::{Axis, Geometry};
use crate::plan::cost::{Machine, even_block, overlap};
use crate::plan::unravel;

/// Limits that keep transforms short and their buffers in the first-level cache.
pub(super) const MAX_AXIS_POINTS: usize = 24;
const MAX_TILE_POINTS: usize = 400;
/// The tiles that a rough estimate passes on to a full model.
const FINALISTS: usize = 3;
/// Calling a kernel, with the work of finding its arguments.
pub(super) const CALL_CYCLES: f32 = 40.0;

/// How the products at one point are summed.
#[derive(Clone, Copy)]
pub(in crate::operations::conv) struct Sum {
    /// Products in each part, which is summed on its own.
    pub terms: usize,
    pub parts: usize,
    /// About how many independent errors the whole result has.
    pub samples: f32,
}

impl Sum {
    /// The variance of the relative error at one point.
    ///
    /// Each addition rounds in proportion to the sum so far, so `n` terms have `n / 2` times the variance of one
    /// rounding. The transforms add a few more roundings.
    pub fn variance(&self) -> f32 {
        /// The root mean square of one relative rounding error, with about a fifth added for safety.
        const ROUNDING: f32 = 2.9e-8;
        const TRANSFORM_ROUNDINGS: f32 = 16.0;
        ROUNDING * ROUNDING * ((self.terms + self.parts) as f32 / 2.0 + TRANSFORM_ROUNDINGS)
    }

    /// The relative L2 error to expect at most on zero-mean data, once the last transform has amplified it.
    pub fn error(&self, axes: &[AxisOption; 3]) -> f32 {
        let scatter = ((1.0 + 2.0 / self.samples.sqrt()) / 1.1).max(1.0);
        scatter * (self.variance() * axes.iter().map(|axis| axis.amplification).product::<f32>()).sqrt()
    }
}

/// One way to tile one axis.
#[derive(Clone, Copy)]
pub(in crate::operations::conv) struct AxisOption {
    pub tile: AxisTile,
    pub tiles: f32,
    pub points: f32,
    pub slots: f32,
    /// Instructions for one line of the input and of the output transform.
    operations: [f32; 2],
    amplification: f32,
}

impl AxisOption {
    pub fn all(geometry: &Geometry, tiles: [AxisTile; 3]) -> [AxisOption; 3] {
        [0, 1, 2].map(|axis| AxisOption::new(&geometry.axes[axis + 1], tiles[axis]))
    }

    fn new(axis: &Axis, tile: AxisTile) -> AxisOption {
        AxisOption {
            tile,
            tiles: tiles_along(axis, tile.outputs) as f32,
            points: tile.points() as f32,
            slots: tile.window() as f32,
            operations: tile.line_operations().map(|count| count as f32),
            amplification: tile.amplification(axis.input / axis.dilation),
        }
    }
}

fn options(axis: &Axis, packed: Option<AxisTile>) -> Vec<AxisOption> {
    // With one tap the stride only separates tiles.
    let (taps, stride) = (axis.taps, if axis.taps == 1 { 1 } else { axis.stride });
    if let Some(tile) = packed {
        let fits = (tile.taps, tile.stride) == (taps, stride);
        return fits.then(|| AxisOption::new(axis, tile)).into_iter().collect();
    }
    let (phase_taps, mut options) = (taps.div_ceil(stride), Vec::new());
    // Many taps in one part leave few points for outputs, so also try them in parts of at most 4.
    let mut parts = vec![even_block(phase_taps, 7, 1), even_block(phase_taps, 4, 1)];
    parts.dedup();
    for part_taps in parts.into_iter().filter(|_| taps <= MAX_AXIS_POINTS) {
        for outputs in 1..=if part_taps > 1 { MAX_POINTS + 1 - part_taps } else { 1 } {
            let tile = AxisTile { outputs, taps, stride, part_taps };
            let is_useful = outputs <= 2 || tiles_along(axis, outputs) < tiles_along(axis, outputs - 1);
            if is_useful && tile.points().max(tile.window()) <= MAX_AXIS_POINTS {
                options.push(AxisOption::new(axis, tile));
            }
        }
    }
    options
}

/// Every tile within the limits, or only `packed`.
pub(in crate::operations::conv) fn tiles(
    geometry: &Geometry,
    packed: Option<[AxisTile; 3]>,
) -> impl Iterator<Item = [AxisOption; 3]> {
    let options = [0, 1, 2].map(|axis| options(&geometry.axes[axis + 1], packed.map(|axes| axes[axis])));
    let counts = options.each_ref().map(Vec::len);
    let indices = (0..counts.iter().product()).map(move |index| unravel(index, counts));
    indices.map(move |index| [0, 1, 2].map(|axis| options[axis][index[axis]])).filter(|axes| {
        let size = axes.iter().map(|axis| axis.points.max(axis.slots)).product::<f32>();
        size <= MAX_TILE_POINTS as f32 && axes.iter().any(|axis| axis.tile.outputs > 1)
    })
}

/// The cycles of the input and of the output transform, for one tile and one vector.
pub(in crate::operations::conv) fn transform_cycles(
    machine: &Machine,
    axes: [&AxisOption; 3],
    lanes: usize,
) -> [f32; 2] {
    let (multiply_add, store, load) = (machine.multiply_add(lanes), machine.store(lanes), machine.load(lanes));
    let stage = |which: usize, from: fn(&AxisOption) -> f32, to: fn(&AxisOption) -> f32| {
        let (mut size, mut cycles) = (axes.iter().map(|axis| from(axis)).product::<f32>(), 0.0);
        for axis in axes.iter().rev().filter(|axis| axis.points > 1.0) {
            let lines = size / from(axis);
            cycles += lines
                * (overlap(axis.operations[which] * multiply_add, to(axis) * store + from(axis) * load / 2.0) + 3.0);
            size = lines * to(axis);
        }
        (cycles + CALL_CYCLES * lanes as f32 / 16.0, size)
    };
    let (input, _) = stage(0, |axis| axis.slots, |axis| axis.points);
    let (output, outputs) = stage(1, |axis| axis.points, |axis| axis.tile.outputs as f32);
    // With few registers, the constants and a part of each line pass through memory.
    let crowding = if machine.capabilities.vector_registers <= 16 { 1.25 } else { 1.0 };
    [crowding * input, crowding * (output + outputs * store)]
}

/// A tile, the terms in each part of its sums, and a rough time.
pub(in crate::operations::conv) type Finalist = ([AxisOption; 3], usize, f32);

/// The few tiles with the least `cycles`, best first, or why there is none. Each has the first of `sums` that is
/// within the budget. `packed` is the only tile to try.
pub(in crate::operations::conv) fn finalists(
    geometry: &Geometry,
    packed: Option<[AxisTile; 3]>,
    sums: &[Sum],
    budget: f32,
    cycles: impl Fn(&[AxisOption; 3], usize) -> f32,
) -> Result<ArrayVec<Finalist, { FINALISTS + 1 }>, &'static str> {
    if packed.is_none() && geometry.axes.iter().all(|axis| axis.taps <= axis.stride) {
        return Err("no two outputs share an input, so there is no multiplication to save");
    }
    let (mut finalists, mut reason) = (ArrayVec::<Finalist, _>::new(), "the kernel or the stride is too large");
    for axes in tiles(geometry, packed) {
        reason = "no tile meets the accuracy budget";
        if let Some(sum) = sums.iter().find(|sum| sum.error(&axes) <= budget) {
            let cycles = cycles(&axes, sum.terms);
            finalists.insert(finalists.partition_point(|other| other.2 <= cycles), (axes, sum.terms, cycles));
            finalists.truncate(FINALISTS);
        }
    }
    if finalists.is_empty() { Err(reason) } else { Ok(finalists) }
}
