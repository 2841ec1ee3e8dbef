//! Applies one [`ColorMap`] to each observation of a batch. `cil_nets::augment` holds the reference definition.

use cil_core::{ColorMap, FrameShape};
use pulp::{Arch, Simd, WithSimd};

/// Adding 2^23 rounds a value from 0 to 255 to the nearest integer, and leaves that in the lowest byte.
const ROUNDING_OFFSET: f32 = 8_388_608.0;

pub struct ColorMapper<'a> {
    pub frame: FrameShape,
    pub stack: usize,
    /// `[rows, background_width, 3]`
    pub background: &'a [u8],
    pub background_width: usize,
}

impl ColorMapper<'_> {
    /// Maps `frames`, `[B, stack, H, W, 3]`, in place, with one of `maps` for each observation.
    ///
    /// # Panics
    /// If the batch sizes differ, or if a map reads outside the background.
    pub fn apply(&self, maps: &[ColorMap], frames: &mut [u8]) {
        assert_eq!(frames.len(), maps.len() * self.stack * self.frame.bytes(), "expected one map per observation");
        Arch::new().dispatch(Kernel { mapper: self, maps, frames });
    }
}

struct Kernel<'a> {
    mapper: &'a ColorMapper<'a>,
    maps: &'a [ColorMap],
    frames: &'a mut [u8],
}

impl WithSimd for Kernel<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let &ColorMapper { frame, stack, background, background_width } = self.mapper;
        let mut window = vec![0; stack * frame.bytes()];
        let mut values = vec![0.0; stack * frame.bytes()];
        for (map, observation) in self.maps.iter().zip(self.frames.chunks_exact_mut(window.len())) {
            if *map == ColorMap::IDENTITY {
                continue;
            }
            for pixel in values.as_chunks_mut::<3>().0 {
                *pixel = map.offset;
            }
            let has_blend = map.background_matrix != ColorMap::IDENTITY.background_matrix;
            if has_blend || map.key_radius_squared > 0.0 {
                for (row_index, row) in window.chunks_exact_mut(3 * frame.width).enumerate() {
                    let time = (row_index / frame.height) as f32;
                    let [top, left] = [0, 1]
                        .map(|axis| (map.background_origin[axis] + time * map.background_velocity[axis]) as usize);
                    let start = 3 * ((top + row_index % frame.height) * background_width + left);
                    row.copy_from_slice(&background[start..][..row.len()]);
                }
            }
            if map.key_radius_squared > 0.0 {
                apply_chroma_key(map, &window, observation);
            }
            add_product(map.matrix, observation, &mut values);
            if has_blend {
                add_product(map.background_matrix, &window, &mut values);
            }
            let (darkening, brightening) = (map.tone.max(0.0), (-map.tone).max(0.0));
            for (byte, value) in observation.iter_mut().zip(&values) {
                let value = value.clamp(0.0, 1.0);
                let curved = value + darkening * (value * value - value) + brightening * (value.sqrt() - value);
                *byte = (curved * 255.0 + ROUNDING_OFFSET).to_bits() as u8;
            }
        }
    }
}

#[inline(always)]
fn apply_chroma_key(map: &ColorMap, background: &[u8], observation: &mut [u8]) {
    let pixels = observation.as_chunks_mut::<3>().0;
    let key = pixels[map.key_index as usize].map(i32::from);
    let radius_squared = map.key_radius_squared as i32;
    for (pixel, behind) in pixels.iter_mut().zip(background.as_chunks::<3>().0) {
        let distance: i32 = (0..3).map(|color| (i32::from(pixel[color]) - key[color]).pow(2)).sum();
        for (level, &replacement) in pixel.iter_mut().zip(behind) {
            let replacement = (2 * i32::from(replacement) - 128).clamp(0, 255) as u8;
            *level = if distance < radius_squared { replacement } else { *level };
        }
    }
}

/// Adds `matrix` times each pixel, scaled to 0..1, to `values`.
#[inline(always)]
fn add_product(matrix: [[f32; 3]; 3], pixels: &[u8], values: &mut [f32]) {
    let matrix = matrix.map(|row| row.map(|weight| weight / 255.0));
    for (pixel, sums) in pixels.as_chunks::<3>().0.iter().zip(values.as_chunks_mut::<3>().0) {
        let (red, green, blue) = (f32::from(pixel[0]), f32::from(pixel[1]), f32::from(pixel[2]));
        for (sum, row) in sums.iter_mut().zip(&matrix) {
            *sum += row[0] * red + row[1] * green + row[2] * blue;
        }
    }
}
