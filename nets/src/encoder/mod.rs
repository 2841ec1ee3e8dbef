//! The convolutional trunks.

pub(crate) mod cpu;

use std::sync::Arc;

use cil_core::{
    FrameShape,
    config::{Encoder, NetConfig},
};
use cil_kernels_cpu::trunk::{Plan, Shape, Step};
use tch::Tensor;

use crate::{
    Math,
    ops::{all_to, channels_first, conv},
    parameters::{Init, Manifest},
    resnet,
};

const SMALL_WIDTH: usize = 16;
/// `convs` stops shrinking an image that is narrower than this, so that one config suits frames of any size.
const LEAST_SIDE: usize = 8;

#[derive(Clone)]
pub enum Trunk {
    Resnet,
    /// The stride and padding of each convolution.
    Convs(Vec<[i64; 2]>),
}

impl Trunk {
    /// Adds the trunk's parameters. Also returns the number of features that it makes of a frame.
    pub fn declare(net: &NetConfig, frame: FrameShape, mut channels: usize, manifest: &mut Manifest) -> (Self, usize) {
        let mut sides = [frame.height, frame.width];
        let (trunk, widths, init) = match net.encoder {
            Encoder::Resnet => {
                sides = sides.map(|side| side.div_ceil(1 << resnet::WIDTHS.len()));
                (Self::Resnet, resnet::WIDTHS.map(|width| [width; resnet::CONVS_PER_STAGE]).concat(), Init::Xavier)
            }
            Encoder::Small => {
                sides = sides.map(|side| side.div_ceil(2));
                (Self::Convs(vec![[1, 1], [2, 1]]), vec![SMALL_WIDTH; 2], Init::Xavier)
            }
            Encoder::Convs => {
                let layers = net.strides.iter().map(|&stride| {
                    if sides.iter().any(|&side| side < LEAST_SIDE) {
                        return [1, 1];
                    }
                    sides = sides.map(|side| (side - 3) / stride + 1);
                    [stride as i64, 0]
                });
                (Self::Convs(layers.collect()), vec![net.filters; net.strides.len()], Init::Orthogonal(2f64.sqrt()))
            }
        };
        for (index, width) in widths.into_iter().enumerate() {
            manifest.add_layer(&format!("encoder.{index}"), &[width, 3, 3, channels], init);
            channels = width;
        }
        (trunk, sides[0] * sides[1] * channels)
    }

    /// For the fused CPU kernels, if they suit the trunk with these `weights`.
    pub(crate) fn plan(&self, FrameShape { height, width }: FrameShape, weights: &[Tensor]) -> Option<Arc<Plan>> {
        let count = weights.len() / 2;
        let step = |index: usize| {
            let outputs = weights[2 * index + 1].numel();
            let plain = Step { outputs, stride: 1, padding: 1, pools: false, adds_skip: false, rectifies: true };
            match (self, index % resnet::CONVS_PER_STAGE) {
                (Self::Convs(layers), _) => {
                    Step { stride: layers[index][0] as usize, padding: layers[index][1] as usize, ..plain }
                }
                // A block's first ReLU is done by the step that writes its input.
                (Self::Resnet, place) => Step {
                    pools: place == 0,
                    adds_skip: place > 0 && place % 2 == 0,
                    rectifies: place + 1 < resnet::CONVS_PER_STAGE || index + 1 == count,
                    ..plain
                },
            }
        };
        Plan::new(Shape { height, width, channels: weights[0].size()[3] as usize }, (0..count).map(step).collect())
    }

    /// Features `[B, count]`, through libtorch or our CUDA kernels.
    pub fn forward(&self, input: &Tensor, weights: &[Tensor], math: Math) -> Tensor {
        let features = match self {
            Self::Resnet => resnet::forward(input, weights, math),
            Self::Convs(layers) => convs(layers, input, &all_to(weights, math.kind())),
        };
        features.flatten(1, -1)
    }
}

/// The definition, in the type of `weights`.
fn convs(layers: &[[i64; 2]], input: &Tensor, weights: &[Tensor]) -> Tensor {
    channels_first(input, weights[0].kind(), |x| {
        weights.chunks(2).zip(layers).fold(x, |x, (layer, &[stride, padding])| conv(&x, layer, stride, padding).relu_())
    })
}

#[cfg(test)]
mod tests {
    use cil_core::seed::{Stream, generator};
    use rand::RngExt;
    use tch::{Device, Kind};

    use super::*;
    use crate::{Parameters, gradients};

    #[test]
    fn the_fused_kernels_agree_with_the_definitions() {
        let mut rng = generator(0, Stream::Weights, 0);
        for case in 0..60 {
            let [height, width] = if case == 0 { [64; 2] } else { [(); 2].map(|()| rng.random_range(1..40)) };
            let (frame, channels) = (FrameShape { height, width }, [16, 3, 12, 63, 5, 32, 9][case % 7]);
            let net = NetConfig {
                encoder: [Encoder::Resnet, Encoder::Small, Encoder::Convs, Encoder::Convs][case % 4],
                strides: (0..rng.random_range(1..4)).map(|_| rng.random_range(1..=2)).collect(),
                filters: [16, 32, 48][case % 3],
                ..NetConfig::default()
            };
            let mut manifest = Manifest::default();
            let (trunk, _) = Trunk::declare(&net, frame, channels, &mut manifest);
            let parameters = Parameters::zeros(manifest, Device::Cpu).unwrap();
            let mut draw = |shape: &[i64], bound: f32| {
                let values: Vec<_> =
                    (0..shape.iter().product()).map(|_: i64| rng.random_range(-bound..bound)).collect();
                Tensor::from_slice(&values).view(shape)
            };
            parameters.assign(&draw(&parameters.vector().size(), 0.12));
            let input = draw(&[2, height as i64, width as i64, channels as i64], 1.0).set_requires_grad(true);
            let (weights, exact) = (parameters.leaves(), all_to(parameters.leaves(), Kind::Double));
            let wanted = match &trunk {
                Trunk::Resnet => resnet::plain(&input, &exact),
                Trunk::Convs(layers) => convs(layers, &input, &exact),
            };
            let (wanted, plan) = (wanted.flatten(1, -1), trunk.plan(frame, weights).unwrap());
            let slopes = draw(&wanted.size(), 1.0);
            let results = |features: Tensor| {
                let by_leaves = gradients(&(&features * &slopes).sum(None), [&input].into_iter().chain(weights));
                by_leaves.into_iter().chain([features.to_kind(Kind::Float)])
            };
            // An earlier pass leaves its values in the plan's memory.
            drop(results(cpu::forward(&plan, &(&input * -2.0), weights)));
            for (found, wanted) in results(cpu::forward(&plan, &input, weights)).zip(results(wanted)) {
                let [error, size] = [&found - &wanted, wanted].map(|part| part.norm().double_value(&[]));
                assert!(size > 0.0 && error < 1e-4 * size, "{frame:?} x {channels}, {net:?}: {error} of {size}");
            }
        }
    }
}
