//! The loops around the kernel: blocks of rows and columns, and inside them blocks of the depth.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::{BStrides, Batch, Contract, Epilogue, Product, argument};

use super::choose::{Choice, Supply};
use super::shape::{COLUMNS, ITEMS, RANK, ROWS, Shape};
use super::staging::Staging;
use super::streams::Streams;
use crate::plan::cost::{describe, even_block};
use crate::plan::{
    Call, ContractArguments, Format, KernelId, KernelList, Outline, Program, RawAddress, piece, unravel,
};
use crate::problem::{Algorithm, Element};

#[derive(Debug)]
pub(super) struct Blocked {
    shape: Shape,
    choice: Choice,
    cycles: f32,
    /// The stride of B, as it is passed, along each batch axis.
    b_batch: [usize; ROWS],
    /// B as the kernel reads it.
    b: BStrides,
    /// For a whole block of the depth, and for the last.
    kernels: [KernelId; 2],
    staging: Staging,
    streams: Streams,
    /// The most products of the batch in one call.
    items: usize,
    /// One kernel call with three addresses does everything.
    is_one_call: bool,
}

impl Blocked {
    /// `format` is that of B if it is packed. With `is_small`, no other thread will ever help.
    pub fn new(
        shape: Shape,
        choice: Choice,
        cycles: f32,
        format: Option<&Format>,
        is_small: bool,
        list: &mut KernelList,
    ) -> Blocked {
        let Choice { tile, block: [block_rows, block_columns, block_depth], rows_outermost, .. } = choice;
        let (rows, columns, staging) = (shape.rows(), shape.columns(), Staging::new(&shape, &choice, list));
        let slab = format.map(|format| format.panels() * format.tap_panel());
        let b_batch: [usize; ROWS] = std::array::from_fn(|axis| shape.b.strides[axis] * slab.unwrap_or(1));
        let b = format.map_or_else(
            || staging.b_strides(&shape, &tile),
            |format| BStrides::packed(&tile, format.tap_panel(), true),
        );
        let a = staging.a_strides(&shape);

        let is_in_place = staging.bytes == 0;
        let is_one_call =
            is_small && is_in_place && shape.batch() == shape.extents[ITEMS] && shape.sink.strides.len() == 1;
        let is_one_block = is_in_place && block_rows >= rows && block_columns >= columns;
        let batch = (shape.extents[ITEMS] > 1 && (is_one_call || (is_one_block && choice.items > 1))).then(|| {
            let sink = shape.sink.strides.iter().map(|strides| strides[ITEMS]);
            let strides = [shape.a.strides[ITEMS], b_batch[ITEMS]].into_iter().chain(sink).collect();
            Batch { items: shape.extents[ITEMS], strides }
        });
        let b_sizes = [slab.unwrap_or(shape.depth * columns), b_batch[ITEMS]];
        let streams = if is_small { Streams::default() } else { Streams::new(&shape, &choice, b_sizes) };

        let kernels = list.add_with_last(shape.depth, block_depth, |depth| {
            let (c_row, epilogue) = match staging.finish {
                Some(_) => (staging.sums_row, Epilogue::none()),
                None => (shape.sink.destination()[ROWS], shape.sink.epilogue(ROWS)),
            };
            let contract = Contract {
                batch: batch.clone(),
                ranged: !is_one_call,
                rows_outermost,
                b_ahead: streams.b_ahead,
                partial_row: (block_depth < shape.depth).then_some(staging.sums_row),
                streams: streams.rates(),
                epilogue,
                ..Contract::new(tile, [rows, columns, depth], a, b, c_row)
            };
            contract.canonical()
        });
        let items = if batch.is_some() { choice.items } else { 1 };
        Blocked { shape, choice, cycles, b_batch, b, kernels, staging, streams, items, is_one_call }
    }

    /// The rows and the columns in a block, and the number of units along the batch, the rows and the columns.
    fn grid(&self, workers: usize) -> ([usize; 2], [usize; 3]) {
        let Choice { tile, block: [rows, columns, _], b, .. } = self.choice;
        let (extents, mut block) = ([self.shape.rows(), self.shape.columns()], [rows, columns]);
        let grid =
            |block: [usize; 2]| [self.shape.batch(), extents[0].div_ceil(block[0]), extents[1].div_ceil(block[1])];
        // Each block of rows stages B again, and narrow blocks read it in short runs. There the units stay as few as
        // keep the workers level.
        let mut splits = [(0, tile.rows, if b == Supply::Staged { 1 } else { 8 }), (1, tile.columns, 1)];
        // Dot products read each column of B on its own, so splitting them costs nothing.
        if tile.product == Product::Dot && extents[1] > extents[0] {
            splits = [(1, tile.columns, if self.choice.stages_a { 1 } else { 8 }), (0, tile.rows, 1)];
        }
        for (order, (axis, step, each)) in splits.into_iter().enumerate().filter(|_| workers > 1) {
            let units: usize = grid(block).iter().product();
            if order == 0 || units < workers || (units < 2 * workers && axis == 1) {
                let wanted = units.max(each * workers);
                let wanted = if wanted < 8 * workers { wanted.next_multiple_of(workers) } else { wanted };
                let size =
                    extents[axis].div_ceil(wanted.div_ceil(units / grid(block)[1 + axis])).next_multiple_of(step);
                block[axis] = block[axis].min(even_block(extents[axis], size, step));
            }
        }
        (block, grid(block))
    }

