//! The network that acts: CiL, a trunk, and PPO's two heads or SAC's actor.

use std::sync::Arc;

use anyhow::Result;
use cil_core::{
    BasisSpec, LUMA_WEIGHTS, Layout, STANDARD_DEVIATION, VARIANCE_FLOOR,
    config::{Channels, Config},
};
use cil_kernels_cpu::trunk::Plan;
use cil_torch::{Staging, needs_grad};
use tch::{Device, Kind, Tensor};

use crate::{
    Head, Math,
    cil::{self, Mixers, cpu::Call},
    encoder::{Trunk, cpu},
    loss_scale::LossScale,
    ops::{linear, to_unit},
    parameters::{Init, Manifest, Parameters, gradients},
    robust, shift, soft,
};

/// With a deviation of 0.6, a tenth of PPO's first continuous actions are clipped.
const FIRST_LOG_STD: f64 = -0.5;

/// Room on a device for observations: `u8` frames and their 16-bit bases.
pub struct Observations {
    /// `[frames, frame_bytes]`
    pub frames: Staging<u8>,
    /// `[count, basis_values]`
    pub bases: Staging<i16>,
}

impl Observations {
    pub fn new(layout: Layout, frames: usize, count: usize, device: Device) -> Result<Self> {
        Ok(Self {
            frames: Staging::new(&[frames, layout.frame_bytes()], device)?,
            bases: Staging::new(&[count, layout.basis_values], device)?,
        })
    }

    pub fn upload(&mut self) {
        self.frames.upload();
        self.bases.upload();
    }
}

/// What a network makes of B observations.
pub struct Outputs {
    /// `[B, count]`: the parameters of its [`Head`].
    pub policy: Tensor,
    /// `[B]`
    pub values: Tensor,
    /// `[B, count]`: what both are read from.
    pub hidden: Tensor,
}

/// A clone shares the parameters, and can go to another thread.
#[derive(Clone)]
pub struct Network {
    parameters: Parameters,
    mixers: Mixers,
    channels: Channels,
    cil: Option<BasisSpec>,
    layout: Layout,
    trunk: Trunk,
    /// For the fused CPU kernels.
    plan: Option<Arc<Plan>>,
    frozen: Option<Arc<cpu::Packed>>,
    views: i64,
    standardize: bool,
    feature_count: usize,
    head: Head,
    math: Math,
    loss_scale: Option<LossScale>,
}

impl Network {
    /// With all weights zero.
    pub fn new(config: &Config, device: Device) -> Result<Self> {
        let (layout, head, hidden) = (config.layout(), Head::of(config), config.net.hidden);
        let mut manifest = Manifest::default();
        let channels = match (config.cil.channels, config.basis_spec()) {
            (Channels::Robust, _) => cil_core::robust::count_channels(layout.stack),
            (Channels::Gray, _) => layout.stack,
            (Channels::Categories(_), Some(spec)) => declare_cil(config, &spec, &mut manifest),
            (Channels::Categories(_), None) => 3 * layout.stack,
        };
        let (trunk, feature_count) = Trunk::declare(&config.net, layout.env.frame, channels, &mut manifest);
        match head {
            Head::Squashed(width) => soft::declare_actor(&config.net, feature_count, width, &mut manifest),
            Head::Categorical(outputs) | Head::Normal(outputs) => {
                manifest.add_layer("dense", &[hidden, feature_count], Init::Orthogonal(2f64.sqrt()));
                manifest.add_layer("policy", &[outputs, hidden], Init::Orthogonal(0.01));
                manifest.add_layer("value", &[1, hidden], Init::Orthogonal(config.net.value_gain));
            }
        }
        if let Head::Normal(width) = head {
            manifest.add("log_std", &[width], Init::Constant(FIRST_LOG_STD));
        }
        let (parameters, math) = (Parameters::zeros(manifest, device)?, Math::select(config, device)?);
        Ok(Self {
            plan: trunk.plan(layout.env.frame, parameters.under("encoder")).filter(|_| device == Device::Cpu),
            parameters,
            frozen: None,
            views: config.views() as i64,
            standardize: config.cil.standardize,
            mixers: Mixers::new(config.cil.channels.get_counts()[0], Kind::Float, device),
            channels: config.cil.channels,
            cil: config.basis_spec(),
            layout,
            trunk,
            feature_count,
            head,
            math,
            loss_scale: (math == Math::Fp16).then(|| LossScale::new(device)),
        })
    }

    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    pub fn head(&self) -> Head {
        self.head
    }

