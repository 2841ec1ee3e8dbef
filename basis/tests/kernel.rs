//! The kernel against the float64 definition, and the properties that callers rely on.

use cil_basis::{BasisError, BasisKernel, reference};
use cil_core::Neighborhood::{Global, Local};
use cil_core::{BASIS_SCALE, BasisSpec, Fold, FrameShape, MAX_SIDE, Neighborhood};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand::{SeedableRng, rngs::Xoshiro256PlusPlus as Rng};

/// Three steps of the fixed point.
const TOLERANCE: f64 = 1e-4;

#[derive(Clone, Copy, Debug)]
enum Scene {
    Noise,
    Black,
    White,
    Flat,
    Gray,
    Still,
    /// A few colored pixels on black.
    Specks,
    /// Bright with slight noise, which gives the widest spread of singular values.
    Haze,
}
use Scene::*;
const SCENES: [Scene; 8] = [Noise, Black, White, Flat, Gray, Still, Specks, Haze];

fn observation(spec: &BasisSpec, scene: Scene, rng: &mut Rng) -> Vec<u8> {
    let (color, pixels): ([u8; 3], _) = (rng.random(), spec.frame.height * spec.frame.width);
    let mut pixel = || match scene {
        Noise | Still => rng.random(),
        Black => [0; 3],
        White => [255; 3],
        Flat => color,
        Gray => [rng.random(); 3],
        Specks if rng.random_bool(0.03) => rng.random(),
        Specks => [0; 3],
        Haze => [(); 3].map(|()| rng.random_range(252..=255)),
    };
    match scene {
        Still => (0..pixels).flat_map(|_| pixel()).collect::<Vec<_>>().repeat(spec.stack),
        _ => (0..spec.stack * pixels).flat_map(|_| pixel()).collect(),
    }
}

fn spec(height: usize, width: usize, stack: usize, patch: usize, neighborhood: Neighborhood) -> BasisSpec {
    BasisSpec {
        basis: cil_core::Basis::Svd,
        frame: FrameShape { height, width },
        stack,
        patch,
        neighborhood,
        fold: Fold::Signed,
    }
}

/// Seeded cases over every scene and all kinds of spec.
fn cases(count: usize) -> impl Iterator<Item = (BasisSpec, Scene, Rng)> {
    (0..count).map(|case| {
        let mut rng = Rng::seed_from_u64(case as u64);
        let neighborhood =
            *[Local(1), Local(3), Local(5), Local(13), Local(usize::MAX), Global].choose(&mut rng).unwrap();
        let patch = *[1, 2, 3, 4, 7, 8, 8, 11, 16, 40].choose(&mut rng).unwrap();
        let [height, width] = [(); 2].map(|()| rng.random_range(1..=(13 * patch).min(36)));
        let fold = *[Fold::Abs, Fold::Signed].choose(&mut rng).unwrap();
        let spec = BasisSpec { fold, ..spec(height, width, rng.random_range(1..=5), patch, neighborhood) };
        (spec, SCENES[case % SCENES.len()], rng)
    })
}

fn compute(spec: BasisSpec, frames: &[u8]) -> Vec<i16> {
    let mut bases = vec![i16::MIN; frames.len() / (spec.stack * spec.frame.bytes()) * spec.values()];
    BasisKernel::new(spec).unwrap().compute(frames, &mut bases);
    bases
}

fn decoded(spec: BasisSpec, frames: &[u8]) -> Vec<f64> {
    compute(spec, frames).into_iter().map(|value| f64::from(value) / f64::from(BASIS_SCALE)).collect()
}

/// The pixels of the newer frames, listed under the basis that serves them.
fn inputs(spec: &BasisSpec, frames: &[u8]) -> Vec<Vec<Vec<f64>>> {
    let ((rows, cols), bytes) = (spec.grid(), spec.frame.bytes());
    let newer = &frames[(spec.stack - spec.input_frames()) * bytes..];
    let mut inputs = vec![Vec::new(); rows * cols];
    for pixel in 0..bytes / 3 {
        let (row, col) = (pixel / spec.frame.width / spec.patch, pixel % spec.frame.width / spec.patch);
        let values = (0..spec.dim()).map(|value| newer[value / 3 * bytes + 3 * pixel + value % 3].into());
        inputs[row.min(rows - 1) * cols + col.min(cols - 1)].push(values.collect());
    }
    inputs
}

/// Compares column by column. Signs count under the signed fold, wherever the pixels are clearly skewed.
fn assert_agree(spec: &BasisSpec, frames: &[u8], got: &[f64], want: &[f64]) {
    let dim = spec.dim();
    assert_eq!(got.len(), want.len());
    for ((got, want), pixels) in got.chunks(dim * dim).zip(want.chunks(dim * dim)).zip(inputs(spec, frames)) {
        for column in 0..dim {
            let [got, want] = [got, want].map(|basis| basis[column..].iter().step_by(dim).copied().collect::<Vec<_>>());
            let cubes = pixels.iter().map(|pixel| pixel.iter().zip(&want).map(|(x, v)| x * v).sum::<f64>().powi(3));
            let skewed = cubes.clone().sum::<f64>().abs() > 1e-3 * cubes.map(f64::abs).sum::<f64>() + 1e-6;
            let close = |sign: f64| got.iter().zip(&want).all(|(got, want)| (got - sign * want).abs() < TOLERANCE);
            let may_flip = spec.fold == Fold::Abs || !skewed;
            assert!(close(1.0) || may_flip && close(-1.0), "{spec:?}, column {column}: {got:?} is not {want:?}");
        }
    }
}

