//! The reduced dynamic mode decomposition that CiL comes from: the paper's equations 6 and 9.

use std::collections::BTreeSet;

use crate::reference::right_singular_vectors;

pub type Matrix = nalgebra::DMatrix<f64>;

pub const MAX_COLUMNS: usize = 256;
pub const MAX_GRAPH_SIDE: usize = 64;
/// Singular values below this share of the largest count as zero, as in a pseudo-inverse.
const NEGLIGIBLE: f64 = 1e-12;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DmdError(String);

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), DmdError> {
    if holds { Ok(()) } else { Err(DmdError(problem())) }
}

/// `Uᵀ G S′ T V Σ⁻¹`, where `older` is `S ≈ U Σ Vᵀ` at this rank and `newer` is `S′`. Both are pixels by columns.
///
/// An SVD leaves the sign of each pair of vectors open. They are chosen so that the first row has no negative entry
/// off the diagonal, which makes the result itself invariant, and not only its magnitudes.
pub fn rdmd(
    older: &Matrix,
    newer: &Matrix,
    rank: Option<usize>,
    graph: Option<&Matrix>,
    times: Option<&Matrix>,
) -> Result<Matrix, DmdError> {
    let shape @ (pixels, columns) = older.shape();
    require(pixels > 0 && (1..=MAX_COLUMNS).contains(&columns), || {
        format!("older must have some rows and 1 to {MAX_COLUMNS} columns, and is {pixels} x {columns}")
    })?;
    let rank = rank.unwrap_or(columns);
    require((1..=columns).contains(&rank), || format!("rank must be 1 to {columns}, not {rank}"))?;
    let given = [("older", Some(older), shape), ("newer", Some(newer), shape)];
    let optional = [("graph", graph, (pixels, pixels)), ("times", times, (columns, columns))];
    for (name, matrix, (rows, cols)) in given.into_iter().chain(optional) {
        let Some(matrix) = matrix else { continue };
        require(matrix.shape() == (rows, cols), || {
            format!("{name} must be {rows} x {cols}, and is {} x {}", matrix.nrows(), matrix.ncols())
        })?;
        require(matrix.iter().all(|entry| entry.is_finite()), || format!("{name} has an entry that is not finite"))?;
    }

    // A common factor cancels, and the SVD's tolerance is meant for large entries.
    let largest = if older.amax() > 0.0 { older.amax() } else { 1.0 };
    let [older, mut moved] = [older, newer].map(|matrix| matrix / largest * 2f64.powi(40));
    if let Some(graph) = graph {
        moved = graph * moved;
    }
    if let Some(times) = times {
        moved *= times;
    }
    let (sigmas, vectors) = right_singular_vectors(older.clone());
    let mut scaled = vectors.columns(0, rank).into_owned();
    for (mut vector, &sigma) in scaled.column_iter_mut().zip(&sigmas) {
        vector *= if sigma > NEGLIGIBLE * sigmas[0] { sigma.recip() } else { 0.0 };
    }
    let operator = (older * &scaled).tr_mul(&(moved * scaled));
    let sign = |mode: usize| if mode > 0 && operator[(0, mode)] < 0.0 { -1.0 } else { 1.0 };
    Ok(Matrix::from_fn(rank, rank, |row, column| operator[(row, column)] * sign(row) * sign(column)))
}

/// Over the pixels of a square patch in reading order. `weights[k]` joins those that are the k-th least distance
/// apart, from 0; any that are further apart are not joined.
pub fn graph_matrix(side: usize, weights: &[f64]) -> Result<Matrix, DmdError> {
    require((1..=MAX_GRAPH_SIDE).contains(&side), || format!("side must be 1 to {MAX_GRAPH_SIDE}, not {side}"))?;
    let apart = |a: usize, b: usize| (a / side).abs_diff(b / side).pow(2) + (a % side).abs_diff(b % side).pow(2);
    let distances = Vec::from_iter((0..side * side).map(|pixel| apart(0, pixel)).collect::<BTreeSet<_>>());
    require(weights.len() <= distances.len(), || {
        format!("a side of {side} has {} distances, and there are {} weights", distances.len(), weights.len())
    })?;
    let weight = |a, b| weights.get(distances.partition_point(|&less| less < apart(a, b))).copied().unwrap_or(0.0);
    Ok(Matrix::from_fn(side * side, side * side, weight))
}
