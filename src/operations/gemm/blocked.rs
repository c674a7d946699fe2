//! The loops around the kernel: blocks of rows and columns, and inside them blocks of the depth.

use std::ops::Range;

use kernelsmith_codegen::generators::contract::{Batch, Contract, Epilogue, Product, argument};

use super::blocking::{BLOCK_L2_SHARE, BlockSize};
use super::choose::{BSource, Choice};
use super::shape::{ITEMS, RANK, ROWS, Shape};
use super::staging::Staging;
use super::streams::Streams;
use crate::plan::cost::{Machine, describe, even_block};
use crate::plan::{
    Call, ContractArguments, Format, KernelId, KernelList, Outline, Program, RawAddress, piece, unravel,
};
use crate::problem::Algorithm;

/// With this many blocks for each worker, uneven shares cost little.
const BLOCKS_FOR_EACH: usize = 8;

#[derive(Debug)]
pub(super) struct Blocked {
    shape: Shape,
    choice: Choice,
    cycles: f32,
    /// The stride of B, as it is passed, along each batch axis.
    b_batch: [usize; ROWS],
    /// For a whole block of the depth.
    kernel: KernelId,
    /// For the last, which may be shorter.
    last_kernel: KernelId,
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
        machine: &Machine,
        list: &mut KernelList,
    ) -> Blocked {
        let Choice { tile, block, rows_outermost, .. } = choice;
        let [.., rows, columns] = shape.extents;
        let staging = Staging::new(&shape, &choice, format, list);
        let slab = format.map(|format| format.panels() * format.tap_panel());
        let b_batch: [usize; ROWS] = std::array::from_fn(|axis| shape.b.strides[axis] * slab.unwrap_or(1));

        let is_in_place = staging.bytes == 0;
        let is_one_call =
            is_small && is_in_place && shape.batch() == shape.extents[ITEMS] && shape.sink.strides.len() == 1;
        let is_one_block = is_in_place && block.rows >= rows && block.columns >= columns;
        let cached_items = (BLOCK_L2_SHARE * machine.caches.l2 as f32 / shape.bytes()) as usize;
        let batch = (shape.extents[ITEMS] > 1 && (is_one_call || (is_one_block && cached_items > 1))).then(|| {
            let sink = shape.sink.strides.iter().map(|strides| strides[ITEMS]);
            let strides = [shape.a.strides[ITEMS], b_batch[ITEMS]].into_iter().chain(sink).collect();
            Batch { items: shape.extents[ITEMS], strides }
        });
        let b_len = slab.unwrap_or(shape.depth * columns);
        let streams =
            if is_small { Streams::default() } else { Streams::new(&shape, &choice, machine, b_len, b_batch[ITEMS]) };

        let [kernel, last_kernel] = list.add_with_last(shape.depth, block.depth, |depth| {
            let (c_row, epilogue) = match staging.finish {
                Some(_) => (staging.sums_row, Epilogue::none()),
                None => (shape.sink.destination()[ROWS], shape.sink.epilogue(ROWS)),
            };
            let contract = Contract {
                element: shape.b.element,
                batch: batch.clone(),
                ranged: !is_one_call,
                rows_outermost,
                b_ahead: streams.b_ahead,
                partial_row: (block.depth < shape.depth).then_some(staging.sums_row),
                streams: streams.rates(),
                epilogue,
                ..Contract::new(tile, [rows, columns, depth], staging.a_strides, staging.b_strides, c_row)
            };
            contract.canonical()
        });
        let items = if batch.is_some() { cached_items.max(1) } else { 1 };
        Blocked { shape, choice, cycles, b_batch, kernel, last_kernel, staging, streams, items, is_one_call }
    }

    /// The planned block, cut down until all workers have their share of blocks.
    fn block_for(&self, workers: usize) -> BlockSize {
        let Blocked { ref shape, choice: Choice { tile, block, b, stages_a, .. }, .. } = *self;
        if workers == 1 {
            return block;
        }
        let count = |block: BlockSize| shape.grid(block).iter().product::<usize>();
        // A smaller `size` along one axis, which turns so many `blocks` into at least `each` for each worker.
        let cut = |size: usize, extent: usize, step: usize, blocks: usize, each: usize| {
            let wanted = blocks.max(each * workers);
            let wanted = if wanted < BLOCKS_FOR_EACH * workers { wanted.next_multiple_of(workers) } else { wanted };
            let pieces = wanted.div_ceil(blocks / extent.div_ceil(size));
            size.min(even_block(extent, extent.div_ceil(pieces).next_multiple_of(step), step))
        };
        let cut_rows = |block: BlockSize, each| BlockSize {
            rows: cut(block.rows, shape.rows(), tile.rows, count(block), each),
            ..block
        };
        let cut_columns = |block: BlockSize, each| BlockSize {
            columns: cut(block.columns, shape.columns(), tile.columns, count(block), each),
            ..block
        };
        // A cut has the other factor staged once more, so then blocks stay as few as keep the workers level.
        if tile.product == Product::Dot && shape.columns() > shape.rows() {
            // Dot products read each column of B on its own, so cutting between columns costs nothing.
            let block = cut_columns(block, if stages_a { 1 } else { BLOCKS_FOR_EACH });
            if count(block) < workers { cut_rows(block, 1) } else { block }
        } else {
            // Narrow blocks read B in short runs, so the rows are cut first.
            let block = cut_rows(block, if b == BSource::Staged { 1 } else { BLOCKS_FOR_EACH });
            if count(block) < 2 * workers { cut_columns(block, 1) } else { block }
        }
    }

    /// Computes one block of some products of the batch, which differ only in their innermost index.
    unsafe fn run_block(&self, call: &Call, scratch: RawAddress, [items, rows, columns]: [Range<usize>; 3]) {
        let Blocked { ref shape, ref staging, choice: Choice { tile, block, .. }, .. } = *self;
        let mut index = [0; RANK];
        index[..ROWS].copy_from_slice(&unravel::<ROWS>(items.start, std::array::from_fn(|axis| shape.extents[axis])));
        let (a, b) = if shape.is_transposed { (call.weights(), call.input()) } else { (call.input(), call.weights()) };
        let a = a.at(&index, &shape.a.strides);
        let b = b.at(&index, &self.b_batch);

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

        let parts = if block.depth < shape.depth { shape.depth.div_ceil(block.depth) } else { 1 };
        let mut add = |part: usize| {
            let depth = piece(part, block.depth, shape.depth);
            let kernel = if part + 1 == parts { self.last_kernel } else { self.kernel };
            arguments.set_part(part, parts);
            // SAFETY: the items, rows, panels and depth are inside every tensor, or inside the blocks that are staged,
            // and the scratch was sized for the largest of those.
            unsafe {
                let panels = staging.supply_b(call, scratch, shape, b, &depth, &columns);
                arguments.set(argument::A, staging.supply_a(call, scratch, shape, a, &rows, &depth));
                arguments.set(argument::B, panels);
                self.streams.aim(&mut arguments, shape, a, b, panels.plus(first_panel * staging.b_strides.panel));
                call.kernel(kernel).call(&arguments.0);
            }
        };
        // The last part leaves the partial sums for C.
        let waiting = || (0..rows.len()).map(|row| (sums.plus(row * staging.sums_row), columns.len()));
        // SAFETY: the partial sums are one block of this worker's scratch.
        unsafe { staging.rounds.add_up(scratch, 0..parts - 1, waiting, |parts| parts.for_each(&mut add)) };
        add(parts - 1);
        if let Some(finish) = staging.finish {
            index[ROWS..].copy_from_slice(&[rows.start, columns.start]);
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
        self.is_one_call.then_some((self.kernel, self.shape.is_transposed))
    }

    fn outline(&self, workers: usize) -> Outline {
        let Choice { tile, b, stages_a, .. } = self.choice;
        let block @ BlockSize { rows, columns, depth } = self.block_for(workers);
        let units: usize = self.shape.grid(block).iter().product();

        let place = |is_staged| if is_staged { "staged" } else { "in place" };
        let [a, c] = [stages_a, self.staging.finish.is_some()].map(place);
        let b = if b == BSource::Packed { "packed" } else { place(b == BSource::Staged) };
        let transposed = if self.shape.is_transposed { "of the transposed product: " } else { "" };
        let choices = vec![
            ("register tile", describe(&tile)),
            ("block", format!("{rows} rows x {columns} columns x {depth} deep")),
            ("operands", format!("{transposed}A {a}, B {b}, C {c}")),
        ];
        let products = self.shape.extents.iter().product::<usize>() as f32 * self.shape.depth as f32;
        let work = vec![(self.kernel, products / tile.lanes as f32)];
        Outline { work, ..Outline::of_units(Algorithm::Direct, choices, units, workers, self.cycles) }
    }

    unsafe fn run(&self, call: &Call) {
        let shape = &self.shape;
        if self.is_one_call {
            // SAFETY: this kernel takes no range and does the whole batch.
            return unsafe { self.run_block(call, call.slot(0), [0..1, 0..shape.rows(), 0..shape.columns()]) };
        }
        let size = self.block_for(call.workers);
        let grid = shape.grid(size);
        let most_items = if grid[1..] == [1, 1] { self.items } else { 1 };
        let innermost = shape.extents[ITEMS];
        call.for_each_range(grid.iter().product(), |slot, mut units| {
            while !units.is_empty() {
                let [item, row, column] = unravel(units.start, grid);
                let items = item..item + most_items.min(units.len()).min(innermost - item % innermost);
                units.start += items.len();
                let block = [items, piece(row, size.rows, shape.rows()), piece(column, size.columns, shape.columns())];
                // SAFETY: the units are disjoint blocks of C, and each worker has its own slot.
                unsafe { self.run_block(call, call.slot(slot), block) };
            }
        });
    }
}
