//! How far a run has come, as its checkpoint, logs and metrics tell it.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    time::SystemTime,
};

use cil_core::{Episode, Retention, Unroll, values};

use serde::{Deserialize, Serialize};

use crate::algo::Report;

/// Means are over the latest whole rollouts that together finished this many episodes.
const RECENT_EPISODES: u64 = 100;
/// SAC learns from few steps, so it is content with this many episodes once they span this many steps.
const FEW_EPISODES: (u64, u64) = (10, 2500);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Totals {
    episodes: u64,
    #[serde(deserialize_with = "deserialize_reward")]
    reward: f64,
    length: u64,
    successes: u64,
}

/// Release 0.1.0 wrote an infinite sum of returns as null. It affects only the logged mean of the next few rollouts.
fn deserialize_reward<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(0.0))
}

fn generate_run_id() -> u64 {
    RandomState::new().hash_one(()).max(1)
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Tells this run's steps in a replay from those of any other.
    #[serde(default)]
    pub run: u64,
    /// The earlier `run` of a copied directory, or 0.
    #[serde(default)]
    pub parent_run: u64,
    /// The inode of the lock file in the directory that owns the replay tables of `run`.
    #[serde(default)]
    owner_inode: Option<u64>,
    /// Rises with each start of a learner, which voids older leases.
    #[serde(default)]
    pub epoch: u64,
    pub rollouts: u64,
    pub steps: u64,
    #[serde(default)]
    pub updates: u64,
    /// Updates that the rate limiter has allowed, and that wait until the replay has refilled.
    #[serde(default)]
    pub(crate) deferred_updates: u64,
    /// Rounds of updates, each of which makes a version of the weights.
    #[serde(default)]
    pub rounds: u64,
    /// Wall time from the first lease on, over all starts of the learner.
    pub seconds: f64,
    /// The checksum of the weights that the run was started from, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<u32>,
    recent: VecDeque<Totals>,
}

/// `summary.json`.
#[derive(Serialize)]
pub struct Summary {
    pub steps: u64,
    pub seconds: f64,
    pub steps_per_second: f64,
    pub mean_return: Option<f64>,
    pub weights_sha256: String,
    /// Of the final policy. It is absent if it is undefined or was not measured.
    #[serde(flatten)]
    pub retention: Option<Retention>,
    #[serde(skip)]
    pub has_color_test: bool,
}

impl Progress {
    /// For a new start of the learner.
    pub(crate) fn restarted(self) -> Self {
        let run = if self.run == 0 { generate_run_id() } else { self.run };
        // The clock keeps the epochs of runs that share a replay apart, but may differ from machine to machine.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self { run, epoch: now.max(self.epoch + 1), ..self }
    }

    /// Gives a copy of a run directory its own ID before it uses a table that the original may use too.
    pub(crate) fn claim_tables(&mut self, inode: u64, shares_tables: bool) {
        // A checkpoint of release 0.1.0 has no owner, so it may be a copy. No file has inode 0.
        let owner_inode = *self.owner_inode.get_or_insert(if self.rollouts == 0 { inode } else { 0 });
        if owner_inode != inode && shares_tables {
            tracing::info!("this directory may be a copy, so it gets its own copy of the run's replay tables");
            self.parent_run = std::mem::replace(&mut self.run, generate_run_id());
            self.owner_inode = Some(inode);
        }
    }

    /// The position in the rate limiter's schedule.
    pub(crate) fn count_scheduled_updates(&self) -> u64 {
        self.updates.saturating_add(self.deferred_updates)
    }

    pub(crate) fn add_rollout(&mut self, unrolls: &[Unroll]) {
        self.rollouts += 1;
        self.steps += unrolls.iter().map(|unroll| unroll.layout().transitions() as u64).sum::<u64>();
        let mut totals = Totals::default();
        for episode in unrolls.iter().flat_map(|unroll| values::<Episode>(&unroll.columns().episodes)) {
            totals.episodes += 1;
            totals.reward += f64::from(episode.reward);
            totals.length += u64::from(episode.length);
            totals.successes += u64::from(episode.success);
        }
        self.recent.extend((totals.episodes > 0).then_some(totals));
        let enough_without_oldest = |recent: &VecDeque<Totals>| {
            let sum = |pick: fn(&Totals) -> u64| recent.iter().skip(1).map(pick).sum::<u64>();
            let (episodes, steps) = (sum(|totals| totals.episodes), sum(|totals| totals.length));
            let off_policy = unrolls[0].layout().packed;
            episodes >= RECENT_EPISODES || off_policy && episodes >= FEW_EPISODES.0 && steps >= FEW_EPISODES.1
        };
        while enough_without_oldest(&self.recent) {
            self.recent.pop_front();
        }
    }

    fn mean(&self, pick: impl Fn(&Totals) -> f64) -> Option<f64> {
        let episodes: u64 = self.recent.iter().map(|totals| totals.episodes).sum();
        (episodes > 0).then(|| self.recent.iter().map(pick).sum::<f64>() / episodes as f64)
    }

    /// `None` until an episode has ended.
    pub fn mean_return(&self) -> Option<f64> {
        self.mean(|totals| totals.reward)
    }

    pub(crate) fn mean_length(&self) -> Option<f64> {
        self.mean(|totals| totals.length as f64)
    }

    pub(crate) fn success_rate(&self) -> Option<f64> {
        self.mean(|totals| totals.successes as f64)
    }

    pub fn steps_per_second(&self) -> f64 {
        self.steps as f64 / self.seconds
    }

    /// A line of `metrics.jsonl`.
    pub(crate) fn line(&self, has_success: bool, report: &Report) -> serde_json::Value {
        let mut line = serde_json::json!({
            "step": self.steps,
            "seconds": self.seconds,
            "updates": self.updates,
            "mean_return": self.mean_return(),
            "mean_length": self.mean_length(),
        });
        if has_success {
            line["success_rate"] = self.success_rate().into();
        }
        report.iter().for_each(|&(name, value)| line[name] = value.into());
        line
    }

    pub(crate) fn summary(&self, weights_sha256: String) -> Summary {
        let (steps_per_second, mean_return) = (self.steps_per_second(), self.mean_return());
        Summary {
            steps: self.steps,
            seconds: self.seconds,
            steps_per_second,
            mean_return,
            weights_sha256,
            retention: None,
            has_color_test: false,
        }
    }
}
