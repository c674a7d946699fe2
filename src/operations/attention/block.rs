//! One block of queries against a range of keys.
//!
//! ```text
//! for each block of keys:
//!     scores[key][query] = K Q'                     a contraction, which prefetches this block of V
//!     weights, factors   = online softmax(scores)   after the masks
//!     sums = factors * sums + weights' V            a contraction, which prefetches the next block of K
//! output = sums / totals
//! ```
//!
//! The scores are transposed, so the softmax works lane by lane and K and V are read where they lie. Only Q is
//! staged, once, with the scale folded in.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::CACHE_LINE_BYTES;
use kernelsmith_codegen::generators::contract::{
    AStrides, BStrides, Contract, Epilogue, Product, STREAM_PERIOD, TapStrides, Tile, argument,
};
use kernelsmith_codegen::generators::map::Map;
use kernelsmith_codegen::generators::softmax::OnlineSoftmax;

use super::choose::{BlockChoice, MAX_BLOCK_QUERIES};
use super::mask::{Diagonal, Masker};
use super::screen::{Keys, Screen};
use super::{FEATURE, HEAD, POSITION, Shape};
use crate::plan::cost::{stream_rate, unaliased};
use crate::plan::{Address, Call, ContractArguments, KernelId, KernelList, Piece, RawAddress, ScratchLayout};
use crate::problem::{Element, Tensor};

/// The kernels and the scratch for blocks of one size.
#[derive(Debug)]
pub(super) struct QueryBlock {
    pub choice: BlockChoice,
    softmax: OnlineSoftmax,
    k: Reader,
    v: Reader,
    masker: Option<Masker>,
    diagonal: Option<Diagonal>,
    /// If keys can be hidden: the screen, and the second product for its copy of V.
    screen: Option<(Screen, Weigh)>,
    stage_q: KernelId,
    pub score: KernelId,
    normalize: KernelId,
    pub weigh: Weigh,
    merge: Option<KernelId>,
    finish: KernelId,
    /// The extent of the second product.
    sums_rows: usize,
    sums_panels: usize,
    q: Piece,
    scores: Piece,
    factors: Piece,
    pub state: Piece,
    /// The elements in the staged Q, and in a [`State`]'s sums.
    q_len: usize,
    sums_len: usize,
    pub slot_bytes: usize,
}

/// The kernels of the second product, which adds V's rows to the sums by their weights.
#[derive(Clone, Copy, Debug)]
pub(super) struct Weigh {
    /// For a whole block of keys.
    pub whole: KernelId,
    /// For any number of them.
    partial: KernelId,
}

/// One block of queries, the keys that it meets, and the memory of the worker that has it.
pub(super) struct Unit<'a> {
    pub call: &'a Call<'a>,
    pub shape: &'a Shape,
    /// The batch, head and position of the first query.
    pub query: [usize; 3],
    pub keys: Range<usize>,
    /// See [`Shape::horizon`], for that query.
    pub horizon: isize,
    pub slot: RawAddress,
    pub state: Address,
}

/// What the keys so far have given each query.
struct State<'a> {
    maxima: &'a mut [f32],
    totals: &'a mut [f32],
    /// The weighted values, not yet divided by the totals.
    sums: &'a mut [f32],
}

/// Where the products read K or V.
#[derive(Debug)]
struct Reader {
    /// From one key to the next, as the product reads them.
    stride: usize,
    /// The copy in scratch, and the kernel that makes it.
    staged: Option<(Piece, KernelId)>,
    /// The size of one key, if the keys lie end to end so that a block can be prefetched as one stream.
    streamed_bytes: usize,
}

impl Reader {
    /// `staged` is the number of keys in a block, if blocks are copied.
    fn new(tensor: &Tensor, staged: Option<usize>, scratch: &mut ScratchLayout, list: &mut KernelList) -> Reader {
        let element = tensor.element();
        let size = tensor.shape()[FEATURE];
        let strides = &tensor.strides()[POSITION..];
        let stride = if staged.is_some() { unaliased(element, size) } else { tensor.strides()[POSITION] };
        let copy = || Map { element, ..Map::copy(vec![None, Some(size)], vec![stride, 1], strides.to_vec()) };
        let staged = staged.map(|keys| (scratch.reserve(element, keys * stride), list.add(copy())));
        Reader { stride, staged, streamed_bytes: if strides == [size, 1] { size * element.bytes() } else { 0 } }
    }

    /// The rate that prefetches one key during this many multiply-adds, but no more than two lines for each.
    fn stream(&self, multiply_adds: f32) -> usize {
        stream_rate(self.streamed_bytes, multiply_adds).min(STREAM_PERIOD * 2 * CACHE_LINE_BYTES)
    }

