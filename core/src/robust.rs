//! The constants of the robust layer, which `docs/cil.md` defines. They are part of the snapshot format.

/// Rows of the orthonormal opponent transform: luminance, then two chroma axes.
pub const OPPONENT_AXES: [[f32; 3]; 3] = [
    [0.577_350_26, 0.577_350_26, 0.577_350_26],
    [0.816_496_6, -0.408_248_3, -0.408_248_3],
    [0.0, std::f32::consts::FRAC_1_SQRT_2, -std::f32::consts::FRAC_1_SQRT_2],
];
/// Added to every variance, so that 8-bit rounding noise in a flat frame is not amplified.
pub const ABSOLUTE_FLOOR: f32 = 1e-5;
/// Fraction of the total color variance that is added to the luminance variance.
pub const LUMINANCE_FLOOR: f32 = 0.02;
/// Fraction of the total color variance that is added to the residual chroma variance.
pub const CHROMA_FLOOR: f32 = 0.005;
/// Fraction of the total color variance that is added to the mean squared Laplacian.
pub const EDGE_FLOOR: f32 = 0.001;
/// Squared asymptote of the standardized color, in standard deviations.
pub const COLOR_LIMIT_SQUARED: f32 = 16.0;
/// Squared asymptote of the normalized edge strength.
pub const EDGE_LIMIT_SQUARED: f32 = 4.0;
/// Squared asymptote of a pixel's weight in the dominant hue.
pub const WEIGHT_LIMIT_SQUARED: f32 = 2.0;
/// The two hue features fade to zero as the squared moment that orients them falls below this value.
pub const ORIENTATION_FLOOR: f32 = 0.002;
/// Added to the mean square that normalizes the skewness across the dominant hue.
pub const SKEWNESS_FLOOR: f32 = 0.01;
/// Scale of the invariant features.
pub const INVARIANT_GAIN: f32 = 0.5;
/// Scale of the raw color features. It is low, so that gradient descent fits the invariant features first.
pub const RAW_GAIN: f32 = 0.25;

/// Luminance and edge strength.
pub const FEATURES_PER_FRAME: usize = 2;
/// Of the newest frame only: chroma magnitude, chroma along and across the dominant hue, and raw red, green and blue.
pub const NEWEST_FRAME_FEATURES: usize = 6;

/// Output channels of the layer for an observation of `stack` frames.
pub const fn count_channels(stack: usize) -> usize {
    FEATURES_PER_FRAME * stack + NEWEST_FRAME_FEATURES
}
