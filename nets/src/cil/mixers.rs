//! From the layer's free parameters to one matrix per channel.

use std::f64::consts::PI;

use cil_torch::Shared;
use tch::{Device, Kind, Tensor};

/// The constants of the three categories, made once so that a pass copies nothing from the host.
#[derive(Clone)]
pub struct Mixers {
    identities: Shared,
    angle_scale: Shared,
    angle_offset: Shared,
    /// Each `[3, 3, 3]`: the turn about Z, Y or X is `fixed + cos * along + sin * across`.
    fixed: Shared,
    along: Shared,
    across: Shared,
}

impl Mixers {
    /// For a layer with `identities` channels of category I.
    pub fn new(identities: usize, kind: Kind, device: Device) -> Self {
        let [mut fixed, mut along, mut across] = [[[[0.0f64; 3]; 3]; 3]; 3];
        for (turn, (from, to)) in [(0, 1), (2, 0), (1, 2)].into_iter().enumerate() {
            fixed[turn][3 - from - to][3 - from - to] = 1.0;
            (along[turn][from][from], along[turn][to][to]) = (1.0, 1.0);
            (across[turn][from][to], across[turn][to][from]) = (-1.0, 1.0);
        }
        let vector = |values: &[f64]| Tensor::from_slice(values).to_kind(kind).to(device);
        let cube = |values: [[[f64; 3]; 3]; 3]| vector(values.as_flattened().as_flattened()).view([3, 3, 3]).into();
        Self {
            identities: Tensor::eye(3, (kind, device)).expand([identities as i64, 3, 3], false).into(),
            angle_scale: vector(&[PI, PI / 2.0, PI]).into(),
            angle_offset: vector(&[PI, 0.0, PI]).into(),
            fixed: cube(fixed),
            along: cube(along),
            across: cube(across),
        }
    }

    /// `[C, d, d]` in the order I, II, III, from `angles` `[II, 3]`, `logits` `[III, 3, 3]` and, for stacks of three
    /// or more, `times` `[C, F, F]`.
    pub fn build(&self, angles: Option<&Tensor>, logits: Option<&Tensor>, times: Option<&Tensor>) -> Tensor {
        let mut colors = vec![self.identities.shallow_clone()];
        colors.extend(angles.map(|angles| self.rotations(angles)));
        colors.extend(logits.map(|logits| {
            let rows = logits.softmax(-1, None);
            (&rows + rows.transpose(1, 2)) * 0.5
        }));
        let colors = Tensor::cat(&colors, 0);
        match times {
            Some(times) => Tensor::einsum("cst,cij->csitj", &[times, &colors], None::<i64>).flatten(3, 4).flatten(1, 2),
            None => colors,
        }
    }

    fn rotations(&self, raw: &Tensor) -> Tensor {
        let angles = self.angle_offset.addcmul(&raw.tanh(), &self.angle_scale).view([-1, 3, 1, 1]);
        let turns = self.fixed.addcmul(&angles.cos(), &self.along).addcmul(&angles.sin(), &self.across).unbind(1);
        // Not `matmul`, which TF32 would round.
        let product = |a: &Tensor, b: &Tensor| (a.unsqueeze(3) * b.unsqueeze(1)).sum_dim_intlist(2, false, None);
        product(&product(&turns[0], &turns[1]), &turns[2])
    }
}
