//! The public layer: its shapes, and the choice of code for a spec and a CPU.

use cil_core::{BasisSpec, MAX_STACK};
use pulp::{Arch, Simd, WithSimd};

use crate::backward::Backward;
use crate::forward::Forward;

/// The parameters of a layer with C channels of d features each.
#[derive(Clone, Copy, Debug)]
pub struct Layer<'a> {
    pub spec: BasisSpec,
    /// `[C, d, d]`: for each channel, the Kronecker product of its time and color weights.
    pub mixers: &'a [f32],
    pub mix: Option<Mix<'a>>,
}

/// A per-pixel linear map to M outputs, followed by a ReLU.
#[derive(Clone, Copy, Debug)]
pub struct Mix<'a> {
    /// `[M, C * d]`.
    pub weight: &'a [f32],
    /// `[M]`.
    pub bias: &'a [f32],
}

/// Gradients summed over a batch, each shaped like its parameter. Those of a missing mix are empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gradients {
    pub mixers: Vec<f32>,
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

/// Gives the gradient by a batch's images one at a time, from the last to the first.
pub(crate) trait GradientSource {
    fn by_image(&mut self, index: usize, image: &[f32]) -> &[f32];
}

impl GradientSource for &[f32] {
    fn by_image(&mut self, index: usize, image: &[f32]) -> &[f32] {
        &self[index * image.len()..][..image.len()]
    }
}

impl Layer<'_> {
    /// The values per pixel of the result: M, or C * d without a mix.
    pub fn outputs(&self) -> usize {
        self.mix.map_or(self.features(), |mix| mix.bias.len())
    }

    /// Overwrites `out`, `[B, H, W, outputs]`, from `frames`, `[B, stack, H, W, 3]`, and their `bases`,
    /// `[B, rows, cols, d, d]`.
    ///
    /// # Panics
    /// If a length disagrees with its shape.
    pub fn forward(&self, frames: &[u8], bases: &[i16], out: &mut [f32]) {
        self.forward_each(frames, bases, out, &mut |_| {});
    }

    /// Calls `written` with each image as soon as it is whole.
    pub(crate) fn forward_each(&self, frames: &[u8], bases: &[i16], out: &mut [f32], written: &mut dyn FnMut(&[f32])) {
        self.check(frames, bases, out);
        self.dispatch(Forward { layer: self, frames, bases, out, written });
    }

    /// The gradients of a loss, given the result `out` of [`Self::forward`] and the loss's gradient by it.
    ///
    /// The absolute value and the ReLU both have slope zero at zero. Before a mix, a feature that touches zero on a tile
    /// without crossing it keeps its slope there.
    ///
    /// # Panics
    /// If a length disagrees with its shape.
    pub fn backward(&self, frames: &[u8], bases: &[i16], out: &[f32], mut grad_out: &[f32]) -> Gradients {
        assert_eq!(grad_out.len(), out.len(), "grad_out must be shaped like out");
        self.backward_each(frames, bases, out, &mut grad_out)
    }

    pub(crate) fn backward_each(
        &self,
        frames: &[u8],
        bases: &[i16],
        out: &[f32],
        source: &mut dyn GradientSource,
    ) -> Gradients {
        self.check(frames, bases, out);
        self.dispatch(Backward { layer: self, frames, bases, out, source })
    }

    /// C * d.
    pub(crate) fn features(&self) -> usize {
        self.mixers.len() / self.spec.dim()
    }

    fn check(&self, frames: &[u8], bases: &[i16], out: &[f32]) {
        let spec = &self.spec;
        let (dim, bytes) = (spec.dim(), spec.stack * spec.frame.bytes());
        assert!(bytes > 0 && spec.patch > 0 && spec.stack <= MAX_STACK, "{spec:?} is not valid");
        assert!(!self.mixers.is_empty() && self.mixers.len().is_multiple_of(dim * dim), "mixers must be [C, d, d]");
        if let Some(mix) = self.mix {
            assert!(!mix.bias.is_empty(), "a mix must have an output");
            assert_eq!(mix.weight.len(), mix.bias.len() * self.features(), "weight must be [M, C * d]");
        }
        let batch = frames.len() / bytes;
        assert_eq!(frames.len(), batch * bytes, "frames must be [B, stack, H, W, 3]");
        assert_eq!(bases.len(), batch * spec.values(), "bases must be [B, rows, cols, d, d]");
        let pixels = batch * spec.frame.height * spec.frame.width;
        assert_eq!(out.len(), pixels * self.outputs(), "out must be [B, H, W, outputs]");
    }

    fn dispatch<P: Pass>(&self, pass: P) -> P::Output {
        let arch = Arch::new();
        match self.spec.dim() {
            3 => arch.dispatch(WithDim::<P, 3>(pass)),
            6 => arch.dispatch(WithDim::<P, 6>(pass)),
            9 => arch.dispatch(WithDim::<P, 9>(pass)),
            12 => arch.dispatch(WithDim::<P, 12>(pass)),
            dim => unreachable!("no valid stack has {dim} values per pixel"),
        }
    }
}

/// A kernel that is compiled for each instruction set and each d.
pub(crate) trait Pass {
    type Output;
    fn run<S: Simd, const D: usize>(self, simd: S) -> Self::Output;
}

struct WithDim<P, const D: usize>(P);

impl<P: Pass, const D: usize> WithSimd for WithDim<P, D> {
    type Output = P::Output;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> P::Output {
        self.0.run::<S, D>(simd)
    }
}
