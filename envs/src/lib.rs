//! Vectorized pixel environments: the lava worlds, `reach`, `color-cue`, the Procgen games, Gymnasium environments,
//! DeepMind Control, and recoloring on top of any of them.

mod bridge;
mod color_cue;
mod error;
mod guard;
mod home;
mod lava;
mod procgen;
mod python;
mod reach;
mod recolor;
mod restarts;

use std::{ops::Range, path::PathBuf};

use cil_core::{End, EnvName, config::EnvConfig, seed::Generator};

pub use bridge::to_frame;
pub use error::EnvError;
pub use recolor::ColorTransform;
pub use restarts::RestartBudget;

/// Where one step of all environments is written. Every slice has one item per environment.
pub struct StepRow<'a> {
    /// `[count, height, width, 3]`. After the end of an episode this is the first frame of the next.
    pub frames: &'a mut [u8],
    pub rewards: &'a mut [f32],
    pub ends: &'a mut [End],
    /// Whether this step ended the episode in success. Always false without [`EnvConfig::has_success`].
    pub successes: &'a mut [bool],
    /// The true last frame of each environment that this step truncated is appended, in order.
    pub last_frames: &'a mut Vec<u8>,
}

/// Environments that step together.
pub trait VecEnv: Send {
    /// Writes the current frames, `[count, height, width, 3]`.
    ///
    /// # Panics
    /// If `frames` has another length.
    fn observe(&mut self, frames: &mut [u8]);

    /// Takes one action, `[count, width]`, in each environment. An episode that ends is reset within the same step.
    /// Bad arguments leave the environments as they were. After a hosted one has failed, every step fails.
    fn step(&mut self, actions: &[f32], row: StepRow<'_>) -> Result<(), EnvError>;

    /// Hosted environments truncate their episodes after this many steps from now on, or never for 0.
    fn set_time_limit(&mut self, _steps: usize) {}

    /// Resets hosted environments with the seeds that [`make`] would derive from `rng`.
    fn reseed(&mut self, _rng: Generator) -> Result<(), EnvError> {
        Err(EnvError::CannotReseed)
    }

    /// All that determines the future, the levels to come included. Empty if it cannot be saved.
    fn save(&mut self) -> Vec<u8> {
        Vec::new()
    }

    /// Continues bit for bit from what any instance with the same config and count has saved.
    /// An error leaves the environments as they were.
    fn restore(&mut self, _state: &[u8]) -> Result<(), EnvError> {
        Err(EnvError::CorruptState)
    }
}

/// Fails as [`make`] would if the environment is not installed, without the cost of making one.
pub fn check_installed(config: &EnvConfig) -> Result<(), EnvError> {
    match config.name {
        EnvName::LavaRiver | EnvName::LavaHarvest | EnvName::Reach | EnvName::ColorCue => Ok(()),
        EnvName::Dmc { .. } | EnvName::Gym(_) => bridge::check_installed(config),
        EnvName::Procgen(_) => procgen::check_installed(),
    }
}

/// Fills in what only a hosted environment knows: its frame and its actions.
pub fn resolve(config: &mut EnvConfig) -> Result<(), EnvError> {
    if config.known_spec().is_some() { Ok(()) } else { bridge::resolve(config) }
}

/// Makes one environment for each of `indices` from a validated and resolved config, each at the start of an episode.
/// All randomness comes from `rng`; `config.count` and `config.groups` play no part.
pub fn make(config: &EnvConfig, indices: Range<usize>, rng: Generator) -> Result<Box<dyn VecEnv>, EnvError> {
    let count = indices.len();
    let (envs, rules): (Box<dyn VecEnv>, _) = match config.name {
        EnvName::LavaRiver | EnvName::LavaHarvest => {
            (Box::new(lava::Lava::new(config, count, rng)), lava::rules(config))
        }
        EnvName::Reach => (Box::new(reach::Reach::new(config, count, rng)), reach::rules(config)),
        EnvName::ColorCue => {
            (Box::new(color_cue::ColorCue::new(config, count, rng)), format!("pixels {}", config.pixels))
        }
        EnvName::Dmc { .. } | EnvName::Gym(_) => (Box::new(bridge::Bridge::new(config, indices, rng)?), String::new()),
        EnvName::Procgen(game) => (Box::new(procgen::Procgen::new(game, config, count, rng)?), procgen::rules(config)),
    };
    let identity = format!("{count} x {} ({rules})", config.name);
    let guarded = Box::new(guard::Guarded::new(envs, config.spec(), count, identity));
    Ok(recolor::wrap(guarded, config))
}

/// Installs what the environments called `name` need, unless it is there already, and returns its folder.
pub fn setup(name: &str) -> Result<PathBuf, EnvError> {
    match name.to_ascii_lowercase().as_str() {
        "procgen" => procgen::setup(),
        "dmc" => bridge::dmc::setup(),
        _ => Err(EnvError::UnknownSetup(name.into())),
    }
}
