//! The map from a pixel to its features: all channels and one basis as one `d x (C * d)` matrix, then the fold.

use cil_core::{BASIS_SCALE, Fold, SELU_SCALE};
use pulp::Simd;

use crate::layer::Layer;
use crate::matrix::Matrix;

/// Every constant factor of the layer. It is positive, so it can be applied before the fold.
const SCALE: f32 = (SELU_SCALE / 255.0 / BASIS_SCALE as f64) as f32;

/// Feature `c * D + j` belongs to channel `c` and singular vector `j`. Mixers and basis are both repeated along the
/// features, which makes their product elementwise.
pub struct Projection<S: Simd, const D: usize> {
    features: usize,
    /// Row `i * D + l` holds `SCALE * mixer[c][i][l]`.
    mixers: Matrix<S>,
    /// Row `l` holds `basis[l][j]`.
    basis: Matrix<S>,
    /// Row `i` holds what input value `i` adds to each feature.
    pub matrix: Matrix<S>,
}

impl<S: Simd, const D: usize> Projection<S, D> {
    pub fn new(layer: &Layer) -> Self {
        let features = layer.features();
        let mixers =
            Matrix::from_fn(D * D, features, |entry, feature| SCALE * layer.mixers[feature / D * D * D + entry]);
        Self { features, mixers, basis: Matrix::zeros(D, features), matrix: Matrix::zeros(D, features) }
    }

    #[inline(always)]
    pub fn set_basis(&mut self, simd: S, basis: &[i16]) {
        for (l, row) in basis.as_chunks::<D>().0.iter().enumerate() {
            self.basis.row_mut(l)[..self.features].as_chunks_mut().0.fill(row.map(f32::from));
        }
        let width = self.matrix.width;
        let (mixers, basis, matrix) = (self.mixers.vectors(), self.basis.vectors(), self.matrix.vectors_mut());
        for i in 0..D {
            for column in 0..width {
                let mut sum = simd.splat_f32s(0.0);
                for l in 0..D {
                    sum = simd.mul_add_e_f32s(mixers[(i * D + l) * width + column], basis[l * width + column], sum);
                }
                matrix[i * width + column] = sum;
            }
        }
    }

    /// Carries a gradient by `matrix` back through the current basis, and adds it to one by the repeated mixers.
    #[inline(always)]
    pub fn add_gradient(&self, simd: S, by_matrix: &Matrix<S>, by_repeated: &mut Matrix<S>) {
        let width = self.matrix.width;
        let (by_matrix, basis, sums) = (by_matrix.vectors(), self.basis.vectors(), by_repeated.vectors_mut());
        for i in 0..D {
            for column in 0..width {
                for l in 0..D {
                    let sum = &mut sums[(i * D + l) * width + column];
                    *sum = simd.mul_add_e_f32s(by_matrix[i * width + column], basis[l * width + column], *sum);
                }
            }
        }
    }

    /// The gradient by the layer's mixers, `[C, d, d]`, from the one by their repeats.
    pub fn mixer_gradient(&self, by_repeated: &Matrix<S>) -> Vec<f32> {
        let entry = |at: usize| by_repeated.row(at % (D * D))[at / (D * D) * D..][..D].iter().sum::<f32>();
        (0..self.features * D).map(|at| SCALE * entry(at)).collect()
    }
}

/// Either fold as the same branch-free instructions.
#[derive(Clone, Copy)]
pub struct Folding<S: Simd> {
    /// The bits that the fold clears.
    sign: S::f32s,
    /// The bits that it keeps.
    rest: S::f32s,
    /// The one value where its slope is zero. NaN equals nothing.
    kink: S::f32s,
}

impl<S: Simd> Folding<S> {
    #[inline(always)]
    pub fn new(simd: S, fold: Fold) -> Self {
        let (sign, kink): (f32, _) = match fold {
            Fold::Abs => (-0.0, 0.0),
            Fold::Signed => (0.0, f32::NAN),
        };
        let rest = f32::from_bits(!sign.to_bits());
        Self { sign: simd.splat_f32s(sign), rest: simd.splat_f32s(rest), kink: simd.splat_f32s(kink) }
    }

    #[inline(always)]
    pub fn apply(self, simd: S, unfolded: S::f32s) -> S::f32s {
        simd.and_f32s(unfolded, self.rest)
    }

    /// `gradient` times the fold's slope at `unfolded`.
    #[inline(always)]
    pub fn chain(self, simd: S, gradient: S::f32s, unfolded: S::f32s) -> S::f32s {
        let signed = simd.xor_f32s(gradient, simd.and_f32s(unfolded, self.sign));
        simd.select_f32s(simd.equal_f32s(unfolded, self.kink), simd.splat_f32s(0.0), signed)
    }
}
