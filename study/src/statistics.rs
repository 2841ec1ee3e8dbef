//! Means with their errors, and the interquartile mean with its interval (Agarwal et al., 2021).

use cil_core::seed::{Stream, generator};
use rand::seq::IndexedRandom;

const RESAMPLES: usize = 2000;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Of the mean. One value has none.
pub fn standard_error(values: &[f64]) -> Option<f64> {
    let (mean, count) = (mean(values), values.len() as f64);
    (count > 1.0)
        .then(|| (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt())
}

/// The mean without the lowest and the highest quarter, rounded down.
pub fn interquartile_mean(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let quarter = values.len() / 4;
    mean(&values[quarter..values.len() - quarter])
}

/// Its 95% percentile interval, from drawing the seeds of each environment anew. That takes two seeds of each.
pub fn interval(by_environment: &[Vec<f64>]) -> Option<[f64; 2]> {
    if by_environment.iter().any(|seeds| seeds.len() < 2) {
        return None;
    }
    let mut rng = generator(0, Stream::Bootstrap, 0);
    let mut resample = || {
        let slots = by_environment.iter().flat_map(|seeds| std::iter::repeat_n(seeds, seeds.len()));
        interquartile_mean(slots.filter_map(|seeds| seeds.choose(&mut rng).copied()).collect())
    };
    let mut found: Vec<_> = (0..RESAMPLES).map(|_| resample()).collect();
    found.sort_by(f64::total_cmp);
    Some([found[RESAMPLES / 40], found[RESAMPLES - 1 - RESAMPLES / 40]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimates_follow_their_definitions() {
        assert_eq!(interquartile_mean(vec![100.0, 3.0, 1.0, 2.0, 7.0, -50.0, 4.0, 6.0, 5.0]), 4.0);
        assert_eq!(interquartile_mean(vec![1.0, 8.0, 3.0]), 4.0);
        assert_eq!([standard_error(&[1.0, 3.0]), standard_error(&[1.0])], [Some(1.0), None]);
    }

    /// Of the middle two of four draws from (0, 0, 0, 1), both are 1 with a chance of 5.1%, which is over 2.5%.
    #[test]
    fn the_interval_has_the_exact_bootstraps_quantiles_and_keeps_environments_apart() {
        assert_eq!(interval(&[vec![0.0, 0.0, 0.0, 1.0]]), Some([0.0, 1.0]));
        assert_eq!(interval(&[vec![0.0; 4], vec![1.0; 4]]), Some([0.5, 0.5]));
        let [low, high] = interval(&[(0..400).map(|at| f64::from(at) / 399.0).collect()]).unwrap();
        // For uniform values the trimmed mean's variance is 1 / (6 n).
        assert!(((high - low) / (2.0 * 1.96 / 2400f64.sqrt()) - 1.0).abs() < 0.1, "{low} to {high}");
        assert_eq!(interval(&[vec![1.0, 2.0], vec![3.0]]), None);
    }
}
