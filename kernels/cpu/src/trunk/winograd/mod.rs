//! Convolutions of stride 1 by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications (Lavin and Gray,
//! 2016). A tile of 4x4 results is a transform of 36 products over the channels, one for each point of a 6x6 square.

mod conv;
mod correlate;
mod transforms;

use std::ops::Range;

pub use conv::Conv;
pub use correlate::Correlation;
use pulp::{Scalar, Simd, WithSimd};
use transforms::{Line, Stencil, Window};

use super::{
    GROUP, MAX_OUTPUTS, Step,
    image::{Image, Shape},
};
use crate::{matrix::Matrix, prefetch::Wanted};

const POINTS: usize = 36;
/// The point (1, 1), which every result of a tile holds once. The bias goes there.
const UNIT_POINT: usize = 7;
/// Tiles that are transformed together. More would leave the first cache, and fewer would wait for the weights.
const LOT: usize = 16;

pub fn suits(step: Step, inputs: usize) -> bool {
    step.stride == 1 && inputs.is_multiple_of(GROUP) && inputs <= MAX_OUTPUTS
}

/// The values from one point's `[LOT, channels]` to the next. The gap spreads the points over the cache's sets.
#[inline(always)]
const fn slot(channels: usize) -> usize {
    LOT * channels + GROUP
}

pub struct Workspace {
    /// Room for two lots.
    points: Matrix<Scalar>,
    /// Fetched during the products.
    pub wanted: Wanted,
}

impl Workspace {
    pub fn new() -> Self {
        Self { points: Matrix::zeros(2 * POINTS, slot(MAX_OUTPUTS)), wanted: Wanted::default() }
    }
}

/// Some of the tiles of an image, in reading order.
#[derive(Clone)]
struct Lot {
    tiles: Range<usize>,
    across: usize,
}

impl Lot {
    #[inline(always)]
    fn all(Shape { height, width, .. }: Shape) -> impl Iterator<Item = Self> {
        let (count, across) = (height.div_ceil(4) * width.div_ceil(4), width.div_ceil(4));
        (0..count).step_by(LOT).map(move |first| Self { tiles: first..count.min(first + LOT), across })
    }

    /// Each tile's top left pixel.
    #[inline(always)]
    fn corners(&self) -> impl Iterator<Item = [isize; 2]> + use<> {
        let (right, first) = (4 * self.across as isize, self.tiles.start);
        let next = move |&[y, x]: &[isize; 2]| Some(if x + 4 < right { [y, x + 4] } else { [y + 4, 0] });
        let first = [first / self.across, first % self.across].map(|tiles| 4 * tiles as isize);
        std::iter::successors(Some(first), next).take(self.tiles.len())
    }

    /// Transforms the square that starts `padding` before each tile, to `[POINTS, tile, channels]` with points that
    /// are `slot` apart.
    #[inline(always)]
    fn gather<S: Simd, L: Line<SIDE, 6>, const SIDE: usize>(
        &self,
        simd: S,
        (image, channels, padding): (&Image, usize, isize),
        (points, slot): (&mut [f32], usize),
    ) {
        let [vectors, pitch, slot] = [channels, image.pitch(), slot].map(|values| values / S::F32_LANES);
        for (tile, [y, x]) in self.corners().enumerate() {
            for vector in 0..vectors {
                let pixels = &S::as_simd_f32s(image.at(y - padding, x - padding)).0[vector..];
                let pixels = &pixels[..=(SIDE - 1) * (pitch + vectors)];
                let points = &mut S::as_mut_simd_f32s(points).0[tile * vectors + vector..][..=(POINTS - 1) * slot];
                L::square(
                    simd,
                    // SAFETY: `pixels` was cut to reach the square's last pixel.
                    #[inline(always)]
                    |row, column| unsafe { *pixels.get_unchecked(row * pitch + column * vectors) },
                    // SAFETY: and `points` to reach its last point.
                    #[inline(always)]
                    |row, column, value| unsafe { *points.get_unchecked_mut((row * 6 + column) * slot) = value },
                );
            }
        }
    }

    #[inline(always)]
    fn windows<S: Simd>(&self, simd: S, input: (&Image, usize, isize), points: (&mut [f32], usize)) {
        self.gather::<S, Window, 6>(simd, input, points);
    }
}

/// From `FROM` x `FROM` rows of weights or their gradients to `TO` x `TO`.
struct Retap<'a, const FROM: usize, const TO: usize>(&'a Matrix<Scalar>);

impl<const FROM: usize, const TO: usize> WithSimd for Retap<'_, FROM, TO> {
    type Output = Matrix<Scalar>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Matrix<Scalar> {
        let (mut result, vectors) = (Matrix::zeros(TO * TO, self.0.width), self.0.width / S::F32_LANES);
        let (from, to) = (S::as_simd_f32s(self.0.floats()).0, S::as_mut_simd_f32s(result.floats_mut()).0);
        for vector in 0..vectors {
            <Stencil as Line<FROM, TO>>::square(
                simd,
                #[inline(always)]
                |row, column| from[(row * FROM + column) * vectors + vector],
                #[inline(always)]
                |row, column, value| to[(row * TO + column) * vectors + vector] = value,
            );
        }
        result
    }
}

/// A kernel for these channels. With constant ones, a value's place is part of the instruction.
trait Pass: Sized {
    fn run<S: Simd>(self, simd: S, inputs: usize, outputs: usize);

    fn dispatch(self, arch: pulp::Arch, channels: [usize; 2]) {
        match channels {
            [16, 16] => arch.dispatch(WithChannels::<_, 16, 16>(self, channels)),
            [32, 32] => arch.dispatch(WithChannels::<_, 32, 32>(self, channels)),
            _ => arch.dispatch(WithChannels::<_, 0, 0>(self, channels)),
        }
    }
}

struct WithChannels<P, const INPUTS: usize, const OUTPUTS: usize>(P, [usize; 2]);

impl<P: Pass, const INPUTS: usize, const OUTPUTS: usize> WithSimd for WithChannels<P, INPUTS, OUTPUTS> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let [inputs, outputs] = if INPUTS == 0 { self.1 } else { [INPUTS, OUTPUTS] };
        self.0.run(simd, inputs, outputs);
    }
}
