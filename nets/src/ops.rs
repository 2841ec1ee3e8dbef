//! Layers as functions. Images keep their channels last in memory, which is fastest on every device.

use tch::{Kind, Tensor};

use crate::dense;

/// Runs `trunk` on a view of `input` in libtorch's order, `[B, C, H, W]`, and views the result in ours again.
pub fn channels_first(input: &Tensor, kind: Kind, trunk: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    trunk(to_unit(input, kind).permute([0, 3, 1, 2])).permute([0, 2, 3, 1])
}

/// Converts to `kind`, and brings `u8` pixels to 0..1.
pub fn to_unit(input: &Tensor, kind: Kind) -> Tensor {
    if input.kind() == Kind::Uint8 { input.to_kind(kind) / 255.0 } else { input.to_kind(kind) }
}

/// 3x3, inside [`channels_first`]. `layer` is a weight and a bias.
pub fn conv(x: &Tensor, layer: &[Tensor], stride: i64, padding: i64) -> Tensor {
    x.conv2d(&layer[0].permute([0, 3, 1, 2]), Some(&layer[1]), [stride; 2], [padding; 2], [1; 2], 1)
}

/// In the type of `x`. `layer` starts with a weight and a bias.
pub fn linear(x: &Tensor, layer: &[Tensor]) -> Tensor {
    let [weight, bias] = [0, 1].map(|part| layer[part].to_kind(x.kind()));
    if dense::suits(x) { dense::forward(x, &weight, &bias) } else { x.linear(&weight, Some(bias)) }
}

pub fn all_to(tensors: &[Tensor], kind: Kind) -> Vec<Tensor> {
    tensors.iter().map(|tensor| tensor.to_kind(kind)).collect()
}
