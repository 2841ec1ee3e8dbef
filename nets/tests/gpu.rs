//! The fused kernels against the plain definitions, on a GPU: `make gpu-check` runs these.
//!
//! The truth is the plain definition in f64, and the yardstick is the error that torch itself makes in bf16.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cil_core::{BASIS_SCALE, BasisSpec, Fold, FrameShape, Neighborhood, config::Config};
use cil_kernels_cuda as fused;
use cil_nets::{Math, augment::color_maps::ColorMaps};
use cil_torch::Repeated;
use tch::{Device, Kind, Tensor};

const GPU: Device = Device::Cuda(0);
/// One rounding to bf16, which the fused output has even where torch happens to be exact.
const ROUNDING: f64 = 1.0 / 512.0;

/// Tests take turns, since they share the generator and a capture allows no other work.
fn start() -> (cil_torch::cuda::Entered, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    cil_torch::cuda::load().unwrap();
    assert!(cil_torch::cuda::has_bf16(GPU), "these tests need an A100 or newer");
    tch::manual_seed(0);
    (cil_torch::cuda::Stream::new(GPU).enter(), turn)
}

fn normal(shape: &[i64]) -> Tensor {
    Tensor::randn(shape, (Kind::Float, GPU))
}

/// Values that bf16 holds exactly, so that every path starts from the same ones.
fn rounded(values: Tensor) -> Tensor {
    values.to_kind(Kind::BFloat16).to_kind(Kind::Float)
}

/// Noise with flat areas, in which the pool meets ties.
fn pixels(shape: &[i64]) -> Tensor {
    let pixels = Tensor::randint(256, shape, (Kind::Uint8, GPU));
    let _ = pixels.narrow(-3, 0, 11).fill_(200);
    let _ = pixels.narrow(-2, 5, 9).fill_(0);
    pixels
}

/// A leaf that is no better aligned than a parameter in a flat tensor.
fn leaf(values: &Tensor, kind: Kind) -> Tensor {
    let mut view = Tensor::empty(values.numel() as i64 + 1, (kind, GPU)).slice(0, 1, None, 1).view_as(values);
    view.copy_(values);
    view.detach().set_requires_grad(true)
}

/// The output, then the gradient of each input, under a loss that depends only on the output's shape.
fn results(inputs: &[Tensor], kind: Kind, function: impl Fn(&[Tensor]) -> Tensor) -> Vec<Tensor> {
    // The truth must keep ties, which cuDNN's transforms may not.
    tch::Cuda::set_user_enabled_cudnn(kind != Kind::Double);
    let leaves: Vec<_> = inputs.iter().map(|input| leaf(input, kind)).collect();
    let output = function(&leaves);
    let slopes = rounded((Tensor::arange(output.numel() as i64, (Kind::Double, GPU)) * 0.7).sin() + 0.25);
    let loss = (output.flatten(0, -1) * slopes).sum(None);
    let gradients = Tensor::run_backward(&[loss], &leaves, false, false);
    std::iter::once(output.detach()).chain(gradients).collect()
}

fn error(values: &Tensor, truth: &Tensor) -> f64 {
    assert_eq!(values.size(), truth.size());
    let truth = truth.to_kind(Kind::Double);
    let distance = (values.to_kind(Kind::Double) - &truth).norm().double_value(&[]);
    // A layer whose ReLUs are all dead has a gradient of exactly zero, which must be matched exactly.
    if distance == 0.0 { 0.0 } else { distance / truth.norm().double_value(&[]) }
}

fn assert_parity(
    name: &str,
    inputs: &[Tensor],
    fused: impl Fn(&[Tensor]) -> Tensor,
    plain: impl Fn(&[Tensor]) -> Tensor,
) {
    let truth = results(inputs, Kind::Double, &plain);
    let errors = |results: &[Tensor]| results.iter().zip(&truth).map(|(a, b)| error(a, b)).collect::<Vec<_>>();
    let first = results(inputs, Kind::Float, &fused);
    let (ours, torchs) = (errors(&first), errors(&results(inputs, Kind::BFloat16, &plain)));
    let worst = |errors: &[f64]| errors.iter().copied().fold(0.0, f64::max);
    let (our_worst, torchs_worst) = (worst(&ours[1..]), worst(&torchs[1..]));
    println!(
        "{name}: output {:.1e} (torch {:.1e}), gradients {our_worst:.1e} (torch {torchs_worst:.1e})",
        ours[0], torchs[0]
    );
    // Single gradients are noisy, because a rounding can flip a ReLU or a pool, so the worst one sets the limit.
    let close =
        ours[0] < 1.5 * torchs[0] + ROUNDING && ours[1..].iter().all(|&ours| ours < 2.0 * torchs_worst + ROUNDING);
    assert!(close, "{name}: errors {ours:.4?}, torch's {torchs:.4?}");
    let second = results(inputs, Kind::Float, &fused);
    assert!(first.iter().zip(&second).all(|(a, b)| a.equal(b)), "{name} does not repeat");
    assert!(tch::no_grad(|| fused(inputs)).equal(&first[0]), "{name} differs without gradients");
}

