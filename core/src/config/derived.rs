//! What follows from a config.

use super::{
    AlgoConfig, AlgoName, AugmentConfig, AugmentLoss, Combine, Config, EnvConfig, LearnerConfig, Recoloring,
    ReplayConfig, Sampler,
};
use crate::{
    ActionSpace, Actions, BasisSpec, EnvName, EnvSpec, FrameShape, Layout, Limiter, PROCGEN_SPEC, Plan, TablePlan,
};

impl EnvConfig {
    /// `None` until a hosted environment has been asked.
    pub fn known_spec(&self) -> Option<EnvSpec> {
        let square = FrameShape { height: self.pixels, width: self.pixels };
        Some(match self.name {
            EnvName::LavaRiver | EnvName::LavaHarvest => EnvSpec { frame: square, actions: Actions::Discrete(4) },
            EnvName::Reach => EnvSpec { frame: square, actions: Actions::Continuous(2) },
            EnvName::ColorCue => EnvSpec { frame: square, actions: Actions::Discrete(2) },
            EnvName::Procgen(_) => PROCGEN_SPEC,
            EnvName::Dmc { .. } | EnvName::Gym(_) => {
                EnvSpec { frame: self.frame?, actions: self.actions.as_ref().map(ActionSpace::actions)? }
            }
        })
    }

    /// What the environment shows and accepts.
    ///
    /// # Panics
    /// If a hosted environment has not been asked. Configs in files and from a learner have been.
    pub fn spec(&self) -> EnvSpec {
        self.known_spec().expect("a resolved config")
    }

    /// Of each value of a hosted environment's continuous actions. The others take -1..1.
    pub fn action_bounds(&self) -> Option<&[[f64; 2]]> {
        match &self.actions {
            Some(ActionSpace::Box(bounds)) if self.name.is_hosted() => Some(bounds),
            _ => None,
        }
    }

    /// The same environment in its own colors.
    pub fn without_recoloring(&self) -> Self {
        let Self { hue, brightness, saturation, white_balance, contrast, gamma, channel_order, .. } = Self::default();
        Self { hue, brightness, saturation, white_balance, contrast, gamma, channel_order, ..self.clone() }
    }

    /// Whether an episode can end in success, so that a success rate means something.
    pub fn has_success(&self) -> bool {
        self.name.is_built_in()
    }
}

impl AlgoConfig {
    /// PPO and IMPALA: the epochs over a rollout, and the minibatches in each.
    pub fn passes(&self) -> (usize, usize) {
        if self.name == AlgoName::Impala { (1, 1) } else { (self.epochs, self.minibatches) }
    }

    /// PPO and IMPALA: how many rollouts the weights that play are behind those that train.
    pub fn rollout_lag(&self) -> usize {
        if self.name == AlgoName::Impala { 1 } else { self.lag }
    }
}

impl AugmentConfig {
    pub fn is_on(&self) -> bool {
        self.crop > 0 || !self.color.is_empty()
    }

    pub fn clean_share(&self) -> f64 {
        self.clean.unwrap_or(if self.loss == AugmentLoss::RandFm { 0.1 } else { 0.0 })
    }

    pub fn loss_weight(&self) -> f64 {
        self.weight.unwrap_or(if self.loss == AugmentLoss::RandFm { 0.002 } else { 0.1 })
    }

    pub(super) fn can_average(&self) -> bool {
        self.loss == AugmentLoss::RandFm && self.color == [Recoloring::Conv] && self.patch == 0
    }

    /// The convolutions that the trained policy is the mean over.
    pub fn averaged_draws(&self) -> usize {
        if self.can_average() { self.draws } else { 0 }
    }
}

impl Config {
    /// The images that the encoder sees of one observation.
    pub fn views(&self) -> usize {
        if self.cil.combine == Combine::Batch { self.cil.channels.get_counts().iter().sum::<usize>().max(1) } else { 1 }
    }

    /// Whether the fast paths have passed `make gpu-check` on a real card for this kind of run, and so are its default.
    pub fn is_proven_on_gpu(&self) -> bool {
        let is_discrete = matches!(self.env.spec().actions, Actions::Discrete(_));
        self.algo.name == AlgoName::Ppo && is_discrete && !self.augment.is_on()
    }

    pub fn uses_graphs(&self) -> bool {
        self.gpu.graphs.unwrap_or_else(|| self.is_proven_on_gpu())
    }

    /// `None` unless the run uses the paper's layer.
    pub fn basis_spec(&self) -> Option<BasisSpec> {
        self.cil.channels.has_bases().then(|| BasisSpec {
            frame: self.env.spec().frame,
            stack: self.env.stack,
            patch: self.cil.patch,
            neighborhood: self.cil.neighborhood,
            fold: self.cil.fold,
            basis: self.cil.basis,
        })
    }

