//! What the learner tells the other roles.

use bytes::Bytes;

use crate::Layout;

/// All that the replay knows of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// Of the unrolls that actors insert.
    pub layout: Layout,
    pub groups: usize,
    /// The budget of each shard.
    pub table_bytes: usize,
    /// `None` for a queue.
    pub table: Option<TablePlan>,
}

/// How a table's steps are sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TablePlan {
    pub n_step: usize,
    pub gamma: f64,
    /// `None` samples uniformly.
    pub priority_exponent: Option<f64>,
    /// The maximum number of rollouts that the rate limiter lets actors insert ahead of the learner's commits.
    pub pending_rollouts: usize,
}

impl Plan {
    /// A group always writes to the same shard.
    pub fn shard_of(group: usize, shards: usize) -> usize {
        group % shards
    }
}

/// Names one unroll. Whoever makes it, and however often, the first to reach the learner counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    /// Differs for each start of a learner, which voids older leases.
    pub epoch: u64,
    pub rollout: u64,
    pub group: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Weights {
    /// Rises with each round of updates: for PPO, the rollouts that these weights were trained on.
    pub version: u64,
    /// The network's parameters, as one little-endian `f32` vector.
    pub values: Bytes,
    /// CRC-32 of `values`.
    pub checksum: u32,
}

impl Weights {
    pub fn new(version: u64, values: Bytes) -> Self {
        Self { version, checksum: crc32fast::hash(&values), values }
    }
}

/// One group's work for one rollout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub ticket: Ticket,
    pub weights: Weights,
    /// From the group's previous unroll; empty for its first.
    pub state: Bytes,
}

/// What an actor reports to the learner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ActorEvent {
    /// A thread is free again.
    Finished(Ticket),
    /// This version of the weights has arrived.
    Received(u64),
    /// A group's environments failed with this message, and are restarted.
    EnvRestarted(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Work(Lease),
    /// The run has all its steps.
    Complete,
}
