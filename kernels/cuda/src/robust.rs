//! The robust layer and the color augmentation before it, as one launch each.

use cil_core::{ColorMap, robust};
use tch::{Kind, Tensor};

use crate::{
    kernel::{Layout, Variant, address, is_parameter, runs_on},
    nvrtc::source,
};

/// Whether [`compute_robust_features`] and [`apply_color_maps`] accept `frames`.
pub fn supports_frames(frames: &Tensor) -> bool {
    let is_batch = matches!(frames.size()[..], [_, _, _, _, 3]) && frames.numel() > 0;
    is_batch && frames.kind() == Kind::Uint8 && runs_on(frames.device(), 0)
}

fn get_shape_constants([stack, height, width]: [i64; 3]) -> Vec<(&'static str, i64)> {
    vec![("STACK", stack), ("HEIGHT", height), ("WIDTH", width)]
}

fn build_robust_variant(shape: [i64; 3]) -> Variant {
    let floats = [
        ("LUMINANCE_AXIS", robust::OPPONENT_AXES[0][1]),
        ("FIRST_AXIS", -robust::OPPONENT_AXES[1][1]),
        ("SECOND_AXIS", robust::OPPONENT_AXES[2][1]),
        ("ABSOLUTE_FLOOR", robust::ABSOLUTE_FLOOR),
        ("LUMINANCE_FLOOR", robust::LUMINANCE_FLOOR),
        ("CHROMA_FLOOR", robust::CHROMA_FLOOR),
        ("EDGE_FLOOR", robust::EDGE_FLOOR),
        ("COLOR_LIMIT_SQUARED", robust::COLOR_LIMIT_SQUARED),
        ("EDGE_LIMIT_SQUARED", robust::EDGE_LIMIT_SQUARED),
        ("WEIGHT_LIMIT_SQUARED", robust::WEIGHT_LIMIT_SQUARED),
        ("ORIENTATION_FLOOR", robust::ORIENTATION_FLOOR),
        ("SKEWNESS_FLOOR", robust::SKEWNESS_FLOOR),
        ("INVARIANT_GAIN", robust::INVARIANT_GAIN),
        ("RAW_GAIN", robust::RAW_GAIN),
    ];
    let mut constants = get_shape_constants(shape);
    constants.extend(floats.map(|(name, value)| (name, value.to_bits().into())));
    Variant { source: source!("robust.cu"), layout: Layout { warps: 32, stages: 1, blocks: 1 }, constants }
}

fn build_color_map_variant(shape: [i64; 3], [background_height, background_width]: [i64; 2]) -> Variant {
    let mut constants = get_shape_constants(shape);
    constants.extend([("BACKGROUND_HEIGHT", background_height), ("BACKGROUND_WIDTH", background_width)]);
    Variant { source: source!("color_map.cu"), layout: Layout { warps: 16, stages: 1, blocks: 2 }, constants }
}

/// bf16 `[B, H, W, channels]` from `u8` `frames` `[B, stack, H, W, 3]`. Panics unless [`supports_frames`].
pub fn compute_robust_features(frames: &Tensor) -> Tensor {
    assert!(supports_frames(frames), "the fused robust layer does not support these frames");
    let (batch, stack, height, width, _) = frames.size5().expect("five axes were checked");
    let frames = frames.contiguous();
    let channel_count = robust::count_channels(stack as usize) as i64;
    let features = Tensor::empty([batch, height, width, channel_count], (Kind::BFloat16, frames.device()));
    let kernel = build_robust_variant([stack, height, width]).on(frames.device());
    // SAFETY: both tensors are contiguous, and the constants are their own shapes.
    unsafe { kernel.launch(batch, &[address(&frames), address(&features)]) };
    features
}

/// Maps `frames` by `maps`, `f32` `[B, ColorMap::WIDTH]`, over a `u8` `background` `[rows, columns, 3]` that is at
/// least as large as a frame. Panics unless [`supports_frames`].
pub fn apply_color_maps(frames: &Tensor, maps: &Tensor, background: &Tensor) -> Tensor {
    assert!(supports_frames(frames), "the fused color map does not support these frames");
    let (batch, stack, height, width, _) = frames.size5().expect("five axes were checked");
    let device = frames.device();
    assert!(is_parameter(maps, device, &[batch, ColorMap::WIDTH as i64]), "expected one map per observation");
    let [rows, columns, 3] = background.size()[..] else { panic!("the background must be [rows, columns, 3]") };
    assert!(rows >= height && columns >= width, "the background must cover a frame");
    assert!(background.kind() == Kind::Uint8 && background.device() == device, "the background must match the frames");
    let (frames, background) = (frames.contiguous(), background.contiguous());
    let output = frames.empty_like();
    let kernel = build_color_map_variant([stack, height, width], [rows, columns]).on(device);
    // SAFETY: the shapes were checked above, and the kernel clamps each map's window to the background.
    unsafe { kernel.launch(batch * stack, &[&frames, maps, &background, &output].map(address)) };
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_compile_for_ampere_and_hopper() {
        // A CPU build of torch has no NVRTC.
        if !crate::nvrtc::is_available() {
            return;
        }
        for capability in [80, 90] {
            for variant in [build_robust_variant([3, 84, 63]), build_color_map_variant([3, 84, 63], [170, 130])] {
                assert!(!variant.compile(capability).unwrap().cubin.is_empty());
            }
        }
    }
}
