//! A direct 3x3 convolution on one image. Its gradient by the input is one too.

use pulp::{Arch, Scalar, Simd, WithSimd};

use super::{GROUP, filter::Taps, work::Work};
use crate::matrix::Matrix;

/// How the window moves over the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    One,
    Two,
    /// As if zeros stood between the input's pixels, which undoes [`Pace::Two`].
    Half,
}

pub struct Conv {
    /// `[output group, kernel row, input, kernel column, GROUP]`
    weights: Matrix<Scalar>,
    bias: Matrix<Scalar>,
    inputs: usize,
    pace: Pace,
    padding: isize,
}

impl Conv {
    pub fn new(&Taps { ref values, inputs, outputs, padding }: &Taps, bias: Matrix<Scalar>, pace: Pace) -> Self {
        let mut weights = Matrix::zeros(outputs / GROUP * 9 * inputs, GROUP);
        for (at, lanes) in weights.floats_mut().chunks_exact_mut(GROUP).enumerate() {
            let (first, tap, input) = (at / (9 * inputs) * GROUP, at / (3 * inputs) % 3 * 3 + at % 3, at / 3 % inputs);
            lanes.copy_from_slice(&values.row(tap)[input * outputs + first..][..GROUP]);
        }
        Self { weights, bias, inputs, pace, padding }
    }

    pub fn apply(&self, arch: Arch, work: Work) {
        assert_eq!([work.input.shape.channels, work.out.shape.channels], [self.inputs, self.bias.width]);
        let pass = Pass { conv: self, work };
        // With a constant number of inputs, a pixel's place is part of the instruction.
        match (self.pace, self.inputs) {
            (Pace::One, 3) => arch.dispatch(Paced::<1, 1, 3>(pass)),
            (Pace::One, _) => arch.dispatch(Paced::<1, 1, 0>(pass)),
            (Pace::Two, 16) => arch.dispatch(Paced::<2, 1, 16>(pass)),
            (Pace::Two, _) => arch.dispatch(Paced::<2, 1, 0>(pass)),
            (Pace::Half, _) => arch.dispatch(Paced::<1, 2, 0>(pass)),
        }
    }
}

struct Pass<'a> {
    conv: &'a Conv,
    work: Work<'a>,
}

/// The window moves by `STRIDE / SPREAD` pixels. `INPUTS` is 0 for any number.
struct Paced<'a, const STRIDE: usize, const SPREAD: usize, const INPUTS: usize>(Pass<'a>);

impl<const STRIDE: usize, const SPREAD: usize, const INPUTS: usize> WithSimd for Paced<'_, STRIDE, SPREAD, INPUTS> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let shape = self.0.work.out.shape;
        for y in 0..shape.height {
            for vector in 0..shape.channels / S::F32_LANES {
                // A block's window starts on a pixel of the input, not between two.
                let mut x = -(self.0.conv.padding % SPREAD as isize);
                while x < shape.width as isize {
                    // Sixteen sums need the registers of AVX-512.
                    x += match S::REGISTER_COUNT >= 32 && x + 8 < shape.width as isize {
                        true => self.block::<S, 16>(simd, y, x, vector),
                        false => self.block::<S, 8>(simd, y, x, vector),
                    };
                }
            }
        }
    }
}

impl<const STRIDE: usize, const SPREAD: usize, const INPUTS: usize> Paced<'_, STRIDE, SPREAD, INPUTS> {
    /// Computes one vector of each pixel from (`y`, `x`) on, and returns their number. Each input value is loaded
    /// once for all the pixels that it reaches.
    #[inline(always)]
    fn block<S: Simd, const PIXELS: usize>(&mut self, simd: S, y: usize, x: isize, vector: usize) -> isize {
        let (conv, input) = (self.0.conv, self.0.work.input);
        let (inputs, per_group) = (if INPUTS == 0 { conv.inputs } else { INPUTS }, GROUP / S::F32_LANES);
        let weights = &S::as_simd_f32s(conv.weights.floats()).0[vector / per_group * 9 * inputs * per_group..];
        let mut sums = [S::as_simd_f32s(conv.bias.floats()).0[vector]; PIXELS];
        for kernel_row in 0..3 {
            let source = (y * STRIDE + kernel_row).wrapping_sub(conv.padding as usize);
            if !source.is_multiple_of(SPREAD) || source / SPREAD >= input.shape.height {
                continue;
            }
            let values = input.at((source / SPREAD) as isize, (x * STRIDE as isize - conv.padding) / SPREAD as isize);
            let values = &values[..(((PIXELS - 1) * STRIDE + 2) / SPREAD + 1) * inputs];
            let weights = weights[kernel_row * 3 * inputs * per_group..].chunks_exact(3 * per_group);
            for (channel, weights) in (0..inputs).zip(weights) {
                let at = vector % per_group;
                let taps = [weights[at], weights[per_group + at], weights[2 * per_group + at]];
                for (pixel, sum) in sums.iter_mut().enumerate() {
                    for (kernel_column, &tap) in taps.iter().enumerate() {
                        let source = pixel * STRIDE + kernel_column;
                        if source.is_multiple_of(SPREAD) {
                            // SAFETY: `values` was cut to reach the last pixel's last column.
                            let value = unsafe { *values.get_unchecked(source / SPREAD * inputs + channel) };
                            *sum = simd.mul_add_e_f32s(simd.splat_f32s(value), tap, *sum);
                        }
                    }
                }
            }
        }
        let vectors = conv.bias.width / S::F32_LANES;
        self.0.work.finish::<S, PIXELS, PIXELS>(simd, sums, [y as isize, x], [vector, vectors]);
        PIXELS as isize
    }
}
