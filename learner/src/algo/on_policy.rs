//! What PPO and IMPALA share: each rollout is trained on once it is whole, and then dropped.

use anyhow::{Result, ensure};
use cil_core::{
    Unroll,
    config::{AlgoConfig, AlgoName, AugmentLoss, Config},
    returns::{RewardScaler, Trajectories},
    seed::{Stream, generator},
};
use cil_nets::{
    Network, Observations, Outputs, Policy,
    augment::{Augmenter, Noise},
};
use cil_torch::{Repeated, Shared, Staging, cuda, to_vec};
use rand::{RngExt, seq::SliceRandom};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tch::{Device, Kind, Tensor};

use super::{Algorithm, Report, Round, Trained, augmented, impala::Impala, ppo::Ppo};
use crate::{optimizer::Optimizer, rollout::Rollout, shards::Shards};

/// What a step is trained towards, and by which loss.
pub trait Objective: Sync {
    /// `log_ratios` are those of each action's probability now to the one that it was drawn with; none without lag.
    fn aims(&self, algo: &AlgoConfig, data: &Trajectories, log_ratios: Option<&[f32]>) -> Vec<Aim>;

    /// Of each sample: the policy's loss, the value's loss, and then one for each of [`Objective::statistics`].
    fn losses(&self, algo: &AlgoConfig, now: &Estimates, before: &Estimates, aims: [&Tensor; 2]) -> Vec<Tensor>;

    fn statistics(&self) -> &'static [&'static str];
}

pub struct Aim {
    pub advantage: f32,
    pub value: f32,
}

/// What some weights make of some samples, each `[B]`.
pub struct Estimates {
    /// Of the actions that were taken.
    pub log_probs: Tensor,
    pub values: Tensor,
}

/// What a loss needs, as handles to tensors that keep their place from rollout to rollout.
#[derive(Clone)]
struct Inputs {
    network: Network,
    frames: Shared,
    bases: Shared,
    /// `[samples, stack]`: the rows of `frames` that make each sample.
    stacks: Shared,
    /// `[samples, 4 + width]`: the action's log-probability, the value, the advantage, the return and the action.
    targets: Shared,
    augmenter: Option<Augmenter>,
    /// A scalar, new for each update: with a sample's row, the key of its augmentation.
    salt: Shared,
}

pub struct OnPolicy {
    // First, so that the graph is dropped before the tensors that it uses.
    step: Repeated,
    config: Config,
    objective: &'static dyn Objective,
    inputs: Inputs,
    optimizer: Optimizer,
    scaler: RewardScaler,
    critic: Policy,
    observations: Observations,
    stacks: Staging<i64>,
    targets: Staging<f32>,
    /// `[updates, minibatch]`: the samples of each update.
    order: Staging<i64>,
    minibatch: Tensor,
    sums: Tensor,
    shards: Shards,
    stream: cuda::Stream,
}

impl OnPolicy {
    pub fn new(config: &Config, device: Device, threads: usize) -> Result<Self> {
        let (algo, samples) = (&config.algo, config.rollout_steps());
        let network = Network::new(config, device)?;
        network.parameters().initialize(generator(config.seed, Stream::Weights, 0));
        let layout = config.layout();
        let observations = Observations::new(layout, config.env.groups * layout.frame_count(), samples, device)?;
        let stacks = Staging::new(&[samples, layout.stack], device)?;
        let targets = Staging::new(&[samples, 4 + layout.env.actions.width()], device)?;
        let (epochs, minibatches) = algo.passes();
        let order = Staging::new(&[epochs * minibatches, config.batch()], device)?;
        let objective: &dyn Objective = if algo.name == AlgoName::Impala { &Impala } else { &Ppo };
        let [frames, bases, shared_stacks, shared_targets] =
            [observations.frames.tensor(), observations.bases.tensor(), stacks.tensor(), targets.tensor()]
                .map(|t| t.shallow_clone().into());
        let augmenter = Augmenter::new(config, device, network.math());
        let salt = Tensor::zeros([], (Kind::Int64, device)).into();
        Ok(Self {
            step: Repeated::new(
                device,
                config.uses_graphs() && !augmenter.as_ref().is_some_and(Augmenter::waits_for_host),
            ),
            stream: cuda::Stream::new(device),
            config: config.clone(),
            objective,
            optimizer: Optimizer::new(network.parameters().vector(), algo),
            inputs: Inputs { network, frames, bases, stacks: shared_stacks, targets: shared_targets, augmenter, salt },
            scaler: RewardScaler::new(config.env.count),
            critic: Policy::new(config, config.env.count, device)?,
            observations,
            stacks,
            targets,
            minibatch: order.tensor().get(0).copy(),
            order,
            sums: Tensor::zeros([reported(config, objective).len() as i64], (Kind::Float, device)),
            shards: Shards::new(threads, (!device.is_cuda()).then_some(config.learner.micro_batch))?,
        })
    }

