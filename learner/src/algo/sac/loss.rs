//! SAC's losses and their gradients.
//!
//! The observations are encoded once, for the critics and the actor alike, and their successors once for each encoder:
//! two passes without a target encoder, three with one. SVEA (Hansen et al., 2021) encodes an augmented view as well.
//! The critics and the actor then average their losses over both views, and the targets see only clean frames.

use cil_core::config::{AlgoConfig, AugmentLoss};
use cil_nets::{
    Critics, Network,
    augment::{Augmenter, Noise},
    distribution::squashed,
};
use cil_torch::Shared;
use tch::{Kind, Tensor};

use crate::batches::Batch;

/// The last two are summed only when the actor trains.
pub const REPORTED: [&str; 4] = ["critic_loss", "q_value", "policy_loss", "entropy"];

/// What a loss needs, as handles to tensors that keep their place from update to update.
#[derive(Clone)]
pub struct Inputs {
    pub network: Network,
    pub critics: Critics,
    /// Only its encoder is used.
    pub target_network: Option<Network>,
    pub target_critics: Critics,
    pub log_temperature: Shared,
    pub batch: Batch,
    /// `[2, B, width]`, standard normal: for the observations, then for the next ones.
    pub noise: Shared,
    /// `[2, B, 2]`
    pub shifts: Option<Shared>,
    /// A scalar that multiplies the rewards.
    pub reward_factor: Shared,
    pub augmenter: Option<Augmenter>,
    /// A scalar that changes with each update. Added to a sample's row, it is the key of that sample's augmentation.
    pub augmentation_seed: Shared,
}

impl Inputs {
    /// `[views x B, features]`: the views that the losses are averaged over, with the clean one first if it is used.
    fn encode_observations(&self, mixers: &Tensor, rows: &Tensor) -> Tensor {
        let clean = [&self.batch.frames, &self.batch.bases].map(|both| pick(&both.get(0), rows));
        let mut views = vec![clean];
        if let Some(augmenter) = &self.augmenter {
            views.extend(augmenter.recolor(&views[0][0], &Noise::new(&(rows + &*self.augmentation_seed))));
            if augmenter.config().loss != AugmentLoss::Svea {
                drop(views.remove(0));
            }
        }
        let shifts = self.shifts.as_ref().map(|both| pick(&both.get(0), rows));
        let encode = |[frames, bases]: &[Tensor; 2]| {
            self.network.encode(&self.network.layer(mixers, frames, bases), shifts.as_ref())
        };
        views.iter().map(encode).reduce(|first, second| Tensor::cat(&[first, second], 0)).expect("at least one view")
    }

    fn encode_next_observations(&self, network: &Network, mixers: &Tensor, rows: &Tensor) -> Tensor {
        let pick = |both: &Shared| pick(&both.get(1), rows);
        let images = network.layer(mixers, &pick(&self.batch.frames), &pick(&self.batch.bases));
        network.encode(&images, self.shifts.as_ref().map(pick).as_ref())
    }

    /// The soft value of each next observation, by the targets.
    fn next_values(&self, mixers: &Tensor, temperature: &Tensor, rows: &Tensor) -> Tensor {
        let _no_gradients = tch::no_grad_guard();
        let mut features = self.encode_next_observations(&self.network, mixers, rows);
        let (actions, log_probs) = squashed(&self.network.actor(&features), &pick(&self.noise.get(1), rows));
        if let Some(target) = &self.target_network {
            features = self.encode_next_observations(target, &target.mixers(), rows);
        }
        let [first, second] = self.target_critics.values(&self.target_critics.project(&features), &actions);
        first.minimum(&second) - temperature * log_probs
    }
}

fn pick(all: &Tensor, rows: &Tensor) -> Tensor {
    if rows.size()[0] == all.size()[0] { all.shallow_clone() } else { all.index_select(0, rows) }
}

/// The share of some rows in the gradient of each part that trains, in the statistics, and in the samples' errors.
pub fn gradient(inputs: &Inputs, algo: &AlgoConfig, rows: &Tensor, with_actor: bool) -> Tensor {
    let Inputs { network, critics, .. } = inputs;
    let mixers = network.mixers();
    let temperature = inputs.log_temperature.exp();
    let scalars = pick(&inputs.batch.scalars, rows);
    let width = scalars.size()[1] - 3;
    let [rewards, discounts, weights] = [0, 1, 2].map(|column| scalars.select(1, width + column));

    let targets =
        (rewards * &*inputs.reward_factor).addcmul(&discounts, &inputs.next_values(&mixers, &temperature, rows));
    let features = inputs.encode_observations(&mixers, rows);
    let row_count = rows.size()[0];
    let view_count = features.size()[0] / row_count;
    let share = 1.0 / (view_count as f64 * algo.batch as f64);
    let repeat_for_views = |values: Tensor| if view_count == 1 { values } else { values.repeat([view_count, 1]) };
    let projected = critics.project(&features);
    let values = Tensor::stack(&critics.values(&projected, &repeat_for_views(scalars.narrow(1, 0, width))), 0);
    let errors = values.view([-1, row_count]) - targets;
    let critic_loss = (errors.square() * weights).sum(None);

    let mut statistics = vec![critic_loss.detach(), values.detach().sum(None) * 0.5];
    let mut parts = if with_actor {
        let noise = repeat_for_views(pick(&inputs.noise.get(0), rows));
        let (actions, log_probs) = squashed(&network.actor(&features.detach()), &noise);
        // The actions of every view are valued on the first view, as in SADA (Almuzairee et al., 2024).
        let [first, second] = critics.judge(&repeat_for_views(projected.narrow(0, 0, row_count)), &actions);
        let actor_loss = (&temperature * &log_probs - first.minimum(&second)).sum(None);
        let entropy = -log_probs.detach().sum(None);
        let leaves = critics.parameters().leaves().iter().chain(network.parameters().leaves());
        let mut parts = network.gradients(&((critic_loss + &actor_loss) * share), leaves);
        // The temperature falls while the entropy is above its target, which is minus the action's width.
        parts.push(temperature * (&entropy + width * view_count * row_count) * share);
        statistics.extend([actor_loss.detach(), entropy]);
        parts
    } else {
        statistics.extend([(); 2].map(|()| critic_loss.zeros_like()));
        let leaves = critics.parameters().leaves().iter().chain(network.encoder_leaves());
        network.gradients(&(critic_loss * share), leaves)
    };
    let errors = errors.detach().abs().mean_dim(0, false, None);
    parts.push(Tensor::stack(&statistics, 0) * share);
    parts.push(errors.new_zeros([algo.batch as i64], (Kind::Float, errors.device())).index_copy_(0, rows, &errors));
    Tensor::cat(&parts, 0)
}
