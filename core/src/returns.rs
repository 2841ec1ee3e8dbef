//! Return estimators, as pure functions on slices.

use serde::{Deserialize, Serialize};

use crate::End;

/// T steps of E environments, each slice time-major `[T, E]` unless noted.
pub struct Trajectories<'a> {
    pub rewards: &'a [f32],
    pub ends: &'a [End],
    /// The value of the observation that each step acted on.
    pub values: &'a [f32],
    /// `[E]`: the values of observation T.
    pub next_values: &'a [f32],
    /// The value of each truncated episode's true last frame, in the order of `ends`.
    pub truncated_values: &'a [f32],
}

/// Generalized advantage estimates, `[T, E]`.
pub fn gae(data: &Trajectories, gamma: f32, lambda: f32) -> Vec<f32> {
    vtrace(data, |_| 1.0, gamma, lambda)
}

/// V-trace (Espeholt et al., 2018) with both clips at 1, `[T, E]`. A result is the step's advantage for the policy
/// gradient, and also the distance from its value to its target. `ratio` is that of a step's action: its probability
/// now over the one that it was drawn with.
pub fn vtrace(data: &Trajectories, ratio: impl Fn(usize) -> f32, gamma: f32, lambda: f32) -> Vec<f32> {
    let envs = data.next_values.len();
    let mut advantages = vec![0.0; data.rewards.len()];
    let mut truncated = data.truncated_values.iter().rev();
    for at in (0..advantages.len()).rev() {
        let future = match data.ends[at] {
            End::Terminated => 0.0,
            End::Truncated => *truncated.next().expect("a value for each truncation"),
            End::Continues if at + envs >= advantages.len() => data.next_values[at % envs],
            End::Continues => data.values[at + envs] + lambda * advantages[at + envs],
        };
        advantages[at] = ratio(at).min(1.0) * (data.rewards[at] + gamma * future - data.values[at]);
    }
    advantages
}

/// The discounted rewards of some consecutive steps, and what the observation after them is worth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NStep {
    pub steps: usize,
    pub reward: f32,
    /// Of the value of the last step's next observation: zero after a termination.
    pub discount: f32,
}

/// Sums up to `n` of one environment's rewards, and stops at the episode's end or where `steps` do.
pub fn n_step(steps: impl IntoIterator<Item = (f32, End)>, n: usize, gamma: f32) -> NStep {
    let mut sum = NStep { steps: 0, reward: 0.0, discount: 1.0 };
    for (reward, end) in steps.into_iter().take(n) {
        let discount = if end == End::Terminated { 0.0 } else { sum.discount * gamma };
        sum = NStep { steps: sum.steps + 1, reward: sum.reward + sum.discount * reward, discount };
        if end != End::Continues {
            break;
        }
    }
    sum
}

/// Divides rewards by the running standard deviation of each environment's discounted return.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RewardScaler {
    returns: Vec<f64>,
    count: f64,
    mean: f64,
    variance: f64,
}

impl RewardScaler {
    const DISCOUNT: f64 = 0.99;

    pub fn new(envs: usize) -> Self {
        Self { returns: vec![0.0; envs], count: 1e-4, mean: 0.0, variance: 1.0 }
    }

