//! The sizes of blocks. A strategy says what stays in which cache, and the sizes follow from its share of that cache.

use kernelsmith_codegen::generators::contract::{Product, Tile};

use super::choose::{BSource, Form};
use super::scattered::MAX_BAND_DEPTH;
use crate::plan::cost::constants::SHALLOW_DEPTH;
use crate::plan::cost::even_block;

/// The share of a cache for what is held there while all else streams past.
const HELD_SHARE: f32 = 0.5;
/// The share of the second-level cache for a block of B, beside the rows of A and C that it meets.
pub(super) const BLOCK_L2_SHARE: f32 = 0.25;
/// The same for one panel of B.
const PANEL_L2_SHARE: f32 = 0.125;
/// The same for one row of a block's sums.
const SUMS_ROW_L2_SHARE: f32 = 1.0 / 64.0;
/// What takes this many times the second-level cache comes from a far one.
const FAR_L2_SHARE: f32 = 2.0;

/// The longest sum in one call, so that its blocks are few enough to add up with little rounding.
pub(super) const MAX_BLOCK_DEPTH: usize = 1 << 13;
/// Blocks of the depth are whole vectors on every back end.
pub(super) const DEPTH_STEP: usize = 16;
/// A staged block may always be this deep, so that carrying its sums to the next costs little.
const STAGED_DEPTH: usize = 256;
/// Up to this depth, a tile takes less time than fetching its lines of C one by one from a far cache.
const FAR_SHALLOW_DEPTH: usize = 128;
/// A block may always have this many rows, which pay for fetching its part of B.
const LEAST_BLOCK_ROWS: usize = 96;
/// More rows than this save no more of that, and their sums take more scratch.
const MAX_BLOCK_ROWS: usize = 1024;
/// The rows that meet one band of a scattered B, whose sums are carried from band to band.
const BAND_BLOCK_ROWS: usize = 256;
/// With more tiles of rows than this, reading A only once repays holding a staged B.
const HELD_B_ROW_TILES: usize = 16;

/// The largest block. Its rows and columns are whole tiles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BlockSize {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    /// B stays in the second level, or C takes as long to write as to compute. A and C are walked once, row by row.
    RowByRow,
    /// A lone tile of rows reads a scattered B once, along a band of its rows at a time.
    StreamedBands,
    /// A band of a scattered B stays in the second level while the tiles of rows pass each of its panels.
    CachedBands,
    /// A staged block of B stays in the second level while many tiles of rows pass, each of which reads A once.
    HeldB,
    /// A staged block of B shares the second level with the rows of A that pass each of its panels.
    StagedB,
    /// A staged block of A serves as many columns as the second level holds.
    StagedA,
    /// A lone tile of rows reads each panel once, so nothing needs to stay in a cache.
    StreamedPanels,
    /// Panels stay as near as they can, while rows of A pass from the second level.
    CachedPanels,
}

/// Gives the sizes one after the other, since each depends on those before it.
pub(super) struct Blocking<'a> {
    form: &'a Form<'a>,
    tile: Tile,
    stages_a: bool,
    strategy: Strategy,
}

impl Form<'_> {
    /// The elements that fit in a share of the first-level cache.
    fn in_l1(&self, share: f32) -> usize {
        (share * self.machine.caches.l1 as f32) as usize / self.shape.b.element.bytes()
    }

    fn in_l2(&self, share: f32) -> usize {
        (share * self.machine.caches.l2 as f32) as usize / self.shape.b.element.bytes()
    }
}

