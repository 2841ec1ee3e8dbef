//! A trained policy in one self-contained file.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use cil_core::{
    Evaluation, Weights,
    config::{Condition, Config},
};

use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::{
    Network,
    archive::{Archive, Format, tensor_bytes},
};

pub const FORMAT: Format = Format { name: "snapshot", version: 2 };

/// The name of a run folder's final snapshot.
pub const POLICY_FILE: &str = "policy.safetensors";

/// `path` itself, unless it is a run folder.
pub fn file_of(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(path.into());
    }
    let file = path.join(POLICY_FILE);
    ensure!(file.exists(), "there is no {}: if the run is not complete, name a file in its snapshots/", file.display());
    Ok(file)
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Details {
    /// The agent steps that it was trained on, which is also its version.
    pub step: u64,
    /// What made it a run's best.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluation: Option<Evaluation>,
}

/// Holds no tensor, so it can be shared between threads.
#[derive(Clone)]
pub struct Snapshot {
    pub config: Config,
    pub weights: Weights,
    pub details: Details,
}

impl Snapshot {
    /// From a file, or a run folder for its final policy.
    pub fn load(path: &Path) -> Result<Self> {
        let path = &file_of(path)?;
        Self::from_archive(Archive::read(path, FORMAT)?).with_context(|| format!("{} is not whole", path.display()))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::from_archive(Archive::parse(bytes, FORMAT)?)
    }

    fn from_archive(Archive { config, details, mut tensors }: Archive) -> Result<Self> {
        let weights = gather(&config, &mut tensors)?;
        Ok(Self { config, weights, details: serde_json::from_str(&details).context("its details are damaged")? })
    }

    /// The same policy in a changed environment.
    pub fn under(&self, condition: &Condition) -> Result<Self> {
        Ok(Self { config: self.config.under(condition)?, ..self.clone() })
    }

    /// On the CPU.
    pub fn network(&self) -> Result<Network> {
        let network = Network::new(&self.config, Device::Cpu)?;
        network.parameters().load(&self.weights)?;
        Ok(network)
    }

    fn archive(&self) -> Result<Archive> {
        let network = self.network()?;
        let tensors = network.parameters().split(network.parameters().vector()).into_iter().collect();
        Ok(Archive { config: self.config.clone(), details: serde_json::to_string(&self.details)?, tensors })
    }

    /// The weights as a network of `config` holds them, if it has the same tensors.
    pub fn weights_for(&self, config: &Config) -> Result<Weights> {
        let Archive { mut tensors, .. } = self.archive()?;
        let weights = gather(config, &mut tensors)?;
        ensure!(tensors.is_empty(), "the run has no `{}`", tensors.keys().next().expect("not empty"));
        Ok(weights)
    }

    /// Returns the weights' SHA-256.
    pub fn save(&self, path: &Path) -> Result<String> {
        self.archive()?.write(path, FORMAT)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.archive()?.to_bytes(FORMAT)?.0)
    }
}

/// Takes those that a network of `config` has out of `tensors`.
fn gather(config: &Config, tensors: &mut BTreeMap<String, Tensor>) -> Result<Weights> {
    let vector = Network::new(config, Device::Cpu)?.parameters().join(|name| tensors.remove(name))?;
    Ok(Weights::new(0, tensor_bytes(&vector).into()))
}
