//! Adam and RMSprop with gradient clipping, whose state is plain tensors that a checkpoint can hold.

use cil_core::config::{AlgoConfig, Rule};
use cil_torch::AdamStep;
use tch::{Kind, Tensor};

const SQUARE_DECAY: f64 = 0.999;
const RMSPROP_DECAY: f64 = 0.99;

pub struct Optimizer {
    rule: Rule,
    /// Laid out as the weights are.
    pub mean: Tensor,
    pub square: Tensor,
    /// An `f32` scalar. It stops counting at 2^24, long after the bias correction has become 1.
    pub steps: Tensor,
    /// A tensor, so that a captured graph follows its changes.
    rate: Tensor,
    pub mean_decay: f64,
    epsilon: f64,
    max_norm: f64,
}

impl Optimizer {
    pub fn new(weights: &Tensor, algo: &AlgoConfig) -> Self {
        let scalar = || Tensor::zeros([], (Kind::Float, weights.device()));
        Self {
            mean: weights.zeros_like(),
            square: weights.zeros_like(),
            steps: scalar(),
            rate: scalar(),
            mean_decay: 0.9,
            rule: algo.optimizer,
            epsilon: algo.adam_epsilon,
            max_norm: algo.max_grad_norm,
        }
    }

    pub fn set_rate(&mut self, rate: f64) {
        let _ = self.rate.fill_(rate);
    }

    /// Updates `weights` in place without waiting for their device, and returns the norm before clipping.
    pub fn step(&mut self, weights: &Tensor, mut gradient: Tensor) -> Tensor {
        let norm = gradient.norm();
        gradient /= (&norm / self.max_norm).clamp_min(1.0);
        self.steps += 1.0;
        match self.rule {
            Rule::Adam => {
                let (mean, square, step, rate) = (&self.mean, &self.square, &self.steps, &self.rate);
                AdamStep { weights, gradient: &gradient, mean, square, step, rate }.apply(
                    self.mean_decay,
                    SQUARE_DECAY,
                    self.epsilon,
                );
            }
            Rule::RmsProp => {
                let _ = self.square.lerp_(&gradient.square(), 1.0 - RMSPROP_DECAY);
                gradient *= -&self.rate;
                let _ = weights.shallow_clone().addcdiv_(&gradient, &(self.square.sqrt() + self.epsilon));
            }
        }
        norm
    }
}

#[cfg(test)]
mod tests {
    use tch::{Device, nn, nn::OptimizerConfig};

    use super::*;

    #[test]
    fn adam_follows_libtorchs_own() {
        follows(Rule::Adam, nn::Adam { eps: 1e-5, ..Default::default() });
    }

    #[test]
    fn rmsprop_follows_libtorchs_own() {
        follows(Rule::RmsProp, nn::RmsProp { eps: 1e-5, ..Default::default() });
    }

    fn follows(optimizer: Rule, reference: impl OptimizerConfig) {
        let start = Tensor::linspace(-2.0, 3.0, 37, (Kind::Float, Device::Cpu));
        let store = nn::VarStore::new(Device::Cpu);
        let theirs = store.root().var_copy("weights", &start);
        let mut reference = reference.build(&store, 0.0).unwrap();
        let algo = AlgoConfig { optimizer, adam_epsilon: 1e-5, max_grad_norm: 4.0, ..AlgoConfig::default() };
        let (ours, mut optimizer) = (start.copy(), Optimizer::new(&start, &algo));
        let mut norms = Vec::new();
        for step in 0..60 {
            let rate = 0.1 / (1.0 + 0.02 * f64::from(step));
            reference.set_lr(rate);
            reference.backward_step_clip_norm(&theirs.square().sum(None), 4.0);
            optimizer.set_rate(rate);
            norms.push(optimizer.step(&ours, &ours * 2.0).double_value(&[]));
        }
        assert!(norms[0] > 4.0 && norms[59] < 4.0, "both sides of the limit are tried");
        assert!(ours.allclose(&theirs, 1e-4, 1e-4, false));
    }
}
