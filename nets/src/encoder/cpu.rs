//! The fused CPU kernels of the trunks as a differentiable tensor operation.

use std::sync::Arc;

use cil_kernels_cpu::trunk::{LayerGradients, Plan, Shape, Tape, Trunk};
use cil_torch::{as_mut_slice, as_slice, needs_grad, with_backward};
use tch::{Device, Kind, Tensor};

use crate::{cil::cpu::Call, ops::to_unit};

/// A trunk with one version of the weights.
pub struct Packed {
    kernel: Trunk,
    output: Shape,
}

/// # Safety
/// Nothing may write to `weights` while the slices live.
unsafe fn layers(weights: &[Tensor]) -> Vec<[&[f32]; 2]> {
    // SAFETY: the caller's promise.
    weights.as_chunks().0.iter().map(|layer: &[_; 2]| layer.each_ref().map(|part| unsafe { as_slice(part) })).collect()
}

fn floats(input: &Tensor) -> Tensor {
    to_unit(&input.detach(), Kind::Float).contiguous()
}

impl Packed {
    pub fn new(plan: &Arc<Plan>, weights: &[Tensor]) -> Self {
        // SAFETY: weights are written only between passes.
        Self { kernel: Trunk::new(plan, &unsafe { layers(weights) }), output: plan.output() }
    }

    fn empty_features(&self, input: &Tensor) -> Tensor {
        Tensor::empty([input.size()[0], self.output.values() as i64], (Kind::Float, Device::Cpu))
    }

    fn run(&self, input: &Tensor, records: bool) -> (Tensor, Tape) {
        let mut features = self.empty_features(input);
        // SAFETY: nothing writes to the input during a pass, and `features` is new.
        let tape = unsafe { self.kernel.forward(as_slice(input), as_mut_slice(&mut features), records) };
        (features, tape)
    }

    /// `[B, features]`, without gradients.
    pub fn forward(&self, input: &Tensor) -> Tensor {
        self.run(&floats(input), false).0
    }
}

pub fn forward(plan: &Arc<Plan>, input: &Tensor, weights: &[Tensor]) -> Tensor {
    let inputs: Vec<_> = [input].into_iter().chain(weights).collect();
    let pixels = floats(input);
    let (features, tape) = Packed::new(plan, weights).run(&pixels, needs_grad(&inputs));
    let weights: Vec<_> = weights.iter().map(Tensor::detach).collect();
    let by_input_shape = if input.requires_grad() { input.size() } else { vec![0] };
    with_backward(features, &inputs, move |gradient| {
        let mut by_input = Tensor::empty(&by_input_shape, (Kind::Float, Device::Cpu));
        // SAFETY: as above, and `by_input` is new.
        let found = unsafe {
            tape.backward(&layers(&weights), as_slice(&pixels), as_slice(gradient), as_mut_slice(&mut by_input))
        };
        [if by_input.numel() == 0 { Tensor::new() } else { by_input }]
            .into_iter()
            .chain(as_tensors(&weights, found))
            .collect()
    })
}

/// The layer and then [`forward`], image by image: a batch of the layer's images outgrows the caches.
pub fn forward_behind<'a>(
    plan: &Arc<Plan>,
    (call, mut inputs): (Call, Vec<&'a Tensor>),
    weights: &'a [Tensor],
) -> Tensor {
    let packed = Packed::new(plan, weights);
    // SAFETY: inputs and weights are written only between passes, and the results are new.
    let (images, features, tape) = unsafe {
        let (layer, observations) = call.slices();
        let mut images = call.empty_output(&layer);
        let mut features = packed.empty_features(&images);
        let tape =
            packed.kernel.forward_behind(&layer, observations, as_mut_slice(&mut images), as_mut_slice(&mut features));
        (images, features, tape)
    };
    inputs.extend(weights);
    let weights: Vec<_> = weights.iter().map(Tensor::detach).collect();
    with_backward(features, &inputs, move |gradient| {
        // SAFETY: as above.
        let (of_layer, of_trunk) = unsafe {
            let (layer, observations) = call.slices();
            tape.backward_through(&layers(&weights), &layer, observations, as_slice(&images), as_slice(gradient))
        };
        call.as_tensors(of_layer).into_iter().chain(as_tensors(&weights, of_trunk)).collect()
    })
}

fn as_tensors(weights: &[Tensor], found: LayerGradients) -> impl Iterator<Item = Tensor> {
    weights.iter().zip(found.into_flattened()).map(|(like, part)| Tensor::from_slice(&part).view_as(like))
}
