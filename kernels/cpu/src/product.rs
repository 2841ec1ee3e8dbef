//! The register-blocked matrix product that does nearly all the arithmetic.

use pulp::Simd;

use crate::matrix::Matrix;

/// The left factor of a product, which is read one float at a time and so may have any layout.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    values: &'a [f32],
    rows: usize,
    depth: usize,
    row_step: usize,
    depth_step: usize,
}

impl<'a> Left<'a> {
    /// The first `rows` x `cols` of a row-major matrix.
    #[inline(always)]
    pub fn new(values: &'a [f32], rows: usize, cols: usize, stride: usize) -> Self {
        assert!(rows > 0 && cols > 0 && (rows - 1) * stride + cols <= values.len());
        Self { values, rows, depth: cols, row_step: stride, depth_step: 1 }
    }

    #[inline(always)]
    pub fn of_rows<const D: usize>(rows: &'a [[f32; D]]) -> Self {
        Self::new(rows.as_flattened(), rows.len(), D, D)
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { rows: self.depth, depth: self.rows, row_step: self.depth_step, depth_step: self.row_step, ..self }
    }
}

/// What a product does to vectors on their way out of the registers.
pub trait Fused<S: Simd>: Copy {
    /// The new value of the output's vector in `column`, from the product and the old value.
    fn write(self, simd: S, product: S::f32s, old: S::f32s, column: usize) -> S::f32s;
}

/// Replaces the output with the product.
#[derive(Clone, Copy)]
pub struct Overwrite;

impl<S: Simd> Fused<S> for Overwrite {
    #[inline(always)]
    fn write(self, _: S, product: S::f32s, _: S::f32s, _: usize) -> S::f32s {
        product
    }
}

/// Adds the product to the output.
#[derive(Clone, Copy)]
pub struct Add;

impl<S: Simd> Fused<S> for Add {
    #[inline(always)]
    fn write(self, simd: S, product: S::f32s, old: S::f32s, _: usize) -> S::f32s {
        simd.add_f32s(old, product)
    }
}

/// Writes `left` times the first rows of `right` to the first rows of `out`, through `fused`.
#[inline(always)]
pub fn multiply<S: Simd>(simd: S, left: Left, right: &Matrix<S>, out: &mut Matrix<S>, fused: impl Fused<S>) {
    assert_eq!(out.width, right.width);
    multiply_vectors(simd, left, right.vectors(), out.vectors_mut(), right.width, fused);
}

/// The same for rows of `width` vectors.
#[inline(always)]
pub fn multiply_vectors<S: Simd>(
    simd: S,
    left: Left,
    right: &[S::f32s],
    out: &mut [S::f32s],
    width: usize,
    fused: impl Fused<S>,
) {
    let (right, out) = (&right[..left.depth * width], &mut out[..left.rows * width]);
    let mut product = Product { simd, left, right, out, width, fused };
    let fours = if S::REGISTER_COUNT >= 32 { width / 4 } else { 0 };
    for four in 0..fours {
        product.columns::<4, 4>(4 * four);
    }
    // Six rows of two vectors fill AVX2's sixteen registers, with the operands.
    for pair in 2 * fours..width / 2 {
        if S::REGISTER_COUNT >= 32 { product.columns::<8, 2>(2 * pair) } else { product.columns::<6, 2>(2 * pair) }
    }
    if width % 2 == 1 {
        product.columns::<8, 1>(width - 1);
    }
}

/// Overwrites `out` with a product of few rows and great depth. One sum for each entry would wait for itself, so there are
/// several.
#[inline(always)]
pub fn multiply_deep<S: Simd, const ROWS: usize>(simd: S, left: Left, right: &Matrix<S>, out: &mut Matrix<S>) {
    const WAYS: usize = 3;
    assert!(left.rows == ROWS && out.width == right.width);
    if ROWS > 4 {
        return multiply(simd, left, right, out, Overwrite);
    }
    let (width, right, out) = (right.width, &right.vectors()[..left.depth * right.width], out.vectors_mut());
    for column in 0..width {
        let mut sums = [[simd.splat_f32s(0.0); ROWS]; WAYS];
        for first in (0..left.depth).step_by(WAYS) {
            for (k, sums) in (first..).zip(&mut sums).filter(|&(k, _)| k < left.depth) {
                // SAFETY: `right` was cut to `left.depth` rows.
                let vector = unsafe { *right.get_unchecked(k * width + column) };
                for (row, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the row and k are inside the shape, whose last entry `Left::new` checked.
                    let factor = unsafe { *left.values.get_unchecked(row * left.row_step + k * left.depth_step) };
                    *sum = simd.mul_add_e_f32s(simd.splat_f32s(factor), vector, *sum);
                }
            }
        }
        for row in 0..ROWS {
            out[row * width + column] = simd.add_f32s(simd.add_f32s(sums[0][row], sums[1][row]), sums[2][row]);
        }
    }
}

/// `right` is exactly `left.depth` rows and `out` exactly `left.rows` rows, of `width` vectors each.
struct Product<'a, S: Simd, F> {
    simd: S,
    left: Left<'a>,
    right: &'a [S::f32s],
    out: &'a mut [S::f32s],
    width: usize,
    fused: F,
}

impl<S: Simd, F: Fused<S>> Product<'_, S, F> {
    #[inline(always)]
    fn columns<const ROWS: usize, const COLUMNS: usize>(&mut self, column: usize) {
        let row = self.blocks::<ROWS, COLUMNS>(0, column);
        let row = if ROWS > 4 { self.blocks::<4, COLUMNS>(row, column) } else { row };
        let row = self.blocks::<3, COLUMNS>(row, column);
        self.blocks::<1, COLUMNS>(row, column);
    }

    /// Computes as many whole blocks as fit from `row` down, and returns the row after them.
    #[inline(always)]
    fn blocks<const ROWS: usize, const COLUMNS: usize>(&mut self, mut row: usize, column: usize) -> usize {
        let Self { simd, left, right, width, fused, .. } = *self;
        assert!(column + COLUMNS <= width);
        let zero = simd.splat_f32s(0.0);
        while row + ROWS <= left.rows {
            let mut sums = [[zero; COLUMNS]; ROWS];
            for k in 0..left.depth {
                let mut vectors = [zero; COLUMNS];
                for (c, vector) in vectors.iter_mut().enumerate() {
                    // SAFETY: `right` has `left.depth` rows, and the columns were checked against their width.
                    *vector = unsafe { *right.get_unchecked(k * width + column + c) };
                }
                for (r, sums) in sums.iter_mut().enumerate() {
                    let at = (row + r) * left.row_step + k * left.depth_step;
                    // SAFETY: the row and k are inside the shape, whose last entry `Left::new` checked.
                    let factor = simd.splat_f32s(unsafe { *left.values.get_unchecked(at) });
                    for (sum, &vector) in sums.iter_mut().zip(&vectors) {
                        *sum = simd.mul_add_e_f32s(factor, vector, *sum);
                    }
                }
            }
            for (r, sums) in sums.iter().enumerate() {
                for (c, &sum) in sums.iter().enumerate() {
                    // SAFETY: `out` has `left.rows` rows, and the columns were checked against their width.
                    let out = unsafe { self.out.get_unchecked_mut((row + r) * width + column + c) };
                    *out = fused.write(simd, sum, *out, column + c);
                }
            }
            row += ROWS;
        }
        row
    }
}
