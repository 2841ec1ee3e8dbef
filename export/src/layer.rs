//! The bases and the color-invariant layer, as `docs/cil.md` defines them.

use cil_core::{BASIS_SCALE, Basis, BasisSpec, Fold, Neighborhood, SELU_SCALE, STANDARD_DEVIATION, VARIANCE_FLOOR};
use cil_nets::Network;
use tch::{Device, Kind, Tensor};

use crate::{graph::Value, jacobi, onnx::ints};

/// A frame cut into patches.
#[derive(Clone, Copy)]
struct Tiling {
    spec: BasisSpec,
    rows: i64,
    cols: i64,
    side: i64,
    d: i64,
}

impl Tiling {
    fn new(spec: BasisSpec) -> Self {
        let [rows, cols] = [spec.frame.height, spec.frame.width].map(|side| side.div_ceil(spec.patch) as i64);
        Self { spec, rows, cols, side: spec.patch as i64, d: spec.dim() as i64 }
    }

    /// `[B, rows, cols, pixels x d]`, of the F frames that start at `first`.
    fn cut(self, frames: Value, first: usize) -> Value {
        let Self { spec, rows, cols, side, d } = self;
        let [below, right] = [rows * side - spec.frame.height as i64, cols * side - spec.frame.width as i64];
        let chosen = frames.slice(1, first as i64..first as i64 + d / 3);
        let padded = chosen.op("Pad", &[frames.graph.list(&[0, 0, 0, 0, 0, 0, 0, below, right, 0])], &[]);
        let tiles = padded.reshape(&[-1, d / 3, rows, side, cols, side, 3]).permute(&[0, 2, 4, 3, 5, 1, 6]);
        tiles.reshape(&[-1, rows, cols, side * side * d])
    }

    /// `[B x bases, pixels, d]`: the pixels that each basis serves.
    fn by_basis(self, patches: Value) -> Value {
        let served = if self.spec.neighborhood == Neighborhood::Global { self.rows * self.cols } else { 1 };
        patches.reshape(&[-1, served * self.side * self.side, self.d])
    }

    /// For each basis along a side of `count` patches, a row with a 1 for each patch in its window.
    fn windows(self, count: i64) -> Vec<Vec<f64>> {
        match self.spec.neighborhood {
            Neighborhood::Global => vec![vec![1.0; count as usize]],
            Neighborhood::Local(side) => {
                let row =
                    |own: i64| (0..count).map(|other| f64::from(own.abs_diff(other) <= side as u64 / 2)).collect();
                (0..count).map(row).collect()
            }
        }
    }

    /// The reverse of [`Tiling::cut`], to `[B, channels, H, W]`.
    fn join(self, patches: Value, channels: i64) -> Value {
        let Self { spec, rows, cols, side, .. } = self;
        let image = patches.reshape(&[-1, rows, cols, side, side, channels]).permute(&[0, 5, 1, 3, 2, 4]);
        let image = image.reshape(&[-1, channels, rows * side, cols * side]);
        image.slice(2, 0..spec.frame.height as i64).slice(3, 0..spec.frame.width as i64)
    }
}

/// `[B x bases, d, d]` in stored units. In `f64`, because squaring puts faint axes below the precision of `f32`.
fn bases<'g>(tiling: Tiling, older: Value<'g>, own: Value<'g>) -> Value<'g> {
    let (graph, Tiling { spec, rows, cols, side, d }) = (older.graph, tiling);
    let [down, across] = [rows, cols].map(|count| tiling.windows(count));
    let matrix =
        |windows: &[Vec<f64>]| graph.constant(&[windows.len(), windows[0].len()].map(|n| n as i64), &windows.concat());
    let along_rows =
        matrix(&across).matmul(older.cast::<f64>()).reshape(&[-1, rows, across.len() as i64 * side * side * d]);
    let (sums, own) = (matrix(&down).matmul(along_rows).reshape(&[-1, side * side, d]), own.cast::<f64>());
    let [of_sums, of_own] = [sums, own].map(|pixels| pixels.permute(&[0, 2, 1]).matmul(pixels));
    let [energies, mut vectors] = jacobi::eigen(of_sums + of_own / graph.scalar(64f64), d);

    if spec.fold == Fold::Signed {
        let along = own.matmul(vectors);
        vectors = vectors * (along * along * along).sum(1).if_negative(graph.scalar(-1f64));
    }
    let noise = |patches: f64| patches * (side * side) as f64 / 12.0;
    let count = |window: &Vec<f64>| window.iter().sum::<f64>();
    let noise: Vec<_> =
        down.iter().flat_map(|tall| across.iter().map(|wide| noise(count(tall) * count(wide)))).collect();
    let energies = energies.reshape(&[-1, noise.len() as i64, d]);
    let damping = energies / (energies + graph.constant(&[noise.len() as i64, 1], &noise));
    (vectors * damping.reshape(&[-1, 1, d]) * graph.scalar(f64::from(BASIS_SCALE))).apply("Round")
}

/// From `f32` frames `[B, stack, H, W, 3]` on the scale of 0 to 255, to the trunk's input `[B, channels, H, W]`.
pub fn forward<'g>(spec: BasisSpec, network: &Network, frames: Value<'g>) -> Value<'g> {
    let (graph, tiling @ Tiling { d, .. }) = (frames.graph, Tiling::new(spec));
    let older = tiling.cut(frames, 0);
    let own =
        tiling.by_basis(if spec.stack == 1 { older } else { tiling.cut(frames, spec.stack - spec.input_frames()) });
    let bases = match spec.basis {
        Basis::Svd => bases(tiling, older, own).cast::<f32>(),
        Basis::Identity => graph.weight(&(Tensor::eye(d, (Kind::Float, Device::Cpu)) * f64::from(BASIS_SCALE))),
    };

    let mixers = network.mixers() * (SELU_SCALE / 255.0 / f64::from(BASIS_SCALE));
    let mut channels = mixers.size()[0] * d;
    // With a row for each input value and channel, the product is already laid out as `[d, channels x d]`.
    let folded = graph.weight(&mixers.transpose(0, 1).flatten(0, 1)).matmul(bases).reshape(&[-1, d, channels]);
    let mut features = own.matmul(folded);
    if spec.fold == Fold::Abs {
        features = features.apply("Abs");
    }
    if let [weight, bias] = network.parameters().under("cil.mix") {
        features = (features.matmul(graph.weight(&weight.tr())) + graph.weight(bias)).apply("Relu");
        channels = weight.size()[0];
    }
    tiling.join(features, channels)
}

pub fn standardized<'g>(planes: Value<'g>) -> Value<'g> {
    let mean = |x: Value<'g>| x.op("ReduceMean", &[], &[ints("axes", &[2, 3])]);
    let (graph, centered) = (planes.graph, planes - mean(planes));
    let deviation = (mean(centered * centered) + graph.scalar(VARIANCE_FLOOR as f32)).apply("Sqrt");
    centered * (graph.scalar(STANDARD_DEVIATION as f32) / deviation)
}
