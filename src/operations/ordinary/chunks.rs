//! Long reductions: one stage summarises each chunk into scratch, and a second folds the summaries.
//!
//! Chunks depend on the shape alone, never on the threads.

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::reduce::{Fold, Step};

use super::job::{Computation, Home, Job, Operand};

/// A chunk has about this many contiguous elements.
const CHUNK: usize = 8 << 10;
/// Or this many rows, where the reduction runs across memory.
const CHUNK_ROWS: usize = 128;
/// Rows that are wider than one sweep of vectors are read this many side by side, as streams that prefetchers follow.
const BAND_ROWS: usize = 16;
/// The most columns that one sweep of vectors covers.
const SWEEP: usize = 64;

/// One number of a summary. In its expressions, [`Step::value`] `i` is statistic `i` of all that is being summarised.
pub(super) struct Statistic {
    pub fold: Fold,
    /// Its value for no elements.
    pub empty: f32,
    /// The term of one element, where input `i` is the job's operand `i`.
    pub of_element: Expr,
    /// The term of some elements, where input `i` is statistic `i` of their summary.
    pub of_summary: Expr,
}

/// How the reduction of a job is cut.
pub(super) struct Chunks<'a> {
    whole: &'a Job,
    /// The reduced axis that is cut.
    axis: usize,
    /// Of a chunk, which is a whole number of bands.
    length: usize,
    /// A chunk's summary takes in so much of the axis at a time.
    band: usize,
    /// The kept elements that lie between one term and the next in memory.
    row: usize,
}

impl Statistic {
    /// One whose terms are the same for an element and for a summary.
    pub fn plain(fold: Fold, term: Expr) -> Statistic {
        Statistic { fold, empty: fold.identity(), of_element: term.clone(), of_summary: term }
    }
}

