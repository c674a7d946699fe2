//! Compiled partitions: a list of plans, and where their tensors lie.

use std::ops::Range;
use std::sync::Arc;

use super::step::{Buffer, Place, Step};
use super::{DataType, Graph, Value};
use crate::plan::{Explanation, SCRATCH_ALIGNMENT};
use crate::problem::{Error, Result, check_rank};
use crate::runtime::Threads;

/// A range of partitions with their kernels and packed weights. It is immutable, and may run on many threads at once.
#[derive(Debug)]
pub struct Executable {
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    /// Those of the inputs and then of the outputs, for errors to name.
    shapes: Vec<Vec<usize>>,
    /// The inputs' and then the outputs' come first.
    buffers: Vec<Buffer>,
    steps: Vec<Step>,
    /// The elements of scratch that hold intermediates.
    arena: usize,
}

/// The elements of one input of an [`Executable`], in row-major order.
#[derive(Clone, Copy, Debug, derive_more::From)]
#[non_exhaustive]
pub enum Elements<'a> {
    /// For a value of [`DataType::F32`].
    F32(&'a [f32]),
    /// For a value of [`DataType::Bool`].
    Bool(&'a [bool]),
}

impl Executable {
    /// Lets intermediates that are not needed at the same time share scratch, and drops constants that no step reads.
    pub(super) fn new(
        graph: &Graph,
        [inputs, outputs]: [Vec<Value>; 2],
        mut buffers: Vec<Buffer>,
        steps: Vec<Step>,
    ) -> Executable {
        let mut last_reader = vec![None; buffers.len()];
        for (index, step) in steps.iter().enumerate() {
            step.inputs.iter().for_each(|&input| last_reader[input] = Some(index));
        }
        let (mut live, mut arena) = (Vec::<(Range<usize>, Option<usize>)>::new(), 0);
        for (index, step) in steps.iter().enumerate() {
            let Buffer { len, place: Place::Scratch(offset) } = &mut buffers[step.output] else { continue };
            let len = len.next_multiple_of(SCRATCH_ALIGNMENT / size_of::<f32>());
            live.retain(|(_, last_reader)| *last_reader >= Some(index));
            live.sort_by_key(|(range, _)| range.start);
            *offset = live.iter().fold(0, |free, (range, _)| if free + len <= range.start { free } else { range.end });
            live.push((*offset..*offset + len, last_reader[step.output]));
            arena = arena.max(*offset + len);
        }
        for (buffer, reader) in buffers.iter_mut().zip(last_reader) {
            if let (Place::Constant(data), None) = (&mut buffer.place, reader) {
                *data = Arc::default();
            }
        }
        let shapes = inputs.iter().chain(&outputs).map(|&value| graph.value(value).shape.clone()).collect();
        Executable { inputs, outputs, shapes, buffers, steps, arena }
    }

    /// The values that [`run`](Self::run) reads, in the order in which they were made. Constants are not among them.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The values that [`run`](Self::run) writes. First come the outputs of the graph, in the order and as often as
    /// [`Graph::partition`] was given them, and then the others that later ops read, in the order in which they were made.
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// The scratch that a run on this many threads needs. It may hold anything and have any alignment.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        let steps = self.steps.iter().map(|step| step.callee.scratch_bytes(threads)).max().unwrap_or(0);
        self.arena_bytes().saturating_add(steps)
    }

    /// Describes each plan that a run calls, in order, on this many threads.
    pub fn explain(&self, threads: usize) -> Result<Vec<Explanation>> {
        self.steps.iter().filter_map(|step| step.callee.explain(threads)).collect()
    }

    fn arena_bytes(&self) -> usize {
        if self.arena == 0 { 0 } else { self.arena.saturating_mul(size_of::<f32>()).saturating_add(SCRATCH_ALIGNMENT) }
    }

    /// Computes the [`outputs`](Self::outputs) from the [`inputs`](Self::inputs), all of them dense and row-major.
    /// Each slice is exactly as long as its value.
    ///
    /// The bits of the results do not depend on the threads. Apart from waking workers, it takes no lock, allocates
    /// nothing and generates no code.
    pub fn run(
        &self,
        inputs: &[Elements],
        outputs: &mut [&mut [f32]],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.check(inputs, outputs)?;
        let needed = self.scratch_bytes(threads.count());
        if scratch.len() < needed {
            return Err(Error::ScratchTooSmall { given: scratch.len(), needed, threads: threads.count() });
        }
        let (arena, scratch) = scratch.split_at_mut(self.arena_bytes());
        let skipped = arena.as_ptr().align_offset(SCRATCH_ALIGNMENT).min(arena.len());
        let (_, arena, _) = bytemuck::pod_align_to_mut::<u8, f32>(&mut arena[skipped..]);

        for step in &self.steps {
            let Buffer { len, ref place } = self.buffers[step.output];
            let cut = if let Place::Scratch(offset) = *place { offset..offset + len } else { 0..0 };
            let (before, rest) = arena.split_at_mut(cut.start);
            let (in_scratch, after) = rest.split_at_mut(cut.len());
            // An output is out of its list while it is written, so that the step can read the others.
            let mut taken = if let Place::Output(index) = *place {
                Some((index, std::mem::take(&mut outputs[index])))
            } else {
                None
            };
            let read = |&input: &usize| {
                let Buffer { len, ref place } = self.buffers[input];
                match *place {
                    Place::Input(index, _) => inputs[index],
                    Place::Output(index) => Elements::F32(outputs[index]),
                    Place::Constant(ref data) => Elements::F32(data),
                    Place::Scratch(offset) if offset < cut.start => Elements::F32(&before[offset..][..len]),
                    Place::Scratch(offset) => Elements::F32(&after[offset - cut.end..][..len]),
                }
            };
            let output = taken.as_mut().map_or(in_scratch, |(_, output)| output);
            let outcome = step.callee.run(step.inputs.iter().map(read), output, scratch, threads);
            taken.into_iter().for_each(|(index, output)| outputs[index] = output);
            outcome?;
        }
        Ok(())
    }

    fn check(&self, inputs: &[Elements], outputs: &[&mut [f32]]) -> Result<()> {
        check_rank("the list of inputs", inputs.len(), self.inputs.len())?;
        check_rank("the list of outputs", outputs.len(), self.outputs.len())?;
        for (buffer, Buffer { len, place }) in self.buffers[..self.shapes.len()].iter().enumerate() {
            let wrong_type = |expected| Err(Error::ValueKind { value: self.describe(buffer), expected });
            let given = match *place {
                Place::Input(index, data_type) => match (inputs[index], data_type) {
                    (Elements::F32(input), DataType::F32) => input.len(),
                    (Elements::Bool(input), DataType::Bool) => input.len(),
                    (_, DataType::F32) => return wrong_type("of floats"),
                    _ => return wrong_type("of booleans"),
                },
                Place::Output(index) => outputs[index].len(),
                Place::Constant(_) | Place::Scratch(_) => continue,
            };
            if given != *len {
                return Err(Error::ValueLength { value: self.describe(buffer), given, needed: *len });
            }
        }
        Ok(())
    }

    /// What an error calls the buffer of an input or an output.
    fn describe(&self, buffer: usize) -> String {
        match buffer.checked_sub(self.inputs.len()) {
            None => self.inputs[buffer].describe("input", buffer, &self.shapes[buffer]),
            Some(output) => self.outputs[output].describe("output", output, &self.shapes[buffer]),
        }
    }
}