    pub fn math(&self) -> Math {
        self.math
    }

    pub fn trunk(&self) -> &Trunk {
        &self.trunk
    }

    pub fn feature_count(&self) -> usize {
        self.feature_count
    }

    /// The parameters of the layer and the encoder, which come first.
    pub fn encoder_leaves(&self) -> &[Tensor] {
        &self.parameters.leaves()[..self.parameters.under("cil").len() + self.parameters.under("encoder").len()]
    }

    /// CiL's `[C, d, d]` matrices; none for the plain CNN. They depend on the weights alone.
    pub fn mixers(&self) -> Tensor {
        self.mixers_with(self.parameters.under("cil.times").first())
    }

    /// Their `[C, 3, 3]` factors on colors.
    pub fn color_mixers(&self) -> Tensor {
        self.mixers_with(None)
    }

    fn mixers_with(&self, times: Option<&Tensor>) -> Tensor {
        let [angles, logits] = ["cil.angles", "cil.logits"].map(|name| self.parameters.under(name).first());
        self.mixers.build(angles, logits, times)
    }

    fn stacks(&self, frames: &Tensor) -> Tensor {
        let Layout { stack, env, .. } = self.layout;
        frames.reshape([-1, stack as i64, env.frame.height as i64, env.frame.width as i64, 3])
    }

    fn mix(&self) -> cil::Mix<'_> {
        self.parameters.under("cil.mix").first_chunk().map(|[weight, bias]| (weight, bias))
    }

    /// `[B, H, W, C]`, from B stacks of frames and their bases: the layer's features, or the plain CNN's pixels.
    pub fn layer(&self, mixers: &Tensor, frames: &Tensor, bases: &Tensor) -> Tensor {
        let frames = self.stacks(frames);
        let spec = match (self.channels, &self.cil) {
            (Channels::Robust, _) => return robust::forward(&frames, self.math),
            (Channels::Gray, _) => return compute_luma(&frames).permute([0, 2, 3, 1]),
            (Channels::Categories(_), None) => return frames.permute([0, 2, 3, 1, 4]).flatten(3, 4),
            (Channels::Categories(_), Some(spec)) => spec,
        };
        let (rows, cols, d) = (spec.grid().0 as i64, spec.grid().1 as i64, spec.dim() as i64);
        let features = cil::forward(spec, &frames, &bases.view([-1, rows, cols, d, d]), mixers, self.mix(), self.math);
        if self.standardize { standardized(&features) } else { features }
    }

    /// `[B, count]`, from the result of [`Network::layer`]. `shifts` `[B, 2]` moves each image first.
    pub fn encode(&self, images: &Tensor, shifts: Option<&Tensor>) -> Tensor {
        let mut images = shifts.map_or_else(|| images.shallow_clone(), |shifts| shift::forward(images, shifts));
        if self.views > 1 {
            images = images.unflatten(3, [self.views, -1]).permute([0, 3, 1, 2, 4]).flatten(0, 1);
        }
        let weights = self.parameters.under("encoder");
        let features = match (&self.frozen, &self.plan) {
            (Some(packed), _) => packed.forward(&images),
            (None, Some(plan)) => cpu::forward(plan, &images, weights),
            (None, None) => self.trunk.forward(&images, weights, self.math),
        };
        if self.views > 1 { features.unflatten(0, [-1, self.views]).mean_dim(1, false, None) } else { features }
    }

    /// Lays the encoder's weights out once, as they are now, for passes without gradients.
    pub(crate) fn freeze(&mut self) {
        self.frozen = self.plan.as_ref().map(|plan| Arc::new(cpu::Packed::new(plan, self.parameters.under("encoder"))));
    }

    /// The gradient by `leaves` of a loss that passes through this network, in pieces of one vector. Once for each update.
    pub fn gradients<'a>(&self, loss: &Tensor, leaves: impl IntoIterator<Item = &'a Tensor>) -> Vec<Tensor> {
        match &self.loss_scale {
            Some(scale) => vec![scale.gradient(loss, leaves)],
            None => gradients(loss, leaves),
        }
    }

    /// SAC's actor: the mean and the log of the deviation of [`Head::Squashed`].
    pub fn actor(&self, features: &Tensor) -> [Tensor; 2] {
        soft::actor(features, self.parameters.under("actor"))
    }

    pub fn forward(&self, mixers: &Tensor, frames: &Tensor, bases: &Tensor) -> Outputs {
        let weights = self.parameters.under("encoder");
        let is_direct = self.views == 1 && !self.standardize;
        self.heads(&match (&self.cil, &self.plan) {
            (Some(spec), Some(plan)) if is_direct && needs_grad(&[&weights[0]]) => {
                cpu::forward_behind(plan, Call::new(spec, &self.stacks(frames), bases, mixers, self.mix()), weights)
            }
            _ => self.encode(&self.layer(mixers, frames, bases), None),
        })
    }

    pub fn heads(&self, features: &Tensor) -> Outputs {
        if let Head::Squashed(_) = self.head {
            let policy = Tensor::cat(&self.actor(features), 1);
            return Outputs { values: policy.select(1, 0).zeros_like(), policy, hidden: features.shallow_clone() };
        }
        let layer = |name, x: &Tensor| linear(x, self.parameters.under(name));
        let hidden = layer("dense", features).relu_().to_kind(Kind::Float);
        let raw = layer("policy", &hidden);
        let policy = match self.parameters.under("log_std") {
            [log_std] => Tensor::cat(&[&raw, &log_std.expand_as(&raw)], 1),
            _ => raw.log_softmax(-1, None),
        };
        Outputs { policy, values: layer("value", &hidden).squeeze_dim(1), hidden }
    }
}

