//! The files in a run directory's `snapshots`.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use cil_deploy::DirectoryLock;
use cil_nets::Snapshot;

pub(crate) struct Files {
    pub directory: PathBuf,
    /// Of the run directory.
    pub lock: Arc<DirectoryLock>,
}

impl Files {
    pub fn periodic(&self, step: u64) -> PathBuf {
        self.directory.join(format!("step-{step:012}.safetensors"))
    }

    pub fn best(&self) -> PathBuf {
        self.directory.join("best.safetensors")
    }

    pub fn save(&self, snapshot: &Snapshot, path: &Path) -> Result<()> {
        self.lock.verify()?;
        snapshot.save(path).map(drop)
    }

    /// The steps of the periodic files.
    pub fn list_steps(&self) -> Result<BTreeSet<u64>> {
        let parse_step = |entry: fs::DirEntry| {
            let step = entry.path().file_stem()?.to_str()?.strip_prefix("step-")?.parse().ok()?;
            (entry.path() == self.periodic(step)).then_some(step)
        };
        let entries =
            fs::read_dir(&self.directory).with_context(|| format!("cannot read {}", self.directory.display()))?;
        Ok(entries.flatten().filter_map(parse_step).collect())
    }

    /// Makes a formerly final `policy` a periodic file, and keeps a copy that `learner.keep_snapshots` never deletes.
    pub fn retire_final_policy(&self, policy: &Path, step: u64) -> Result<()> {
        let permanent = self.directory.join(format!("final-{step:012}.safetensors"));
        if permanent.exists() {
            self.set_aside(std::slice::from_ref(&permanent))?;
        }
        let moved = fs::copy(policy, permanent).and_then(|_| fs::rename(policy, self.periodic(step)));
        moved.with_context(|| format!("cannot move {} to {}", policy.display(), self.directory.display()))
    }

    /// Moves `paths` to a new subdirectory `abandoned-N`, where the run neither serves nor overwrites them.
    pub fn set_aside(&self, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let mut candidates = (1..).map(|number| self.directory.join(format!("abandoned-{number}")));
        let target = candidates.find(|path| !path.exists()).expect("an endless range");
        fs::create_dir(&target).with_context(|| format!("cannot create {}", target.display()))?;
        for path in paths {
            let moved = fs::rename(path, target.join(path.file_name().unwrap_or_default()));
            moved.with_context(|| format!("cannot move {}", path.display()))?;
        }
        tracing::warn!(
            "the run has gone back, so {} snapshots of later steps are now in {}",
            paths.len(),
            target.display()
        );
        Ok(())
    }
}
