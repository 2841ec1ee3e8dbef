//! The matrix 64 SᵀS + PᵀP of each basis, from running sums over the neighborhood.

use cil_core::{BasisSpec, Neighborhood};

use crate::blocks::{BLOCK, BlockSimd, covering};
use crate::buffer::Buffer;
use crate::planes::{Grid, Planes, split};
use crate::sums::{MAX_ENTRIES, Sum, entries, fits_i16};

/// P is divided by 8. Scaling S up instead keeps the matrix in integers.
const SUM_WEIGHT: f64 = 64.0;
/// The most pixels whose inner products are taken in one go.
const RUN: usize = 1 << 16;
const _: () = assert!(fits_i16(RUN, 1));

/// One eigenproblem.
#[repr(C, align(32))]
pub struct Gram {
    pub lower: [f64; MAX_ENTRIES],
    /// The eigenvalue that rounding the pixels to 8 bits would give.
    pub noise: f64,
}

/// A window of patches that slides over the grid, at a cost that does not depend on its size.
pub struct Window<T> {
    grid: Grid,
    reach: usize,
    noise_per_patch: f64,
    /// Per value, the sum of the rows of patches in the window.
    strips: Buffer<T>,
    /// Per value, the sum of the window's columns of `strips`: S.
    sum: Buffer<T>,
    /// These stand in for the rows and columns outside the grid.
    no_row: Buffer<i16>,
    no_column: Buffer<T>,
}

/// How many patches the window extends from its center.
fn reach(spec: &BasisSpec, grid: &Grid) -> usize {
    let everything = grid.rows.max(grid.cols);
    match spec.neighborhood {
        Neighborhood::Local(side) => everything.min(side / 2),
        Neighborhood::Global => everything,
    }
}

/// Whether a `Window<i16>` is exact for this spec.
pub fn has_small_sums(spec: &BasisSpec, grid: &Grid) -> bool {
    let side = 2 * reach(spec, grid) + 1;
    fits_i16(grid.patch_pixels(), side.min(grid.rows) * side.min(grid.cols))
}

impl<T: Sum> Window<T> {
    pub fn new(spec: &BasisSpec, grid: Grid) -> Self {
        let patch = grid.patch_pixels().next_multiple_of(BLOCK);
        let strip = grid.strip_pixels() + 2 * BLOCK;
        Self {
            grid,
            reach: reach(spec, &grid),
            noise_per_patch: SUM_WEIGHT * (spec.patch * spec.patch) as f64 / 12.0,
            strips: Buffer::zeros(spec.dim() * strip.next_multiple_of(BLOCK)),
            sum: Buffer::zeros(spec.dim() * patch),
            no_row: Buffer::zeros(strip),
            no_column: Buffer::zeros(patch),
        }
    }

    /// Visits the matrix of each basis in reading order.
    #[inline(always)]
    pub fn for_each_gram<const D: usize>(
        &mut self,
        simd: impl BlockSimd,
        planes: &Planes,
        mut visit: impl FnMut(&Gram),
    ) {
        let (grid, reach) = (self.grid, self.reach);
        let (rows, cols) = if grid.global { (1, 1) } else { (grid.rows, grid.cols) };
        let (older, newer) = (planes.older::<D>(), planes.newer::<D>());
        let span = |center: usize, len: usize| len.min(center + reach + 1) - center.saturating_sub(reach);
        let mut gram = Gram { lower: [0.0; MAX_ENTRIES], noise: 0.0 };

        self.strips.fill(T::default());
        for row in 0..reach.min(grid.rows) {
            self.slide_down(older, row, None);
        }
        for row in 0..rows {
            self.slide_down(older, row + reach, row.checked_sub(reach + 1));
            self.sum.fill(T::default());
            for col in 0..reach.min(grid.cols) {
                self.slide_right::<D>(col, None);
            }
            for col in 0..cols {
                self.slide_right::<D>(col + reach, col.checked_sub(reach + 1));
                gram.lower[..entries(D).next_multiple_of(4)].fill(0.0);
                let sum = split::<T, D>(&self.sum, self.sum.len() / D);
                T::add_gram(simd, sum, 0..grid.patch_pixels(), SUM_WEIGHT, &mut gram.lower);
                let mut own = grid.served_by(row * cols + col);
                while !own.is_empty() {
                    i16::add_gram(simd, newer, own.start..own.end.min(own.start + RUN), 1.0, &mut gram.lower);
                    own.start += RUN;
                }
                gram.noise = self.noise_per_patch * (span(row, grid.rows) * span(col, grid.cols)) as f64;
                visit(&gram);
            }
        }
    }

    #[inline(always)]
    fn slide_down<const D: usize>(&mut self, older: [&[i16]; D], entering: usize, leaving: Option<usize>) {
        let entering = (entering < self.grid.rows).then_some(entering);
        let (pixels, stride) = (self.grid.strip_pixels(), self.strips.len() / D);
        for (value, plane) in older.into_iter().enumerate() {
            let row = |row: Option<usize>| row.map_or(&self.no_row[..], |row| &plane[row * pixels..]);
            slide(&mut self.strips[value * stride..], pixels, row(entering), row(leaving), T::from_pixel);
        }
    }

    #[inline(always)]
    fn slide_right<const D: usize>(&mut self, entering: usize, leaving: Option<usize>) {
        let entering = (entering < self.grid.cols).then_some(entering);
        let (pixels, stride) = (self.grid.patch_pixels(), self.sum.len() / D);
        for (value, strip) in split::<T, D>(&self.strips, self.strips.len() / D).into_iter().enumerate() {
            let column = |col: Option<usize>| col.map_or(&self.no_column[..], |col| &strip[col * pixels..]);
            slide(&mut self.sum[value * stride..], pixels, column(entering), column(leaving), |sum| sum);
        }
    }
}

/// Adds `entering` and subtracts `leaving` in whole blocks that cover the first `len` sums.
#[inline(always)]
fn slide<T: Sum, U: Copy>(sums: &mut [T], len: usize, entering: &[U], leaving: &[U], widen: impl Fn(U) -> T) {
    let blocks = covering(entering, len).iter().zip(covering(leaving, len));
    for (sums, (&entering, &leaving)) in sums.as_chunks_mut::<BLOCK>().0.iter_mut().zip(blocks) {
        let mut slid = *sums;
        for at in 0..BLOCK {
            slid[at] = slid[at].slide(widen(entering[at]), widen(leaving[at]));
        }
        *sums = slid;
    }
}
