//! Blocks of sixteen pixels, and the integer instructions on them that `pulp` has no portable name for.

/// Pixels are read this many at a time, so every buffer of them ends in this much slack.
pub const BLOCK: usize = 16;

pub type Block = [i16; BLOCK];
/// An inner product in parts. Only its total, as a `u32`, has to fit.
pub type Partial = [i32; BLOCK / 2];

/// The whole blocks that cover the first `len` values.
#[inline(always)]
pub fn covering<T>(values: &[T], len: usize) -> &[[T; BLOCK]] {
    &values.as_chunks().0[..len.div_ceil(BLOCK)]
}

/// All ones in the first `count` places of a block, and zero after them.
#[inline(always)]
pub fn first_places(count: usize) -> Block {
    const EDGE: [Block; 2] = [[-1; BLOCK], [0; BLOCK]];
    covering(&EDGE.as_flattened()[BLOCK - count.min(BLOCK)..], BLOCK)[0]
}

pub trait BlockSimd: Copy {
    fn split_colors(self, pixels: &[u8; 3 * BLOCK]) -> [Block; 3];
    fn and(self, a: Block, b: Block) -> Block;
    /// Adds the products of each adjacent pair to `sums`.
    fn add_products(self, sums: Partial, a: Block, b: Block) -> Partial;
    /// Adds `weight` times the total of each partial to `to`.
    fn add_totals(self, sums: [Partial; 4], weight: f64, to: &mut [f64; 4]);
    /// Hints that `address` will soon be read. It need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
}

impl BlockSimd for pulp::Scalar {
    #[inline(always)]
    fn split_colors(self, pixels: &[u8; 3 * BLOCK]) -> [Block; 3] {
        std::array::from_fn(|color| std::array::from_fn(|pixel| pixels[3 * pixel + color].into()))
    }

    #[inline(always)]
    fn and(self, a: Block, b: Block) -> Block {
        std::array::from_fn(|at| a[at] & b[at])
    }

    #[inline(always)]
    fn add_products(self, sums: Partial, a: Block, b: Block) -> Partial {
        let product = |at: usize| i32::from(a[at]) * i32::from(b[at]);
        std::array::from_fn(|pair| sums[pair].wrapping_add(product(2 * pair)).wrapping_add(product(2 * pair + 1)))
    }

    #[inline(always)]
    fn add_totals(self, sums: [Partial; 4], weight: f64, to: &mut [f64; 4]) {
        for (to, partial) in to.iter_mut().zip(sums) {
            *to += weight * f64::from(partial.into_iter().fold(0, u32::wrapping_add_signed));
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use bytemuck::cast;

    use super::{BLOCK, Block, BlockSimd, Partial};

    /// The byte shuffle that widens one color of eight pixels, seen through 16 of their 24 bytes from `start` on.
    const fn widening(color: usize, start: usize) -> [[i8; 16]; 2] {
        // A negative index gives zero.
        let (mut shuffle, mut pixel) = ([-1; 16], 0);
        while pixel < 8 {
            let byte = 3 * pixel + color;
            if start <= byte && byte < start + 16 {
                shuffle[2 * pixel] = (byte - start) as i8;
            }
            pixel += 1;
        }
        [shuffle; 2]
    }

    impl BlockSimd for pulp::x86::V3 {
        #[inline(always)]
        fn split_colors(self, pixels: &[u8; 3 * BLOCK]) -> [Block; 3] {
            const FRONT: [[[i8; 16]; 2]; 3] = [widening(0, 0), widening(1, 0), widening(2, 0)];
            const BACK: [[[i8; 16]; 2]; 3] = [widening(0, 8), widening(1, 8), widening(2, 8)];
            let bytes = |start: usize| bytemuck::pod_read_unaligned(&pixels[start..start + 16]);
            let front = self.avx._mm256_set_m128i(bytes(24), bytes(0));
            let back = self.avx._mm256_set_m128i(bytes(32), bytes(8));
            let mut colors = [[0; BLOCK]; 3];
            for (color, block) in colors.iter_mut().enumerate() {
                let front = self.avx2._mm256_shuffle_epi8(front, cast(FRONT[color]));
                let back = self.avx2._mm256_shuffle_epi8(back, cast(BACK[color]));
                *block = cast(self.avx2._mm256_or_si256(front, back));
            }
            colors
        }

        #[inline(always)]
        fn and(self, a: Block, b: Block) -> Block {
            cast(self.and_i16x16(cast(a), cast(b)))
        }

        #[inline(always)]
        fn add_products(self, sums: Partial, a: Block, b: Block) -> Partial {
            cast(self.avx2._mm256_add_epi32(cast(sums), self.avx2._mm256_madd_epi16(cast(a), cast(b))))
        }

        #[inline(always)]
        fn add_totals(self, [a, b, c, d]: [Partial; 4], weight: f64, to: &mut [f64; 4]) {
            let first = self.avx2._mm256_hadd_epi32(cast(a), cast(b));
            let second = self.avx2._mm256_hadd_epi32(cast(c), cast(d));
            let [low, high] = cast(self.avx2._mm256_hadd_epi32(first, second));
            // AVX2 converts only signed integers, so the totals pass through their range.
            let signed = self.sse2._mm_add_epi32(self.sse2._mm_add_epi32(low, high), cast([i32::MIN; 4]));
            let totals = self.sub_f64x4(cast(self.avx._mm256_cvtepi32_pd(signed)), self.splat_f64x4(i32::MIN.into()));
            *to = cast(self.mul_add_f64x4(self.splat_f64x4(weight), totals, cast(*to)));
        }

        #[inline(always)]
        fn prefetch(self, address: *const u8) {
            self.sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        }
    }
}
