//! DeepMind Control's packages. They have a folder of their own, so the user's Python stays as it is.

use std::{
    fs,
    path::{Path, PathBuf},
};

use cil_core::{EnvName, config::EnvConfig};

use crate::{
    EnvError,
    home::{self, Workshop},
    python,
};

const REQUIREMENTS: &str = include_str!("dmc-requirements.txt");
/// Records what a folder holds.
const STAMP: &str = "requirements.txt";
/// The pinned MuJoCo and NumPy need it.
const VERSION_CHECK: &str =
    "import sys; sys.version_info >= (3, 11) or sys.exit('DeepMind Control needs 3.11 or later')";

/// Compiled packages fit one version of Python, so each has its folder.
fn folder(python: &Path) -> Result<PathBuf, EnvError> {
    let tag = python::evaluate(python, &format!("{VERSION_CHECK}; print(sys.implementation.cache_tag)"))?;
    Ok(home::folder("dmc")?.join(tag))
}

fn is_current(folder: &Path) -> bool {
    fs::read_to_string(folder.join(STAMP)).is_ok_and(|stamp| stamp == REQUIREMENTS)
}

pub fn packages() -> Result<PathBuf, EnvError> {
    let folder = folder(&python::interpreter())?;
    if is_current(&folder) { Ok(folder) } else { Err(EnvError::DmcNotInstalled(folder)) }
}

/// Ends by drawing a frame, which finds out whether OpenGL works.
pub fn setup() -> Result<PathBuf, EnvError> {
    let python = python::interpreter();
    let folder = folder(&python)?;
    if !is_current(&folder) {
        install(&python, &folder)?;
    }
    let name = EnvName::Dmc { domain: "cartpole".into(), task: "balance".into() };
    super::resolve(&mut EnvConfig { name, ..EnvConfig::default() })?;
    Ok(folder)
}

fn install(python: &Path, folder: &Path) -> Result<(), EnvError> {
    let workshop = Workshop::beside(folder)?;
    // Whoever held the lock may have done the work.
    if is_current(folder) {
        return Ok(());
    }
    tracing::info!("installing DeepMind Control into {}", folder.display());
    let fresh = workshop.path().join("fresh");
    let stamp = fresh.join(STAMP);
    fs::create_dir(&fresh).and_then(|()| fs::write(&stamp, REQUIREMENTS)).map_err(EnvError::io("write", &stamp))?;
    let paths = [stamp.as_path(), Path::new("--target"), &fresh];
    python::pip(python, "DeepMind Control", "install --no-user --requirement", &paths)?;
    if folder.exists() {
        fs::rename(folder, workshop.path().join("outdated")).map_err(EnvError::io("replace", folder))?;
    }
    fs::rename(&fresh, folder).map_err(EnvError::io("create", folder))
}
