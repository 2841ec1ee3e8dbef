//! The gradient by the weights, summed over images before its one transform.

use pulp::{Arch, Scalar, Simd};

use super::{Lot, POINTS, Pass, Retap, UNIT_POINT, Workspace, slot, transforms::Tile};
use crate::{
    matrix::Matrix,
    product::{Add, Left, multiply_vectors},
    trunk::image::Image,
};

pub struct Correlation {
    /// `[POINTS, inputs, outputs]`
    weight: Matrix<Scalar>,
    bias: Matrix<Scalar>,
}

impl Correlation {
    pub fn zeros(inputs: usize, outputs: usize) -> Self {
        Self { weight: Matrix::zeros(POINTS, inputs * outputs), bias: Matrix::zeros(1, outputs) }
    }

    pub fn add(&mut self, arch: Arch, padding: usize, [input, gradient]: [&Image; 2], workspace: &mut Workspace) {
        let channels = [input.shape.channels, gradient.shape.channels];
        Added { sums: self, padding: padding as isize, input, gradient, workspace }.dispatch(arch, channels);
    }

    /// The weight's `[3, 3, inputs, outputs]`, and the bias's.
    pub fn finish(self, arch: Arch) -> [Matrix<Scalar>; 2] {
        [arch.dispatch(Retap::<6, 3>(&self.weight)), self.bias]
    }
}

struct Added<'a> {
    sums: &'a mut Correlation,
    padding: isize,
    input: &'a Image,
    gradient: &'a Image,
    workspace: &'a mut Workspace,
}

impl Pass for Added<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S, inputs: usize, outputs: usize) {
        let (windows, slopes) = self.workspace.points.floats_mut().split_at_mut(POINTS * slot(inputs));
        let vectors = outputs / S::F32_LANES;
        for lot in Lot::all(self.gradient.shape) {
            lot.windows(simd, (self.input, inputs, self.padding), (windows, slot(inputs)));
            lot.gather::<S, Tile, 4>(simd, (self.gradient, outputs, 0), (slopes, slot(outputs)));
            for point in 0..POINTS {
                self.workspace.wanted.advance(outputs / 2);
                let windows = Left::new(&windows[point * slot(inputs)..], lot.tiles.len(), inputs, inputs);
                let slopes = S::as_simd_f32s(&slopes[point * slot(outputs)..]).0;
                let sums = S::as_mut_simd_f32s(self.sums.weight.row_mut(point)).0;
                multiply_vectors(simd, windows.transposed(), slopes, sums, vectors, Add);
            }
            let totals = S::as_simd_f32s(&slopes[UNIT_POINT * slot(outputs)..]).0;
            for (vector, sum) in S::as_mut_simd_f32s(self.sums.bias.floats_mut()).0.iter_mut().enumerate() {
                for tile in 0..lot.tiles.len() {
                    *sum = simd.add_f32s(*sum, totals[tile * vectors + vector]);
                }
            }
        }
    }
}
