//! The rules that span several keys.

use super::{
    AlgoName, AugmentLoss, Combine, Config, ConfigError, Encoder, EnvConfig, Recoloring, Sampler, setting::Setting,
};
use crate::{Actions, EnvName, MAX_UNROLL_BYTES, Variant};

/// The learner holds a whole rollout twice: as it arrived, and on its device. With lag the next arrives meanwhile.
const MAX_ROLLOUT_BYTES: usize = 16 << 30;
const MAX_BATCH_BYTES: usize = 4 << 30;
/// An upper bound on what a replay table spends on a pending unroll, beside its columns.
const PENDING_UNROLL_OVERHEAD: usize = 2048;

const ON_POLICY_KEYS: &str =
    "net.value_gain algo.lambda algo.value_weight algo.entropy algo.normalize_rewards algo.reward_clip";
const PPO_KEYS: &str =
    "algo.epochs algo.minibatches algo.lag algo.clip algo.dual_clip algo.value_clip algo.advantage_epsilon";
const SAC_KEYS: &str = "net.projection algo.batch algo.n_step algo.shift algo.temperature algo.temperature_rate \
    algo.actor_every algo.tau algo.encoder_tau algo.projection_follows_encoder algo.normalize_reward_scale \
    replay.cache_bytes replay.samples_per_insert replay.window \
    replay.warmup replay.sampler replay.priority_exponent replay.importance_exponent";

/// Whether a rule holds, and the problem if it does not.
type Rules = Vec<(bool, String)>;

impl Config {
    /// The part of the config that makes `key` meaningless, if one does.
    pub(super) fn ignorer(&self, key: &str) -> Option<String> {
        let (env, algo, augment) = (&self.env.name, self.algo.name, &self.augment);
        let word = |key: &str, value: toml::Value| format!("{key} = {value}");
        let keys = [
            ("env.size env.crossings env.art", env.is_lava(), env.to_string()),
            ("env.pixels", env.is_built_in(), env.to_string()),
            ("env.time_limit", !matches!(env, EnvName::Procgen(_) | EnvName::ColorCue), env.to_string()),
            ("env.levels env.start_level env.difficulty", matches!(env, EnvName::Procgen(_)), env.to_string()),
            ("env.frame env.actions env.repeat env.timeout_seconds", env.is_hosted(), env.to_string()),
            ("env.kwargs env.first_time_limit env.time_limit_doubling", env.is_hosted(), env.to_string()),
            (
                "env.image env.image_range env.first_action env.integer_actions",
                matches!(env, EnvName::Gym(_)),
                env.to_string(),
            ),
            ("env.variant env.videos", matches!(env, EnvName::Dmc { .. }), env.to_string()),
            ("env.time_limit_doubling", self.env.first_time_limit > 0, "env.first_time_limit = 0".into()),
            (
                "env.videos",
                matches!(self.env.variant, Variant::VideoEasy | Variant::VideoHard),
                word("env.variant", self.env.variant.write()),
            ),
            ("algo.reward_clip", self.algo.normalize_rewards, "algo.normalize_rewards = false".into()),
            (
                "net.strides net.filters",
                self.net.encoder == Encoder::Convs,
                word("net.encoder", self.net.encoder.write()),
            ),
            (ON_POLICY_KEYS, algo != AlgoName::Sac, word("algo.name", algo.write())),
            ("augment.crop", algo != AlgoName::Sac, word("algo.name", algo.write())),
            ("augment.clean", !augment.color.is_empty(), word("augment.color", augment.color.write())),
            (
                "augment.patch",
                augment.color.iter().any(|recoloring| recoloring.is_patchwise()),
                word("augment.color", augment.color.write()),
            ),
            (
                "augment.jitter augment.hue",
                augment.color.contains(&Recoloring::Jitter),
                word("augment.color", augment.color.write()),
            ),
            (
                "augment.weight",
                matches!(augment.loss, AugmentLoss::Drac | AugmentLoss::RandFm),
                word("augment.loss", augment.loss.write()),
            ),
            ("augment.draws", augment.can_average(), "anything but Rand-FM with \"conv\" on whole frames".into()),
            (PPO_KEYS, algo == AlgoName::Ppo, word("algo.name", algo.write())),
            (SAC_KEYS, algo == AlgoName::Sac, word("algo.name", algo.write())),
            (
                "replay.priority_exponent replay.importance_exponent",
                self.replay.sampler == Sampler::Prioritized,
                word("replay.sampler", self.replay.sampler.write()),
            ),
        ];
        let mut idle = keys.into_iter().filter(|(_, apply, _)| !apply);
        idle.find(|(keys, ..)| keys.split_whitespace().any(|known| known == key)).map(|(.., ignorer)| ignorer)
    }

    pub(super) fn conflicts(&self) -> Vec<String> {
        let broken = |rules: Rules| rules.into_iter().filter(|(holds, _)| !holds).map(|(_, problem)| problem);
        let mut problems: Vec<_> =
            broken([self.env.rules(), self.model_rules(), self.schedule_rules()].concat()).collect();
        if problems.is_empty() && self.env.known_spec().is_some() {
            problems.extend(broken(self.size_rules()).take(1));
        }
        for condition in self.learner.held_out.iter().flatten().filter(|_| problems.is_empty()).collect::<Vec<_>>() {
            problems
                .extend(self.under(condition).err().into_iter().flat_map(|error| error.within("learner.held_out").0));
        }
        problems
    }

