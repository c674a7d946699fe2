//! Contract: `C = epilogue(sum of A_i B_i)`, the kernel under GEMM, direct convolution and Winograd's middle.
//!
//! ```text
//!               depth            panel 0   panel 1
//!            +---------+       +---------+-------+       +---------+-------+
//!  tile.rows |    A    |       |         |       |       |  tile   |       |
//!            +---------+   x   |    B    |       |   =   +---------+-------+
//!            |         |       |         |       |       |         |       |
//!            +---------+       +---------+-------+       +---------+-------+
//!                              tile.columns
//! ```
//!
//! One kernel covers a whole problem, edges included. A `ranged` kernel is told which rows and panels to do, so
//! blocking and threading need no further code. Addresses always refer to row 0 and panel 0, whatever the range.

mod finish;
mod sum;
mod sweep;
mod totals;
mod update;

use std::fmt;
use std::ops::Range;

use arrayvec::ArrayVec;
use kernelsmith_isa::Capabilities;

pub use self::update::LONG_SUM;
use super::{Generator, builder};
use crate::Expr;
use crate::ir::{Element, Function};

/// The most tensors that an epilogue reads besides the sums.
pub const MAX_OPERANDS: usize = 8;
/// The most loops over taps with run-time counts.
pub const MAX_TAP_LOOPS: usize = 4;
/// The most streams that a kernel prefetches.
pub const MAX_STREAMS: usize = 3;
/// The number of vector multiply-adds that [`Contract::streams`] counts bytes for.
pub const STREAM_PERIOD: usize = 256;

/// The index of each argument word. A kernel reads only those that its descriptor calls for.
pub mod argument {
    /// The address of A.
    pub const A: usize = 0;
    /// The address of B.
    pub const B: usize = 1;
    /// The address of C.
    pub const C: usize = 2;
    /// The first row and the end of the rows, both on the edges of tiles or of C.
    pub const ROWS: usize = 3;
    /// The first panel and the end of the panels.
    pub const PANELS: usize = ROWS + 2;
    /// The first product of the batch and the end of the products.
    pub const ITEMS: usize = PANELS + 2;
    /// The address of the partial sums.
    pub const PARTIAL: usize = ITEMS + 2;
    /// If 1, the partial sums are added in.
    pub const RESUME: usize = PARTIAL + 1;
    /// If 1, the result becomes the partial sums, and C is not touched.
    pub const SUSPEND: usize = RESUME + 1;
    /// The count of each loop over taps.
    pub const TAPS: usize = SUSPEND + 1;
    /// The start of each stream to prefetch.
    pub const STREAMS: usize = TAPS + super::MAX_TAP_LOOPS;
    /// The address of each operand of the epilogue.
    pub const OPERANDS: usize = STREAMS + super::MAX_STREAMS;
    /// How many words there are.
    pub const COUNT: usize = OPERANDS + super::MAX_OPERANDS;
}

/// How the elements of A meet the lanes of a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Product {
    /// One element of A multiplies a vector of columns.
    Outer,
    /// Each `outputs` columns have `inputs` elements of A's row to themselves, and a vector holds whole groups.
    /// The depth is at most `inputs`. With one of each, this is depthwise convolution.
    #[display("grouped")]
    Grouped {
        /// Elements of A in a group.
        inputs: usize,
        /// Columns in a group.
        outputs: usize,
    },
    /// Vectors run along the depth, where A and B are both contiguous, and are summed at the end.
    Dot,
}

/// The block of C that is held in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    /// How A is read.
    pub product: Product,
    /// Lanes in each vector.
    pub lanes: usize,
    /// Rows of C.
    pub rows: usize,
    /// Columns of C, which make one panel.
    pub columns: usize,
    /// Taps of the window whose B is held at once, so that neighbouring rows share their loads of A.
    pub taps: usize,
}

/// Where A's elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct AStrides {
    pub row: usize,
    pub depth: usize,
    /// Zero if all panels multiply the same A.
    pub panel: usize,
}

