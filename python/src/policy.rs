//! A snapshot that acts.

use std::{
    collections::HashMap,
    ffi::c_int,
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use cil_core::{
    Actions, Neighborhood,
    config::Channels,
    seed::{Generator, Stream, generator},
};
use cil_nets::{Agent, EnvActions, Snapshot};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::types::PyDict;
use pyo3::{prelude::*, pybacked::PyBackedBytes};

use crate::exception;

type Named<'py> = HashMap<String, (Vec<i64>, Bound<'py, PyArray1<f32>>)>;

#[pyclass(frozen)]
pub struct Policy {
    snapshot: Snapshot,
    /// Threads take turns.
    actor: Mutex<(Agent, Generator)>,
}

#[derive(FromPyObject)]
enum File {
    Contents(PyBackedBytes),
    Path(PathBuf),
}

unsafe extern "C" {
    safe fn omp_set_num_threads(count: c_int);
}

/// libtorch would share out a pass's tiny operations, and on a busy machine wait a time slice for each. Its own setting
/// belongs to the caller's program.
fn on_this_thread<T>(work: impl FnOnce() -> T) -> T {
    let threads = tch::get_num_threads();
    omp_set_num_threads(1);
    let result = work();
    omp_set_num_threads(threads);
    result
}

#[pymethods]
impl Policy {
    #[new]
    fn new(py: Python, file: File, seed: u64) -> PyResult<Self> {
        let open = || {
            let snapshot = match &file {
                File::Contents(bytes) => Snapshot::parse(bytes)?,
                File::Path(path) => Snapshot::load(path)?,
            };
            Ok(Self { actor: Mutex::new((Agent::new(&snapshot)?, generator(seed, Stream::EvalActions, 0))), snapshot })
        };
        py.detach(open).map_err(exception)
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.snapshot.to_bytes().map_err(exception)
    }

    fn act<'py>(
        &self,
        py: Python<'py>,
        observations: PyReadonlyArray1<u8>,
        greedy: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let observations = observations.as_slice()?;
        let actions = py.detach(|| {
            let (agent, rng) = &mut *self.actor.lock().unwrap_or_else(PoisonError::into_inner);
            on_this_thread(|| agent.act(observations, greedy, rng))
        });
        Ok(match EnvActions::new(&self.snapshot.config, actions) {
            EnvActions::Discrete(indices) => PyArray1::from_vec(py, indices).into_any(),
            EnvActions::Continuous(values) => PyArray1::from_vec(py, values).into_any(),
        })
    }

    fn config(&self) -> String {
        self.snapshot.config.to_toml()
    }

    fn env(&self) -> String {
        self.snapshot.config.env.name.to_string()
    }

    fn repeat(&self) -> usize {
        self.snapshot.config.env.repeat
    }

    fn step(&self) -> u64 {
        self.snapshot.details.step
    }

    fn observation_shape(&self) -> [usize; 4] {
        self.snapshot.config.layout().observation_shape()
    }

    /// The number of discrete actions or of values in a continuous one, and whether they are continuous.
    fn actions(&self) -> (usize, bool) {
        match self.snapshot.config.env.spec().actions {
            Actions::Discrete(count) => (count, false),
            Actions::Continuous(width) => (width, true),
        }
    }

    /// The arguments of `cil_rl.nn.CiL`.
    fn layer<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (config, arguments) = (&self.snapshot.config, PyDict::new(py));
        let cil = &config.cil;
        if cil.channels == Channels::Robust {
            return Err(crate::value_error(format!(
                "the snapshot has the robust layer, which has no weights: use cil_rl.nn.RobustLayer(stack={})",
                config.env.stack
            )));
        }
        arguments.set_item("channels", cil.channels.get_counts())?;
        arguments.set_item("patch", cil.patch)?;
        match cil.neighborhood {
            Neighborhood::Local(side) => arguments.set_item("neighborhood", side)?,
            Neighborhood::Global => arguments.set_item("neighborhood", "global")?,
        }
        arguments.set_item("stack", config.layout().stack)?;
        arguments.set_item("signed", cil.fold == cil_core::Fold::Signed)?;
        arguments.set_item("mix", cil.mix)?;
        arguments.set_item("identity", cil.basis == cil_core::Basis::Identity)?;
        arguments.set_item("standardize", cil.standardize)?;
        Ok(arguments)
    }

    /// By name, each with its shape.
    fn tensors<'py>(&self, py: Python<'py>) -> PyResult<Named<'py>> {
        let network = self.snapshot.network().map_err(exception)?;
        let named = network.parameters().split(network.parameters().vector()).into_iter();
        Ok(named
            .map(|(name, tensor)| (name, (tensor.size(), PyArray1::from_vec(py, cil_torch::to_vec(&tensor)))))
            .collect())
    }
}
