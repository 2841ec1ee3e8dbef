//! The color-invariant layer: its plain definition, and the choice of a fused kernel.

pub(crate) mod cpu;
mod mixers;

use cil_core::{BASIS_SCALE, BasisSpec, Fold, Neighborhood, SELU_SCALE};
pub use mixers::Mixers;
use tch::{Device, Tensor};

use crate::Math;

/// The weight `[M, C * d]` and bias `[M]` of the per-pixel map that may follow the layer.
pub type Mix<'a> = Option<(&'a Tensor, &'a Tensor)>;

/// The definition, on any device and in the type of `mixers`.
///
/// `frames` is `[B, stack, H, W, 3]` from 0 to 255, `bases` is `[B, rows, cols, d, d]` times [`BASIS_SCALE`], and
/// `mixers` is `[C, d, d]`. The result is `[B, H, W, C * d]`, or `[B, H, W, M]` after a mix.
pub fn plain(spec: &BasisSpec, frames: &Tensor, bases: &Tensor, mixers: &Tensor, mix: Mix) -> Tensor {
    let kind = mixers.kind();
    let [height, width, inputs, d] =
        [spec.frame.height, spec.frame.width, spec.input_frames(), spec.dim()].map(|n| n as i64);
    let (rows, cols) = (spec.grid().0 as i64, spec.grid().1 as i64);
    let (tall, wide) = match spec.neighborhood {
        Neighborhood::Global => (height, width),
        Neighborhood::Local(_) => (spec.patch as i64, spec.patch as i64),
    };
    let batch = frames.size()[0];

    let newer = frames.narrow(1, spec.stack as i64 - inputs, inputs).permute([0, 2, 3, 1, 4]).flatten(3, 4);
    let padded = newer.constant_pad_nd([0, 0, 0, cols * wide - width, 0, rows * tall - height]).to_kind(kind);
    let patches = padded.reshape([batch, rows, tall, cols, wide, d]).transpose(2, 3).flatten(3, 4);

    let bases = bases.to_kind(kind).view([batch, rows, cols, d, d]) * (SELU_SCALE / 255.0 / f64::from(BASIS_SCALE));
    let folded = Tensor::einsum("cij,brsjk->brsick", &[mixers, &bases], None::<i64>).flatten(4, 5);
    let mut features = patches.matmul(&folded);
    if spec.fold == Fold::Abs {
        features = features.abs();
    }
    if let Some((weight, bias)) = mix {
        features = features.linear(weight, Some(bias)).relu();
    }
    let image = features.view([batch, rows, cols, tall, wide, -1]).transpose(2, 3);
    image.reshape([batch, rows * tall, cols * wide, -1]).narrow(1, 0, height).narrow(2, 0, width)
}

/// [`plain`] by the fastest route that `math` allows. Frames are `u8`, bases `i16` and
/// weights `f32`.
pub fn forward(spec: &BasisSpec, frames: &Tensor, bases: &Tensor, mixers: &Tensor, mix: Mix, math: Math) -> Tensor {
    if frames.device() == Device::Cpu {
        cpu::forward(spec, frames, bases, mixers, mix)
    } else if math == Math::FusedBf16 && cil_kernels_cuda::cil_supported(spec, frames, mixers, mix) {
        cil_kernels_cuda::cil(spec, frames, bases, mixers, mix)
    } else {
        plain(spec, frames, bases, mixers, mix).to_kind(math.kind())
    }
}
