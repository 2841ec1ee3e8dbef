//! Work that is launched as one CUDA graph.

use std::{ffi::c_void, sync::Mutex};

use tch::Device;

use crate::{check, cuda::api};

/// Eager runs before the capture, in which cuDNN picks its kernels and ours are compiled.
const WARM_UPS: usize = 2;
/// libtorch supports one capture at a time in a process.
static CAPTURE: Mutex<()> = Mutex::new(());

/// A step that is run many times on the same tensors. With graphs, a GPU replays it without the host.
pub struct Repeated {
    captures: bool,
    runs: usize,
    graph: *mut c_void,
}

// SAFETY: a graph belongs to no thread, and is reached only through `&mut self`.
unsafe impl Send for Repeated {}

impl Repeated {
    pub fn new(device: Device, graphs: bool) -> Self {
        Self { captures: graphs && device.is_cuda(), runs: 0, graph: std::ptr::null_mut() }
    }

    /// Whether a capture is still to come.
    pub fn is_warming_up(&self) -> bool {
        self.captures && self.graph.is_null()
    }

    /// Does `step`'s tensor operations once. With graphs they must be the same each time, on tensors that outlive
    /// `self`, with no wait for a result, inside a [`crate::cuda::Stream`]. The warm-ups
    /// must be on one thread, since cuDNN's choices are kept per thread.
    pub fn run(&mut self, step: impl FnOnce()) {
        if !self.captures {
            return step();
        }
        if self.graph.is_null() {
            // Warm-ups wait too: cuDNN's search synchronizes the device, which would void another thread's capture.
            let _alone = CAPTURE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            self.runs += 1;
            if self.runs <= WARM_UPS {
                return step();
            }
            check((api().graph_begin)(&mut self.graph));
            step();
            // SAFETY: the graph was made just above.
            check(unsafe { (api().graph_end)(self.graph) });
        }
        // SAFETY: the graph is captured, and lives until `drop`.
        check(unsafe { (api().graph_replay)(self.graph) });
    }
}

impl Drop for Repeated {
    fn drop(&mut self) {
        if !self.graph.is_null() && !std::thread::panicking() {
            let _alone = CAPTURE.lock();
            // SAFETY: the graph is ours and is not used again.
            check(unsafe { (api().graph_free)(self.graph) });
        }
    }
}
