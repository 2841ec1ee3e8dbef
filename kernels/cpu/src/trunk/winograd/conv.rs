//! The convolution itself.

use pulp::{Arch, Scalar, Simd};

use super::{
    Lot, POINTS, Pass, Retap, UNIT_POINT, Workspace, slot,
    transforms::{Line, Tile},
};
use crate::{
    matrix::Matrix,
    product::{Left, Overwrite, multiply_vectors},
    trunk::{filter::Taps, work::Work},
};

pub struct Conv {
    /// `[POINTS, inputs, outputs]`
    weights: Matrix<Scalar>,
    bias: Matrix<Scalar>,
    channels: [usize; 2],
    padding: isize,
}

impl Conv {
    pub fn new(arch: Arch, taps: &Taps, bias: Matrix<Scalar>) -> Self {
        let weights = arch.dispatch(Retap::<3, 6>(&taps.values));
        Self { weights, bias, channels: [taps.inputs, taps.outputs], padding: taps.padding }
    }

    pub fn apply(&self, arch: Arch, work: Work, workspace: &mut Workspace) {
        Applied { conv: self, work, workspace }.dispatch(arch, self.channels);
    }
}

struct Applied<'a> {
    conv: &'a Conv,
    work: Work<'a>,
    workspace: &'a mut Workspace,
}

impl Pass for Applied<'_> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S, inputs: usize, outputs: usize) {
        let (conv, slot) = (self.conv, slot(inputs.max(outputs)));
        for lot in Lot::all(self.work.out.shape) {
            let points = self.workspace.points.floats_mut();
            lot.windows(simd, (self.work.input, inputs, conv.padding), (&mut points[slot..], slot));
            // Each point's products take the place of the point before, which halves the memory in use.
            for point in 0..POINTS {
                self.workspace.wanted.advance(outputs / 2);
                let (products, windows) = points[point * slot..].split_at_mut(slot);
                let windows = Left::new(windows, lot.tiles.len(), inputs, inputs);
                let (weights, products) = (S::as_simd_f32s(conv.weights.row(point)).0, S::as_mut_simd_f32s(products).0);
                multiply_vectors(simd, windows, weights, products, outputs / S::F32_LANES, Overwrite);
            }
            self.finish(simd, &lot, outputs / S::F32_LANES, slot / S::F32_LANES);
        }
    }
}

impl Applied<'_> {
    #[inline(always)]
    fn finish<S: Simd>(&mut self, simd: S, lot: &Lot, vectors: usize, slot: usize) {
        let (points, bias) =
            (S::as_simd_f32s(self.workspace.points.floats()).0, S::as_simd_f32s(self.conv.bias.floats()).0);
        for (tile, corner) in lot.corners().enumerate() {
            for (vector, &bias) in bias[..vectors].iter().enumerate() {
                let points = &points[tile * vectors + vector..][..=(POINTS - 1) * slot];
                let mut sums = [bias; 16];
                <Tile as Line<6, 4>>::square(
                    simd,
                    #[inline(always)]
                    |row, column| {
                        // SAFETY: `points` was cut to reach the last one.
                        let product = unsafe { *points.get_unchecked((row * 6 + column) * slot) };
                        if row * 6 + column == UNIT_POINT { simd.add_f32s(product, bias) } else { product }
                    },
                    #[inline(always)]
                    |row, column, value| sums[row * 4 + column] = value,
                );
                self.work.finish::<S, 16, 4>(simd, sums, corner, [vector, vectors]);
            }
        }
    }
}