fn resnet_weights(mut inputs: i64, weight: impl Fn(&[i64]) -> Tensor, bias: impl Fn(&[i64]) -> Tensor) -> Vec<Tensor> {
    let widths = [16, 32, 32].into_iter().flat_map(|width| [width; 5]);
    widths.flat_map(|width| [weight(&[width, 3, 3, std::mem::replace(&mut inputs, width)]), bias(&[width])]).collect()
}

fn random_resnet(inputs: i64) -> Vec<Tensor> {
    resnet_weights(inputs, |shape| rounded(normal(shape) / (9.0 * shape[3] as f64).sqrt()), |shape| normal(shape) * 0.1)
}

/// Takes the input first, then the weights.
fn fused_resnet_on_features(inputs: &[Tensor]) -> Tensor {
    fused::resnet(&inputs[0].to_kind(Kind::BFloat16), &inputs[1..])
}

fn plain_resnet_on_features(inputs: &[Tensor]) -> Tensor {
    cil_nets::resnet::plain(&inputs[0], &inputs[1..])
}

/// The last gives each block several bands.
const BATCHES: [i64; 3] = [1, 7, 601];

#[test]
fn the_resnet_matches_on_pixels() {
    let _turn = start();
    for batch in BATCHES {
        let input = pixels(&[batch, 64, 64, 3]);
        let (fused, plain) =
            (|w: &[Tensor]| fused::resnet(&input, w), |w: &[Tensor]| cil_nets::resnet::plain(&input, w));
        assert_parity(&format!("resnet on {batch} frames"), &random_resnet(3), fused, plain);
    }
}

#[test]
fn the_resnet_matches_on_features() {
    let _turn = start();
    for batch in BATCHES {
        let mut inputs = random_resnet(16);
        inputs.insert(0, rounded(pixels(&[batch, 64, 64, 16]) / 128.0 - 1.0));
        assert_parity(
            &format!("resnet on {batch} feature maps"),
            &inputs,
            fused_resnet_on_features,
            plain_resnet_on_features,
        );
    }
}

/// Small integers keep the forward pass free of rounding, so no ReLU or pool flips and ties are everywhere. That
/// holds each gradient to a far tighter limit than random values can.
#[test]
fn the_resnet_routes_gradients_exactly() {
    let _turn = start();
    let sparse = |shape: &[i64]| {
        let values = normal(&[shape[0], 9 * shape[3]]);
        (values.sign() * values.abs().ge_tensor(&values.abs().amax(1, true))).view(shape)
    };
    for batch in BATCHES {
        let mut inputs = resnet_weights(16, sparse, |shape| normal(shape).round().clamp(-1, 1));
        inputs.insert(0, normal(&[batch, 64, 64, 16]).round().clamp(-1, 1));
        let ours = results(&inputs, Kind::Float, fused_resnet_on_features);
        let truth = results(&inputs, Kind::Double, plain_resnet_on_features);
        let errors: Vec<_> = ours.iter().zip(&truth).map(|(ours, truth)| error(ours, truth)).collect();
        println!("integer resnet on {batch}: gradients {:.1e}", errors.iter().copied().fold(0.0, f64::max));
        assert!(errors[0] == 0.0 && errors.iter().all(|&error| error < 5.0 * ROUNDING), "{errors:.4?}");
    }
}

const PROCGEN: BasisSpec = BasisSpec {
    basis: cil_core::Basis::Svd,
    frame: FrameShape { height: 64, width: 64 },
    stack: 1,
    patch: 8,
    neighborhood: Neighborhood::Local(5),
    fold: Fold::Abs,
};

/// Frames and bases.
fn observations(spec: &BasisSpec, batch: i64) -> (Tensor, Tensor) {
    let ((rows, columns), dim) = (spec.grid(), spec.dim() as i64);
    let bases = normal(&[batch, rows as i64, columns as i64, dim, dim]).tanh() * f64::from(BASIS_SCALE);
    let frames = pixels(&[batch, spec.stack as i64, spec.frame.height as i64, spec.frame.width as i64, 3]);
    (frames, bases.to_kind(Kind::Int16))
}

/// The mixers, then the mix's weight and bias.
fn cil_parameters(spec: &BasisSpec, channels: i64) -> Vec<Tensor> {
    let dim = spec.dim() as i64;
    [normal(&[channels, dim, dim]), normal(&[16, channels * dim]) * 0.2, normal(&[16]) * 0.2].map(rounded).into()
}

fn mix(parameters: &[Tensor]) -> Option<(&Tensor, &Tensor)> {
    parameters.get(1).zip(parameters.get(2))
}

