//! The arguments that name a trained policy, and change the environment that it plays in.

use std::path::PathBuf;

use anyhow::{Result, bail};
use cil_core::{
    EnvName,
    config::{Config, ConfigError},
};
use cil_deploy::output::check_output;
use cil_nets::Snapshot;

use crate::roles::resolve;

#[derive(clap::Args)]
pub struct PolicyFile {
    /// A .safetensors file, or a run folder for its final policy
    snapshot: PathBuf,
}

impl PolicyFile {
    pub fn load(&self) -> Result<Snapshot> {
        cil_torch::init_thread();
        Snapshot::load(&self.snapshot)
    }

    /// Whether the file lies in a run directory, or in its `snapshots`, whose config makes the same call as `config`.
    fn is_in_own_run_directory(&self, config: &Config) -> bool {
        let Ok(Ok(file)) = cil_nets::snapshot::file_of(&self.snapshot).map(|file| file.canonicalize()) else {
            return false;
        };
        // The third level is for `snapshots/abandoned-N`.
        let is_abandoned = file.ancestors().nth(2).is_some_and(|directory| directory.ends_with("snapshots"));
        file.ancestors().skip(1).take(2 + usize::from(is_abandoned)).any(|directory| {
            let text = std::fs::read_to_string(directory.join(cil_learner::CONFIG_FILE)).unwrap_or_default();
            Config::from_toml(&text).is_ok_and(|stored| {
                stored.differences(config).iter().all(|(key, ..)| key != "env.name" && key != "env.kwargs")
            })
        })
    }

    pub fn check_output(&self, output: &std::path::Path) -> Result<()> {
        check_output(output, &cil_nets::snapshot::file_of(&self.snapshot)?, "snapshot")
    }
}

#[derive(clap::Args)]
pub struct Player {
    #[command(flatten)]
    pub file: PolicyFile,
    /// Change the environment or the seed: env.hue=0.9, env.levels=0
    #[arg(long, value_name = "env.KEY=VALUE")]
    set: Vec<String>,
    /// Import and call the Python module that a snapshot outside its run directory names
    #[arg(long)]
    trust_env: bool,
}

impl Player {
    /// A snapshot is data from anywhere, so the module that it names is imported only with the user's consent.
    fn check_trust(&self, stored: &Config, changed: &Config) -> Result<()> {
        let EnvName::Gym(id) = &changed.env.name else { return Ok(()) };
        let Some((module, callable)) = id.rsplit_once(':') else { return Ok(()) };
        let mut unnamed = stored.clone();
        unnamed.env.name = EnvName::Gym(String::new());
        let is_named_by_user = unnamed.with_overrides(&self.set)?.env.name == changed.env.name;
        if self.trust_env || is_named_by_user || self.file.is_in_own_run_directory(stored) {
            return Ok(());
        }
        let kwargs = toml::Value::from(changed.env.kwargs.clone());
        bail!(ConfigError::new(format!(
            "the snapshot is outside its run directory, and would import the Python module {module:?} and call \
             {callable:?} with {kwargs}: add --trust-env if you trust it, or name the environment with --set env.name=..."
        )))
    }

    /// The snapshot under the changed config, and the keys that differ.
    pub fn load(&self) -> Result<(Snapshot, Vec<String>)> {
        let trained = self.file.load()?;
        let config = trained.config.with_overrides(&self.set)?;
        self.check_trust(&trained.config, &config)?;
        let config = resolve(config)?;
        trained.config.check_playable(&config)?;
        let changed = trained.config.differences(&config).into_iter().map(|(key, ..)| key).collect();
        Ok((Snapshot { config, ..trained }, changed))
    }
}
