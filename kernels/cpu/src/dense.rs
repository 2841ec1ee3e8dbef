//! A wide linear layer. libtorch's BLAS repacks the weights in every call, and uses no AVX-512 on AMD's CPUs.

use pulp::{Arch, Simd, WithSimd};

use crate::matrix::Matrix;
use crate::product::{Left, Overwrite, multiply};

/// Inputs that the forward pass takes at a time, so that a block's weights stay in the first cache.
const STRETCH: usize = 1024;
/// Inputs that the backward pass copies side by side.
const PANEL: usize = 64;

/// `input` is `[B, inputs]`, and `weight` is `[outputs, inputs]`.
#[derive(Clone, Copy)]
pub struct Dense<'a> {
    pub input: &'a [f32],
    pub weight: &'a [f32],
    pub inputs: usize,
}

impl Dense<'_> {
    pub fn suits(inputs: usize) -> bool {
        inputs >= 256 && inputs.is_multiple_of(16)
    }

    fn batch_and_outputs(self, result: &[f32]) -> [usize; 2] {
        let [batch, outputs] = [self.input, self.weight].map(|rows| rows.len() / self.inputs);
        assert!(Self::suits(self.inputs) && result.len() == batch * outputs && !result.is_empty(), "unfit shapes");
        [batch, outputs]
    }

    /// Adds the product to `out`, `[B, outputs]`.
    pub fn add_to(self, out: &mut [f32]) {
        Arch::new().dispatch(Forward { shape: self.batch_and_outputs(out), dense: self, out });
    }

    /// Overwrites `by_input` and `by_weight`, unless they are empty.
    pub fn backward(self, gradient: &[f32], by_input: &mut [f32], by_weight: &mut [f32]) {
        let [batch, outputs] = self.batch_and_outputs(gradient);
        let gradient = Left::new(gradient, batch, outputs, outputs);
        for (left, right, out) in [(gradient, self.weight, by_input), (gradient.transposed(), self.input, by_weight)] {
            if !out.is_empty() {
                Arch::new().dispatch(ByPanels { left, right, out, width: self.inputs });
            }
        }
    }
}

struct Forward<'a> {
    dense: Dense<'a>,
    shape: [usize; 2],
    out: &'a mut [f32],
}

impl WithSimd for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for first in (0..self.dense.inputs).step_by(STRETCH) {
            let wide = S::REGISTER_COUNT >= 32;
            let output = if wide { self.outputs::<S, 4>(simd, first, 0) } else { self.outputs::<S, 2>(simd, first, 0) };
            self.outputs::<S, 1>(simd, first, output);
        }
    }
}

impl Forward<'_> {
    /// Does as many whole blocks as fit from `output` on, and returns the output after them.
    #[inline(always)]
    fn outputs<S: Simd, const OUTPUTS: usize>(&mut self, simd: S, first: usize, mut output: usize) -> usize {
        let [batch, outputs] = self.shape;
        while output + OUTPUTS <= outputs {
            for four in 0..batch / 4 {
                self.block::<S, 4, OUTPUTS>(simd, first, 4 * four, output);
            }
            for row in batch / 4 * 4..batch {
                self.block::<S, 1, OUTPUTS>(simd, first, row, output);
            }
            output += OUTPUTS;
        }
        output
    }

    /// Dot products, whose sums have the same order in any block.
    #[inline(always)]
    fn block<S: Simd, const ROWS: usize, const OUTPUTS: usize>(
        &mut self,
        simd: S,
        first: usize,
        row: usize,
        output: usize,
    ) {
        let Dense { input, weight, inputs } = self.dense;
        let [width, count] = [inputs, STRETCH.min(inputs - first)].map(|values| values / S::F32_LANES);
        let input = &S::as_simd_f32s(&input[row * inputs + first..]).0[..(ROWS - 1) * width + count];
        let weight = &S::as_simd_f32s(&weight[output * inputs + first..]).0[..(OUTPUTS - 1) * width + count];
        let mut sums = [[simd.splat_f32s(0.0); OUTPUTS]; ROWS];
        for at in 0..count {
            for (r, sums) in sums.iter_mut().enumerate() {
                for (o, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: both were cut to reach `count` vectors into the block's last row.
                    let [x, w] =
                        unsafe { [*input.get_unchecked(r * width + at), *weight.get_unchecked(o * width + at)] };
                    *sum = simd.mul_add_e_f32s(x, w, *sum);
                }
            }
        }
        let mut totals = [[0.0; OUTPUTS]; ROWS];
        for (total, &sum) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
            *total = simd.reduce_sum_f32s(sum);
        }
        for (r, totals) in totals.iter().enumerate() {
            let out = &mut self.out[(row + r) * self.shape[1] + output..][..OUTPUTS];
            out.iter_mut().zip(totals).for_each(|(out, total)| *out += total);
        }
    }
}

/// `out` becomes `left` times `right`. Rows of `width` would crowd into a few of the cache's sets.
struct ByPanels<'a> {
    left: Left<'a>,
    right: &'a [f32],
    out: &'a mut [f32],
    width: usize,
}

impl WithSimd for ByPanels<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { left, right, out, width } = self;
        let [mut panel, mut product] = [right.len(), out.len()].map(|values| Matrix::<S>::zeros(values / width, PANEL));
        // The last panel overlaps the one before.
        for first in (0..width).step_by(PANEL).map(|first| first.min(width - PANEL)) {
            for (to, from) in panel.floats_mut().as_chunks_mut::<PANEL>().0.iter_mut().zip(right.chunks_exact(width)) {
                to.copy_from_slice(&from[first..first + PANEL]);
            }
            multiply(simd, left, &panel, &mut product, Overwrite);
            for (to, from) in out.chunks_exact_mut(width).zip(product.floats().as_chunks::<PANEL>().0) {
                to[first..first + PANEL].copy_from_slice(from);
            }
        }
    }
}
