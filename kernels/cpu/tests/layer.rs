//! Both passes against plain float64 loops.

use cil_core::Neighborhood::{Global, Local};
use cil_core::{BASIS_SCALE, BasisSpec, Fold, FrameShape, SELU_SCALE};
use cil_kernels_cpu::{Layer, Mix};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const BATCH: usize = 2;

struct Case {
    spec: BasisSpec,
    mixers: Vec<f32>,
    weight: Vec<f32>,
    bias: Vec<f32>,
    frames: Vec<u8>,
    bases: Vec<i16>,
    grad_out: Vec<f32>,
}

#[derive(Default)]
struct Expected {
    out: Vec<f64>,
    mixers: Vec<f64>,
    weight: Vec<f64>,
    bias: Vec<f64>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::seed_from_u64(seed);
        let spec = BasisSpec {
            basis: cil_core::Basis::Svd,
            frame: FrameShape { height: rng.random_range(1..=17), width: *[1, 5, 14, 16, 70].choose(rng).unwrap() },
            stack: rng.random_range(1..=5),
            patch: *[1, 3, 7, 8, 12, 80].choose(rng).unwrap(),
            neighborhood: *[Local(5), Local(1), Global].choose(rng).unwrap(),
            fold: *[Fold::Abs, Fold::Signed].choose(rng).unwrap(),
        };
        let features = [1, 2, 8, 21].choose(rng).unwrap() * spec.dim();
        let mixed = *[0, 0, 0, 1, 5, 16, 16, 40].choose(rng).unwrap();
        let outputs = if mixed == 0 { features } else { mixed };
        let mut floats = |len: usize| (0..len).map(|_| rng.random_range(-1.0..1.0)).collect();
        let mut case = Self {
            spec,
            mixers: floats(features * spec.dim()),
            weight: floats(mixed * features),
            bias: floats(mixed),
            grad_out: floats(BATCH * spec.frame.height * spec.frame.width * outputs),
            frames: (0..BATCH * spec.stack * spec.frame.bytes()).map(|_| rng.random()).collect(),
            bases: (0..BATCH * spec.values()).map(|_| rng.random()).collect(),
        };
        // Real patches have colors that are alike, so that few features change sign in them, and some are black.
        let (spread, tint) = (*[1, 1, 4, 32, 255].choose(rng).unwrap(), [(); 3].map(|()| rng.random_range(0..=255)));
        for pixel in case.frames.as_chunks_mut::<3>().0 {
            let is_black = rng.random_bool(0.05);
            for (value, tint) in pixel.iter_mut().zip(tint) {
                *value = if is_black { 0 } else { *value / spread + (tint - tint / spread) };
            }
        }
        // A silenced channel has features of exactly zero, where the slope of the absolute value must be zero.
        if features > spec.dim() {
            case.mixers[..spec.dim() * spec.dim()].fill(0.0);
        }
        case
    }

    fn layer(&self) -> Layer<'_> {
        let mix = (!self.bias.is_empty()).then_some(Mix { weight: &self.weight, bias: &self.bias });
        Layer { spec: self.spec, mixers: &self.mixers, mix }
    }

    fn forward(&self) -> Vec<f32> {
        let mut out = vec![f32::NAN; self.grad_out.len()];
        self.layer().forward(&self.frames, &self.bases, &mut out);
        out
    }

    /// Also zeroes `grad_out` at pixels so near a kink that rounding decides their slope.
    fn expected(&mut self) -> Expected {
        let (spec, dim, outputs) = (self.spec, self.spec.dim(), self.layer().outputs());
        let (bytes, (rows, cols), features) = (spec.frame.bytes(), spec.grid(), self.mixers.len() / dim);
        let [mixers, weight, bias] = [&self.mixers, &self.weight, &self.bias].map(|like| vec![0.0; like.len()]);
        let mut expected = Expected { mixers, weight, bias, ..Expected::default() };
        for (index, grad_out) in self.grad_out.chunks_mut(outputs).enumerate() {
            let (sample, pixel) = (index / (bytes / 3), index % (bytes / 3));
            let newer = &self.frames[((sample + 1) * spec.stack - dim / 3) * bytes..];
            let (row, col) = (pixel / spec.frame.width / spec.patch, pixel % spec.frame.width / spec.patch);
            let basis = &self.bases[((sample * rows + row.min(rows - 1)) * cols + col.min(cols - 1)) * dim * dim..];
            // The index of each mixer entry in a feature, and what it is multiplied by.
            let terms = |feature: usize| {
                (0..dim * dim).map(move |entry| {
                    let (i, l) = (entry / dim, entry % dim);
                    let x = f64::from(newer[i / 3 * bytes + 3 * pixel + i % 3]) / 255.0;
                    let b = f64::from(basis[l * dim + feature % dim]) / f64::from(BASIS_SCALE);
                    (feature / dim * dim * dim + entry, SELU_SCALE * x * b)
                })
            };
            let unfolded = |feature| terms(feature).map(|(at, factor)| f64::from(self.mixers[at]) * factor).sum();
            let z: Vec<f64> = (0..features).map(unfolded).collect();
            let slope =
                |z: f64| if spec.fold == Fold::Abs { f64::from(i8::from(z > 0.0) - i8::from(z < 0.0)) } else { 1.0 };
            let y: Vec<f64> = z.iter().map(|&z| z * slope(z)).collect();
            let linear = |(row, &bias): (&[f32], &f32)| {
                row.iter().zip(&y).map(|(&weight, y)| f64::from(weight) * y).sum::<f64>() + f64::from(bias)
            };
            let mixed: Vec<f64> = self.weight.chunks(features).zip(&self.bias).map(linear).collect();
            if z.iter().chain(&mixed).any(|&value| value != 0.0 && value.abs() < 1e-4) {
                grad_out.fill(0.0);
            }

            let mut by_y = vec![0.0; features];
            if mixed.is_empty() {
                expected.out.extend(&y);
                by_y = grad_out.iter().copied().map(f64::from).collect();
            }
            for (output, &mixed) in mixed.iter().enumerate() {
                expected.out.push(mixed.max(0.0));
                let gradient = if mixed > 0.0 { f64::from(grad_out[output]) } else { 0.0 };
                expected.bias[output] += gradient;
                for feature in 0..features {
                    expected.weight[output * features + feature] += gradient * y[feature];
                    by_y[feature] += gradient * f64::from(self.weight[output * features + feature]);
                }
            }
            for feature in 0..features {
                terms(feature)
                    .for_each(|(at, factor)| expected.mixers[at] += by_y[feature] * slope(z[feature]) * factor);
            }
        }
        expected
    }
}

