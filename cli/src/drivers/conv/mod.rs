//! `--conv` and `--deconv`: convolution, plain or transposed, and its gradients.

mod descriptor;
mod operations;

use kernelsmith::{Algorithm, Conv, Layout};
use kernelsmith_reference as reference;

use self::descriptor::{Axis, Descriptor};
use self::operations::{Convolution, WeightGradient};
use super::{Driver, Problem, attributes, post_ops};
use crate::base::stop::{Result, Stop};
use crate::run::{Job, Outcome};
use crate::syntax::layout::{self, Tag};
use crate::syntax::settings::{Choice, Setting};
use crate::syntax::value;

pub const DRIVER: Driver = Driver {
    name: "conv",
    settings: &[
        &[
            Setting::new("dir", "FWD_B", |text| direction(text).map(drop)),
            Setting::new("dt", "f32", value::data_types),
            Setting::new("bia-dt", "undef", |text| value::optional_type(text).map(drop)),
        ],
        layout::SETTINGS,
        &[Setting::new("alg", "DIRECT", |text| algorithm(text).map(drop))],
        attributes::SETTINGS,
        &[Setting::new("mb", "0", |text| value::size(text).map(drop))],
    ],
    csv_fields: "%dir%,%sdt%,%bia_dt%,%stag%,%wtag%,%dtag%,%alg%,%attr%,%desc%",
    parse: |text, choice| parse(text, choice, false),
};

pub const TRANSPOSED_DRIVER: Driver =
    Driver { name: "deconv", parse: |text, choice| parse(text, choice, true), ..DRIVER };

/// The mask of the destination's channel axis.
const CHANNELS: u32 = 1 << 1;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    DataGradient,
    WeightGradient,
}

fn parse(text: &str, choice: &Choice, transposed: bool) -> Result<Box<dyn Problem>> {
    let descriptor = Descriptor::parse(text, transposed)?;
    Ok(Box::new(match value::size(choice.get("mb"))? {
        0 => descriptor,
        batch => Descriptor { batch, ..descriptor },
    }))
}

/// The pass, and whether it has a bias whatever `--bia-dt` says.
fn direction(text: &str) -> Result<(Pass, bool)> {
    let directions = [
        ("FWD_B", (Pass::Forward, true)),
        ("FWD_D", (Pass::Forward, false)),
        ("FWD_I", (Pass::Forward, false)),
        ("BWD_D", (Pass::DataGradient, false)),
        ("BWD_W", (Pass::WeightGradient, false)),
        ("BWD_WB", (Pass::WeightGradient, true)),
    ];
    if text.eq_ignore_ascii_case("BWD_DW") {
        return Err(Stop::Skipped("--dir=BWD_DW is not supported: each gradient is a problem of its own".into()));
    }
    value::keyword(text, &directions)
}

fn algorithm(text: &str) -> Result<Algorithm> {
    let short = value::without_prefix(text, "convolution_");
    value::keyword(short, &[("DIRECT", Algorithm::Direct), ("WINO", Algorithm::Winograd), ("AUTO", Algorithm::Auto)])
}

impl Descriptor {
    fn group_count(&self) -> usize {
        self.groups.unwrap_or(1)
    }

    /// benchdnn's axes, which put the output channels first even if the convolution is transposed.
    fn filter_shape(&self) -> Vec<usize> {
        let channels = [self.out_channels, self.in_channels].map(|channels| channels / self.group_count());
        self.shape(&[self.groups.as_slice(), &channels].concat(), |axis| axis.kernel)
    }

    /// Turns a transposed filter's extents or strides from benchdnn's order to the library's.
    fn swap_channels(&self, filter: &mut [usize]) {
        if let Some([outputs, inputs, ..]) = filter.get_mut(usize::from(self.groups.is_some())..) {
            std::mem::swap(outputs, inputs);
        }
    }

