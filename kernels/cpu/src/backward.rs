//! The backward pass. It recomputes each tile's features, which is cheaper than reading them from memory.

use pulp::Simd;

use crate::gates::pass_where_positive;
use crate::layer::{GradientSource, Gradients, Layer, Mix, Pass};
use crate::matrix::Matrix;
use crate::product::{Fused, Left, Overwrite, multiply, multiply_deep};
use crate::projection::{Folding, Projection};
use crate::reduction::Reduction;
use crate::tile::{TILE_PIXELS, Tile, tiles};

pub struct Backward<'a> {
    pub layer: &'a Layer<'a>,
    pub frames: &'a [u8],
    pub bases: &'a [i16],
    pub out: &'a [f32],
    pub source: &'a mut dyn GradientSource,
}

impl Pass for Backward<'_> {
    type Output = Gradients;

    #[inline(always)]
    fn run<S: Simd, const D: usize>(self, simd: S) -> Gradients {
        let Self { layer, frames, bases, out, source } = self;
        let (spec, features, outputs) = (&layer.spec, layer.features(), layer.outputs());
        let (tiles, folding) = (tiles(spec), Folding::new(simd, spec.fold));
        let mut projection = Projection::<S, D>::new(layer);
        let mut input = [[0.0; D]; TILE_PIXELS];
        // First a tile's features before the fold, then the gradient by them.
        let mut unfolded = Matrix::zeros(TILE_PIXELS, features + if layer.mix.is_some() { D } else { 0 });
        let mut by_output = Matrix::zeros(TILE_PIXELS, outputs);
        let mut by_matrix = Matrix::zeros(D, features);
        let mut by_repeated = Matrix::zeros(D * D, features);
        let mut mix = layer.mix.map(|mix| MixGradients::<S, D>::new(layer, mix));

        let observations = frames.chunks_exact(spec.stack * spec.frame.bytes()).zip(bases.chunks_exact(spec.values()));
        let images = out.chunks_exact(spec.frame.height * spec.frame.width * outputs);
        for (image, ((observation, bases), out)) in observations.zip(images).enumerate().rev() {
            let grad_out = source.by_image(image, out);
            for (index, tile) in tiles.iter().enumerate() {
                let next = tiles.get(index + 1).unwrap_or(tile);
                if let Some(basis) = tile.new_basis.clone() {
                    projection.set_basis(simd, &bases[basis]);
                }
                let input = tile.input(spec, observation, &mut input);
                if let Some(mix) = &mut mix {
                    next.prefetch(grad_out, outputs);
                    mix.reduction.fit(simd, input, &projection.matrix);
                    tile.gather::<S, 1>(grad_out, outputs, &mut by_output);
                    mix.undo_relu_and_bias(simd, tile, out, &mut by_output);
                    next.prefetch(out, outputs);
                    mix.undo_mix(simd, folding, input, &by_output, &mut unfolded, &mut by_matrix);
                } else {
                    multiply(simd, Left::of_rows(input), &projection.matrix, &mut unfolded, Overwrite);
                    tile.gather::<S, D>(grad_out, outputs, &mut by_output);
                    let gradients = &by_output.vectors()[..tile.pixels() * by_output.width];
                    for (unfolded, &gradient) in unfolded.vectors_mut().iter_mut().zip(gradients) {
                        *unfolded = folding.chain(simd, gradient, *unfolded);
                    }
                    multiply(simd, Left::of_rows(input).transposed(), &unfolded, &mut by_matrix, Overwrite);
                }
                projection.add_gradient(simd, &by_matrix, &mut by_repeated);
            }
        }

        let (weight, bias) = mix.map(|mix| mix.finish(features)).unwrap_or_default();
        Gradients { mixers: projection.mixer_gradient(&by_repeated), weight, bias }
    }
}

struct MixGradients<S: Simd, const D: usize> {
    outputs: usize,
    /// A row for each output.
    weight: Matrix<S>,
    reduction: Reduction<S, D>,
    /// A tile of the forward result.
    mixed: Matrix<S>,
    /// Of a tile's reduced layer: its features, its weight with a row for each output, and its two gradients.
    folded: Matrix<S>,
    reduced_weight: Matrix<S>,
    by_reduced_weight: Matrix<S>,
    by_reduced_projection: Matrix<S>,
    /// A row for each feature.
    by_weight: Matrix<S>,
    by_bias: Matrix<S>,
}

