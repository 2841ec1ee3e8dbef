//! The distributions of actions: on tensors for losses, and on plain numbers for acting.

use std::f64::consts::{LN_2, SQRT_2, TAU};

use cil_core::{
    Actions,
    config::{AlgoName, Config},
    seed::Generator,
};
use rand::RngExt;
use rand_distr::StandardNormal;
use tch::{Kind, Tensor};

/// The family that a policy draws its actions from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    /// Its parameters are the log-probability of each action.
    Categorical(usize),
    /// Its parameters are the means, then the logs of the deviations.
    Normal(usize),
    /// The tanh of a [`Head::Normal`].
    Squashed(usize),
}

/// Minus the log-density of a standard normal at zero.
fn normal_constant() -> f64 {
    TAU.ln() / 2.0
}

impl Head {
    pub fn of(config: &Config) -> Self {
        match (config.env.spec().actions, config.algo.name) {
            (Actions::Discrete(count), _) => Self::Categorical(count),
            (Actions::Continuous(width), AlgoName::Ppo | AlgoName::Impala) => Self::Normal(width),
            (Actions::Continuous(width), AlgoName::Sac) => Self::Squashed(width),
        }
    }

    pub fn parameter_count(self) -> usize {
        match self {
            Self::Categorical(count) => count,
            Self::Normal(width) | Self::Squashed(width) => 2 * width,
        }
    }
}

impl Head {
    /// The log-probability of `actions` and the entropy, each `[B]`. Not for [`Head::Squashed`].
    pub fn judge(self, parameters: &Tensor, actions: &Tensor) -> (Tensor, Tensor) {
        if let Self::Categorical(_) = self { categorical(parameters, actions) } else { normal(parameters, actions) }
    }

    /// Actions `[B, width]`, from as many `uniform` numbers. Not for [`Head::Squashed`].
    pub fn draw(self, parameters: &Tensor, uniform: &Tensor) -> Tensor {
        if let Self::Categorical(count) = self {
            let passed = parameters.exp().cumsum(1, None).less_equal_tensor(uniform);
            return passed.sum_dim_intlist(1, true, None).clamp_max(count as i64 - 1);
        }
        let [mean, log_std] = &parameters.chunk(2, 1)[..] else { unreachable!() };
        mean.addcmul(&to_normal(uniform), &log_std.exp())
    }
}

/// Standard normal numbers, from ones that are uniform between 0 and 1.
pub(crate) fn to_normal(uniform: &Tensor) -> Tensor {
    (uniform * 2.0 - 1.0).erfinv() * SQRT_2
}

/// The log-probability of `actions` `[B, 1]` and the entropy, each `[B]`, under [`Head::Categorical`].
fn categorical(log_probs: &Tensor, actions: &Tensor) -> (Tensor, Tensor) {
    let taken = log_probs.gather(1, &actions.to_kind(Kind::Int64), false).squeeze_dim(1);
    (taken, -(log_probs.exp() * log_probs).sum_dim_intlist(1, false, None))
}

/// The same for `actions` `[B, width]` under [`Head::Normal`].
fn normal(parameters: &Tensor, actions: &Tensor) -> (Tensor, Tensor) {
    let [mean, log_std] = &parameters.chunk(2, 1)[..] else { unreachable!() };
    let spread = log_std + normal_constant();
    let surprise = ((actions - mean) / log_std.exp()).square() * 0.5 + &spread;
    (-surprise.sum_dim_intlist(1, false, None), (spread + 0.5).sum_dim_intlist(1, false, None))
}

/// The actions `[B, width]` that standard `noise` draws from [`Head::Squashed`], and their log-probabilities `[B]`.
pub fn squashed([mean, log_std]: &[Tensor; 2], noise: &Tensor) -> (Tensor, Tensor) {
    let raw = mean.addcmul(noise, &log_std.exp());
    // Minus the log of tanh's slope is this minus 2 ln 2, without the overflow of the plain formula.
    let flatness = ((&raw * -2.0).softplus() + &raw) * 2.0;
    let each = flatness - log_std - (noise.square() * 0.5 + (normal_constant() + 2.0 * LN_2));
    (raw.tanh(), each.sum_dim_intlist(1, false, None))
}

/// What a policy makes of one observation.
#[derive(Clone, Copy)]
pub struct Decision<'a> {
    pub head: Head,
    pub parameters: &'a [f32],
    /// Zero for SAC, whose policy has no critic.
    pub value: f32,
}

