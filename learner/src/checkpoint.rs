//! All that a resume needs but the replay, in one file. Tensors are stored by name on the CPU, so any device can take over.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use cil_core::{
    Weights,
    config::{AlgoName, Config},
};
use cil_nets::archive::{Archive, Format, tensor_bytes};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tch::{Device, Tensor};

use crate::{Progress, algo::Algorithm};

pub const FORMAT: Format = Format { name: "checkpoint", version: 2 };

#[derive(Serialize, Deserialize)]
struct Details {
    progress: Progress,
    #[serde(default)]
    leased: Vec<u64>,
    #[serde(flatten)]
    algorithm: Map<String, Value>,
}

/// Where a run stands, beside its algorithm's state.
#[derive(Default)]
pub struct Position {
    pub progress: Progress,
    /// What each group's next lease starts from.
    pub states: Vec<Bytes>,
    /// The weights of the rollouts that have been leased and not yet taken in, oldest first.
    pub leased: VecDeque<Weights>,
}

pub struct Checkpoint(Archive);

impl Checkpoint {
    pub fn capture(config: &Config, algorithm: &dyn Algorithm, position: &Position) -> Result<Self> {
        let tensors = algorithm.tensors().into_iter().map(|(name, tensor)| (name, tensor.to(Device::Cpu)));
        let mut tensors: BTreeMap<_, _> = tensors.collect();
        let started = position.states.iter().enumerate().filter(|(_, state)| !state.is_empty());
        tensors.extend(started.map(|(group, state)| (format!("group.{group}"), Tensor::from_slice(state))));
        for Weights { version, values, .. } in &position.leased {
            tensors.entry(format!("leased.{version}")).or_insert_with(|| Tensor::from_slice(values));
        }
        let leased = position.leased.iter().map(|weights| weights.version).collect();
        let details = Details { progress: position.progress.clone(), leased, algorithm: algorithm.details()? };
        Ok(Self(Archive { config: config.clone(), details: serde_json::to_string(&details)?, tensors }))
    }

    /// The first tensor that is not finite.
    pub fn flaw(&self) -> Option<&str> {
        let flawed = |tensor: &Tensor| tensor.isfinite().all().int64_value(&[]) == 0;
        self.0.tensors.iter().find(|(_, tensor)| flawed(tensor)).map(|(name, _)| name.as_str())
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        self.0.write(path, FORMAT).map(drop)
    }

    pub fn read(path: &Path) -> Result<Self> {
        Archive::read(path, FORMAT).map(Self)
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Sets `algorithm` to the saved state.
    pub fn restore(self, algorithm: &mut dyn Algorithm) -> Result<Position> {
        let Archive { config, details, tensors } = self.0;
        let Details { mut progress, leased, algorithm: details } =
            serde_json::from_str(&details).context("the checkpoint is damaged")?;
        algorithm.restore_details(details).context("the checkpoint is damaged")?;
        for (name, mut ours) in algorithm.tensors() {
            let saved = tensors.get(&name).filter(|saved| saved.size() == ours.size() && saved.kind() == ours.kind());
            ours.copy_(saved.with_context(|| format!("the checkpoint has no `{name}` of shape {:?}", ours.size()))?);
        }
        if config.algo.name == AlgoName::Ppo {
            // Version 1 has neither. For PPO both follow from the rollouts.
            (progress.rounds, progress.updates) =
                (progress.rollouts, config.limiter().updates_allowed(progress.rollouts));
        }
        let state = |group| tensors.get(&format!("group.{group}")).map(tensor_bytes).unwrap_or_default().into();
        let states: Vec<Bytes> = (0..config.env.groups).map(state).collect();
        ensure!(progress.rollouts == 0 || !states.iter().any(Bytes::is_empty), "the checkpoint lacks a group");
        let mut versions = HashMap::new();
        let leased = leased.into_iter().map(|version| {
            let saved =
                tensors.get(&format!("leased.{version}")).context("the checkpoint lacks the weights of a lease")?;
            Ok(versions.entry(version).or_insert_with(|| Weights::new(version, tensor_bytes(saved).into())).clone())
        });
        Ok(Position { progress, states, leased: leased.collect::<Result<_>>()? })
    }
}
