//! The random shift, which follows CiL so that each pixel keeps its own basis.

use cil_kernels_cpu::Shift;
use cil_torch::{as_mut_slice, as_slice, with_backward};
use tch::{Device, Kind, Tensor};

use crate::ops::to_unit;

/// The definition: pad `images` `[B, H, W, C]` by repeating their edge, and crop them at `offsets` `[B, 2]` from the center.
fn plain(images: &Tensor, offsets: &Tensor) -> Tensor {
    [1, 2].into_iter().fold(images.shallow_clone(), |images, axis| {
        let side = images.size()[axis];
        let sources = Tensor::arange(side, (Kind::Int64, images.device())) + offsets.narrow(1, axis as i64 - 1, 1);
        let sources = sources.clamp(0, side - 1).unsqueeze(3 - axis as i64).unsqueeze(3);
        images.gather(axis as i64, &sources.expand_as(&images), false)
    })
}

pub(crate) fn forward(images: &Tensor, offsets: &Tensor) -> Tensor {
    if images.device() != Device::Cpu {
        return plain(images, offsets);
    }
    let (images, offsets) = (&to_unit(images, Kind::Float), offsets.contiguous());
    let output = on_slices(&images.detach().contiguous(), &offsets, |shift, images, out| shift.forward(images, out));
    with_backward(output, &[images], move |gradient| {
        vec![on_slices(gradient, &offsets, |shift, gradient, out| shift.backward(gradient, out))]
    })
}

fn on_slices(input: &Tensor, offsets: &Tensor, pass: impl FnOnce(Shift, &[f32], &mut [f32])) -> Tensor {
    let [height, width, channels] = [1, 2, 3].map(|axis| input.size()[axis] as usize);
    let mut output = input.empty_like();
    // SAFETY: inputs are written only between passes, and `output` is new.
    unsafe {
        pass(Shift { height, width, channels, offsets: as_slice(offsets) }, as_slice(input), as_mut_slice(&mut output))
    };
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_routes_equal_a_crop_of_libtorchs_replication_pad() {
        let offsets: Vec<i64> = (-6..=6).flat_map(|dy| (-6..=6).flat_map(move |dx| [dy, dx])).collect();
        let values = Tensor::arange(169 * 7 * 5 * 3, (Kind::Float, Device::Cpu)).view([169, 7, 5, 3]);
        let (images, weights) = (values.sin().set_requires_grad(true), values.cos());
        let padded = images.permute([0, 3, 1, 2]).replication_pad2d([6; 4]).permute([0, 2, 3, 1]);
        let crop = |(at, by): (usize, &[i64])| padded.get(at as i64).narrow(0, 6 + by[0], 7).narrow(1, 6 + by[1], 5);
        let wanted = Tensor::stack(&offsets.chunks(2).enumerate().map(crop).collect::<Vec<_>>(), 0);
        let gradient =
            |of: &Tensor| Tensor::run_backward(&[(of * &weights).sum(None)], &[&images], true, false).remove(0);
        for route in [plain, forward] {
            let got = route(&images, &Tensor::from_slice(&offsets).view([-1, 2]));
            assert!(got.equal(&wanted) && gradient(&got).allclose(&gradient(&wanted), 1e-5, 1e-5, false));
        }
    }
}
