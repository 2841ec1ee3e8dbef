//! Integers that hold sums of pixels, and exact inner products of planes of them.

use std::ops::Range;

use cil_core::MAX_STACK;

use crate::blocks::{BLOCK, BlockSimd, Partial, covering, first_places};

const MAX_DIM: usize = 3 * (MAX_STACK - 1);
/// The most entries in a lower triangle, rounded up to the four that are reduced together.
pub const MAX_ENTRIES: usize = entries(MAX_DIM).next_multiple_of(4);

/// The entries in the lower triangle of a square matrix, which is also where row `side` of a larger one starts.
pub const fn entries(side: usize) -> usize {
    side * (side + 1) / 2
}

/// An integer that holds sums of pixels. Its arithmetic wraps, because the slack of a buffer holds anything.
pub trait Sum: bytemuck::Pod + Default {
    fn from_pixel(pixel: i16) -> Self;
    fn slide(self, entering: Self, leaving: Self) -> Self;
    /// Adds `weight` times the inner product of each two planes, over `range`, to a lower triangle.
    fn add_gram<const D: usize>(
        simd: impl BlockSimd,
        planes: [&[Self]; D],
        range: Range<usize>,
        weight: f64,
        lower: &mut [f64; MAX_ENTRIES],
    );
}

/// Whether `i16` serves for planes of this many pixels, each a sum of this many patches.
pub const fn fits_i16(pixels: usize, patches: usize) -> bool {
    let largest = 255 * patches as u64;
    largest <= i16::MAX as u64 && pixels as u64 * largest * largest <= u32::MAX as u64
}

impl Sum for i16 {
    #[inline(always)]
    fn from_pixel(pixel: i16) -> Self {
        pixel
    }

    #[inline(always)]
    fn slide(self, entering: Self, leaving: Self) -> Self {
        self.wrapping_add(entering).wrapping_sub(leaving)
    }

    #[inline(always)]
    fn add_gram<const D: usize>(
        simd: impl BlockSimd,
        planes: [&[Self]; D],
        range: Range<usize>,
        weight: f64,
        lower: &mut [f64; MAX_ENTRIES],
    ) {
        let mut sums = [Partial::default(); MAX_ENTRIES];
        let mut covered = [&[][..]; D];
        for i in 0..D {
            covered[i] = covering(&planes[i][range.start..], range.len());
        }
        for index in 0..range.len().div_ceil(BLOCK) {
            let inside = first_places(range.len() - index * BLOCK);
            let mut blocks = [[0; BLOCK]; D];
            for (block, plane) in blocks.iter_mut().zip(covered) {
                *block = simd.and(plane[index], inside);
            }
            for i in 0..D {
                for j in 0..D {
                    if j <= i {
                        sums[entries(i) + j] = simd.add_products(sums[entries(i) + j], blocks[i], blocks[j]);
                    }
                }
            }
        }
        for four in 0..entries(D).div_ceil(4) {
            simd.add_totals(sums.as_chunks().0[four], weight, &mut lower.as_chunks_mut().0[four]);
        }
    }
}

/// Serves every frame: a whole plane sums to less than 2³², so an inner product is less than 2⁶⁴.
impl Sum for u32 {
    #[inline(always)]
    fn from_pixel(pixel: i16) -> Self {
        pixel.cast_unsigned().into()
    }

    #[inline(always)]
    fn slide(self, entering: Self, leaving: Self) -> Self {
        self.wrapping_add(entering).wrapping_sub(leaving)
    }

    #[inline(always)]
    fn add_gram<const D: usize>(
        _: impl BlockSimd,
        planes: [&[Self]; D],
        range: Range<usize>,
        weight: f64,
        lower: &mut [f64; MAX_ENTRIES],
    ) {
        for i in 0..D {
            for j in 0..=i {
                let mut total = 0;
                for (&a, &b) in planes[i][range.clone()].iter().zip(&planes[j][range.clone()]) {
                    total += u64::from(a) * u64::from(b);
                }
                lower[entries(i) + j] += weight * total as f64;
            }
        }
    }
}
