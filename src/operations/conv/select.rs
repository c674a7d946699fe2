//! Chooses between the algorithms for one ordinary convolution.

use std::ops::Range;

use super::direct::{self, Direct};
use super::geometry::Geometry;
use super::winograd::{self, Winograd};
use crate::plan::choices::{Chooser, Label};
use crate::plan::cost::Machine;
use crate::plan::cost::constants::WINOGRAD_TIME_SHARE;
use crate::plan::{Call, Format, KernelList, Packing, Program};
use crate::problem::{Algorithm, Error, Result};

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

/// One ordinary convolution to plan. Each algorithm adds its methods.
pub(super) struct Planner<'a> {
    pub geometry: &'a Geometry,
    pub machine: &'a Machine,
    pub accuracy: f32,
    /// The weights' format, if they are already packed.
    pub packed: Option<&'a Format>,
}

/// What the model likes best within one algorithm.
#[derive(Clone, Copy)]
enum Best {
    Direct(direct::Lines),
    Winograd(winograd::Choice),
}

const ALGORITHM: Label<Best> = ("algorithm", |best| match best {
    Best::Direct(_) => "direct".into(),
    Best::Winograd(_) => "winograd".into(),
});

impl Selector<'_> {
    /// The fastest program, or the one that the chooser asks for, with its weights' format. That is `packed` if given.
    pub fn program(
        &mut self,
        geometry: Geometry,
        algorithm: Algorithm,
        packed: Option<&Format>,
    ) -> Result<(Box<dyn Bands>, Format)> {
        let Selector { ref machine, accuracy, ref mut kernels, ref mut chooser } = *self;
        let planner = Planner { geometry: &geometry, machine, accuracy, packed };
        let unreadable = |purpose: &str| {
            Err(Packing::mismatch(packed.cloned().map(Packing::single).as_ref(), format!("packed {purpose}")))
        };

        // Weights that were packed for Winograd keep their taps, so they serve the direct algorithm too.
        let best_direct = if algorithm == Algorithm::Winograd { None } else { planner.best_direct() };
        let may_be_winograd = algorithm != Algorithm::Direct && packed.is_none_or(|format| format.winograd.is_some());
        let best_winograd = |to_beat| may_be_winograd.then(|| planner.best_winograd(to_beat));
        let to_beat = best_direct.map_or(f32::INFINITY, |direct| WINOGRAD_TIME_SHARE * direct.cycles);
        let best = match (best_winograd(to_beat), best_direct, packed.and_then(|format| format.winograd)) {
            (Some(Ok(choice)), ..) => Best::Winograd(choice),
            (_, Some(lines), _) => Best::Direct(lines),
            (Some(Err(reason)), _, None) => return Err(Error::NoWinograd { reason }),
            (Some(Err(_)), _, Some(packed_tile)) => return unreadable(&planner.misfit(packed_tile)),
            _ if algorithm == Algorithm::Winograd => return unreadable("for Winograd"),
            _ => return unreadable("for its own groups and back end"),
        };
        let other = || match best {
            Best::Winograd(_) => best_direct.map(Best::Direct),
            Best::Direct(_) => best_winograd(f32::INFINITY)?.ok().map(Best::Winograd),
        };

        chooser.begin();
        match chooser.pick(&[ALGORITHM], best, other)? {
            Best::Winograd(best) => {
                let choice = planner.choose_winograd(best, chooser)?;
                let program = Winograd::new(geometry, machine, choice, accuracy, kernels);
                let format = program.format.clone();
                Ok((Box::new(program), format))
            }
            Best::Direct(best) => {
                let choice = planner.choose_direct(best, chooser)?;
                let program = Direct::new(geometry, machine, choice, packed, kernels);
                let format = program.format.clone();
                Ok((Box::new(program), format))
            }
        }
    }
}
