//! `--matmul`: batched matrix products, such as `4x8x16:1x16x32`.

use kernelsmith::{Context, Gemm, GemmPlan};
use kernelsmith_reference::{self as reference, Expected, View};

use super::{Driver, Problem, attributes, joined, post_ops, split_name};
use crate::base::stop::{Result, Stop, malformed};
use crate::operation::{Arguments, Caller, Needs, Operation};
use crate::run::{Job, Outcome};
use crate::syntax::settings::{Choice, Setting};
use crate::syntax::{layout, value};

pub const DRIVER: Driver = Driver {
    name: "matmul",
    settings: &[
        &[Setting::new("dt", "f32", value::data_types)],
        layout::SETTINGS,
        &[
            Setting::lacking("encoding", ""),
            Setting::lacking("grouped", ""),
            Setting::new("runtime_dims_masks", "", check_runtime_masks),
            Setting::new("bia-dt", "undef", |text| value::optional_type(text).map(drop)),
            Setting::new("bia_mask", "2", |text| post_ops::mask(text).map(drop)),
        ],
        attributes::SETTINGS,
    ],
    csv_fields: "%sdt%,%bia_dt%,%stag%,%wtag%,%dtag%,%attr%,%desc%",
    parse,
};

struct Shapes {
    a: Vec<usize>,
    b: Vec<usize>,
    c: Vec<usize>,
    name: String,
}

fn parse(text: &str, _: &Choice) -> Result<Box<dyn Problem>> {
    let (tensors, name) = split_name(text)?;
    let [a_text, b_text] = tensors.split(':').collect::<Vec<_>>()[..] else {
        return Err(malformed(text, "expected two tensors, as in MxK:KxN"));
    };
    let (a, mut b) = (value::sizes(a_text)?, value::sizes(b_text)?);
    if a.len() < 2 {
        return Err(malformed(a_text, "a matrix has at least two axes, as in MxK"));
    }
    // Grouped weights have one axis more than the source.
    b.resize(b.len().max(a.len()), 1);
    let rows = a.len() - 2;
    let batch = a[..rows].iter().zip(&b).map(|(&a, &b)| if a == 1 { b } else { a });
    let c = batch.chain([a[rows], b[rows + 1]]).collect();
    Ok(Box::new(Shapes { a, b, c, name }))
}

fn check_runtime_masks(text: &str) -> Result<()> {
    let masks = text.split(':').filter(|mask| !mask.is_empty()).map(value::size).collect::<Result<Vec<_>>>()?;
    if masks.iter().any(|&mask| mask != 0) {
        return Err(Stop::Skipped("--runtime_dims_masks is not supported: a plan is made for one shape".into()));
    }
    Ok(())
}

impl Problem for Shapes {
    fn descriptor(&self, _: bool) -> String {
        [&self.a, &self.b].map(|shape| joined(shape)).join(":")
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn execute(&self, choice: &Choice, job: &Job) -> Result<Outcome> {
        let (Self { a, b, c, .. }, rows) = (self, self.a.len() - 2);
        let k = a[rows + 1];
        if b.len() > a.len() {
            return Err(Stop::Invalid("the second tensor has more axes than the first".into()));
        }
        if b[rows] != k {
            return Err(Stop::Invalid(format!("the source has {k} columns, but the weights have {} rows", b[rows])));
        }
        let bias = value::optional_type(choice.get("bia-dt"))?.then_some(post_ops::mask(choice.get("bia_mask"))?);
        let chain = post_ops::chain(choice, bias, c.len())?;
        let [a_strides, b_strides, c_strides] = layout::strides(choice, [a, b, c])?;

        let mut gemm = Gemm::new(c[rows], c[rows + 1], k).batch(&a[..rows], &b[..rows]);
        if let Some(strides) = &a_strides {
            gemm = gemm.a_strides(strides);
        }
        gemm = match &b_strides {
            Some(strides) => gemm.b_strides(strides),
            None => gemm.packed(),
        };
        if let Some(strides) = &c_strides {
            gemm = gemm.c_strides(strides);
        }
        let gemm = chain.post_ops().fold(gemm, Gemm::post_op);
        job.execute(&Product { gemm, c, k, packed: b_strides.is_none() }, &chain)
    }
}

struct Product<'a> {
    gemm: Gemm,
    /// The shape of the result.
    c: &'a [usize],
    k: usize,
    packed: bool,
}

impl Operation for Product<'_> {
    type Plan = GemmPlan;

    fn problem(&self) -> kernelsmith::Problem {
        self.gemm.clone().into()
    }

    fn flops(&self) -> f64 {
        2.0 * self.c.iter().chain([&self.k]).map(|&extent| extent as f64).product::<f64>()
    }

    fn plan(&self, context: &Context) -> kernelsmith::Result<GemmPlan> {
        self.gemm.plan_in(context)
    }

    fn needs<'p>(&self, plan: &'p GemmPlan, threads: usize) -> kernelsmith::Result<Needs<'p>> {
        Ok(Needs {
            algorithm: "gemm".into(),
            inputs: vec![plan.a(), plan.b()],
            terms: self.k,
            operands: plan.operands(),
            output: plan.c(),
            scratch_bytes: plan.scratch_bytes(threads),
        })
    }

    fn run(&self, plan: &GemmPlan, arguments: Arguments, caller: &mut Caller) -> kernelsmith::Result<()> {
        let Arguments { inputs, operands, output, scratch, threads } = arguments;
        let (a, b) = (inputs[0], inputs[1]);
        // Each form gets its own loop, since a branch would show in a call of a few nanoseconds.
        match (self.packed.then(|| plan.pack_weights(b)).transpose()?, operands) {
            (None, []) => caller.call(|| plan.run(a, b, output, scratch, threads)),
            (None, _) => caller.call(|| plan.run_with(a, b, operands, output, scratch, threads)),
            (Some(b), []) => caller.call(|| plan.run(a, &b, output, scratch, threads)),
            (Some(b), _) => caller.call(|| plan.run_with(a, &b, operands, output, scratch, threads)),
        }
    }

    fn expected(&self, inputs: &[View]) -> Expected {
        reference::gemm(&inputs[0], &inputs[1])
    }
}