    /// Trains on rollout number `rollout`, given as one unroll for each group. Once the advantages are known, the host
    /// does not wait for the device until the report.
    fn update(&mut self, rollout: u64, unrolls: &[Unroll]) -> Report {
        let (_stream, data) = (self.stream.enter(), Rollout(unrolls));
        data.stage(&mut self.observations, &mut self.stacks, self.shards.pool());
        self.shuffle(rollout);
        self.set_targets(&data);

        let (algo, objective, names) = (&self.config.algo, self.objective, reported(&self.config, self.objective));
        let (updates, size) = (self.order.tensor().size()[0], self.minibatch.numel());
        self.optimizer.set_rate(algo.learning_rate * self.config.annealing(rollout * updates as u64));
        let _ = self.sums.zero_();
        let mut salts = generator(self.config.seed, Stream::Augmentations, rollout);
        for update in 0..updates {
            let _ = self.inputs.salt.shallow_clone().fill_(i64::from(salts.random::<u32>()));
            self.minibatch.copy_(&self.order.tensor().get(update));
            self.step.run(|| {
                let weights = self.inputs.network.parameters().vector();
                let sum = self
                    .shards
                    .sum(&self.inputs, &self.minibatch, |inputs, rows| inputs.gradient(objective, algo, rows, size));
                let parts = sum.split_with_sizes([weights.numel() as i64, names.len() as i64 - 1], 0);
                let norm = self.optimizer.step(weights, parts[0].shallow_clone());
                self.sums += Tensor::cat(&[&parts[1], &norm.unsqueeze(0)], 0);
            });
        }
        names.into_iter().zip(to_vec::<f32>(&self.sums).into_iter().map(|sum| sum / updates as f32)).collect()
    }

    fn shuffle(&mut self, rollout: u64) {
        let mut rng = generator(self.config.seed, Stream::Minibatches, rollout);
        for epoch in self.order.host().chunks_mut(self.config.rollout_steps()) {
            epoch.iter_mut().zip(0..).for_each(|(slot, sample)| *slot = sample);
            epoch.shuffle(&mut rng);
        }
        self.order.upload();
    }

    fn set_targets(&mut self, data: &Rollout) {
        fn pick<T: Copy>(by_sample: &[T], samples: &[usize]) -> Vec<T> {
            samples.iter().map(|&sample| by_sample[sample]).collect()
        }
        let (algo, samples) = (&self.config.algo, data.time_major());
        let (actions, played) = (data.gather(|columns| &columns.actions), data.gather(|columns| &columns.log_probs));
        let lags = algo.rollout_lag() > 0;
        let [log_probs, values] =
            if lags { self.estimate_anew(&actions) } else { [played.clone(), data.gather(|columns| &columns.values)] };
        let log_ratios =
            lags.then(|| samples.iter().map(|&sample| log_probs[sample] - played[sample]).collect::<Vec<_>>());
        let (ends, values) = (pick(&data.ends(), &samples), pick(&values, &samples));
        let mut rewards = pick(&data.gather(|columns| &columns.rewards), &samples);
        if algo.normalize_rewards {
            self.scaler.scale(&mut rewards, &ends, if algo.reward_clip > 0.0 { algo.reward_clip } else { f64::MAX });
        }
        self.critic.assign(self.inputs.network.parameters().vector());
        let next_values = &data.next_values(&mut self.critic);
        let truncated: Vec<_> =
            pick(&data.truncated_values(&mut self.critic), &samples).into_iter().flatten().collect();
        let trajectories =
            Trajectories { rewards: &rewards, ends: &ends, values: &values, next_values, truncated_values: &truncated };
        let aims = self.objective.aims(algo, &trajectories, log_ratios.as_deref());

        let (width, targets) = (actions.len() / samples.len(), self.targets.host());
        for ((sample, value), aim) in samples.into_iter().zip(values).zip(aims) {
            let (numbers, action) = targets[sample * (4 + width)..][..4 + width].split_at_mut(4);
            numbers.copy_from_slice(&[log_probs[sample], value, aim.advantage, aim.value]);
            action.copy_from_slice(&actions[sample * width..][..width]);
        }
        self.targets.upload();
    }

