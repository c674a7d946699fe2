//! Outputs that no tap reaches: zeros, sent through the post-ops.

use std::ops::Range;

use crate::operations::conv::geometry::Geometry;
use crate::operations::conv::select::Bands;
use crate::plan::cost::Machine;
use crate::plan::{Address, Call, KernelId, KernelList, Outline, Program, unravel};
use crate::problem::{Algorithm, Sink};

#[derive(Debug)]
pub(super) struct Fill {
    sink: Sink,
    /// The lines along the batch, the depth and the height.
    lines: [usize; 3],
    kernel: KernelId,
    cycles: f32,
}

impl Fill {
    pub fn new(geometry: Geometry, machine: &Machine, list: &mut KernelList) -> Fill {
        let [n, d, h, w] = geometry.axes.map(|axis| axis.output);
        let channels = geometry.groups * geometry.outputs;
        let line_sink = geometry.sink.with_axes(|strides| strides[3..].to_vec());
        let line = line_sink.map(vec![Some(w), Some(channels)], vec![0; 2]);
        let cycles = machine.copy(geometry.pixels() as f32 * channels as f32, false);
        Fill { sink: geometry.sink, lines: [n, d, h], kernel: list.add(line), cycles }
    }
}

impl Program for Fill {
    fn slot_bytes(&self) -> usize {
        0
    }

    fn cycles(&self) -> f32 {
        self.cycles
    }

    fn outline(&self, workers: usize) -> Outline {
        Outline::of_units(Algorithm::Direct, Vec::new(), self.bands(), workers, self.cycles)
    }

    unsafe fn run(&self, call: &Call) {
        // SAFETY: the ranges are disjoint.
        call.for_each_range(self.bands(), |slot, lines| unsafe { self.run_bands(&call.alone(slot), lines) });
    }
}

impl Bands for Fill {
    fn bands(&self) -> usize {
        self.lines.iter().product()
    }

    unsafe fn run_bands(&self, call: &Call, lines: Range<usize>) {
        for line in lines.map(|line| unravel(line, self.lines)) {
            // SAFETY: the kernel broadcasts one element over one line, which no other worker has.
            unsafe { call.finish(self.kernel, &[0; 2], Address::of(&[0f32]), call.sink_at(&self.sink, &line)) };
        }
    }
}
