//! Hand-written gradients inside libtorch's autograd.

use std::{
    ffi::{c_char, c_void},
    panic::{AssertUnwindSafe, catch_unwind},
};

use tch::Tensor;
use torch_sys::C_tensor;

use crate::{Raw, check};

unsafe extern "C" {
    safe fn cil_grad_enabled() -> bool;
    fn cil_assign(slot: *mut C_tensor, value: Raw);
    fn cil_attach_backward(
        output: *mut C_tensor,
        inputs: *const Raw,
        count: usize,
        closure: *mut c_void,
        call: unsafe extern "C" fn(*mut c_void, *mut C_tensor, *const *mut C_tensor) -> bool,
        drop: unsafe extern "C" fn(*mut c_void),
    ) -> *mut c_char;
}

type GradientFn = dyn Fn(&Tensor) -> Vec<Tensor> + Send;

struct Backward {
    inputs: usize,
    gradients: Box<GradientFn>,
}

/// Whether autograd would record an operation on `inputs`.
pub fn needs_grad(inputs: &[&Tensor]) -> bool {
    cil_grad_enabled() && inputs.iter().any(|input| input.requires_grad())
}

/// Makes `output` a differentiable function of `inputs`.
///
/// `backward` maps the output's contiguous gradient to one gradient per input, or `Tensor::new()` for none. It runs
/// on the forward pass's stream, and may hold a clone of `output`.
pub fn with_backward(
    output: Tensor,
    inputs: &[&Tensor],
    backward: impl Fn(&Tensor) -> Vec<Tensor> + Send + 'static,
) -> Tensor {
    if !needs_grad(inputs) {
        return output;
    }
    // A new handle owns the closure, so one that holds the old handle makes no cycle.
    let mut output = output.detach();
    let raw: Vec<Raw> = inputs.iter().map(|input| input.as_ptr()).collect();
    let closure = Box::into_raw(Box::new(Backward { inputs: raw.len(), gradients: Box::new(backward) }));
    // SAFETY: the tensors are live, and the node takes over the box that `call` and `free` expect.
    check(unsafe { cil_attach_backward(output.as_mut_ptr(), raw.as_ptr(), raw.len(), closure.cast(), call, free) });
    output
}

unsafe extern "C" fn call(closure: *mut c_void, gradient: *mut C_tensor, slots: *const *mut C_tensor) -> bool {
    // SAFETY: the node passes its own closure, a live tensor and one slot per input.
    let run = || unsafe {
        let backward = &*closure.cast::<Backward>();
        let gradients = (backward.gradients)(&Tensor::clone_from_ptr(gradient));
        assert_eq!(gradients.len(), backward.inputs, "one gradient per input");
        for (index, gradient) in gradients.iter().enumerate() {
            cil_assign(*slots.add(index), gradient.as_ptr());
        }
    };
    catch_unwind(AssertUnwindSafe(run)).is_ok()
}

unsafe extern "C" fn free(closure: *mut c_void) {
    // SAFETY: the node calls this once, with the box from `with_backward`.
    drop(unsafe { Box::from_raw(closure.cast::<Backward>()) });
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_written_gradient_joins_the_chain_and_is_freed_with_it() {
        let x = Tensor::from_slice(&[1.0f32, -2.0]).set_requires_grad(true);
        let witness = Arc::new(());
        let exp = (&x * 2.0).detach().exp();
        let (saved, held) = (exp.shallow_clone(), witness.clone());
        let y = with_backward(exp, &[&(&x * 2.0)], move |gradient| {
            let _ = &held;
            vec![gradient * &saved]
        });
        (&y * 3.0).sum(None).backward();
        assert!(x.grad().allclose(&((&x * 2.0).exp() * 6.0), 1e-6, 0.0, false));
        drop(y);
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}
