//! Soft actor-critic (Haarnoja et al., 2018) from pixels, with a learned temperature and random shifts after CiL.

mod loss;
mod reward_scale;
#[cfg(test)]
mod tests;

use anyhow::Result;
use bytesize::ByteSize;
use cil_core::{
    Weights,
    config::{Config, Sampler},
    seed::{Stream, generator},
};
use cil_nets::{Critics, Network, augment::Augmenter};
use cil_proto::table::Asker;
use cil_torch::{Repeated, Staging, to_vec};
use loss::{Inputs, REPORTED, gradient};
use rand::RngExt;
use rand_distr::StandardNormal;
use reward_scale::RewardScale;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tch::{Device, Kind, Tensor};

use super::{Algorithm, Round, Trained};
use crate::{
    batches::{Batch, Batches},
    optimizer::Optimizer,
    shards::Shards,
};

/// Adam's first decay for the temperature, which must turn quickly when the entropy does.
const TEMPERATURE_MEAN_DECAY: f64 = 0.5;

/// Some weights, and their optimizer.
struct Part {
    name: &'static str,
    weights: Tensor,
    optimizer: Optimizer,
}

/// All of an update but its batch.
struct Updater {
    // First, so that the graphs are dropped before the tensors that they use. Without and with the actor.
    steps: [Repeated; 2],
    config: Config,
    inputs: Inputs,
    /// Critics, encoder, actor and temperature: the order of the gradient.
    parts: [Part; 4],
    noise: Staging<f32>,
    shifts: Staging<i64>,
    rows: Tensor,
    sums: Tensor,
    errors: Tensor,
    shards: Shards,
}

pub struct Sac {
    updater: Updater,
    batches: Batches,
    refilling: bool,
    reward_scale: RewardScale,
    /// What the checkpoint says that the replay held, until the replay has answered.
    expected: Option<Details>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Details {
    #[serde(default)]
    steps_by_shard: Vec<u64>,
    #[serde(default)]
    reward_scale: RewardScale,
}

impl Details {
    /// A full table's steps vary with how well they compress, so a small drop is no loss.
    fn report_losses(&self, steps_by_shard: &[u64]) {
        for (shard, &before) in self.steps_by_shard.iter().enumerate() {
            let now = steps_by_shard.get(shard).copied().unwrap_or(0);
            if now < before - before / 10 {
                tracing::warn!("replay shard {shard} has {now} steps, and had {before} at the checkpoint");
            }
        }
    }
}

impl Sac {
    pub fn new(config: &Config, device: Device, threads: usize, shards: Vec<Asker>) -> Result<Self> {
        if config.updates() == 0 {
            tracing::warn!(
                "the run ends before its first update: raise steps above replay.warmup = {}",
                config.replay.warmup
            );
        }
        let budget = config.replay.bytes.saturating_mul(shards.len());
        let batches = Batches::new(config, shards, device)?;
        let steps = (config.total_steps() as usize).saturating_mul(config.layout().image_bytes());
        let [cache, moving] = batches.bytes();
        let [table, steps, budget, cache, moving] =
            [steps.min(budget), steps, budget, cache, moving].map(|bytes| ByteSize(bytes as u64).display().si());
        tracing::info!(
            "memory: up to {table} in the replay (the run's steps are {steps} before compression, and its budget is \
             {budget}); {cache} of cache and {moving} of batches on the learner's device"
        );
        let updater = Updater::new(config, device, threads, batches.batch().clone())?;
        Ok(Self { updater, batches, refilling: false, reward_scale: RewardScale::default(), expected: None })
    }
}

impl Updater {
    fn new(config: &Config, device: Device, threads: usize, batch: Batch) -> Result<Self> {
        let (algo, float) = (&config.algo, (Kind::Float, device));
        let network = Network::new(config, device)?;
        let (critics, target_critics) =
            (Critics::new(config, &network, device)?, Critics::new(config, &network, device)?);
        network.parameters().initialize(generator(config.seed, Stream::Weights, 0));
        critics.parameters().initialize(generator(config.seed, Stream::Weights, 1));
        target_critics.parameters().assign(critics.parameters().vector());
        let target_network = (algo.encoder_tau < 1.0).then(|| Network::new(config, device)).transpose()?;
        target_network.iter().for_each(|target| target.parameters().assign(network.parameters().vector()));
        let log_temperature = Tensor::full([1], algo.temperature.ln(), float);

        let (encoder, actor) = split_encoder(&network);
        let part = |name, weights: Tensor| Part { name, optimizer: Optimizer::new(&weights, algo), weights };
        let mut parts = [
            part("critics", critics.parameters().vector().shallow_clone()),
            part("encoder", encoder),
            part("actor", actor),
            part("temperature", log_temperature.shallow_clone()),
        ];
        parts[3].optimizer.mean_decay = TEMPERATURE_MEAN_DECAY;
        let noise = Staging::new(&[2, algo.batch, config.env.spec().actions.width()], device)?;
        let shifts = Staging::new(&[2, algo.batch, 2], device)?;
        let augmenter = Augmenter::new(config, device, network.math());
        let uses_graphs = config.uses_graphs() && !augmenter.as_ref().is_some_and(Augmenter::waits_for_host);
        Ok(Self {
            steps: [(); 2].map(|()| Repeated::new(device, uses_graphs)),
            config: config.clone(),
            inputs: Inputs {
                network,
                critics,
                target_network,
                target_critics,
                log_temperature: log_temperature.into(),
                batch,
                noise: noise.tensor().shallow_clone().into(),
                shifts: (config.shift_pixels() > 0).then(|| shifts.tensor().shallow_clone().into()),
                reward_factor: Tensor::ones([], float).into(),
                augmenter,
                augmentation_seed: Tensor::zeros([], (Kind::Int64, device)).into(),
            },
            parts,
            noise,
            shifts,
            rows: Tensor::arange(algo.batch as i64, (Kind::Int64, device)),
            sums: Tensor::zeros([REPORTED.len() as i64], float),
            errors: Tensor::zeros([algo.batch as i64], float),
            shards: Shards::new(threads, (!device.is_cuda()).then_some(config.learner.micro_batch))?,
        })
    }

