//! The layer and its mix on one tile, as a layer with few features.
//!
//! A tile's colors are alike, so most features keep their sign over it: five in six on Procgen. The fold is linear for
//! those, and together with their share of the mix they collapse into one `d x M` matrix. What is left is a layer whose
//! features are the pixel's own d values, which no fold changes, and the features that do change sign.

use cil_core::Fold;
use pulp::Simd;

use crate::layer::{Layer, Mix};
use crate::matrix::Matrix;
use crate::product::{Add, Fused, multiply, multiply_deep};

pub struct Reduction<S: Simd, const D: usize> {
    fold: Fold,
    features: usize,
    outputs: usize,
    /// The whole mix, with a row for each feature.
    whole_weight: Matrix<S>,
    /// The fold's slope on each feature that collapses, and zero on the others.
    slopes: Matrix<S>,
    /// Nonzero for those others.
    changes_sign: Matrix<S>,
    /// The whole projection times `slopes`.
    sloped: Matrix<S>,
    /// The features that change sign, from the front.
    kept: Vec<usize>,
    kept_count: usize,
    /// `d x count`: from a pixel to the reduced features.
    pub projection: Matrix<S>,
    /// `count x M`: from those, once folded, to the outputs.
    pub weight: Matrix<S>,
}

impl<S: Simd, const D: usize> Reduction<S, D> {
    pub fn new(layer: &Layer, mix: Mix) -> Self {
        let (features, outputs) = (layer.features(), layer.outputs());
        Self {
            fold: layer.spec.fold,
            features,
            outputs,
            whole_weight: Matrix::from_fn(features, outputs, |feature, output| mix.weight[output * features + feature]),
            slopes: Matrix::from_fn(1, features, |_, _| 1.0),
            changes_sign: Matrix::zeros(1, features),
            sloped: Matrix::zeros(D, features),
            kept: vec![0; features],
            kept_count: 0,
            projection: Matrix::zeros(D, D + features),
            weight: Matrix::zeros(D + features, outputs),
        }
    }

    /// The reduced features.
    #[inline(always)]
    pub fn count(&self) -> usize {
        D + self.kept_count
    }

    /// Reduces the `whole` projection for these pixels.
    #[inline(always)]
    pub fn fit(&mut self, simd: S, pixels: &[[f32; D]], whole: &Matrix<S>) {
        if self.fold == Fold::Abs {
            self.find_signs(simd, pixels, whole);
        }
        let (count, kept) = (self.count(), &self.kept[..self.kept_count]);
        self.projection.set_columns(count);
        for value in 0..D {
            let (from, (own, rest)) = (whole.row(value), self.projection.row_mut(value).split_at_mut(D));
            own.fill(0.0);
            own[value] = 1.0;
            rest.iter_mut().zip(kept).for_each(|(entry, &feature)| *entry = from[feature]);
        }
        let rows =
            self.sloped.vectors_mut().chunks_exact_mut(whole.width).zip(whole.vectors().chunks_exact(whole.width));
        for (sloped, whole) in rows {
            for ((sloped, &entry), &slope) in sloped.iter_mut().zip(whole).zip(self.slopes.vectors()) {
                *sloped = simd.mul_f32s(entry, slope);
            }
        }
        multiply_deep::<S, D>(simd, self.sloped.left(D, self.features), &self.whole_weight, &mut self.weight);
        let (width, from, to) = (self.weight.width, self.whole_weight.vectors(), self.weight.vectors_mut());
        // Rows are the inner loop, so that each copy has a fixed size and is no call of `memcpy`.
        for column in 0..width {
            for (row, &feature) in (D..).zip(kept) {
                to[row * width + column] = from[feature * width + column];
            }
        }
    }

    #[inline(always)]
    fn find_signs(&mut self, simd: S, pixels: &[[f32; D]], whole: &Matrix<S>) {
        // Several columns at a time share a pixel's loads, and hide the latency of the minimum and the maximum.
        if S::REGISTER_COUNT >= 32 && D == 3 && whole.width > 2 {
            self.find_slopes::<4>(simd, pixels, whole);
        } else {
            self.find_slopes::<2>(simd, pixels, whole);
        }
        let mut count = 0;
        for (feature, flag) in self.changes_sign.row(0)[..self.features].iter().enumerate() {
            self.kept[count] = feature;
            count += usize::from(flag.to_bits() != 0);
        }
        self.kept_count = count;
    }

