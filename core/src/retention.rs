//! Retention: the fraction of a policy's gain over a random policy that remains under a change of the environment.

use serde::{Deserialize, Serialize};

use crate::Evaluation;

/// A gain below this many standard errors is indistinguishable from zero, and retention is then undefined.
const MIN_GAIN_IN_STDERRS: f64 = 2.0;

/// A policy's gain over a random policy in the unchanged environment: the denominator of retention.
#[derive(Clone, Copy)]
pub struct Gain {
    random: Evaluation,
    unchanged: Evaluation,
}

/// The mean retention over several changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    #[serde(rename = "retention")]
    pub mean: f64,
    /// First-order standard error of `mean`, with all evaluations treated as independent.
    #[serde(rename = "retention_stderr")]
    pub stderr: f64,
    /// The minimum over the changes.
    #[serde(rename = "worst_retention")]
    pub worst: f64,
}

impl Gain {
    /// Returns `None` unless `unchanged` is significantly better than `random`.
    pub fn new(random: Evaluation, unchanged: Evaluation) -> Option<Self> {
        let gain = Self { random, unchanged };
        (gain.get_value() > MIN_GAIN_IN_STDERRS * random.stderr.hypot(unchanged.stderr)).then_some(gain)
    }

    fn get_value(&self) -> f64 {
        self.unchanged.mean_return - self.random.mean_return
    }

    /// `changed` holds one evaluation per change, and must not be empty.
    pub fn compute_retention(&self, changed: &[Evaluation]) -> Retention {
        let count = changed.len() as f64;
        let ratios = changed.iter().map(|each| (each.mean_return - self.random.mean_return) / self.get_value());
        let mean = ratios.clone().sum::<f64>() / count;
        let variance = changed.iter().map(|each| (each.stderr / count).powi(2)).sum::<f64>()
            + (mean * self.unchanged.stderr).powi(2)
            + ((1.0 - mean) * self.random.stderr).powi(2);
        Retention { mean, stderr: variance.sqrt() / self.get_value(), worst: ratios.fold(f64::INFINITY, f64::min) }
    }
}

impl std::fmt::Display for Retention {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:.3} ± {:.3} (worst {:.3})", self.mean, self.stderr, self.worst)
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::seed::{Stream, generator};

    fn make_evaluation(mean_return: f64, stderr: f64) -> Evaluation {
        Evaluation { episodes: 100, mean_return, stderr, mean_length: 1.0, success_rate: None }
    }

    #[test]
    fn retention_is_measured_from_the_random_return() {
        let gain = Gain::new(make_evaluation(-100.0, 0.0), make_evaluation(100.0, 0.0)).unwrap();
        let retention = gain.compute_retention(&[make_evaluation(100.0, 0.0), make_evaluation(0.0, 0.0)]);
        assert_eq!(retention, Retention { mean: 0.75, stderr: 0.0, worst: 0.5 });
    }

    #[test]
    fn retention_is_undefined_without_a_significant_gain() {
        assert!(Gain::new(make_evaluation(1.0, 0.0), make_evaluation(1.0, 0.0)).is_none());
        assert!(Gain::new(make_evaluation(1.0, 0.3), make_evaluation(1.9, 0.4)).is_none());
        assert!(Gain::new(make_evaluation(1.0, 0.3), make_evaluation(2.1, 0.4)).is_some());
    }

    #[test]
    fn the_standard_error_matches_a_monte_carlo_estimate() {
        let mut rng = generator(0, Stream::Bootstrap, 0);
        let mut sample_retention = |noise_scale: f64| {
            let [random, unchanged, changed @ ..] =
                [(2.0, 0.3), (12.0, 0.2), (9.0, 0.4), (5.0, 0.1)].map(|(mean, stderr)| {
                    let unit_noise = rng.random_range(-1.0..1.0) * 3f64.sqrt();
                    make_evaluation(mean + noise_scale * stderr * unit_noise, stderr)
                });
            Gain::new(random, unchanged).unwrap().compute_retention(&changed)
        };
        let predicted = sample_retention(0.0);
        let variance = (0..10_000).map(|_| (sample_retention(1.0).mean - predicted.mean).powi(2)).sum::<f64>() / 1e4;
        assert!((variance.sqrt() / predicted.stderr - 1.0).abs() < 0.03);
    }
}
