//! Exclusive use of a directory, through a lock on a regular file in it. A directory's own lock does not hold on NFS.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, ensure};

use crate::{HANDOVER, HANDOVER_POLL};

/// The lock is released when this is dropped.
pub struct DirectoryLock {
    directory: PathBuf,
    path: PathBuf,
    file: File,
}

impl DirectoryLock {
    /// Creates `directory` and locks the file `name` in it. Returns `None` if another process holds the lock.
    pub fn acquire(directory: &Path, name: &str) -> io::Result<Option<Self>> {
        fs::create_dir_all(directory)?;
        let path = directory.join(name);
        let file = File::options().append(true).create(true).open(&path)?;
        let started = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if started.elapsed() < HANDOVER => std::thread::sleep(HANDOVER_POLL),
                Err(TryLockError::WouldBlock) => return Ok(None),
                // Some network file systems cannot lock, which is no reason not to work on them.
                Err(TryLockError::Error(error)) => {
                    tracing::warn!("cannot lock {}: {error}", directory.display());
                    break;
                }
            }
        }
        Ok(Some(Self { directory: directory.into(), path, file }))
    }

    /// The inode of the lock file. It survives a move within a file system, and differs in a copy of the directory.
    pub fn get_inode(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.ino())
    }

    /// Fails if the directory's path no longer leads to the locked file. Call it before writing through that path.
    pub fn verify(&self) -> Result<()> {
        let identify = |metadata: io::Result<fs::Metadata>| metadata.map(|each| (each.dev(), each.ino())).ok();
        ensure!(
            identify(fs::metadata(&self.path)).is_some_and(|actual| Some(actual) == identify(self.file.metadata())),
            "{} was removed, moved or replaced while in use, so nothing more is written there",
            self.directory.display()
        );
        Ok(())
    }
}