/// Where B's elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BStrides {
    /// From one step of the depth to the next.
    pub depth: usize,
    /// From one column of a panel to the next: 1 unless the product is `Dot`.
    pub column: usize,
    /// From one panel to the next.
    pub panel: usize,
    /// Whole vectors may be read past the last column.
    pub padded: bool,
}

/// How far A and B move from one tap to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct TapStrides {
    pub a: usize,
    pub b: usize,
}

/// Taps that slide along the rows, as a convolution's do. Those that fall outside the image are skipped.
///
/// Tap `t` of row `r` reads position `r * stride + t * dilation - before`, if that is in `0..extent`.
/// A's address is that of tap 0 of row 0, even if it is outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Window {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: isize,
    pub extent: usize,
}

/// What happens to the sums on their way to C.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// Input 0 is the sum, and the operands follow.
    pub expr: Expr,
    /// Each operand's strides along rows and columns. The second is 0 or 1.
    pub operands: ArrayVec<[usize; 2], MAX_OPERANDS>,
}

/// Like products, which the kernel takes one after another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Batch {
    /// How many there are, unless the kernel is ranged.
    pub items: usize,
    /// The strides of A, B, C and then each operand of the epilogue.
    pub strides: ArrayVec<usize, { 3 + MAX_OPERANDS }>,
}

/// The descriptor of a contraction. See [`argument`] for how the kernel is called.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contract {
    /// The type of every tensor.
    pub element: Element,
    /// The register tile.
    pub tile: Tile,
    /// Rows of C. A ranged kernel without a window serves any number with the same remainder in tiles.
    pub rows: usize,
    /// Columns of C, which are contiguous.
    pub columns: usize,
    /// Products that are summed for each tap.
    pub depth: usize,
    /// The layout of A.
    pub a: AStrides,
    /// The layout of B.
    pub b: BStrides,
    /// The stride of C's rows.
    pub c_row: usize,
    /// Loops over taps whose counts are arguments, outermost first.
    pub tap_loops: ArrayVec<TapStrides, MAX_TAP_LOOPS>,
    /// The most taps that those loops take together, which decides whether the sums are long enough to need blocks.
    pub most_taps: usize,
    /// The innermost taps.
    pub window: Option<(Window, TapStrides)>,
    /// The outermost loop.
    pub batch: Option<Batch>,
    /// The items, rows and panels to do are arguments.
    pub ranged: bool,
    /// A ranged kernel without a window serves any range of rows, with ever shorter tiles for what is left.
    pub any_rows: bool,
    /// Each tile of rows meets all its panels before the next, instead of the other way round.
    pub rows_outermost: bool,
    /// The stride of the rows of the partial sums, if a sum can be split over several calls.
    pub partial_row: Option<usize>,
    /// For each stream, the bytes to prefetch during [`STREAM_PERIOD`] multiply-adds.
    pub streams: ArrayVec<usize, MAX_STREAMS>,
    /// Each row of B that is read prefetches the same row this many elements on, unless that is zero.
    pub b_ahead: usize,
    /// The last step.
    pub epilogue: Epilogue,
}

impl Contract {
    /// A ranged kernel for one plain product, with no taps and no epilogue.
    pub fn new(tile: Tile, [rows, columns, depth]: [usize; 3], a: AStrides, b: BStrides, c_row: usize) -> Contract {
        Contract {
            element: Element::F32,
            tile,
            rows,
            columns,
            depth,
            a,
            b,
            c_row,
            tap_loops: ArrayVec::new(),
            most_taps: 1,
            window: None,
            batch: None,
            ranged: true,
            any_rows: false,
            rows_outermost: false,
            partial_row: None,
            streams: ArrayVec::new(),
            b_ahead: 0,
            epilogue: Epilogue::none(),
        }
    }

    /// Forgets what the code does not depend on, so that problems with different row counts share a kernel.
    pub fn canonical(mut self) -> Contract {
        if self.ranged && self.window.is_none() && self.rows > self.tile.rows {
            self.rows = self.tile.rows + self.rows % self.tile.rows;
        }
        if let Some(batch) = self.batch.as_mut().filter(|_| self.ranged) {
            batch.items = 1;
        }
        self
    }
}

