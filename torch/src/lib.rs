//! The parts of libtorch that tch lacks, and the process-wide settings that it needs to run well.

mod autograd;
pub mod cuda;
mod device;
pub mod fit;
mod graph;
mod host;

use std::ffi::{CStr, c_char};

pub use autograd::{needs_grad, with_backward};
pub use device::DeviceChoice;
pub use graph::Repeated;
pub use host::{Staging, as_mut_slice, as_slice, from_bytes, to_vec};
use tch::Tensor;
use torch_sys::C_tensor;

type Raw = *const C_tensor;

unsafe extern "C" {
    fn cil_fused_adam(
        weights: Raw,
        gradient: Raw,
        mean: Raw,
        square: Raw,
        step: Raw,
        rate: Raw,
        beta1: f64,
        beta2: f64,
        epsilon: f64,
    ) -> *mut c_char;
}

/// Panics on a shim's error, as tch does on its own.
fn check(error: *mut c_char) {
    if !error.is_null() {
        // SAFETY: a shim's error is a string from `strdup`, which is ours to free.
        let message = unsafe {
            let message = CStr::from_ptr(error).to_string_lossy().into_owned();
            libc::free(error.cast());
            message
        };
        panic!("libtorch: {message}");
    }
}

/// Keeps this thread's tensor operations on this thread. Work is shared out above libtorch, in a fixed order, so
/// results do not depend on the number of cores.
pub fn init_thread() {
    // The setting is per thread only once the thread has asked for it.
    tch::get_num_threads();
    tch::set_num_threads(1);
}

/// Makes the allocator keep freed memory. By default it returns each large tensor to the kernel, and faulting the
/// pages back in takes as long as the arithmetic.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 30);
        libc::mallopt(libc::M_TOP_PAD, 64 << 20);
    }
}

/// The tensors of one Adam step, all on one device.
pub struct AdamStep<'a> {
    pub weights: &'a Tensor,
    pub gradient: &'a Tensor,
    pub mean: &'a Tensor,
    pub square: &'a Tensor,
    /// A scalar that counts this step.
    pub step: &'a Tensor,
    /// A scalar.
    pub rate: &'a Tensor,
}

impl AdamStep<'_> {
    /// Updates the weights and moments in place, in one pass.
    pub fn apply(&self, beta1: f64, beta2: f64, epsilon: f64) {
        let vectors = [self.weights, self.gradient, self.mean, self.square];
        // The CPU kernel is silently wrong when strides differ.
        assert!(vectors.iter().all(|vector| vector.is_contiguous() && vector.size() == self.weights.size()));
        let [weights, gradient, mean, square] = vectors.map(Tensor::as_ptr);
        // SAFETY: the pointers are live tensors.
        check(unsafe {
            cil_fused_adam(
                weights,
                gradient,
                mean,
                square,
                self.step.as_ptr(),
                self.rate.as_ptr(),
                beta1,
                beta2,
                epsilon,
            )
        });
    }
}

/// A tensor whose clones share its values, for structs that go to several threads.
pub struct Shared(Tensor);

impl From<Tensor> for Shared {
    fn from(tensor: Tensor) -> Self {
        Self(tensor)
    }
}

impl Clone for Shared {
    fn clone(&self) -> Self {
        Self(self.0.shallow_clone())
    }
}

impl std::ops::Deref for Shared {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}
