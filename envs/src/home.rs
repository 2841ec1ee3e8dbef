//! Where `cil setup` keeps what it downloads.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::EnvError;

/// The path in an environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// `$CIL_HOME/name`, as an absolute path.
pub fn folder(name: &str) -> Result<PathBuf, EnvError> {
    let data_home = || variable("XDG_DATA_HOME").or_else(|| Some(env::home_dir()?.join(".local/share")));
    let home = variable("CIL_HOME").or_else(|| Some(data_home()?.join("cil"))).ok_or(EnvError::NoHome)?;
    std::path::absolute(home.join(name)).map_err(EnvError::io("find", &home))
}

/// A scratch folder from which an installation is renamed into place, and the sole right to do so.
pub struct Workshop {
    scratch: TempDir,
    _lock: File,
}

impl Workshop {
    /// Waits for whoever else is installing `folder`.
    pub fn beside(folder: &Path) -> Result<Self, EnvError> {
        let home = folder.parent().expect("the folder is inside CIL_HOME");
        fs::create_dir_all(home).map_err(EnvError::io("create", home))?;
        let lock_path = folder.with_extension("lock");
        let lock = File::create(&lock_path).map_err(EnvError::io("create", &lock_path))?;
        lock.lock().map_err(EnvError::io("lock", &lock_path))?;
        Ok(Self { scratch: tempfile::tempdir_in(home).map_err(EnvError::io("write in", home))?, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.scratch.path()
    }
}
