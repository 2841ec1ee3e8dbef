//! `color-cue`: the action must name the color of a centered block, which is green or blue in each step.
//!
//! The two frames are recolorings of each other, so a policy that is invariant to hue is at chance.

use cil_core::{End, config::EnvConfig, seed::Generator};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::{EnvError, StepRow, VecEnv};

const EPISODE_LENGTH: usize = 6;
/// Indexed by the correct action.
const CUE_COLORS: [[u8; 3]; 2] = [[0, 255, 0], [0, 0, 255]];

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Episode {
    is_blue: bool,
    step_count: usize,
    has_error: bool,
}

impl Episode {
    fn start(rng: &mut Generator) -> Self {
        Self { is_blue: rng.random(), step_count: 0, has_error: false }
    }
}

pub struct ColorCue {
    side: usize,
    rng: Generator,
    episodes: Vec<Episode>,
}

impl ColorCue {
    pub fn new(config: &EnvConfig, count: usize, mut rng: Generator) -> Self {
        let episodes = (0..count).map(|_| Episode::start(&mut rng)).collect();
        Self { side: config.pixels, rng, episodes }
    }
}

impl VecEnv for ColorCue {
    fn observe(&mut self, frames: &mut [u8]) {
        frames.fill(0);
        let block = self.side / 4..self.side - self.side / 4;
        for (frame, episode) in frames.as_chunks_mut().0.chunks_exact_mut(self.side * self.side).zip(&self.episodes) {
            for y in block.clone() {
                frame[y * self.side..][block.clone()].fill(CUE_COLORS[usize::from(episode.is_blue)]);
            }
        }
    }

    fn step(&mut self, actions: &[f32], row: StepRow<'_>) -> Result<(), EnvError> {
        for (index, episode) in self.episodes.iter_mut().enumerate() {
            let is_correct = actions[index] == f32::from(episode.is_blue);
            episode.has_error |= !is_correct;
            episode.step_count += 1;
            episode.is_blue = self.rng.random();
            let is_last = episode.step_count >= EPISODE_LENGTH;
            row.rewards[index] = is_correct.into();
            row.successes[index] = is_last && !episode.has_error;
            row.ends[index] = if is_last { End::Terminated } else { End::Continues };
            if is_last {
                *episode = Episode::start(&mut self.rng);
            }
        }
        self.observe(row.frames);
        Ok(())
    }

    fn save(&mut self) -> Vec<u8> {
        postcard::to_stdvec(&(&self.rng, &self.episodes)).expect("numbers can be serialized")
    }

    fn restore(&mut self, state: &[u8]) -> Result<(), EnvError> {
        (self.rng, self.episodes) = crate::guard::decode_episodes(state, self.episodes.len())?;
        Ok(())
    }
}
