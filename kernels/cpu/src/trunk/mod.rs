//! A stack of 3x3 convolutions, forward and backward. It takes one image at a time, which keeps the work in the cache.

mod conv;
mod correlate;
mod filter;
mod image;
mod pool;
mod tape;
mod winograd;
mod work;

use std::sync::{Arc, Mutex, PoisonError};

use filter::Filter;
use image::Image;
pub use image::Shape;
use pool::Pool;
use pulp::Arch;
pub use tape::{LayerGradients, Tape};
use winograd::Workspace;
use work::{Gate, Work};

use crate::Layer;

/// Outputs come in groups of this many, which fill whole vectors on every CPU.
const GROUP: usize = 16;
/// Wider convolutions have more weights than a cache holds, and are better served as matrix products.
const MAX_OUTPUTS: usize = 64;

/// A convolution, and in this order what follows it.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub outputs: usize,
    pub stride: usize,
    /// 0 or 1.
    pub padding: usize,
    /// Takes the maximum over 3x3 pixels at a stride of 2, and must then rectify.
    pub pools: bool,
    /// Adds the input of the step before.
    pub adds_skip: bool,
    pub rectifies: bool,
}

/// The shapes of a trunk, and the memory that its passes use again and again.
pub struct Plan {
    arch: Arch,
    steps: Vec<Step>,
    /// The input, and each step's result.
    shapes: Vec<Shape>,
    /// Each step's result before its pooling, if it has one.
    unpooled: Vec<Option<Shape>>,
    spare_records: Mutex<Vec<Record>>,
    spare_scratch: Mutex<Vec<Scratch>>,
}

/// What the backward pass needs of one image.
struct Record {
    /// Each step's.
    results: Vec<Image>,
    winners: Vec<Option<Image>>,
}

struct Scratch {
    input: Image,
    unpooled: Vec<Option<Image>>,
    /// By each activation before its ReLU. Empty until a backward pass needs them.
    gradients: Vec<Image>,
    workspace: Workspace,
}

fn take<T>(spares: &Mutex<Vec<T>>) -> Option<T> {
    spares.lock().unwrap_or_else(PoisonError::into_inner).pop()
}

fn put_back<T>(spares: &Mutex<Vec<T>>, items: impl IntoIterator<Item = T>) {
    spares.lock().unwrap_or_else(PoisonError::into_inner).extend(items);
}

impl Plan {
    /// `None` if the kernels do not suit these steps.
    pub fn new(input: Shape, steps: Vec<Step>) -> Option<Arc<Self>> {
        Self::with_arch(input, steps, Arch::new())
    }

    fn with_arch(input: Shape, steps: Vec<Step>, arch: Arch) -> Option<Arc<Self>> {
        let (mut shapes, mut unpooled) = (vec![input], Vec::new());
        for step in &steps {
            if step.stride > 2 || step.outputs > MAX_OUTPUTS || !step.outputs.is_multiple_of(GROUP) {
                return None;
            }
            let Shape { height, width, .. } = shapes[shapes.len() - 1];
            let convolved = [height, width].map(|side| (side + 2 * step.padding - 3) / step.stride + 1);
            let shape = |[height, width]: [usize; 2]| Shape { height, width, channels: step.outputs };
            unpooled.push(step.pools.then_some(shape(convolved)));
            shapes.push(shape(if step.pools { convolved.map(|side| side.div_ceil(2)) } else { convolved }));
        }
        let (spare_records, spare_scratch) = Default::default();
        Some(Arc::new(Self { arch, steps, shapes, unpooled, spare_records, spare_scratch }))
    }

    pub fn output(&self) -> Shape {
        self.shapes[self.steps.len()]
    }

    fn record(&self) -> Record {
        take(&self.spare_records).unwrap_or_else(|| Record {
            results: self.shapes[1..].iter().copied().map(Image::zeros).collect(),
            winners: self
                .steps
                .iter()
                .zip(&self.shapes[1..])
                .map(|(s, &to)| s.pools.then(|| Image::zeros(to)))
                .collect(),
        })
    }

    fn scratch(&self) -> Scratch {
        take(&self.spare_scratch).unwrap_or_else(|| Scratch {
            input: Image::zeros(self.shapes[0]),
            unpooled: self.unpooled.iter().map(|shape| shape.map(Image::zeros)).collect(),
            gradients: Vec::new(),
            workspace: Workspace::new(),
        })
    }
}

/// A plan with a copy of the weights, laid out for the forward pass.
pub struct Trunk {
    plan: Arc<Plan>,
    convs: Vec<Filter>,
}

impl Trunk {
    /// `layers` are each a weight `[outputs, 3, 3, inputs]` and a bias.
    pub fn new(plan: &Arc<Plan>, layers: &[[&[f32]; 2]]) -> Self {
        let conv = |(&layer, &step)| Filter::new(plan.arch, step, layer);
        Self { plan: plan.clone(), convs: layers.iter().zip(&plan.steps).map(conv).collect() }
    }

