//! The run folder.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use cil_core::config::{Config, ConfigError};
use cil_deploy::{
    DirectoryLock,
    files::{UNFINISHED, replace_file},
};
use cil_nets::{Snapshot, archive::Damaged, snapshot::POLICY_FILE};
use serde_json::Value;

use crate::{Progress, Summary, checkpoint::Checkpoint, journal::Journal, snapshots::Files};

const CHECKPOINT: &str = "checkpoint/state.safetensors";
const PREVIOUS_CHECKPOINT: &str = "checkpoint/previous.safetensors";
const DAMAGED_CHECKPOINT: &str = "checkpoint/damaged.safetensors";
pub const CONFIG_FILE: &str = "config.toml";
const LOCK: &str = ".lock";
const EVALUATIONS: &str = "evaluations.jsonl";
pub const METRICS_FILE: &str = "metrics.jsonl";

const REPLAY: &str = "replay";
const SNAPSHOTS: &str = "snapshots";
const SUMMARY: &str = "summary.json";
const TENSORBOARD: &str = "tensorboard";

/// The config of the newest readable checkpoint in the run directory `path`.
pub fn read_stored_config(path: &Path) -> Option<Config> {
    let checkpoint =
        [CHECKPOINT, PREVIOUS_CHECKPOINT].iter().find_map(|name| Checkpoint::read(&path.join(name)).ok())?;
    Some(checkpoint.config().clone())
}

pub struct RunFolder {
    path: PathBuf,
    lock: Arc<DirectoryLock>,
}

impl RunFolder {
    /// Takes the folder for this process, and returns its checkpoint if it holds an earlier start of the same run.
    pub fn open(path: &Path, config: &Config) -> Result<(Self, Option<Checkpoint>)> {
        let shown = path.display();
        let lock =
            DirectoryLock::acquire(path, LOCK).with_context(|| format!("cannot use {shown} as a run directory"))?;
        let lock = lock.with_context(|| format!("another process is training in {shown}"))?;
        let folder = Self { path: path.into(), lock: Arc::new(lock) };
        folder.remove_unfinished_files();
        let Some(checkpoint) = folder.newest_checkpoint()? else {
            let ours = [CONFIG_FILE, EVALUATIONS, METRICS_FILE, POLICY_FILE, SNAPSHOTS, SUMMARY];
            if let Some(name) = ours.into_iter().find(|name| path.join(name).exists()) {
                bail!(ConfigError::new(format!(
                    "{shown} has a {name} but no checkpoint to resume: choose another --out"
                )));
            }
            fs::create_dir_all(folder.checkpoint().with_file_name(""))
                .with_context(|| format!("cannot write in {shown}"))?;
            return Ok((folder, None));
        };
        let differences = checkpoint.config().experiment().differences_in_words(&config.experiment(), |_| true);
        if !differences.is_empty() {
            let title = format!("{shown} holds another run; choose another --out:");
            bail!(ConfigError([vec![title], differences].concat()));
        }
        Ok((folder, Some(checkpoint)))
    }

    /// Fails if the path no longer leads to the directory that was opened.
    pub fn verify(&self) -> Result<()> {
        self.lock.verify()
    }

    pub fn get_lock_inode(&self) -> Result<u64> {
        Ok(self.lock.get_inode()?)
    }

    /// What a killed process was writing.
    fn remove_unfinished_files(&self) {
        let folders = [self.path.clone(), self.path.join(SNAPSHOTS), self.checkpoint().with_file_name("")];
        let entries = folders.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let unfinished = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(UNFINISHED));
        unfinished.for_each(|entry| drop(fs::remove_file(entry.path())));
    }

    fn newest_checkpoint(&self) -> Result<Option<Checkpoint>> {
        let (newest, previous) = (self.checkpoint(), self.path.join(PREVIOUS_CHECKPOINT));
        match newest.exists().then(|| Checkpoint::read(&newest)) {
            None => previous.exists().then(|| Checkpoint::read(&previous)).transpose(),
            Some(Err(error)) if error.is::<Damaged>() && previous.exists() => {
                let checkpoint = Checkpoint::read(&previous).with_context(|| format!("{error:#}"))?;
                tracing::warn!("{error:#}; it is now {DAMAGED_CHECKPOINT}, and the run resumes from the one before");
                fs::rename(&newest, self.path.join(DAMAGED_CHECKPOINT))?;
                Ok(Some(checkpoint))
            }
            Some(read) => read.map(Some),
        }
    }

    /// Keeps the one before. At every moment the newest whole checkpoint is under one of the two names.
    pub fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.verify()?;
        let (newest, previous) = (self.checkpoint(), self.path.join(PREVIOUS_CHECKPOINT));
        if newest.exists() {
            fs::rename(&newest, previous).with_context(|| format!("cannot replace {}", newest.display()))?;
        }
        checkpoint.write(&newest)
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.path.join(CHECKPOINT)
    }

    pub fn replay(&self) -> PathBuf {
        self.path.join(REPLAY)
    }

    pub fn policy(&self) -> PathBuf {
        self.path.join(POLICY_FILE)
    }

    pub fn snapshots(&self) -> Files {
        Files { directory: self.path.join(SNAPSHOTS), lock: self.lock.clone() }
    }

    /// Of training. `kept` is shown the lines that earlier starts wrote.
    pub fn metrics(&self, progress: &Progress, kept: impl FnMut(Value)) -> Result<Journal> {
        Journal::open(&self.path.join(METRICS_FILE), &self.path.join(TENSORBOARD).join("train"), progress, kept)
    }

    /// The same for the evaluations of snapshots.
    pub fn evaluations(&self, progress: &Progress, kept: impl FnMut(Value)) -> Result<Journal> {
        Journal::open(&self.path.join(EVALUATIONS), &self.path.join(TENSORBOARD).join("eval"), progress, kept)
    }

    /// Brings the folder in line with a run that stands at `progress`.
    pub fn begin(&self, config: &Config, progress: &Progress) -> Result<()> {
        replace_file(&self.path.join(CONFIG_FILE), config.to_toml().as_bytes())?;
        fs::create_dir_all(self.path.join(SNAPSHOTS))?;
        if !self.policy().exists() {
            return Ok(());
        }
        let policy_step = Snapshot::load(&self.policy()).map_or(progress.steps, |policy| policy.details.step);
        if progress.rollouts < config.rollouts() || policy_step != progress.steps {
            // What was final must not pass for the result of a run that has moved on, or back.
            let _ = fs::remove_file(self.path.join(SUMMARY));
            self.snapshots().retire_final_policy(&self.policy(), policy_step)?;
        }
        Ok(())
    }

    pub fn write_summary(&self, summary: &Summary) -> Result<()> {
        self.verify()?;
        replace_file(&self.path.join(SUMMARY), (serde_json::to_string_pretty(summary)? + "\n").as_bytes())
    }
}