    fn model_rules(&self) -> Rules {
        let (loss, is_on) = (self.augment.loss, self.augment.is_on());
        let is_sac = self.algo.name == AlgoName::Sac;
        vec![
            (
                self.cil.combine == Combine::Concat || self.cil.mix == 0,
                "cil.combine = \"batch\" keeps the channels apart, so it needs cil.mix = 0".into(),
            ),
            (
                loss == AugmentLoss::Plain || is_on,
                format!("augment.loss = {} needs augment.crop or augment.color", loss.write()),
            ),
            (!is_sac || self.augment.crop == 0, "SAC has algo.shift in place of augment.crop".into()),
            (
                loss == AugmentLoss::Plain || is_sac == (loss == AugmentLoss::Svea),
                format!("augment.loss = {} does not apply to algo.name = {}", loss.write(), self.algo.name.write()),
            ),
        ]
    }

    fn schedule_rules(&self) -> Rules {
        let (steps, minibatches) = (self.rollout_steps(), self.algo.passes().1);
        if self.algo.name != AlgoName::Sac {
            let problem =
                format!("algo.minibatches = {minibatches} must divide a rollout (env.count x algo.unroll = {steps})");
            return vec![(steps.is_multiple_of(minibatches), problem)];
        }
        let discrete = self.env.known_spec().map(|spec| spec.actions).filter(|a| matches!(a, Actions::Discrete(_)));
        vec![
            (
                discrete.is_none(),
                format!("SAC needs continuous actions, and those of {} are discrete: train it with PPO", self.env.name),
            ),
            (
                !self.limiter().can_deadlock(),
                format!(
                    "replay.window = {} could deadlock: it must be 0 or at least {}, which is a rollout's {steps} \
                     steps x replay.samples_per_insert + algo.batch",
                    self.replay.window,
                    self.rollout_samples().ceil() + self.algo.batch as f64
                ),
            ),
        ]
    }

    /// From the most to the least basic.
    fn size_rules(&self) -> Rules {
        let (layout, steps, budget) = (self.layout(), self.rollout_steps(), self.replay.bytes);
        let unroll = layout.max_bytes(self.most_truncations());
        let rollout = unroll.saturating_mul(self.env.groups);
        let mut rules = vec![
            (
                rollout <= MAX_ROLLOUT_BYTES,
                format!(
                    "a rollout would take {} GiB, over the limit of 16: lower env.count or algo.unroll",
                    rollout >> 30
                ),
            ),
            (
                unroll <= MAX_UNROLL_BYTES,
                format!("a group's unroll would take {} MiB, over the limit of 1024: raise env.groups", unroll >> 20),
            ),
            (unroll <= budget, format!("replay.bytes = {budget} cannot hold one group's unroll of {unroll} bytes")),
        ];
        if self.algo.name != AlgoName::Sac {
            let problem = format!("algo.epochs x a rollout's {steps} steps must be at most 2^28");
            rules.push((steps * self.algo.passes().0 <= 1 << 28, problem));
            return rules;
        }
        // These are in the table before the learner has sampled any.
        let ahead = (self.limiter().rollouts_allowed(0) as usize + 1).saturating_mul(steps);
        let needed = ahead.saturating_mul(layout.image_bytes());
        let batch = 2 * self.algo.batch * layout.stack * layout.image_bytes();
        rules.extend([
            (
                needed <= budget,
                format!(
                    "replay.bytes = {budget} cannot hold the {ahead} steps that replay.warmup and replay.window let \
                     in before the first update: they take up to {needed} bytes"
                ),
            ),
            (
                batch <= MAX_BATCH_BYTES,
                format!("a batch would take {} GiB, over the limit of 4: lower algo.batch", batch >> 30),
            ),
        ]);
        rules
    }

    /// Rejects a SAC run whose uncommitted unrolls might not fit `replay.bytes`, because its outcome would depend on
    /// how far the actors get ahead. It applies only to training, so that any stored config still opens.
    pub fn validate_replay_budget(&self) -> Result<(), ConfigError> {
        let Some(table) = self.plan().table else { return Ok(()) };
        let layout = self.layout();
        let unroll_bytes = layout.max_bytes(self.most_truncations()) + PENDING_UNROLL_OVERHEAD;
        // Half of the budget remains for committed steps, which the warm-up does not have yet.
        let rollout_count = (2 * table.pending_rollouts).max(self.limiter().rollouts_allowed(0) as usize);
        let required = rollout_count.saturating_mul(self.env.groups * unroll_bytes);
        if required <= self.replay.bytes {
            return Ok(());
        }
        Err(ConfigError::new(format!(
            "replay.bytes = {} is too small for the rollouts that replay.warmup and replay.window let the actors \
             insert ahead of the learner: raise it to {required}, or lower those",
            self.replay.bytes
        )))
    }

    /// In one environment's unroll. A hosted environment's own limit is not known.
    fn most_truncations(&self) -> usize {
        match (&self.env.name, self.time_limit_in(0)) {
            (EnvName::Procgen(_), _) => 0,
            (_, 0) => 1,
            (_, limit) => self.algo.unroll.div_ceil(limit),
        }
    }
}

impl EnvConfig {
    fn rules(&self) -> Rules {
        let &Self { count, groups, size, crossings, time_limit, .. } = self;
        vec![
            (count.is_multiple_of(groups), format!("env.count = {count} must be a multiple of env.groups = {groups}")),
            (size % 2 == 1, format!("env.size = {size} must be odd")),
            (crossings <= size - 3, format!("env.crossings = {crossings} must be at most env.size - 3 = {}", size - 3)),
            (
                time_limit > 0 || !self.name.is_built_in(),
                format!("env.time_limit must be at least 1 for {}", self.name),
            ),
        ]
    }
}
