//! An image that convolutions can read past the edge of.

use pulp::Scalar;

use crate::matrix::Matrix;

/// Zero pixels between one row and the next, and zero rows above and below: as far as a tile and its window overhang.
const GAP: usize = 3;
const ABOVE: usize = 2;
const BELOW: usize = 5;
/// Pixels after the last row, for a block that overhangs it. What it makes of them is dropped.
const SLACK: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Shape {
    pub fn values(self) -> usize {
        self.height * self.width * self.channels
    }
}

/// Channels last, with a border of zeros.
pub struct Image {
    pub shape: Shape,
    floats: Matrix<Scalar>,
}

impl Image {
    pub fn zeros(shape: Shape) -> Self {
        let pixels = GAP + (ABOVE + shape.height + BELOW) * (shape.width + GAP) + SLACK;
        Self { shape, floats: Matrix::zeros(1, pixels * shape.channels) }
    }

    /// The values from one row to the next.
    #[inline(always)]
    pub fn pitch(&self) -> usize {
        (self.shape.width + GAP) * self.shape.channels
    }

    #[inline(always)]
    fn place(&self, y: isize, x: isize) -> usize {
        (y + ABOVE as isize) as usize * self.pitch() + (x + GAP as isize) as usize * self.shape.channels
    }

    /// All values from pixel (`y`, `x`) on, which may be in the border.
    #[inline(always)]
    pub fn at(&self, y: isize, x: isize) -> &[f32] {
        &self.floats.floats()[self.place(y, x)..]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, y: isize, x: isize) -> &mut [f32] {
        let place = self.place(y, x);
        &mut self.floats.floats_mut()[place..]
    }

    #[inline(always)]
    pub fn row(&self, y: usize) -> &[f32] {
        &self.at(y as isize, 0)[..self.shape.width * self.shape.channels]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, y: usize) -> &mut [f32] {
        let values = self.shape.width * self.shape.channels;
        &mut self.at_mut(y as isize, 0)[..values]
    }

    /// All its rows, with the gaps between them.
    pub fn rows(&self) -> &[f32] {
        &self.at(0, 0)[..self.shape.height * self.pitch()]
    }

    /// From `[height, width, channels]`.
    pub fn load(&mut self, values: &[f32]) {
        let rows = values.chunks(self.shape.width * self.shape.channels);
        rows.enumerate().for_each(|(y, row)| self.row_mut(y).copy_from_slice(row));
    }

    /// To `[height, width, channels]`, which may leave out the last channels.
    pub fn store(&self, values: &mut [f32]) {
        let Shape { height, width, channels } = self.shape;
        let kept = values.len() / (height * width);
        for (y, row) in values.chunks_mut(width * kept).enumerate() {
            if kept == channels {
                row.copy_from_slice(self.row(y));
                continue;
            }
            for (to, from) in row.chunks_mut(kept).zip(self.row(y).chunks(channels)) {
                to.copy_from_slice(&from[..kept]);
            }
        }
    }
}
