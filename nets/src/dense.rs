//! The CPU kernel of a wide linear layer as a differentiable tensor operation.

use cil_kernels_cpu::Dense;
use cil_torch::{as_mut_slice, as_slice, with_backward};
use tch::{Device, Kind, Tensor};

pub fn suits(x: &Tensor) -> bool {
    let is_wide = matches!(x.size()[..], [rows, inputs] if rows > 0 && Dense::suits(inputs as usize));
    is_wide && x.device() == Device::Cpu && x.kind() == Kind::Float
}

/// # Safety
/// Nothing may write to either while the result lives.
unsafe fn dense([input, weight]: &[Tensor; 2]) -> Dense<'_> {
    // SAFETY: the caller's promise.
    unsafe { Dense { input: as_slice(input), weight: as_slice(weight), inputs: weight.size()[1] as usize } }
}

pub fn forward(x: &Tensor, weight: &Tensor, bias: &Tensor) -> Tensor {
    let factors = [x, weight].map(|factor| factor.detach().contiguous());
    let mut out = bias.detach().repeat([x.size()[0], 1]);
    // SAFETY: inputs and weights are written only between passes, and `out` is new.
    unsafe { dense(&factors).add_to(as_mut_slice(&mut out)) };
    let shapes = [x, weight].map(|factor| if factor.requires_grad() { factor.size() } else { vec![0] });
    with_backward(out, &[x, weight, bias], move |gradient| {
        let [mut by_input, mut by_weight] =
            shapes.each_ref().map(|shape| Tensor::empty(shape, (Kind::Float, Device::Cpu)));
        // SAFETY: as above.
        unsafe {
            dense(&factors).backward(as_slice(gradient), as_mut_slice(&mut by_input), as_mut_slice(&mut by_weight))
        };
        let found = [by_input, by_weight, gradient.sum_dim_intlist(0, false, None)];
        found.map(|part| if part.numel() == 0 { Tensor::new() } else { part }).into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gradients;

    #[test]
    fn it_agrees_with_libtorch_and_a_row_does_not_depend_on_its_batch() {
        for [batch, inputs, outputs] in [[1, 256, 1], [7, 784, 15], [32, 2048, 64], [5, 1040, 6]] {
            let waves = |shape: &[i64], pace: f64| {
                let count = Tensor::arange(shape.iter().product::<i64>(), (Kind::Double, Device::Cpu));
                (count.square() * pace).sin().to_kind(Kind::Float).view(shape).set_requires_grad(true)
            };
            let leaves @ [x, weight, bias] =
                &[waves(&[batch, inputs], 0.7), waves(&[outputs, inputs], 1.3), waves(&[outputs], 0.4)];
            let results = |out: Tensor| {
                let by_leaves = gradients(&(&out * (waves(&[batch, outputs], 2.1) + 1.5)).sum(None), leaves);
                by_leaves.into_iter().chain([out])
            };
            assert!(suits(x));
            for (found, wanted) in results(forward(x, weight, bias)).zip(results(x.linear(weight, Some(bias)))) {
                assert!(found.allclose(&wanted, 1e-4, 1e-3, false), "{batch} x {inputs} x {outputs}");
            }
            assert!(forward(&x.narrow(0, 0, 1), weight, bias).equal(&forward(x, weight, bias).narrow(0, 0, 1)));
        }
    }
}
