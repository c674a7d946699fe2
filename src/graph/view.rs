//! Where the elements of a value lie in a buffer, so that transposes, reshapes and repeats need move nothing.

use std::cmp::Reverse;

use super::Op;
use crate::operations::ordinary::MAX_RANK;
use crate::problem::{Layout, check_extent};

/// One digit of an axis's index. Several make up an axis that no single stride describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Digit {
    pub extent: usize,
    pub stride: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub buffer: usize,
    /// The digits of each axis, most significant first. None has an extent of 1, and no two can be merged.
    pub axes: Vec<Vec<Digit>>,
}

impl Digit {
    /// The one digit that counts as this and `inner` do together, if there is one.
    fn join(self, inner: Digit) -> Option<Digit> {
        (self.stride == inner.extent * inner.stride).then_some(Digit { extent: self.extent * inner.extent, ..inner })
    }
}

fn merged(digits: impl IntoIterator<Item = Digit>) -> Vec<Digit> {
    let mut merged: Vec<Digit> = Vec::new();
    for digit in digits.into_iter().filter(|digit| digit.extent > 1) {
        match merged.last_mut() {
            Some(last) if let Some(joined) = last.join(digit) => *last = joined,
            _ => merged.push(digit),
        }
    }
    merged
}

impl View {
    /// Without gaps. `order` lists the axes from the outermost.
    pub fn dense(buffer: usize, shape: &[usize], order: &[usize]) -> View {
        let mut axes = vec![Vec::new(); shape.len()];
        order.iter().rev().fold(1, |stride, &axis| {
            axes[axis] = merged([Digit { extent: shape[axis], stride }]);
            stride * shape[axis]
        });
        View { buffer, axes }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|digits| digits.iter().map(|digit| digit.extent).product()).collect()
    }

    /// Whether each axis has one stride, as plans need.
    pub fn is_plain(&self) -> bool {
        self.axes.iter().all(|digits| digits.len() <= 1)
    }

    /// Those of a plain view. An axis of extent 1 has zero.
    pub fn strides(&self) -> Vec<usize> {
        self.axes.iter().map(|digits| digits.last().map_or(0, |digit| digit.stride)).collect()
    }

    pub fn layout(&self) -> Layout {
        Layout::Strided(self.strides())
    }

    /// The axes from the outermost in memory.
    pub fn order(&self) -> Vec<usize> {
        let (strides, mut order) = (self.strides(), row_major(self.axes.len()));
        order.sort_by_key(|&axis| Reverse(strides[axis].wrapping_sub(1)));
        order
    }

    /// This view and `to`, which is plain and has its shape, as plain views with the fewest axes for one plan to copy.
    pub fn paired_with(&self, to: &View) -> [View; 2] {
        let mut pairs: Vec<[Digit; 2]> = Vec::new();
        for ((digits, stride), mut left) in self.axes.iter().zip(to.strides()).zip(to.shape()) {
            for &from in digits {
                left /= from.extent;
                let to = Digit { stride: stride * left, ..from };
                let joined = pairs.last().and_then(|last| Some([last[0].join(from)?, last[1].join(to)?]));
                match joined.filter(|[joined, _]| check_extent("an axis", joined.extent).is_ok()) {
                    Some(joined) => *pairs.last_mut().expect("it was joined") = joined,
                    None => pairs.push([from, to]),
                }
            }
        }
        let side = |index: usize, buffer| View { buffer, axes: pairs.iter().map(|pair| vec![pair[index]]).collect() };
        [side(0, self.buffer), side(1, to.buffer)]
    }

    /// Whether one plan can copy it so that its axes lie in this order.
    pub fn copies_at_once(&self, order: &[usize]) -> bool {
        let [from, _] = self.paired_with(&View::dense(0, &self.shape(), order));
        from.axes.len() <= MAX_RANK
    }

    /// With an extent of 1 on each axis along which the elements stay the same.
    pub fn unbroadcast(mut self) -> View {
        self.axes.iter_mut().filter(|digits| digits.iter().all(|digit| digit.stride == 0)).for_each(Vec::clear);
        self
    }

    pub fn broadcast(mut self, shape: &[usize]) -> View {
        self.axes.splice(..0, vec![Vec::new(); shape.len() - self.axes.len()]);
        for (digits, &extent) in self.axes.iter_mut().zip(shape).filter(|(digits, _)| digits.is_empty()) {
            *digits = merged([Digit { extent, stride: 0 }]);
        }
        self
    }

    /// With its last two axes swapped, if `swaps`.
    pub fn swapped_if(mut self, swaps: bool) -> View {
        if let ([.., rows, columns], true) = (&mut self.axes[..], swaps) {
            std::mem::swap(rows, columns);
        }
        self
    }

    /// `None` if an edge between the new axes cuts a digit unevenly.
    pub fn reshape(&self, shape: &[usize]) -> Option<View> {
        let mut digits = merged(self.axes.iter().flatten().copied());
        let mut axes = vec![Vec::new(); shape.len()];
        for (axis, &extent) in axes.iter_mut().zip(shape).rev() {
            let mut left = extent;
            while left > 1 {
                let Digit { extent, stride } = digits.pop()?;
                let taken = extent.min(left);
                if !extent.max(left).is_multiple_of(taken) {
                    return None;
                }
                axis.insert(0, Digit { extent: taken, stride });
                digits.extend(merged([Digit { extent: extent / taken, stride: stride * taken }]));
                left /= taken;
            }
        }
        Some(View { axes, ..*self })
    }

    /// The view of the result of `op`, which only moves elements and gives this shape.
    pub fn through(&self, op: Option<&Op>, shape: &[usize]) -> Option<View> {
        let mut view = self.clone();
        match op? {
            Op::Transpose { order } => view.axes = order.iter().map(|&axis| self.axes[axis].clone()).collect(),
            Op::Broadcast { .. } => view = view.broadcast(shape),
            &Op::Repeat { axis, times } => {
                view.axes[axis] = merged(self.axes[axis].iter().copied().chain([Digit { extent: times, stride: 0 }]));
            }
            _ => return self.reshape(shape),
        }
        Some(view)
    }

    /// The view of the input of a transpose or a reshape, which has this shape.
    pub fn back_through(&self, op: Option<&Op>, shape: &[usize]) -> Option<View> {
        let Op::Transpose { order } = op? else { return self.reshape(shape) };
        let mut view = self.clone();
        order.iter().zip(&self.axes).for_each(|(&axis, digits)| view.axes[axis].clone_from(digits));
        Some(view)
    }
}

/// The order of axes that is row-major.
pub(super) fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}