impl<S: Simd, const D: usize> MixGradients<S, D> {
    fn new(layer: &Layer, mix: Mix) -> Self {
        let (features, outputs) = (layer.features(), layer.outputs());
        Self {
            outputs,
            weight: Matrix::from_fn(outputs, features, |output, feature| mix.weight[output * features + feature]),
            reduction: Reduction::new(layer, mix),
            mixed: Matrix::zeros(TILE_PIXELS, outputs),
            folded: Matrix::zeros(TILE_PIXELS, D + features),
            reduced_weight: Matrix::zeros(outputs, D + features),
            by_reduced_weight: Matrix::zeros(D + features, outputs),
            by_reduced_projection: Matrix::zeros(D, D + features),
            by_weight: Matrix::zeros(features, outputs),
            by_bias: Matrix::zeros(1, outputs),
        }
    }

    /// Adds a tile's share to the gradient by the weight, and writes the one by its projection. `unfolded` is scratch.
    #[inline(always)]
    fn undo_mix(
        &mut self,
        simd: S,
        folding: Folding<S>,
        input: &[[f32; D]],
        by_linear: &Matrix<S>,
        unfolded: &mut Matrix<S>,
        by_projection: &mut Matrix<S>,
    ) {
        let Self { reduction, folded, reduced_weight, by_reduced_weight, by_reduced_projection, .. } = self;
        let (pixels, count, input) = (input.len(), reduction.count(), Left::of_rows(input));
        for matrix in [&mut *unfolded, folded, by_reduced_projection] {
            matrix.set_columns(count);
        }
        reduction.transpose_weight(reduced_weight);
        multiply(simd, input, &reduction.projection, unfolded, Overwrite);
        for (folded, &unfolded) in folded.vectors_mut().iter_mut().zip(&unfolded.vectors()[..pixels * unfolded.width]) {
            *folded = folding.apply(simd, unfolded);
        }
        multiply(simd, folded.left(pixels, count).transposed(), by_linear, by_reduced_weight, Overwrite);
        multiply(simd, by_linear.left(pixels, self.outputs), reduced_weight, unfolded, UndoFold(folding));
        multiply_deep::<S, D>(simd, input.transposed(), unfolded, by_reduced_projection);
        reduction.add_weight_gradient(simd, by_reduced_weight, &mut self.by_weight);
        reduction.projection_gradient(simd, [by_reduced_weight, by_reduced_projection], &self.weight, by_projection);
    }

    /// Zeroes a tile's gradient where the ReLU was shut, and adds the rest to the gradient by the bias.
    #[inline(always)]
    fn undo_relu_and_bias(&mut self, simd: S, tile: &Tile, out: &[f32], by_output: &mut Matrix<S>) {
        tile.gather::<S, 1>(out, self.outputs, &mut self.mixed);
        let (zero, width) = (simd.splat_f32s(0.0), by_output.width);
        let (mixed, gradients) = (self.mixed.vectors(), by_output.vectors_mut());
        for (column, by_bias) in self.by_bias.vectors_mut().iter_mut().enumerate() {
            let mut sum = zero;
            for pixel in 0..tile.pixels() {
                let at = pixel * width + column;
                gradients[at] = pass_where_positive(simd, mixed[at], gradients[at]);
                sum = simd.add_f32s(sum, gradients[at]);
            }
            *by_bias = simd.add_f32s(*by_bias, sum);
        }
    }

    /// The gradients by the weight and by the bias.
    fn finish(self, features: usize) -> (Vec<f32>, Vec<f32>) {
        let weight = (0..self.outputs * features).map(|at| self.by_weight.row(at % features)[at / features]).collect();
        (weight, self.by_bias.row(0)[..self.outputs].to_vec())
    }
}

/// Replaces unfolded features with the gradient by them, when the product is the gradient by the folded ones.
#[derive(Clone, Copy)]
struct UndoFold<S: Simd>(Folding<S>);

impl<S: Simd> Fused<S> for UndoFold<S> {
    #[inline(always)]
    fn write(self, simd: S, product: S::f32s, old: S::f32s, _: usize) -> S::f32s {
        self.0.chain(simd, product, old)
    }
}