    /// Of an unroll as an actor makes it.
    pub fn layout(&self) -> Layout {
        Layout {
            steps: self.algo.unroll,
            envs: self.env.count / self.env.groups,
            stack: self.env.stack,
            env: self.env.spec(),
            basis_values: self.basis_spec().map_or(0, |spec| spec.values()),
            packed: false,
        }
    }

    pub fn plan(&self) -> Plan {
        let table = (self.algo.name == AlgoName::Sac).then(|| TablePlan {
            n_step: self.algo.n_step,
            gamma: self.algo.gamma,
            priority_exponent: (self.replay.sampler == Sampler::Prioritized).then_some(self.replay.priority_exponent),
            pending_rollouts: self.limiter().count_pending_rollouts(),
        });
        let layout = Layout { packed: table.is_some(), ..self.layout() };
        Plan { layout, groups: self.env.groups, table_bytes: self.replay.bytes, table }
    }

    /// The samples that one rollout earns.
    pub(super) fn rollout_samples(&self) -> f64 {
        self.rollout_steps() as f64
            * match self.algo.name {
                AlgoName::Ppo | AlgoName::Impala => self.algo.passes().0 as f64,
                AlgoName::Sac => self.replay.samples_per_insert,
            }
    }

    /// The samples in one update.
    pub fn batch(&self) -> usize {
        match self.algo.name {
            AlgoName::Ppo | AlgoName::Impala => self.rollout_steps() / self.algo.passes().1,
            AlgoName::Sac => self.algo.batch,
        }
    }

    pub fn limiter(&self) -> Limiter {
        let (earned, batch) = (self.rollout_samples(), self.batch());
        let warmup = self.replay.warmup.div_ceil(self.rollout_steps() as u64);
        match (self.algo.name, self.replay.window) {
            // The window holds whole rollouts, so the lag is always the same.
            (AlgoName::Ppo | AlgoName::Impala, _) => {
                Limiter::new(earned, batch, (1 + self.algo.rollout_lag()) as f64 * earned, 0)
            }
            (AlgoName::Sac, 0) => Limiter::new(earned, batch, 2.0 * earned + batch as f64, warmup),
            (AlgoName::Sac, window) => Limiter::new(earned, batch, window as f64, warmup),
        }
    }

    /// The steps after which an episode is truncated in that rollout of training, or 0 for no limit.
    pub fn time_limit_in(&self, rollout: u64) -> usize {
        let EnvConfig { time_limit, first_time_limit, time_limit_doubling, .. } = self.env;
        if first_time_limit == 0 || !self.env.name.is_hosted() {
            return time_limit;
        }
        let doublings = rollout as f64 * self.rollout_steps() as f64 / time_limit_doubling as f64;
        let grown = (first_time_limit as f64 * doublings.exp2()) as usize;
        if time_limit == 0 { grown } else { grown.min(time_limit) }
    }

    /// The largest random shift, in pixels.
    pub fn shift_pixels(&self) -> usize {
        let frame = self.env.spec().frame;
        (self.algo.shift * frame.height.min(frame.width) as f64 + 1e-9) as usize
    }

    /// The config without the keys that say how long or by what means it runs. A resume may change those.
    pub fn experiment(&self) -> Self {
        let usual = Self::default();
        let ReplayConfig { bytes, cache_bytes, window, .. } = usual.replay;
        Self {
            steps: usual.steps,
            // Training never sees `first_action` or `integer_actions`.
            env: EnvConfig {
                timeout_seconds: usual.env.timeout_seconds,
                first_action: 0,
                integer_actions: false,
                ..self.env.clone()
            },
            learner: LearnerConfig { micro_batch: self.learner.micro_batch, ..usual.learner },
            gpu: usual.gpu,
            replay: ReplayConfig { bytes, cache_bytes, window, ..self.replay },
            ..self.clone()
        }
    }

    /// Agent steps in one rollout.
    pub fn rollout_steps(&self) -> usize {
        self.env.count * self.algo.unroll
    }

    /// Rollouts in the whole run.
    pub fn rollouts(&self) -> u64 {
        self.steps.div_ceil(self.rollout_steps() as u64)
    }

    /// `steps`, rounded up to a whole rollout.
    pub fn total_steps(&self) -> u64 {
        self.rollouts() * self.rollout_steps() as u64
    }

    /// The share of the step size that is left after that many updates.
    pub fn annealing(&self, updates: u64) -> f64 {
        if self.algo.anneal { 1.0 - updates as f64 / self.updates() as f64 } else { 1.0 }
    }

    /// Updates in the whole run.
    pub fn updates(&self) -> u64 {
        self.limiter().updates_allowed(self.rollouts())
    }
}
