//! The forward pass.

use pulp::Simd;

use crate::gates::relu;
use crate::layer::{Layer, Pass};
use crate::matrix::Matrix;
use crate::product::{Fused, Left, multiply};
use crate::projection::{Folding, Projection};
use crate::reduction::Reduction;
use crate::tile::{TILE_PIXELS, tiles};

pub struct Forward<'a> {
    pub layer: &'a Layer<'a>,
    pub frames: &'a [u8],
    pub bases: &'a [i16],
    pub out: &'a mut [f32],
    pub written: &'a mut dyn FnMut(&[f32]),
}

impl Pass for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const D: usize>(self, simd: S) {
        let Self { layer, frames, bases, out, written } = self;
        let (spec, features, outputs) = (&layer.spec, layer.features(), layer.outputs());
        let (tiles, fold) = (tiles(spec), FoldResult(Folding::new(simd, spec.fold)));
        let mut projection = Projection::<S, D>::new(layer);
        let mut input = [[0.0; D]; TILE_PIXELS];
        let mut folded = Matrix::zeros(TILE_PIXELS, features + if layer.mix.is_some() { D } else { 0 });
        let mut mix = layer.mix.map(|mix| MixBuffers::<S, D> {
            reduction: Reduction::new(layer, mix),
            bias: Matrix::from_fn(1, outputs, |_, output| mix.bias[output]),
            mixed: Matrix::zeros(TILE_PIXELS, outputs),
        });

        let observations = frames.chunks_exact(spec.stack * spec.frame.bytes()).zip(bases.chunks_exact(spec.values()));
        let images = out.chunks_exact_mut(spec.frame.height * spec.frame.width * outputs);
        for ((observation, bases), image) in observations.zip(images) {
            for tile in &tiles {
                tile.prefetch(image, outputs);
                if let Some(basis) = tile.new_basis.clone() {
                    projection.set_basis(simd, &bases[basis]);
                }
                let input = tile.input(spec, observation, &mut input);
                if let Some(MixBuffers { reduction, bias, mixed }) = &mut mix {
                    reduction.fit(simd, input, &projection.matrix);
                    folded.set_columns(reduction.count());
                    multiply(simd, Left::of_rows(input), &reduction.projection, &mut folded, fold);
                    let folded = folded.left(tile.pixels(), reduction.count());
                    multiply(simd, folded, &reduction.weight, mixed, BiasRelu::<S>(bias.vectors()));
                    tile.scatter::<S, 1>(mixed, image, outputs);
                } else {
                    multiply(simd, Left::of_rows(input), &projection.matrix, &mut folded, fold);
                    tile.scatter::<S, D>(&folded, image, outputs);
                }
            }
            written(image);
        }
    }
}

struct MixBuffers<S: Simd, const D: usize> {
    reduction: Reduction<S, D>,
    bias: Matrix<S>,
    mixed: Matrix<S>,
}

#[derive(Clone, Copy)]
struct FoldResult<S: Simd>(Folding<S>);

impl<S: Simd> Fused<S> for FoldResult<S> {
    #[inline(always)]
    fn write(self, simd: S, product: S::f32s, _: S::f32s, _: usize) -> S::f32s {
        self.0.apply(simd, product)
    }
}

#[derive(Clone, Copy)]
struct BiasRelu<'a, S: Simd>(&'a [S::f32s]);

impl<S: Simd> Fused<S> for BiasRelu<'_, S> {
    #[inline(always)]
    fn write(self, simd: S, product: S::f32s, _: S::f32s, column: usize) -> S::f32s {
        relu(simd, simd.add_f32s(product, self.0[column]))
    }
}
