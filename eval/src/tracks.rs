//! The steps of an evaluation, and the `.npz` file that holds them.

use std::{io::BufWriter, path::Path};

use anyhow::Result;
use cil_core::config::Config;
use cil_deploy::files::write_atomically;
use cil_nets::EnvActions;
use npyz::{AutoSerialize, WriteOptions, WriterBuilder};
use zip::{CompressionMethod, ZipWriter, write::FileOptions};

/// What one environment showed and was told, step by step.
#[derive(Default)]
pub struct Track {
    /// `[T, stack, H, W, 3]`
    pub observations: Vec<u8>,
    actions: Vec<f32>,
    rewards: Vec<f32>,
    starts: Vec<bool>,
    room: usize,
    is_cut: bool,
}

impl Track {
    pub(crate) fn with_room(bytes: usize) -> Self {
        Self { room: bytes, ..Self::default() }
    }

    pub(crate) fn push(&mut self, observation: &[u8], action: &[f32], reward: f32, starts: bool) {
        self.is_cut |= self.observations.len() >= self.room;
        if !self.is_cut {
            self.observations.extend_from_slice(observation);
            self.actions.extend_from_slice(action);
            self.rewards.push(reward);
            self.starts.push(starts);
        }
    }

    /// Removes the steps of an episode that a failure of the environment left unfinished.
    pub(crate) fn discard_last_episode(&mut self) {
        let Some(start) = self.starts.iter().rposition(|&starts| starts).filter(|_| !self.is_cut) else { return };
        let step_count = self.starts.len();
        self.observations.truncate(self.observations.len() / step_count * start);
        self.actions.truncate(self.actions.len() / step_count * start);
        self.rewards.truncate(start);
        self.starts.truncate(start);
    }

    pub(crate) fn warn_if_cut(tracks: &[Self]) {
        if tracks.iter().any(|track| track.is_cut) {
            tracing::warn!("a recording holds 2 GiB of frames, so later steps are left out of it");
        }
    }
}

/// One track after another, as the arrays `frames`, `actions`, `rewards` and `starts`.
pub fn save_tracks(path: &Path, config: &Config, tracks: &[Track]) -> Result<()> {
    Track::warn_if_cut(tracks);
    let (layout, steps) = (config.layout(), tracks.iter().map(|track| track.starts.len()).sum());
    write_atomically(path, |file| {
        let zip = &mut ZipWriter::new(file);
        let frames = tracks.iter().flat_map(|track| track.observations.iter().copied());
        add_array(zip, "frames", &[&[steps][..], &layout.observation_shape()].concat(), frames)?;
        match EnvActions::new(config, tracks.iter().flat_map(|track| track.actions.clone()).collect()) {
            EnvActions::Discrete(indices) => add_array(zip, "actions", &[steps], indices)?,
            EnvActions::Continuous(values) => add_array(zip, "actions", &[steps, layout.env.actions.width()], values)?,
        }
        add_array(zip, "rewards", &[steps], tracks.iter().flat_map(|track| track.rewards.clone()))?;
        add_array(zip, "starts", &[steps], tracks.iter().flat_map(|track| track.starts.clone()))?;
        Ok(zip.finish().map(drop)?)
    })
}

fn add_array<T: AutoSerialize>(
    zip: &mut ZipWriter<&mut std::fs::File>,
    name: &str,
    shape: &[usize],
    values: impl IntoIterator<Item = T>,
) -> Result<()> {
    zip.start_file(format!("{name}.npy"), FileOptions::default().compression_method(CompressionMethod::Stored))?;
    let shape: Vec<_> = shape.iter().map(|&side| side as u64).collect();
    let mut array = WriteOptions::new().default_dtype().shape(&shape).writer(BufWriter::new(zip)).begin_nd()?;
    array.extend(values)?;
    Ok(array.finish()?)
}
