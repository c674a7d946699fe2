//! `--attr-post-ops`, such as `sum:0.5+mul:f32:per_oc+relu`.

use kernelsmith::{Activation, Operator, PostOp, Spans};

use crate::base::stop::{Result, Stop, all, malformed};
use crate::operation::{Chain, Formula, Link};
use crate::syntax::layout::Tag;
use crate::syntax::settings::Choice;
use crate::syntax::value;

/// A bias that spans the axes in the mask `bias`, then `--attr-post-ops`, for a destination of `rank` axes.
pub fn chain(choice: &Choice, bias: Option<u32>, rank: usize) -> Result<Chain> {
    let bias = bias.map(|mask| Link::binary(Operator::Add, spans(mask, rank)));
    Ok(Chain(bias.into_iter().chain(parse(choice.get("attr-post-ops"), rank)?).collect()))
}

pub fn parse(text: &str, rank: usize) -> Result<Vec<Link>> {
    if text.is_empty() { Ok(Vec::new()) } else { all(text.split('+').map(|link| parse_link(link, rank))) }
}

/// A number, or the name of a set of axes.
pub fn mask(text: &str) -> Result<u32> {
    const POLICIES: [(&str, u32); 12] = [
        ("common", 0),
        ("host_scalar", 0),
        ("per_oc", 0b10),
        ("per_ocic", 0b11),
        ("per_dim_0", 0b1),
        ("per_dim_1", 0b10),
        ("per_dim_01", 0b11),
        ("per_dim_2", 0b100),
        ("per_dim_3", 0b1000),
        ("per_tensor", u32::MAX),
        ("mx", u32::MAX),
        ("dynamic_fp", u32::MAX),
    ];
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return value::size(text)?.try_into().map_err(|_| malformed(text, "a mask has at most 32 bits"));
    }
    value::keyword(text, &POLICIES)
}

/// Bits past the destination's axes mean nothing, as in benchdnn.
fn spans(mask: u32, rank: usize) -> Spans {
    Spans(mask & !u32::MAX.unbounded_shl(rank as u32))
}

/// A post-op's name and the fields after it. Like benchdnn, this reads no more of them than the post-op takes.
struct Fields<'a>(Vec<&'a str>);

fn parse_link(text: &str, rank: usize) -> Result<Link> {
    let fields = Fields(text.split(':').collect());
    let lower_case = fields.0[0].to_ascii_lowercase();
    let name = lower_case.trim_start_matches("eltwise_").trim_start_matches("binary_");
    let lacking = |reason: &str| Err(Stop::Skipped(format!("post-op {name} is not supported: {reason}")));
    let arithmetic = |operator| fields.binary(rank, |spans| Link::binary(operator, spans));
    let comparison = |formula| fields.binary(rank, |spans| Link::formula(formula, Some(spans)));
    match name {
        "sum" => fields.sum(),
        "add" => arithmetic(Operator::Add),
        "sub" => arithmetic(Operator::Sub),
        "mul" => arithmetic(Operator::Mul),
        "div" => arithmetic(Operator::Div),
        "min" => arithmetic(Operator::Min),
        "max" => arithmetic(Operator::Max),
        "eq" => comparison(Formula::Equal),
        "ne" => comparison(Formula::NotEqual),
        "lt" => comparison(Formula::Less),
        "le" => comparison(Formula::LessOrEqual),
        "gt" => comparison(Formula::Greater),
        "ge" => comparison(Formula::GreaterOrEqual),
        "prelu" => Ok(Link::formula(Formula::Prelu, Some(spans(fields.read(1, 0, mask)?, rank)))),
        "select" => lacking("its condition is of type s8"),
        "mul_inplace" => lacking("only sum reads the destination"),
        "dw" => lacking("two convolutions are not fused"),
        _ => fields.activation(name),
    }
}

impl Fields<'_> {
    fn read<T>(&self, index: usize, default: T, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
        self.0.get(index).map_or(Ok(default), |text| parse(text))
    }

    /// `sum[:SCALE[:ZERO_POINT[:TYPE]]]`
    fn sum(&self) -> Result<Link> {
        let (scale, zero_point) = (self.read(1, 1.0, value::float)?, self.read(2, 0.0, value::float)?);
        self.read(3, false, value::optional_type)?;
        if zero_point != 0.0 {
            return Err(Stop::Skipped("a zero point for sum is not supported".into()));
        }
        Ok(PostOp::Sum { scale }.into())
    }

    /// `OPERATOR[:TYPE[:MASK[:TAG[:STRIDES]]]]`
    fn binary(&self, rank: usize, link: impl Fn(Spans) -> Link) -> Result<Link> {
        let spans = spans(self.read(2, 0, mask)?, rank);
        // `grouped` stands for the destination's layout, which is what an operand has.
        let tag = self.read(3, None, |text| if text == "grouped" { Ok(None) } else { Tag::parse(text) })?;
        self.read(1, (), value::data_type)?;
        if let Some(strides) = self.0.get(4).filter(|strides| !strides.is_empty()) {
            value::sizes(strides)?;
            return Err(Stop::Skipped("strides for a post-op's operand are not supported".into()));
        }
        Ok(link(spans).with_tag(tag))
    }

    /// `FUNCTION[:ALPHA[:BETA]]`
    fn activation(&self, name: &str) -> Result<Link> {
        let parameters = [1, 2].map(|index| self.read(index, 0.0, value::float));
        let [alpha, beta] = parameters.each_ref().map(|parameter| *parameter.as_ref().unwrap_or(&0.0));
        let named = |activation| PostOp::Activation(activation).into();
        let formula = |formula| Link::formula(formula, None);
        // These forms, and `clip_v2`, differ from the plain ones only in their gradients.
        let link = match name.trim_end_matches("_use_dst_for_bwd").trim_end_matches("_dst") {
            "relu" if alpha == 0.0 => named(Activation::Relu),
            "relu" => named(Activation::LeakyRelu { slope: alpha }),
            "clip" | "clip_v2" => named(Activation::Clip { low: alpha, high: beta }),
            "gelu_erf" => named(Activation::GeluErf),
            "gelu_tanh" => named(Activation::GeluTanh),
            "swish" => named(Activation::Swish { beta: alpha }),
            "hardswish" => named(Activation::HardSwish { alpha, beta }),
            "logistic" => named(Activation::Logistic),
            "tanh" => named(Activation::Tanh),
            "linear" => named(Activation::Linear { scale: alpha, shift: beta }),
            "abs" => formula(Formula::Abs),
            "elu" => formula(Formula::Elu { alpha }),
            "exp" => formula(Formula::Exp),
            "hardsigmoid" => formula(Formula::HardSigmoid { alpha, beta }),
            "log" => formula(Formula::Log),
            "mish" => formula(Formula::Mish),
            "pow" => formula(Formula::Pow { scale: alpha, exponent: beta }),
            "round" => formula(Formula::Round),
            "soft_relu" | "srelu" => formula(Formula::SoftRelu { alpha }),
            "sqrt" => formula(Formula::Sqrt),
            "square" => formula(Formula::Square),
            _ => return Err(malformed(self.0[0], "unknown post-op; `kernelsmith --help` lists them")),
        };
        // An unknown name is the likelier cause, so it is reported before a malformed number.
        all(parameters.into_iter()).map(|_| link)
    }
}
