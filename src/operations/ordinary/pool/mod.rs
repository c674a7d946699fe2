//! Max and average pooling: a reduction whose reduced axes are the window's.

mod training;
mod windows;

use kernelsmith_codegen::Expr;
use kernelsmith_codegen::generators::reduce::{Fold, Step};
use serde::{Deserialize, Serialize};

pub use self::training::{PoolTraining, PoolTrainingPlan};
use self::windows::{Role, Windows};
use super::job::{Folds, Home};
use super::plan::{Lowered, operation};
use super::{Layouts, average, layouts};
use crate::plan::Key;
use crate::problem::{Layout, Result};

/// The descriptor of max or average pooling. The logical axes are batch, channels and then one to three of space.
///
/// Padding holds no elements, and a NaN in a window gives NaN. Both tensors are channels-last unless a layout is
/// given. Nothing is checked until [`plan`](Pool::plan).
///
/// ```
/// let pool = kernelsmith::Pool::max(1, 1, &[5], &[2]).ceil_mode();
/// assert_eq!(pool.run(&[&[1.0, 4.0, 3.0, 2.0, -5.0]])?, [4.0, 3.0, -5.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Pool {
    #[serde(rename = "max")]
    is_max: bool,
    batch: usize,
    channels: usize,
    image: Vec<usize>,
    kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    padding: Vec<(usize, usize)>,
    rounds_up: bool,
    counts_padding: bool,
    layouts: Layouts,
}

operation!(Pool => f32);
impl Key for Pool {}
layouts!(Pool, layouts);

impl Pool {
    /// The greatest element of each window. `image` and `kernel` have one extent for each spatial axis.
    ///
    /// As in PyTorch, the strides are the kernel's extents unless others are given.
    pub fn max(batch: usize, channels: usize, image: &[usize], kernel: &[usize]) -> Pool {
        Pool {
            is_max: true,
            batch,
            channels,
            image: image.to_vec(),
            kernel: kernel.to_vec(),
            strides: kernel.to_vec(),
            dilations: vec![1; image.len()],
            padding: vec![(0, 0); image.len()],
            rounds_up: false,
            counts_padding: true,
            layouts: Layouts { input: Layout::ChannelsLast, output: Layout::ChannelsLast },
        }
    }

    /// The mean of each window. The arguments are as for [`max`](Pool::max).
    pub fn average(batch: usize, channels: usize, image: &[usize], kernel: &[usize]) -> Pool {
        Pool { is_max: false, ..Pool::max(batch, channels, image, kernel) }
    }

    /// The distance between windows, on each spatial axis.
    pub fn strides(self, strides: &[usize]) -> Pool {
        Pool { strides: strides.to_vec(), ..self }
    }

    /// The distance between a window's taps, on each spatial axis. The default is 1.
    pub fn dilations(self, dilations: &[usize]) -> Pool {
        Pool { dilations: dilations.to_vec(), ..self }
    }

    /// The padding before and after each spatial axis, each shorter than the window.
    pub fn padding(self, padding: &[(usize, usize)]) -> Pool {
        Pool { padding: padding.to_vec(), ..self }
    }

    /// Keeps a last window that hangs over the padded image, if it starts before the image ends.
    pub fn ceil_mode(self) -> Pool {
        Pool { rounds_up: true, ..self }
    }

    /// Whether taps on the padding count in an average's divisor. As in PyTorch, they do by default.
    pub fn count_include_pad(self, counts_padding: bool) -> Pool {
        Pool { counts_padding, ..self }
    }

    fn lower(&self) -> Result<Lowered> {
        let windows = Windows::new(self)?;
        let (roles, folds) = self.forward();
        let jobs = windows.jobs(&roles, folds);
        let Windows { source, destination, .. } = windows;
        Ok(Lowered { inputs: vec![source], output: destination, stages: vec![jobs], allows_in_place: false })
    }

    fn forward(&self) -> (Vec<Role>, Folds) {
        let mut roles = vec![Role::Source(Home::Input(0)), Role::Destination(Home::Output(0))];
        let (fold, result, rescue) = if self.is_max {
            (Fold::Max, Step::value(0), None)
        } else {
            roles.push(Role::Divisor);
            let divisor = Expr::input(2);
            let taps = self.kernel.iter().zip(&self.image);
            let (mean, most_taps) =
                (Step::value(0) / &divisor, taps.map(|(&taps, &image)| taps.min(image) as f32).product());
            (Fold::Sum, mean.clone(), Some(average::rescue(mean, divisor, most_taps)))
        };
        (roles, Folds::new(vec![Step::Fold(fold, Expr::input(0), None), Step::Store(1, result)], rescue))
    }
}
