//! The rDMD operator, on NumPy's matrices.

use cil_basis::dmd::{self, Matrix};
use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::value_error;

type Array<'py> = PyReadonlyArray2<'py, f64>;

fn read(array: Array) -> Matrix {
    let view = array.as_array();
    Matrix::from_fn(view.nrows(), view.ncols(), |row, column| view[[row, column]])
}

fn written<'py>(py: Python<'py>, matrix: &Matrix) -> PyResult<Bound<'py, PyArray2<f64>>> {
    PyArray1::from_slice(py, matrix.transpose().as_slice()).reshape([matrix.nrows(), matrix.ncols()])
}

#[pyfunction]
pub fn rdmd<'py>(
    py: Python<'py>,
    older: Array,
    newer: Array,
    rank: Option<usize>,
    graph: Option<Array>,
    times: Option<Array>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (older, newer, graph, times) = (read(older), read(newer), graph.map(read), times.map(read));
    let found = py.detach(|| dmd::rdmd(&older, &newer, rank, graph.as_ref(), times.as_ref()));
    written(py, &found.map_err(value_error)?)
}

#[pyfunction]
pub fn graph_matrix(py: Python<'_>, side: usize, weights: Vec<f64>) -> PyResult<Bound<'_, PyArray2<f64>>> {
    written(py, &dmd::graph_matrix(side, &weights).map_err(value_error)?)
}
