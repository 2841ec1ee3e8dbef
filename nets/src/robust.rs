//! The robust layer: its reference definition, and the choice of a fused kernel. It has no parameters.

use cil_core::{FrameShape, robust::*};
use cil_torch::{as_mut_slice, as_slice};
use tch::{Device, Kind, Tensor};

use crate::Math;

/// The definition in `docs/cil.md`, on any device and in the type `kind`.
///
/// `frames` is `[B, stack, H, W, 3]` from 0 to 255. The result is `[B, H, W, count_channels(stack)]`.
pub fn forward_reference(frames: &Tensor, kind: Kind) -> Tensor {
    let average = |planes: &Tensor| planes.mean_dim([1, 2, 3].as_slice(), true, None);
    let soft_limit = |squared: &Tensor, limit_squared: f32| (squared / f64::from(limit_squared) + 1.0).rsqrt();
    let pixels = frames.to_kind(kind) / 255.0;
    let colors = pixels.unbind(4);
    let [luminance, first, second] = OPPONENT_AXES.map(|axis| {
        let plane = &colors[0] * f64::from(axis[0]) + &colors[1] * f64::from(axis[1]) + &colors[2] * f64::from(axis[2]);
        &plane - average(&plane)
    });
    let total_variance = average(&(luminance.square() + first.square() + second.square()));
    let add_floor =
        |variance: Tensor, fraction: f32| variance + &total_variance * f64::from(fraction) + f64::from(ABSOLUTE_FLOOR);

    // Regress the luminance out of the chroma, and standardize both.
    let luminance_variance = add_floor(average(&luminance.square()), LUMINANCE_FLOOR);
    let residuals =
        [first, second].map(|plane| &plane - &luminance * (average(&(&plane * &luminance)) / &luminance_variance));
    let chroma_variance = add_floor(average(&(residuals[0].square() + residuals[1].square())), CHROMA_FLOOR);
    let [first, second] = residuals.map(|plane| plane * chroma_variance.rsqrt());
    let luminance = luminance * luminance_variance.rsqrt();
    let squared_chroma = first.square() + second.square();
    let scale = soft_limit(&(luminance.square() + &squared_chroma), COLOR_LIMIT_SQUARED) * f64::from(INVARIANT_GAIN);

    let squared_edges = compute_laplacian(&pixels).square().sum_dim_intlist(4, false, None);
    let squared_edges = &squared_edges / add_floor(average(&squared_edges), EDGE_FLOOR);
    let edges = squared_edges.sqrt() * soft_limit(&squared_edges, EDGE_LIMIT_SQUARED) * f64::from(INVARIANT_GAIN);
    let per_frame = Tensor::stack(&[luminance * &scale, edges], 4).permute([0, 2, 3, 1, 4]).flatten(3, 4);

    // Express the newest frame's chroma relative to its own dominant hue.
    let [first, second, squared_chroma, scale, pixels] =
        [first, second, squared_chroma, scale, pixels].map(|planes| planes.narrow(1, -1, 1));
    let magnitude = squared_chroma.sqrt();
    let weight = &magnitude * soft_limit(&squared_chroma, WEIGHT_LIMIT_SQUARED);
    let moment = [&first, &second].map(|plane| average(&(plane * &weight)));
    let length = (moment[0].square() + moment[1].square() + f64::from(ORIENTATION_FLOOR)).sqrt();
    let along = (&first * &moment[0] + &second * &moment[1]) / &length;
    let across = (&second * &moment[0] - &first * &moment[1]) / &length;
    let skewness = average(&(&across * across.abs())) / (average(&across.square()) + f64::from(SKEWNESS_FLOOR));
    let across = across * (&skewness / (skewness.square() + f64::from(ORIENTATION_FLOOR)).sqrt());
    let chroma = Tensor::stack(&[magnitude, along, across], 4) * scale.unsqueeze(4);

    let raw = (pixels - 0.5) * f64::from(RAW_GAIN);
    Tensor::cat(&[per_frame, chroma.squeeze_dim(1), raw.squeeze_dim(1)], 3)
}

/// Each pixel minus the mean of its four neighbors, with replicated borders.
fn compute_laplacian(pixels: &Tensor) -> Tensor {
    let sum_neighbors = |axis: i64| {
        let padded = Tensor::cat(&[&pixels.narrow(axis, 0, 1), pixels, &pixels.narrow(axis, -1, 1)], axis);
        padded.slice(axis, 0, -2, 1) + padded.slice(axis, 2, None, 1)
    };
    pixels - (sum_neighbors(2) + sum_neighbors(3)) * 0.25
}

