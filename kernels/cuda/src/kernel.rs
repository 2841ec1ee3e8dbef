//! Kernels compiled once for each device and set of constants, and the tensors that they take.

use std::{
    collections::HashMap,
    ffi::c_int,
    sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError},
};

use anyhow::Result;
use tch::{Device, Kind, Tensor};

use crate::{
    driver::{self, Function},
    nvrtc::{self, Source},
};

/// Kernels copy in units of this many bytes.
pub const CHUNK_BYTES: i64 = 16;

/// Whether `device` runs kernels that need up to this much shared memory.
pub fn runs_on(device: Device, shared_bytes: usize) -> bool {
    let Device::Cuda(index) = device else { return false };
    driver::capability(index as c_int).is_ok_and(|capability| capability >= 80)
        && driver::max_shared_bytes(index as c_int).is_ok_and(|limit| shared_bytes <= limit as usize)
        && nvrtc::is_available()
}

/// A source and all that is fixed when compiling it.
pub struct Variant {
    pub source: Source,
    pub layout: Layout,
    pub constants: Vec<(&'static str, i64)>,
}

/// How a kernel occupies a multiprocessor.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Per block.
    pub warps: i64,
    /// The bands that a block holds at once: one in work and the others on their way.
    pub stages: i64,
    /// The blocks for which the compiler must leave registers.
    pub blocks: i64,
}

impl Layout {
    pub fn threads(self) -> i64 {
        32 * self.warps
    }
}

impl Variant {
    fn definitions(&self) -> Vec<String> {
        let common =
            [("THREADS", self.layout.threads()), ("STAGES", self.layout.stages), ("BLOCKS", self.layout.blocks)];
        self.constants.iter().chain(&common).map(|(name, value)| format!("-D{name}={value}")).collect()
    }

    /// `capability` is the target's compute capability, such as 80 for an A100.
    pub fn compile(&self, capability: u32) -> Result<nvrtc::Compiled> {
        let mut options = self.definitions();
        options.push(format!("-arch=sm_{capability}"));
        nvrtc::compile(self.source, &options)
    }

    fn build(&self, device: c_int) -> Result<Function> {
        let compiled = self.compile(driver::capability(device)?)?;
        Function::load(device, &compiled, self.source.name.trim_end_matches(".cu"), self.layout.threads() as u32)
    }

    /// Panics if the kernel does not build, as tch does when one of torch's fails.
    pub fn on(&self, device: Device) -> Kernel {
        type Key = (usize, &'static str, Vec<String>);
        // A cell for each kernel, so that compiling one does not hold up the threads that launch others.
        static CACHE: LazyLock<Mutex<HashMap<Key, Arc<OnceLock<Function>>>>> = LazyLock::new(Mutex::default);
        let Device::Cuda(index) = device else { panic!("{} needs a CUDA device", self.source.name) };
        let key = (index, self.source.name, self.definitions());
        let cell = CACHE.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        let build = || self.build(index as c_int).unwrap_or_else(|error| panic!("{}: {error:#}", self.source.name));
        Kernel { device, function: *cell.get_or_init(build), overlap: false }
    }
}

pub struct Kernel {
    device: Device,
    function: Function,
    /// Lets the kernel set itself up while the one before still runs. Only for one that works in `for_each_band`.
    pub overlap: bool,
}

impl Kernel {
    /// The blocks among which to share `bands`: no more than run at once, since each has weights to load first.
    pub fn blocks_for(&self, bands: i64) -> i64 {
        let resident = i64::from(self.function.resident_blocks);
        let rounds = (bands + resident - 1) / resident;
        (bands + rounds - 1) / rounds
    }

    /// Launches on this thread's stream.
    ///
    /// # Safety
    /// `arguments` must be the fields of the source's `Arguments`, and its pointers those of contiguous tensors on
    /// the kernel's device, with the types and shapes that the constants imply.
    pub unsafe fn launch(&self, blocks: i64, arguments: &[u64]) {
        let stream = cil_torch::cuda::current_stream_handle(self.device);
        // SAFETY: the stream is this device's, and the caller answers for the arguments.
        unsafe { self.function.launch(stream, blocks as u32, self.overlap, arguments) }
            .unwrap_or_else(|error| panic!("{error:#}"));
    }
}

/// A tensor as a kernel's argument, or null for none.
pub fn address<'a>(tensor: impl Into<Option<&'a Tensor>>) -> u64 {
    tensor.into().map_or(0, |tensor| tensor.data_ptr() as u64)
}

/// The tensor's values in a form that a kernel can copy in chunks, which seldom takes a copy.
pub fn aligned(tensor: &Tensor) -> Tensor {
    let tensor = tensor.detach().contiguous();
    if address(&tensor).is_multiple_of(CHUNK_BYTES as u64) { tensor } else { tensor.copy() }
}

/// Whether a kernel on `device` can read `tensor` as a parameter of this shape.
pub fn is_parameter(tensor: &Tensor, device: Device, shape: &[i64]) -> bool {
    tensor.device() == device && tensor.kind() == Kind::Float && tensor.size() == shape && tensor.is_contiguous()
}
