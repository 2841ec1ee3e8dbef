//! Eigenvectors of one symmetric matrix per lane, by Householder reduction and shifted QL steps.
//!
//! A lane that has converged is left exactly as it is, so no lane's result depends on another's.

// Indices follow the usual statement of both algorithms.
#![allow(clippy::needless_range_loop)]

use pulp::Simd;

use crate::lanes::{Lanes, Mask};

/// QL steps converge cubically, and take two or three per eigenvalue.
const MAX_STEPS: usize = 30;
/// Dropping a coupling this small next to its eigenvalue moves the others by its square, which is a rounding error.
const SETTLED: f64 = 3e-8;

pub struct Eigen<S: Simd, const D: usize> {
    /// The diagonal, which ends as the eigenvalues in no particular order.
    pub values: [Lanes<S>; D],
    /// `vectors[j]` belongs to `values[j]`.
    pub vectors: [[Lanes<S>; D]; D],
    /// `couplings[j]` is the entry between `values[j]` and `values[j + 1]`.
    couplings: [Lanes<S>; D],
    /// Couplings up to this size count as zero.
    tolerance: Lanes<S>,
}

impl<S: Simd, const D: usize> Eigen<S, D> {
    #[inline(always)]
    pub fn new(tolerance: Lanes<S>) -> Self {
        let zero = tolerance.constant(0.0);
        Self { values: [zero; D], vectors: [[zero; D]; D], couplings: [zero; D], tolerance }
    }

    /// Decomposes the matrix with this lower triangle, which it overwrites.
    #[inline(always)]
    pub fn solve(&mut self, lower: &mut [[Lanes<S>; D]; D]) {
        self.tridiagonalize(lower);
        for top in 0..D - 1 {
            for _ in 0..MAX_STEPS {
                let enough = self.tolerance.max(self.values[top].abs() * self.tolerance.constant(SETTLED));
                let excess = self.couplings[top].abs() - enough;
                if !excess.any_positive() {
                    break;
                }
                self.ql_step(top, excess.exceeds(excess.constant(0.0)));
            }
        }
    }

    #[inline(always)]
    fn tridiagonalize(&mut self, a: &mut [[Lanes<S>; D]; D]) {
        let (zero, one) = (self.tolerance.constant(0.0), self.tolerance.constant(1.0));
        // Reflection k is I - scales[k] u uᵀ, where u replaces column k below the diagonal.
        let mut scales = [zero; D];
        let mut w = [zero; D];
        for k in 0..D - 2 {
            let mut squares = zero;
            for i in k + 1..D {
                squares = a[i][k].mul_add(a[i][k], squares);
            }
            let norm = squares.sqrt();
            let signed_norm = norm.times_sign_of(a[k + 1][k]);
            self.couplings[k] = signed_norm.negated();
            a[k + 1][k] = a[k + 1][k] + signed_norm;
            let scale = (one / (signed_norm * a[k + 1][k])).only_if(norm.exceeds(self.tolerance), zero);
            scales[k] = scale;

            let mut along = zero;
            for i in k + 1..D {
                let mut product = zero;
                for j in k + 1..D {
                    product = a[i.max(j)][i.min(j)].mul_add(a[j][k], product);
                }
                w[i] = product * scale;
                along = w[i].mul_add(a[i][k], along);
            }
            along = along * scale * one.constant(0.5);
            for i in k + 1..D {
                w[i] = along.negate_mul_add(a[i][k], w[i]);
                for j in k + 1..i + 1 {
                    a[i][j] = a[i][k].negate_mul_add(w[j], w[i].negate_mul_add(a[j][k], a[i][j]));
                }
            }
        }
        self.couplings[D - 2] = a[D - 1][D - 2];

        for j in 0..D {
            self.values[j] = a[j][j];
            self.vectors[j][j] = one;
        }
        // Last reflection first, so that each touches only the corner that is no longer the identity.
        for k in (0..D - 2).rev() {
            for vector in &mut self.vectors[k + 1..] {
                let mut along = zero;
                for i in k + 1..D {
                    along = a[i][k].mul_add(vector[i], along);
                }
                along = along * scales[k];
                for i in k + 1..D {
                    vector[i] = along.negate_mul_add(a[i][k], vector[i]);
                }
            }
        }
    }

    /// Shrinks `couplings[top]` in the `active` lanes. The shift is explicit because an implicit one is lost at a
    /// zero coupling, and flat patches have many.
    #[inline(always)]
    fn ql_step(&mut self, top: usize, active: Mask<S>) {
        let (zero, one) = (self.tolerance.constant(0.0), self.tolerance.constant(1.0));
        let threshold = self.tolerance.only_if(active, one.constant(f64::INFINITY));
        let shift = self.wilkinson_shift(top).only_if(active, zero);

        let (mut cos, mut sin, mut pivot) = (one, zero, self.values[D - 1] - shift);
        for i in (top..D - 1).rev() {
            let coupled = self.couplings[i].abs().exceeds(threshold);
            let coupling = self.couplings[i].only_if(coupled, zero);
            let (diagonal, turned_coupling, turned_pivot) = (self.values[i] - shift, cos * coupling, cos * pivot);
            let radius = pivot.mul_add(pivot, coupling * coupling).sqrt();
            let inverse = (one / radius).only_if(coupled, zero);
            // Idle lanes keep theirs through a sum: a selection would compile to a masked store, which is slow on AMD.
            let kept = zero.only_if(active, self.couplings[i + 1]);
            self.couplings[i + 1] = sin.mul_add(radius.only_if(coupled, pivot), kept);
            (cos, sin) = ((pivot * inverse).only_if(coupled, one), coupling * inverse);
            pivot = cos.mul_add(diagonal, (sin * turned_coupling).negated());
            self.values[i + 1] = sin.mul_add(cos.mul_add(turned_coupling, sin * diagonal), turned_pivot) + shift;
            for k in 0..D {
                let (left, right) = (self.vectors[i][k], self.vectors[i + 1][k]);
                self.vectors[i][k] = sin.negate_mul_add(right, cos * left);
                self.vectors[i + 1][k] = sin.mul_add(left, cos * right);
            }
        }
        self.couplings[top] = sin * pivot;
        self.values[top] = cos.mul_add(pivot, shift);
    }

    /// The eigenvalue of the 2x2 block at `top` that is nearer to `values[top]`.
    #[inline(always)]
    fn wilkinson_shift(&self, top: usize) -> Lanes<S> {
        let half_gap = (self.values[top + 1] - self.values[top]) * self.tolerance.constant(0.5);
        let square = self.couplings[top] * self.couplings[top];
        self.values[top] - square / (half_gap + half_gap.mul_add(half_gap, square).sqrt().times_sign_of(half_gap))
    }
}
