//! IMPALA's ResNet, as one launch per convolution and direction.

use tch::{Kind, Tensor};

use crate::{
    conv::{Conv, Filters, RAW, Saved},
    kernel::{aligned, is_parameter, runs_on},
    sums::totals,
};

const SIDE: i64 = 64;
const WIDTHS: [i64; 3] = [16, 32, 32];
/// The convolution before the pool, and two for each residual block.
const PER_STAGE: usize = 5;
const LAYERS: usize = WIDTHS.len() * PER_STAGE;
/// No convolution needs more.
const SHARED_BYTES: usize = 96 << 10;

/// Each ReLU belongs to the convolution before it: the skip paths carry rectified values, so no others are needed.
fn layers(channels: i64) -> [Conv; LAYERS] {
    std::array::from_fn(|layer| {
        let (stage, pool) = (layer / PER_STAGE, layer % PER_STAGE == 0);
        let outputs = WIDTHS[stage];
        let stage_inputs = stage.checked_sub(1).map_or(channels, |before| WIDTHS[before]);
        let (side, inputs) = if pool { (SIDE >> stage, stage_inputs) } else { (SIDE >> (stage + 1), outputs) };
        let rectify = layer % PER_STAGE < PER_STAGE - 1 || layer == LAYERS - 1;
        Conv { side, inputs, outputs, pool, rectify, first: layer == 0 }
    })
}

/// Whether this layer's input is added to the next layer's output.
fn starts_block(layer: usize) -> bool {
    layer % PER_STAGE % 2 == 1
}

/// Whether [`resnet`] takes these arguments.
pub fn resnet_supported(input: &Tensor, weights: &[Tensor]) -> bool {
    let device = input.device();
    let [batch, SIDE, SIDE, channels] = input.size()[..] else { return false };
    batch > 0
        && matches!((input.kind(), channels), (Kind::Uint8, RAW) | (Kind::BFloat16, 16))
        && weights.len() == 2 * LAYERS
        && layers(channels).iter().zip(weights.chunks(2)).all(|(conv, pair)| {
            is_parameter(&pair[0], device, &conv.weight_shape()) && is_parameter(&pair[1], device, &[conv.outputs])
        })
        && runs_on(device, SHARED_BYTES)
}

/// The three stages and a final ReLU, as differentiable bf16 `[B, 8, 8, 32]`.
///
/// `input` is `u8` `[B, 64, 64, 3]`, to be divided by 255, or bf16 `[B, 64, 64, 16]`. `weights` holds each
/// convolution's f32 weight `[O, 3, 3, I]` and bias. Panics unless [`resnet_supported`].
pub fn resnet(input: &Tensor, weights: &[Tensor]) -> Tensor {
    assert!(resnet_supported(input, weights), "the fused ResNet does not support these arguments");
    let convs = layers(input.size()[3]);
    let inputs: Vec<_> = std::iter::once(input).chain(weights).collect();
    let training = cil_torch::needs_grad(&inputs);
    let with_weights: Vec<_> = convs.into_iter().zip(weights.iter().step_by(2)).collect();
    // SAFETY: the weights were checked above.
    let filters = unsafe { Filters::pack(&with_weights, training) };

    let mut saved = Vec::<Saved>::new();
    let mut image = aligned(input);
    for (layer, conv) in convs.into_iter().enumerate() {
        let skip = saved.last().filter(|_| starts_block(layer - 1)).map(|before| &before.input);
        let bias = &weights[2 * layer + 1];
        // SAFETY: the input and the biases were checked above, and each layer's output fits the next.
        let (output, choices) = unsafe { conv.forward(&image, skip, filters.forward(layer), bias, training) };
        if !training {
            saved.clear();
        }
        saved.push(Saved { input: std::mem::replace(&mut image, output), choices });
    }
    if !training {
        return image;
    }
    let tape = Tape { convs, filters, saved, output: image.detach() };
    cil_torch::with_backward(image, &inputs, move |gradient| tape.backward(gradient))
}

struct Tape {
    convs: [Conv; LAYERS],
    filters: Filters,
    saved: Vec<Saved>,
    output: Tensor,
}

impl Tape {
    /// The gradients of the input and of each weight and bias.
    fn backward(&self, gradient: &Tensor) -> Vec<Tensor> {
        let mut gradient = self.output.threshold_backward(gradient, 0);
        let mut later = Tensor::new();
        let mut parts = Vec::new();
        for (layer, conv) in self.convs.into_iter().enumerate().rev() {
            let skip = starts_block(layer).then_some(&later);
            let rectified = layer > 0 && self.convs[layer - 1].rectify;
            // SAFETY: each gradient has the shape of the activation that the forward pass made in its place.
            let (input_gradient, sums) =
                unsafe { conv.backward(&self.saved[layer], &gradient, skip, self.filters.backward(layer), rectified) };
            parts.insert(0, sums);
            later = std::mem::replace(&mut gradient, input_gradient.unwrap_or_default());
        }
        std::iter::once(gradient).chain(totals(&parts)).collect()
    }
}
