//! The Procgen games, run by OpenAI's own library.

mod install;
mod libenv;

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    fs::File,
    os::fd::IntoRawFd,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use cil_core::{Difficulty, End, PROCGEN_ACTIONS, PROCGEN_SPEC, config::EnvConfig, seed::Generator};
use rand::Rng;

use crate::{EnvError, StepRow, VecEnv};
use libenv::{Buffers, Handle, Libenv, Setting, Settings};

/// The library reports the previous level's seed, whether it was completed, and the current seed.
const INFO_KEYS: usize = 3;
/// The room that Procgen's Python wrapper gives one game's state.
const MAX_STATE_BYTES: usize = 1 << 20;

struct Installation {
    libenv: Libenv,
    /// The art's folder, ending in a slash.
    assets: String,
}

/// The library decodes paths by the locale and exits if that fails, so any path beyond ASCII gets an alias.
fn ascii_path(folder: &Path) -> Result<String, EnvError> {
    if let Some(path) = folder.to_str().filter(|path| path.is_ascii()) {
        return Ok(format!("{path}/"));
    }
    let descriptor = File::open(folder).map_err(EnvError::io("open", folder))?.into_raw_fd();
    Ok(format!("/proc/self/fd/{descriptor}/"))
}

/// The library is never unloaded, because it holds the art for the whole process. A failure is not remembered.
fn installation() -> Result<&'static Installation, EnvError> {
    static LOADED: OnceLock<Installation> = OnceLock::new();
    if let Some(installation) = LOADED.get() {
        return Ok(installation);
    }
    let folder = install::folder()?;
    install::verify(&folder)?;
    let libenv = Libenv::load(&folder.join(install::LIBRARY))?;
    let assets = ascii_path(&folder.join(install::ASSETS))?;
    Ok(LOADED.get_or_init(|| Installation { libenv, assets }))
}

pub fn check_installed() -> Result<(), EnvError> {
    installation().map(drop)
}

pub fn setup() -> Result<PathBuf, EnvError> {
    let folder = install::folder()?;
    install::install(&folder)?;
    check_installed()?;
    Ok(folder)
}

/// The settings that a saved state depends on.
pub fn rules(config: &EnvConfig) -> String {
    let EnvConfig { levels, start_level, difficulty, .. } = config;
    format!("levels {levels}, start_level {start_level}, difficulty {difficulty:?}").to_lowercase()
}

/// Must be wrapped in a `Guarded`, which checks what the library would not survive.
pub struct Procgen {
    libenv: &'static Libenv,
    handle: Handle,
    // The library keeps pointers into these, hence the cells.
    frames: Vec<Cell<u8>>,
    rewards: Vec<Cell<f32>>,
    firsts: Vec<Cell<u8>>,
    actions: Vec<Cell<i32>>,
    infos: Vec<Cell<i32>>,
    state_scratch: Vec<u8>,
}

// SAFETY: with no threads of its own, the library touches a handle and its buffers only during a call.
unsafe impl Send for Procgen {}

/// The address of every `stride`th cell.
fn pointers<T>(cells: &[Cell<T>], stride: usize) -> Vec<*mut c_void> {
    cells.chunks(stride).map(|chunk| chunk.as_ptr().cast_mut().cast()).collect()
}

impl Procgen {
    pub fn new(game: &str, config: &EnvConfig, count: usize, mut rng: Generator) -> Result<Self, EnvError> {
        let Installation { libenv, assets } = installation()?;
        let [levels, start_level, actions] = [config.levels, config.start_level, PROCGEN_ACTIONS].map(|n| n as i32);
        let seed = rng.next_u32() as i32;
        let mode = match config.difficulty {
            Difficulty::Easy => 0,
            Difficulty::Hard => 1,
        };
        let settings = [
            Setting::bytes("env_name", game.as_bytes()),
            Setting::bytes("resource_root", assets.as_bytes()),
            Setting::int("num_levels", &levels),
            Setting::int("start_level", &start_level),
            Setting::int("num_actions", &actions),
            Setting::int("rand_seed", &seed),
            Setting::int("distribution_mode", &mode),
            // The caller's thread does the work.
            Setting::int("num_threads", &0),
            // Both are on in every published result, but off by default in C.
            Setting::bytes("use_backgrounds", &[1]),
            Setting::bytes("center_agent", &[1]),
        ];
        let settings = Settings { items: settings.as_ptr(), count: settings.len() as c_int };
        let envs = Self {
            libenv,
            // SAFETY: the settings and their values outlive the call, and the config has validated them.
            handle: unsafe { (libenv.make)(count as c_int, settings) },
            frames: vec![Cell::new(0); count * PROCGEN_SPEC.frame.bytes()],
            rewards: vec![Cell::new(0.0); count],
            firsts: vec![Cell::new(0); count],
            actions: vec![Cell::new(0); count],
            infos: vec![Cell::new(0); count * INFO_KEYS],
            state_scratch: vec![0; MAX_STATE_BYTES],
        };
        envs.begin();
        Ok(envs)
    }

