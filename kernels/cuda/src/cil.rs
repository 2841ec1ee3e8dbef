//! The color-invariant layer and its mix, as one launch in each direction.

use cil_core::{BASIS_SCALE, BasisSpec, Fold, MAX_SIDE, Neighborhood, SELU_SCALE};
use tch::{Kind, Tensor};

use crate::{
    kernel::{Kernel, Layout, Variant, address, aligned, is_parameter, runs_on},
    nvrtc::{Source, source},
    sums::{PartialSums, totals},
};

/// The channels that the kernels write.
const OUTPUTS: i64 = 16;
/// The side of the squares that a warp works on, and the rows in a band.
const SQUARE: usize = 8;
const FORWARD: Layout = Layout { warps: 4, stages: 2, blocks: 4 };
const BACKWARD: Layout = Layout { warps: 4, stages: 2, blocks: 3 };
/// Registers hold a pixel's values and the features' weights.
const MAX_DIM: usize = 6;
const MAX_FEATURES: i64 = 64;
/// Shared memory holds whole rows. This bounds what the backward kernel needs wherever that nears a card's limit.
const SHARED_BYTES_PER_COLUMN: usize = 1200;

/// Whether [`cil`] takes these arguments.
pub fn cil_supported(spec: &BasisSpec, frames: &Tensor, mixers: &Tensor, mix: Option<(&Tensor, &Tensor)>) -> bool {
    let (device, dim) = (frames.device(), spec.dim() as i64);
    let (&[batch, ..], &[channels, ..]) = (&frames.size()[..], &mixers.size()[..]) else { return false };
    let (height, width, features) = (spec.frame.height, spec.frame.width, channels * dim);
    let mix_fits = mix.map_or(features <= OUTPUTS, |(weight, bias)| {
        is_parameter(weight, device, &[OUTPUTS, features]) && is_parameter(bias, device, &[OUTPUTS])
    });
    frames.kind() == Kind::Uint8
        && frames.size() == [batch, spec.stack as i64, height as i64, width as i64, 3]
        && frames.numel() > 0
        && height.is_multiple_of(SQUARE)
        && width.is_multiple_of(2 * SQUARE)
        && patch(spec).is_multiple_of(SQUARE)
        && spec.dim() <= MAX_DIM
        && (1..=MAX_FEATURES).contains(&features)
        && is_parameter(mixers, device, &[channels, dim, dim])
        && mix_fits
        && runs_on(device, SHARED_BYTES_PER_COLUMN * width)
}

/// The side of the area that shares a basis.
fn patch(spec: &BasisSpec) -> usize {
    if spec.neighborhood == Neighborhood::Global { MAX_SIDE.max(spec.frame.height) } else { spec.patch }
}

/// The layer's features as differentiable bf16 `[B, H, W, C * d]`, or with a `mix` the ReLU of that linear map of them.
///
/// `frames` is `u8` `[B, stack, H, W, 3]`, `bases` `i16` `[B, rows, cols, d, d]`, `mixers` f32 `[C, d, d]`, and `mix`
/// an f32 weight `[16, C * d]` and bias. Panics unless [`cil_supported`].
pub fn cil(
    spec: &BasisSpec,
    frames: &Tensor,
    bases: &Tensor,
    mixers: &Tensor,
    mix: Option<(&Tensor, &Tensor)>,
) -> Tensor {
    assert!(
        cil_supported(spec, frames, mixers, mix),
        "the fused color-invariant layer does not support these arguments"
    );
    let (device, batch, channels) = (frames.device(), frames.size()[0], mixers.size()[0]);
    let fits = bases.numel() == batch as usize * spec.values();
    assert!(fits && bases.kind() == Kind::Int16 && bases.device() == device, "the bases do not belong to the frames");
    let features = channels * spec.dim() as i64;
    // Without a mix, the identity passes the features through.
    let options = (Kind::Float, device);
    let (weight, bias) = mix.map_or_else(
        || (Tensor::eye_m(OUTPUTS, features, options), Tensor::zeros(OUTPUTS, options)),
        |(weight, bias)| (weight.shallow_clone(), bias.shallow_clone()),
    );
    let layer = Layer {
        spec: *spec,
        batch,
        channels,
        rectify: mix.is_some(),
        inputs: [aligned(frames), aligned(bases), mixers.detach(), weight.detach()],
    };
    let mut output = layer.forward(&bias);
    let parameters = [mixers, &weight, &bias];
    if cil_torch::needs_grad(&parameters) {
        let saved = output.detach();
        output = cil_torch::with_backward(output, &parameters, move |gradient| layer.backward(&saved, gradient));
    }
    if mix.is_some() { output } else { output.narrow(3, 0, features).contiguous() }
}