fn assert_close(got: &[f32], want: &[f64], what: &str, seed: u64) {
    assert_eq!(got.len(), want.len(), "{what} of case {seed}");
    let tolerance = 2e-5 * want.iter().fold(1.0, |largest, want| want.abs().max(largest));
    for (at, (&got, want)) in got.iter().zip(want).enumerate() {
        assert!((f64::from(got) - want).abs() < tolerance, "{what}[{at}] of case {seed} is {got}, not {want}");
    }
}

#[test]
fn both_passes_match_float64() {
    for seed in 0..150 {
        let mut case = Case::new(seed);
        let (expected, out) = (case.expected(), case.forward());
        assert_close(&out, &expected.out, "out", seed);
        let gradients = case.layer().backward(&case.frames, &case.bases, &out, &case.grad_out);
        assert_close(&gradients.mixers, &expected.mixers, "mixers", seed);
        assert_close(&gradients.weight, &expected.weight, "weight", seed);
        assert_close(&gradients.bias, &expected.bias, "bias", seed);
    }
}

#[test]
fn an_observation_does_not_depend_on_its_batch() {
    for case in (0..30).map(Case::new) {
        let together = case.forward();
        let mut alone = vec![f32::NAN; together.len() / BATCH];
        let (frames, bases) = (&case.frames[case.frames.len() / BATCH..], &case.bases[case.bases.len() / BATCH..]);
        case.layer().forward(frames, bases, &mut alone);
        assert_eq!(alone, together[alone.len()..]);
    }
}

#[test]
fn an_empty_batch_has_zero_gradients() {
    let case = Case::new(0);
    assert_eq!(case.layer().backward(&[], &[], &[], &[]).mixers, vec![0.0; case.mixers.len()]);
}

#[test]
#[should_panic(expected = "bases must be")]
fn refuses_bases_of_another_batch() {
    let mut case = Case::new(0);
    case.bases.pop();
    case.forward();
}