    /// # Safety
    /// The tensor has `keys` keys at `from`, and the unit's slot is this worker's scratch.
    unsafe fn fetch(&self, unit: &Unit, from: Address, keys: usize) -> Address {
        let Some((piece, copy)) = self.staged else { return from };
        // SAFETY: as the caller promises, and the slot has room for a whole block.
        unsafe { unit.call.kernel(copy).map(&[keys, 0], [unit.slot.piece(piece), from]) };
        unit.slot.piece(piece)
    }
}

/// A B with contiguous columns, whose rows are `depth` apart.
fn row_major(depth: usize, tile: Tile) -> BStrides {
    BStrides { depth, column: 1, panel: tile.columns, padded: false }
}

impl QueryBlock {
    pub fn new(shape: &Shape, choice: BlockChoice, is_split: bool, list: &mut KernelList) -> QueryBlock {
        let BlockChoice { heads, positions, keys, .. } = choice;
        let softmax @ OnlineSoftmax { row, .. } = choice.softmax();
        let head_size = shape.head_size();
        let value_size = shape.value_size();
        let mut scratch = ScratchLayout::default();
        let k = Reader::new(&shape.k, choice.stages_k.then_some(keys), &mut scratch, list);
        let v = Reader::new(&shape.v, choice.stages_v.then_some(keys), &mut scratch, list);
        // Maps run along head, position and feature. In scratch, the first two make one axis of queries.
        let by_query = |[query, feature]: [usize; 2]| vec![positions * query, query, feature];
        let map = |size, output, inputs, expr| {
            let extents = vec![Some(heads), Some(positions), Some(size)];
            Map { element: Element::F32, extents, output, inputs, expr }
        };

        let tile = choice.scores;
        let padded_size = head_size.next_multiple_of(choice.lanes);
        let is_dot = tile.product == Product::Dot;
        let columns = if is_dot { choice.width() } else { row };
        let by_column = BStrides { depth: 1, column: padded_size, panel: padded_size * tile.columns, padded: false };
        let b = if is_dot { by_column } else { row_major(row, tile) };
        let plain_q = vec![shape.q.steps()[HEAD..].to_vec()];
        let stage_q = map(head_size, by_query([b.column, b.depth]), plain_q, Expr::input(0) * shape.scale);
        // With one row more than a tile, the kernel serves any number of keys.
        let a = AStrides { row: k.stride, depth: 1, panel: 0 };
        let mut scores = Contract::new(tile, [tile.rows + 1, columns, head_size], a, b, row);
        scores.streams.push(v.stream(tile.multiply_adds(columns, head_size)));
        scores.rows_outermost = is_dot;

        let tile = choice.values;
        let [rows, columns] = if choice.is_transposed { [value_size, row] } else { [choice.width(), value_size] };
        let factor = if choice.is_transposed { [0, 1] } else { [1, 0] };
        let sums_row = columns.next_multiple_of(tile.lanes);
        let sums_strides = if choice.is_transposed { [1, sums_row] } else { [sums_row, 1] };
        let [new, old, shrink, other_shrink] = Expr::inputs();
        let add_weigh = |v_stride: usize, list: &mut KernelList| {
            let [a, b] = if choice.is_transposed { [v_stride, row] } else { [row, v_stride] };
            let a_strides = AStrides { row: 1, depth: a, panel: 0 };
            let mut values = Contract::new(tile, [rows, columns, keys], a_strides, row_major(b, tile), sums_row);
            values.streams.push(k.stream(rows as f32 * tile.multiply_adds(columns, 1)));
            values.epilogue =
                Epilogue { expr: old.mul_add(&shrink, &new), operands: [[sums_row, 1], factor].into_iter().collect() };
            let mut partial = Contract { depth: 1, ..values.clone() };
            partial.tap_loops.push(TapStrides { a, b });
            Weigh { whole: list.add(values), partial: list.add(partial) }
        };
        let weigh = add_weigh(v.stride, list);
        let diagonal = (shape.causal.is_some() && positions > 1).then(|| Diagonal::new(&choice, list));
        let screen = (shape.mask.is_some() || diagonal.is_some()).then(|| {
            let screen = Screen::new(&choice, shape, v.stride, sums_strides, &mut scratch, list);
            let weigh = if screen.copy_stride == v.stride { weigh } else { add_weigh(screen.copy_stride, list) };
            (screen, weigh)
        });

        let [sums, each] = [sums_strides, [1, 0]].map(by_query);
        let merge = is_split.then(|| {
            let inputs = vec![sums.clone(), sums.clone(), each.clone(), each.clone()];
            map(value_size, sums.clone(), inputs, old.mul_add(shrink, new * other_shrink))
        });
        let output = shape.output.steps()[HEAD..].to_vec();
        let finish = map(value_size, output, vec![sums, each], Expr::input(0) * Expr::input(1));

        let q_len = row * padded_size;
        let sums_len = rows * sums_row;
        QueryBlock {
            masker: shape.mask.as_ref().map(|mask| Masker::new(mask, shape.select, &choice, &mut scratch, list)),
            diagonal,
            screen,
            stage_q: list.add(stage_q),
            score: list.add(scores),
            normalize: list.add(softmax.clone()),
            weigh,
            merge: merge.map(|map| list.add(map)),
            finish: list.add(finish),
            sums_rows: rows,
            sums_panels: columns.div_ceil(tile.columns),
            q: scratch.reserve(shape.q.element(), q_len),
            scores: scratch.reserve(Element::F32, (keys * row).next_multiple_of(softmax.step())),
            factors: scratch.reserve(Element::F32, softmax.state()),
            state: scratch.reserve(Element::F32, 2 * softmax.state() + sums_len),
            slot_bytes: scratch.bytes(),
            k,
            v,
            choice,
            softmax,
            q_len,
            sums_len,
        }
    }

