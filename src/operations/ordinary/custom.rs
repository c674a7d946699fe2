//! Users' own kernels, under names.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::Generator;
use kernelsmith_codegen::ir::Function;
use kernelsmith_isa::Capabilities;
use serde::{Deserialize, Serialize};

use super::elementwise::input_names;
use super::job::{Computation, Home, Job, Operand};
use super::plan::{Lowered, operation};
use super::{Elementwise, tensor};
use crate::problem::{Error, Layout, PostOp, Result, Spans, check_expr};

const MAX_NAME_BYTES: usize = 128;

/// Kernels under names. Each gets the same cache, compile phase, back ends and threads as the library's own.
///
/// Registering generates nothing. Plans are cached by what a kernel is, so equal kernels in any registry share them.
///
/// ```
/// use kernelsmith::custom::Registry;
/// use kernelsmith::Expr;
///
/// let (mut registry, x) = (Registry::new(), Expr::input(0));
/// registry.register("softsign", &x / (1.0 + x.abs()))?;
/// assert_eq!(registry.elementwise("softsign", &[&[2]])?.run(&[&[-1.0, 3.0]])?, [-0.5, 0.75]);
/// assert!(registry.register("softsign", x).is_err());
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Registry(HashMap<String, Registered>);

#[derive(Clone, Debug, PartialEq)]
enum Registered {
    Expr(Expr),
    Generator(RowKernel),
}

/// What a generated kernel does with one row of each of its tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rows {
    /// The elements in a row of each input, of which there are at most eight.
    pub inputs: Vec<usize>,
    /// The elements in a row of the output.
    pub output: usize,
    /// Roughly the time that a row takes, which decides how many threads are worth waking.
    pub cycles: usize,
}

/// The descriptor of a registered generator's kernel, run on some rows. [`Registry::rows`] makes one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Custom {
    pub(super) kernel: RowKernel,
    pub(super) rows: usize,
}

/// A user's generator, whatever its type, under its registered name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("custom_{name}")]
pub(super) struct RowKernel {
    pub name: String,
    pub rows: Rows,
    generator: Erased,
}

#[derive(Clone, Debug)]
struct Erased(Arc<dyn AnyGenerator>);

trait AnyGenerator: Any + fmt::Debug + Send + Sync {
    fn write(&self, capabilities: Capabilities) -> Function;
    fn equals(&self, other: &dyn Any) -> bool;
    fn feed(&self, state: &mut dyn Hasher);
}

operation!(Custom => f32);

impl Registry {
    /// An empty registry.
    pub fn new() -> Registry {
        Registry::default()
    }

    /// Registers an expression. The name is a C identifier of at most 128 bytes.
    ///
    /// Registering the same again does nothing. Fails if the name stands for another kernel.
    pub fn register(&mut self, name: &str, expr: Expr) -> Result<()> {
        check_expr(&expr, usize::MAX)?;
        input_names(expr.input_count())?;
        self.insert(name, Registered::Expr(expr))
    }

    /// Like [`register`](Self::register), for a kernel that is written in the [`ir`](crate::custom::ir).
    ///
    /// The kernel's argument words are a number of rows, the address of the output's first row, and that of each
    /// input's. Rows follow each other without gaps. Threads call it at once, each on rows of its own.
    ///
    /// # Safety
    /// For any capabilities, the function that `generator` writes must keep the rules that the IR documents and read
    /// no register before writing it. It may read only those words, those rows and its own locals, and write only
    /// its locals and those rows of the output. Generators that are equal must write equal functions.
    pub unsafe fn register_generator(&mut self, name: &str, generator: impl Generator, rows: Rows) -> Result<()> {
        input_names(rows.inputs.len())?;
        self.insert(name, Registered::Generator(RowKernel::new(name, generator, rows)))
    }

    /// The descriptor of a registered expression over inputs of these shapes.
    pub fn elementwise(&self, name: &str, shapes: &[&[usize]]) -> Result<Elementwise> {
        Ok(Elementwise::new(self.expr(name)?, shapes))
    }

    /// A registered expression as a post-op. Its input 0 is the result, and the others span these axes.
    pub fn post_op(&self, name: &str, operands: &[Spans]) -> Result<PostOp> {
        Ok(PostOp::Expr { expr: self.expr(name)?.clone(), operands: operands.to_vec() })
    }

    /// The descriptor of a registered generator's kernel on this many rows.
    pub fn rows(&self, name: &str, rows: usize) -> Result<Custom> {
        match self.0.get(name) {
            Some(Registered::Generator(kernel)) => Ok(Custom { kernel: kernel.clone(), rows }),
            _ => Err(Error::NotRegistered { kind: "generator", name: name.into() }),
        }
    }

    fn expr(&self, name: &str) -> Result<&Expr> {
        match self.0.get(name) {
            Some(Registered::Expr(expr)) => Ok(expr),
            _ => Err(Error::NotRegistered { kind: "expression", name: name.into() }),
        }
    }

    fn insert(&mut self, name: &str, kernel: Registered) -> Result<()> {
        let is_word =
            name.len() <= MAX_NAME_BYTES && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
            return Err(Error::Invalid { field: "a kernel's name", expected: "a C identifier of at most 128 bytes" });
        }
        if *self.0.entry(name.into()).or_insert_with(|| kernel.clone()) != kernel {
            return Err(Error::NameTaken { name: name.into() });
        }
        Ok(())
    }
}

impl Custom {
    pub(super) fn lower(&self) -> Result<Lowered> {
        let Rows { inputs, output, .. } = &self.kernel.rows;
        let matrix = |name, &width: &usize| tensor(name, &[self.rows, width], &Layout::ChannelsFirst);
        let widths = Home::output_then_inputs().zip([output].into_iter().chain(inputs));
        let operands = widths.map(|(home, &width)| Operand::new(home, vec![width])).collect();
        let job = Job::new(vec![self.rows], 1, operands, Computation::Custom(self.kernel.clone()));
        let inputs = input_names(inputs.len())?.iter().zip(inputs).map(|(&name, width)| matrix(name, width));
        let (inputs, output) = (inputs.collect::<Result<_>>()?, matrix("the output", output)?);
        Ok(Lowered { inputs, output, stages: vec![vec![job]], allows_in_place: false })
    }
}

impl RowKernel {
    pub fn new(name: &str, generator: impl Generator, rows: Rows) -> RowKernel {
        RowKernel { name: name.into(), rows, generator: Erased(Arc::new(generator)) }
    }
}

impl Generator for RowKernel {
    fn generate(&self, capabilities: Capabilities) -> Function {
        self.generator.0.write(capabilities)
    }
}

impl<G: Generator> AnyGenerator for G {
    fn write(&self, capabilities: Capabilities) -> Function {
        self.generate(capabilities)
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn feed(&self, mut state: &mut dyn Hasher) {
        self.hash(&mut state);
    }
}

impl PartialEq for Erased {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

impl Eq for Erased {}

impl Hash for Erased {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.feed(state);
    }
}
