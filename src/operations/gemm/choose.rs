//! The planner: which way round to multiply, where to read B, the tile, where to read A, and the blocks.

use kernelsmith_codegen::generators::contract::{Product, Tile};

use super::blocking::{BlockSize, Blocking, DEPTH_STEP, MAX_BLOCK_DEPTH};
use super::cost::cycles;
use super::shape::{ROWS, Shape};
use crate::plan::Packing;
use crate::plan::choices::{Chooser, Label};
use crate::plan::cost::{Contraction, Machine, cheapest, cheapest_first};
use crate::problem::Result;

/// The tile comes before the blocks, so it is chosen for a depth at which this many columns fill the second level.
const NOMINAL_COLUMNS: usize = 128;
/// No tile that several rows share has more columns.
const WIDEST_PANEL: usize = 64;

/// Where the kernel reads B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BSource {
    Packed,
    InPlace,
    /// Each block is packed into scratch.
    Staged,
}

/// What the planner chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Choice {
    pub tile: Tile,
    pub b: BSource,
    /// Each block of A is copied into scratch, row by row.
    pub stages_a: bool,
    pub block: BlockSize,
    /// Inside a block, each tile of rows meets all panels before the next.
    pub rows_outermost: bool,
}

/// The first two decisions, on which all others depend: the product or its transpose, and where B is read.
#[derive(Clone, Copy)]
pub(super) struct Form<'a> {
    pub shape: &'a Shape,
    pub b: BSource,
    pub machine: &'a Machine,
    /// The width of B's panels, if it is packed already.
    width: Option<usize>,
}

/// One of `shapes`, with the choice for it and its time. `packed` is B's packing, if that is settled.
pub(super) fn choose(
    shapes: &[Shape],
    sources: &[BSource],
    packed: Option<&Packing>,
    machine: &Machine,
    chooser: &mut Chooser,
) -> Result<(Shape, Choice, f32)> {
    let width = packed.map(|packing| packing.first().width);
    let forms = shapes.iter().flat_map(|shape| sources.iter().map(move |&b| Form { shape, b, machine, width }));
    let priced = forms.filter_map(|form| form.best_tile().map(|(tile, cycles)| ((form, tile), cycles)));
    let (best, _) = cheapest(priced.clone()).ok_or_else(|| Packing::mismatch(packed, "packed for its own back end"))?;
    let labels: [Label<(Form, Tile)>; 2] = [
        ("order", |(form, _)| if form.shape.is_transposed { "transposed" } else { "plain" }.into()),
        ("b", |(form, _)| if form.b == BSource::Packed { "packed".into() } else { place(form.b == BSource::Staged) }),
    ];
    let (form, tile) = chooser.pick(&labels, best, || cheapest_first(priced))?;
    let tile = chooser.tile(machine, form.contractions(), tile)?;
    let choice = form.choose_after(tile, chooser)?;
    Ok((form.shape.clone(), choice, cycles(&form, &choice)))
}

fn place(is_staged: bool) -> String {
    if is_staged { "staged" } else { "in-place" }.into()
}

impl Form<'_> {
    /// Dot products load A in vectors. Broadcasts reach any layout, but a long stride along the depth takes a new
    /// cache line at every step.
    fn prefers_staged_a(&self, product: Product) -> bool {
        let Shape { a, depth, .. } = *self.shape;
        a.depth != 1 && (product == Product::Dot || depth * a.depth > self.machine.caches.l1 / a.element.bytes())
    }

    /// All rows and columns, over a typical block of the depth.
    pub fn contraction(&self, product: Product, stages_a: bool) -> Contraction {
        let shape = self.shape;
        let depth = shape.depth.min(self.machine.caches.l2 / shape.b.element.bytes() / NOMINAL_COLUMNS);
        let dense = Contraction {
            a_row: if stages_a { 1 } else { shape.a.strides[ROWS] },
            is_padded: self.b == BSource::Packed,
            epilogue: shape.sink.cost(),
            width: self.width,
            ..Contraction::new(shape.b.element, product, [shape.rows(), shape.columns(), depth])
        };
        if self.is_scattered(product, WIDEST_PANEL) { self.scatter(dense) } else { dense }
    }

    /// One for each kind of product that can read B.
    fn contractions(&self) -> impl Iterator<Item = Contraction> {
        let can_read_b = |&product: &Product| self.b != BSource::InPlace || self.shape.has_vectors_of_b(product);
        let products = [Product::Outer, Product::Dot].into_iter().filter(can_read_b);
        products.map(|product| self.contraction(product, self.prefers_staged_a(product)))
    }

    /// The tile that leads to the fastest plan, with that plan's time.
    fn best_tile(&self) -> Option<(Tile, f32)> {
        cheapest(self.contractions().filter_map(|contraction| {
            let (tile, _) = self.machine.best_tile(&contraction)?;
            let choice = self.choose_after(tile, &mut Chooser::default()).ok()?;
            Some((tile, cycles(self, &choice)))
        }))
    }

    /// The decisions that follow the tile.
    fn choose_after(&self, tile: Tile, chooser: &mut Chooser) -> Result<Choice> {
        let shape = self.shape;
        let must_stage_a = tile.product == Product::Dot && shape.a.depth != 1;
        let label: Label<bool> = ("a", |&is_staged| place(is_staged));
        let stages_a = chooser.pick(&[label], self.prefers_staged_a(tile.product), || [true, must_stage_a])?;

        let blocking = Blocking::new(self, tile, stages_a);
        let all_columns = shape.columns().next_multiple_of(tile.columns);
        let all_rows = shape.rows().next_multiple_of(tile.rows);
        let depth = chooser.block("block-depth", blocking.depth(), DEPTH_STEP, shape.depth.min(MAX_BLOCK_DEPTH))?;
        let columns = chooser.block("block-columns", blocking.columns(depth), tile.columns, all_columns)?;
        let rows = chooser.block("block-rows", blocking.rows(depth, columns), tile.rows, all_rows)?;

        let label: Label<bool> = ("outer-loop", |&is_rows| if is_rows { "rows" } else { "columns" }.into());
        let rows_outermost = chooser.pick(&[label], blocking.has_rows_outermost(), || [true, false])?;
        Ok(Choice { tile, b: self.b, stages_a, block: BlockSize { rows, columns, depth }, rows_outermost })
    }
}