fn assert_matches_reference(spec: BasisSpec, frames: &[u8]) {
    let pixels: Vec<f64> = frames.iter().copied().map(f64::from).collect();
    assert_agree(&spec, frames, &decoded(spec, frames), &reference::bases(&spec, &pixels));
}

#[test]
fn matches_the_reference() {
    for (spec, scene, mut rng) in cases(600) {
        assert_matches_reference(spec, &observation(&spec, scene, &mut rng));
    }
}

#[test]
fn matches_the_reference_where_sums_outgrow_their_integers() {
    let mut rng = Rng::seed_from_u64(0);
    // The largest 16-bit sums and 32-bit products, the first sizes past them, and the largest patch.
    let sizes = [(8, 16, 1), (3, 43, 1), (32, 64, 8), (24, 88, 8), (256, 256, 256), (300, 300, 256)];
    for (height, width, patch) in sizes {
        for scene in [White, Haze] {
            let spec = spec(height, width, 1, patch, Global);
            assert_matches_reference(spec, &observation(&spec, scene, &mut rng));
        }
    }
}

#[test]
fn the_largest_white_frame_has_the_gray_axis() {
    let spec = spec(MAX_SIDE, MAX_SIDE, 1, 1, Global);
    let basis = decoded(spec, &vec![255; spec.frame.bytes()]);
    assert!(basis.chunks(3).all(|row| (row[0] - 3f64.sqrt().recip()).abs() < TOLERANCE), "{basis:?}");
}

#[test]
fn black_has_no_basis() {
    let spec = spec(20, 20, 3, 8, Local(5));
    assert!(compute(spec, &vec![0; 3 * spec.frame.bytes()]).iter().all(|&value| value == 0));
}

#[test]
fn permuting_the_colors_permutes_the_rows() {
    fn permuted<T: Copy>(values: &[T], order: [usize; 3], run: usize) -> Vec<T> {
        values.chunks(3 * run).flat_map(|three| order.map(|at| &three[at * run..][..run])).flatten().copied().collect()
    }
    for (spec, scene, mut rng) in cases(100) {
        let frames = observation(&spec, scene, &mut rng);
        for order in [[1, 0, 2], [1, 2, 0]] {
            let recolored = permuted(&frames, order, 1);
            let want = permuted(&decoded(spec, &frames), order, spec.dim());
            assert_agree(&spec, &recolored, &decoded(spec, &recolored), &want);
        }
    }
}

#[test]
fn an_observation_does_not_depend_on_its_batch_or_on_earlier_calls() {
    for (spec, _, mut rng) in cases(40) {
        let batch: Vec<_> = SCENES.repeat(5).into_iter().map(|scene| observation(&spec, scene, &mut rng)).collect();
        let mut kernel = BasisKernel::new(spec).unwrap();
        let mut alone = vec![0; spec.values()];
        for (frames, together) in batch.iter().zip(compute(spec, &batch.concat()).chunks(spec.values())) {
            kernel.compute(frames, &mut alone);
            assert_eq!(alone, together, "{spec:?}");
        }
    }
}

#[test]
fn tied_singular_values_give_the_same_orthogonal_vectors_every_time() {
    let spec = spec(2, 2, 1, 2, Global);
    let red_and_green = [255, 0, 0, 0, 255, 0].repeat(2);
    let bases = decoded(spec, &red_and_green.repeat(50));
    assert!(bases.chunks(9).all(|basis| basis == &bases[..9]));
    let inner = |a: usize, b: usize| bases[..9].chunks(3).map(|row| row[a] * row[b]).sum::<f64>();
    for (got, want) in [(inner(0, 0), 1.0), (inner(1, 1), 1.0), (inner(0, 1), 0.0), (inner(2, 2), 0.0)] {
        assert!((got - want).abs() < TOLERANCE, "{:?}", &bases[..9]);
    }
}

#[test]
fn refuses_impossible_specs() {
    let refusal = |spec| BasisKernel::new(spec).err();
    assert_eq!(refusal(spec(8, 8, 0, 8, Global)), Some(BasisError::Stack(0)));
    assert_eq!(refusal(spec(8, 8, 6, 8, Global)), Some(BasisError::Stack(6)));
    assert_eq!(refusal(spec(8, 8, 1, 0, Global)), Some(BasisError::Patch(0)));
    assert_eq!(refusal(spec(8, 8, 1, 257, Global)), Some(BasisError::Patch(257)));
    assert_eq!(refusal(spec(8, 8, 1, 8, Local(4))), Some(BasisError::Neighborhood(4)));
    for (height, width) in [(0, 8), (8, MAX_SIDE + 1)] {
        assert_eq!(refusal(spec(height, width, 1, 8, Global)), Some(BasisError::Frame(FrameShape { height, width })));
    }
}

#[test]
#[should_panic(expected = "not one batch")]
fn refuses_a_cut_off_batch() {
    BasisKernel::new(spec(2, 2, 1, 2, Global)).unwrap().compute(&[0; 23], &mut [0; 9]);
}