/// `[B, stack, H, W]` from 0 to 1.
fn compute_luma(frames: &Tensor) -> Tensor {
    let colors = to_unit(frames, Kind::Float).unbind(4);
    &colors[0] * LUMA_WEIGHTS[0] + &colors[1] * LUMA_WEIGHTS[1] + &colors[2] * LUMA_WEIGHTS[2]
}

/// `[B, H, W, C]`, with each channel of each image centered and scaled.
fn standardized(features: &Tensor) -> Tensor {
    let planes = features.permute([0, 3, 1, 2]);
    let unit = planes.layer_norm(&planes.size()[2..], None::<&Tensor>, None, VARIANCE_FLOOR, false);
    (unit * STANDARD_DEVIATION).permute([0, 2, 3, 1])
}

/// Adds the layer's parameters, and returns the channels that the encoder takes.
fn declare_cil(config: &Config, spec: &BasisSpec, manifest: &mut Manifest) -> usize {
    let [identities, rotations, symmetrics] = config.cil.channels.get_counts();
    let (channels, frames) = (identities + rotations + symmetrics, spec.input_frames());
    if rotations > 0 {
        manifest.add("cil.angles", &[rotations, 3], Init::Uniform(0.5));
    }
    if symmetrics > 0 {
        manifest.add("cil.logits", &[symmetrics, 3, 3], Init::Uniform(0.5));
    }
    if frames > 1 {
        manifest.add("cil.times", &[channels, frames, frames], Init::Uniform(0.5));
    }
    if config.cil.mix == 0 {
        return channels / config.views() * spec.dim();
    }
    manifest.add_layer("cil.mix", &[config.cil.mix, channels * spec.dim()], Init::Xavier);
    config.cil.mix
}

#[cfg(test)]
mod tests {
    use cil_core::seed::{Stream, generator};

    use super::*;

    #[test]
    fn layer_and_trunk_give_the_same_together_as_one_after_the_other() {
        for settings in [&["cil.channels=[1,10,10]"][..], &["cil.channels=[1,1,0]", "cil.mix=0", "env.stack=3"]] {
            let settings: Vec<_> = settings.iter().map(ToString::to_string).collect();
            let config = Config::load("procgen-ppo", &settings).unwrap();
            let (network, layout) = (Network::new(&config, Device::Cpu).unwrap(), config.layout());
            network.parameters().initialize(generator(0, Stream::Weights, 0));
            let waves = |width: usize| {
                Tensor::arange(3 * width as i64, (Kind::Double, Device::Cpu)).square().sin().view([3, -1])
            };
            let frames = (waves(layout.observation_bytes()).abs() * 255.0).to_kind(Kind::Uint8);
            let bases = (waves(layout.basis_values) * 2e4).to_kind(Kind::Int16);
            let together = network.forward(&network.mixers(), &frames, &bases);
            let apart = network.heads(&network.encode(&network.layer(&network.mixers(), &frames, &bases), None));
            let [together, apart] = [together, apart].map(|outputs| {
                let mut found = gradients(&outputs.hidden.square().sum(None), network.encoder_leaves());
                found.push(outputs.hidden);
                found
            });
            assert!(together == apart && apart.iter().all(|part| part.abs().max().double_value(&[]) > 0.0));
        }
    }
}
