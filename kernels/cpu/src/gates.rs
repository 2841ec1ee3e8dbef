//! The ReLU and its slope. Unlike a maximum they keep NaN, so a diverged model shows.

use pulp::Simd;

#[inline(always)]
pub fn relu<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    pass_where_positive(simd, x, x)
}

#[inline(always)]
pub fn pass_where_positive<S: Simd>(simd: S, gate: S::f32s, x: S::f32s) -> S::f32s {
    let zero = simd.splat_f32s(0.0);
    simd.select_f32s(simd.less_than_or_equal_f32s(gate, zero), zero, x)
}
