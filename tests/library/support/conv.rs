//! Convolution problems.

use fastrand::Rng;
use kernelsmith::{Algorithm, Context, Conv, ConvPlan, Layout, PostOp, Result, Tensor};
use kernelsmith_reference::{self as reference, Expected, View};

use super::trial::Call;
use super::{BackEnd, Case, Strided, extent, oracle, random};

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub input: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: (isize, isize),
}

impl Axis {
    /// Dense, with the padding that keeps an odd kernel's output as large as its input.
    pub fn same(input: usize, kernel: usize) -> Self {
        let padding = kernel as isize / 2;
        Self { input, kernel, stride: 1, dilation: 1, padding: (padding, padding) }
    }

    pub fn unpadded(input: usize, kernel: usize) -> Self {
        Self { padding: (0, 0), ..Self::same(input, kernel) }
    }

    /// The padded inputs past those that the first output reads. `None` if the kernel does not fit.
    fn slack(&self) -> Option<usize> {
        let padded = self.input.checked_add_signed(self.padding.0 + self.padding.1)?;
        padded.checked_sub((self.kernel - 1) * self.dilation + 1)
    }

    fn outputs(&self) -> Option<usize> {
        Some(self.slack()? / self.stride + 1)
    }

    fn random(rng: &mut Rng, most: usize) -> Self {
        loop {
            let kernel = rng.choice([1, 1, 2, 3, 3, 3, 3, 4, 5, 7, 11]).unwrap();
            let (stride, dilation) =
                (rng.choice([1, 1, 1, 1, 2, 2, 3]).unwrap(), rng.choice([1, 1, 1, 1, 2, 3]).unwrap());
            let reach = ((kernel - 1) * dilation + 1) as isize;
            let padding = match rng.u8(..4) {
                0 => (0, 0),
                1 => (rng.isize(-2..reach + 3), rng.isize(-2..reach + 3)),
                _ => (reach / 2, (reach - 1) / 2),
            };
            let axis = Self { input: extent(rng, most), kernel, stride, dilation, padding };
            if axis.outputs().is_some() {
                return axis;
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct ConvCase {
    pub batch: usize,
    pub groups: usize,
    /// Input and output channels of one group.
    pub channels: (usize, usize),
    pub axes: Vec<Axis>,
    pub source: Layout,
    pub filter: Layout,
    pub destination: Layout,
    pub post_ops: Vec<PostOp>,
    pub algorithm: Algorithm,
    pub accuracy: Option<f32>,
}

impl ConvCase {
    pub fn new(batch: usize, in_channels: usize, out_channels: usize, axes: &[Axis]) -> Self {
        Self {
            batch,
            groups: 1,
            channels: (in_channels, out_channels),
            axes: axes.into(),
            source: Layout::ChannelsLast,
            filter: Layout::ChannelsFirst,
            destination: Layout::ChannelsLast,
            post_ops: Vec::new(),
            algorithm: Algorithm::Auto,
            accuracy: None,
        }
    }

    /// Any rank, groups, strides, dilation and padding.
    pub fn random(rng: &mut Rng, work: usize) -> Self {
        Self::random_with(rng, work, |_, case| case)
    }

    /// A random problem as `adjust` changes it.
    pub fn random_with(rng: &mut Rng, work: usize, adjust: impl Fn(&mut Rng, Self) -> Self) -> Self {
        random::within(work, Self::work, || {
            let (rank, most) = rng.choice([(1, 400), (2, 70), (2, 70), (2, 70), (3, 14)]).unwrap();
            let mut axes: Vec<_> = (0..rank).map(|_| Axis::random(rng, most)).collect();
            if rng.bool() {
                axes = vec![axes[0]; rank];
                axes[0].input += rng.usize(..5);
            }
            let groups = if rng.u8(..4) == 0 { extent(rng, 6) } else { 1 };
            let case = Self { groups, ..Self::new(extent(rng, 5), extent(rng, 600), extent(rng, 300), &axes) };
            adjust(rng, case)
        })
    }

    /// One input channel in each group, with a multiplier.
    pub fn random_depthwise(rng: &mut Rng, work: usize) -> Self {
        Self::random_with(rng, work / 4 + 300, |rng, case| Self {
            groups: extent(rng, 150),
            channels: (1, rng.choice([1, 1, 1, 2, 3, 8]).unwrap()),
            ..case
        })
    }

    /// A problem that Winograd takes on this back end, with that algorithm demanded.
    pub fn random_winograd(rng: &mut Rng, work: usize, back_end: &BackEnd) -> Self {
        let draw = || Self { algorithm: Algorithm::Winograd, ..Self::random(rng, work) };
        std::iter::repeat_with(draw)
            .take(500)
            .find(|case| case.applies(back_end))
            .expect("Winograd takes some problems")
    }

    /// Applies `change` half the time.
    pub fn sometimes(self, rng: &mut Rng, change: fn(Self, &mut Rng) -> Self) -> Self {
        if rng.bool() { change(self, rng) } else { self }
    }

    pub fn with_random_post_ops(self, rng: &mut Rng) -> Self {
        Self { post_ops: random::post_ops(rng, self.axes.len() + 2), ..self }
    }

    pub fn with_random_layouts(self, rng: &mut Rng) -> Self {
        let [source, mut filter, destination] = self.shapes();
        if rng.bool() {
            filter.splice(..1, [self.groups, self.channels.1]);
        }
        let [source, filter, destination] = [source, filter, destination].map(|shape| {
            let channels_last = [0].into_iter().chain(2..shape.len()).chain([1]).collect();
            match rng.u8(..5) {
                0 => Layout::ChannelsLast,
                1 => Layout::ChannelsFirst,
                2 => Layout::Strided(Strided::random(&shape, channels_last, rng).strides),
                _ => Layout::Strided(Strided::random(&shape, (0..shape.len()).collect(), rng).strides),
            }
        });
        Self { source, filter, destination, ..self }
    }

    /// With a dense filter whose output channels are innermost, as in HWIO.
    pub fn with_outputs_innermost(self) -> Self {
        let [_, shape, _] = self.shapes();
        Self { filter: Layout::Strided(Strided::dense(&shape, (2..shape.len()).chain([1, 0])).strides), ..self }
    }

    fn shapes(&self) -> [Vec<usize>; 3] {
        let shape = |leading: [usize; 2], field: fn(&Axis) -> usize| [&leading, &self.each(field)[..]].concat();
        let (ic, oc) = self.channels;
        [
            shape([self.batch, self.groups * ic], |axis| axis.input),
            shape([self.groups * oc, ic], |axis| axis.kernel),
            shape([self.batch, self.groups * oc], |axis| axis.outputs().unwrap()),
        ]
    }

    pub fn each<T>(&self, field: fn(&Axis) -> T) -> Vec<T> {
        self.axes.iter().map(field).collect()
    }

    /// Multiply-adds, with a charge for what else takes time: moving elements, and the reference's work for each group.
    fn work(&self) -> usize {
        let [source, filter, destination] = self.shapes().map(|shape| shape.iter().product::<usize>());
        let row_taps = destination / self.channels.1 / self.axes.last().unwrap().outputs().unwrap() * self.terms();
        destination * self.terms() + 16 * (source + filter + destination) + 64 * row_taps / self.channels.0
    }

    pub fn reference_axes(&self) -> Vec<reference::Axis> {
        self.each(|axis @ &Axis { stride, dilation, padding: (before, _), .. }| reference::Axis {
            outputs: axis.outputs().unwrap(),
            stride,
            dilation,
            before,
        })
    }

    pub fn describe(&self) -> Conv {
        let conv = self.between(self.channels, &self.each(|axis| axis.input), [&self.source, &self.destination]);
        self.post_ops.iter().cloned().fold(conv, Conv::post_op)
    }

    /// The transposed convolution from this one's destination to its source, without post-ops.
    pub fn describe_transposed(&self) -> Conv {
        let (channels, image) = ((self.channels.1, self.channels.0), self.each(|axis| axis.outputs().unwrap()));
        let conv = self.between(channels, &image, [&self.destination, &self.source]);
        conv.transposed().output_padding(&self.each(|axis| axis.slack().unwrap() % axis.stride))
    }

    fn between(&self, (ic, oc): (usize, usize), image: &[usize], [source, destination]: [&Layout; 2]) -> Conv {
        let conv = Conv::new(self.batch, self.groups * ic, self.groups * oc, image, &self.each(|axis| axis.kernel))
            .groups(self.groups)
            .padding(&self.each(|axis| axis.padding))
            .dilations(&self.each(|axis| axis.dilation))
            .strides(&self.each(|axis| axis.stride))
            .input_layout(source.clone())
            .filter_layout(self.filter.clone())
            .output_layout(destination.clone())
            .algorithm(self.algorithm);
        self.accuracy.into_iter().fold(conv, Conv::accuracy)
    }
}

impl Case for ConvCase {
    type Plan = ConvPlan;

    fn layouts(&self) -> [Strided; 3] {
        let shapes = self.shapes();
        [(0, &self.source), (1, &self.filter), (2, &self.destination)].map(|(i, layout)| match layout {
            Layout::ChannelsLast => Strided::channels_last(&shapes[i]),
            Layout::ChannelsFirst => Strided::row_major(&shapes[i]),
            Layout::Strided(strides) if strides.len() == shapes[i].len() => Strided::new(&shapes[i], strides),
            Layout::Strided(strides) => {
                Strided::new(&[&[self.groups, self.channels.1], &shapes[i][1..]].concat(), strides)
            }
        })
    }

    fn terms(&self) -> usize {
        self.channels.0 * self.each(|axis| axis.kernel).iter().product::<usize>()
    }

    fn post_ops(&self) -> Vec<PostOp> {
        self.post_ops.clone()
    }

    fn sums(&self, source: &View, filter: &View) -> Expected {
        reference::conv(source, filter, self.groups, &self.reference_axes())
    }

    fn budget(&self) -> f64 {
        self.accuracy.map_or(oracle::BUDGET, f64::from)
    }

    fn plan(&self, context: &Context) -> Result<ConvPlan> {
        self.describe().plan_in(context)
    }

    fn tensors(plan: &ConvPlan) -> ([&Tensor; 3], &[Tensor]) {
        ([plan.input(), plan.filter(), plan.output()], plan.operands())
    }

    fn scratch_bytes(plan: &ConvPlan, threads: usize) -> usize {
        plan.scratch_bytes(threads)
    }

    fn is_winograd(plan: &ConvPlan) -> bool {
        plan.explain(1).unwrap().algorithm == Algorithm::Winograd
    }

    fn bind<'a>(&self, plan: &'a ConvPlan, filter: &'a [f32]) -> Call<'a> {
        let weights = plan.pack_weights(filter).unwrap();
        Box::new(move |source, operands, output, scratch, threads| {
            plan.run_with(source, &weights, operands, output, scratch, threads)
        })
    }
}
