//! Times the fused kernels and the plain definitions on Procgen's shapes, each as a CUDA graph.

use std::time::Instant;

use cil_core::{BasisSpec, Fold, FrameShape, Neighborhood};
use cil_torch::{Repeated, cuda};
use tch::{Device, Kind, Tensor};

const GPU: Device = Device::Cuda(0);
const SPEC: BasisSpec = BasisSpec {
    basis: cil_core::Basis::Svd,
    frame: FrameShape { height: 64, width: 64 },
    stack: 1,
    patch: 8,
    neighborhood: Neighborhood::Local(5),
    fold: Fold::Abs,
};

/// The ResNet's weights, then the layer's if `invariant`.
fn parameters(invariant: bool, kind: Kind) -> Vec<Tensor> {
    let mut inputs = if invariant { 16 } else { 3 };
    let mut shapes = Vec::new();
    for width in [16, 32, 32].into_iter().flat_map(|width| [width; 5]) {
        shapes.extend([vec![width, 3, 3, std::mem::replace(&mut inputs, width)], vec![width]]);
    }
    if invariant {
        shapes.extend([vec![21, 3, 3], vec![16, 63], vec![16]]);
    }
    shapes.iter().map(|shape| (Tensor::randn(shape, (kind, GPU)) * 0.08).set_requires_grad(true)).collect()
}

fn microseconds(step: impl Fn()) -> f64 {
    let mut graph = Repeated::new(GPU, true);
    let mut time = |runs: u32| {
        let start = Instant::now();
        (0..runs).for_each(|_| graph.run(&step));
        cuda::synchronize(GPU);
        start.elapsed().as_secs_f64() * 1e6 / f64::from(runs)
    };
    time(10);
    time(50)
}

fn measure(fused: bool, invariant: bool, batch: i64, training: bool) -> f64 {
    let parameters = parameters(invariant, if fused { Kind::Float } else { Kind::BFloat16 });
    let frames = Tensor::randint(256, [batch, 1, 64, 64, 3], (Kind::Uint8, GPU));
    let bases = Tensor::randint_low(-20_000, 20_000, [batch, 8, 8, 3, 3], (Kind::Int16, GPU));
    let cil = if fused { cil_kernels_cuda::cil } else { cil_nets::cil::plain };
    let resnet = if fused { cil_kernels_cuda::resnet } else { cil_nets::resnet::plain };
    let forward = || match parameters.split_at(30) {
        (weights, [mixers, weight, bias]) => {
            resnet(&cil(&SPEC, &frames, &bases, mixers, Some((weight, bias))), weights)
        }
        (weights, _) => resnet(&frames.squeeze_dim(1), weights),
    };
    microseconds(|| {
        if training {
            Tensor::run_backward(&[forward().sum(None)], &parameters, false, false);
        } else {
            drop(tch::no_grad(forward));
        }
    })
}

fn main() -> anyhow::Result<()> {
    cuda::load()?;
    anyhow::ensure!(cuda::has_bf16(GPU), "the fused kernels need an A100 or newer");
    let _stream = cuda::Stream::new(GPU).enter();
    println!("{:<6} {:<8} {:>5} {:>10} {:>10}", "model", "pass", "batch", "fused, µs", "plain, µs");
    for (model, invariant) in [("CNN", false), ("CiL", true)] {
        for (batch, training) in [(16, false), (64, false), (2048, false), (2048, true)] {
            let [fused, plain] = [true, false].map(|fused| measure(fused, invariant, batch, training));
            let pass = if training { "both" } else { "forward" };
            println!("{model:<6} {pass:<8} {batch:>5} {fused:>10.0} {plain:>10.0}");
        }
    }
    Ok(())
}