    /// By sample, under the present weights: the log-probabilities of `actions`, and the values.
    fn estimate_anew(&self, actions: &[f32]) -> [Vec<f32>; 2] {
        let (samples, device) = (self.config.rollout_steps() as i64, self.minibatch.device());
        let inputs = (self.inputs.clone(), Shared::from(Tensor::from_slice(actions).view([samples, -1]).to(device)));
        let estimate = |(inputs, actions): &(Inputs, Shared), rows: &Tensor| {
            let (_no_gradients, Inputs { network, .. }, [frames, bases]) =
                (tch::no_grad_guard(), inputs, inputs.observe(rows));
            let Outputs { policy, values, .. } = network.forward(&network.mixers(), &frames, &bases);
            Tensor::stack(&[network.head().judge(&policy, &actions.index_select(0, rows)).0, values], 0)
        };
        let batches = Tensor::arange(samples, (Kind::Int64, device)).split(self.config.batch() as i64, 0);
        let parts: Vec<_> = batches.iter().flat_map(|rows| self.shards.map(&inputs, rows, estimate)).collect();
        let both = Tensor::cat(&parts, 1);
        [0, 1].map(|row| to_vec(&both.get(row)))
    }
}

#[derive(Serialize, Deserialize)]
struct Details {
    reward_scaler: RewardScaler,
    adam_steps: f64,
}

impl Algorithm for OnPolicy {
    fn network(&self) -> &Network {
        &self.inputs.network
    }

    fn train(&mut self, round: Round) -> Result<Trained> {
        let report = self.update(round.rollouts - 1, round.unrolls);
        Ok(Trained { updates: round.updates.end - round.updates.start, is_interrupted: false, report })
    }

    fn observation(&self) -> Vec<u8> {
        to_vec(&self.inputs.frames.index_select(0, &self.inputs.stacks.get(-1)))
    }

    fn tensors(&self) -> Vec<(String, Tensor)> {
        let parameters = self.inputs.network.parameters();
        let vectors = [
            ("weights", parameters.vector()),
            ("adam.mean", &self.optimizer.mean),
            ("adam.square", &self.optimizer.square),
        ];
        vectors.into_iter().flat_map(|(prefix, vector)| parameters.split_under(prefix, vector)).collect()
    }

    fn details(&self) -> Result<Map<String, Value>> {
        let details =
            Details { reward_scaler: self.scaler.clone(), adam_steps: self.optimizer.steps.double_value(&[]) };
        Ok(serde_json::from_value(serde_json::to_value(details)?)?)
    }

    fn restore_details(&mut self, details: Map<String, Value>) -> Result<()> {
        let Details { reward_scaler, adam_steps } = serde_json::from_value(details.into())?;
        ensure!((0.0..=f64::from(f32::MAX)).contains(&adam_steps), "it counts {adam_steps} steps of Adam");
        let _ = self.optimizer.steps.fill_(adam_steps);
        self.scaler = reward_scaler;
        Ok(())
    }
}

fn reported(config: &Config, objective: &dyn Objective) -> Vec<&'static str> {
    let added: &[_] = if config.augment.loss == AugmentLoss::Plain { &[] } else { &["augment_loss"] };
    [&["policy_loss", "value_loss", "entropy"], objective.statistics(), added, &["grad_norm"]].concat()
}

impl Inputs {
    /// The frames and the bases of some samples.
    fn observe(&self, rows: &Tensor) -> [Tensor; 2] {
        [self.frames.index_select(0, &self.stacks.index_select(0, rows).view(-1)), self.bases.index_select(0, rows)]
    }

    /// The share of some rows in the gradient of a minibatch of `size`, followed by their share in its statistics.
    fn gradient(&self, objective: &dyn Objective, algo: &AlgoConfig, rows: &Tensor, size: usize) -> Tensor {
        let (network, targets, seen) = (&self.network, self.targets.index_select(0, rows), self.observe(rows));
        let (outputs, added) = match &self.augmenter {
            Some(augmenter) => augmented::forward(network, augmenter, &seen, &Noise::new(&(rows + &*self.salt))),
            None => (network.forward(&network.mixers(), &seen[0], &seen[1]), None),
        };
        let (log_probs, entropy) = network.head().judge(&outputs.policy, &targets.slice(1, 4, None, 1));
        let now = Estimates { log_probs, values: outputs.values };
        let [log_probs, values, advantages, returns] = [0, 1, 2, 3].map(|column| targets.select(1, column));
        let mut each = objective.losses(algo, &now, &Estimates { log_probs, values }, [&advantages, &returns]);
        let mut loss = &each[0] + &each[1] * algo.value_weight - &entropy * algo.entropy;
        if let (Some(augmenter), Some(added)) = (&self.augmenter, added) {
            loss += &added * augmenter.config().loss_weight();
            each.push(added);
        }
        let mut parts = network.gradients(&(loss.sum(None) / size as f64), network.parameters().leaves());
        each.insert(2, entropy);
        parts.push(tch::no_grad(|| Tensor::stack(&each, 0).sum_dim_intlist(1, false, None) / size as f64));
        Tensor::cat(&parts, 0)
    }
}

#[cfg(test)]
mod tests;
