//! Where each tile lies in the image.
//!
//! Along a dilated axis, outputs one dilation apart form a dense convolution of their own, so a tile's outputs and
//! inputs are that far apart, and neighbouring tiles belong to successive phases.

use std::fmt;
use std::ops::Range;

use kernelsmith_codegen::generators::contract::Window;
use kernelsmith_codegen::generators::transform::{MAX_CHANNELS, Transform};
use kernelsmith_codegen::winograd::{AxisTile, Stage};

use super::POINT;
use crate::operations::conv::geometry::{Axis, Geometry};
use crate::plan::unravel;

/// How many pixels of one row are transposed together, where a tensor is not channels-last.
const RUN_PIXELS: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    /// The image and the tile along the depth, the height and the width.
    image: [Axis; 3],
    pub(super) axes: [AxisTile; 3],
    /// Tiles along the batch and each spatial axis.
    grid: [usize; 4],
    pub tiles: usize,
    /// Multiplications for each tile and pair of channels.
    pub points: usize,
    /// Inside a tile, the width is the outermost axis instead of the innermost.
    is_reversed: bool,
}

/// Some neighbouring tiles of one row.
pub struct Run {
    /// The first output pixel.
    pub corner: [usize; 4],
    pub tiles: Range<usize>,
}

/// The tiles that cover an axis.
pub(super) fn tiles_along(axis: &Axis, outputs: usize) -> usize {
    let period = outputs * axis.dilation;
    axis.output / period * axis.dilation + axis.dilation.min(axis.output % period)
}

impl Tiling {
    pub fn new(geometry: &Geometry, axes: [AxisTile; 3], is_reversed: bool) -> Tiling {
        let [batch, image @ ..] = geometry.axes;
        let [depth, height, width] = [0, 1, 2].map(|axis| tiles_along(&image[axis], axes[axis].outputs));
        let grid = [batch.output, depth, height, width];
        let points = axes.into_iter().map(AxisTile::points).product();
        Tiling { image, axes, grid, tiles: grid.iter().product(), points, is_reversed }
    }

    /// Splits `tiles` into runs of at most `longest`.
    pub fn runs(&self, mut tiles: Range<usize>, longest: usize) -> impl Iterator<Item = Run> {
        std::iter::from_fn(move || {
            let index = unravel(tiles.clone().next()?, self.grid);
            let first = |axis: usize| {
                let tile = index[axis + 1];
                match self.image[axis].dilation {
                    1 => tile * self.axes[axis].outputs,
                    dilation => tile / dilation * dilation * self.axes[axis].outputs + tile % dilation,
                }
            };
            let start = tiles.start;
            tiles.start += longest.min(tiles.len()).min(self.grid[3] - index[3]);
            Some(Run { corner: [index[0], first(0), first(1), first(2)], tiles: start..tiles.start })
        })
    }

    /// The first output pixel of one of a run's tiles.
    pub fn corner(&self, run: &Run, tile: usize) -> [usize; 4] {
        let [n, d, h, w] = run.corner;
        [n, d, h, w + (tile - run.tiles.start) * self.axes[2].outputs]
    }

    /// How many tiles make a run that is worth transposing, if they are `step` pixels apart.
    pub fn run_length(&self, step: usize) -> usize {
        // With a dilation, neighbouring tiles interleave instead of lining up.
        if self.image[2].dilation == 1 { (RUN_PIXELS / step).max(1) } else { 1 }
    }

    /// For each axis, a window whose taps are a tile's inputs, or else its outputs.
    pub fn windows(&self, of_inputs: bool) -> [Window; 3] {
        [0, 1, 2].map(|index| match (self.image[index], self.axes[index]) {
            (axis, tile) if of_inputs => Window { taps: tile.window(), ..axis.window() },
            (axis, tile) => Window { taps: tile.outputs, stride: 1, before: 0, extent: axis.output, ..axis.window() },
        })
    }

    /// The strides of a tile's pixels along each axis, in a tensor with these strides.
    pub fn dilated(&self, strides: &[usize]) -> [usize; 3] {
        [0, 1, 2].map(|axis| strides[axis + 1].wrapping_mul(self.image[axis].dilation))
    }

    /// The strides of a dense array of slots with these extents, in the order of the transforms.
    pub fn slot_order(&self, [depth, height, width]: [usize; 3]) -> [usize; 3] {
        if self.is_reversed { [1, depth, depth * height] } else { [height * width, width, 1] }
    }

    pub fn transform(&self, stage: Stage, lanes: usize, tail: usize) -> Transform {
        let order = if self.is_reversed { [2, 1, 0] } else { [0, 1, 2] };
        Transform { element: POINT, lanes, stage, axes: order.map(|axis| self.axes[axis]).into(), tail }
    }

    /// How many outputs of the tiles at `corner` are inside the destination, along each axis.
    pub fn outputs(&self, corner: [usize; 4], tiles: usize) -> [usize; 3] {
        [0, 1, 2].map(|index| {
            let axis = &self.image[index];
            let left = axis.output - corner[index + 1];
            let left = if axis.dilation == 1 { left } else { left.div_ceil(axis.dilation) };
            left.min(self.axes[index].outputs * if index == 2 { tiles } else { 1 })
        })
    }

    /// The strides of a dense array of one tile's outputs, each of so many `channels`.
    pub fn output_strides(&self, channels: usize) -> [usize; 3] {
        self.slot_order(self.axes.map(|tile| tile.outputs)).map(|slots| slots * channels)
    }

    /// The outputs in a whole tile.
    pub fn tile_outputs(&self) -> usize {
        self.axes.iter().map(|tile| tile.outputs).product()
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |field: fn(&AxisTile) -> usize| {
            let used = self.axes.iter().skip_while(|tile| tile.points() == 1);
            used.map(|tile| field(tile).to_string()).collect::<Vec<_>>().join("x")
        };
        let Tiling { points, tiles, .. } = self;
        write!(f, "F({}, {}), {points} points, {tiles} tiles", list(|tile| tile.outputs), list(|tile| tile.taps))
    }
}

/// `channels` in pieces that a transform takes at once.
pub fn pieces(channels: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    channels.clone().step_by(MAX_CHANNELS).map(move |start| start..channels.end.min(start + MAX_CHANNELS))
}
