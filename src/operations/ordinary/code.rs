//! A user's generated kernel in the form that a manifest can keep.

use kernelsmith_codegen::generators::Generator;
use kernelsmith_codegen::ir::Function;
use kernelsmith_isa::{Capabilities, Isa};
use serde::{Deserialize, Serialize};

use super::{Custom, OpPlan, Rows};
use crate::plan::{Context, Descriptor, Key, Table};
use crate::problem::Result;

/// A [`Custom`] problem with the IR that its generator writes for one back end. It is what a bundle holds.
///
/// It cannot be run, since a file vouches for nothing. Once the bundle is registered, a [`Custom`] whose generator
/// writes the same IR gets the bundle's plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CustomCode {
    name: String,
    each_row: Rows,
    rows: usize,
    function: Function,
}

/// A generator that has already run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("written")]
struct Written(Function);

impl Custom {
    /// The problem to add to a [`Manifest`](crate::bundle::Manifest) for this back end.
    pub fn code(&self, isa: Isa) -> CustomCode {
        let name = self.kernel.name.clone();
        let each_row = self.kernel.rows.clone();
        let rows = self.rows;
        CustomCode { name, each_row, rows, function: self.kernel.generate(isa.capabilities()) }
    }
}

impl Key for CustomCode {}

impl Key for Custom {
    fn find_in_bundle<'t, V>(&self, problems: &'t Table<V>, isa: Isa) -> Option<&'t V> {
        problems.get(&self.code(isa))
    }
}

impl Descriptor for CustomCode {
    type Plan = ();

    fn compile(&self, context: &Context) -> Result<()> {
        self.function.check()?;
        let kernel = super::custom::RowKernel::new(&self.name, Written(self.function.clone()), self.each_row.clone());
        OpPlan::<f32>::cached(context, self, || Custom { kernel, rows: self.rows }.lower()).map(drop)
    }

    fn scratch_bytes((): &(), _: usize) -> usize {
        0
    }
}

impl Generator for Written {
    fn generate(&self, _: Capabilities) -> Function {
        self.0.clone()
    }
}
