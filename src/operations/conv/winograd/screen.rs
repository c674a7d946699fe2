//! Finds the tiles whose inputs are too uneven for Winograd.
//!
//! The transforms mix all the inputs of a tile, so each output inherits rounding errors from pixels that it should
//! not read. That is harmless while its own window is about as large as they are. The screen measures each slot's
//! energy, works out the noise that reaches each output, and passes the tile only if every window outweighs its noise.
//! A window of zeros beside other pixels never does, and nor does any window of a tile with an Inf or a NaN.
//!
//! Each tile has a *record*: the energies of each piece of the channels, and later the verdict in place of the first.

use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_codegen::generators::energy::{self, Energy};
use kernelsmith_codegen::generators::lanes_for;
use kernelsmith_codegen::generators::margin::{self, Margin};
use kernelsmith_codegen::generators::transform::MAX_CHANNELS;

use super::cost::Model;
use super::reader::Slots;
use super::{POINT, choose};
use crate::plan::{Address, Call, KernelId, KernelList, Piece, ScratchLayout, Worker};

/// The promise: an output's error is within this many accuracy budgets of the size that its own window gives.
const PROMISED_BUDGETS: f64 = 100.0;
/// The modelled standard deviations of an output's error that must fit into the promise. A normal distribution would
/// ask for six. Rounding errors have heavier tails, since weights of one sign make large terms that cancel.
const DEVIATIONS: f64 = 10.0;
/// A smaller margin proves nothing, since squares and their noise may have underflowed on the way.
const LEAST_MARGIN: f32 = 1e-34;

#[derive(Debug)]
pub(super) struct Screen {
    /// For a whole piece of the channels, and for the last.
    energy: KernelId,
    last_energy: KernelId,
    pieces: usize,
    /// The room for one piece's energies in a record.
    piece_elements: usize,
    margin: KernelId,
    /// The spatial axes that the margin's kernel has, outermost first.
    axes: ArrayVec<usize, 3>,
    weights: Vec<f32>,
    /// That kernel's work buffer.
    work: Piece,
}

impl Screen {
    pub fn new(model: &Model, accuracy: f32, scratch: &mut ScratchLayout, list: &mut KernelList) -> Screen {
        let Model { geometry, machine, candidate, depth_block } = *model;
        let inputs = geometry.inputs;
        let tile = candidate.axes();
        let [energy, last_energy] = list.add_with_last(inputs, inputs.min(MAX_CHANNELS), |channels| Energy {
            element: geometry.input_element,
            lanes: lanes_for(Some(channels), machine.capabilities),
            slots: candidate.slots as usize,
            channels,
        });

        let axes: ArrayVec<usize, 3> = (0..3).rev().filter(|&axis| tile[axis].window() > 1).collect();
        let margin = Margin {
            element: POINT,
            lanes: lanes_for(Some(tile[axes[axes.len() - 1]].outputs), machine.capabilities),
            axes: axes.iter().map(|&axis| tile[axis]).collect(),
        };
        let variance = f64::from(choose::sum(geometry, depth_block).variance());
        let allowed_deviation = PROMISED_BUDGETS * f64::from(accuracy) / DEVIATIONS;
        Screen {
            energy,
            last_energy,
            pieces: inputs.div_ceil(MAX_CHANNELS),
            piece_elements: margin.part_elements(),
            axes,
            weights: margin.weights(variance / allowed_deviation.powi(2)),
            work: scratch.reserve(POINT, margin.work_elements()),
            margin: list.add(margin),
        }
    }

    /// The size of one tile's record.
    pub fn record_elements(&self) -> usize {
        self.pieces * self.piece_elements
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.weights[..])
    }

    /// Enters one piece of a tile's channels in its record.
    ///
    /// # Safety
    /// The slots hold those channels, and no other worker has this piece of the record.
    pub unsafe fn measure(&self, call: &Call, record: Address, channels: Range<usize>, slots: Slots) {
        let piece = channels.start / MAX_CHANNELS;
        let mut arguments = [0; energy::argument::COUNT];
        arguments[energy::argument::FROM] = slots.base.word();
        arguments[energy::argument::TABLE] = slots.table.0;
        arguments[energy::argument::TO] = record.plus(piece * self.piece_elements).word();
        let kernel = if piece + 1 == self.pieces { self.last_energy } else { self.energy };
        // SAFETY: as the caller promises.
        unsafe { call.kernel(kernel).call(&arguments) };
    }

    /// Leaves the verdict on a tile in its record. Only so many `outputs` along each axis are inside the image.
    ///
    /// # Safety
    /// Every piece has been measured, and the record and the scratch are this worker's own.
    pub unsafe fn judge(&self, worker: Worker, record: Address, outputs: [usize; 3], points: &[f32]) {
        let work = worker.scratch.piece(self.work);
        let (&innermost, outer) = self.axes.split_last().expect("a tile has an axis");
        let mut arguments = [0; margin::argument::COUNT];
        arguments[margin::argument::ENERGIES] = record.word();
        arguments[margin::argument::PARTS] = self.pieces;
        arguments[margin::argument::WEIGHTS] = Address::of(&self.weights).word();
        arguments[margin::argument::WORK] = work.word();
        for (count, &axis) in arguments[margin::argument::OUTPUTS..].iter_mut().zip(outer) {
            *count = outputs[axis];
        }
        // SAFETY: the record, the weights and the work buffer have the kernel's sizes, and it leaves the margins there.
        let margins = unsafe {
            worker.call.kernel(self.margin).call(&arguments);
            work.floats(outputs[innermost])
        };
        // A blank tile has no margin but is exact. Its energies cannot tell it from one whose squares underflow.
        let is_blank = || points.chunks(256).all(|some| some.iter().fold(0, |bits, x| bits | x.abs().to_bits()) == 0);
        let is_passed = margins.iter().all(|&margin| margin > LEAST_MARGIN) || is_blank();
        // SAFETY: the record is this worker's own.
        unsafe { record.raw().pointer::<bool>().write(is_passed) };
    }

    /// Whether Winograd keeps the promise on a tile.
    ///
    /// # Safety
    /// The tile has been judged.
    pub unsafe fn is_passed(record: Address) -> bool {
        // SAFETY: `judge` wrote it.
        unsafe { record.raw().pointer::<bool>().read() }
    }
}
