//! Small rectangles of pixels that share a basis, and the copies between them and whole images.

use std::ops::Range;

use cil_core::{BasisSpec, Neighborhood};
use pulp::Simd;

use crate::matrix::Matrix;
use crate::prefetch::prefetch;

/// The most pixels in a tile. With 64 features each they take half of a 32 KiB cache.
pub const TILE_PIXELS: usize = 64;

pub struct Tile {
    /// The index of the first pixel in its image.
    start: usize,
    height: usize,
    width: usize,
    image_width: usize,
    /// Where the basis is among the observation's, unless it is that of the tile before.
    pub new_basis: Option<Range<usize>>,
}

/// The tiles that cover one image.
pub fn tiles(spec: &BasisSpec) -> Vec<Tile> {
    let (height, width) = (spec.frame.height, spec.frame.width);
    let (height, width, side) = match spec.neighborhood {
        Neighborhood::Local(_) => (height, width, spec.patch),
        // Under one basis the image is as good as one long row.
        Neighborhood::Global => (1, height * width, height * width),
    };
    let (cols, values) = (spec.grid().1, spec.dim() * spec.dim());
    let mut tiles = Vec::new();
    for (row, ys) in pieces(0..height, side).enumerate() {
        for (col, xs) in pieces(0..width, side).enumerate() {
            let first = (row * cols + col) * values;
            let mut basis = Some(first..first + values);
            for ys in pieces(ys.clone(), (TILE_PIXELS / xs.len()).max(1)) {
                tiles.extend(pieces(xs.clone(), TILE_PIXELS).map(|xs| Tile {
                    start: ys.start * width + xs.start,
                    height: ys.len(),
                    width: xs.len(),
                    image_width: width,
                    new_basis: basis.take(),
                }));
            }
        }
    }
    tiles
}

fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start.saturating_add(len)))
}

impl Tile {
    #[inline(always)]
    pub fn pixels(&self) -> usize {
        self.height * self.width
    }

    /// Where row `y` of the tile is in an image with `channels` values per pixel.
    #[inline(always)]
    fn in_image(&self, y: usize, channels: usize) -> Range<usize> {
        let start = (self.start + y * self.image_width) * channels;
        start..start + self.width * channels
    }

    /// Where row `y` is in a buffer of this tile alone.
    #[inline(always)]
    fn in_buffer(&self, y: usize, stride: usize) -> Range<usize> {
        y * self.width * stride..(y + 1) * self.width * stride
    }

    /// The layer's input, `pixels x D` on the scale of 0 to 255, by way of `buffer`.
    #[inline(always)]
    pub fn input<'a, const D: usize>(
        &self,
        spec: &BasisSpec,
        observation: &[u8],
        buffer: &'a mut [[f32; D]; TILE_PIXELS],
    ) -> &'a [[f32; D]] {
        let bytes = spec.frame.bytes();
        let newer = &observation[observation.len() - D / 3 * bytes..];
        for y in 0..self.height {
            let pixels = &mut buffer[self.in_buffer(y, 1)];
            // The usual row has a length that the compiler knows.
            if let (Ok(values), Ok(colors)) = (
                <&mut [f32; 24]>::try_from(pixels.as_flattened_mut()),
                <&[u8; 24]>::try_from(&newer[self.in_image(y, 3)]),
            ) {
                values.iter_mut().zip(colors).for_each(|(value, &color)| *value = color.into());
                continue;
            }
            for frame in 0..D / 3 {
                let colors = &newer[frame * bytes..][self.in_image(y, 3)];
                for (pixel, colors) in pixels.iter_mut().zip(colors.as_chunks::<3>().0) {
                    for color in 0..3 {
                        pixel[3 * frame + color] = colors[color].into();
                    }
                }
            }
        }
        &buffer[..self.pixels()]
    }

    #[inline(always)]
    pub fn prefetch(&self, image: &[f32], channels: usize) {
        (0..self.height).for_each(|y| prefetch(&image[self.in_image(y, channels)]));
    }

    /// Copies the tile from a matrix with a row per pixel to an image. `STEP` divides `channels`.
    #[inline(always)]
    pub fn scatter<S: Simd, const STEP: usize>(&self, from: &Matrix<S>, image: &mut [f32], channels: usize) {
        let stride = from.stride();
        for y in 0..self.height {
            let (from, to) = (&from.floats()[self.in_buffer(y, stride)], &mut image[self.in_image(y, channels)]);
            copy_pixels::<STEP>(from, stride, to, channels, self.width);
        }
    }

    /// The reverse of [`Self::scatter`].
    #[inline(always)]
    pub fn gather<S: Simd, const STEP: usize>(&self, image: &[f32], channels: usize, to: &mut Matrix<S>) {
        let stride = to.stride();
        for y in 0..self.height {
            let (from, to) = (&image[self.in_image(y, channels)], &mut to.floats_mut()[self.in_buffer(y, stride)]);
            copy_pixels::<STEP>(from, channels, to, stride, self.width);
        }
    }
}

/// Copies `count` pixels from one stride to another. The smaller stride is the number of channels.
#[inline(always)]
fn copy_pixels<const STEP: usize>(from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize, count: usize) {
    if from_stride == to_stride {
        return to.copy_from_slice(from);
    }
    // Pixels are the inner loop, so that each copy has a fixed size and is no call of `memcpy`.
    for step in 0..from_stride.min(to_stride) / STEP {
        for pixel in 0..count {
            let (from_at, to_at) = (pixel * from_stride + step * STEP, pixel * to_stride + step * STEP);
            to[to_at..to_at + STEP].copy_from_slice(&from[from_at..from_at + STEP]);
        }
    }
}
