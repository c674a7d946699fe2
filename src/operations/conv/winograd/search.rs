//! Searches the Winograd tiles that meet an accuracy budget.

use arrayvec::ArrayVec;
use kernelsmith_codegen::winograd::{AxisTile, MAX_POINTS};

use super::tiling::tiles_along;
use crate::operations::conv::geometry::{Axis, Geometry};
use crate::plan::choices::{Extents, Label};
use crate::plan::cost::even_block;
use crate::plan::unravel;

/// Limits that keep transforms short and their buffers in the first-level cache.
pub(super) const MAX_AXIS_POINTS: usize = 24;
const MAX_TILE_POINTS: usize = 400;
/// Limits on the taps of one part. Long parts leave few points for outputs, so shorter ones are tried too.
const PART_TAPS: [usize; 2] = [7, 4];
/// The tiles that a rough estimate passes on to a full model.
const FINALISTS: usize = 3;

/// The decisions that single out a tile, for [`Chooser::pick`](crate::plan::choices::Chooser::pick).
pub const TILE_LABELS: &[Label<[AxisTile; 3]>] = &[
    ("tile", |axes| Extents(axes.map(|axis| axis.outputs)).to_string()),
    ("part-taps", |axes| Extents(axes.map(|axis| axis.part_taps)).to_string()),
];

/// How the products at one point are summed.
#[derive(Clone, Copy)]
pub struct Sum {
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
}

/// One way to tile one axis.
#[derive(Clone, Copy)]
pub(super) struct AxisOption {
    pub tile: AxisTile,
    tiles: f32,
    pub points: f32,
    pub slots: f32,
    /// Instructions for one line of each transform.
    pub input_operations: f32,
    pub output_operations: f32,
    /// By how much the output transform multiplies the variance of the points' errors.
    amplification: f32,
}

impl AxisOption {
    fn new(axis: &Axis, tile: AxisTile) -> AxisOption {
        let [input_operations, output_operations] = tile.line_operations().map(|count| count as f32);
        AxisOption {
            tile,
            tiles: tiles_along(axis, tile.outputs) as f32,
            points: tile.points() as f32,
            slots: tile.window() as f32,
            input_operations,
            output_operations,
            amplification: tile.amplification(axis.input / axis.dilation),
        }
    }
}

/// One way to tile the image.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub(super) options: [AxisOption; 3],
    /// The tiles that cover all images of the batch.
    pub tiles: f32,
    /// The points of one tile, and the input pixels that it reads.
    pub points: f32,
    pub(super) slots: f32,
}

impl Candidate {
    pub fn new(geometry: &Geometry, axes: [AxisTile; 3]) -> Candidate {
        Candidate::of(geometry, [0, 1, 2].map(|axis| AxisOption::new(&geometry.axes[axis + 1], axes[axis])))
    }

    fn of(geometry: &Geometry, options: [AxisOption; 3]) -> Candidate {
        let product = |count: fn(&AxisOption) -> f32| options.iter().map(count).product::<f32>();
        let tiles = geometry.axes[0].output as f32 * product(|axis| axis.tiles);
        Candidate { options, tiles, points: product(|axis| axis.points), slots: product(|axis| axis.slots) }
    }

    pub fn axes(&self) -> [AxisTile; 3] {
        self.options.map(|axis| axis.tile)
    }

    /// The relative L2 error to expect at most on zero-mean data.
    pub fn error(&self, sum: &Sum) -> f32 {
        // An error that is measured on few samples can be two standard errors high. The variance allows for a tenth.
        let scatter = ((1.0 + 2.0 / sum.samples.sqrt()) / 1.1).max(1.0);
        scatter * (sum.variance() * self.options.iter().map(|axis| axis.amplification).product::<f32>()).sqrt()
    }
}

fn options(axis: &Axis, packed: Option<AxisTile>) -> Vec<AxisOption> {
    // With one tap the stride only separates tiles.
    let stride = if axis.taps == 1 { 1 } else { axis.stride };
    let taps = axis.taps;
    if let Some(tile) = packed {
        let fits = (tile.taps, tile.stride) == (taps, stride);
        return fits.then(|| AxisOption::new(axis, tile)).into_iter().collect();
    }
    let mut options = Vec::new();
    let mut parts = PART_TAPS.map(|limit| even_block(taps.div_ceil(stride), limit, 1)).to_vec();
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
pub fn candidates(geometry: &Geometry, packed: Option<[AxisTile; 3]>) -> impl Iterator<Item = Candidate> {
    let options = [0, 1, 2].map(|axis| options(&geometry.axes[axis + 1], packed.map(|axes| axes[axis])));
    let counts = options.each_ref().map(Vec::len);
    (0..counts.iter().product()).filter_map(move |index| {
        let index = unravel(index, counts);
        let axes = [0, 1, 2].map(|axis| options[axis][index[axis]]);
        let size = axes.iter().map(|axis| axis.points.max(axis.slots)).product::<f32>();
        let is_useful = size <= MAX_TILE_POINTS as f32 && axes.iter().any(|axis| axis.tile.outputs > 1);
        is_useful.then(|| Candidate::of(geometry, axes))
    })
}

/// A tile that is worth a closer look.
#[derive(Clone, Copy)]
pub struct Finalist {
    pub candidate: Candidate,
    /// The [`Sum::terms`] that keep it within the budget.
    pub terms: usize,
    pub cycles: f32,
}

/// The few tiles with the least `cycles`, best first, or why there is none. Each has the first of `sums` that is
/// within the budget. `packed` is the only tile to try.
pub fn finalists(
    geometry: &Geometry,
    packed: Option<[AxisTile; 3]>,
    sums: &[Sum],
    budget: f32,
    cycles: impl Fn(&Candidate, usize) -> f32,
) -> Result<ArrayVec<Finalist, { FINALISTS + 1 }>, &'static str> {
    if packed.is_none() && geometry.axes.iter().all(|axis| axis.taps <= axis.stride) {
        return Err("no two outputs share an input, so there is no multiplication to save");
    }
    let mut finalists = ArrayVec::<Finalist, _>::new();
    let mut reason = "the kernel or the stride is too large";
    for candidate in candidates(geometry, packed) {
        reason = "no tile meets the accuracy budget";
        if let Some(&Sum { terms, .. }) = sums.iter().find(|sum| candidate.error(sum) <= budget) {
            let cycles = cycles(&candidate, terms);
            let rank = finalists.partition_point(|other| other.cycles <= cycles);
            finalists.insert(rank, Finalist { candidate, terms, cycles });
            finalists.truncate(FINALISTS);
        }
    }
    if finalists.is_empty() { Err(reason) } else { Ok(finalists) }
}
