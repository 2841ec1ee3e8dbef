//! Arithmetic on many independent `f64` problems at once.

use std::ops::{Add, Div, Mul, Sub};

use pulp::Simd;

/// Registers that advance together, so that the divisions and roots of one hide the latency of the others.
const WAYS: usize = 4;

/// One `f64` of each problem.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub struct Lanes<S: Simd> {
    simd: S,
    ways: [S::f64s; WAYS],
}

/// One truth value for each problem.
#[derive(Clone, Copy)]
pub struct Mask<S: Simd>([S::m64s; WAYS]);

/// Calls a method of `Simd` on each way of its arguments.
macro_rules! each_way {
    ($simd:expr, $method:ident, $($ways:expr),+) => {
        [$simd.$method($($ways[0]),+), $simd.$method($($ways[1]),+),
         $simd.$method($($ways[2]),+), $simd.$method($($ways[3]),+)]
    };
}

/// Defines a method from lanes to lanes.
macro_rules! lanewise {
    ($visibility:vis $name:ident($($argument:ident),*) = $method:ident) => {
        #[inline(always)]
        $visibility fn $name(self, $($argument: Self),*) -> Self {
            Self { simd: self.simd, ways: each_way!(self.simd, $method, self.ways $(, $argument.ways)*) }
        }
    };
}

impl<S: Simd> Lanes<S> {
    pub const COUNT: usize = WAYS * S::F64_LANES;

    #[inline(always)]
    pub fn splat(simd: S, value: f64) -> Self {
        Self { simd, ways: [simd.splat_f64s(value); WAYS] }
    }

    /// `value` in every lane.
    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self::splat(self.simd, value)
    }

    #[inline(always)]
    pub fn load(simd: S, values: &[f64]) -> Self {
        Self { simd, ways: bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..Self::COUNT])) }
    }

    #[inline(always)]
    pub fn values(&self) -> &[f64] {
        bytemuck::cast_slice(&self.ways)
    }

    lanewise!(pub abs() = abs_f64s);
    lanewise!(pub negated() = neg_f64s);
    lanewise!(pub sqrt() = sqrt_f64s);
    lanewise!(pub max(other) = max_f64s);
    // Always fused, so that every instruction set rounds alike.
    lanewise!(pub mul_add(factor, term) = mul_add_f64s);
    lanewise!(pub negate_mul_add(factor, term) = negate_mul_add_f64s);

    #[inline(always)]
    pub fn exceeds(self, other: Self) -> Mask<S> {
        Mask(each_way!(self.simd, greater_than_f64s, self.ways, other.ways))
    }

    /// `self` where `mask` holds and `otherwise` elsewhere.
    #[inline(always)]
    pub fn only_if(self, mask: Mask<S>, otherwise: Self) -> Self {
        Self { simd: self.simd, ways: each_way!(self.simd, select_f64s, mask.0, self.ways, otherwise.ways) }
    }

    /// `self`, negated where `other` is negative.
    #[inline(always)]
    pub fn times_sign_of(self, other: Self) -> Self {
        self.negated().only_if(self.constant(0.0).exceeds(other), self)
    }

    #[inline(always)]
    pub fn any_positive(self) -> bool {
        let (simd, [a, b, c, d]) = (self.simd, self.ways);
        simd.reduce_max_f64s(simd.max_f64s(simd.max_f64s(a, b), simd.max_f64s(c, d))) > 0.0
    }
}

impl<S: Simd> Add for Lanes<S> {
    type Output = Self;
    lanewise!(add(other) = add_f64s);
}

impl<S: Simd> Sub for Lanes<S> {
    type Output = Self;
    lanewise!(sub(other) = sub_f64s);
}

impl<S: Simd> Mul for Lanes<S> {
    type Output = Self;
    lanewise!(mul(other) = mul_f64s);
}

impl<S: Simd> Div for Lanes<S> {
    type Output = Self;
    lanewise!(div(other) = div_f64s);
}