    /// The room that a state takes. It comes last in a worker's scratch.
    pub fn state_bytes(&self) -> usize {
        self.slot_bytes - self.state.offset
    }

    /// # Safety
    /// `at` has [`state_bytes`](Self::state_bytes) that nothing else uses while the result is in use.
    unsafe fn state<'a>(&self, at: Address) -> State<'a> {
        let each = self.softmax.state();
        // SAFETY: as the caller promises.
        let (maxima, rest) = unsafe { at.floats(2 * each + self.sums_len) }.split_at_mut(each);
        let (totals, sums) = rest.split_at_mut(each);
        State { maxima, totals, sums }
    }

    /// Makes the unit's state from its keys.
    ///
    /// K and V are taken to be finite until the state shows otherwise. That unit is then done again behind the
    /// [`Screen`], and `is_screened` has the call's later units start there. That changes no bit of a finite unit.
    ///
    /// # Safety
    /// The block and the keys are inside the tensors, the last position sees all the keys, and the slot and the state
    /// are this worker's.
    pub unsafe fn attend(&self, unit: &Unit, is_screened: &AtomicBool) {
        // SAFETY: as the caller promises.
        unsafe {
            if !is_screened.load(Ordering::Relaxed) {
                let may_have_hidden = self.accumulate(unit, false);
                let State { totals, sums, .. } = self.state(unit.state);
                let is_spoiled = |(screen, _): &(Screen, _)| screen.is_spoiled(totals, sums);
                if !(may_have_hidden && self.screen.as_ref().is_some_and(is_spoiled)) {
                    return;
                }
                is_screened.store(true, Ordering::Relaxed);
            }
            self.accumulate(unit, true);
        }
    }

    /// Applies the masks to the `scores` of `keys`, and returns whether they may have hidden any.
    ///
    /// # Safety
    /// As for [`attend`](Self::attend). The keys are a block of the unit's, and `scores` has room for them.
    unsafe fn hide(&self, unit: &Unit, keys: &Range<usize>, scores: Address, is_screened: bool) -> bool {
        let diagonal = self.diagonal.as_ref().filter(|_| unit.horizon < keys.end as isize);
        // SAFETY: as the caller promises.
        unsafe {
            let is_masked = self.masker.as_ref().is_some_and(|masker| masker.apply(unit, keys, scores, is_screened));
            if let Some(diagonal) = diagonal {
                let start = keys.start.max(unit.horizon.max(0) as usize);
                let [from, to] = [start, keys.end].map(|key| (key as isize - unit.horizon) as usize);
                diagonal.apply(unit.call, scores.plus((start - keys.start) * self.softmax.row), from..to);
            }
            is_masked || diagonal.is_some()
        }
    }

