//! The training loop's metrics.

use cil_core::{Unroll, config::Config};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use tch::Device;

use crate::{Progress, algo::Report};

const GAUGES: [(&str, &str); 26] = [
    ("cil_env_steps", "Agent steps trained on, over all starts of the run."),
    ("cil_updates", "Optimizer steps, over all starts of the run."),
    ("cil_steps_planned", "Agent steps in the whole run."),
    ("cil_run_complete", "1 once the run has all its steps."),
    ("cil_non_finite", "1 once a loss or a weight is not finite, which stops the run."),
    ("cil_weights_version", "The version of the newest weights: the rounds of updates."),
    ("cil_samples_per_insert", "Samples trained on for each agent step, over the run."),
    ("cil_gpu_memory_bytes", "GPU memory that this process holds for tensors."),
    ("cil_mean_return", "The mean return of recent training episodes."),
    ("cil_mean_length", "Their mean length in agent steps."),
    ("cil_success_rate", "The share of them that ended in success."),
    ("cil_eval_return", "The mean return of the snapshot that was evaluated last."),
    ("cil_held_out_return", "The same under each condition of learner.held_out."),
    ("cil_retention", "The mean retention under the recolorings, of the last snapshot that was tested under them."),
    ("cil_policy_lag", "Versions between the weights that played the last rollout and those that took it in."),
    ("cil_policy_loss", "The policy's loss in the last round of updates."),
    ("cil_entropy", "The policy's entropy."),
    ("cil_value_loss", "PPO, IMPALA: half the squared error of the values."),
    ("cil_approx_kl", "PPO: the divergence of the policy since the first update on the rollout."),
    ("cil_clip_fraction", "PPO: the share of samples whose ratio was clipped."),
    ("cil_grad_norm", "PPO, IMPALA: the gradient's norm before clipping."),
    ("cil_augment_loss", "DrAC, Rand-FM: the added loss, before its weight."),
    ("cil_critic_loss", "SAC: the critics' loss."),
    ("cil_q_value", "SAC: the critics' mean estimate."),
    ("cil_temperature", "SAC: the weight of the entropy."),
    ("cil_best_return", "The mean return in the evaluation of the best snapshot."),
];

pub fn begin(config: &Config) {
    GAUGES.into_iter().for_each(|(name, help)| describe_gauge!(name, help));
    describe_counter!("cil_env_steps_total", "Agent steps trained on by this process.");
    describe_counter!("cil_updates_total", "Optimizer steps of this process.");
    describe_counter!("cil_bases_total", "Observations whose bases were computed.");
    describe_histogram!("cil_learner_rollout_seconds", "Time per rollout waiting for actors, and training.");
    counter!("cil_bases_total").increment(0);
    count_round(&[], 0);
    gauge!("cil_steps_planned").set(config.total_steps() as f64);
    gauge!("cil_run_complete").set(0);
    gauge!("cil_non_finite").set(0);
}

/// The counters start at zero in each process: `rate()` would take a resume's lower total for a reset and a jump.
pub fn count_round(unrolls: &[Unroll], update_count: u64) {
    counter!("cil_env_steps_total").increment(unrolls.iter().map(|unroll| unroll.layout().transitions() as u64).sum());
    counter!("cil_updates_total").increment(update_count);
}

pub fn publish(config: &Config, device: Device, progress: &Progress, report: &Report) {
    let &Progress { steps, updates, rounds, .. } = progress;
    gauge!("cil_env_steps").set(steps as f64);
    gauge!("cil_updates").set(updates as f64);
    gauge!("cil_samples_per_insert").set(updates as f64 * config.batch() as f64 / steps.max(1) as f64);
    gauge!("cil_weights_version").set(rounds as f64);
    gauge!("cil_gpu_memory_bytes").set(cil_torch::cuda::reserved_bytes(device) as f64);
    progress.mean_return().inspect(|&mean| gauge!("cil_mean_return").set(mean));
    progress.mean_length().inspect(|&mean| gauge!("cil_mean_length").set(mean));
    progress.success_rate().filter(|_| config.env.has_success()).inspect(|&rate| gauge!("cil_success_rate").set(rate));
    report.iter().for_each(|&(name, value)| gauge!(format!("cil_{name}")).set(value));
}
