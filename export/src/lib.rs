//! A policy as an ONNX model: raw frames in and actions out, in standard operators alone.

mod graph;
mod jacobi;
mod layer;
mod onnx;
mod robust;

use anyhow::Result;
use cil_core::{
    LUMA_WEIGHTS,
    config::{Channels, Config},
};
use cil_nets::{Head, NORM_EPSILON, Network, Snapshot, Trunk, augment::Ensemble, resnet::CONVS_PER_STAGE};
use graph::{Graph, Value};
use onnx::{Model, Opset, Property, float, int, ints};
use prost::Message;
use tch::Tensor;

const OPSET: i64 = 17;
/// The one that goes with that opset.
const IR_VERSION: i64 = 8;

/// The file's bytes.
pub fn to_onnx(snapshot: &Snapshot) -> Result<Vec<u8>> {
    let (config, network, graph) = (&snapshot.config, snapshot.network()?, Graph::default());
    let shape @ [stack, height, width, _] = config.layout().observation_shape();
    let [stack, height, width] = [stack, height, width].map(|side| side as i64);
    let mut frames = graph.input::<u8>("frames", &shape).cast::<f32>();
    if let Some(ensemble) = Ensemble::of(config) {
        frames = convolve(config, &ensemble.kernels, frames, [stack, height, width]);
    }
    let image = match config.basis_spec() {
        Some(spec) if config.cil.standardize => layer::standardized(layer::forward(spec, &network, frames)),
        Some(spec) => layer::forward(spec, &network, frames),
        None if config.cil.channels == Channels::Robust => {
            robust::forward(config.env.spec().frame, config.env.stack, frames)
        }
        None if config.cil.channels == Channels::Gray => {
            frames.matmul(graph.list(&LUMA_WEIGHTS.map(|weight| weight as f32 / 255.0)))
        }
        None => frames.permute(&[0, 1, 4, 2, 3]).reshape(&[-1, 3 * stack, height, width]) / graph.scalar(255f32),
    };
    let inputs = network.parameters().under("encoder")[0].size()[3];
    let features = trunk(&network, image.reshape(&[-1, inputs, height, width])).permute(&[0, 2, 3, 1]).apply("Flatten");
    act(config, &network, mean_of(config.views(), features, network.feature_count()));

    let metadata = [
        ("env", config.env.name.to_string()),
        ("step", snapshot.details.step.to_string()),
        ("repeat", config.env.repeat.to_string()),
        ("config", config.to_toml()),
    ];
    let model = Model {
        ir_version: IR_VERSION,
        producer_name: "cil".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: graph.finish("policy"),
        opset: Opset { domain: String::new(), version: OPSET },
        metadata: metadata.map(|(key, value)| Property { key: key.into(), value }).into(),
    };
    Ok(model.encode_to_vec())
}

/// Each observation through each of Rand-FM's `kernels`, as that many observations in a row.
fn convolve<'g>(config: &Config, kernels: &Tensor, frames: Value<'g>, [stack, height, width]: [i64; 3]) -> Value<'g> {
    let (graph, planes) = (frames.graph, frames.permute(&[0, 1, 4, 2, 3]).reshape(&[-1, 3, height, width]));
    let convolved = planes.op("Conv", &[graph.weight(&kernels.flatten(0, 1))], &[ints("pads", &[1; 4])]);
    let by_draw = convolved.reshape(&[-1, stack, kernels.size()[0], 3, height, width]).permute(&[0, 2, 1, 4, 5, 3]);
    let frames = by_draw.reshape(&[-1, stack, height, width, 3]);
    if !config.cil.channels.requires_bytes() {
        return frames;
    }
    let [low, high] = [("ReduceMin", "Min", 0f32), ("ReduceMax", "Max", 255.0)].map(|(reduce, pick, bound)| {
        frames.op(reduce, &[], &[ints("axes", &[1, 2, 3, 4])]).op(pick, &[graph.scalar(bound)], &[])
    });
    ((frames - low) * (graph.scalar(255f32) / (high - low))).apply("Round")
}

