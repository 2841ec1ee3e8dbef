//! What the layer makes of an observation, as pictures.

use anyhow::Result;
use cil_basis::BasisKernel;
use cil_core::{
    BASIS_SCALE, BasisSpec, Fold,
    config::{Channels, Config},
    robust::{FEATURES_PER_FRAME, NEWEST_FRAME_FEATURES},
};
use cil_nets::{Snapshot, cil, robust};
use cil_torch::{from_bytes, to_vec};
use tch::{Kind, Tensor};

use crate::Picture;

/// Features that are all below this are not stretched further, or rounding would pass for structure.
const FAINTEST: f64 = 0.02;

/// The plain CNN has no bases and no features.
pub struct Sight {
    /// The newest.
    pub frame: Picture,
    /// The color of the first three singular vectors, a pixel for each patch.
    pub bases: Vec<Picture>,
    /// For each channel, its features along those three as red, green and blue.
    pub features: Vec<Picture>,
}

/// "I 1", "II 1", "II 2", ..., or the robust layer's invariant features.
pub fn channel_names(config: &Config) -> Vec<String> {
    if config.cil.channels == Channels::Robust {
        return ["luminance", "edges", "chroma"].map(String::from).into();
    }
    let categories = ["I", "II", "III"].into_iter().zip(config.cil.channels.get_counts());
    categories.flat_map(|(category, count)| (1..=count).map(move |number| format!("{category} {number}"))).collect()
}

impl Sight {
    /// One for each of `observations`. They share their scales, so equal features look the same.
    pub fn of(snapshot: &Snapshot, observations: &[u8]) -> Result<Vec<Self>> {
        let layout = snapshot.config.layout();
        let frames = observations.chunks(layout.frame_bytes()).skip(layout.stack - 1).step_by(layout.stack);
        let sight =
            |frame| Self { frame: Picture::new(layout.env.frame.width, frame), bases: vec![], features: vec![] };
        let mut sights: Vec<_> = frames.map(sight).collect();
        let frames =
            from_bytes(observations, &[&[sights.len()][..], &layout.observation_shape()].concat(), Kind::Uint8)?;
        if snapshot.config.cil.channels == Channels::Robust {
            for (sight, colors) in sights.iter_mut().zip(color_robust_features(&frames).unbind(0)) {
                sight.features = pictures(&colors);
            }
        }
        let Some(spec) = snapshot.config.basis_spec() else { return Ok(sights) };

        let (_no_gradients, count, d) = (tch::no_grad_guard(), sights.len() as i64, spec.dim() as i64);
        let mut bases = vec![0; sights.len() * spec.values()];
        BasisKernel::new(spec)?.uncounted().compute(observations, &mut bases);
        let bases = Tensor::from_slice(&bases).view([count, spec.grid().0 as i64, spec.grid().1 as i64, d, d]);
        let features = cil::plain(&spec, &frames, &bases, &snapshot.network()?.mixers(), None);
        let (bases, features) = (basis_colors(&bases), feature_colors(&spec, &features));
        for (index, sight) in (0..).zip(&mut sights) {
            (sight.bases, sight.features) = (pictures(&bases.get(index)), pictures(&features.get(index)));
        }
        Ok(sights)
    }

    /// The frame above its features.
    pub fn strip(&self) -> Picture {
        Picture::column(&[&self.frame].into_iter().chain(&self.features).collect::<Vec<_>>())
    }
}

/// `[B, rows, cols, vector, color]`: a vector's length within each color, over the frames of a stack.
fn basis_colors(bases: &Tensor) -> Tensor {
    let vectors = (bases.narrow(4, 0, 3) / f64::from(BASIS_SCALE)).unflatten(3, [-1, 3]);
    vectors.square().sum_dim_intlist(3, false, None).sqrt().transpose(3, 4)
}

/// `[B, H, W, channel, color]`. Under the signed fold, zero is gray.
fn feature_colors(spec: &BasisSpec, features: &Tensor) -> Tensor {
    let leading = features.unflatten(3, [-1, spec.dim() as i64]).narrow(4, 0, 3);
    let stretched = &leading / leading.abs().amax([0, 1, 2], true).clamp_min(FAINTEST);
    if spec.fold == Fold::Signed { (stretched + 1.0) / 2.0 } else { stretched }
}

/// `[B, H, W, picture, color]` of the newest frame: luminance and edges in gray, and the chroma features as RGB.
fn color_robust_features(frames: &Tensor) -> Tensor {
    let first = -((FEATURES_PER_FRAME + NEWEST_FRAME_FEATURES) as i64);
    let features = robust::forward_reference(frames, Kind::Float).slice(3, first, None, 1);
    let luminance = features.narrow(3, 0, 1) * 0.4 + 0.5;
    let chroma = features.narrow(3, 2, 3) * 0.4 + 0.4;
    Tensor::stack(&[luminance.expand_as(&chroma), features.narrow(3, 1, 1).expand_as(&chroma), chroma], 3)
}

/// From `[H, W, pictures, 3]` in 0..1.
fn pictures(colors: &Tensor) -> Vec<Picture> {
    let bytes = (colors.clamp(0.0, 1.0) * 255.0).round().to_kind(Kind::Uint8);
    bytes.unbind(2).iter().map(|one| Picture::new(one.size()[1] as usize, &to_vec::<u8>(one))).collect()
}
