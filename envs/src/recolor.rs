//! The changes of color and lighting that apply on top of any environment.

use std::array::from_fn;

use cil_core::{LUMA_WEIGHTS, config::EnvConfig, seed::Generator};

use crate::{EnvError, StepRow, VecEnv};

/// Fixed-point arithmetic gives the same pixels on every machine.
const FRACTION_BITS: u32 = 21;

/// Hue, brightness, saturation and white balance as one matrix; then clipping, contrast and gamma as one table.
#[derive(PartialEq)]
pub struct ColorTransform {
    /// Its rows are permuted by `env.channel_order`, which commutes with the table.
    matrix: [[i64; 3]; 3],
    table: [u8; 256],
}

impl ColorTransform {
    pub fn new(config: &EnvConfig) -> Self {
        // The rotation about the gray axis, from red towards green.
        let (sin, cos) = config.hue.sin_cos();
        let (gray, across) = ((1.0 - cos) / 3.0, sin / 3f64.sqrt());
        let [own, next, previous] = [gray + cos, gray - across, gray + across];
        let rotation = [[own, next, previous], [previous, own, next], [next, previous, own]];
        let compute_weight = |output: usize, input: usize| {
            let luma: f64 = (0..3).map(|row| LUMA_WEIGHTS[row] * rotation[row][input]).sum();
            let saturated = rotation[output][input] * config.saturation + luma * (1.0 - config.saturation);
            (saturated * config.white_balance[output] * config.brightness * f64::from(1 << FRACTION_BITS)).round()
                as i64
        };
        let table = from_fn(|level| {
            let contrasted = (0.5 + config.contrast * (level as f64 / 255.0 - 0.5)).clamp(0.0, 1.0);
            (255.0 * contrasted.powf(config.gamma)).round() as u8
        });
        Self { matrix: config.channel_order.0.map(|output| from_fn(|input| compute_weight(output, input))), table }
    }

    fn is_identity(&self) -> bool {
        let identity = from_fn(|output| from_fn(|input| i64::from(output == input) << FRACTION_BITS));
        *self == Self { matrix: identity, table: from_fn(|level| level as u8) }
    }

    /// Recolors `frames` in place.
    pub fn apply(&self, frames: &mut [u8]) {
        if self.is_identity() {
            return;
        }
        let half = 1 << (FRACTION_BITS - 1);
        for pixel in frames.as_chunks_mut::<3>().0 {
            let [red, green, blue] = pixel.map(i64::from);
            *pixel = self.matrix.map(|row| {
                let level = (row[0] * red + row[1] * green + row[2] * blue + half) >> FRACTION_BITS;
                self.table[level.clamp(0, 255) as usize]
            });
        }
    }
}

/// Recolors the frames of `inner`, or returns it if nothing would change.
pub fn wrap(inner: Box<dyn VecEnv>, config: &EnvConfig) -> Box<dyn VecEnv> {
    let transform = ColorTransform::new(config);
    if transform.is_identity() { inner } else { Box::new(Recolored { inner, transform }) }
}

struct Recolored {
    inner: Box<dyn VecEnv>,
    transform: ColorTransform,
}

impl VecEnv for Recolored {
    fn observe(&mut self, frames: &mut [u8]) {
        self.inner.observe(frames);
        self.transform.apply(frames);
    }

    fn step(&mut self, actions: &[f32], row: StepRow<'_>) -> Result<(), EnvError> {
        let StepRow { frames, rewards, ends, successes, last_frames } = row;
        let earlier = last_frames.len();
        self.inner.step(actions, StepRow { frames, rewards, ends, successes, last_frames })?;
        self.transform.apply(frames);
        self.transform.apply(&mut last_frames[earlier..]);
        Ok(())
    }

    fn set_time_limit(&mut self, steps: usize) {
        self.inner.set_time_limit(steps);
    }

    fn reseed(&mut self, rng: Generator) -> Result<(), EnvError> {
        self.inner.reseed(rng)
    }

    fn save(&mut self) -> Vec<u8> {
        self.inner.save()
    }

    fn restore(&mut self, state: &[u8]) -> Result<(), EnvError> {
        self.inner.restore(state)
    }
}
