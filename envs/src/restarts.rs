//! Limits how often a failing environment is restarted.

use crate::EnvError;

const INITIAL_RESTARTS: f64 = 10.0;
const MAX_RESTARTS: f64 = 30.0;
const MIN_RESTARTS_PER_SUCCESS: f64 = 0.5;
const STEPS_PER_RESTART: f64 = 250.0;

/// A token bucket: each restart takes a token, and completed work returns tokens in proportion to its steps.
pub struct RestartBudget {
    tokens: f64,
}

impl Default for RestartBudget {
    fn default() -> Self {
        Self { tokens: INITIAL_RESTARTS }
    }
}

impl RestartBudget {
    /// Records a completed unroll or episode of `step_count` steps.
    pub fn record_success(&mut self, step_count: usize) {
        let earned = (step_count as f64 / STEPS_PER_RESTART).max(MIN_RESTARTS_PER_SUCCESS);
        self.tokens = (self.tokens + earned).min(MAX_RESTARTS);
    }

    /// Whether the environment may be restarted after `error`. Only a failure of a running environment qualifies.
    pub fn try_restart(&mut self, error: &(dyn std::error::Error + 'static)) -> bool {
        let cost = match error.downcast_ref() {
            Some(EnvError::Failed { .. }) => 1.0,
            // Each hang lasts `env.timeout_seconds`, so fewer are allowed.
            Some(EnvError::TimedOut { .. }) => INITIAL_RESTARTS,
            _ => return false,
        };
        self.tokens -= cost;
        self.tokens >= 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `successes` holds the step count of each success between two failures.
    fn count_restarts(successes: &[usize], error: &EnvError) -> usize {
        let mut budget = RestartBudget::default();
        let restart = |_: &usize| {
            successes.iter().for_each(|&step_count| budget.record_success(step_count));
            budget.try_restart(error)
        };
        (0..1000).take_while(restart).count()
    }

    #[test]
    fn rare_failures_are_restarted_without_limit_and_frequent_ones_are_not() {
        let failed = EnvError::Failed { env: String::new(), cause: String::new() };
        assert_eq!([&[][..], &[8], &[8, 8], &[250]].map(|steps| count_restarts(steps, &failed)), [10, 20, 1000, 1000]);
        assert_eq!(count_restarts(&[], &EnvError::TimedOut { env: String::new(), cause: String::new() }), 1);
        assert_eq!(count_restarts(&[1000], &EnvError::Unsuitable { env: String::new(), cause: String::new() }), 0);
    }
}
