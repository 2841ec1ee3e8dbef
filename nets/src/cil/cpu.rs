//! The fused CPU kernel as a differentiable tensor operation.

use cil_core::BasisSpec;
use cil_kernels_cpu::{Gradients, Layer};
use cil_torch::{as_mut_slice, as_slice, with_backward};
use tch::{Device, Kind, Tensor};

use super::Mix;

/// One use of the layer, in the form that the kernel takes.
pub struct Call {
    spec: BasisSpec,
    frames: Tensor,
    bases: Tensor,
    weights: Vec<Tensor>,
}

impl Call {
    /// Also returns the tensors that have gradients.
    pub fn new<'a>(
        &spec: &BasisSpec,
        frames: &Tensor,
        bases: &Tensor,
        mixers: &'a Tensor,
        mix: Mix<'a>,
    ) -> (Self, Vec<&'a Tensor>) {
        let inputs: Vec<_> = [mixers].into_iter().chain(mix.into_iter().flat_map(<[_; 2]>::from)).collect();
        let weights = inputs.iter().map(|input| input.detach().contiguous()).collect();
        (Self { spec, frames: frames.contiguous(), bases: bases.contiguous(), weights }, inputs)
    }

    /// The layer, and its frames and bases.
    ///
    /// # Safety
    /// Nothing may write to the call's tensors while these live.
    pub unsafe fn slices(&self) -> (Layer<'_>, (&[u8], &[i16])) {
        // SAFETY: the caller's promise.
        unsafe {
            let slice = |index: usize| as_slice(&self.weights[index]);
            let mix = (self.weights.len() > 1).then(|| cil_kernels_cpu::Mix { weight: slice(1), bias: slice(2) });
            (Layer { spec: self.spec, mixers: slice(0), mix }, (as_slice(&self.frames), as_slice(&self.bases)))
        }
    }

    pub fn empty_output(&self, layer: &Layer) -> Tensor {
        let frame = self.spec.frame;
        let shape = [self.frames.size()[0], frame.height as i64, frame.width as i64, layer.outputs() as i64];
        Tensor::empty(shape, (Kind::Float, Device::Cpu))
    }

    pub fn as_tensors(&self, found: Gradients) -> Vec<Tensor> {
        let parts = self.weights.iter().zip([found.mixers, found.weight, found.bias]);
        parts.map(|(weight, values)| Tensor::from_slice(&values).view_as(weight)).collect()
    }
}

pub fn forward(spec: &BasisSpec, frames: &Tensor, bases: &Tensor, mixers: &Tensor, mix: Mix) -> Tensor {
    let (call, inputs) = Call::new(spec, frames, bases, mixers, mix);
    // SAFETY: inputs and weights are written only between passes, and `output` is new.
    let output = unsafe {
        let (layer, (frames, bases)) = call.slices();
        let mut output = call.empty_output(&layer);
        layer.forward(frames, bases, as_mut_slice(&mut output));
        output
    };
    with_backward(output.shallow_clone(), &inputs, move |gradient| {
        // SAFETY: as above.
        call.as_tensors(unsafe {
            let (layer, (frames, bases)) = call.slices();
            layer.backward(frames, bases, as_slice(&output), as_slice(gradient))
        })
    })
}
