//! One file for each algorithm: data in, a report out.

mod augmented;
mod impala;
mod on_policy;
mod ppo;
mod sac;

use std::ops::Range;

use anyhow::Result;
use cil_core::{
    Unroll, Weights,
    config::{AlgoName, Config},
};
use cil_nets::Network;
use cil_proto::table::Asker;
use serde_json::{Map, Value};
use tch::{Device, Tensor};

/// Named means over a round of updates.
pub type Report = Vec<(&'static str, f32)>;

/// What the limiter allows next: at most one rollout's worth of updates.
pub struct Round<'a> {
    /// Those that have arrived.
    pub rollouts: u64,
    /// The newest of them, one unroll for each group. Empty while the updates catch up with earlier ones.
    pub unrolls: &'a [Unroll],
    /// Counted from the start of the run.
    pub updates: Range<u64>,
}

pub struct Trained {
    /// Fewer than the round's if it was interrupted, or if the replay holds too little.
    pub updates: u64,
    /// The run is stopping.
    pub is_interrupted: bool,
    pub report: Report,
}

pub trait Algorithm {
    /// The one that actors act with.
    fn network(&self) -> &Network;

    fn train(&mut self, round: Round) -> Result<Trained>;

    /// Replaces the first weights of [`Algorithm::network`], and of whatever follows it.
    fn start_from(&mut self, weights: &Weights) -> Result<()> {
        self.network().parameters().load(weights)
    }

    /// A stack of frames that the last update trained on.
    fn observation(&self) -> Vec<u8>;

    /// Views of all tensors that a checkpoint holds. A resume writes through them.
    fn tensors(&self) -> Vec<(String, Tensor)>;

    /// The rest of the state.
    fn details(&self) -> Result<Map<String, Value>> {
        Ok(Map::new())
    }

    fn restore_details(&mut self, _details: Map<String, Value>) -> Result<()> {
        Ok(())
    }
}

/// `shards` lead to the replay's tables.
pub fn new(config: &Config, device: Device, threads: usize, shards: Vec<Asker>) -> Result<Box<dyn Algorithm>> {
    Ok(match config.algo.name {
        AlgoName::Ppo | AlgoName::Impala => Box::new(on_policy::OnPolicy::new(config, device, threads)?),
        AlgoName::Sac => Box::new(sac::Sac::new(config, device, threads, shards)?),
    })
}
