//! The robust layer, operation by operation as in `cil_nets::robust::forward_reference`.

use cil_core::{FrameShape, robust::*};

use crate::{
    graph::Value,
    onnx::{int, ints},
};

/// From `f32` frames `[B, stack, H, W, 3]` on the scale of 0 to 255, to the encoder's input `[B, channels, H, W]`.
pub fn forward<'g>(frame: FrameShape, stack: usize, frames: Value<'g>) -> Value<'g> {
    let graph = frames.graph;
    let scalar = |value: f32| graph.scalar(value);
    let (height, width, stack) = (frame.height as i64, frame.width as i64, stack as i64);
    // Planes are `[B, stack, colors, H, W]`. Averaging axis by axis keeps the rounding error of long sums low.
    let average = |planes: Value<'g>| {
        [4, 3, 1].into_iter().fold(planes, |planes, axis| planes.op("ReduceMean", &[], &[ints("axes", &[axis])]))
    };
    let dot = |left: Value<'g>, right: Value<'g>| (left * right).sum(2);
    let sqrt = |value: Value<'g>| value.apply("Sqrt");
    let limit_divisor = |squared: Value<'g>, limit_squared: f32| sqrt(squared / scalar(limit_squared) + scalar(1.0));
    let concatenate =
        |first: Value<'g>, others: &[Value<'g>], axis: i64| first.op("Concat", others, &[int("axis", axis)]);

    let pixels = frames.permute(&[0, 1, 4, 2, 3]) / scalar(255.0);
    let axes = graph.constant(&[3, 3], OPPONENT_AXES.as_flattened());
    let opponent = axes.matmul(pixels.reshape(&[-1, stack, 3, height * width])).reshape(&[-1, stack, 3, height, width]);
    let centered = opponent - average(opponent);
    let (luminance, chroma) = (centered.slice(2, 0..1), centered.slice(2, 1..3));
    let total_variance = average(dot(centered, centered));
    let add_floor = |variance, fraction| variance + total_variance * scalar(fraction) + scalar(ABSOLUTE_FLOOR);

    let luminance_variance = add_floor(average(luminance * luminance), LUMINANCE_FLOOR);
    let residual = chroma - luminance * (average(chroma * luminance) / luminance_variance);
    let chroma = residual / sqrt(add_floor(average(dot(residual, residual)), CHROMA_FLOOR));
    let luminance = luminance / sqrt(luminance_variance);
    let squared_chroma = dot(chroma, chroma);
    let scale = scalar(INVARIANT_GAIN) / limit_divisor(luminance * luminance + squared_chroma, COLOR_LIMIT_SQUARED);

    let sum_neighbors = |axis: i64, side: i64| {
        let [before, after] = [-1, 1].map(|offset| {
            pixels.gather(axis, &(0..side).map(|index| (index + offset).clamp(0, side - 1)).collect::<Vec<_>>())
        });
        before + after
    };
    let laplacian = pixels - (sum_neighbors(3, height) + sum_neighbors(4, width)) * scalar(0.25);
    let squared_edges = dot(laplacian, laplacian);
    let squared_edges = squared_edges / add_floor(average(squared_edges), EDGE_FLOOR);
    let edges = sqrt(squared_edges) * scalar(INVARIANT_GAIN) / limit_divisor(squared_edges, EDGE_LIMIT_SQUARED);
    let per_frame = concatenate(luminance * scale, &[edges], 2);

    let [chroma, squared_chroma, scale, pixels] =
        [chroma, squared_chroma, scale, pixels].map(|planes| planes.slice(1, stack - 1..stack));
    let magnitude = sqrt(squared_chroma);
    let moment = average(chroma * (magnitude / limit_divisor(squared_chroma, WEIGHT_LIMIT_SQUARED)));
    let direction = moment / sqrt(dot(moment, moment) + scalar(ORIENTATION_FLOOR));
    let along = dot(chroma, direction);
    let across = dot(chroma, direction.gather(2, &[1, 0]) * graph.constant(&[2, 1, 1], &[-1f32, 1.0]));
    let skewness = average(across * across.apply("Abs")) / (average(across * across) + scalar(SKEWNESS_FLOOR));
    let across = across * (skewness / sqrt(skewness * skewness + scalar(ORIENTATION_FLOOR)));
    let raw = (pixels - scalar(0.5)) * scalar(RAW_GAIN);
    let newest = concatenate(concatenate(magnitude, &[along, across], 2) * scale, &[raw], 2);

    let per_frame = per_frame.reshape(&[-1, FEATURES_PER_FRAME as i64 * stack, height, width]);
    concatenate(per_frame, &[newest.reshape(&[-1, NEWEST_FRAME_FEATURES as i64, height, width])], 1)
}