    fn begin(&self) {
        let frames = pointers(&self.frames, PROCGEN_SPEC.frame.bytes());
        let (infos, actions) = (pointers(&self.infos, 1), pointers(&self.actions, 1));
        let buffers = Buffers {
            frames: frames.as_ptr(),
            rewards: self.rewards.as_ptr().cast_mut().cast(),
            firsts: self.firsts.as_ptr().cast_mut().cast(),
            infos: infos.as_ptr(),
            actions: actions.as_ptr(),
        };
        // SAFETY: the handle is new. Each buffer has room for every environment, is never resized and outlives it.
        unsafe {
            (self.libenv.set_buffers)(self.handle, &buffers);
            (self.libenv.observe)(self.handle);
        }
    }
}

impl VecEnv for Procgen {
    fn observe(&mut self, frames: &mut [u8]) {
        frames.iter_mut().zip(&self.frames).for_each(|(value, cell)| *value = cell.get());
    }

    fn step(&mut self, actions: &[f32], row: StepRow<'_>) -> Result<(), EnvError> {
        self.actions.iter().zip(actions).for_each(|(cell, &action)| cell.set(action as i32));
        // SAFETY: the handle is open and has its buffers, which it touches only during a call on this thread.
        unsafe {
            (self.libenv.act)(self.handle);
            (self.libenv.observe)(self.handle);
        }
        self.observe(row.frames);
        for env in 0..actions.len() {
            row.rewards[env] = self.rewards[env].get();
            // The library does not tell a time-out from any other end.
            row.ends[env] = if self.firsts[env].get() == 0 { End::Continues } else { End::Terminated };
        }
        row.successes.fill(false);
        Ok(())
    }

    /// Each game's state follows its length.
    fn save(&mut self) -> Vec<u8> {
        let mut state = Vec::new();
        for env in 0..self.actions.len() as c_int {
            let scratch = &mut self.state_scratch;
            // SAFETY: the handle is open, `env` is one of its games, and the capacity is the buffer's.
            let length =
                unsafe { (self.libenv.get_state)(self.handle, env, scratch.as_mut_ptr(), scratch.len() as c_int) };
            state.extend_from_slice(&length.to_le_bytes());
            state.extend_from_slice(&scratch[..length as usize]);
        }
        state
    }

    fn restore(&mut self, mut state: &[u8]) -> Result<(), EnvError> {
        let next_game = |_| {
            let (length, rest) = state.split_first_chunk()?;
            let game;
            (game, state) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(game)
        };
        let games: Vec<&[u8]> =
            (0..self.actions.len()).map(next_game).collect::<Option<_>>().ok_or(EnvError::CorruptState)?;
        for (env, game) in games.into_iter().enumerate() {
            // SAFETY: the handle is open, `env` is one of its games, and the guard's checksum shows that these bytes
            // are what `get_state` wrote for the same game. The library only reads them.
            unsafe { (self.libenv.set_state)(self.handle, env as c_int, game.as_ptr(), game.len() as c_int) };
        }
        Ok(())
    }
}

impl Drop for Procgen {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { (self.libenv.close)(self.handle) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_beyond_ascii_is_reached_through_its_alias() {
        let folder = tempfile::Builder::new().prefix("h\u{e9}").tempdir().unwrap();
        std::fs::write(folder.path().join("art"), "found").unwrap();
        let alias = ascii_path(folder.path()).unwrap();
        assert!(alias.is_ascii());
        assert_eq!(std::fs::read_to_string(alias + "art").unwrap(), "found");
    }
}
