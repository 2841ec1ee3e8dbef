//! The learner role: it owns the run, hands out leases, trains, pushes weights and writes the run folder.

pub mod algo;
pub mod batches;
pub mod checkpoint;
pub mod dispatch;
mod folder;
mod journal;
mod meters;
mod optimizer;
pub mod page;
mod progress;
pub mod remote;
mod rollout;
mod shards;
pub mod snapshots;
mod trainer;

pub use folder::{CONFIG_FILE, METRICS_FILE, read_stored_config};
pub use progress::{Progress, Summary};
pub use trainer::{Outcome, Setup, Trainer};
