//! Chooses between the algorithms for one ordinary convolution.

use std::ops::Range;

use super::direct::{self, Direct};
use super::geometry::Geometry;
use super::winograd::{self, Winograd};
use crate::plan::choices::Chooser;
use crate::plan::cost::Machine;
use crate::plan::{Call, Format, KernelList, Program};
use crate::problem::{Algorithm, Error, Result};

/// Winograd rounds more and has larger weights, so it must take less than this share of the direct time.
const WORTH_THE_ROUNDING: f32 = 0.9;

/// A program whose output falls into bands of pixels, in memory's order, that one worker can take on their own.
pub(super) trait Bands: Program {
    fn bands(&self) -> usize;

    /// # Safety
    /// As for [`Program::run`]. The call has one worker, and no other has any of these bands.
    unsafe fn run_bands(&self, call: &Call, bands: Range<usize>);
}

/// What all parts of one plan share.
pub(super) struct Selector<'a> {
    pub machine: Machine,
    pub accuracy: f32,
    pub kernels: KernelList,
    pub chooser: &'a mut Chooser,
}

#[derive(Clone, Copy)]
enum Choice {
    /// With the modelled time of the planner's own direct choice.
    Direct(direct::Choice, f32),
    Winograd(winograd::Choice),
}

impl Choice {
    fn algorithm(&self) -> &'static str {
        if matches!(self, Choice::Direct(..)) { "direct" } else { "winograd" }
    }
}

impl Selector<'_> {
    /// The fastest program, or the one that the chooser asks for, with its weights' format. That is `packed` if given.
    pub fn program(
        &mut self,
        geometry: Geometry,
        algorithm: Algorithm,
        packed: Option<&Format>,
    ) -> Result<(Box<dyn Bands>, Format)> {
        let Selector { machine, accuracy, kernels, chooser } = self;
        // Weights that were packed for Winograd keep their taps, so they serve the direct algorithm too.
        let direct = (algorithm != Algorithm::Winograd).then(|| direct::choose(&geometry, machine, packed)).flatten();
        let to_beat = direct.as_ref().map_or(f32::INFINITY, |(_, cycles)| WORTH_THE_ROUNDING * cycles);
        let winograd = |to_beat| {
            (algorithm != Algorithm::Direct && packed.is_none_or(|format| format.winograd.is_some()))
                .then(|| winograd::choose(&geometry, machine, *accuracy, packed, to_beat))
        };
        let mut choice = match (winograd(to_beat), direct) {
            (Some(Ok(choice)), _) => Choice::Winograd(choice),
            (_, Some((choice, cycles))) => Choice::Direct(choice, cycles),
            (Some(Err(reason)), None) if packed.is_none() => return Err(Error::NoWinograd { reason }),
            (Some(Err(_)), None) if let Some(tile) = packed.and_then(|format| format.winograd) => {
                return Err(unreadable(packed, &winograd::misfit(&geometry, tile, *accuracy)));
            }
            _ if algorithm == Algorithm::Winograd => return Err(unreadable(packed, "for Winograd")),
            _ => return Err(unreadable(packed, "for its own groups and back end")),
        };
        if chooser.begin() {
            let other = match choice {
                Choice::Winograd(_) => direct.map(|(choice, cycles)| Choice::Direct(choice, cycles)),
                Choice::Direct(..) => winograd(f32::INFINITY).and_then(Result::ok).map(Choice::Winograd),
            };
            let mut choices = [choice].into_iter().chain(other).collect();
            chooser.narrow("algorithm", &mut choices, Choice::algorithm)?;
            choice = match choices[0] {
                Choice::Direct(own, cycles) => {
                    Choice::Direct(direct::follow(&geometry, machine, packed, (own, cycles), chooser)?, cycles)
                }
                Choice::Winograd(own) => {
                    Choice::Winograd(winograd::follow(&geometry, machine, (*accuracy, packed), own, chooser)?)
                }
            };
        }
        let (format, program): (Format, Box<dyn Bands>) = match choice {
            Choice::Winograd(choice) => {
                let program = Box::new(Winograd::new(geometry, machine, choice, *accuracy, kernels));
                (program.format.clone(), program)
            }
            Choice::Direct(choice, cycles) => {
                let program = Box::new(Direct::new(geometry, machine, (choice, cycles), packed, kernels));
                (program.format.clone(), program)
            }
        };
        Ok((program, format))
    }
}

fn unreadable(packed: Option<&Format>, purpose: &str) -> Error {
    Error::WeightsFormat {
        given: packed.map(Format::to_string).unwrap_or_default(),
        needed: format!("packed {purpose}"),
    }
}
