//! Constants. What depends on them alone is computed while compiling, and each is copied and packed only once.

use std::collections::HashMap;
use std::sync::Arc;

use super::Lowering;
use crate::graph::shelf::{Origin, Shelf};
use crate::graph::step::{Buffer, Callee, Place, Step};
use crate::graph::view::{View, row_major};
use crate::graph::{Definition, Elements, Value};
use crate::plan::{PackedWeights, Plan, Weighted};
use crate::problem::Result;
use crate::runtime::heap::zeroed_vec;
use crate::runtime::{Scratch, Threads};

/// What is known of an executable's constant buffers.
pub(super) struct Constants<'a> {
    /// For all executables of the graph.
    shared: &'a Shelf,
    /// For what this one has computed.
    own: Shelf,
    /// Of the buffers that hold the graph's constants, or copies of them.
    origins: HashMap<usize, Origin>,
    /// The buffer for each of the graph's constants.
    given: HashMap<Origin, usize>,
    /// The copy of each view, by the order of its axes.
    copies: HashMap<(View, Vec<usize>), View>,
}

impl Constants<'_> {
    pub fn new(shared: &Shelf) -> Constants<'_> {
        Constants {
            shared,
            own: Shelf::default(),
            origins: HashMap::new(),
            given: HashMap::new(),
            copies: HashMap::new(),
        }
    }

    pub fn copy_of(&self, view: &View, order: &[usize]) -> Option<View> {
        self.copies.get(&(view.clone(), order.into())).cloned()
    }

    pub fn note_copy(&mut self, view: View, order: Vec<usize>, copy: &View) {
        if let Some(&source) = self.origins.get(&view.buffer) {
            self.origins.insert(copy.buffer, self.shared.copy_of(source, (view.axes.clone(), order.clone())));
        }
        self.copies.insert((view, order), copy.clone());
    }
}

impl Lowering<'_> {
    /// Constants that share their data share a buffer.
    pub(super) fn hold_constant(&mut self, value: Value) -> View {
        let Definition { constant: Some(data), shape, .. } = self.graph.value(value) else {
            unreachable!("the value is a constant")
        };
        let origin = Origin::Given(data.as_ptr().addr());
        if let Some(&buffer) = self.constants.given.get(&origin) {
            return View::dense(buffer, shape, &row_major(shape.len()));
        }
        let view = self.hold(value, Place::Constant(data.clone()));
        self.constants.given.insert(origin, view.buffer);
        self.constants.origins.insert(view.buffer, origin);
        view
    }

    pub fn constant(&self, view: &View) -> Option<&[f32]> {
        if let Place::Constant(data) = &self.buffers[view.buffer].place { Some(data) } else { None }
    }

    /// The weights as `plan` reads them, if they are a constant.
    pub(super) fn packed(&self, weights: &View, plan: &Plan<Weighted>) -> Result<Option<Arc<PackedWeights>>> {
        let (shelf, origin) = match self.constants.origins.get(&weights.buffer) {
            Some(&origin) => (self.constants.shared, origin),
            None => (&self.constants.own, Origin::Computed(weights.buffer)),
        };
        self.constant(weights).map(|plain| shelf.packed(origin, plain, plan)).transpose()
    }

    /// Appends a step, or runs it now if it turns constants into an intermediate.
    pub fn emit(&mut self, callee: Callee, inputs: Vec<usize>, output: &View) -> Result<()> {
        let constant = |&buffer: &usize| match &self.buffers[buffer].place {
            Place::Constant(data) => Some(Elements::F32(data)),
            _ => None,
        };
        let constants: Option<Vec<Elements>> = inputs.iter().map(constant).collect();
        if let (Some(constants), Buffer { len, place: Place::Scratch(_) }) = (constants, &self.buffers[output.buffer]) {
            let (mut data, mut scratch) = (zeroed_vec(*len)?, Scratch::try_new(callee.scratch_bytes(1))?);
            callee.run(constants.into_iter(), &mut data, &mut scratch, &Threads::serial())?;
            self.buffers[output.buffer].place = Place::Constant(Arc::from(data));
        } else {
            self.steps.push(Step { callee, inputs, output: output.buffer });
        }
        Ok(())
    }
}