    fn begin_round(&mut self, first_update: u64) {
        let algo = &self.config.algo;
        let left = self.config.annealing(first_update);
        let rates = [algo.learning_rate, algo.learning_rate, algo.learning_rate, algo.temperature_rate];
        self.parts.iter_mut().zip(rates).for_each(|(part, rate)| part.optimizer.set_rate(rate * left));
        let _ = self.sums.zero_();
    }

    /// Makes update number `update` on the current batch. Returns whether the actor trained.
    fn update(&mut self, update: u64) -> bool {
        let (mut rng, reach) =
            (generator(self.config.seed, Stream::UpdateNoise, update), self.config.shift_pixels() as i64);
        self.noise.host().fill_with(|| rng.sample(StandardNormal));
        self.shifts.host().fill_with(|| rng.random_range(-reach..=reach));
        self.noise.upload();
        self.shifts.upload();
        let _ = self.inputs.augmentation_seed.shallow_clone().fill_(i64::from(rng.random::<u32>()));

        let (algo, inputs) = (&self.config.algo, &self.inputs);
        let with_actor = update.is_multiple_of(algo.actor_every as u64);
        self.steps[usize::from(with_actor)].run(|| {
            let sum = self.shards.sum(inputs, &self.rows, |inputs, rows| gradient(inputs, algo, rows, with_actor));
            let parts = &mut self.parts[..if with_actor { 4 } else { 2 }];
            let sizes = parts.iter().map(|part| part.weights.numel()).chain([REPORTED.len(), algo.batch]);
            let mut pieces = sum.split_with_sizes(sizes.map(|size| size as i64).collect::<Vec<_>>(), 0);
            let [statistics, errors] = &pieces.split_off(parts.len())[..] else { unreachable!() };
            self.sums += statistics;
            self.errors.copy_(errors);
            parts
                .iter_mut()
                .zip(pieces)
                .for_each(|(part, gradient)| drop(part.optimizer.step(&part.weights, gradient)));
            if with_actor {
                let projection_tau = if algo.projection_follows_encoder { algo.encoder_tau } else { algo.tau };
                let pairs = inputs.target_critics.split_vector().into_iter().zip(inputs.critics.split_vector());
                for ((mut target, online), tau) in pairs.zip([projection_tau, algo.tau]) {
                    let _ = target.lerp_(&online, tau);
                }
                if let Some(target) = &inputs.target_network {
                    let _ = split_encoder(target).0.lerp_(&parts[1].weights, algo.encoder_tau);
                }
            }
        });
        with_actor
    }
}

/// The encoder's weights and the actor's.
fn split_encoder(network: &Network) -> (Tensor, Tensor) {
    let (vector, count) =
        (network.parameters().vector(), network.encoder_leaves().iter().map(Tensor::numel).sum::<usize>() as i64);
    (vector.slice(0, 0, count, 1), vector.slice(0, count, None, 1))
}

impl Algorithm for Sac {
    fn network(&self) -> &Network {
        &self.updater.inputs.network
    }

