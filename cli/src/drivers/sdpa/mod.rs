//! `--sdpa`: attention, as `Q:K:V` with K transposed, such as `1x8x32x64:1x8x64x32:1x8x32x64`.

mod axes;

use kernelsmith::{Attention, AttentionInputs, AttentionPlan, Context, Corner, Mask, MaskKind};
use kernelsmith_reference::{self as reference, Expected, View};

use self::axes::{four_axes, four_strides};
use super::{Driver, Problem, attributes, joined, post_ops, split_name};
use crate::base::stop::{Result, Stop, all, malformed};
use crate::operation::{Arguments, Caller, Needs, Operation};
use crate::run::{Job, Outcome};
use crate::syntax::layout::check_tag;
use crate::syntax::settings::{Choice, Setting};
use crate::syntax::value;

pub const DRIVER: Driver = Driver {
    name: "sdpa",
    settings: &[
        &[
            Setting::new("dir", "FWD_I", check_direction),
            Setting::new("dt", "f32", |text| all(text.split(':').map(value::data_type)).map(drop)),
            Setting::new("qtag", "abx", check_tag),
            Setting::new("ktag", "abx", check_tag),
            Setting::new("vtag", "abx", check_tag),
            Setting::new("dtag", "abx", check_tag),
            Setting::new("mdt", "f32", value::data_type),
            Setting::new("mask", "none", |text| value::keyword(text, &MASKS).map(drop)),
            Setting::new("scale", "library", |text| value::keyword(text, &SCALES)),
        ],
        attributes::SETTINGS,
    ],
    csv_fields: "%dir%,%sdt%,%qtag%,%ktag%,%vtag%,%dtag%,%mask%,%attr%,%desc%",
    parse,
};

#[derive(Clone, Copy)]
enum Masking {
    None,
    /// An additive mask that spans this many of the last axes of the scores.
    Buffer(usize),
    Causal(Corner),
}

const MASKS: [(&str, Masking); 6] = [
    ("none", Masking::None),
    ("buffer", Masking::Buffer(4)),
    ("buffer_1d", Masking::Buffer(1)),
    ("buffer_2d", Masking::Buffer(2)),
    ("causal_top_left", Masking::Causal(Corner::TopLeft)),
    ("causal_bottom_right", Masking::Causal(Corner::BottomRight)),
];

/// Three ways to hand over one scale, one over the root of the head size. Here they all make the same plan.
const SCALES: [(&str, ()); 3] = [("library", ()), ("mul", ()), ("div", ())];

fn check_direction(text: &str) -> Result<()> {
    let forward = ["FWD_I", "FWD_D", "FWD_B"].map(|name| (name, true));
    let backward = ["BWD_D", "BWD_W", "BWD_WB", "BWD_DW"].map(|name| (name, false));
    let is_forward = value::keyword(text, &[&forward[..], &backward].concat())?;
    if is_forward { Ok(()) } else { Err(Stop::Skipped(format!("--dir={text} is not supported for attention"))) }
}

struct Shapes {
    /// Each has at least two axes. Heads come before those, and any number of batch axes before the heads.
    tensors: [Vec<usize>; 3],
    name: String,
}

fn parse(text: &str, _: &Choice) -> Result<Box<dyn Problem>> {
    let (tensors, name) = split_name(text)?;
    let tensors = tensors.split(':').map(value::sizes).collect::<Result<Vec<_>>>()?.try_into();
    let mut tensors: [Vec<usize>; 3] =
        tensors.map_err(|_| malformed(text, "expected three tensors, as in BxHxSxD:BxHxDxT:BxHxTxV"))?;
    let rank = tensors[0].len();
    if rank < 2 {
        return Err(malformed(text, "Q has at least two axes, as in SxD or BxHxSxD"));
    }
    tensors.iter_mut().for_each(|shape| shape.resize(shape.len().max(rank), 1));
    Ok(Box::new(Shapes { tensors, name }))
}

impl Shapes {
    /// Stops unless K and V fit Q.
    fn check(&self) -> Result<()> {
        let [q, k, v] = &self.tensors;
        let ([.., size], [_, key_heads, _, keys], [.., value_size]) = (four_axes(q), four_axes(k), four_axes(v));
        let batch_axes = q.len().saturating_sub(3);
        for (name, given, matrix) in [("K", k, [size, keys]), ("V", v, [keys, value_size])] {
            let needed = [&q[..batch_axes], &[key_heads][..usize::from(q.len() > 2)], &matrix].concat();
            let broadcasts = |axis: usize| given[axis] == needed[axis] || (axis < batch_axes && given[axis] == 1);
            if given.len() != needed.len() || !(0..needed.len()).all(broadcasts) {
                return Err(Stop::Invalid(format!("{name} is {}, but should be {}", joined(given), joined(&needed))));
            }
            if *given != needed {
                return Err(Stop::Skipped(format!("one {name} for several sequences is not supported")));
            }
        }
        Ok(())
    }
}

