//! Finds the directory and the defaults with which a command starts or resumes its run.

use std::path::{Path, PathBuf};

use cil_core::{Weights, config::Config};
use sha2::{Digest, Sha256};

const PARENT: &str = "runs";

fn get_name_prefix(run: &str) -> String {
    format!("{}-", Path::new(run).file_stem().unwrap_or_default().to_string_lossy())
}

/// The same command resumes its run, and any other experiment gets a directory of its own.
pub fn derive_default_directory(run: &str, config: &Config, origin: Option<&Weights>) -> PathBuf {
    let text = config.experiment().changes() + &origin.map_or(String::new(), |weights| weights.checksum.to_string());
    Path::new(PARENT).join(get_name_prefix(run) + &hex::encode(&Sha256::digest(text)[..3]))
}

/// Returns the command's config under superseded defaults, if a stored run was started with exactly that config.
pub fn find_superseded_run(run: &str, overrides: &[String], out: Option<&Path>) -> Option<Config> {
    let superseded = Config::load_superseded(run, overrides).ok()?;
    if Config::load(run, overrides).is_ok_and(|current| current == superseded) {
        return None;
    }
    let directories = match out {
        Some(out) => vec![out.into()],
        None => {
            let entries = std::fs::read_dir(PARENT).ok()?.flatten();
            let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&get_name_prefix(run)));
            named.map(|entry| entry.path()).collect()
        }
    };
    let is_same_run = |stored: Config| {
        let mut expected = superseded.experiment();
        expected.env.frame = expected.env.frame.or(stored.env.frame);
        expected.env.actions = expected.env.actions.or(stored.env.actions.clone());
        expected == stored.experiment()
    };
    let directory = directories.iter().find(|path| cil_learner::read_stored_config(path).is_some_and(is_same_run))?;
    tracing::info!(
        "{} keeps the defaults that it was started with; a new --out gets the current ones",
        directory.display()
    );
    Some(superseded)
}