    /// The axes of the plain convolution that this one is, or is the transpose of, each with that one's inputs.
    fn plain_axes(&self) -> (Vec<reference::Axis>, Vec<usize>) {
        let plain = |&Axis { input, output, stride, dilation, before, .. }: &Axis| {
            let (inputs, outputs) = if self.transposed { (output, input) } else { (input, output) };
            (reference::Axis { outputs, stride, dilation, before }, inputs)
        };
        self.axes.iter().map(plain).unzip()
    }

    /// Every pass takes as many. Taps that fall on padding do not count.
    fn flops(&self) -> f64 {
        let (axes, image) = self.plain_axes();
        let taps_inside = |i: usize| {
            (0..self.axes[i].kernel).map(|tap| axes[i].outputs_inside(tap, image[i]).len() as f64).sum::<f64>()
        };
        let channels = self.out_channels as f64 * (self.in_channels / self.group_count()) as f64;
        2.0 * self.batch as f64 * channels * (0..axes.len()).map(taps_inside).product::<f64>()
    }

    /// The layouts of the source, the filter and the destination.
    fn layouts(&self, choice: &Choice, pass: Pass) -> Result<[Layout; 3]> {
        let source = self.shape(&[self.batch, self.in_channels], |axis| axis.input);
        let destination = self.shape(&[self.batch, self.out_channels], |axis| axis.output);
        let [source, filter, destination] = layout::strides(choice, [&source, &self.filter_shape(), &destination])?;
        let any = match (pass, self.groups) {
            (Pass::WeightGradient, None) => "xba",
            (Pass::WeightGradient, Some(_)) => "xcab",
            _ => "abx",
        };
        let mut filter = match filter {
            Some(strides) => strides,
            None => Tag::parse(any)?.expect("it is a tag").strides(&self.filter_shape())?,
        };
        if self.transposed {
            self.swap_channels(&mut filter);
        }
        Ok([source, Some(filter), destination].map(|strides| strides.map_or(Layout::ChannelsLast, Layout::Strided)))
    }

    fn describe(&self, choice: &Choice, pass: Pass) -> Result<Conv> {
        let ([source, filter, destination], each) = (self.layouts(choice, pass)?, |field| self.shape(&[], field));
        let (image, kernel) = (each(|axis| axis.input), each(|axis| axis.kernel));
        let conv = Conv::new(self.batch, self.in_channels, self.out_channels, &image, &kernel)
            .strides(&each(|axis| axis.stride))
            .dilations(&each(|axis| axis.dilation))
            .padding(&self.axes.iter().map(|axis| (axis.before, axis.after)).collect::<Vec<_>>())
            .groups(self.group_count())
            .input_layout(source)
            .filter_layout(filter)
            .output_layout(destination)
            .algorithm(algorithm(choice.get("alg"))?);
        Ok(if self.transposed { conv.transposed() } else { conv })
    }
}

impl Problem for Descriptor {
    fn descriptor(&self, canonical: bool) -> String {
        self.print(canonical)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn execute(&self, choice: &Choice, job: &Job) -> Result<Outcome> {
        let (pass, forces_bias) = direction(choice.get("dir"))?;
        let has_bias = forces_bias || value::optional_type(choice.get("bia-dt"))?;
        let chain =
            post_ops::chain(choice, (has_bias && pass == Pass::Forward).then_some(CHANNELS), self.axes.len() + 2)?;
        if pass != Pass::Forward && !chain.is_empty() {
            return Err(Stop::Skipped("post-ops are supported only in the forward direction".into()));
        }
        let conv = chain.post_ops().fold(self.describe(choice, pass)?, Conv::post_op);
        match pass {
            Pass::Forward => job.execute(&Convolution { descriptor: self, conv, transposed: self.transposed }, &chain),
            Pass::DataGradient => {
                let conv = conv.data_gradient()?;
                job.execute(&Convolution { descriptor: self, conv, transposed: !self.transposed }, &chain)
            }
            Pass::WeightGradient => job.execute(&WeightGradient::new(self, &conv, has_bias), &chain),
        }
    }
}