impl BStrides {
    /// For B packed as `tile` reads it, in pieces of [`Tile::packed_width`] columns that are `stride` apart.
    pub fn packed(tile: &Tile, stride: usize, padded: bool) -> BStrides {
        let width = tile.packed_width();
        BStrides {
            depth: width,
            column: if tile.product == Product::Dot { stride } else { 1 },
            panel: stride * (tile.columns / width),
            padded,
        }
    }
}

impl Epilogue {
    /// Stores the sums as they are.
    pub fn none() -> Epilogue {
        Epilogue { expr: Expr::input(0), operands: ArrayVec::new() }
    }
}

impl Generator for Contract {
    fn generate(&self, capabilities: Capabilities) -> Function {
        let mut b = builder(capabilities, self.tile.lanes);
        sweep::all_tiles(&mut b, self);
        b.finish()
    }
}

impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tile { product, rows, columns, .. } = self.tile;
        write!(f, "contract_{product}_{rows}x{columns}_n{}_k{}", self.columns, self.depth)?;
        f.write_str(if self.any_rows { "_any_rows" } else { "" })
    }
}

impl Product {
    /// The columns that one register of sums covers.
    pub fn columns_per_vector(self, lanes: usize) -> usize {
        match self {
            Product::Outer => lanes,
            Product::Grouped { inputs, outputs } => lanes / inputs.max(outputs) * outputs,
            Product::Dot => 1,
        }
    }
}

impl Tile {
    /// The columns that lie side by side in a packed B. A dot product reads each column on its own.
    pub fn packed_width(&self) -> usize {
        if self.product == Product::Dot { 1 } else { self.columns }
    }

    /// The registers that one row of sums takes.
    pub fn vectors(&self) -> usize {
        self.columns.div_ceil(self.product.columns_per_vector(self.lanes))
    }

    /// The vector multiply-adds that one row of `columns` takes over `depth`.
    pub fn multiply_adds(&self, columns: usize, depth: usize) -> f32 {
        let steps = if self.product == Product::Dot { depth.div_ceil(self.lanes) } else { depth };
        steps as f32 * columns.div_ceil(self.product.columns_per_vector(self.lanes)) as f32
    }

    /// The *ways* of a tile with this many sums: the copies of it that take turns on a [long sum](LONG_SUM), if the
    /// registers allow, so that no multiply-add waits for the one before it.
    pub fn ways(sums: usize) -> usize {
        /// Independent sums that keep the multiply-add pipes busy.
        const CHAINS: usize = 8;
        1 << (CHAINS / sums).clamp(1, 4).ilog2()
    }

    /// The registers that the inner loop needs. `partial_loads` says that it reads part of a vector.
    pub fn registers(&self, capabilities: Capabilities, partial_loads: bool) -> usize {
        let (_, factors) = update::Schedule::choose(self, capabilities);
        self.rows * self.vectors() + factors + usize::from(partial_loads && capabilities.mask_in_vector)
    }
}

impl Window {
    /// The taps of `row` that are inside the image.
    pub fn taps_inside(&self, row: usize) -> Range<usize> {
        inside(self.position(row, 0), self.dilation, self.taps, self.extent)
    }

    /// Those of the first `rows` rows for which `tap` is inside the image.
    pub fn rows_inside(&self, tap: usize, rows: usize) -> Range<usize> {
        inside(self.position(0, tap), self.stride, rows, self.extent)
    }

    /// Those of the first `rows` rows whose taps are all inside the image.
    pub fn interior(&self, rows: usize) -> Range<usize> {
        let start = self.rows_inside(0, rows).start;
        start..self.rows_inside(self.taps - 1, rows).end.max(start)
    }

    /// The position that a tap reads.
    pub fn position(&self, row: usize, tap: usize) -> isize {
        (row * self.stride + tap * self.dilation) as isize - self.before
    }
}

/// The `i` in `0..count` for which `first + i * step` is in `0..extent`.
fn inside(first: isize, step: usize, count: usize, extent: usize) -> Range<usize> {
    let reaching = |position: isize| {
        let distance = (position - first).max(0) as usize;
        if step == 1 { distance } else { distance.div_ceil(step) }.min(count)
    };
    reaching(0)..reaching(extent as isize)
}
