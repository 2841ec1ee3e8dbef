//! The few calls of the CUDA driver that load and launch a kernel.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr::{null, null_mut},
    sync::LazyLock,
};

use anyhow::{Context, Result, bail};
use libloading::Library;

use crate::nvrtc::Compiled;

type Handle = *mut c_void;

const MULTIPROCESSOR_COUNT: c_int = 16;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;
const MAX_SHARED_BYTES_PER_BLOCK: c_int = 97;
const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
const PROGRAMMATIC_STREAM_SERIALIZATION: u64 = 6;

/// `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig<'a> {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    /// A `CUlaunchAttribute`: its name, then 64 bytes for its value.
    attribute: &'a [u64; 9],
    attribute_count: u32,
}

/// Calls a function of the driver and checks its status. Each argument comes with its type in cuda.h.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {
        library()
            .and_then(|library| Ok(library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name))?))
            .and_then(|function| check(function($($argument),*)))
            .context(stringify!($name))
    };
}

fn library() -> Result<&'static Library> {
    // SAFETY: the driver's initializers have no preconditions.
    static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());
    LIBRARY.as_ref().context("the CUDA driver does not load")
}

fn check(status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let mut name = null();
    // SAFETY: the type is that in cuda.h, and a name is a static string.
    unsafe {
        library()?.get::<unsafe extern "C" fn(c_int, &mut *const c_char) -> c_int>("cuGetErrorName")?(
            status, &mut name,
        );
        bail!("{} ({status})", if name.is_null() { c"unknown error" } else { CStr::from_ptr(name) }.to_string_lossy())
    }
}

fn attribute(device: c_int, attribute: c_int) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the types are those in cuda.h.
    unsafe { call!(cuDeviceGetAttribute(&mut value => &mut c_int, attribute => c_int, device => c_int))? };
    Ok(value as u32)
}

/// The compute capability, such as 80 for an A100.
pub fn capability(device: c_int) -> Result<u32> {
    Ok(10 * attribute(device, CAPABILITY_MAJOR)? + attribute(device, CAPABILITY_MINOR)?)
}

/// The most shared memory that a block may ask for.
pub fn max_shared_bytes(device: c_int) -> Result<u32> {
    attribute(device, MAX_SHARED_BYTES_PER_BLOCK)
}

/// Runs `action` in `context`, and leaves the thread with the context that it had, if any.
///
/// # Safety
/// `context` must be live.
unsafe fn within<T>(context: Handle, action: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the types are those in cuda.h.
    unsafe {
        call!(cuCtxPushCurrent_v2(context => Handle))?;
        let result = action();
        call!(cuCtxPopCurrent_v2(&mut null_mut() => &mut Handle))?;
        result
    }
}

/// A kernel in a device's primary context, which is torch's too. It is never unloaded: graphs refer to it.
#[derive(Clone, Copy)]
pub struct Function {
    context: Handle,
    handle: Handle,
    threads: u32,
    shared_bytes: u32,
    can_overlap: bool,
    /// How many blocks the device runs at once.
    pub resident_blocks: u32,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl Send for Function {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Function {}

impl Function {
    pub fn load(device: c_int, compiled: &Compiled, name: &str, threads: u32) -> Result<Self> {
        let (name, shared_bytes) = (CString::new(name)?, compiled.shared_bytes);
        let (mut context, mut module, mut handle, mut blocks) = (null_mut(), null_mut(), null_mut(), 0);
        // SAFETY: the types are those in cuda.h, the image is NVRTC's, and each handle comes from the call before.
        unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut context => &mut Handle, device => c_int))?;
            within(context, || {
                call!(cuModuleLoadData(&mut module => &mut Handle, compiled.cubin.as_ptr() => *const u8))?;
                call!(cuModuleGetFunction(
                    &mut handle => &mut Handle, module => Handle, name.as_ptr() => *const c_char
                ))?;
                call!(cuFuncSetAttribute(handle => Handle, MAX_DYNAMIC_SHARED_BYTES => c_int, shared_bytes => u32))?;
                call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut blocks => &mut u32, handle => Handle, threads => u32, shared_bytes as usize => usize
                ))
            })?;
        }
        let resident_blocks = blocks * attribute(device, MULTIPROCESSOR_COUNT)?;
        Ok(Self { context, handle, threads, shared_bytes, can_overlap: capability(device)? >= 90, resident_blocks })
    }

    /// # Safety
    /// `arguments` must be the struct that the kernel takes, and `stream` a stream of the kernel's device. To
    /// `overlap` the kernel before it, the kernel must wait for that one itself.
    pub unsafe fn launch(&self, stream: Handle, blocks: u32, overlap: bool, arguments: &[u64]) -> Result<()> {
        let config = LaunchConfig {
            grid: [blocks, 1, 1],
            block: [self.threads, 1, 1],
            shared_bytes: self.shared_bytes,
            stream,
            attribute: &[PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0, 0, 0, 0, 0, 0],
            attribute_count: (overlap && self.can_overlap).into(),
        };
        // SAFETY: the types are those in cuda.h, the context is retained, and the driver copies the arguments.
        unsafe {
            within(self.context, || {
                call!(cuLaunchKernelEx(
                    &config => &LaunchConfig, self.handle => Handle, &arguments.as_ptr() => &*const u64,
                    null_mut() => Handle
                ))
            })
        }
    }
}