/// [`forward_reference`] of `u8` frames, by the fastest implementation that `math` allows.
pub(crate) fn forward(frames: &Tensor, math: Math) -> Tensor {
    if math == Math::FusedBf16 && cil_kernels_cuda::supports_frames(frames) {
        return cil_kernels_cuda::compute_robust_features(frames);
    }
    if frames.device() != Device::Cpu {
        return forward_reference(frames, Kind::Float).to_kind(math.kind());
    }
    let (batch, stack, height, width, _) = frames.size5().expect("a batch of frame stacks");
    let frame = FrameShape { height: height as usize, width: width as usize };
    let channel_count = count_channels(stack as usize) as i64;
    let mut features = Tensor::empty([batch, height, width, channel_count], (Kind::Float, Device::Cpu));
    let frames = frames.contiguous();
    // SAFETY: frames are written only between passes, and `features` is new.
    unsafe {
        cil_kernels_cpu::compute_robust_features(frame, stack as usize, as_slice(&frames), as_mut_slice(&mut features));
    }
    features
}

#[cfg(test)]
mod tests {
    use cil_core::seed::{Generator, Stream, generator};
    use nalgebra::{Rotation3, Vector3};
    use rand::RngExt;

    use super::*;

    /// Two observations of rectangles on a background, with `color_count` colors each.
    fn draw_scenes(rng: &mut Generator, [stack, height, width]: [i64; 3], color_count: usize) -> Tensor {
        let frames = Tensor::zeros([2, stack, height, width, 3], (Kind::Uint8, Device::Cpu));
        for observation in frames.unbind(0) {
            for color_index in 0..color_count {
                let mut region = observation.shallow_clone();
                for (axis, side) in (0..).zip([stack, height, width]).filter(|_| color_index > 0) {
                    let start = rng.random_range(0..side);
                    region = region.slice(axis, if axis == 0 { -1 - start } else { start }, start + 1 + side, 1);
                }
                region.copy_(&Tensor::from_slice(&rng.random::<[u8; 3]>()));
            }
        }
        frames
    }

    fn compute_max_error(actual: &Tensor, expected: &Tensor) -> f64 {
        (actual - expected).abs().max().double_value(&[])
    }

    #[test]
    fn the_cpu_kernel_matches_the_float64_definition() {
        let mut rng = generator(0, Stream::Weights, 0);
        for case in 0..200 {
            let max_side = [1, 2, 3, 20, 70][case % 5];
            let shape = [rng.random_range(1..=5), rng.random_range(1..=max_side), rng.random_range(1..=max_side)];
            let frames = draw_scenes(&mut rng, shape, [1, 2, 3, 6, 40][case / 5 % 5]);
            let error = compute_max_error(&forward(&frames, Math::Float), &forward_reference(&frames, Kind::Double));
            assert!(error < 2e-3, "{shape:?} in case {case}: {error}");
        }
    }

    #[test]
    fn only_the_raw_features_change_under_hue_reflection_saturation_brightness_and_contrast() {
        let mut rng = generator(1, Stream::Weights, 0);
        let gray_axis = Vector3::new(1.0, 1.0, 1.0).normalize();
        let to_gray = Tensor::full([3, 3], 1.0 / 3.0, (Kind::Double, Device::Cpu));
        for _ in 0..30 {
            let frames = draw_scenes(&mut rng, [3, 12, 16], 30).to_kind(Kind::Double);
            let rotation = Rotation3::new(gray_axis * rng.random_range(0.0..6.3));
            let rotation = Tensor::from_slice(rotation.matrix().as_slice()).view([3, 3]);
            // The variance floors make the invariance to a change of scale approximate.
            for (recolored, tolerance) in [
                (frames.matmul(&rotation) + 40.0, 1e-4),
                (frames.flip(4), 1e-4),
                (&frames * 0.6 + 50.0, 0.02),
                (frames.matmul(&to_gray).lerp(&frames, 0.8), 0.3),
            ] {
                let [expected, actual] = [&frames, &recolored].map(|frames| forward_reference(frames, Kind::Double));
                let error = compute_max_error(&actual.slice(3, 0, -3, 1), &expected.slice(3, 0, -3, 1));
                assert!(error < tolerance, "{error} exceeds {tolerance}");
                assert!(compute_max_error(&actual.narrow(3, -3, 3), &expected.narrow(3, -3, 3)) > 1e-3);
            }
        }
    }
}