    /// From images `[B, H, W, C]` to their features, in the same order of axes. The tape is empty unless it `records`.
    pub fn forward(&self, input: &[f32], features: &mut [f32], records: bool) -> Tape {
        let from = self.plan.shapes[0].values();
        self.pass(input.len() / from, features, records, |next| {
            (0..input.len())
                .step_by(from)
                .for_each(|at| next(&input[at..][..from], input[at + from..].chunks(from).next()));
        })
    }

    /// The same with a tape, for the `images` that `layer` writes. Each is taken while it is still in the cache.
    pub fn forward_behind(
        &self,
        layer: &Layer,
        (frames, bases): (&[u8], &[i16]),
        images: &mut [f32],
        features: &mut [f32],
    ) -> Tape {
        self.pass(images.len() / self.plan.shapes[0].values(), features, true, |next| {
            layer.forward_each(frames, bases, images, &mut |image| next(image, None));
        })
    }

    /// `feed` calls its argument with each of `count` images, and with the one after it if that can be fetched.
    fn pass(
        &self,
        count: usize,
        features: &mut [f32],
        records: bool,
        feed: impl FnOnce(&mut dyn FnMut(&[f32], Option<&[f32]>)),
    ) -> Tape {
        let (plan, to) = (&self.plan, self.plan.output().values());
        assert_eq!(count * to, features.len(), "not one batch");
        let (mut scratch, mut tape) = (plan.scratch(), Tape { plan: plan.clone(), records: Vec::new() });
        let mut rows = features.chunks_exact_mut(to);
        feed(&mut |image, next_image| {
            let mut record = plan.record();
            scratch.input.load(image);
            self.run(&mut record, &mut scratch, next_image);
            record.results[plan.steps.len() - 1].store(rows.next().expect("a row for each image"));
            if records { tape.records.push(record) } else { put_back(&plan.spare_records, [record]) }
        });
        put_back(&plan.spare_scratch, [scratch]);
        tape
    }

    fn run(&self, record: &mut Record, scratch: &mut Scratch, next_input: Option<&[f32]>) {
        let (arch, Scratch { input, unpooled, workspace, .. }) = (self.plan.arch, scratch);
        for (index, (step, conv)) in self.plan.steps.iter().zip(&self.convs).enumerate() {
            let (earlier, [out, later @ ..]) = record.results.split_at_mut(index) else { unreachable!() };
            later.first().map(Image::rows).or(next_input).into_iter().for_each(|next| workspace.wanted.push(next));
            let mut earlier = earlier.iter().rev().chain([&*input]);
            let (input, skip) = (earlier.next().expect("an input"), earlier.next().filter(|_| step.adds_skip));
            if let (Some(unpooled), Some(winners)) = (&mut unpooled[index], &mut record.winners[index]) {
                conv.apply(arch, Work { input, skip, gate: Gate::Open, out: unpooled }, workspace);
                arch.dispatch(Pool { input: unpooled, out, winners });
            } else {
                let gate = if step.rectifies { Gate::Relu } else { Gate::Open };
                conv.apply(arch, Work { input, skip, gate, out }, workspace);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `cil-nets` tests this CPU's own code against the definition.
    #[test]
    fn every_instruction_set_gives_the_same_results() {
        let waves = |count: usize| (0..count).map(|at| 0.2 * (at as f32 * 1.7).sin()).collect::<Vec<_>>();
        let plain = Step { outputs: 16, stride: 1, padding: 1, pools: false, adds_skip: false, rectifies: true };
        let skip = Step { adds_skip: true, ..plain };
        let steps = [Step { pools: true, ..plain }, plain, skip, Step { stride: 2, padding: 0, outputs: 32, ..plain }];
        let input = Shape { height: 21, width: 38, channels: 5 };
        let values: Vec<_> =
            [(16, 5), (16, 16), (16, 16), (32, 16)].map(|(to, from)| [9 * to * from, to].map(waves)).into();
        let layers: Vec<_> = values.iter().map(|[weight, bias]| [&weight[..], bias]).collect();
        let results = |arch| {
            let plan = Plan::with_arch(input, steps.into(), arch).unwrap();
            let (mut features, mut by_input) = (vec![0.0; plan.output().values()], vec![0.0; input.values()]);
            let tape = Trunk::new(&plan, &layers).forward(&waves(input.values()), &mut features, true);
            let by_weights = tape.backward(&layers, &waves(input.values()), &waves(features.len()), &mut by_input);
            [features, by_input, by_weights.concat().concat()].concat()
        };
        let native = results(Arch::new());
        assert!(native.iter().filter(|value| value.abs() > 1e-3).count() > native.len() / 4);
        let mut others = vec![Arch::Scalar];
        #[cfg(target_arch = "x86_64")]
        others.extend(pulp::x86::V3::try_new().map(Arch::V3));
        for arch in others {
            assert!(results(arch).iter().zip(&native).all(|(a, b)| (a - b).abs() < 1e-3 * (1.0 + b.abs())), "{arch:?}");
        }
    }
}
