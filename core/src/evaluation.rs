//! What some whole episodes say of a policy.

use serde::{Deserialize, Serialize};

use crate::Episode;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    pub episodes: usize,
    pub mean_return: f64,
    /// The standard error of `mean_return`; 0 for one episode.
    pub stderr: f64,
    pub mean_length: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_rate: Option<f64>,
}

impl Evaluation {
    pub fn of(episodes: &[Episode], has_success: bool) -> Self {
        let count = episodes.len() as f64;
        let mean = |pick: &dyn Fn(&Episode) -> f64| episodes.iter().map(pick).sum::<f64>() / count;
        let mean_return = mean(&|episode| episode.reward.into());
        let variance = mean(&|episode| (f64::from(episode.reward) - mean_return).powi(2));
        Self {
            episodes: episodes.len(),
            mean_return,
            stderr: (variance / (count - 1.0).max(1.0)).sqrt(),
            mean_length: mean(&|episode| episode.length.into()),
            success_rate: has_success.then(|| mean(&|episode| episode.success.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_follow_their_definitions() {
        let episodes = [(1.0, 1), (2.0, 0), (6.0, 0)].map(|(reward, success)| Episode { reward, length: 4, success });
        let found = Evaluation::of(&episodes, true);
        assert_eq!((found.mean_return, found.mean_length, found.success_rate), (3.0, 4.0, Some(1.0 / 3.0)));
        assert!((found.stderr - (7.0f64 / 3.0).sqrt()).abs() < 1e-12);
    }
}
