//! Augmentations, batched on the device that holds the frames.

mod color;
pub mod color_maps;
mod noise;
#[cfg(test)]
mod tests;

use cil_basis::BasisKernel;
use cil_core::{
    BasisSpec, FrameShape, Layout,
    config::{AugmentConfig, Config, Recoloring},
};
use cil_torch::to_vec;
use color::Regions;
use color_maps::ColorMaps;
pub use noise::{Noise, Purpose};
use tch::{Device, Kind, Tensor};

use crate::{Head, Math, Network, Outputs, distribution::to_normal, ops::to_unit};

#[derive(Clone)]
pub struct Augmenter {
    config: AugmentConfig,
    layout: Layout,
    cil: Option<BasisSpec>,
    requires_bytes: bool,
    regions: Regions,
    color_maps: Option<ColorMaps>,
}

impl Augmenter {
    /// `None` for a run without augmentations.
    pub fn new(config: &Config, device: Device, math: Math) -> Option<Self> {
        let (FrameShape { height, width }, patch) = (config.env.spec().frame, config.augment.patch);
        let [(tall, rows), (wide, cols)] = [height, width].map(|side| {
            let part = if patch == 0 { side } else { patch.min(side) };
            (part as i64, side.div_ceil(part) as i64)
        });
        config.augment.is_on().then(|| Self {
            config: config.augment.clone(),
            layout: config.layout(),
            cil: config.basis_spec(),
            requires_bytes: config.cil.channels.requires_bytes(),
            regions: Regions { tall, wide, rows, cols },
            color_maps: ColorMaps::new(config, device, math),
        })
    }

    pub fn config(&self) -> &AugmentConfig {
        &self.config
    }

    /// Recolored frames need new bases, which the CPU computes.
    pub fn waits_for_host(&self) -> bool {
        self.cil.is_some() && !self.config.color.is_empty()
    }

    /// `[B, 2]`, for [`Network::encode`].
    pub fn shifts(&self, noise: &Noise) -> Option<Tensor> {
        let most = self.config.crop as i64;
        (most > 0).then(|| (noise.uniform(Purpose::Crop, 2) * (2 * most + 1)).to_kind(Kind::Int64) - most)
    }

    /// Frames and bases for [`Network::layer`], unless colors stay as they are.
    pub fn recolor(&self, frames: &Tensor, noise: &Noise) -> Option<[Tensor; 2]> {
        if self.config.color.is_empty() {
            return None;
        }
        // A sample keeps its colors if this is below the clean share.
        let selector = noise.uniform(Purpose::Clean, 1);
        let mut frames = self.view_stacks(frames);
        if let Some(planes) = self.recolor_patches(&frames, noise, &selector) {
            frames = self.convert_to_frames(&planes);
        }
        if let Some(color_maps) = &self.color_maps {
            frames = color_maps.apply(&frames, &selector);
        }
        let bases = self.compute_bases(&frames);
        Some([frames, bases])
    }

    /// Applies "conv" or "jitter" to each sample, and returns planes. Returns `None` if neither is configured.
    fn recolor_patches(&self, frames: &Tensor, noise: &Noise, selector: &Tensor) -> Option<Tensor> {
        let AugmentConfig { jitter, hue, .. } = self.config;
        let color: Vec<_> = self.config.color.iter().filter(|recoloring| recoloring.is_patchwise()).collect();
        if color.is_empty() {
            return None;
        }
        let (planes, regions) = (self.planes(frames), self.regions.rows * self.regions.cols);
        let apply = |recoloring: &Recoloring| match recoloring {
            Recoloring::Conv => self.regions.convolve(&planes, &kernels(noise, regions)),
            _ => {
                let spread = noise.uniform(Purpose::Jitter, 4 * regions).view([-1, 4]) * 2.0 - 1.0;
                let changes = [spread.narrow(1, 0, 3) * jitter + 1.0, spread.narrow(1, 3, 1) * hue];
                self.regions.jitter(&planes, &Tensor::cat(&changes, 1))
            }
        };
        let is_below = |uniform: &Tensor, share: f64| uniform.less(share).view([-1, 1, 1, 1, 1]);
        let mut chosen = apply(color[0]);
        for (index, recoloring) in color.iter().enumerate().skip(1) {
            let keeps_earlier = is_below(&noise.uniform(Purpose::Choice, 1), index as f64 / color.len() as f64);
            chosen = chosen.where_self(&keeps_earlier, &apply(recoloring));
        }
        if self.config.clean_share() > 0.0 {
            chosen = planes.where_self(&is_below(selector, self.config.clean_share()), &chosen);
        }
        Some(chosen)
    }

