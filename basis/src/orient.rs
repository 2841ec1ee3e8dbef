//! The sign of each singular vector under the signed fold.

use std::ops::Range;

use crate::blocks::{BLOCK, covering, first_places};

/// Sums move from `f32` to `f64` after this many pixels, before they grow enough to swallow a term.
const RUN: usize = 4096;

/// Σ (x·v)³ over the pixels x in `range`, for each vector v.
#[inline(always)]
pub fn skews<const D: usize>(planes: [&[i16]; D], range: Range<usize>, vectors: &[[f32; D]; D]) -> [f64; D] {
    let mut totals = [0.0; D];
    for start in range.clone().step_by(RUN) {
        let mut cubes = [[0.0f32; BLOCK]; D];
        for at in (start..range.end.min(start + RUN)).step_by(BLOCK) {
            let inside = first_places(range.end - at);
            let mut pixels = [[0.0f32; BLOCK]; D];
            for (pixels, plane) in pixels.iter_mut().zip(planes) {
                let values = covering(&plane[at..], BLOCK)[0];
                for place in 0..BLOCK {
                    pixels[place] = f32::from(values[place] & inside[place]);
                }
            }
            for (cubes, vector) in cubes.iter_mut().zip(vectors) {
                for (place, cube) in cubes.iter_mut().enumerate() {
                    let mut along = pixels[0][place] * vector[0];
                    for value in 1..D {
                        along += pixels[value][place] * vector[value];
                    }
                    *cube += along * along * along;
                }
            }
        }
        for (total, cubes) in totals.iter_mut().zip(&cubes) {
            *total += f64::from(cubes.iter().sum::<f32>());
        }
    }
    totals
}