    fn train(&mut self, round: Round) -> Result<Trained> {
        let Self { updater, batches, refilling, reward_scale, expected } = self;
        if updater.config.algo.normalize_reward_scale {
            reward_scale.add_rollout(round.unrolls);
            let _ = updater.inputs.reward_factor.shallow_clone().fill_(reward_scale.compute_factor());
        }
        let (mut update_count, mut actor_update_count) = (0u64, 0u64);
        let mut run = || {
            let held = batches.commit(round.rollouts)?;
            expected.take().inspect(|expected| expected.report_losses(&batches.steps_by_shard()));
            let replay = updater.config.replay.clone();
            // Fitting a few steps many times over would undo what has been learned.
            let too_few = !round.updates.is_empty() && held.steps < replay.warmup / 2;
            if too_few && !*refilling {
                tracing::warn!("the replay has lost its steps: updates are deferred until it has refilled");
            }
            *refilling = too_few;
            updater.begin_round(round.updates.start);
            batches.for_each(if too_few { 0..0 } else { round.updates.clone() }, |update| {
                actor_update_count += u64::from(updater.update(update));
                update_count += 1;
                (replay.sampler == Sampler::Prioritized).then(|| to_vec(&updater.errors))
            })
        };
        let is_interrupted = match run() {
            Ok(()) => false,
            Err(error) if error.is::<cil_feed::Closed>() => true,
            Err(error) => return Err(error),
        };
        let counts = [update_count, update_count, actor_update_count, actor_update_count].map(|count| count as f32);
        let sums = REPORTED.into_iter().zip(to_vec::<f32>(&updater.sums)).zip(counts);
        let mut report: Vec<_> =
            sums.filter(|(_, count)| *count > 0.0).map(|((name, sum), count)| (name, sum / count)).collect();
        report.push(("temperature", updater.inputs.log_temperature.double_value(&[0]).exp() as f32));
        Ok(Trained { updates: update_count, is_interrupted, report })
    }

    fn start_from(&mut self, weights: &Weights) -> Result<()> {
        let Inputs { network, target_network, .. } = &self.updater.inputs;
        [network].into_iter().chain(target_network).try_for_each(|network| network.parameters().load(weights))
    }

    fn observation(&self) -> Vec<u8> {
        to_vec(&self.batches.batch().frames.get(0).get(0))
    }

    fn tensors(&self) -> Vec<(String, Tensor)> {
        let Updater { inputs, parts, .. } = &self.updater;
        let named = [
            ("weights", inputs.network.parameters()),
            ("weights", inputs.critics.parameters()),
            ("target", inputs.target_critics.parameters()),
        ];
        let named = named.into_iter().chain(inputs.target_network.iter().map(|target| ("target", target.parameters())));
        let moments = parts.iter().flat_map(|Part { name, optimizer, .. }| {
            [("mean", &optimizer.mean), ("square", &optimizer.square), ("steps", &optimizer.steps)]
                .map(|(moment, tensor)| (format!("adam.{name}.{moment}"), tensor.shallow_clone()))
        });
        (named.flat_map(|(prefix, parameters)| parameters.split_under(prefix, parameters.vector())))
            .chain([("log_temperature".into(), inputs.log_temperature.shallow_clone())])
            .chain(moments)
            .collect()
    }

    fn details(&self) -> Result<Map<String, Value>> {
        let expected = self.expected.as_ref().map(|expected| expected.steps_by_shard.clone());
        let steps_by_shard = expected.unwrap_or_else(|| self.batches.steps_by_shard());
        let details = Details { steps_by_shard, reward_scale: self.reward_scale };
        Ok(serde_json::from_value(serde_json::to_value(details)?)?)
    }

    fn restore_details(&mut self, details: Map<String, Value>) -> Result<()> {
        self.reward_scale = self.expected.insert(serde_json::from_value(details.into())?).reward_scale;
        Ok(())
    }
}