impl Decision<'_> {
    fn likeliest(&self) -> usize {
        self.parameters.iter().enumerate().rev().max_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |(action, _)| action)
    }

    /// Appends the likeliest discrete action, or the one at the mean.
    pub fn greedy(&self, actions: &mut Vec<f32>) {
        match self.head {
            Head::Categorical(_) => actions.push(self.likeliest() as f32),
            Head::Normal(width) => actions.extend(self.parameters[..width].iter().map(|mean| mean.clamp(-1.0, 1.0))),
            Head::Squashed(width) => actions.extend(self.parameters[..width].iter().map(|mean| mean.tanh())),
        }
    }

    /// Appends a drawn action, and returns its log-probability.
    pub fn sample(&self, rng: &mut Generator, actions: &mut Vec<f32>) -> f32 {
        let (Head::Normal(width) | Head::Squashed(width)) = self.head else {
            let mut left: f32 = rng.random();
            let drawn = self.parameters.iter().position(|log_prob| {
                left -= log_prob.exp();
                left < 0.0
            });
            // Rounding can leave the probabilities a hair short of 1.
            let action = drawn.unwrap_or_else(|| self.likeliest());
            actions.push(action as f32);
            return self.parameters[action];
        };
        let (means, log_stds) = self.parameters.split_at(width);
        let draw = |(mean, log_std): (&f32, &f32)| {
            let noise: f32 = rng.sample(StandardNormal);
            let raw = mean + noise * log_std.exp();
            let (action, log_slope) = match self.head {
                Head::Squashed(_) => (raw.tanh(), 2.0 * (LN_2 as f32 - raw.abs() - (-2.0 * raw.abs()).exp().ln_1p())),
                _ => (raw, 0.0),
            };
            actions.push(action);
            -0.5 * noise * noise - log_std - normal_constant() as f32 - log_slope
        };
        means.iter().zip(log_stds).map(draw).sum()
    }
}

#[cfg(test)]
mod tests {
    use cil_core::seed::{Stream, generator};

    use super::*;

    const PARAMETERS: [f32; 4] = [0.7, -1.2, -0.5, 0.1];

    fn draws(head: Head, parameters: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let (mut rng, mut actions) = (generator(0, Stream::Actions, 0), Vec::new());
        let log_probs = (0..20_000).map(|_| Decision { head, parameters, value: 0.0 }.sample(&mut rng, &mut actions));
        (log_probs.collect(), actions)
    }

    #[test]
    fn discrete_actions_are_drawn_by_their_probabilities() {
        let parameters = &[0.2f32.ln(), f32::NEG_INFINITY, 0.8f32.ln()];
        let (_, mut actions) = draws(Head::Categorical(3), parameters);
        let count = |wanted| actions.iter().filter(|&&action| action == wanted).count();
        assert!((3800..4200).contains(&count(0.0)) && count(1.0) == 0);
        Decision { head: Head::Categorical(3), parameters, value: 0.0 }.greedy(&mut actions);
        assert_eq!(actions.last(), Some(&2.0));
    }

    /// The mean of 1 / density over the draws that fall in a box estimates the box's area.
    #[test]
    fn log_probabilities_are_the_density_of_the_draws() {
        for head in [Head::Normal(2), Head::Squashed(2)] {
            let (log_probs, actions) = draws(head, &PARAMETERS);
            let inside = |action: &[f32]| (0.0..0.9).contains(&action[0]) && (-0.9..0.1).contains(&action[1]);
            let hits = actions.chunks(2).zip(log_probs).filter(|(action, _)| inside(action));
            let area = hits.map(|(_, log_prob)| (-log_prob).exp()).sum::<f32>() / 20_000.0;
            assert!((area - 0.9).abs() < 0.03, "{head:?}: {area}");
        }
    }

    #[test]
    fn losses_and_actors_agree() {
        let parameters = Tensor::from_slice(&PARAMETERS).unsqueeze(0);
        let tensors = |head| {
            let (log_probs, actions) = draws(head, &PARAMETERS);
            (Tensor::from_slice(&log_probs), Tensor::from_slice(&actions).view([-1, 2]))
        };
        let (acted, raw) = tensors(Head::Normal(2));
        let (log_probs, entropy) = normal(&parameters, &raw);
        assert!(log_probs.allclose(&acted, 1e-4, 1e-4, false));
        assert!((entropy.double_value(&[0]) + acted.mean(None).double_value(&[])).abs() < 0.03);

        let halves = [0, 2].map(|first| parameters.narrow(1, first, 2));
        let (actions, log_probs) = squashed(&halves, &((raw - &halves[0]) / halves[1].exp()));
        let (acted, taken) = tensors(Head::Squashed(2));
        assert!(actions.allclose(&taken, 1e-4, 1e-4, false) && log_probs.allclose(&acted, 1e-4, 1e-4, false));
    }
}
