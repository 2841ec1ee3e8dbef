//! The parameters of one sample's color augmentation, in the layout that the CPU and CUDA kernels read.

use bytemuck::{Pod, Zeroable};

/// Maps a pixel x and the background pixel b behind it, both from 0 to 1, to
/// `tone_curve(clamp(matrix x + background_matrix b + offset, 0, 1))`. Before that, a chroma key may replace x by
/// `clamp(2b - 128/255, 0, 1)`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ColorMap {
    pub matrix: [[f32; 3]; 3],
    pub background_matrix: [[f32; 3]; 3],
    pub offset: [f32; 3],
    /// The tone curve interpolates from y towards y² by this weight, or towards √y by its negative.
    pub tone: f32,
    /// Row and column of the background texture behind the first pixel of the oldest frame. They are integers.
    pub background_origin: [f32; 2],
    /// Added to the origin for each later frame. They are integers.
    pub background_velocity: [f32; 2],
    /// The index of the pixel, in the oldest frame, whose color is the chroma key. It is an integer.
    pub key_index: f32,
    /// Pixels whose squared distance from the key, in 8-bit levels, is below this integer are replaced.
    pub key_radius_squared: f32,
}

impl ColorMap {
    /// The number of `f32` values in one map.
    pub const WIDTH: usize = size_of::<Self>() / size_of::<f32>();
    pub const IDENTITY: Self = Self {
        matrix: [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        background_matrix: [[0.0; 3]; 3],
        offset: [0.0; 3],
        tone: 0.0,
        background_origin: [0.0; 2],
        background_velocity: [0.0; 2],
        key_index: 0.0,
        key_radius_squared: 0.0,
    };
}
