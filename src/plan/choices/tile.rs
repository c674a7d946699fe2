//! The decisions that make a register tile.

use kernelsmith_codegen::generators::contract::{Product, Tile};

use super::Chooser;
use crate::plan::cost::{Machine, Work};
use crate::problem::Result;

impl Chooser {
    /// A tile for one of `works` that fits the registers. Unless told otherwise, it is `own`, or
    /// else the fastest in the model.
    pub fn tile(
        &mut self,
        machine: &Machine,
        works: impl IntoIterator<Item = Work>,
        own: Option<Tile>,
    ) -> Result<Tile> {
        let mut tiles = Vec::new();
        for work in works {
            let shapes = machine.widths().flat_map(|lanes| machine.shapes(&work, lanes));
            for tile in shapes.flat_map(|shape| machine.heights(&work, shape)) {
                tiles.push((tile, if own == Some(tile) { 0.0 } else { machine.contract(&work, &tile) }));
            }
        }
        tiles.sort_by(|first, second| first.1.total_cmp(&second.1));
        self.narrow("product", &mut tiles, |(tile, _)| match tile.product {
            Product::Outer => "outer",
            Product::Grouped { .. } => "grouped",
            Product::Dot => "dot",
        })?;
        self.narrow("lanes", &mut tiles, |(tile, _)| tile.lanes)?;
        self.narrow("held-taps", &mut tiles, |(tile, _)| tile.taps)?;
        self.narrow("columns", &mut tiles, |(tile, _)| tile.columns)?;
        self.narrow("rows", &mut tiles, |(tile, _)| tile.rows)?;
        Ok(tiles[0].0)
    }
}
