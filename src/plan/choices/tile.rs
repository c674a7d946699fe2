//! The decisions that make a register tile.

use kernelsmith_codegen::generators::contract::Tile;

use super::{Chooser, Label};
use crate::plan::cost::{Contraction, Machine, cheapest_first};
use crate::problem::Result;

const LABELS: &[Label<Tile>] = &[
    ("product", |tile| tile.product.to_string()),
    ("lanes", |tile| tile.lanes.to_string()),
    ("held-taps", |tile| tile.taps.to_string()),
    ("columns", |tile| tile.columns.to_string()),
    ("rows", |tile| tile.rows.to_string()),
];

impl Chooser {
    /// `best`, or any other tile that fits the registers for one of the `contractions`.
    pub fn tile(
        &mut self,
        machine: &Machine,
        contractions: impl IntoIterator<Item = Contraction>,
        best: Tile,
    ) -> Result<Tile> {
        let timed_tiles = |contraction: Contraction| {
            let shapes = machine.widths().flat_map(|lanes| machine.shapes(&contraction, lanes));
            let tiles = shapes.flat_map(|shape| machine.heights(&contraction, shape));
            tiles.map(|tile| (tile, machine.contract(&contraction, &tile))).collect::<Vec<_>>()
        };
        self.pick(LABELS, best, || cheapest_first(contractions.into_iter().flat_map(timed_tiles)))
    }
}
