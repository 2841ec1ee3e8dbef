//! A convolution's gradient by its weights, summed over images.

use std::ops::Range;

use pulp::{Arch, Scalar, Simd, WithSimd};

use super::{Step, image::Image};
use crate::matrix::Matrix;

/// A band of rows with this many values of input and gradient stays in the first cache.
const BAND_VALUES: usize = 6144;

pub struct Correlation {
    /// A row for each tap and input.
    weight: Matrix<Scalar>,
    bias: Matrix<Scalar>,
}

impl Correlation {
    pub fn zeros(inputs: usize, outputs: usize) -> Self {
        Self { weight: Matrix::zeros(9 * inputs, outputs), bias: Matrix::zeros(1, outputs) }
    }

    pub fn add(&mut self, arch: Arch, step: Step, input: &Image, gradient: &Image) {
        let pass = Pass { sums: self, padding: step.padding, input, gradient };
        match step.stride {
            1 => arch.dispatch(Strided::<1>(pass)),
            _ => arch.dispatch(Strided::<2>(pass)),
        }
    }

    /// The weight's `[3, 3, inputs, outputs]`, and the bias's.
    pub fn finish(self) -> [Matrix<Scalar>; 2] {
        [self.weight, self.bias]
    }
}

struct Pass<'a> {
    sums: &'a mut Correlation,
    padding: usize,
    input: &'a Image,
    gradient: &'a Image,
}

struct Strided<'a, const STRIDE: usize>(Pass<'a>);

/// The part of the work that a block of sums in registers covers, for some of the inputs.
struct Part {
    rows: Range<usize>,
    kernel_row: usize,
    vector: usize,
}

impl<const STRIDE: usize> WithSimd for Strided<'_, STRIDE> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let Pass { input, gradient, .. } = self.0;
        let (height, vectors) = (gradient.shape.height, gradient.shape.channels / S::F32_LANES);
        let band = (BAND_VALUES / (STRIDE * input.pitch() + gradient.pitch())).max(1);
        for first in (0..height).step_by(band) {
            let rows = first..height.min(first + band);
            for vector in 0..vectors {
                self.add_bias(simd, rows.clone(), vector);
                for kernel_row in 0..3 {
                    let part = Part { rows: rows.clone(), kernel_row, vector };
                    // Twenty-four sums need the registers of AVX-512.
                    let channel = if S::REGISTER_COUNT >= 32 { self.blocks::<S, 8>(simd, &part, 0) } else { 0 };
                    let channel = self.blocks::<S, 4>(simd, &part, channel);
                    let channel = self.blocks::<S, 3>(simd, &part, channel);
                    self.blocks::<S, 1>(simd, &part, channel);
                }
            }
        }
    }
}

impl<const STRIDE: usize> Strided<'_, STRIDE> {
    #[inline(always)]
    fn add_bias<S: Simd>(&mut self, simd: S, rows: Range<usize>, vector: usize) {
        let bias = S::as_mut_simd_f32s(self.0.sums.bias.floats_mut()).0;
        for y in rows {
            let mut sum = simd.splat_f32s(0.0);
            for pixel in S::as_simd_f32s(self.0.gradient.row(y)).0.chunks_exact(bias.len()) {
                sum = simd.add_f32s(sum, pixel[vector]);
            }
            bias[vector] = simd.add_f32s(bias[vector], sum);
        }
    }

    /// Does as many whole blocks of inputs as fit from `channel` on, and returns the input after them. Each input
    /// value is loaded once for all the kernel columns that saw it.
    #[inline(always)]
    fn blocks<S: Simd, const CHANNELS: usize>(&mut self, simd: S, part: &Part, mut channel: usize) -> usize {
        let Pass { padding, input, gradient, .. } = self.0;
        let (inputs, vectors) = (input.shape.channels, gradient.shape.channels / S::F32_LANES);
        // The windows that start on a pixel of the input, or have one before the next window starts.
        let first = padding / STRIDE;
        let count = (input.shape.width - 1 + padding) / STRIDE + 1 - first;
        while channel + CHANNELS <= inputs {
            let mut sums = [[simd.splat_f32s(0.0); 3]; CHANNELS];
            for y in part.rows.clone() {
                let source = (y * STRIDE + part.kernel_row).wrapping_sub(padding);
                if source >= input.shape.height {
                    continue;
                }
                let values = input.at(source as isize, (first * STRIDE) as isize - padding as isize);
                let values = &values[..count * STRIDE * inputs];
                let slopes = &S::as_simd_f32s(gradient.at(y as isize, first as isize - 2)).0[..(count + 2) * vectors];
                for window in 0..count {
                    for phase in 0..STRIDE {
                        for (offset, sums) in sums.iter_mut().enumerate() {
                            let at = (window * STRIDE + phase) * inputs + channel + offset;
                            // SAFETY: `values` holds `count` strides of pixels, and the channel is one of a pixel's.
                            let value = simd.splat_f32s(unsafe { *values.get_unchecked(at) });
                            for back in 0..(3 - phase).div_ceil(STRIDE) {
                                // SAFETY: `slopes` holds `count` pixels and the two before, of `vectors` each.
                                let slope =
                                    unsafe { *slopes.get_unchecked((window + 2 - back) * vectors + part.vector) };
                                let sum = &mut sums[phase + back * STRIDE];
                                *sum = simd.mul_add_e_f32s(value, slope, *sum);
                            }
                        }
                    }
                }
            }
            let totals = S::as_mut_simd_f32s(self.0.sums.weight.floats_mut()).0;
            assert!(totals.len() == 9 * inputs * vectors && part.kernel_row < 3 && part.vector < vectors);
            for (offset, sums) in sums.iter().enumerate() {
                for (kernel_column, &sum) in sums.iter().enumerate() {
                    let row = (part.kernel_row * 3 + kernel_column) * inputs + channel + offset;
                    // SAFETY: the tap, the input and the vector are within the shape that was just checked.
                    let total = unsafe { totals.get_unchecked_mut(row * vectors + part.vector) };
                    *total = simd.add_f32s(*total, sum);
                }
            }
            channel += CHANNELS;
        }
        channel
    }
}