/// The mean of each run of `count` rows.
fn mean_of(count: usize, rows: Value, width: usize) -> Value {
    if count <= 1 {
        return rows;
    }
    rows.reshape(&[-1, count as i64, width as i64]).op("ReduceMean", &[], &[ints("axes", &[1]), int("keepdims", 0)])
}

fn conv<'g>(x: Value<'g>, layer: &[Tensor], stride: i64, padding: i64) -> Value<'g> {
    let weights = [x.graph.weight(&layer[0].permute([0, 3, 1, 2])), x.graph.weight(&layer[1])];
    x.op("Conv", &weights, &[ints("kernel_shape", &[3; 2]), ints("strides", &[stride; 2]), ints("pads", &[padding; 4])])
}

fn linear<'g>(x: Value<'g>, layer: &[Tensor]) -> Value<'g> {
    x.op("Gemm", &[x.graph.weight(&layer[0]), x.graph.weight(&layer[1])], &[int("transB", 1)])
}

fn trunk<'g>(network: &Network, mut x: Value<'g>) -> Value<'g> {
    let weights = network.parameters().under("encoder");
    if let Trunk::Convs(layers) = network.trunk() {
        let layers = weights.chunks(2).zip(layers);
        return layers.fold(x, |x, (layer, &[stride, padding])| conv(x, layer, stride, padding).apply("Relu"));
    }
    let pooling = [ints("kernel_shape", &[3; 2]), ints("strides", &[2; 2]), ints("pads", &[1; 4])];
    for stage in weights.chunks(2 * CONVS_PER_STAGE) {
        x = conv(x, stage, 1, 1).op("MaxPool", &[], &pooling);
        for block in stage[2..].chunks(4) {
            let skip = x.apply("Relu");
            x = conv(conv(skip, block, 1, 1).apply("Relu"), &block[2..], 1, 1) + skip;
        }
    }
    x.apply("Relu")
}

/// Adds the outputs.
fn act<'g>(config: &Config, network: &Network, features: Value<'g>) {
    let graph = features.graph;
    let layer = |name, x: Value<'g>| linear(x, network.parameters().under(name));
    let clip = |x: Value<'g>, [low, high]: [Value<'g>; 2]| x.op("Max", &[low], &[]).op("Min", &[high], &[]);
    let on_policy = || layer("policy", layer("dense", features).apply("Relu"));
    let draws = config.augment.averaged_draws();
    let (unit, width) = match network.head() {
        Head::Categorical(count) => {
            let log_probs = match draws {
                0 => on_policy().apply("LogSoftmax"),
                _ => mean_of(draws, on_policy().apply("Softmax"), count).apply("Log"),
            };
            let index = log_probs.op("ArgMax", &[], &[int("axis", 1), int("keepdims", 0)]);
            (index + graph.scalar(config.env.first_action)).output::<i64>("action", &[]);
            return log_probs.output::<f32>("log_probs", &[count]);
        }
        Head::Normal(width) => (mean_of(draws, on_policy(), width), width),
        Head::Squashed(width) => {
            let norm: Vec<_> = network.parameters().under("actor.norm").iter().map(|part| graph.weight(part)).collect();
            let x = layer("actor.projection", features).op(
                "LayerNormalization",
                &norm,
                &[float("epsilon", NORM_EPSILON as f32)],
            );
            let x = layer("actor.1", layer("actor.0", x.apply("Tanh")).apply("Relu")).apply("Relu");
            (layer("actor.2", x).slice(1, 0..width as i64).apply("Tanh"), width)
        }
    };
    let bounds = config.env.action_bounds().map_or(vec![[-1.0, 1.0]; width], Vec::from);
    let each = |pick: fn(f64, f64) -> f64| {
        graph.list(&bounds.iter().map(|&[low, high]| pick(low, high) as f32).collect::<Vec<_>>())
    };
    let scaled = unit * each(|low, high| (high - low) / 2.0) + each(|low, high| (high + low) / 2.0);
    let scaled = if config.env.integer_actions { scaled.apply("Round") } else { scaled };
    clip(scaled, [each(|low, _| low), each(|_, high| high)]).output::<f32>("action", &[width]);
}