impl Problem for Shapes {
    fn descriptor(&self, _: bool) -> String {
        self.tensors.each_ref().map(|shape| joined(shape)).join(":")
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn execute(&self, choice: &Choice, job: &Job) -> Result<Outcome> {
        self.check()?;
        let [q, k, v] = &self.tensors;
        let ([batch, heads, queries, size], [_, key_heads, keys, value_size]) = (four_axes(q), four_axes(v));
        let chain = post_ops::chain(choice, None, q.len())?;
        if !chain.is_empty() {
            return Err(Stop::Skipped("attention takes no post-ops".into()));
        }
        let strides = |option, shape: &[usize]| four_strides(choice.get(option), shape);

        let mut attention =
            Attention::new(queries, keys, size).batch(batch).heads(heads, key_heads).value_size(value_size);
        if let Some(strides) = strides("qtag", q)? {
            attention = attention.q_strides(&strides);
        }
        if let Some(mut strides) = strides("ktag", k)? {
            strides.swap(2, 3);
            attention = attention.k_strides(&strides);
        }
        if let Some(strides) = strides("vtag", v)? {
            attention = attention.v_strides(&strides);
        }
        if let Some(strides) = strides("dtag", &[&q[..q.len() - 1], &[value_size]].concat())? {
            attention = attention.output_strides(&strides);
        }
        let masking = value::keyword(choice.get("mask"), &MASKS)?;
        let attention = match masking {
            Masking::None => attention,
            Masking::Buffer(axes) => {
                let mut shape = [batch, heads, queries, keys];
                shape[..4 - axes].fill(1);
                attention.mask(MaskKind::Additive, shape)
            }
            Masking::Causal(corner) => attention.causal(corner),
        };
        job.execute(&Fused { shapes: self, attention, masking }, &chain)
    }
}

struct Fused<'a> {
    shapes: &'a Shapes,
    attention: Attention,
    masking: Masking,
}

impl Operation for Fused<'_> {
    type Plan = AttentionPlan;

    fn problem(&self) -> kernelsmith::Problem {
        self.attention.clone().into()
    }

    /// As in benchdnn, a causal mask halves the count whatever the shape of the scores.
    fn flops(&self) -> f64 {
        let [[batch, heads, queries, size], _, [.., keys, value_size]] =
            self.shapes.tensors.each_ref().map(|shape| four_axes(shape));
        let products: f64 =
            [batch, heads, queries, keys, size + value_size].iter().map(|&extent| extent as f64).product();
        2.0 * products * if matches!(self.masking, Masking::Causal(_)) { 0.5 } else { 1.0 }
    }

    fn plan(&self, context: &Context) -> kernelsmith::Result<AttentionPlan> {
        self.attention.plan_in(context)
    }

    fn needs<'p>(&self, plan: &'p AttentionPlan, threads: usize) -> kernelsmith::Result<Needs<'p>> {
        Ok(Needs {
            algorithm: "attention".into(),
            inputs: [plan.q(), plan.k(), plan.v()].into_iter().chain(plan.mask()).collect(),
            // The scale already gives the scores variance 1.
            terms: 1,
            operands: &[],
            output: plan.output(),
            scratch_bytes: plan.scratch_bytes(threads),
        })
    }

    fn run(&self, plan: &AttentionPlan, arguments: Arguments, caller: &mut Caller) -> kernelsmith::Result<()> {
        let Arguments { inputs, output, scratch, threads, .. } = arguments;
        let mask = inputs.get(3).copied().map(Mask::Additive);
        let inputs = AttentionInputs::new(inputs[0], inputs[1], inputs[2]).mask(mask);
        caller.call(|| plan.run_with(inputs, output, scratch, threads))
    }

    fn expected(&self, inputs: &[View]) -> Expected {
        let (q, keys) = (inputs[0].shape(), inputs[1].shape()[2]);
        let mask = inputs.get(3).and_then(|mask| mask.broadcast([q[0], q[1], q[2], keys]));
        reference::attention([&inputs[0], &inputs[1], &inputs[2]], |index @ [.., query, key], score| {
            match self.masking {
                Masking::Causal(Corner::TopLeft) if key > query => f64::NEG_INFINITY,
                Masking::Causal(Corner::BottomRight) if key + q[2] > query + keys => f64::NEG_INFINITY,
                _ => score / (q[3].max(1) as f64).sqrt() + mask.map_or(0.0, |mask| mask[index].into()),
            }
        })
    }
}
