//! Named parameters that are views of one vector, so that sending, clipping and updating them are one operation each.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cil_core::{Weights, seed::Generator};
use cil_torch::from_bytes;
use rand::RngExt;
use tch::{Device, Kind, Tensor};

/// Weights travel to actors in one message.
const MAX_PARAMETERS: usize = 100_000_000;

#[derive(Clone, Copy)]
pub enum Init {
    Constant(f64),
    /// Within plus and minus this.
    Uniform(f64),
    Xavier,
    /// With this gain.
    Orthogonal(f64),
}

struct Entry {
    name: String,
    shape: Vec<i64>,
    init: Init,
}

impl Entry {
    fn count(&self) -> i64 {
        self.shape.iter().product()
    }

    fn draw(&self, rng: &mut Generator) -> Tensor {
        let values: Vec<f64> = (0..self.count()).map(|_| rng.random_range(-1.0..1.0)).collect();
        let uniform = Tensor::from_slice(&values).view([self.shape[0], -1]);
        let drawn = match self.init {
            Init::Constant(value) => uniform.full_like(value),
            Init::Uniform(bound) => uniform * bound,
            Init::Xavier => {
                let fans = self.count() / self.shape[0] + self.count() / self.shape[self.shape.len() - 1];
                uniform * (6.0 / fans as f64).sqrt()
            }
            Init::Orthogonal(gain) => {
                let normal = (uniform * (1.0 - 1e-12)).erfinv();
                let wide = normal.size()[0] < normal.size()[1];
                let (q, r) = Tensor::linalg_qr(&if wide { normal.tr() } else { normal }, "reduced");
                let q = q * r.diag(0).sign() * gain;
                if wide { q.tr() } else { q }
            }
        };
        drawn.reshape(-1).to_kind(Kind::Float)
    }
}

/// The names and shapes of a network's parameters, in the order of its vector.
#[derive(Default)]
pub struct Manifest(Vec<Entry>);

impl Manifest {
    pub fn add(&mut self, name: &str, shape: &[usize], init: Init) {
        self.0.push(Entry { name: name.into(), shape: shape.iter().map(|&side| side as i64).collect(), init });
    }

    /// A weight, and a bias that starts at zero.
    pub fn add_layer(&mut self, name: &str, shape: &[usize], init: Init) {
        self.add(&format!("{name}.weight"), shape, init);
        self.add(&format!("{name}.bias"), &shape[..1], Init::Constant(0.0));
    }
}

pub struct Parameters {
    manifest: Arc<Manifest>,
    vector: Tensor,
    leaves: Vec<Tensor>,
}

/// A clone shares the values.
impl Clone for Parameters {
    fn clone(&self) -> Self {
        let leaves = self.leaves.iter().map(Tensor::shallow_clone).collect();
        Self { manifest: self.manifest.clone(), vector: self.vector.shallow_clone(), leaves }
    }
}

impl Parameters {
    pub(crate) fn zeros(manifest: Manifest, device: Device) -> Result<Self> {
        let count: i64 = manifest.0.iter().map(Entry::count).sum();
        ensure!(
            count as usize <= MAX_PARAMETERS,
            "the network would have {count} parameters; the limit is {MAX_PARAMETERS}"
        );
        let vector = Tensor::f_zeros([count], (Kind::Float, device))?;
        let mut parameters = Self { manifest: Arc::new(manifest), vector, leaves: Vec::new() };
        let views = parameters.split(&parameters.vector);
        parameters.leaves = views.into_iter().map(|(_, view)| view.detach().set_requires_grad(true)).collect();
        Ok(parameters)
    }

    /// Draws the first weights, on the CPU so that every device starts from the same.
    pub fn initialize(&self, mut rng: Generator) {
        let parts: Vec<_> = self.manifest.0.iter().map(|entry| entry.draw(&mut rng)).collect();
        self.assign(&Tensor::cat(&parts, 0));
    }

