//! IMPALA (Espeholt et al., 2018): one step of the policy gradient on each rollout, corrected for its lag by V-trace.

use cil_core::{
    config::AlgoConfig,
    returns::{Trajectories, vtrace},
};
use tch::Tensor;

use super::on_policy::{Aim, Estimates, Objective};

pub struct Impala;

impl Objective for Impala {
    fn aims(&self, algo: &AlgoConfig, data: &Trajectories, log_ratios: Option<&[f32]>) -> Vec<Aim> {
        let ratio = |at: usize| log_ratios.map_or(1.0, |log_ratios| log_ratios[at].exp());
        let advantages = vtrace(data, ratio, algo.gamma as f32, algo.lambda as f32).into_iter().zip(data.values);
        advantages.map(|(advantage, value)| Aim { advantage, value: value + advantage }).collect()
    }

    fn losses(
        &self,
        _: &AlgoConfig,
        now: &Estimates,
        _: &Estimates,
        [advantages, targets]: [&Tensor; 2],
    ) -> Vec<Tensor> {
        vec![-(&now.log_probs * advantages), (&now.values - targets).square() * 0.5]
    }

    fn statistics(&self) -> &'static [&'static str] {
        &[]
    }
}