#[test]
fn the_layer_matches() {
    let _turn = start();
    let stacked = BasisSpec { frame: FrameShape { height: 96, width: 96 }, stack: 3, ..PROCGEN };
    let oblong = BasisSpec { frame: FrameShape { height: 24, width: 48 }, stack: 2, patch: 16, ..PROCGEN };
    let global = BasisSpec { neighborhood: Neighborhood::Global, fold: Fold::Signed, ..PROCGEN };
    let others = [(global, 1, false), (global, 7, true), (stacked, 2, false), (stacked, 5, true), (oblong, 3, true)];
    let cases = BATCHES.map(|batch| ((PROCGEN, 21, true), batch)).into_iter().chain(others.map(|case| (case, 3)));
    for ((spec, channels, mixed), batch) in cases {
        let (frames, bases) = observations(&spec, batch);
        assert_parity(
            &format!("layer of {channels} channels on {:?}, {:?}, mixed {mixed}", frames.size(), spec.fold),
            &cil_parameters(&spec, channels)[..if mixed { 3 } else { 1 }],
            |p| fused::cil(&spec, &frames, &bases, &p[0], mix(p)),
            |p| cil_nets::cil::plain(&spec, &frames, &bases, &p[0], mix(p)),
        );
    }
}

#[test]
fn the_layer_resolves_minor_directions() {
    let _turn = start();
    let frames = Tensor::randint_low(250, 253, [2, 1, 64, 64, 3], (Kind::Uint8, GPU));
    // Each column is at right angles to gray.
    let basis = Tensor::from_slice(&[26751i16, 23170, 9001, -13377, -23170, 17002, -13374, 0, -26003]).view([3, 3]);
    let bases = basis.to(GPU).expand([2, 8, 8, 3, 3], false).contiguous();
    let mixers = Tensor::eye(3, (Kind::Float, GPU)).unsqueeze(0);
    let truth = cil_nets::cil::plain(&PROCGEN, &frames, &bases, &mixers.to_kind(Kind::Double), None);
    let error = error(&fused::cil(&PROCGEN, &frames, &bases, &mixers, None), &truth);
    println!("minor directions: {error:.1e}");
    assert!(error < 2.0 * ROUNDING);
}

#[test]
fn a_graph_replays_both_kernels_on_new_frames() {
    let _turn = start();
    let (mut frames, bases) = observations(&PROCGEN, 5);
    let parameters = cil_parameters(&PROCGEN, 21).into_iter().chain(random_resnet(16)).collect::<Vec<_>>();
    let step = |frames: &Tensor| {
        let network = |p: &[Tensor]| fused::resnet(&fused::cil(&PROCGEN, frames, &bases, &p[0], mix(p)), &p[3..]);
        results(&parameters, Kind::Float, network)
    };
    let (mut graph, mut replayed) = (Repeated::new(GPU, true), Vec::new());
    for _ in 0..6 {
        frames.copy_(&pixels(&frames.size()));
        graph.run(|| replayed = step(&frames));
        assert!(step(&frames).iter().zip(&replayed).all(|(eager, replayed)| eager.equal(replayed)));
    }
}

#[test]
fn the_robust_layer_matches() {
    let _turn = start();
    for [batch, stack, height, width] in [[1, 1, 14, 14], [7, 3, 96, 73], [300, 1, 64, 64], [2, 5, 21, 40]] {
        let frames = pixels(&[batch, stack, height, width, 3]);
        let expected = cil_nets::robust::forward_reference(&frames, Kind::Double);
        let error = error(&fused::compute_robust_features(&frames), &expected);
        println!("robust layer on {:?}: {error:.1e}", frames.size());
        assert!(error < 2.0 * ROUNDING);
    }
}

#[test]
fn the_color_maps_match() {
    let _turn = start();
    let overrides = ["env.frame=[48,37]", "env.actions=[[-1,1]]"].map(String::from);
    let config = Config::load("gym-sac", &overrides).unwrap();
    let frames = pixels(&[500, 3, 48, 37, 3]);
    let selector = Tensor::rand([500, 1], (Kind::Float, GPU));
    let [actual, expected] = [Math::FusedBf16, Math::Float]
        .map(|math| ColorMaps::new(&config, GPU, math).unwrap().apply(&frames, &selector));
    assert!(!actual.equal(&frames));
    let differences = (actual.to_kind(Kind::Float) - expected).abs();
    assert!(differences.max().double_value(&[]) <= 1.0);
    assert!(differences.mean(None).double_value(&[]) < 1e-3);
}

#[test]
fn other_shapes_are_declined() {
    let _turn = start();
    assert!(!fused::resnet_supported(&pixels(&[1, 96, 96, 3]), &random_resnet(3)));
    assert!(!fused::resnet_supported(&pixels(&[1, 64, 64, 3]), &random_resnet(16)));
    assert!(!fused::resnet_supported(&pixels(&[0, 64, 64, 3]), &random_resnet(3)));
    let (frames, parameters) = (observations(&PROCGEN, 1).0, cil_parameters(&PROCGEN, 21));
    assert!(!fused::cil_supported(&PROCGEN, &frames, &parameters[0], None));
    assert!(!fused::cil_supported(&BasisSpec { patch: 4, ..PROCGEN }, &frames, &parameters[0], mix(&parameters)));
    assert!(!fused::cil_supported(&PROCGEN, &frames.to(Device::Cpu), &parameters[0], mix(&parameters)));
}