    /// Computes one block of some products of the batch, which differ only in their innermost index.
    unsafe fn run_block(&self, call: &Call, scratch: RawAddress, [items, rows, columns]: [Range<usize>; 3]) {
        let (shape, staging, Choice { tile, block: [.., block_depth], .. }) = (&self.shape, &self.staging, self.choice);
        let mut index = [0; RANK];
        index[..ROWS].copy_from_slice(&unravel::<ROWS>(items.start, std::array::from_fn(|axis| shape.extents[axis])));
        let (a, b) = if shape.is_transposed { (call.weights(), call.input()) } else { (call.input(), call.weights()) };
        let (a, b) = (a.at(&index, &shape.a.strides), b.at(&index, &self.b_batch));

        let first_panel = columns.start / tile.columns;
        let mut arguments = ContractArguments::new(rows.clone(), first_panel..columns.end.div_ceil(tile.columns));
        arguments.set_range(argument::ITEMS, 0..items.len());
        let sums = scratch.piece(staging.sums);
        let sums_origin = sums.origin(&[rows.start, columns.start], &[staging.sums_row, 1]);
        arguments.set(argument::PARTIAL, sums_origin);
        match staging.finish {
            Some(_) => arguments.set(argument::C, sums_origin),
            None => arguments.set_sink(call.sink_at(&shape.sink, &index)),
        }

        let parts = if block_depth < shape.depth { shape.depth.div_ceil(block_depth) } else { 1 };
        let mut add = |part: usize| {
            let depth = piece(part, block_depth, shape.depth);
            // SAFETY: the block is inside A and B, and the scratch was sized for the largest.
            let (part_a, part_b) = unsafe {
                let staged_b = staging.stage_b((call, scratch), shape, b, &depth, &columns);
                let staged_b = staged_b.map(|staged| staged.origin(&[first_panel], &[self.b.panel]));
                (
                    staging.supply_a((call, scratch), shape, a, &rows, &depth),
                    staged_b.unwrap_or(b.plus(depth.start * self.b.depth)),
                )
            };
            arguments.set(argument::A, part_a);
            arguments.set(argument::B, part_b);
            let origins = [a, b, arguments.address(argument::C, Element::F32), part_b.plus(first_panel * self.b.panel)];
            for (stream, start) in self.streams.starts(shape, origins, &rows).enumerate() {
                arguments.set(argument::STREAMS + stream, start);
            }
            arguments.set_part(part, parts);
            // SAFETY: the items, rows, panels and depth are inside every tensor, or inside the blocks that were staged.
            unsafe { call.kernel(self.kernels[usize::from(part + 1 == parts)]).call(&arguments.0) };
        };
        // The last part leaves the partial sums for C.
        let waiting = || (0..rows.len()).map(|row| (sums.plus(row * staging.sums_row), columns.len()));
        // SAFETY: the partial sums are one block of this worker's scratch.
        unsafe { staging.rounds.add_up(scratch, 0..parts - 1, waiting, |parts| parts.for_each(&mut add)) };
        add(parts - 1);
        if let Some(finish) = staging.finish {
            (index[ROWS], index[COLUMNS]) = (rows.start, columns.start);
            // SAFETY: the sums of this block, which no other worker has, are complete.
            unsafe { call.finish(finish, &[rows.len(), columns.len()], sums, call.sink_at(&shape.sink, &index)) };
        }
    }
}

impl Program for Blocked {
    fn slot_bytes(&self) -> usize {
        self.staging.bytes
    }

    fn cycles(&self) -> f32 {
        self.cycles
    }

    fn only_call(&self) -> Option<(KernelId, bool)> {
        self.is_one_call.then_some((self.kernels[0], self.shape.is_transposed))
    }

    fn outline(&self, workers: usize) -> Outline {
        let (Choice { tile, b, stages_a, block: [.., depth], .. }, ([rows, columns], grid)) =
            (self.choice, self.grid(workers));
        let units: usize = grid.iter().product();

        let place = |is_staged| if is_staged { "staged" } else { "in place" };
        let b = if b == Supply::Packed { "packed" } else { place(b == Supply::Staged) };
        let transposed = if self.shape.is_transposed { "of the transposed product: " } else { "" };
        let choices = vec![
            ("register tile", describe(&tile)),
            ("block", format!("{rows} rows x {columns} columns x {depth} deep")),
            (
                "operands",
                format!("{transposed}A {}, B {b}, C {}", place(stages_a), place(self.staging.finish.is_some())),
            ),
        ];
        let products = self.shape.extents.iter().product::<usize>() as f32 * self.shape.depth as f32;
        let work = vec![(self.kernels[0], products / tile.lanes as f32)];
        Outline { work, ..Outline::of_units(Algorithm::Direct, choices, units, workers, self.cycles) }
    }

    unsafe fn run(&self, call: &Call) {
        let (shape, ([block_rows, block_columns], grid)) = (&self.shape, self.grid(call.workers));
        if self.is_one_call {
            // SAFETY: this kernel takes no range and does the whole batch.
            return unsafe { self.run_block(call, call.slot(0), [0..1, 0..shape.rows(), 0..shape.columns()]) };
        }
        let (most_items, innermost) = (if grid[1..] == [1, 1] { self.items } else { 1 }, shape.extents[ITEMS]);
        call.for_each_range(grid.iter().product(), |slot, mut units| {
            while !units.is_empty() {
                let [item, row, column] = unravel(units.start, grid);
                let items = item..item + most_items.min(units.len()).min(innermost - item % innermost);
                units.start += items.len();
                let block =
                    [items, piece(row, block_rows, shape.rows()), piece(column, block_columns, shape.columns())];
                // SAFETY: the units are disjoint blocks of C, and each worker has its own slot.
                unsafe { self.run_block(call, call.slot(slot), block) };
            }
        });
    }
}