/// One call, with arguments that have been checked.
struct Layer {
    spec: BasisSpec,
    batch: i64,
    channels: i64,
    rectify: bool,
    /// The frames, bases, mixers and weight.
    inputs: [Tensor; 4],
}

impl Layer {
    /// A kernel and its number of blocks.
    fn kernel(&self, source: Source, layout: Layout) -> (Kernel, i64) {
        let spec = &self.spec;
        let scale = (SELU_SCALE / 255.0 / f64::from(BASIS_SCALE)) as f32;
        let constants = vec![
            ("HEIGHT", spec.frame.height as i64),
            ("WIDTH", spec.frame.width as i64),
            ("STACK", spec.stack as i64),
            ("DIM", spec.dim() as i64),
            ("CHANNELS", self.channels),
            ("PATCH", patch(spec) as i64),
            ("ABSOLUTE", (spec.fold == Fold::Abs).into()),
            ("RECTIFY", self.rectify.into()),
            ("SCALE_BITS", scale.to_bits().into()),
        ];
        let kernel = Variant { source, layout, constants }.on(self.inputs[0].device());
        let blocks = kernel.blocks_for(self.batch * (spec.frame.height / SQUARE) as i64);
        (kernel, blocks)
    }

    /// The arguments that both kernels start with, followed by `others`.
    fn arguments(&self, others: &[&Tensor]) -> Vec<u64> {
        std::iter::once(self.batch as u64)
            .chain(self.inputs.iter().chain(others.iter().copied()).map(address))
            .collect()
    }

    fn forward(&self, bias: &Tensor) -> Tensor {
        let shape = [self.batch, self.spec.frame.height as i64, self.spec.frame.width as i64, OUTPUTS];
        let output = Tensor::empty(shape, (Kind::BFloat16, bias.device()));
        let (kernel, blocks) = self.kernel(source!("cil_forward.cu"), FORWARD);
        // SAFETY: the inputs have been checked, and the output has the kernel's shape.
        unsafe { kernel.launch(blocks, &self.arguments(&[bias, &output])) };
        output
    }

    /// The gradients of the mixers, the weight and the bias.
    fn backward(&self, output: &Tensor, gradient: &Tensor) -> Vec<Tensor> {
        let dim = self.spec.dim() as i64;
        let shapes = vec![vec![self.channels, dim, dim, dim], vec![OUTPUTS, self.channels * dim], vec![OUTPUTS]];
        let (kernel, blocks) = self.kernel(source!("cil_backward.cu"), BACKWARD);
        let sums = PartialSums::new(blocks * BACKWARD.warps, shapes, output.device());
        let gradient = aligned(gradient);
        // SAFETY: the inputs have been checked, autograd gives the gradient the output's type and shape, and each
        // warp has a row of sums.
        unsafe { kernel.launch(blocks, &self.arguments(&[output, &gradient, &sums.rows])) };
        let mut gradients = totals(&[sums]);
        // The kernel keeps a mixer's gradient apart for each of its features.
        gradients[0] = gradients[0].sum_dim_intlist(1, false, None);
        gradients
    }
}
