//! The tensor definition and the fused kernel against loops in float64 and their finite differences.

use std::f64::consts::PI;

use cil_basis::BasisKernel;
use cil_core::{BASIS_SCALE, BasisSpec, Fold, SELU_SCALE};
use cil_nets::cil::{Mixers, forward, plain};
use cil_torch::to_vec;
use nalgebra::{DMatrix, DVector, Matrix3, Rotation3};
use proptest::prelude::*;
use tch::{Device, Kind, Tensor};

use crate::{bases_shape, layers, pixels, relative_error, seeded, uniform};

const MIX: usize = 5;
const BATCH: i64 = 2;

/// One channel of each category. `weights` are the angles, logits, times, and the mix's weight and bias.
fn by_loops(spec: &BasisSpec, frames: &[f64], bases: &[i16], weights: &[Vec<f64>]) -> Vec<f64> {
    let (inputs, d, (rows, cols)) = (spec.input_frames(), spec.dim(), spec.grid());
    let [yaw, pitch, roll] = [0, 1, 2].map(|index| weights[0][index].tanh());
    let rotation = Rotation3::from_euler_angles(PI * (1.0 + roll), PI / 2.0 * pitch, PI * (1.0 + yaw)).into_inner();
    let powers = Matrix3::from_row_slice(&weights[1]).map(f64::exp);
    let softmax = Matrix3::from_fn(|row, col| powers[(row, col)] / powers.row(row).sum());
    let colors = [Matrix3::identity(), rotation, (softmax + softmax.transpose()) / 2.0];
    let times = weights[2].chunks(inputs * inputs).map(|values| DMatrix::from_row_slice(inputs, inputs, values));
    let mixers: Vec<_> = times.zip(colors).map(|(time, color)| time.kronecker(&color)).collect();

    let mut out = Vec::new();
    for (frames, bases) in frames.chunks(spec.stack * spec.frame.bytes()).zip(bases.chunks(spec.values())) {
        let newer = &frames[(spec.stack - inputs) * spec.frame.bytes()..];
        for pixel in 0..spec.frame.height * spec.frame.width {
            let (row, col) = (pixel / spec.frame.width / spec.patch, pixel % spec.frame.width / spec.patch);
            let basis = &bases[(row.min(rows - 1) * cols + col.min(cols - 1)) * d * d..];
            let basis = DMatrix::from_fn(d, d, |i, j| f64::from(basis[i * d + j]) / f64::from(BASIS_SCALE));
            let x = DMatrix::from_fn(1, d, |_, i| newer[i / 3 * spec.frame.bytes() + pixel * 3 + i % 3] / 255.0);
            let z = mixers.iter().flat_map(|mixer| (&x * mixer * &basis).as_slice().to_vec());
            let y =
                DVector::from_iterator(3 * d, z.map(|z| SELU_SCALE * if spec.fold == Fold::Abs { z.abs() } else { z }));
            match &weights[3..] {
                [weight, bias] => {
                    let mixed = DMatrix::from_row_slice(MIX, 3 * d, weight) * y + DVector::from_row_slice(bias);
                    out.extend(mixed.iter().map(|value| value.max(0.0)));
                }
                _ => out.extend(&y),
            }
        }
    }
    out
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn both_layers_and_their_gradients_agree_with_float64((spec, mut rng) in layers(1..=5), mixed: bool) {
        let frames = pixels(&mut rng, &spec, BATCH);
        let bytes = frames.to_kind(Kind::Uint8);
        let mut bases = vec![0; BATCH as usize * spec.values()];
        BasisKernel::new(spec).unwrap().compute(&to_vec(&bytes), &mut bases);
        let (inputs, d, mix) = (spec.input_frames() as i64, spec.dim() as i64, MIX as i64);
        let shapes = [&[1, 3][..], &[1, 3, 3], &[3, inputs, inputs], &[mix, 3 * d], &[mix]];
        let weights: Vec<_> = shapes[..if mixed { 5 } else { 3 }].iter().map(|shape| uniform(&mut rng, shape, 0.5)).collect();

        let loops = |weights: &[Tensor]| {
            let weights: Vec<_> = weights.iter().map(to_vec).collect();
            Tensor::from_slice(&by_loops(&spec, &to_vec(&frames), &bases, &weights))
        };
        let wanted = loops(&weights);
        let probe = uniform(&mut rng, &wanted.size(), 1.0);
        let run = |kind: Kind| {
            let leaves: Vec<_> = weights.iter().map(|weight| weight.to_kind(kind).copy().set_requires_grad(true)).collect();
            let mixers = Mixers::new(1, kind, Device::Cpu).build(Some(&leaves[0]), Some(&leaves[1]), Some(&leaves[2]));
            let (bases, mix) = (Tensor::from_slice(&bases).view(bases_shape(&spec)), leaves.get(3).zip(leaves.get(4)));
            let features = match kind {
                Kind::Double => plain(&spec, &bytes, &bases, &mixers, mix),
                _ => forward(&spec, &bytes, &bases, &mixers, mix, cil_nets::Math::Float),
            };
            let features = features.reshape(-1);
            let gradients = Tensor::run_backward(&[(&features * &probe).sum(None)], &leaves, false, false);
            (features, gradients)
        };
        let ((exact, exact_gradients), (fused, fused_gradients)) = (run(Kind::Double), run(Kind::Float));
        prop_assert!(relative_error(&exact, &wanted) < 1e-12);
        prop_assert!(relative_error(&fused, &wanted) < 1e-5);

        for (index, (exact, fused)) in exact_gradients.iter().zip(&fused_gradients).enumerate() {
            prop_assert!(relative_error(fused, exact) < 1e-4);
            const STEP: f64 = 1e-8;
            let direction = uniform(&mut rng, &exact.size(), 1.0);
            let nudged = |step: f64| {
                let mut weights: Vec<_> = weights.iter().map(Tensor::copy).collect();
                weights[index] += &direction * step;
                loops(&weights)
            };
            let slope = (nudged(STEP) - nudged(-STEP)).dot(&probe) / (2.0 * STEP);
            prop_assert!(((exact * &direction).sum(None) - slope).abs().double_value(&[]) < 1e-5 * exact.norm().double_value(&[]));
        }
    }
}
