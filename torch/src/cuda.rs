//! libtorch's CUDA half, loaded on demand: it costs every process that has it about 230 MB.

use std::{
    ffi::{c_char, c_int, c_void},
    fs::File,
    io::Write,
    os::fd::{AsRawFd, FromRawFd},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use tch::Device;

use crate::check;

/// Empty when built against a torch without CUDA.
static SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcil_cuda.so"));
static API: OnceLock<Result<Api>> = OnceLock::new();

unsafe extern "C" {
    safe fn cil_allow_tf32(allow: bool) -> *mut c_char;
}

pub(crate) struct Api {
    new_stream: extern "C" fn(c_int, &mut i64) -> *mut c_char,
    swap_stream: extern "C" fn(c_int, &mut i64) -> *mut c_char,
    current_stream: extern "C" fn(c_int, &mut *mut c_void) -> *mut c_char,
    synchronize: extern "C" fn(c_int) -> *mut c_char,
    capability_major: extern "C" fn(c_int, &mut c_int) -> *mut c_char,
    reserved_bytes: extern "C" fn(c_int, &mut i64) -> *mut c_char,
    pub graph_begin: extern "C" fn(&mut *mut c_void) -> *mut c_char,
    pub graph_end: unsafe extern "C" fn(*mut c_void) -> *mut c_char,
    pub graph_replay: unsafe extern "C" fn(*mut c_void) -> *mut c_char,
    pub graph_free: unsafe extern "C" fn(*mut c_void) -> *mut c_char,
    _libraries: [Library; 2],
}

/// The path of a library that ships beside the loaded libtorch, wherever torch is installed.
pub fn find_torch_library(name: &str) -> PathBuf {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let mut loaded = paths.filter(|path| path.ends_with("libtorch_cpu.so"));
    loaded.next().map_or_else(|| name.into(), |path| path.with_file_name(name))
}

fn open() -> Result<Api> {
    ensure!(!SHIM.is_empty(), "this build uses a torch without CUDA: build again without TORCH=cpu");
    // SAFETY: the libraries are torch's and our shim, whose functions have the types in `Api`. The descriptor is new.
    unsafe {
        let torch = Library::open(Some(find_torch_library("libtorch_cuda.so")), RTLD_NOW | RTLD_GLOBAL)
            .context("libtorch's CUDA half does not load")?;
        let descriptor = libc::memfd_create(c"cil-cuda".as_ptr(), libc::MFD_CLOEXEC);
        ensure!(descriptor >= 0, std::io::Error::last_os_error());
        // Left open: the loader knows a library by its path, which the next descriptor would reuse.
        let mut file = std::mem::ManuallyDrop::new(File::from_raw_fd(descriptor));
        file.write_all(SHIM)?;
        let shim = Library::open(Some(format!("/proc/self/fd/{}", file.as_raw_fd())), RTLD_NOW)?;
        Ok(Api {
            new_stream: *shim.get("cil_new_stream")?,
            swap_stream: *shim.get("cil_swap_stream")?,
            current_stream: *shim.get("cil_current_stream")?,
            synchronize: *shim.get("cil_synchronize")?,
            capability_major: *shim.get("cil_capability_major")?,
            reserved_bytes: *shim.get("cil_reserved_bytes")?,
            graph_begin: *shim.get("cil_graph_begin")?,
            graph_end: *shim.get("cil_graph_end")?,
            graph_replay: *shim.get("cil_graph_replay")?,
            graph_free: *shim.get("cil_graph_free")?,
            _libraries: [shim, torch],
        })
    }
}

/// Call this before any tensor exists: libtorch decides once whether it has CUDA.
pub fn load() -> Result<()> {
    API.get_or_init(open).as_ref().map(drop).map_err(|error| anyhow!("{error:#}"))
}

pub(crate) fn api() -> &'static Api {
    API.get().and_then(|api| api.as_ref().ok()).expect("a CUDA device is used only after `cuda::load`")
}

fn index(device: Device) -> Option<c_int> {
    match device {
        Device::Cuda(index) => Some(index as c_int),
        _ => None,
    }
}

/// A queue of GPU work that overlaps others' and can be captured. libtorch hands out 32 in turn. Inert on a CPU.
#[derive(Clone, Copy)]
pub struct Stream {
    device: Device,
    id: i64,
}

/// Holds the stream that its thread goes back to.
pub struct Entered(Stream);

impl Stream {
    pub fn new(device: Device) -> Self {
        let mut id = 0;
        if let Some(index) = index(device) {
            check((api().new_stream)(index, &mut id));
        }
        Self { device, id }
    }

    /// Sends this thread's work here until the result is dropped. Both ends wait for the work before them, so
    /// tensors may cross in and out.
    #[must_use]
    pub fn enter(mut self) -> Entered {
        self.swap();
        Entered(self)
    }

    fn swap(&mut self) {
        if let Some(index) = index(self.device) {
            synchronize(self.device);
            check((api().swap_stream)(index, &mut self.id));
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.swap();
        }
    }
}

/// Waits for this thread's stream. No effect on a CPU.
pub fn synchronize(device: Device) {
    if let Some(index) = index(device) {
        check((api().synchronize)(index));
    }
}

/// This thread's `cudaStream_t`.
pub fn current_stream_handle(device: Device) -> *mut c_void {
    let mut stream = std::ptr::null_mut();
    check((api().current_stream)(index(device).expect("a CUDA device"), &mut stream));
    stream
}

/// Whether `device` has tensor cores for bf16 and TF32: an A100 or newer.
pub fn has_bf16(device: Device) -> bool {
    index(device).is_some_and(|index| {
        let mut major = 0;
        check((api().capability_major)(index, &mut major));
        major >= 8
    })
}

/// What this process's tensors have taken of a GPU's memory; 0 for a CPU.
pub fn reserved_bytes(device: Device) -> i64 {
    let mut bytes = 0;
    if let Some(index) = index(device) {
        check((api().reserved_bytes)(index, &mut bytes));
    }
    bytes
}

/// Lets f32 products and convolutions round their operands to TF32, in the whole process.
pub fn allow_tf32(allow: bool) {
    check(cil_allow_tf32(allow));
}