impl<'a> Blocking<'a> {
    pub fn new(form: &'a Form, tile: Tile, stages_a: bool) -> Blocking<'a> {
        let shape = form.shape;
        let row_tiles = shape.rows().div_ceil(tile.rows);
        let has_panels = shape.columns() > tile.columns;
        let has_bands = has_panels && form.is_scattered(tile.product, tile.columns) && form.needs_bands();
        let b_fits = shape.depth * shape.columns().next_multiple_of(tile.packed_width()) <= form.in_l2(BLOCK_L2_SHARE);
        let reuses_b = b_fits && !stages_a && (row_tiles > 1 || shape.batch() > 1);
        let is_c_far = shape.rows() * shape.columns() > form.in_l2(FAR_L2_SHARE);
        let shallow_depth = if is_c_far && !stages_a { FAR_SHALLOW_DEPTH } else { SHALLOW_DEPTH };
        let is_shallow = shape.depth <= shallow_depth && shape.rows() > shape.depth;
        let can_hold_b = tile.product == Product::Outer && !stages_a && row_tiles > HELD_B_ROW_TILES;
        let strategy = match form.b {
            _ if reuses_b || is_shallow => Strategy::RowByRow,
            _ if has_bands && row_tiles == 1 => Strategy::StreamedBands,
            _ if has_bands => Strategy::CachedBands,
            BSource::Staged if can_hold_b => Strategy::HeldB,
            BSource::Staged => Strategy::StagedB,
            _ if stages_a => Strategy::StagedA,
            _ if row_tiles == 1 => Strategy::StreamedPanels,
            _ => Strategy::CachedPanels,
        };
        Blocking { form, tile, stages_a, strategy }
    }

    pub fn has_rows_outermost(&self) -> bool {
        matches!(self.strategy, Strategy::RowByRow | Strategy::HeldB)
    }

    pub fn depth(&self) -> usize {
        let form @ Form { shape, .. } = self.form;
        let panel_depth = (form.in_l2(PANEL_L2_SHARE) / self.tile.columns).min(MAX_BLOCK_DEPTH);
        let staged_depth = |depth: usize| depth.max(STAGED_DEPTH).min(panel_depth);
        let limit = match self.strategy {
            Strategy::RowByRow | Strategy::StreamedPanels => MAX_BLOCK_DEPTH,
            Strategy::StreamedBands => form.band_depth().max(form.in_l1(1.0) / shape.columns()),
            Strategy::CachedBands => panel_depth.min(MAX_BAND_DEPTH),
            Strategy::HeldB | Strategy::StagedB => staged_depth(form.in_l2(PANEL_L2_SHARE) / shape.columns()),
            Strategy::StagedA => staged_depth(form.in_l1(1.0) / shape.rows()),
            Strategy::CachedPanels => panel_depth,
        };
        even_block(shape.depth, limit, DEPTH_STEP).min(shape.depth)
    }

    pub fn columns(&self, depth: usize) -> usize {
        let form = self.form;
        let b_elements = match self.strategy {
            Strategy::StreamedPanels | Strategy::CachedPanels => form.in_l1(HELD_SHARE),
            Strategy::CachedBands | Strategy::StagedB => form.in_l2(BLOCK_L2_SHARE),
            Strategy::RowByRow | Strategy::HeldB => form.in_l2(HELD_SHARE),
            Strategy::StagedA => form.in_l2(1.0),
            Strategy::StreamedBands => usize::MAX,
        };
        let limit = (b_elements / depth.max(1)).min(form.in_l2(SUMS_ROW_L2_SHARE));
        even_block(form.shape.columns(), limit, self.tile.columns)
    }

    pub fn rows(&self, depth: usize, columns: usize) -> usize {
        let form @ Form { shape, .. } = self.form;
        let waiting_sums = if depth < shape.depth || !shape.c_has_contiguous_columns() { columns } else { 0 };
        let rows_in_l2 = |share: f32, a_depth: usize| form.in_l2(share) / (waiting_sums + a_depth).max(1);
        let limit = match form.b {
            // Each block of rows stages B again, which costs more than rows that come from a far cache.
            BSource::Staged if self.strategy == Strategy::RowByRow && waiting_sums == 0 => MAX_BLOCK_ROWS,
            BSource::Staged => rows_in_l2(FAR_L2_SHARE, depth),
            _ if self.strategy == Strategy::CachedBands => BAND_BLOCK_ROWS,
            _ => rows_in_l2(HELD_SHARE, if self.stages_a { depth } else { shape.depth }).max(LEAST_BLOCK_ROWS),
        };
        even_block(shape.rows(), limit.min(MAX_BLOCK_ROWS), self.tile.rows)
    }
}
