//! Propositions 1 and 4, in float64, since only permutations of colors are exact on bytes.

use cil_basis::reference;
use cil_core::{BASIS_SCALE, BasisSpec, seed::Generator};
use cil_nets::cil::{Mixers, plain};
use cil_torch::to_vec;
use nalgebra::{Matrix3, Rotation3, Vector3};
use proptest::prelude::*;
use rand::RngExt;
use tch::{Device, Kind, Tensor};

use crate::{bases_shape, layers, pixels, relative_error, seeded, uniform};

const SAME: f64 = 1e-7;
const DIFFERENT: f64 = 1e-3;

fn tensor(matrix: Matrix3<f64>) -> Tensor {
    Tensor::from_slice(matrix.as_slice()).view([3, 3]).tr()
}

fn features(spec: &BasisSpec, frames: &Tensor, mixers: &Tensor) -> Tensor {
    let bases = Tensor::from_slice(&reference::bases(spec, &to_vec(frames))).view(bases_shape(spec));
    plain(spec, frames, &(bases * f64::from(BASIS_SCALE)), mixers, None)
}

/// One channel of one category, on one observation.
struct Channel {
    spec: BasisSpec,
    frames: Tensor,
    color: Matrix3<f64>,
    mixers: Tensor,
}

impl Channel {
    fn new(category: usize, spec: BasisSpec, rng: &mut Generator) -> Self {
        let inputs = spec.input_frames() as i64;
        let angles = (category == 2).then(|| uniform(rng, &[1, 3], 0.5));
        let logits = (category == 3).then(|| uniform(rng, &[1, 3, 3], 2.0));
        let times = (inputs > 1).then(|| uniform(rng, &[1, inputs, inputs], 0.5));
        let constants = Mixers::new(usize::from(category == 1), Kind::Double, Device::Cpu);
        let build = |times| constants.build(angles.as_ref(), logits.as_ref(), times);
        let color = Matrix3::from_row_slice(&to_vec(&build(None)));
        Self { spec, frames: pixels(rng, &spec, 1), color, mixers: build(times.as_ref()) }
    }

    /// How far the features move when every pixel is multiplied by `change`.
    fn moved_by(&self, change: Matrix3<f64>) -> f64 {
        let recolored = self.frames.matmul(&tensor(change));
        relative_error(
            &features(&self.spec, &recolored, &self.mixers),
            &features(&self.spec, &self.frames, &self.mixers),
        )
    }
}

/// By a radian or more, about any axis.
fn any_rotation(rng: &mut Generator) -> Matrix3<f64> {
    let axis = Vector3::from_fn(|_, _| rng.random_range(-1.0..1.0)).normalize();
    Rotation3::new(axis * rng.random_range(1.0..2.5)).into_inner()
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn category_one_ignores_every_orthogonal_change_and_no_other((spec, mut rng) in layers(1..=5)) {
        let channel = Channel::new(1, spec, &mut rng);
        let rotation = any_rotation(&mut rng);
        prop_assert!(channel.moved_by(rotation) < SAME);
        prop_assert!(channel.moved_by(-rotation) < SAME);
        prop_assert!(channel.moved_by(Matrix3::from_diagonal(&Vector3::new(1.0, 0.5, 1.0))) > DIFFERENT);
    }

    #[test]
    fn category_two_ignores_turns_about_its_own_axis_only((spec, mut rng) in layers(1..=5)) {
        let channel = Channel::new(2, spec, &mut rng);
        let axis = Rotation3::from_matrix_unchecked(channel.color).axis().unwrap();
        let angle = rng.random_range(0.5..2.5);
        prop_assert!(channel.moved_by(Rotation3::from_axis_angle(&axis, angle).into_inner()) < SAME);
        let across = axis.cross(&(any_rotation(&mut rng) * Vector3::x())).normalize();
        prop_assert!(channel.moved_by(Rotation3::new(across * angle).into_inner()) > DIFFERENT);
    }

    #[test]
    fn category_three_ignores_the_sign_flips_of_its_eigenbasis_only((spec, mut rng) in layers(1..=5)) {
        let channel = Channel::new(3, spec, &mut rng);
        let axes = channel.color.symmetric_eigen().eigenvectors;
        for flips in 0..8 {
            let signs = Vector3::from_fn(|axis, _| if flips >> axis & 1 == 1 { -1.0 } else { 1.0 });
            prop_assert!(channel.moved_by(axes * Matrix3::from_diagonal(&signs) * axes.transpose()) < SAME);
        }
        prop_assert!(channel.moved_by(any_rotation(&mut rng)) > DIFFERENT);
    }

    #[test]
    fn only_the_time_weights_impose_an_order_on_the_frames((spec, mut rng) in layers(3..=5)) {
        let Channel { frames, mixers, .. } = Channel::new(1, spec, &mut rng);
        let (inputs, d) = (spec.input_frames() as i64, spec.dim() as i64);
        // With the first and last frame alike, a cyclic shift of the stack shifts both sides in the same way.
        let cycle = |frames: &Tensor| Tensor::cat(&[frames, &frames.narrow(1, 0, 1)], 1);
        let older = frames.narrow(1, 0, inputs);
        let (before, after) = (cycle(&older), cycle(&older.roll(1, 1)));
        let moved = |mixers: &Tensor| relative_error(&features(&spec, &after, mixers), &features(&spec, &before, mixers));
        prop_assert!(moved(&Tensor::eye(d, (Kind::Double, Device::Cpu)).unsqueeze(0)) < SAME);
        prop_assert!(moved(&mixers) > DIFFERENT);
    }
}