    pub fn vector(&self) -> &Tensor {
        &self.vector
    }

    pub fn assign(&self, vector: &Tensor) {
        self.vector.shallow_clone().copy_(vector);
    }

    pub fn load(&self, weights: &Weights) -> Result<()> {
        let vector = from_bytes(&weights.values, &[self.vector.numel()], Kind::Float);
        self.assign(&vector.context("the weights do not fit the network")?);
        Ok(())
    }

    /// The parameters whose names start with `prefix`, which lie together.
    pub fn under(&self, prefix: &str) -> &[Tensor] {
        let matches = |entry: &Entry| entry.name.starts_with(prefix);
        let start = self.manifest.0.iter().position(matches).unwrap_or(0);
        &self.leaves[start..][..self.manifest.0[start..].iter().take_while(|entry| matches(entry)).count()]
    }

    pub fn leaves(&self) -> &[Tensor] {
        &self.leaves
    }

    /// Named views of `vector`, which is laid out as the parameters are.
    pub fn split(&self, vector: &Tensor) -> Vec<(String, Tensor)> {
        let parts = vector.split_with_sizes(self.manifest.0.iter().map(Entry::count).collect::<Vec<_>>(), 0);
        self.manifest
            .0
            .iter()
            .zip(parts)
            .map(|(entry, part)| (entry.name.clone(), part.view(&entry.shape[..])))
            .collect()
    }

    /// The same with `prefix` and a dot before each name.
    pub fn split_under(&self, prefix: &str, vector: &Tensor) -> Vec<(String, Tensor)> {
        self.split(vector).into_iter().map(|(name, part)| (format!("{prefix}.{name}"), part)).collect()
    }

    /// The reverse of [`Parameters::split`].
    pub fn join(&self, mut find: impl FnMut(&str) -> Option<Tensor>) -> Result<Tensor> {
        let parts = self.manifest.0.iter().map(|Entry { name, shape, .. }| {
            let part = find(name).with_context(|| format!("the tensor `{name}` is missing"))?;
            ensure!(part.size() == *shape && part.kind() == Kind::Float, "the tensor `{name}` is not f32 {shape:?}");
            Ok(part.reshape(-1))
        });
        Ok(Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0))
    }
}

/// The gradient of a scalar by each of `leaves`, flattened.
pub fn gradients<'a>(loss: &Tensor, leaves: impl IntoIterator<Item = &'a Tensor>) -> Vec<Tensor> {
    let parts = Tensor::run_backward(&[loss], &leaves.into_iter().collect::<Vec<_>>(), false, false);
    parts.iter().map(|part| part.reshape(-1)).collect()
}

#[cfg(test)]
mod tests {
    use cil_core::seed::{Stream, generator};

    use super::*;

    #[test]
    fn first_weights_have_their_stated_scale() {
        let mut manifest = Manifest::default();
        manifest.add("wide", &[4, 9], Init::Orthogonal(2.0));
        manifest.add("tall", &[9, 4], Init::Orthogonal(2.0));
        manifest.add("conv", &[16, 3, 3, 8], Init::Xavier);
        let parameters = Parameters::zeros(manifest, Device::Cpu).unwrap();
        parameters.initialize(generator(0, Stream::Weights, 0));
        let [wide, tall, conv] = ["wide", "tall", "conv"].map(|name| &parameters.under(name)[0]);
        let scaled_identity = Tensor::eye(4, (Kind::Float, Device::Cpu)) * 4.0;
        assert!(wide.matmul(&wide.tr()).allclose(&scaled_identity, 0.0, 1e-5, false));
        assert!(tall.tr().matmul(tall).allclose(&scaled_identity, 0.0, 1e-5, false));
        assert!((conv.abs().max().double_value(&[]) / (6.0f64 / (9.0 * 24.0)).sqrt() - 0.995).abs() <= 0.005);
    }
}
