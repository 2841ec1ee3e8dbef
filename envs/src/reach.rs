//! `reach`: a square with momentum must stop on the mark of its own color.
//!
//! The two marks differ only in color, and nothing but the push slows the square, so a policy must see both color and
//! motion. The world is one frame wide and wraps around, and the view follows the square.

use cil_core::{End, config::EnvConfig, seed::Generator};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::{EnvError, StepRow, VecEnv};

// Lengths are shares of the frame's side, and times are steps.
const AGENT_SIDE: f32 = 0.5;
const MARK_SIDE: f32 = 0.25;
const MARKS_APART: f32 = 0.35;
const PUSH: f32 = 0.1;
const TOP_SPEED: f32 = 0.2;
const NEAR: f32 = 0.08;
const SLOW: f32 = 0.06;
/// A step costs the distance from the mark to where the square would drift in this many steps.
const DRIFT_STEPS: f32 = 1.0;

const OWN_COLOR: [f32; 3] = [160.0, 0.0, 0.0];
const OTHER_COLOR: [f32; 3] = [0.0, 160.0, 0.0];
/// Dimmer than the marks, which show through it.
const AGENT_COLOR: [f32; 3] = [95.0, 0.0, 0.0];

type Point = [f32; 2];

/// The same place, from -0.5 to 0.5 on each axis.
fn wrap(point: Point) -> Point {
    point.map(|along| along - along.round())
}

fn length([y, x]: Point) -> f32 {
    (y * y + x * x).sqrt()
}

fn moved(point: Point, by: Point, times: f32) -> Point {
    wrap([point[0] + times * by[0], point[1] + times * by[1]])
}

/// The settings that a saved state depends on.
pub fn rules(config: &EnvConfig) -> String {
    format!("pixels {}, time_limit {}", config.pixels, config.time_limit)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Episode {
    velocity: Point,
    /// The marks, as seen from the square.
    target: Point,
    decoy: Point,
    steps: usize,
}

impl Episode {
    fn begin(rng: &mut Generator) -> Self {
        loop {
            let [target, decoy] = [(); 2].map(|()| [(); 2].map(|()| rng.random_range(-0.5..0.5)));
            if length(moved(target, decoy, -1.0)) > MARKS_APART && length(target).min(length(decoy)) > 2.0 * NEAR {
                let velocity = [(); 2].map(|()| rng.random_range(-TOP_SPEED..TOP_SPEED));
                return Self { velocity, target, decoy, steps: 0 };
            }
        }
    }

    /// Returns the reward, and whether the square has come to rest on its mark.
    fn advance(&mut self, push: &[f32]) -> (f32, bool) {
        for (speed, push) in self.velocity.iter_mut().zip(push) {
            *speed = (*speed + PUSH * push.clamp(-1.0, 1.0)).clamp(-TOP_SPEED, TOP_SPEED);
        }
        [self.target, self.decoy] = [self.target, self.decoy].map(|mark| moved(mark, self.velocity, -1.0));
        self.steps += 1;
        let arrived = length(self.target) < NEAR && length(self.velocity) < SLOW;
        (if arrived { 1.0 } else { -length(moved(self.target, self.velocity, -DRIFT_STEPS)) }, arrived)
    }

    /// A pixel is lit by the share of it that each square covers, so motion shows below a pixel.
    fn draw(&self, pixels: usize, frame: &mut [u8]) {
        frame.fill(0);
        let squares = [
            (self.target, MARK_SIDE, OWN_COLOR),
            (self.decoy, MARK_SIDE, OTHER_COLOR),
            ([0.0; 2], AGENT_SIDE, AGENT_COLOR),
        ];
        for (center, side, color) in squares {
            let [rows, cols] = center.map(|center| {
                // A whole frame further on, so that no edge is negative.
                let [low, high] = [-side, side].map(|across| (1.5 + center + across / 2.0) * pixels as f32);
                let share = move |at: usize| high.min(at as f32 + 1.0) - low.max(at as f32);
                (low as usize..high.ceil() as usize).map(move |at| (at % pixels, share(at)))
            });
            for (row, tall) in rows {
                for (col, wide) in cols.clone() {
                    let pixel = frame[(row * pixels + col) * 3..].iter_mut().zip(color);
                    pixel.for_each(|(value, full)| *value = value.saturating_add((full * tall * wide) as u8));
                }
            }
        }
    }
}

pub struct Reach {
    pixels: usize,
    time_limit: usize,
    rng: Generator,
    episodes: Vec<Episode>,
}

impl Reach {
    pub fn new(config: &EnvConfig, count: usize, mut rng: Generator) -> Self {
        let episodes = (0..count).map(|_| Episode::begin(&mut rng)).collect();
        Self { pixels: config.pixels, time_limit: config.time_limit, rng, episodes }
    }

    fn frame_bytes(&self) -> usize {
        self.pixels * self.pixels * 3
    }
}

impl VecEnv for Reach {
    fn observe(&mut self, frames: &mut [u8]) {
        let frames = frames.chunks_exact_mut(self.frame_bytes());
        frames.zip(&self.episodes).for_each(|(frame, episode)| episode.draw(self.pixels, frame));
    }

    fn step(&mut self, actions: &[f32], row: StepRow<'_>) -> Result<(), EnvError> {
        for (env, frame) in row.frames.chunks_exact_mut(self.frame_bytes()).enumerate() {
            let episode = &mut self.episodes[env];
            (row.rewards[env], row.successes[env]) = episode.advance(&actions[2 * env..][..2]);
            row.ends[env] = match row.successes[env] {
                true => End::Terminated,
                false if episode.steps >= self.time_limit => End::Truncated,
                false => End::Continues,
            };
            if row.ends[env] == End::Truncated {
                episode.draw(self.pixels, frame);
                row.last_frames.extend_from_slice(frame);
            }
            if row.ends[env] != End::Continues {
                *episode = Episode::begin(&mut self.rng);
            }
            episode.draw(self.pixels, frame);
        }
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