    /// Scales `[T, E]` rewards in place, each step by what is known up to and including it.
    pub fn scale(&mut self, rewards: &mut [f32], ends: &[End], clip: f64) {
        let envs = self.returns.len();
        for (rewards, ends) in rewards.chunks_mut(envs).zip(ends.chunks(envs)) {
            for ((sum, &reward), &end) in self.returns.iter_mut().zip(&*rewards).zip(ends) {
                *sum = *sum * Self::DISCOUNT + f64::from(reward);
                self.count += 1.0;
                let gap = *sum - self.mean;
                self.mean += gap / self.count;
                self.variance += (gap * (*sum - self.mean) - self.variance) / self.count;
                if end != End::Continues {
                    *sum = 0.0;
                }
            }
            let deviation = (self.variance + 1e-8).sqrt();
            for reward in rewards {
                *reward = (f64::from(*reward) / deviation).clamp(-clip, clip) as f32;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::seed::{Stream, generator};

    /// The paper's equation 1: a sum of discounted and weighted one-step errors up to the episode's or the unroll's end.
    fn forward_sum(data: &Trajectories, ratios: &[f32], start: usize, gamma: f32, lambda: f32) -> f32 {
        let envs = data.next_values.len();
        let mut sum = 0.0;
        for (distance, at) in (start..data.rewards.len()).step_by(envs).enumerate() {
            let earlier = data.ends[..at].iter().filter(|&&end| end == End::Truncated).count();
            let next = match data.ends[at] {
                End::Terminated => 0.0,
                End::Truncated => data.truncated_values[earlier],
                End::Continues => *data.values.get(at + envs).unwrap_or(&data.next_values[at % envs]),
            };
            let trace: f32 = (start..at).step_by(envs).map(|before| lambda * ratios[before].min(1.0)).product();
            let error = ratios[at].min(1.0) * (data.rewards[at] + gamma * next - data.values[at]);
            sum += gamma.powi(distance as i32) * trace * error;
            if data.ends[at] != End::Continues {
                break;
            }
        }
        sum
    }

    #[test]
    fn gae_and_vtrace_equal_their_definitions_at_every_kind_of_end() {
        for seed in 0..50 {
            let mut rng = generator(seed, Stream::Envs, 0);
            let (steps, envs) = (rng.random_range(1..12), rng.random_range(1..4));
            let kinds = [End::Continues, End::Continues, End::Continues, End::Terminated, End::Truncated];
            let ends: Vec<_> = (0..steps * envs).map(|_| kinds[rng.random_range(0..5)]).collect();
            let truncations = ends.iter().filter(|&&end| end == End::Truncated).count();
            let [rewards, values, next_values, truncated_values] = &[ends.len(), ends.len(), envs, truncations]
                .map(|count| (0..count).map(|_| rng.random_range(-1.0..1.0)).collect::<Vec<f32>>());
            let data = Trajectories { rewards, ends: &ends, values, next_values, truncated_values };
            let ratios: Vec<f32> = (0..ends.len()).map(|_| rng.random_range(0.0..2.0)).collect();
            let found = gae(&data, 0.9, 0.8).into_iter().zip(vtrace(&data, |at| ratios[at], 0.9, 0.8));
            for (at, (on_policy, corrected)) in found.enumerate() {
                assert!((on_policy - forward_sum(&data, &vec![1.0; ends.len()], at, 0.9, 0.8)).abs() < 1e-5);
                assert!((corrected - forward_sum(&data, &ratios, at, 0.9, 0.8)).abs() < 1e-5);
            }
        }
    }

    /// The paper's advantage is the clipped ratio times `r + gamma * (the next target) - V`.
    #[test]
    fn vtrace_gives_the_advantage_of_the_policy_gradient() {
        let (rewards, values, ratios) = (&[1.0, 2.0], &[0.5, 3.0], [0.5, 4.0]);
        let data =
            Trajectories { rewards, ends: &[End::Continues; 2], values, next_values: &[8.0], truncated_values: &[] };
        let second_target = 2.0 + 0.5 * 8.0;
        assert_eq!(
            vtrace(&data, |at| ratios[at], 0.5, 1.0),
            [0.5 * (1.0 + 0.5 * second_target - 0.5), second_target - 3.0]
        );
    }

    #[test]
    fn n_steps_stop_at_an_end_and_only_a_termination_forfeits_the_future() {
        let sum = |end, n| n_step([(1.0, End::Continues), (2.0, end), (4.0, End::Continues)], n, 0.5);
        assert_eq!(sum(End::Continues, 1), NStep { steps: 1, reward: 1.0, discount: 0.5 });
        assert_eq!(sum(End::Continues, 5), NStep { steps: 3, reward: 3.0, discount: 0.125 });
        assert_eq!(sum(End::Truncated, 3), NStep { steps: 2, reward: 2.0, discount: 0.25 });
        assert_eq!(sum(End::Terminated, 3), NStep { steps: 2, reward: 2.0, discount: 0.0 });
    }

    #[test]
    fn one_step_episodes_are_scaled_to_unit_deviation_and_clipped() {
        let mut rewards: Vec<f32> = (0..4000).map(|at| [2.0, 8.0][at % 2]).chain([1e4, 2.0]).collect();
        RewardScaler::new(2).scale(&mut rewards, &[End::Terminated; 4002], 10.0);
        assert!((rewards[3999] - 8.0 / 3.0).abs() < 1e-3);
        assert_eq!(rewards[4000], 10.0);
    }
}
