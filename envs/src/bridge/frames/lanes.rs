//! The integer instructions of a resize, which the compiler does not find by itself.

/// Values that are weighed at once.
pub const LANES: usize = 32;
/// Levels in 128ths, or shares in 32768ths.
pub type Lanes = [i16; LANES];

/// The defaults say what each does, and serve CPUs without AVX2.
pub trait LaneSimd: Copy {
    #[inline(always)]
    fn widen(self, levels: [u8; LANES]) -> Lanes {
        levels.map(|level| i16::from(level) << 7)
    }

    #[inline(always)]
    fn add_weighted(self, sums: Lanes, values: Lanes, shares: Lanes) -> Lanes {
        let product = |at: usize| (i32::from(values[at]) * i32::from(shares[at]) + (1 << 14)) >> 15;
        std::array::from_fn(|at| sums[at].saturating_add(product(at) as i16))
    }

    #[inline(always)]
    fn narrow(self, values: Lanes) -> [u8; LANES] {
        values.map(|value| (value >> 7) as u8)
    }
}

#[derive(Clone, Copy)]
pub struct Portable;

impl LaneSimd for Portable {}

#[cfg(target_arch = "x86_64")]
pub use avx2::Avx2;

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::{arch::x86_64::*, mem::transmute};

    use super::{LANES, LaneSimd, Lanes};

    /// Proof that the CPU has AVX2.
    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Avx2 {
        pub fn detect() -> Option<Self> {
            is_x86_feature_detected!("avx2").then_some(Self(()))
        }
    }

    impl LaneSimd for Avx2 {
        #[inline(always)]
        fn widen(self, levels: [u8; LANES]) -> Lanes {
            // SAFETY: `self` proves AVX2, and any bits are valid integers.
            unsafe {
                let [low, high] = transmute::<[u8; LANES], [__m128i; 2]>(levels);
                let (low, high) = (_mm256_cvtepu8_epi16(low), _mm256_cvtepu8_epi16(high));
                transmute([_mm256_slli_epi16::<7>(low), _mm256_slli_epi16::<7>(high)])
            }
        }

        #[inline(always)]
        fn add_weighted(self, sums: Lanes, values: Lanes, shares: Lanes) -> Lanes {
            // SAFETY: as above.
            unsafe {
                let [sums, values, shares] = transmute::<[Lanes; 3], [[__m256i; 2]; 3]>([sums, values, shares]);
                transmute([
                    _mm256_adds_epi16(sums[0], _mm256_mulhrs_epi16(values[0], shares[0])),
                    _mm256_adds_epi16(sums[1], _mm256_mulhrs_epi16(values[1], shares[1])),
                ])
            }
        }

        #[inline(always)]
        fn narrow(self, values: Lanes) -> [u8; LANES] {
            // SAFETY: as above.
            unsafe {
                let [low, high] = transmute::<Lanes, [__m256i; 2]>(values);
                let interleaved = _mm256_packus_epi16(_mm256_srli_epi16::<7>(low), _mm256_srli_epi16::<7>(high));
                transmute(_mm256_permute4x64_epi64::<0b11_01_10_00>(interleaved))
            }
        }
    }
}
