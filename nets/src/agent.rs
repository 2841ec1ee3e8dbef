//! From raw frames to actions, on the CPU: what evaluation, serving and Python all act through.

use anyhow::Result;
use cil_basis::BasisKernel;
use cil_core::{config::Config, scale_action, seed::Generator};
use tch::Device;

use crate::{Decision, Head, Policy, Snapshot, augment::Ensemble};

/// A pass's frames hold about this many pixels: enough to fill a core, and few enough to stay in its cache.
const PASS_PIXELS: usize = 8192;

pub struct Agent {
    policy: Policy,
    kernel: Option<BasisKernel>,
    bases: Vec<i16>,
    config: Config,
}

impl Agent {
    pub fn new(Snapshot { config, weights, .. }: &Snapshot) -> Result<Self> {
        let rows = Self::rows_per_pass(config);
        let mut policy = Policy::new(config, rows, Device::Cpu)?;
        policy.load(weights)?;
        policy.ensemble = Ensemble::of(config);
        let kernel = config.basis_spec().map(BasisKernel::new).transpose()?.map(BasisKernel::uncounted);
        Ok(Self { policy, kernel, bases: vec![0; rows * config.layout().basis_values], config: config.clone() })
    }

    /// A larger batch is no faster for each observation.
    pub fn rows_per_pass(config: &Config) -> usize {
        let frame = config.env.spec().frame;
        (PASS_PIXELS / (frame.height * frame.width)).max(4)
    }

    /// Calls `each` with the decision for each of `observations`, `[B, stack, H, W, 3]` for any B.
    pub fn decide(&mut self, observations: &[u8], mut each: impl FnMut(Decision)) {
        let layout = self.config.layout();
        let bytes = layout.observation_bytes();
        for pass in observations.chunks(Self::rows_per_pass(&self.config) * bytes) {
            let rows = pass.len() / bytes;
            let bases = &mut self.bases[..rows * layout.basis_values];
            if let Some(kernel) = &mut self.kernel {
                kernel.compute(pass, bases);
            }
            self.policy.stage(0, pass, bytemuck::cast_slice(bases));
            self.policy.run_rows(rows as i64);
            self.policy.decisions().take(rows).for_each(&mut each);
        }
    }

    /// `[B, width]`, with continuous values from -1 to 1.
    pub fn act(&mut self, observations: &[u8], greedy: bool, rng: &mut Generator) -> Vec<f32> {
        let mut actions = Vec::new();
        self.decide(observations, |decision| decision.choose(greedy, rng, &mut actions));
        actions
    }
}

impl Decision<'_> {
    /// Appends the action of a trained policy. Only discrete ones are drawn, and those not if `greedy`.
    pub fn choose(&self, greedy: bool, rng: &mut Generator, actions: &mut Vec<f32>) {
        match self.head {
            Head::Categorical(_) if !greedy => _ = self.sample(rng, actions),
            _ => self.greedy(actions),
        }
    }
}

/// A policy's actions, as the environment itself takes them.
pub enum EnvActions {
    Discrete(Vec<i64>),
    /// `[B, width]`, within the environment's bounds.
    Continuous(Vec<f32>),
}

impl EnvActions {
    pub fn new(config: &Config, actions: Vec<f32>) -> Self {
        match (Head::of(config), config.env.action_bounds()) {
            (Head::Categorical(_), _) => Self::Discrete(
                actions.into_iter().map(|index| config.env.first_action.saturating_add(index as i64)).collect(),
            ),
            (_, None) => Self::Continuous(actions),
            (_, Some(bounds)) => {
                let pairs = actions.into_iter().zip(bounds.iter().cycle());
                let scaled = pairs.map(|(value, &bounds)| scale_action(value, bounds));
                let round = |value: f64| if config.env.integer_actions { value.round_ties_even() } else { value };
                Self::Continuous(scaled.map(|value| round(value) as f32).collect())
            }
        }
    }
}