    /// One pass over the unit's keys. Returns whether a product may have met a hidden key.
    ///
    /// # Safety
    /// As for [`attend`](Self::attend).
    unsafe fn accumulate(&self, unit: &Unit, is_screened: bool) -> bool {
        let &Unit { call, shape, query: query @ [sequence, head, _], ref keys, slot, state, .. } = unit;
        let QueryBlock { choice, softmax, .. } = self;
        let [plain_q, plain_k, plain_v] = [0, 1, 2].map(|input| call.tensors.inputs[input]);
        let [q, scores, factors] = [self.q, self.scores, self.factors].map(|piece| slot.piece(piece));
        // SAFETY: as the caller promises. Lanes past the last query get zeros, as leftovers could be slow subnormals.
        let [maxima, totals, sums] = unsafe {
            if choice.width() < softmax.row {
                q.floats(self.q_len).fill(0.0);
            }
            call.kernel(self.stage_q).map(&[0; 3], [q, plain_q.at(&query, shape.q.strides())]);
            let State { maxima, totals, sums } = self.state(state);
            maxima.fill(f32::MIN);
            totals.fill(0.0);
            sums.fill(0.0);
            [maxima, totals, sums].map(Address::of_mut)
        };

        let mut first = ContractArguments::new(0..0, 0..softmax.row.div_ceil(choice.scores.columns));
        first.set(argument::B, q);
        first.set(argument::C, scores);
        let mut second = ContractArguments::new(0..self.sums_rows, 0..self.sums_panels);
        second.set_sink([sums, sums, factors].into_iter());
        let [weights, values] =
            if choice.is_transposed { [argument::B, argument::A] } else { [argument::A, argument::B] };
        second.set(weights, scores);
        let key_head = head / shape.group();
        let k_at = |key| plain_k.at(&[sequence, key_head, key], shape.k.strides());
        let v_at = |key| plain_v.at(&[sequence, key_head, key], shape.v.strides());
        let mut may_have_hidden = false;

        for keys in keys.clone().step_by(choice.keys).map(|start| start..keys.end.min(start + choice.keys)) {
            // SAFETY: these keys are inside K, V and the mask, and the slot has room for a whole block of them.
            unsafe {
                if self.masker.as_ref().is_some_and(|masker| masker.hides_all(unit, &keys)) {
                    continue;
                }
                first.set_range(argument::ROWS, 0..keys.len());
                first.set(argument::A, self.k.fetch(unit, k_at(keys.start), keys.len()));
                first.set(argument::STREAMS, v_at(keys.start));
                call.kernel(self.score).call(&first.0);

                let may_hide = self.hide(unit, &keys, scores, is_screened);
                may_have_hidden |= may_hide;
                let used = keys.len() * softmax.row;
                let steps = used.div_ceil(softmax.step());
                scores.floats(steps * softmax.step())[used..].fill(f32::NEG_INFINITY);
                call.kernel(self.normalize).call(&[scores.word(), steps, maxima.word(), totals.word(), factors.word()]);

                second.0[argument::TAPS] = keys.len();
                second.set(argument::STREAMS, k_at(keys.end));
                let mut multiply = |weigh: Weigh, v: Address| {
                    second.set(values, v);
                    call.kernel(if keys.len() < choice.keys { weigh.partial } else { weigh.whole }).call(&second.0);
                };
                let v = self.v.fetch(unit, v_at(keys.start), keys.len());
                let block = Keys { count: keys.len(), values: v };
                match &self.screen {
                    Some((screen, weigh)) if is_screened && may_hide && screen.is_needed(block) => {
                        let hide = |probes| _ = self.hide(unit, &keys, probes, true);
                        multiply(*weigh, screen.copy(block, slot, hide));
                        screen.add_seen(call, block, slot, scores, sums);
                    }
                    _ => multiply(self.weigh, v),
                }
            }
        }
        may_have_hidden
    }

    /// Adds the state at `from`, which other keys gave, to that at `into`.
    ///
    /// # Safety
    /// Both are complete states of this block that nothing else uses.
    pub unsafe fn merge(&self, call: &Call, into: Address, from: Address) {
        let Some(kernel) = self.merge else { return };
        // SAFETY: as the caller promises.
        let [into, from] = [into, from].map(|at| unsafe { self.state(at) });
        let [mut mine, mut theirs] = [[0.0; MAX_BLOCK_QUERIES]; 2];
        for (query, (mine, theirs)) in mine.iter_mut().zip(&mut theirs).enumerate().take(self.choice.width()) {
            let maximum = into.maxima[query].max(from.maxima[query]);
            [*mine, *theirs] = [&into, &from].map(|state| (state.maxima[query] - maximum).exp());
            into.maxima[query] = maximum;
            into.totals[query] = into.totals[query] * *mine + from.totals[query] * *theirs;
        }
        let sums = Address::of_mut(into.sums);
        let tensors = [sums, Address::of(from.sums), sums, Address::of(&mine), Address::of(&theirs)];
        // SAFETY: the map covers the sums, and one factor for each query.
        unsafe { call.kernel(kernel).map(&[0; 3], tensors) }
    }

    /// Divides the sums by the totals into the output.
    ///
    /// # Safety
    /// `state` is complete and this worker's, and so is the block at `output`.
    pub unsafe fn finish(&self, call: &Call, state: Address, output: Address) {
        // SAFETY: as the caller promises.
        unsafe {
            let State { totals, sums, .. } = self.state(state);
            // A query that saw no key has a total of zero, and any other at least one.
            totals.iter_mut().for_each(|total| *total = if *total == 0.0 { 0.0 } else { total.recip() });
            call.kernel(self.finish).map(&[0; 3], [output, Address::of(sums), Address::of(totals)]);
        }
    }
}
