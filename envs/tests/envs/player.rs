//! Drives environments through the public interface.

use cil_core::{ActionSpace, Actions, End, EnvName, EnvSpec, FrameShape, config::EnvConfig, seed::Generator};
use cil_envs::{EnvError, StepRow, VecEnv};
use rand::{RngExt, SeedableRng};

pub fn config(name: &str) -> EnvConfig {
    EnvConfig { name: name.parse().unwrap(), ..EnvConfig::default() }
}

/// Leaves the episodes' length to the environment.
pub fn hosted(name: &str) -> EnvConfig {
    EnvConfig { time_limit: 0, ..config(name) }
}

/// An environment of `tests/samples.py`, with keyword arguments in TOML.
pub fn sample(name: &str, kwargs: &str) -> EnvConfig {
    EnvConfig { kwargs: kwargs.parse().unwrap(), ..hosted(&format!("gym:tests.samples:{name}")) }
}

/// Resolved already, so that only one instance is made.
pub fn faulty(kwargs: &str) -> EnvConfig {
    let (frame, actions) = (Some(FrameShape { height: 2, width: 2 }), Some(ActionSpace::Discrete(4)));
    EnvConfig { frame, actions, ..sample("Faulty", kwargs) }
}

pub fn assert_says(message: &impl ToString, parts: &[&str]) {
    let message = message.to_string();
    parts.iter().for_each(|part| assert!(message.contains(part), "no `{part}` in: {message}"));
}

#[derive(Debug, PartialEq)]
pub struct Step {
    pub frames: Vec<u8>,
    pub rewards: Vec<f32>,
    pub ends: Vec<End>,
    pub successes: Vec<bool>,
    pub last_frames: Vec<u8>,
}

pub struct Player {
    pub envs: Box<dyn VecEnv>,
    spec: EnvSpec,
    count: usize,
}

impl Player {
    pub fn new(config: &EnvConfig, count: usize, seed: u64) -> Self {
        if let EnvName::Procgen(_) = config.name {
            cil_envs::setup("procgen").unwrap();
        }
        let config = &mut config.clone();
        cil_envs::resolve(config).unwrap();
        let envs = cil_envs::make(config, 0..count, Generator::seed_from_u64(seed)).unwrap();
        Self { envs, spec: config.spec(), count }
    }

    pub fn observe(&mut self) -> Vec<u8> {
        let mut frames = vec![7; self.count * self.spec.frame.bytes()];
        self.envs.observe(&mut frames);
        frames
    }

    pub fn step(&mut self, actions: &[i32]) -> Result<Step, EnvError> {
        self.act(&actions.iter().map(|&action| action as f32).collect::<Vec<_>>())
    }

    /// The row starts out dirty, so that whatever a step fails to write shows.
    pub fn act(&mut self, actions: &[f32]) -> Result<Step, EnvError> {
        let earlier = [1, 2, 3];
        let mut step = Step {
            frames: vec![7; self.count * self.spec.frame.bytes()],
            rewards: vec![f32::NAN; self.count],
            ends: vec![End::Truncated; self.count],
            successes: vec![true; self.count],
            last_frames: earlier.into(),
        };
        let Step { frames, rewards, ends, successes, last_frames } = &mut step;
        self.envs.step(actions, StepRow { frames, rewards, ends, successes, last_frames })?;
        assert!(last_frames.drain(..earlier.len()).eq(earlier), "last frames are appended");
        Ok(step)
    }

    /// Takes random actions that depend only on `seed`.
    pub fn play(&mut self, steps: usize, seed: u64) -> Vec<Step> {
        let mut rng = Generator::seed_from_u64(seed);
        let step = |_| {
            let draw = |_| match self.spec.actions {
                Actions::Discrete(count) => rng.random_range(0..count as i32) as f32,
                Actions::Continuous(_) => rng.random_range(-1.0..1.0),
            };
            let actions: Vec<f32> = (0..self.count * self.spec.actions.width()).map(draw).collect();
            self.act(&actions).unwrap()
        };
        (0..steps).map(step).collect()
    }
}
