//! Gymnasium environments and DeepMind Control, stepped by a Python child. Its source is in `python/cil_rl/host`.

mod child;
pub mod dmc;
mod frames;
mod memory;
mod request;

use std::{ops::Range, os::fd::AsFd, sync::Once};

use cil_core::{ActionSpace, End, EnvName, FrameShape, MAX_ACTIONS, Variant, config::EnvConfig, seed::Generator};
use rand::Rng;

use crate::{EnvError, StepRow, VecEnv};
use child::{Child, Description, Request};
use memory::Memory;

/// The longest side of a frame whose size is left to the environment.
const AUTO_SIDE: usize = 96;

pub fn check_installed(config: &EnvConfig) -> Result<(), EnvError> {
    Child::check(config)
}

pub fn resolve(config: &mut EnvConfig) -> Result<(), EnvError> {
    let (_, Description { image, source, actions, first_action, integer_actions }) = start(config, 0, &[0])?;
    let frame = *config.frame.get_or_insert(auto_frame(image));
    let (height, width, kind) = (frame.height, frame.width, actions.actions());
    tracing::info!("{} has {kind}; its {height}x{width} frames come from {source}", config.name);
    config.actions.get_or_insert(actions);
    config.first_action = first_action;
    config.integer_actions = integer_actions;
    Ok(())
}

fn auto_frame(own: FrameShape) -> FrameShape {
    let longest = own.height.max(own.width).max(AUTO_SIDE);
    let shrink = |side: usize| ((side * AUTO_SIDE + longest / 2) / longest).max(1);
    FrameShape { height: shrink(own.height), width: shrink(own.width) }
}

/// Starts a child, and refuses an environment whose actions do not suit the config.
fn start(config: &EnvConfig, first_index: usize, seeds: &[u32]) -> Result<(Child, Description), EnvError> {
    let (child, description) = Child::start(config, first_index, seeds)?;
    let (count, found) = match &description.actions {
        ActionSpace::Discrete(count) => (*count, count.to_string()),
        ActionSpace::Box(bounds) => (bounds.len(), format!("{bounds:?}")),
    };
    let actions = description.actions.actions();
    if !(1..=MAX_ACTIONS).contains(&count) {
        return Err(child.mistake(format!("it has {actions}, but cil takes 1 to {MAX_ACTIONS}")));
    }
    if config.actions.as_ref().is_some_and(|expected| !agree(expected, &description.actions)) {
        return Err(child.mistake(format!("it has {actions}, so env.actions would be {found}; this run's differ")));
    }
    if config.known_spec().is_some() && config.first_action != description.first_action {
        static MENTION: Once = Once::new();
        let first = description.first_action;
        MENTION.call_once(|| tracing::warn!("set env.first_action = {first}, or exported actions will be misnumbered"));
    }
    if config.known_spec().is_some() && description.integer_actions && !config.integer_actions {
        static MENTION: Once = Once::new();
        MENTION.call_once(|| tracing::warn!("set env.integer_actions = true, or exported actions will not be rounded"));
    }
    Ok((child, description))
}

/// Most boxes are `float32`, which a user cannot be asked to spell out.
fn agree(expected: &ActionSpace, found: &ActionSpace) -> bool {
    let rounded = |bounds: &[[f64; 2]]| bounds.as_flattened().iter().map(|&bound| bound as f32).collect::<Vec<_>>();
    match (expected, found) {
        (ActionSpace::Box(expected), ActionSpace::Box(found)) => rounded(expected) == rounded(found),
        _ => expected == found,
    }
}

/// The frame that training would make of a gray, RGB or RGBA image with its channels last. No side may be zero.
pub fn to_frame(image: &[u8], from: FrameShape, to: FrameShape) -> Vec<u8> {
    let (channels, mut frame) = (image.len() / (from.height * from.width), vec![0; to.bytes()]);
    frames::new_converter(from.height, from.width, channels, 0, to.height, to.width).convert(image, &mut frame);
    frame
}

fn mention_generated_videos(config: &EnvConfig) {
    static MENTION: Once = Once::new();
    let plays_videos = matches!(config.variant, Variant::VideoEasy | Variant::VideoHard);
    if matches!(config.name, EnvName::Dmc { .. }) && plays_videos && config.videos.is_empty() {
        MENTION.call_once(|| tracing::warn!("env.videos is not set, so generated backgrounds stand in for videos"));
    }
}

/// Some environments keep their seed in an `i32`.
fn sample_seed(rng: &mut Generator) -> u32 {
    rng.next_u32() >> 1
}

/// Must be wrapped in a `Guarded`, which checks the actions and the lengths.
pub struct Bridge {
    child: Child,
    memory: Memory,
    actions: ActionSpace,
    frame_bytes: usize,
}

impl Bridge {
    pub fn new(config: &EnvConfig, indices: Range<usize>, mut rng: Generator) -> Result<Self, EnvError> {
        let count = indices.len();
        let frame_bytes = config.spec().frame.bytes();
        mention_generated_videos(config);
        let seeds: Vec<u32> = (0..count).map(|_| sample_seed(&mut rng)).collect();
        let (mut child, Description { actions, .. }) = start(config, indices.start, &seeds)?;
        let cannot_share = |error| child.failure(format!("cannot share memory for {count} environments: {error}"));
        let (mut memory, file) = Memory::new(count, actions.actions().width(), frame_bytes).map_err(cannot_share)?;
        memory.parts().time_limit[0] = config.time_limit as u64;
        let library = memory::frame_library().map_err(cannot_share)?;
        child.share(file.as_fd(), library.as_fd())?;
        Ok(Self { child, memory, actions, frame_bytes })
    }

    fn write_actions(&mut self, actions: &[f32]) {
        let pairs = self.memory.parts().actions.iter_mut().zip(actions);
        match &self.actions {
            ActionSpace::Discrete(_) => pairs.for_each(|(sent, &index)| *sent = index.into()),
            ActionSpace::Box(bounds) => {
                for ((sent, &value), &bounds) in pairs.zip(bounds.iter().cycle()) {
                    *sent = cil_core::scale_action(value, bounds);
                }
            }
        }
    }
}

impl VecEnv for Bridge {
    fn observe(&mut self, frames: &mut [u8]) {
        frames.copy_from_slice(self.memory.parts().frames);
    }

    fn set_time_limit(&mut self, steps: usize) {
        self.memory.parts().time_limit[0] = steps as u64;
    }

    fn reseed(&mut self, mut rng: Generator) -> Result<(), EnvError> {
        self.memory.parts().seeds.fill_with(|| sample_seed(&mut rng));
        self.child.request(Request::Reseed)
    }

    fn step(&mut self, actions: &[f32], row: StepRow<'_>) -> Result<(), EnvError> {
        self.write_actions(actions);
        self.child.request(Request::Step)?;
        self.observe(row.frames);
        let parts = self.memory.parts();
        row.rewards.copy_from_slice(parts.rewards);
        row.successes.fill(false);
        for (env, (end, &code)) in row.ends.iter_mut().zip(parts.ends).enumerate() {
            *end = [End::Terminated, End::Truncated].into_iter().find(|&end| end as u8 == code).unwrap_or_default();
            if *end == End::Truncated {
                row.last_frames.extend_from_slice(&parts.last_frames[env * self.frame_bytes..][..self.frame_bytes]);
            }
        }
        Ok(())
    }
}
