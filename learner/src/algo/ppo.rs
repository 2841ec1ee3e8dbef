//! Proximal policy optimization (Schulman et al., 2017). With lag its loss is the decoupled one (Hilton et al., 2022).

use cil_core::{
    config::AlgoConfig,
    returns::{Trajectories, gae},
};
use tch::Tensor;

use super::on_policy::{Aim, Estimates, Objective};

/// Keeps one action that has become much likelier from swamping a batch.
const MAX_IMPORTANCE: f32 = 100.0;

pub struct Ppo;

impl Objective for Ppo {
    /// The importance of a sample is positive, so weighing its advantage weighs its clipped loss.
    fn aims(&self, algo: &AlgoConfig, data: &Trajectories, log_ratios: Option<&[f32]>) -> Vec<Aim> {
        let advantages = gae(data, algo.gamma as f32, algo.lambda as f32);
        let count = advantages.len() as f64;
        let mean = advantages.iter().map(|&advantage| f64::from(advantage)).sum::<f64>() / count;
        let variance = advantages.iter().map(|&advantage| (f64::from(advantage) - mean).powi(2)).sum::<f64>() / count;
        let aim = |(at, &advantage): (usize, &f32)| {
            let standard = (f64::from(advantage) - mean) / (variance.sqrt() + algo.advantage_epsilon);
            let importance = log_ratios.map_or(1.0, |log_ratios| log_ratios[at].exp().min(MAX_IMPORTANCE));
            Aim { advantage: importance * standard as f32, value: data.values[at] + advantage }
        };
        advantages.iter().enumerate().map(aim).collect()
    }

    fn losses(
        &self,
        algo: &AlgoConfig,
        now: &Estimates,
        before: &Estimates,
        [advantages, returns]: [&Tensor; 2],
    ) -> Vec<Tensor> {
        let log_ratio = &now.log_probs - &before.log_probs;
        let ratio = log_ratio.exp();
        let clipped = ratio.clamp(1.0 - algo.clip, 1.0 + algo.clip);
        // The dual clip (Ye et al., 2020). For a positive advantage the usual clip is already tighter.
        let capped = if algo.dual_clip > 0.0 { ratio.clamp_max(algo.dual_clip) } else { ratio.shallow_clone() };
        let policy_loss = -(capped * advantages).minimum(&(&clipped * advantages));

        let mut error = (&now.values - returns).square();
        if algo.value_clip > 0.0 {
            let near = &before.values + (&now.values - &before.values).clamp(-algo.value_clip, algo.value_clip);
            error = error.maximum(&(near - returns).square());
        }
        let value_loss = error * 0.5;

        let _no_gradients = tch::no_grad_guard();
        vec![policy_loss, value_loss, &ratio - 1.0 - log_ratio, ratio.ne_tensor(&clipped).to_kind(ratio.kind())]
    }

    fn statistics(&self) -> &'static [&'static str] {
        &["approx_kl", "clip_fraction"]
    }
}

#[cfg(test)]
mod tests {
    use cil_core::End;

    use super::*;

    #[test]
    fn the_loss_follows_its_formula_on_both_sides_of_each_clip() {
        let one = |number: f64| Tensor::from_slice(&[number]);
        // The action's probability, the advantage and the value; then the surrogate and the value's error, for an old
        // probability of 0.5, an old value of 0 and a return of 1.
        for (probability, advantage, value, surrogate, error) in [
            (0.75f64, 2.0, 0.1, 1.2 * 2.0, 0.9f64),
            (0.75, -2.0, 0.9, 1.5 * -2.0, 0.8),
            (0.25, 2.0, -1.0, 0.5 * 2.0, 2.0),
            (0.25, -2.0, 3.0, 0.8 * -2.0, 2.0),
        ] {
            let [now, before] = [(probability, value), (0.5, 0.0)]
                .map(|(probability, value)| Estimates { log_probs: one(probability.ln()), values: one(value) });
            let found = Ppo.losses(&AlgoConfig::default(), &now, &before, [&one(advantage), &one(1.0)]);
            for (at, wanted) in [(0, -surrogate), (1, error.powi(2) / 2.0), (3, 1.0)] {
                assert!((found[at].double_value(&[0]) - wanted).abs() < 1e-12);
            }
        }
    }

    #[test]
    fn the_dual_clip_bounds_only_a_large_ratio_with_a_negative_advantage() {
        let algo = AlgoConfig { dual_clip: 3.0, ..AlgoConfig::default() };
        let zeros = Tensor::from_slice(&[0f64; 3]);
        let [now, before] = [Tensor::from_slice(&[2f64, 50.0, 50.0]).log(), zeros.copy()]
            .map(|log_probs| Estimates { log_probs, values: zeros.copy() });
        let losses = Ppo.losses(&algo, &now, &before, [&Tensor::from_slice(&[-1f64, -1.0, 1.0]), &zeros]);
        assert!(losses[0].allclose(&Tensor::from_slice(&[2.0, 3.0, -1.2]), 1e-12, 1e-12, false));
    }

    #[test]
    fn with_lag_an_advantage_is_weighed_by_its_importance_up_to_the_cap() {
        let (rewards, ends, zeros) = (&[3.0, 1.0], &[End::Terminated; 2], &[0.0; 2]);
        let data = Trajectories { rewards, ends, values: zeros, next_values: zeros, truncated_values: &[] };
        let aims = Ppo.aims(&AlgoConfig::default(), &data, Some(&[0.5f32.ln(), 50.0]));
        assert!((aims[0].advantage - 0.5).abs() < 1e-4 && (aims[1].advantage + 100.0).abs() < 1e-2);
        assert_eq!([aims[0].value, aims[1].value], [3.0, 1.0]);
    }
}
