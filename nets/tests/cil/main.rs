//! The layer against a float64 reference, and the symmetries that the paper claims for it.

mod gradients;
mod symmetries;

use cil_core::{
    BasisSpec, Fold, FrameShape, Neighborhood,
    seed::{Generator, Stream, generator},
};
use proptest::{prelude::*, test_runner::RngSeed};
use rand::RngExt;
use tch::Tensor;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() }
}

/// A shape of layer, and a generator for its data.
fn layers(stacks: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = (BasisSpec, Generator)> {
    let neighborhoods =
        prop::sample::select(vec![Neighborhood::Local(1), Neighborhood::Local(3), Neighborhood::Global]);
    let folds = prop::sample::select(vec![Fold::Abs, Fold::Signed]);
    (5..14usize, 5..14usize, stacks, 3..7usize, neighborhoods, folds, any::<u64>()).prop_map(
        |(height, width, stack, patch, neighborhood, fold, seed)| {
            let spec = BasisSpec {
                basis: cil_core::Basis::Svd,
                frame: FrameShape { height, width },
                stack,
                patch,
                neighborhood,
                fold,
            };
            (spec, generator(seed, Stream::Envs, 0))
        },
    )
}

/// Float64, within plus and minus `bound`.
fn uniform(rng: &mut Generator, shape: &[i64], bound: f64) -> Tensor {
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| rng.random_range(-bound..bound)).collect();
    Tensor::from_slice(&values).view(shape)
}

/// `[batch, stack, H, W, 3]` of whole numbers from 0 to 255, in float64.
fn pixels(rng: &mut Generator, spec: &BasisSpec, batch: i64) -> Tensor {
    let shape = [batch, spec.stack as i64, spec.frame.height as i64, spec.frame.width as i64, 3];
    (uniform(rng, &shape, 127.5) + 127.5).round()
}

fn bases_shape(spec: &BasisSpec) -> [i64; 5] {
    [-1, spec.grid().0 as i64, spec.grid().1 as i64, spec.dim() as i64, spec.dim() as i64]
}

fn relative_error(got: &Tensor, wanted: &Tensor) -> f64 {
    ((got - wanted).norm() / wanted.norm()).double_value(&[])
}
