//! The replay's folder, which one process holds, and the folder of each run in it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use cil_deploy::DirectoryLock;

use super::log::cannot;

/// The lock lasts while any clone or subfolder does.
#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    _lock: Arc<DirectoryLock>,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self> {
        let lock = DirectoryLock::acquire(path, "lock").with_context(|| cannot("write in", path))?;
        let lock = lock.with_context(|| format!("another replay is using {}", path.display()))?;
        Ok(Self { path: path.into(), _lock: Arc::new(lock) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn of_run(&self, run: u64) -> Self {
        Self { path: self.numbered("run", run), ..self.clone() }
    }

    pub(super) fn numbered(&self, kind: &str, number: u64) -> PathBuf {
        self.path.join(format!("{kind}-{number:016x}"))
    }

    /// Of the entries that [`Self::numbered`] names, in order.
    pub(super) fn numbers(&self, kind: &str) -> Result<Vec<u64>> {
        let number = |path: &PathBuf| {
            let number = u64::from_str_radix(path.to_str()?.rsplit('-').next()?, 16).ok()?;
            (*path == self.numbered(kind, number)).then_some(number)
        };
        Ok(self.entries()?.iter().filter_map(number).collect())
    }

    /// In the order of their names.
    pub(super) fn entries(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<_> = entries.with_context(|| cannot("read", &self.path))?;
        entries.sort();
        Ok(entries)
    }

    /// Of the files in it.
    pub fn bytes(&self) -> Result<u64> {
        let entries = if self.path.exists() { self.entries()? } else { Vec::new() };
        Ok(entries.iter().flat_map(fs::metadata).map(|file| file.len()).sum())
    }

    /// Copies its files to `target`, which appears only once it is complete.
    pub fn copy_to(&self, target: &Self) -> Result<()> {
        let partial = Self { path: target.path.with_extension("partial"), ..self.clone() };
        partial.clone().delete()?;
        fs::create_dir(&partial.path).with_context(|| cannot("create", &partial.path))?;
        for path in self.entries()? {
            fs::copy(&path, partial.path.join(path.file_name().unwrap_or_default()))
                .with_context(|| cannot("copy", &path))?;
        }
        fs::rename(&partial.path, &target.path).with_context(|| cannot("create", &target.path))
    }

    pub fn delete(self) -> Result<()> {
        match self.path.exists() {
            true => fs::remove_dir_all(&self.path).with_context(|| cannot("delete", &self.path)),
            false => Ok(()),
        }
    }
}
