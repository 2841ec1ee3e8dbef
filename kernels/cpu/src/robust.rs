//! The robust layer as one kernel. `cil_nets::robust` holds the reference definition.
//!
//! Every loop runs over contiguous planes, and is vectorized by the compiler for the dispatched instruction set.

use std::array::from_fn;

use cil_core::{FrameShape, robust::*};
use pulp::{Arch, Simd, WithSimd};

/// Independent accumulators in a sum. The count is fixed, so that results do not depend on the instruction set.
const LANES: usize = 16;
/// Vectors that are summed in `f32` before the sum is added to an `f64` total.
const BLOCK_VECTORS: usize = 64;

/// Overwrites `output`, `[B, H, W, count_channels(stack)]`, from `frames`, `[B, stack, H, W, 3]`.
///
/// # Panics
/// If the lengths do not describe the same batch.
pub fn compute_robust_features(frame: FrameShape, stack: usize, frames: &[u8], output: &mut [f32]) {
    assert_eq!(frames.len() * count_channels(stack), output.len() * 3 * stack, "output must have the batch of frames");
    Arch::new().dispatch(Kernel { frame, stack, frames, output });
}

struct Kernel<'a> {
    frame: FrameShape,
    stack: usize,
    frames: &'a [u8],
    output: &'a mut [f32],
}

impl WithSimd for Kernel<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { frame, stack, frames, output } = self;
        let pixel_count = frame.height * frame.width;
        let mut planes = Planes {
            opponent: from_fn(|_| vec![0.0; stack * pixel_count]),
            edges: vec![0.0; stack * pixel_count],
            scales: vec![0.0; stack * pixel_count],
        };
        let images = output.chunks_exact_mut(pixel_count * count_channels(stack));
        for (observation, image) in frames.chunks_exact(stack * frame.bytes()).zip(images) {
            planes.load_opponent_colors(observation);
            planes.compute_squared_laplacians(frame);
            planes.standardize();
            planes.write_features(&observation[observation.len() - frame.bytes()..], image);
        }
    }
}

/// Scratch memory for one observation. Each plane is `[stack, H, W]`.
struct Planes {
    /// Luminance and two chroma coordinates.
    opponent: [Vec<f32>; 3],
    edges: Vec<f32>,
    /// The gain that soft-limits each pixel's standardized color.
    scales: Vec<f32>,
}

impl Planes {
    #[inline(always)]
    fn load_opponent_colors(&mut self, observation: &[u8]) {
        let [luminance, first, second] = &mut self.opponent;
        let scales = [0, 1, 2].map(|axis| OPPONENT_AXES[axis][1].abs() / 255.0);
        let pixels = observation.as_chunks::<3>().0;
        for (((pixel, luminance), first), second) in pixels.iter().zip(luminance).zip(first).zip(second) {
            let (red, green, blue) = (f32::from(pixel[0]), f32::from(pixel[1]), f32::from(pixel[2]));
            *luminance = (red + green + blue) * scales[0];
            *first = (red + red - green - blue) * scales[1];
            *second = (green - blue) * scales[2];
        }
    }

    /// The squared distance of each pixel from the mean of its four neighbors, with replicated borders.
    #[inline(always)]
    fn compute_squared_laplacians(&mut self, FrameShape { height, width }: FrameShape) {
        #[inline(always)]
        fn square_laplacian(center: f32, up: f32, down: f32, left: f32, right: f32) -> f32 {
            let laplacian = center - 0.25 * ((up + down) + (left + right));
            laplacian * laplacian
        }
        // Treat the stack as one flat array first. That is wrong only on the borders, which are overwritten below.
        self.edges.fill(0.0);
        if height > 2 {
            let count = self.edges.len() - 2 * width;
            for plane in &self.opponent {
                let edges = &mut self.edges[width..][..count];
                let (up, center, down) = (&plane[..count], &plane[width..][..count], &plane[2 * width..][..count]);
                let (left, right) = (&plane[width - 1..][..count], &plane[width + 1..][..count]);
                for index in 0..count {
                    edges[index] += square_laplacian(center[index], up[index], down[index], left[index], right[index]);
                }
            }
        }
        for (row_index, edges) in self.edges.chunks_exact_mut(width).enumerate() {
            let y = row_index % height;
            let row_starts = [row_index, row_index - usize::from(y > 0), row_index + usize::from(y + 1 < height)];
            let [center, up, down] = row_starts.map(|row| row * width);
            let step = if y == 0 || y + 1 == height { 1 } else { (width - 1).max(1) };
            for x in (0..width).step_by(step) {
                let (left, right) = (center + x.saturating_sub(1), center + (x + 1).min(width - 1));
                edges[x] = 0.0;
                for plane in &self.opponent {
                    edges[x] +=
                        square_laplacian(plane[center + x], plane[up + x], plane[down + x], plane[left], plane[right]);
                }
            }
        }
    }

