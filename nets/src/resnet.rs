//! The paper's ResNet.

use tch::Tensor;

use crate::{
    Math,
    ops::{all_to, channels_first, conv},
};

pub(crate) const WIDTHS: [usize; 3] = [16, 32, 32];
/// One that changes the width, then two residual blocks of two.
pub const CONVS_PER_STAGE: usize = 5;

/// The definition, in the type of `weights`: a weight and a bias for each convolution.
pub fn plain(input: &Tensor, weights: &[Tensor]) -> Tensor {
    channels_first(input, weights[0].kind(), |mut x| {
        for stage in weights.chunks(2 * CONVS_PER_STAGE) {
            x = conv(&x, &stage[..2], 1, 1).max_pool2d([3; 2], [2; 2], [1; 2], [1; 2], false);
            for block in stage[2..].chunks(4) {
                // The skip path carries relu(x), as in the code that the paper builds on.
                let skip = x.relu_();
                x = conv(&conv(&skip, &block[..2], 1, 1).relu_(), &block[2..], 1, 1);
                x += skip;
            }
        }
        x.relu_()
    })
}

pub(crate) fn forward(input: &Tensor, weights: &[Tensor], math: Math) -> Tensor {
    if math == Math::FusedBf16 && cil_kernels_cuda::resnet_supported(input, weights) {
        return cil_kernels_cuda::resnet(input, weights);
    }
    plain(input, &all_to(weights, math.kind()))
}