    #[inline(always)]
    fn find_slopes<const COLUMNS: usize>(&mut self, simd: S, pixels: &[[f32; D]], whole: &Matrix<S>) {
        let (zero, one) = (simd.splat_f32s(0.0), simd.splat_f32s(1.0));
        let (slopes, changes_sign) = (self.slopes.vectors_mut(), self.changes_sign.vectors_mut());
        for first in (0..whole.width).step_by(COLUMNS) {
            let column = |at: usize| (first + at).min(whole.width - 1);
            let mut factors = [[zero; D]; COLUMNS];
            for (at, factors) in factors.iter_mut().enumerate() {
                for (value, factor) in factors.iter_mut().enumerate() {
                    *factor = whole.vectors()[value * whole.width + column(at)];
                }
            }
            let mut ranges = [[zero; 2]; COLUMNS];
            for pixel in pixels {
                for ([least, most], factors) in ranges.iter_mut().zip(&factors) {
                    let mut feature = zero;
                    for (&value, &factor) in pixel.iter().zip(factors) {
                        feature = simd.mul_add_e_f32s(simd.splat_f32s(value), factor, feature);
                    }
                    (*least, *most) = (simd.min_f32s(*least, feature), simd.max_f32s(*most, feature));
                }
            }
            for (at, &[least, most]) in ranges.iter().enumerate() {
                let negative = simd.select_f32s(simd.less_than_f32s(least, zero), one, zero);
                let positive = simd.select_f32s(simd.greater_than_f32s(most, zero), one, zero);
                slopes[column(at)] = simd.sub_f32s(positive, negative);
                changes_sign[column(at)] = simd.mul_f32s(positive, negative);
            }
        }
    }

    /// Writes `weight` as `M x count`.
    #[inline(always)]
    pub fn transpose_weight(&self, transposed: &mut Matrix<S>) {
        transposed.set_columns(self.count());
        let (count, stride, from) = (self.count(), self.weight.stride(), self.weight.floats());
        assert!(count * stride <= from.len() && self.outputs <= stride);
        let rows = transposed.stride();
        for (output, row) in transposed.floats_mut().chunks_exact_mut(rows).enumerate().take(self.outputs) {
            for (feature, entry) in row[..count].iter_mut().enumerate() {
                // SAFETY: checked above.
                *entry = unsafe { *from.get_unchecked(feature * stride + output) };
            }
        }
    }

    /// Adds a gradient by `weight` to one by the whole mix, which has a row for each feature.
    #[inline(always)]
    pub fn add_weight_gradient(&self, simd: S, by_weight: &Matrix<S>, by_whole: &mut Matrix<S>) {
        multiply(simd, self.sloped.left(D, self.features).transposed(), by_weight, by_whole, Add);
        let (width, from, to) = (by_weight.width, by_weight.vectors(), by_whole.vectors_mut());
        for column in 0..width {
            for (row, &feature) in (D..).zip(&self.kept[..self.kept_count]) {
                let sum = &mut to[feature * width + column];
                *sum = simd.add_f32s(*sum, from[row * width + column]);
            }
        }
    }

    /// Writes the gradient by the whole projection, from those by `weight` and by `projection`. `mix` is `M x features`.
    #[inline(always)]
    pub fn projection_gradient(
        &self,
        simd: S,
        [by_weight, by_projection]: [&Matrix<S>; 2],
        mix: &Matrix<S>,
        by_whole: &mut Matrix<S>,
    ) {
        multiply(simd, by_weight.left(D, self.outputs), mix, by_whole, Scale::<S>(self.slopes.vectors()));
        for value in 0..D {
            let (from, to) = (&by_projection.row(value)[D..], by_whole.row_mut(value));
            self.kept[..self.kept_count].iter().zip(from).for_each(|(&feature, &entry)| to[feature] = entry);
        }
    }
}

/// Multiplies each column of the product by a factor of its own.
#[derive(Clone, Copy)]
struct Scale<'a, S: Simd>(&'a [S::f32s]);

impl<S: Simd> Fused<S> for Scale<'_, S> {
    #[inline(always)]
    fn write(self, simd: S, product: S::f32s, _: S::f32s, column: usize) -> S::f32s {
        simd.mul_f32s(product, self.0[column])
    }
}