impl<'a> Chunks<'a> {
    /// `None` unless the reduction is long.
    pub fn new(whole: &'a Job) -> Option<Chunks<'a>> {
        let extents = &whole.extents;
        let strides = &whole.operands[0].strides;
        let reduced = whole.kept..extents.len();
        if extents.contains(&0) || whole.size() < (8 * CHUNK) as f32 {
            return None;
        }
        let terms: usize = extents[reduced.clone()].iter().product();
        let finest = strides[reduced.clone()].iter().min()?;
        let row: usize = (0..whole.kept).filter(|&axis| strides[axis] < *finest).map(|axis| extents[axis]).product();
        let chunks = Some(terms / (CHUNK / row).max(CHUNK_ROWS)).filter(|&chunks| chunks > 1)?;
        let axis = reduced.rev().max_by_key(|&axis| extents[axis].min(chunks))?;
        let length = extents[axis].div_ceil(chunks);
        let band = match strides[axis] {
            _ if row > SWEEP => (BAND_ROWS / (terms / extents[axis])).clamp(1, length),
            // Whole vectors.
            1 => length.next_multiple_of(SWEEP).min(extents[axis]),
            _ => length,
        };
        Some(Chunks { whole, axis, length: length.next_multiple_of(band), band, row })
    }

    /// Whether uncut passes would each come from memory, so that it pays to save one by computing more.
    pub fn saves_traffic(&self) -> bool {
        /// Rows of one sweep that fill a second-level cache, and contiguous elements that crowd a last level.
        const ROWS: f32 = 2048.0;
        const ELEMENTS: f32 = (4 << 20) as f32;

        self.whole.terms() >= if self.row > SWEEP { ROWS } else { ELEMENTS / self.row as f32 }
    }

    fn count(&self) -> usize {
        self.whole.extents[self.axis].div_ceil(self.length)
    }

    /// Where a statistic of a chunk is, with its strides on the whole job's axes. Scratch holds
    /// `[statistic][chunk][kept axes]`.
    pub fn summary(&self, statistic: usize, chunk: usize) -> Operand {
        let mut strides = vec![0; self.whole.extents.len()];
        let results = (0..self.whole.kept).rfold(1, |stride, axis| {
            strides[axis] = stride;
            stride * self.whole.extents[axis]
        });
        Operand { offset: (statistic * self.count() + chunk) * results, ..Operand::new(Home::Scratch, strides) }
    }

    /// The distance between the summaries of neighbouring chunks.
    fn results(&self) -> usize {
        self.whole.extents[..self.whole.kept].iter().product()
    }

    /// The stages that find the `statistics` of the job's first operands, the `sources`, and then take the steps in
    /// `finish`. Their tensors are each statistic of the first chunk, and then the `targets`.
    pub fn stages(
        &self,
        sources: usize,
        statistics: &[Statistic],
        finish: &[Step],
        targets: &[Operand],
    ) -> Vec<Vec<Job>> {
        let kept = self.whole.kept;
        let over_chunks = |operand: Operand, stride: usize| Operand {
            strides: [&operand.strides[..kept], &[stride]].concat(),
            ..operand
        };
        let summaries = (0..statistics.len()).map(|statistic| over_chunks(self.summary(statistic, 0), self.results()));
        let operands = summaries.chain(targets.iter().map(|target| over_chunks(target.clone(), 0))).collect();
        let folds = statistics.iter().map(|statistic| Step::Fold(statistic.fold, statistic.of_summary.clone(), None));
        let computation = Computation::reduce(folds.chain(finish.iter().cloned()).collect());
        let merge = Job::new([&self.whole.extents[..kept], &[self.count()]].concat(), kept, operands, computation);
        vec![self.summarise(sources, statistics), vec![merge]]
    }

    /// The jobs of the first stage. Their axes are the chunks, the kept ones, the bands and the reduced ones.
    fn summarise(&self, sources: usize, statistics: &[Statistic]) -> Vec<Job> {
        let Chunks { whole, axis, length, band, .. } = *self;
        let extent = whole.extents[axis];
        let kept = whole.kept;
        let has_bands = band < length;
        let arrange = |chunks: usize, values: &[usize], bands: usize| {
            [&[chunks], &values[..kept], &[bands], &values[kept..]].concat()
        };
        let summary = |statistic: usize, chunk: usize| {
            let operand = self.summary(statistic, chunk);
            Operand { strides: arrange(self.results(), &operand.strides, 0), ..operand }
        };
        let clearing = statistics.iter().enumerate().filter(|_| has_bands).map(|(index, statistic)| {
            let extents = [&[self.count()], &whole.extents[..kept]].concat();
            let mut operand = summary(index, 0);
            operand.strides.truncate(1 + kept);
            Job::new(extents, 1 + kept, vec![operand], Computation::Map(statistic.empty.into()))
        });

        let computation = Computation::reduce(absorb(sources, statistics, has_bands));
        // The job for so many chunks from `start`, each of so many bands of so many rows.
        let part = |start: usize, chunks: usize, bands: usize, rows: usize| {
            let mut extents = arrange(chunks, &whole.extents, bands);
            extents[2 + axis] = rows;
            let elements = whole.operands[..sources].iter().map(|source| Operand {
                offset: source.offset + start * source.strides[axis],
                strides: arrange(length * source.strides[axis], &source.strides, band * source.strides[axis]),
                ..*source
            });
            let operands = elements.chain((0..statistics.len()).map(|index| summary(index, start / length))).collect();
            let job = Job::new(extents, 2 + kept, operands, computation.clone());
            Job { corner: vec![start / length], independent: 1 + kept, ..job }
        };
        let whole_chunks = part(0, extent / length, length / band, band);
        let whole_bands = part(extent - extent % length, 1, extent % length / band, band);
        let rest = part(extent - extent % band, 1, 1, extent % band);
        clearing.chain([whole_chunks, whole_bands, rest].into_iter().filter(|job| !job.extents.contains(&0))).collect()
    }
}

/// The steps that add a band to a summary, whose statistics are the tensors after the `sources`. Unless it `resumes`,
/// the summary is taken to be empty.
fn absorb(sources: usize, statistics: &[Statistic], resumes: bool) -> Vec<Step> {
    let updated = |statistic: usize| Step::value(2 * statistic + 1);
    let earlier = |index: usize| if resumes { Expr::input(sources + index) } else { statistics[index].empty.into() };
    let updates = statistics.iter().enumerate().flat_map(|(index, statistic)| {
        let band = Step::substitute(&statistic.of_element, Expr::input, updated);
        let before = Step::substitute(&statistic.of_summary, earlier, updated);
        [Step::Fold(statistic.fold, band, None), Step::Derive(statistic.fold.of(before, Step::value(2 * index)))]
    });
    updates.chain((0..statistics.len()).map(|index| Step::Store(sources + index, updated(index)))).collect()
}
