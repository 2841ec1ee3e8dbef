//! The two-sided limit on samples per insert.
//!
//! It keeps `ratio x inserts - samples` from 0 to `window`. The learner applies it to leases on one side and to updates
//! on the other, so nothing blocks inside a table, and the schedule depends on neither timing nor the actor count.

/// Samples are counted in millionths, so that a fractional ratio is exact.
const UNIT: f64 = 1e6;

#[derive(Clone, Copy, Debug)]
pub struct Limiter {
    per_rollout: u128,
    per_update: u128,
    window: u128,
    warmup_rollouts: u64,
}

impl Limiter {
    /// All but `warmup_rollouts` are in samples: those that a rollout earns, that an update takes, and that may be owed.
    pub fn new(per_rollout: f64, batch: usize, window: f64, warmup_rollouts: u64) -> Self {
        let [per_rollout, per_update, window] = [per_rollout, batch as f64, window].map(|n| (n * UNIT).round() as u128);
        Self { per_rollout, per_update, window, warmup_rollouts }
    }

    /// Whether a rollout and a batch could both be refused at once.
    pub(crate) fn can_deadlock(&self) -> bool {
        self.window < self.per_rollout + self.per_update
    }

    /// The updates in all that may be made once `rollouts` have arrived.
    pub fn updates_allowed(&self, rollouts: u64) -> u64 {
        if rollouts < self.warmup_rollouts {
            0
        } else {
            (u128::from(rollouts) * self.per_rollout / self.per_update) as u64
        }
    }

    /// The rollouts in all that may be leased once `updates` have been made.
    pub fn rollouts_allowed(&self, updates: u64) -> u64 {
        (((u128::from(updates) * self.per_update + self.window) / self.per_rollout) as u64).max(self.warmup_rollouts)
    }

    /// The maximum number of rollouts that are leased but not yet taken in, after the warm-up.
    pub fn count_pending_rollouts(&self) -> usize {
        (self.window / self.per_rollout) as usize
    }

    /// The updates that one rollout earns, rounded up.
    pub fn updates_per_rollout(&self) -> u64 {
        self.per_rollout.div_ceil(self.per_update) as u64
    }

    pub fn is_warming_up(&self, rollout: u64) -> bool {
        rollout < self.warmup_rollouts
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Lets both sides go as far as they may, in turn. Returns the rollouts at which neither can move, if they do.
    fn stuck_at(limiter: Limiter, mut check: impl FnMut(u64, u64)) -> Option<u64> {
        let (mut rollouts, mut updates) = (0, 0);
        while rollouts < 500 {
            if limiter.rollouts_allowed(updates) == rollouts {
                return Some(rollouts);
            }
            rollouts = limiter.rollouts_allowed(updates);
            check(rollouts, updates);
            updates = limiter.updates_allowed(rollouts);
            check(rollouts, updates);
        }
        None
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn an_accepted_window_never_sticks_and_is_never_left(
            quarters in 1..4000u32, batch in 1..300usize, slack in 0..500u32, warmup in 0..20u64,
        ) {
            let earned = f64::from(quarters) / 4.0;
            let window = earned + batch as f64 + f64::from(slack);
            let limiter = Limiter::new(earned, batch, window, warmup);
            prop_assert!(!limiter.can_deadlock());
            let stuck = stuck_at(limiter, |rollouts, updates| {
                let owed = rollouts as f64 * earned - (updates * batch as u64) as f64;
                assert!(owed >= 0.0 && (owed <= window || rollouts == warmup));
            });
            prop_assert_eq!(stuck, None);
        }
    }

    #[test]
    fn a_narrower_window_can_stick() {
        let limiter = Limiter::new(10.0, 7, 15.0, 0);
        assert!(limiter.can_deadlock());
        assert_eq!(stuck_at(limiter, |_, _| ()), Some(2));
    }
}
