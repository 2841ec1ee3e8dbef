//! Checks actions, buffers and saved states before an environment sees them: Procgen answers bad input by exiting.

use cil_core::{EnvSpec, seed::Generator};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{EnvError, StepRow, VecEnv};

const CHECKSUM_BYTES: usize = 32;

/// Decodes a saved generator and `count` episodes.
pub fn decode_episodes<T: DeserializeOwned>(state: &[u8], count: usize) -> Result<(Generator, Vec<T>), EnvError> {
    let decoded = postcard::from_bytes::<(Generator, Vec<T>)>(state).ok();
    decoded.filter(|(_, episodes)| episodes.len() == count).ok_or(EnvError::CorruptState)
}

/// A saved state is the identity as a postcard string, the inner state, and the SHA-256 of both.
pub struct Guarded {
    inner: Box<dyn VecEnv>,
    spec: EnvSpec,
    count: usize,
    /// Equal for exactly those instances that can continue from each other's states.
    identity: String,
    /// The checksum of the state that was last saved or restored, until the next step. Restoring it again is free.
    resting_at: Option<[u8; CHECKSUM_BYTES]>,
}

impl Guarded {
    pub fn new(inner: Box<dyn VecEnv>, spec: EnvSpec, count: usize, identity: String) -> Self {
        Self { inner, spec, count, identity, resting_at: None }
    }

    fn frames_length(&self) -> usize {
        self.count * self.spec.frame.bytes()
    }
}

impl VecEnv for Guarded {
    fn observe(&mut self, frames: &mut [u8]) {
        assert_eq!(frames.len(), self.frames_length(), "the buffer must hold one frame per environment");
        self.inner.observe(frames);
    }

    fn step(&mut self, actions: &[f32], row: StepRow<'_>) -> Result<(), EnvError> {
        let lengths = [
            ("actions", actions.len(), self.count * self.spec.actions.width()),
            ("frames", row.frames.len(), self.frames_length()),
            ("rewards", row.rewards.len(), self.count),
            ("ends", row.ends.len(), self.count),
            ("successes", row.successes.len(), self.count),
        ];
        if let Some(&(what, found, expected)) = lengths.iter().find(|(_, found, expected)| found != expected) {
            return Err(EnvError::Length { what, found, expected });
        }
        let space = self.spec.actions;
        if let Some(at) = actions.iter().position(|&value| !space.admits(value)) {
            return Err(EnvError::Action { env: at / space.width(), action: actions[at], actions: space });
        }
        self.resting_at = None;
        self.inner.step(actions, row)
    }

    fn set_time_limit(&mut self, steps: usize) {
        self.inner.set_time_limit(steps);
    }

    fn reseed(&mut self, rng: Generator) -> Result<(), EnvError> {
        self.inner.reseed(rng)
    }

    fn save(&mut self) -> Vec<u8> {
        let inner = self.inner.save();
        if inner.is_empty() {
            return inner;
        }
        let mut state = postcard::to_stdvec(&self.identity).expect("a string can be serialized");
        state.reserve_exact(inner.len() + CHECKSUM_BYTES);
        state.extend_from_slice(&inner);
        let checksum = Sha256::digest(&state);
        state.extend_from_slice(&checksum);
        self.resting_at = Some(checksum.into());
        state
    }

    fn restore(&mut self, state: &[u8]) -> Result<(), EnvError> {
        let (body, checksum) = state.split_last_chunk::<CHECKSUM_BYTES>().ok_or(EnvError::CorruptState)?;
        if Sha256::digest(body)[..] != checksum[..] {
            return Err(EnvError::CorruptState);
        }
        let (saved, inner) = postcard::take_from_bytes::<&str>(body).map_err(|_| EnvError::CorruptState)?;
        if saved != self.identity {
            return Err(EnvError::MismatchedState { saved: saved.into(), expected: self.identity.clone() });
        }
        if self.resting_at != Some(*checksum) {
            self.inner.restore(inner)?;
            self.resting_at = Some(*checksum);
        }
        Ok(())
    }
}
