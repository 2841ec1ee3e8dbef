//! The definition of the bases, in plain and slow float64.

use cil_core::{Basis, BasisSpec, Fold, Neighborhood};
use nalgebra::DMatrix;

/// The bases `[rows, cols, d, d]` of one observation `[stack, H, W, 3]` whose pixels are on the scale of 0 to 255.
///
/// Under [`Fold::Abs`] the sign of each column is arbitrary.
///
/// # Panics
/// If `stack` is not one observation of `spec`.
pub fn bases(spec: &BasisSpec, stack: &[f64]) -> Vec<f64> {
    assert_eq!(stack.len(), spec.stack * spec.frame.bytes(), "expected one observation of {spec:?}");
    if spec.basis == Basis::Identity {
        return identities(spec).take(spec.values()).collect();
    }
    let older = patches(spec, stack, 0);
    let newer = patches(spec, stack, spec.stack - spec.input_frames());
    match spec.neighborhood {
        Neighborhood::Global => basis(spec, older.iter().collect(), &newer),
        Neighborhood::Local(side) => {
            let (_, cols) = spec.grid();
            let near =
                |a: usize, b: usize| (a / cols).abs_diff(b / cols).max((a % cols).abs_diff(b % cols)) <= side / 2;
            let neighbors = |own| (0..older.len()).filter(|&other| near(own, other)).map(|at| &older[at]).collect();
            (0..newer.len()).flat_map(|own| basis(spec, neighbors(own), &newer[own..=own])).collect()
        }
    }
}

/// The entries of one identity matrix after another.
pub(crate) fn identities(spec: &BasisSpec) -> impl Iterator<Item = f64> + use<> {
    let dim = spec.dim();
    (0..dim * dim).map(move |at| f64::from(at % (dim + 1) == 0)).cycle()
}

/// The zero-padded `p² x d` patches, in reading order, of the F frames that start at `first_frame`.
fn patches(spec: &BasisSpec, stack: &[f64], first_frame: usize) -> Vec<DMatrix<f64>> {
    let (height, width, side) = (spec.frame.height, spec.frame.width, spec.patch);
    let patch = |top: usize, left: usize| {
        DMatrix::from_fn(side * side, spec.dim(), |pixel, value| {
            let (frame, y, x) = (first_frame + value / 3, top + pixel / side, left + pixel % side);
            if y < height && x < width { stack[((frame * height + y) * width + x) * 3 + value % 3] } else { 0.0 }
        })
    };
    (0..height).step_by(side).flat_map(|top| (0..width).step_by(side).map(move |left| patch(top, left))).collect()
}

/// One row-major basis from a neighborhood's older patches and the newer patches that it serves.
fn basis(spec: &BasisSpec, neighbors: Vec<&DMatrix<f64>>, own: &[DMatrix<f64>]) -> Vec<f64> {
    let (dim, pixels) = (spec.dim(), spec.patch * spec.patch);
    let mut rows = DMatrix::zeros((1 + own.len()) * pixels, dim);
    rows.rows_mut(0, pixels).copy_from(&neighbors.iter().copied().sum::<DMatrix<f64>>());
    for (index, patch) in own.iter().enumerate() {
        rows.rows_mut((1 + index) * pixels, pixels).copy_from(&(patch / 8.0));
    }

    let (sigmas, mut vectors) = right_singular_vectors(rows);
    let noise = (neighbors.len() * pixels) as f64 / 12.0;
    for (mut vector, sigma) in vectors.column_iter_mut().zip(sigmas) {
        let skew: f64 = own.iter().map(|patch| (patch * &vector).map(|along| along.powi(3)).sum()).sum();
        let sign = if spec.fold == Fold::Signed && skew < 0.0 { -1.0 } else { 1.0 };
        vector *= sign * sigma.powi(2) / (sigma.powi(2) + noise);
    }
    vectors.transpose().as_slice().to_vec()
}

/// The falling singular values of `rows` and their right vectors as columns, by one-sided Jacobi rotations.
///
/// `nalgebra`'s own SVD is off by more than the kernel's 16-bit rounding on some of these matrices.
pub(crate) fn right_singular_vectors(mut rows: DMatrix<f64>) -> (Vec<f64>, DMatrix<f64>) {
    const MAX_SWEEPS: usize = 40;
    let dim = rows.ncols();
    let mut vectors = DMatrix::identity(dim, dim);
    for _ in 0..MAX_SWEEPS {
        let mut rotated = false;
        for (i, j) in (0..dim).flat_map(|j| (0..j).map(move |i| (i, j))) {
            let [ii, jj, ij] = [(i, i), (j, j), (i, j)].map(|(a, b)| rows.column(a).dot(&rows.column(b)));
            if ij.abs() > 4.0 * f64::EPSILON * (ii * jj).sqrt().max(1.0) {
                let (sin, cos) = ((2.0 * ij / (ii - jj)).atan() / 2.0).sin_cos();
                for matrix in [&mut rows, &mut vectors] {
                    let (mut left, mut right) = matrix.columns_range_pair_mut(i, j);
                    for (left, right) in left.iter_mut().zip(right.iter_mut()) {
                        (*left, *right) = (cos * *left + sin * *right, cos * *right - sin * *left);
                    }
                }
                rotated = true;
            }
        }
        if !rotated {
            break;
        }
    }
    let sigma = |column: usize| rows.column(column).norm();
    let mut order: Vec<usize> = (0..dim).collect();
    order.sort_by(|&a, &b| sigma(b).total_cmp(&sigma(a)));
    (order.iter().copied().map(sigma).collect(), vectors.select_columns(&order))
}
