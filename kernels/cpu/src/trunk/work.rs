//! The images of one convolution, and what follows it while its sums are in registers.

use pulp::Simd;

use super::image::Image;
use crate::gates::{pass_where_positive, relu};

#[derive(Clone, Copy)]
pub enum Gate<'a> {
    Open,
    Relu,
    /// Shut where this image, which a ReLU made, is zero.
    SlopeOf(&'a Image),
}

/// Overwrites `out` with the convolution of `input` plus `skip`, through `gate`.
pub struct Work<'a> {
    pub input: &'a Image,
    pub skip: Option<&'a Image>,
    pub gate: Gate<'a>,
    pub out: &'a mut Image,
}

impl Work<'_> {
    /// Takes one of the `vectors` of each pixel in a block from (`y`, `x`) on, in rows of `COLUMNS`. The block may
    /// overhang the image.
    #[inline(always)]
    pub fn finish<S: Simd, const PIXELS: usize, const COLUMNS: usize>(
        &mut self,
        simd: S,
        mut sums: [S::f32s; PIXELS],
        [y, x]: [isize; 2],
        [vector, vectors]: [usize; 2],
    ) {
        let (shape, pitch) = (self.out.shape, self.out.pitch() / S::F32_LANES);
        let place = |pixel: usize| pixel / COLUMNS * pitch + pixel % COLUMNS * vectors;
        let span = vector..vector + place(PIXELS - 1) + 1;
        if let Some(skip) = self.skip {
            let skip = &S::as_simd_f32s(skip.at(y, x)).0[span.clone()];
            for (pixel, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the span reaches the last pixel's vector.
                *sum = simd.add_f32s(*sum, unsafe { *skip.get_unchecked(place(pixel)) });
            }
        }
        match self.gate {
            Gate::Open => {}
            Gate::Relu => {
                for sum in &mut sums {
                    *sum = relu(simd, *sum);
                }
            }
            Gate::SlopeOf(result) => {
                let result = &S::as_simd_f32s(result.at(y, x)).0[span.clone()];
                for (pixel, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: as above.
                    *sum = pass_where_positive(simd, unsafe { *result.get_unchecked(place(pixel)) }, *sum);
                }
            }
        }
        let out = &mut S::as_mut_simd_f32s(self.out.at_mut(y, x)).0[span];
        for (pixel, &sum) in sums.iter().enumerate() {
            if y as usize + pixel / COLUMNS < shape.height && (pixel % COLUMNS).wrapping_add_signed(x) < shape.width {
                // SAFETY: as above.
                *unsafe { out.get_unchecked_mut(place(pixel)) } = sum;
            }
        }
    }
}
