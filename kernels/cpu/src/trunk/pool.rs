//! The maximum over 3x3 pixels at a stride of 2, and the ReLU that follows it, which makes the border's zeros harmless.

use pulp::{Simd, WithSimd};

use super::image::Image;

pub struct Pool<'a> {
    pub input: &'a Image,
    pub out: &'a mut Image,
    /// Which of its window's nine pixels each value of `out` came from: the first of equals.
    pub winners: &'a mut Image,
}

impl WithSimd for Pool<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (shape, pitch) = (self.out.shape, self.input.pitch() / S::F32_LANES);
        let vectors = shape.channels / S::F32_LANES;
        for y in 0..shape.height {
            let input = S::as_simd_f32s(self.input.at(2 * y as isize - 1, -1)).0;
            let (out, winners) =
                (S::as_mut_simd_f32s(self.out.row_mut(y)).0, S::as_mut_simd_f32s(self.winners.row_mut(y)).0);
            for x in 0..shape.width {
                for vector in 0..vectors {
                    let window = &input[2 * x * vectors + vector..][..2 * pitch + 2 * vectors + 1];
                    let (mut largest, mut winner) = (window[0], simd.splat_f32s(0.0));
                    for tap in 1..9 {
                        // SAFETY: `window` was cut to reach its last pixel.
                        let value = unsafe { *window.get_unchecked(tap / 3 * pitch + tap % 3 * vectors) };
                        let wins = simd.greater_than_f32s(value, largest);
                        largest = simd.select_f32s(wins, value, largest);
                        winner = simd.select_f32s(wins, simd.splat_f32s(tap as f32), winner);
                    }
                    out[x * vectors + vector] = crate::gates::relu(simd, largest);
                    winners[x * vectors + vector] = winner;
                }
            }
        }
    }
}

/// Hands each value of a gradient, which the ReLU has gated, back to its winner.
pub struct Unpool<'a> {
    pub gradient: &'a Image,
    pub winners: &'a Image,
    pub out: &'a mut Image,
}

impl WithSimd for Unpool<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (shape, zero) = (self.gradient.shape, simd.splat_f32s(0.0));
        let [vectors, pitch, out_pitch] =
            [shape.channels, self.gradient.pitch(), self.out.pitch()].map(|n| n / S::F32_LANES);
        for y in 0..shape.height as isize {
            let out = S::as_mut_simd_f32s(self.out.at_mut(2 * y, 0)).0;
            let (gradient, winners) =
                (S::as_simd_f32s(self.gradient.at(y, 0)).0, S::as_simd_f32s(self.winners.at(y, 0)).0);
            for x in 0..shape.width {
                for vector in 0..vectors {
                    let span = x * vectors + vector..(x + 1) * vectors + vector + pitch + 1;
                    let (gradient, winners) = (&gradient[span.clone()], &winners[span]);
                    let out = &mut out[2 * x * vectors + vector..][..=out_pitch + vectors];
                    // The 2x2 pixels from this window's center on also lie in the three windows after it.
                    let mut sums = [[zero; 2]; 2];
                    for tap in 0..9 {
                        let window = usize::from(tap / 3 == 0) * pitch + usize::from(tap % 3 == 0) * vectors;
                        let won = simd.equal_f32s(winners[window], simd.splat_f32s(tap as f32));
                        let sum = &mut sums[usize::from(tap / 3 != 1)][usize::from(tap % 3 != 1)];
                        *sum = simd.select_f32s(won, simd.add_f32s(*sum, gradient[window]), *sum);
                    }
                    [[out[0], out[vectors]], [out[out_pitch], out[out_pitch + vectors]]] = sums;
                }
            }
        }
    }
}
