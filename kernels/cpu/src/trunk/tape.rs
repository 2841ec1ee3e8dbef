//! The backward pass.

use std::sync::Arc;

use super::{
    GROUP, Plan, Record, Scratch, Shape, Step,
    filter::{Filter, Sums},
    image::Image,
    pool::Unpool,
    put_back,
    work::{Gate, Work},
};
use crate::{Gradients, Layer, layer::GradientSource};

/// By each convolution's weight and bias, summed over the batch.
pub type LayerGradients = Vec<[Vec<f32>; 2]>;

/// A forward pass that can be followed backward.
pub struct Tape {
    pub(super) plan: Arc<Plan>,
    pub(super) records: Vec<Record>,
}

impl Tape {
    /// `layers` and `input` are those of the forward pass. The gradient by the input overwrites `by_input`, unless that
    /// is empty.
    pub fn backward(
        &self,
        layers: &[[&[f32]; 2]],
        input: &[f32],
        by_features: &[f32],
        by_input: &mut [f32],
    ) -> LayerGradients {
        let (mut pass, from) =
            (Pass::new(self, layers, input, by_features, !by_input.is_empty()), self.plan.shapes[0].values());
        let mut by_inputs = by_input.chunks_exact_mut(from);
        // The last image is the likeliest to be in a cache still.
        for (index, pixels) in input.chunks(from).enumerate().rev() {
            pass.add(index, pixels, by_inputs.next_back());
        }
        pass.finish()
    }

    /// For [`super::Trunk::forward_behind`]. The gradient by an image goes on to `layer` without leaving the cache.
    pub fn backward_through(
        &self,
        layers: &[[&[f32]; 2]],
        layer: &Layer,
        (frames, bases): (&[u8], &[i16]),
        images: &[f32],
        by_features: &[f32],
    ) -> (Gradients, LayerGradients) {
        let mut source = (Pass::new(self, layers, images, by_features, true), vec![0.0; self.plan.shapes[0].values()]);
        (layer.backward_each(frames, bases, images, &mut source), source.0.finish())
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        put_back(&self.plan.spare_records, self.records.drain(..));
    }
}

struct Pass<'a> {
    tape: &'a Tape,
    by_features: &'a [f32],
    scratch: Scratch,
    /// Each step's, where the gradient by its input is wanted.
    convs: Vec<Option<Filter>>,
    sums: Vec<Sums>,
}

impl<'a> Pass<'a> {
    fn new(tape: &'a Tape, layers: &[[&[f32]; 2]], input: &[f32], by_features: &'a [f32], reaches_input: bool) -> Self {
        let (Plan { arch, steps, shapes, .. }, mut scratch) = (&*tape.plan, tape.plan.scratch());
        let lengths = [shapes[0], tape.plan.output()].map(|shape| shape.values() * tape.records.len());
        assert_eq!([input.len(), by_features.len()], lengths, "another batch");
        if scratch.gradients.is_empty() {
            let filled = |shape: &Shape| Shape { channels: shape.channels.next_multiple_of(GROUP), ..*shape };
            scratch.gradients = shapes.iter().map(filled).map(Image::zeros).collect();
        }
        let transposed = |(index, &step): (usize, &Step)| {
            (index > 0 || reaches_input).then(|| Filter::transposed(*arch, step, layers[index][0]))
        };
        let sums = steps.iter().zip(shapes).map(|(&step, from)| Sums::zeros(step, from.channels)).collect();
        Self { tape, by_features, scratch, convs: steps.iter().enumerate().map(transposed).collect(), sums }
    }

    fn add(&mut self, image: usize, pixels: &[f32], by_input: Option<&mut [f32]>) {
        let (Plan { arch, steps, .. }, record) = (&*self.tape.plan, &self.tape.records[image]);
        let (last, features) = (steps.len(), self.tape.plan.output().values());
        let Scratch { input: first, unpooled, gradients, workspace } = &mut self.scratch;
        gradients[last].load(&self.by_features[image * features..][..features]);
        if steps[last - 1].rectifies {
            undo_relu(&record.results[last - 1], &mut gradients[last]);
        }
        for (index, &step) in steps.iter().enumerate().rev() {
            let ([.., out], later) = gradients.split_at_mut(index + 1) else { unreachable!() };
            workspace.wanted.push(match index {
                0 => by_input.as_deref().unwrap_or_default(),
                1 => pixels,
                _ => record.results[index - 2].rows(),
            });
            if index == 0 {
                first.load(pixels);
            }
            let (input, mut gradient) = (record.results[..index].last().unwrap_or(first), &later[0]);
            if let (Some(unpooled), Some(winners)) = (&mut unpooled[index], &record.winners[index]) {
                arch.dispatch(Unpool { gradient, winners, out: unpooled });
                gradient = unpooled;
            }
            self.sums[index].add(*arch, step, [input, gradient], workspace);
            if let Some(conv) = &self.convs[index] {
                let skip = steps.get(index + 1).filter(|next| next.adds_skip).map(|_| &later[1]);
                let gate = if index > 0 && steps[index - 1].rectifies { Gate::SlopeOf(input) } else { Gate::Open };
                conv.apply(*arch, Work { input: gradient, skip, gate, out }, workspace);
            }
        }
        by_input.into_iter().for_each(|by_input| gradients[0].store(by_input));
    }

    fn finish(self) -> LayerGradients {
        let plan = &self.tape.plan;
        put_back(&plan.spare_scratch, [self.scratch]);
        self.sums.into_iter().map(|sums| sums.finish(plan.arch)).collect()
    }
}

/// With room for the gradient by one image.
impl GradientSource for (Pass<'_>, Vec<f32>) {
    fn by_image(&mut self, index: usize, image: &[f32]) -> &[f32] {
        self.0.add(index, image, Some(&mut self.1));
        &self.1
    }
}

fn undo_relu(result: &Image, gradient: &mut Image) {
    for y in 0..result.shape.height {
        for (slope, &value) in gradient.row_mut(y).iter_mut().zip(result.row(y)) {
            *slope = if value <= 0.0 { 0.0 } else { *slope };
        }
    }
}
