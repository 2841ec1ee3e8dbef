//! Moving values between plain memory and tensors.

use std::ffi::c_char;

use anyhow::{Result, anyhow, ensure};
use tch::{Device, Kind, Tensor, kind::Element};
use torch_sys::C_tensor;

use crate::{Raw, check};

unsafe extern "C" {
    fn cil_copy_async(to: *mut C_tensor, from: Raw) -> *mut c_char;
    fn cil_pinned_bytes(out: *mut C_tensor, count: i64) -> *mut c_char;
}

/// The one way from bytes to a tensor. tch's own reads past the end of a short slice.
pub fn from_bytes(bytes: &[u8], shape: &[usize], kind: Kind) -> Result<Tensor> {
    let expected = shape.iter().try_fold(kind.elt_size_in_bytes(), |product, &side| product.checked_mul(side));
    ensure!(expected == Some(bytes.len()), "{} bytes do not make a {kind:?} tensor of shape {shape:?}", bytes.len());
    Ok(Tensor::f_from_data_size(bytes, &signed(shape), kind)?)
}

fn signed(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&side| side as i64).collect()
}

fn raw_parts<T: Element>(tensor: &Tensor) -> (*mut T, usize) {
    assert!(tensor.device() == Device::Cpu && tensor.is_contiguous() && tensor.kind() == T::KIND);
    match tensor.numel() {
        0 => (std::ptr::dangling_mut(), 0),
        count => (tensor.data_ptr().cast(), count),
    }
}

/// The values of a contiguous CPU tensor.
///
/// # Safety
/// Nothing may write to the tensor's storage while the slice lives.
pub unsafe fn as_slice<T: Element>(tensor: &Tensor) -> &[T] {
    let (start, count) = raw_parts(tensor);
    // SAFETY: `raw_parts` checked the layout, and the caller promises the rest.
    unsafe { std::slice::from_raw_parts(start, count) }
}

/// The values of a contiguous CPU tensor, to write to.
///
/// # Safety
/// Nothing else may use the tensor's storage while the slice lives.
pub unsafe fn as_mut_slice<T: Element>(tensor: &mut Tensor) -> &mut [T] {
    let (start, count) = raw_parts(tensor);
    // SAFETY: as in `as_slice`.
    unsafe { std::slice::from_raw_parts_mut(start, count) }
}

/// A copy of any tensor's values, in row-major order.
pub fn to_vec<T: Element + Copy>(tensor: &Tensor) -> Vec<T> {
    Vec::try_from(tensor.reshape(-1)).expect("a dense tensor")
}

/// A tensor at a fixed place on a device, and host memory that mirrors it. On a CPU the two are one.
pub struct Staging<T> {
    host: Tensor,
    resident: Tensor,
    element: std::marker::PhantomData<T>,
}

impl<T: Element> Staging<T> {
    pub fn new(shape: &[usize], device: Device) -> Result<Self> {
        let shape = signed(shape);
        // libtorch's own message is a C++ backtrace.
        let resident = Tensor::f_zeros(&shape, (T::KIND, device))
            .map_err(|_| anyhow!("cannot allocate a {:?} tensor of shape {shape:?} on {device:?}", T::KIND))?;
        let mut host = resident.shallow_clone();
        if device.is_cuda() {
            let bytes = (resident.numel() * size_of::<T>()) as i64;
            // SAFETY: the pointer is a live handle, which the shim points at new memory.
            check(unsafe { cil_pinned_bytes(host.as_mut_ptr(), bytes.max(8)) });
            host = host.narrow(0, 0, bytes).view_dtype(T::KIND).view(shape.as_slice()).zero_();
        }
        Ok(Self { host, resident, element: std::marker::PhantomData })
    }

    pub fn tensor(&self) -> &Tensor {
        &self.resident
    }

    /// The host's side. A transfer in flight must have been waited for, as leaving its stream does.
    pub fn host(&mut self) -> &mut [T] {
        // SAFETY: `&mut self` excludes `tensor`, through which alone the storage is reached.
        unsafe { as_mut_slice(&mut self.host) }
    }

    /// Starts copying the host's side to the device, on this thread's stream.
    pub fn upload(&mut self) {
        if self.resident.device().is_cuda() {
            // SAFETY: both are live tensors.
            check(unsafe { cil_copy_async(self.resident.as_mut_ptr(), self.host.as_ptr()) });
        }
    }

    /// The same for the first `rows` alone, which it returns.
    pub fn upload_rows(&mut self, rows: usize) -> Tensor {
        let [host, resident] = [&self.host, &self.resident].map(|side| side.narrow(0, 0, rows as i64));
        let mut part = Self { host, resident, element: self.element };
        part.upload();
        part.resident
    }

    /// Starts copying the device's side to the host, on this thread's stream.
    pub fn download(&mut self) {
        if self.resident.device().is_cuda() {
            // SAFETY: both are live tensors.
            check(unsafe { cil_copy_async(self.host.as_mut_ptr(), self.resident.as_ptr()) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_must_fill_their_shape_exactly() {
        assert_eq!(to_vec::<i16>(&from_bytes(&[1, 0, 2, 0], &[2, 1], Kind::Int16).unwrap()), [1, 2]);
        for shape in [&[3][..], &[1], &[usize::MAX, 2]] {
            assert!(from_bytes(&[1, 0, 2, 0], shape, Kind::Int16).is_err());
        }
    }
}
