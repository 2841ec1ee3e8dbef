//! SAC's heads: each reads the encoder's features through a projection of its own.

use anyhow::Result;
use cil_core::config::{Config, NetConfig};
use tch::{Device, Kind, Tensor};

use crate::{
    Network,
    ops::linear,
    parameters::{Init, Manifest, Parameters},
};

/// Added to the variance in a projection's layer norm.
pub const NORM_EPSILON: f64 = 1e-5;
const LOG_STD: (f64, f64) = (-10.0, 2.0);
const INIT: Init = Init::Orthogonal(1.0);
/// The tensors of a projection, and those of a head.
const PROJECTION: usize = 4;
const HEAD: usize = 6;

fn declare_projection(name: &str, net: &NetConfig, features: usize, manifest: &mut Manifest) {
    manifest.add_layer(&format!("{name}.projection"), &[net.projection, features], INIT);
    manifest.add(&format!("{name}.norm.weight"), &[net.projection], Init::Constant(1.0));
    manifest.add(&format!("{name}.norm.bias"), &[net.projection], Init::Constant(0.0));
}

fn project(features: &Tensor, weights: &[Tensor]) -> Tensor {
    let x = linear(features, weights).to_kind(Kind::Float);
    x.layer_norm(weights[2].size(), Some(&weights[2]), Some(&weights[3]), NORM_EPSILON, true).tanh()
}

fn declare_head(name: &str, net: &NetConfig, inputs: usize, outputs: usize, manifest: &mut Manifest) {
    for (index, shape) in [[net.hidden, inputs], [net.hidden; 2], [outputs, net.hidden]].iter().enumerate() {
        manifest.add_layer(&format!("{name}.{index}"), shape, INIT);
    }
}

fn head(x: &Tensor, weights: &[Tensor]) -> Tensor {
    linear(&linear(&linear(x, weights).relu_(), &weights[2..]).relu_(), &weights[4..])
}

pub(crate) fn declare_actor(net: &NetConfig, features: usize, width: usize, manifest: &mut Manifest) {
    declare_projection("actor", net, features, manifest);
    declare_head("actor", net, net.projection, 2 * width, manifest);
}

/// The mean and the log of the deviation, each `[B, width]`, of an action before its tanh.
pub(crate) fn actor(features: &Tensor, weights: &[Tensor]) -> [Tensor; 2] {
    let both = head(&project(features, weights), &weights[PROJECTION..]).chunk(2, 1);
    let half_range = (LOG_STD.1 - LOG_STD.0) / 2.0;
    [both[0].shallow_clone(), both[1].tanh() * half_range + (LOG_STD.0 + half_range)]
}

/// Twin estimates of an action's value. A clone shares the parameters.
#[derive(Clone)]
pub struct Critics(Parameters);

impl Critics {
    /// On `network`'s features, with all weights zero.
    pub fn new(config: &Config, network: &Network, device: Device) -> Result<Self> {
        let (net, mut manifest) = (&config.net, Manifest::default());
        declare_projection("critic", net, network.feature_count(), &mut manifest);
        for name in ["q1", "q2"] {
            declare_head(name, net, net.projection + config.env.spec().actions.width(), 1, &mut manifest);
        }
        Parameters::zeros(manifest, device).map(Self)
    }

    pub fn parameters(&self) -> &Parameters {
        &self.0
    }

    /// Views of the flat parameter vector: the projection, and the two heads.
    pub fn split_vector(&self) -> [Tensor; 2] {
        let boundary = self.0.leaves()[..PROJECTION].iter().map(Tensor::numel).sum::<usize>() as i64;
        [self.0.vector().slice(0, 0, boundary, 1), self.0.vector().slice(0, boundary, None, 1)]
    }

    pub fn project(&self, features: &Tensor) -> Tensor {
        project(features, self.0.leaves())
    }

    /// `[B]` from each twin.
    pub fn values(&self, projected: &Tensor, actions: &Tensor) -> [Tensor; 2] {
        twins(projected, actions, &self.0.leaves()[PROJECTION..])
    }

    /// The same with a gradient by `actions` alone.
    pub fn judge(&self, projected: &Tensor, actions: &Tensor) -> [Tensor; 2] {
        let frozen: Vec<_> = self.0.leaves()[PROJECTION..].iter().map(Tensor::detach).collect();
        twins(&projected.detach(), actions, &frozen)
    }
}

fn twins(projected: &Tensor, actions: &Tensor, weights: &[Tensor]) -> [Tensor; 2] {
    let input = Tensor::cat(&[projected, actions], 1);
    [0, HEAD].map(|first| head(&input, &weights[first..]).squeeze_dim(1))
}