    fn view_stacks(&self, frames: &Tensor) -> Tensor {
        let [stack, height, width, colors] = self.layout.observation_shape().map(|side| side as i64);
        frames.view([-1, stack, height, width, colors])
    }

    fn planes(&self, frames: &Tensor) -> Tensor {
        to_unit(&self.view_stacks(frames).permute([0, 4, 1, 2, 3]).contiguous(), Kind::Float)
    }

    /// Where the next stage takes `u8`, an observation that leaves 0..1 is rescaled into that range.
    fn convert_to_frames(&self, planes: &Tensor) -> Tensor {
        if !self.requires_bytes && self.color_maps.is_none() {
            return planes.permute([0, 2, 3, 4, 1]);
        }
        let [low, high] =
            [planes.amin([1, 2, 3, 4], true).clamp_max(0.0), planes.amax([1, 2, 3, 4], true).clamp_min(1.0)];
        let bytes = ((planes - &low) * ((high - &low).reciprocal() * 255.0)).round().to_kind(Kind::Uint8);
        bytes.permute([0, 2, 3, 4, 1]).contiguous()
    }

    /// Returns an undefined tensor if the layer has no bases.
    fn compute_bases(&self, frames: &Tensor) -> Tensor {
        let Some(spec) = self.cil else { return Tensor::new() };
        let mut bases = vec![0i16; frames.size()[0] as usize * spec.values()];
        BasisKernel::new(spec).expect("a checked config").uncounted().compute(&to_vec(frames), &mut bases);
        Tensor::from_slice(&bases).to(frames.device())
    }
}

/// `[B x count, out, in, 3, 3]`, Xavier-normal.
fn kernels(noise: &Noise, count: i64) -> Tensor {
    to_normal(&noise.uniform(Purpose::Conv, 81 * count)).view([-1, 3, 3, 3, 3]) / 27f64.sqrt()
}

/// Rand-FM's trained policy: the mean over some random convolutions, which are always the same.
pub struct Ensemble {
    augmenter: Augmenter,
    /// `[draws, out, in, 3, 3]`
    pub kernels: Tensor,
}

impl Ensemble {
    pub fn of(config: &Config) -> Option<Self> {
        let draws = config.augment.averaged_draws() as i64;
        let augmenter = (draws > 0).then(|| Augmenter::new(config, Device::Cpu, Math::Float))??;
        Some(Self { augmenter, kernels: kernels(&Noise::new(&Tensor::from_slice(&[0i64])), draws) })
    }

    /// Averages discrete actions' probabilities, and continuous ones' means.
    pub(crate) fn forward(&self, network: &Network, mixers: &Tensor, frames: &Tensor) -> Outputs {
        let (planes, draws) = (self.augmenter.planes(frames), self.kernels.size()[0]);
        let kernels = self.kernels.repeat([planes.size()[0], 1, 1, 1, 1]);
        let convolved = self.augmenter.regions.convolve(&planes.repeat_interleave_self_int(draws, 0, None), &kernels);
        let frames = self.augmenter.convert_to_frames(&convolved);
        let bases = self.augmenter.compute_bases(&frames);
        let Outputs { policy, values, hidden } = network.forward(mixers, &frames, &bases);
        let mean = |each: Tensor| each.unflatten(0, [-1, draws]).mean_dim(1, false, None);
        let policy = if let Head::Categorical(_) = network.head() { mean(policy.exp()).log() } else { mean(policy) };
        Outputs { policy, values: mean(values), hidden: mean(hidden) }
    }
}
