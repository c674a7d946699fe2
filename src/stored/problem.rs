//! The descriptors that a file can hold.

use kernelsmith_isa::Cpu;
use serde::{Deserialize, Serialize};

use crate::operations::attention::Attention;
use crate::operations::conv::{Conv, WeightGradient};
use crate::operations::gemm::{Gemm, GemmGradient};
use crate::operations::ordinary::{
    ArgReduce, CustomCode, Elementwise, LayerNorm, Pad, Pool, PoolTraining, Reduce, Softmax,
};
use crate::operations::training::Training;
use crate::plan::choices::{Choices, Chooser, Decision};
use crate::plan::{Explanation, Findings, Survey};
use crate::problem::Result;

/// Defines all that lists every kind of problem. `$d` is a dollar sign, for the inner macro.
macro_rules! problems {
    ($d:tt $($name:literal => $kind:ident),* $(,)?) => {
        /// A descriptor of any kind, as tuning files and bundles hold it. Each converts with `into`.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Problem {
            $(#[doc = concat!("See [`", stringify!($kind), "`].")] #[serde(rename = $name)] $kind($kind)),*
        }

        $(impl From<$kind> for Problem {
            fn from(descriptor: $kind) -> Problem {
                Problem::$kind(descriptor)
            }
        })*

        /// Evaluates an expression on a problem's descriptor, whatever its type.
        macro_rules! with_descriptor {
            ($d problem:expr, |$d descriptor:ident| $d body:expr) => {
                match $d problem {
                    $(crate::stored::Problem::$kind($d descriptor) => $d body),*
                }
            };
        }
        pub(super) use with_descriptor;
    };
}

problems!($
    "conv" => Conv,
    "weight_gradient" => WeightGradient,
    "gemm" => Gemm,
    "gemm_gradient" => GemmGradient,
    "training" => Training,
    "attention" => Attention,
    "elementwise" => Elementwise,
    "custom" => CustomCode,
    "reduce" => Reduce,
    "arg_reduce" => ArgReduce,
    "softmax" => Softmax,
    "layer_norm" => LayerNorm,
    "pad" => Pad,
    "pool" => Pool,
    "pool_training" => PoolTraining,
);

impl Problem {
    /// What the planner chooses for `cpu`, which need not be the host, around the choices that are `forced`.
    pub fn decide(&self, cpu: &Cpu, forced: &Choices) -> Result<Decision> {
        self.survey(Survey::dry(*cpu), Chooser::forced(forced).with_alternatives().into())?.chooser.finish()
    }

    /// Describes the plans that `cpu` gets with these choices. Some problems, such as a product's gradients, have several.
    pub fn explain(&self, cpu: &Cpu, forced: &Choices, threads: usize) -> Result<Vec<Explanation>> {
        let survey = Survey::dry(*cpu).explaining(threads);
        let Findings { chooser, explanations, .. } = self.survey(survey, Chooser::forced(forced).into())?;
        chooser.finish().map(|_| explanations)
    }

    pub(super) fn survey(&self, survey: Survey, findings: Findings) -> Result<Findings> {
        with_descriptor!(self, |descriptor| survey.run(descriptor, findings))
    }
}
