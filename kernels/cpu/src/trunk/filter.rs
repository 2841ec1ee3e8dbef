//! A step's convolution and the sums of its gradient, each by the kernel that suits its shape.

use pulp::{Arch, Scalar};

use super::{
    GROUP, Step,
    conv::{self, Pace},
    correlate,
    image::Image,
    winograd::{self, Workspace},
    work::Work,
};
use crate::matrix::Matrix;

/// The weights in the order that the kernels start from.
pub struct Taps {
    /// `[9, inputs, outputs]`
    pub values: Matrix<Scalar>,
    pub inputs: usize,
    pub outputs: usize,
    pub padding: isize,
}

pub enum Filter {
    Direct(conv::Conv),
    Tiled(winograd::Conv),
}

impl Filter {
    /// `weight` is `[outputs, 3, 3, inputs]`.
    pub fn new(arch: Arch, step: Step, [weight, bias]: [&[f32]; 2]) -> Self {
        let (inputs, outputs) = (weight.len() / step.outputs / 9, step.outputs);
        let mut values = Matrix::zeros(9, inputs * outputs);
        transpose(weight, 9 * inputs, values.floats_mut());
        let taps = Taps { values, inputs, outputs, padding: step.padding as isize };
        let pace = if step.stride == 1 { Pace::One } else { Pace::Two };
        Self::of(arch, winograd::suits(step, inputs), &taps, pace, Matrix::from_fn(1, outputs, |_, at| bias[at]))
    }

    /// From the gradient by the result of that convolution to the one by its input, filled up to whole groups.
    pub fn transposed(arch: Arch, step: Step, weight: &[f32]) -> Self {
        let kept = weight.len() / step.outputs / 9;
        let (inputs, outputs) = (step.outputs, kept.next_multiple_of(GROUP));
        let mut values = Matrix::zeros(9, inputs * outputs);
        for (at, row) in weight.chunks_exact(kept).enumerate() {
            values.row_mut(8 - at % 9)[at / 9 * outputs..][..kept].copy_from_slice(row);
        }
        let taps = Taps { values, inputs, outputs, padding: 2 - step.padding as isize };
        let pace = if step.stride == 1 { Pace::One } else { Pace::Half };
        Self::of(arch, winograd::suits(step, outputs), &taps, pace, Matrix::zeros(1, outputs))
    }

    fn of(arch: Arch, is_tiled: bool, taps: &Taps, pace: Pace, bias: Matrix<Scalar>) -> Self {
        match is_tiled {
            true => Self::Tiled(winograd::Conv::new(arch, taps, bias)),
            false => Self::Direct(conv::Conv::new(taps, bias, pace)),
        }
    }

    pub fn apply(&self, arch: Arch, work: Work, workspace: &mut Workspace) {
        match self {
            Self::Direct(conv) => conv.apply(arch, work),
            Self::Tiled(conv) => conv.apply(arch, work, workspace),
        }
    }
}

pub enum Sums {
    Direct(correlate::Correlation),
    Tiled(winograd::Correlation),
}

impl Sums {
    pub fn zeros(step: Step, inputs: usize) -> Self {
        match winograd::suits(step, inputs) {
            true => Self::Tiled(winograd::Correlation::zeros(inputs, step.outputs)),
            false => Self::Direct(correlate::Correlation::zeros(inputs, step.outputs)),
        }
    }

    /// Adds one image's share, from the convolution's input and the gradient by its result.
    pub fn add(&mut self, arch: Arch, step: Step, [input, gradient]: [&Image; 2], workspace: &mut Workspace) {
        match self {
            Self::Direct(sums) => sums.add(arch, step, input, gradient),
            Self::Tiled(sums) => sums.add(arch, step.padding, [input, gradient], workspace),
        }
    }

    /// The weight's `[outputs, 3, 3, inputs]`, and the bias's.
    pub fn finish(self, arch: Arch) -> [Vec<f32>; 2] {
        let [taps, bias] = match self {
            Self::Direct(sums) => sums.finish(),
            Self::Tiled(sums) => sums.finish(arch),
        };
        let mut weight = vec![0.0; taps.floats().len()];
        transpose(taps.floats(), bias.width, &mut weight);
        [weight, bias.floats().into()]
    }
}

fn transpose(from: &[f32], width: usize, to: &mut [f32]) {
    for (column, row) in to.chunks_exact_mut(from.len() / width).enumerate() {
        row.iter_mut().zip(from.chunks_exact(width)).for_each(|(value, from)| *value = from[column]);
    }
}
