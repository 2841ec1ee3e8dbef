//! `cil_rl._native`. The package around it checks arrays, and hands them over contiguous and flat.

mod dmd;
mod policy;

use std::{ffi::OsString, io, path::PathBuf};

use cil_basis::BasisKernel;
use cil_core::{BasisSpec, End, Fold, FrameShape, Stacks, basis_entry, robust};
use cil_deploy::{Credentials, files::replace_file};
use cil_proto::{access::Token, connection::Url, snapshots::Version};
use cil_pull::Source;
use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::{
    exceptions::{PyConnectionError, PyValueError},
    prelude::*,
};

/// Bases are widened to `f32` in lots of about this many values, while they are in the cache.
const LOT_VALUES: usize = 8192;

fn value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// The matching `OSError` if a file is the cause, and otherwise `ValueError`.
fn exception(error: anyhow::Error) -> PyErr {
    let message = format!("{error:#}");
    match error.downcast_ref::<io::Error>() {
        Some(cause) => io::Error::new(cause.kind(), message).into(),
        None => value_error(message),
    }
}

/// Runs the `cil` command, and ends the process.
#[pyfunction]
fn main(py: Python, launcher: Vec<OsString>, arguments: Vec<OsString>) {
    py.detach(|| cil_cli::main(launcher, arguments))
}

#[pyclass]
struct Kernel(BasisKernel);

#[pymethods]
impl Kernel {
    #[new]
    fn new(size: [usize; 2], stack: usize, patch: usize, neighborhood: &str, signed: bool) -> PyResult<Self> {
        let neighborhood = neighborhood.parse().map_err(|why| value_error(format!("the neighborhood {why}")))?;
        let (frame, fold) = (frame_shape(size), if signed { Fold::Signed } else { Fold::Abs });
        BasisKernel::new(BasisSpec { basis: cil_core::Basis::Svd, frame, stack, patch, neighborhood, fold })
            .map(Self)
            .map_err(value_error)
    }

    /// Of one observation's bases.
    fn shape(&self) -> [usize; 4] {
        let ((rows, cols), d) = (self.0.spec().grid(), self.0.spec().dim());
        [rows, cols, d, d]
    }

    /// Each observation starts `stride` frames after the one before.
    fn fill(
        &mut self,
        py: Python,
        frames: PyReadonlyArray1<u8>,
        stride: usize,
        mut out: PyReadwriteArray1<f32>,
    ) -> PyResult<()> {
        let (frames, out, spec) = (frames.as_slice()?, out.as_slice_mut()?, *self.0.spec());
        py.detach(|| {
            let (bytes, hop) = (spec.stack * spec.frame.bytes(), stride * spec.frame.bytes());
            let lot = LOT_VALUES.div_ceil(spec.values()).min((1usize << 18).div_ceil(bytes));
            let mut stored = vec![0; lot * spec.values()];
            for (index, out) in out.chunks_mut(stored.len()).enumerate() {
                let count = out.len() / spec.values();
                let (span, stored) =
                    (&frames[index * lot * hop..][..(count - 1) * hop + bytes], &mut stored[..out.len()]);
                match span.len() == count * bytes {
                    true => self.0.compute(span, stored),
                    false => self.0.compute(&span.windows(bytes).step_by(hop).collect::<Vec<_>>().concat(), stored),
                }
                out.iter_mut().zip(stored).for_each(|(entry, value)| *entry = basis_entry(*value));
            }
        });
        Ok(())
    }
}

/// The robust layer's flat `[B, H, W, channels]` features, from flat `[B, stack, H, W, 3]` frames.
#[pyfunction]
fn compute_robust_features<'py>(
    py: Python<'py>,
    frames: PyReadonlyArray1<u8>,
    size: [usize; 2],
    stack: usize,
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let frames = frames.as_slice()?;
    let features = py.detach(|| {
        let mut features = vec![0.0; frames.len() / (3 * stack) * robust::count_channels(stack)];
        cil_kernels_cpu::compute_robust_features(frame_shape(size), stack, frames, &mut features);
        features
    });
    Ok(PyArray1::from_vec(py, features))
}

#[pyfunction]
fn count_robust_channels(stack: usize) -> usize {
    robust::count_channels(stack)
}

fn frame_shape([height, width]: [usize; 2]) -> FrameShape {
    FrameShape { height, width }
}

/// The stacks of some environments.
#[pyclass(name = "Stacks")]
struct FrameStacks {
    stacks: Stacks,
    frame: FrameShape,
}

#[pymethods]
impl FrameStacks {
    #[new]
    fn new(count: usize, depth: usize, size: [usize; 2]) -> Self {
        let frame = frame_shape(size);
        Self { stacks: Stacks::new(frame, depth, &vec![0; count * frame.bytes()]), frame }
    }

    /// Takes an image of `size` for each environment, and returns a copy of the stacks.
    fn push<'py>(
        &mut self,
        py: Python<'py>,
        images: PyReadonlyArray1<u8>,
        size: [usize; 2],
        starts: Vec<bool>,
    ) -> PyResult<Bound<'py, PyArray1<u8>>> {
        let images = images.as_slice()?.chunks(images.len()? / starts.len());
        let frames: Vec<_> = images.map(|image| cil_envs::to_frame(image, frame_shape(size), self.frame)).collect();
        let ends: Vec<_> = starts.iter().map(|&starts| if starts { End::Terminated } else { End::Continues }).collect();
        self.stacks.push(&frames.concat(), &ends);
        Ok(PyArray1::from_slice(py, &self.stacks.frames))
    }
}

#[pyfunction]
fn pull(
    py: Python,
    url: &str,
    path: PathBuf,
    version: &str,
    token: Option<&str>,
    tls_ca: Option<PathBuf>,
    insecure: bool,
) -> PyResult<()> {
    let (url, version): (Url, Version) = (url.parse().map_err(value_error)?, version.parse().map_err(value_error)?);
    let mut access = Credentials { token_file: None, tls_ca, insecure }.load().map_err(exception)?;
    access.token = token.map(Token::new).transpose().map_err(value_error)?.or(access.token);
    py.detach(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let pulled = runtime.block_on(async { Source::new(&url, &access)?.get(version).await });
        let pulled = pulled.map_err(|error| PyConnectionError::new_err(format!("{error:#}")))?;
        replace_file(&path, &pulled.file).map_err(exception)
    })
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        FrameStacks, Kernel, compute_robust_features, count_robust_channels,
        dmd::{graph_matrix, rdmd},
        main,
        policy::Policy,
        pull,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const MAX_STACK: usize = cil_core::MAX_STACK;
    #[pymodule_export]
    const MAX_PATCH: usize = cil_basis::MAX_PATCH;
    #[pymodule_export]
    const MAX_SIDE: usize = cil_core::MAX_SIDE;
    #[pymodule_export]
    const SELU_SCALE: f64 = cil_core::SELU_SCALE;
    #[pymodule_export]
    const STANDARD_DEVIATION: f64 = cil_core::STANDARD_DEVIATION;
    #[pymodule_export]
    const VARIANCE_FLOOR: f64 = cil_core::VARIANCE_FLOOR;
}
