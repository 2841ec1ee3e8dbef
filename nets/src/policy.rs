//! Acting: a network without gradients, at a fixed batch size.

use anyhow::Result;
use cil_core::{Layout, Weights, config::Config};
use cil_torch::{Repeated, Staging, cuda::Stream};
use tch::{Device, Tensor};

use crate::{Decision, Network, Observations, Outputs, augment::Ensemble};

pub struct Policy {
    // First, so that the graph is dropped before the tensors that it uses.
    pass: Repeated,
    network: Network,
    mixers: Tensor,
    /// Only a trained policy has one.
    pub(crate) ensemble: Option<Ensemble>,
    observations: Observations,
    decisions: Staging<f32>,
    layout: Layout,
    stream: Stream,
}

impl Policy {
    /// A policy for `batch` observations at a time.
    pub fn new(config: &Config, batch: usize, device: Device) -> Result<Self> {
        let (network, layout) = (Network::new(config, device)?, config.layout());
        let mut policy = Self {
            pass: Repeated::new(device, config.uses_graphs()),
            mixers: tch::no_grad(|| network.mixers()),
            ensemble: None,
            observations: Observations::new(layout, batch * layout.stack, batch, device)?,
            decisions: Staging::new(&[batch, network.head().parameter_count() + 1], device)?,
            network,
            layout,
            stream: Stream::new(device),
        };
        // Here, because later passes may each be on another thread.
        while policy.pass.is_warming_up() {
            policy.run();
        }
        Ok(policy)
    }

    /// Copies the weights, laid out as [`crate::Parameters::vector`] is.
    pub fn assign(&mut self, vector: &Tensor) {
        let _stream = self.stream.enter();
        self.network.parameters().assign(vector);
        self.refresh();
    }

    pub fn load(&mut self, weights: &Weights) -> Result<()> {
        let _stream = self.stream.enter();
        self.network.parameters().load(weights)?;
        self.refresh();
        Ok(())
    }

    /// Computes what depends on the weights alone.
    fn refresh(&mut self) {
        self.network.freeze();
        tch::no_grad(|| self.mixers.copy_(&self.network.mixers()));
    }

    /// Places observations in the batch, from `row` on. `frames` are whole stacks, and `bases` are the bytes of their `i16` values.
    pub fn stage(&mut self, row: usize, frames: &[u8], bases: &[u8]) {
        self.observations.frames.host()[row * self.layout.observation_bytes()..][..frames.len()]
            .copy_from_slice(frames);
        let staged: &mut [u8] = bytemuck::cast_slice_mut(self.observations.bases.host());
        staged[row * self.layout.basis_bytes()..][..bases.len()].copy_from_slice(bases);
    }

    /// Decides on every row of the batch.
    pub fn run(&mut self) {
        self.run_rows(self.decisions.tensor().size()[0]);
    }

    /// With graphs, `rows` must be the same each time.
    pub(crate) fn run_rows(&mut self, rows: i64) {
        let _stream = self.stream.enter();
        self.observations.upload();
        self.pass.run(|| {
            let _no_gradients = tch::no_grad_guard();
            let frames = self.observations.frames.tensor().narrow(0, 0, rows * self.layout.stack as i64);
            let bases = self.observations.bases.tensor().narrow(0, 0, rows);
            let Outputs { policy, values, .. } = match &self.ensemble {
                Some(ensemble) => ensemble.forward(&self.network, &self.mixers, &frames),
                None => self.network.forward(&self.mixers, &frames, &bases),
            };
            let _ = Tensor::cat_out(&self.decisions.tensor().narrow(0, 0, rows), &[policy, values.unsqueeze(1)], 1);
        });
        self.decisions.download();
    }

    /// The results of the last [`Policy::run`], row by row.
    pub fn decisions(&mut self) -> impl Iterator<Item = Decision<'_>> {
        let (head, count) = (self.network.head(), self.network.head().parameter_count());
        self.decisions.host().chunks(count + 1).map(move |row| Decision {
            head,
            parameters: &row[..count],
            value: row[count],
        })
    }
}
