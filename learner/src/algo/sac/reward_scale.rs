//! `algo.normalize_reward_scale`: makes SAC independent of the unit of the rewards.

use cil_core::{Unroll, values};
use serde::{Deserialize, Serialize};

/// The root mean square of the non-zero rewards so far. Zeros are left out, so that sparse rewards are not inflated.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RewardScale {
    sum_of_squares: f64,
    count: u64,
}

impl RewardScale {
    pub fn add_rollout(&mut self, unrolls: &[Unroll]) {
        let rewards = unrolls.iter().flat_map(|unroll| values::<f32>(&unroll.columns().rewards));
        for reward in rewards.filter(|&reward| reward != 0.0) {
            self.sum_of_squares += f64::from(reward).powi(2);
            self.count += 1;
        }
    }

    /// The factor on rewards: 1 until there is a non-zero one.
    pub fn compute_factor(&self) -> f64 {
        if self.count == 0 { 1.0 } else { (self.count as f64 / self.sum_of_squares).sqrt().min(f32::MAX.into()) }
    }
}