    /// Replaces the colors by standardized luminance and residual chroma, and the Laplacians by the edge feature.
    #[inline(always)]
    fn standardize(&mut self) {
        let Self { opponent: [luminance, first, second], edges, scales } = self;
        let [luminance_mean, first_mean, second_mean, edge_energy] = compute_means(
            [luminance, first, second, edges],
            #[inline(always)]
            |values| values,
        );
        let [luminance_variance, first_covariance, second_covariance, chroma_variance] = compute_means(
            [luminance, first, second],
            #[inline(always)]
            |[luminance, first, second]| {
                let (luminance, first, second) = (luminance - luminance_mean, first - first_mean, second - second_mean);
                [luminance * luminance, luminance * first, luminance * second, first * first + second * second]
            },
        );
        let total_variance = luminance_variance + chroma_variance;
        let floored_variance = luminance_variance + LUMINANCE_FLOOR * total_variance + ABSOLUTE_FLOOR;
        let first_slope = first_covariance / floored_variance;
        let second_slope = second_covariance / floored_variance;
        let residual_variance = chroma_variance
            - (first_slope * first_slope + second_slope * second_slope) * (2.0 * floored_variance - luminance_variance);
        let luminance_scale = floored_variance.sqrt().recip();
        let chroma_scale = (residual_variance + CHROMA_FLOOR * total_variance + ABSOLUTE_FLOOR).sqrt().recip();
        let floored_edge_energy = edge_energy + EDGE_FLOOR * total_variance + ABSOLUTE_FLOOR;

        for (((luminance, first), second), scale) in luminance.iter_mut().zip(first).zip(second).zip(scales) {
            let centered = *luminance - luminance_mean;
            *first = (*first - first_mean - first_slope * centered) * chroma_scale;
            *second = (*second - second_mean - second_slope * centered) * chroma_scale;
            let standardized = centered * luminance_scale;
            let squared_norm = standardized * standardized + *first * *first + *second * *second;
            *scale = INVARIANT_GAIN / (1.0 + squared_norm * COLOR_LIMIT_SQUARED.recip()).sqrt();
            *luminance = standardized * *scale;
        }
        for edge in edges {
            *edge = INVARIANT_GAIN * (*edge / (floored_edge_energy + *edge * EDGE_LIMIT_SQUARED.recip())).sqrt();
        }
    }

    #[inline(always)]
    fn write_features(&self, newest_frame: &[u8], image: &mut [f32]) {
        let pixels = newest_frame.as_chunks::<3>().0;
        let channel_count = image.len() / pixels.len();
        let frames = self.opponent[0].chunks_exact(pixels.len()).zip(self.edges.chunks_exact(pixels.len()));
        for (frame_index, (luminance, edges)) in frames.enumerate() {
            for ((features, &luminance), &edge) in image.chunks_exact_mut(channel_count).zip(luminance).zip(edges) {
                features[FEATURES_PER_FRAME * frame_index..][..FEATURES_PER_FRAME].copy_from_slice(&[luminance, edge]);
            }
        }
        let newest = self.edges.len() - pixels.len()..;
        let (first, second) = (&self.opponent[1][newest.clone()], &self.opponent[2][newest.clone()]);
        let [along, across] = find_hue_axes(first, second);
        let chroma = first.iter().zip(second).zip(&self.scales[newest]);
        for ((features, pixel), ((&first, &second), &scale)) in
            image.chunks_exact_mut(channel_count).zip(pixels).zip(chroma)
        {
            let (first, second) = (first * scale, second * scale);
            let raw = |channel: usize| f32::from(pixel[channel]) * (RAW_GAIN / 255.0) - 0.5 * RAW_GAIN;
            features[channel_count - NEWEST_FRAME_FEATURES..].copy_from_slice(&[
                (first * first + second * second).sqrt(),
                first * along[0] + second * along[1],
                first * across[0] + second * across[1],
                raw(0),
                raw(1),
                raw(2),
            ]);
        }
    }
}

/// The chroma directions along and across the dominant hue. Each is shortened where it is poorly determined.
#[inline(always)]
fn find_hue_axes(first: &[f32], second: &[f32]) -> [[f32; 2]; 2] {
    let moment = compute_means(
        [first, second],
        #[inline(always)]
        |[first, second]| {
            let squared = first * first + second * second;
            let weight = (squared / (1.0 + squared * WEIGHT_LIMIT_SQUARED.recip())).sqrt();
            [first * weight, second * weight]
        },
    );
    let length = (moment[0] * moment[0] + moment[1] * moment[1] + ORIENTATION_FLOOR).sqrt();
    let along = moment.map(|coordinate| coordinate / length);
    let [signed_square, square] = compute_means(
        [first, second],
        #[inline(always)]
        |[first, second]| {
            let across = second * along[0] - first * along[1];
            [across * across.abs(), across * across]
        },
    );
    let skewness = signed_square / (square + SKEWNESS_FLOOR);
    let sign = skewness / (skewness * skewness + ORIENTATION_FLOOR).sqrt();
    [along, [-sign * along[1], sign * along[0]]]
}

/// The mean of each of the `terms` over the elements of `planes`, which have equal lengths.
#[inline(always)]
fn compute_means<const INPUTS: usize, const OUTPUTS: usize>(
    planes: [&[f32]; INPUTS],
    terms: impl Fn([f32; INPUTS]) -> [f32; OUTPUTS],
) -> [f32; OUTPUTS] {
    let length = planes[0].len();
    let mut totals = [0f64; OUTPUTS];
    for start in (0..length).step_by(BLOCK_VECTORS * LANES) {
        let count = (length - start).min(BLOCK_VECTORS * LANES);
        let block = planes.map(|plane| &plane[start..][..count]);
        // Two simple loops vectorize reliably, where one fused loop does not.
        let mut values = [[0f32; BLOCK_VECTORS * LANES]; OUTPUTS];
        for index in 0..count {
            let results = terms(from_fn(|input| block[input][index]));
            for output in 0..OUTPUTS {
                values[output][index] = results[output];
            }
        }
        for (total, values) in totals.iter_mut().zip(&values) {
            let mut sums = [0f32; LANES];
            for vector in &values.as_chunks::<LANES>().0[..count.div_ceil(LANES)] {
                for lane in 0..LANES {
                    sums[lane] += vector[lane];
                }
            }
            *total += f64::from(sums.iter().sum::<f32>());
        }
    }
    totals.map(|total| (total / length as f64) as f32)
}
