//! The environment instances of an evaluation, which later evaluations reuse.

use std::ops::Range;

use anyhow::Result;
use cil_core::{
    config::{Config, EnvConfig},
    seed::{Generator, Stream, generator},
};
use cil_envs::{RestartBudget, VecEnv};
use cil_nets::Agent;

/// Built-in environments are split into at most this many groups for any number of cores, so a seed fixes the result.
const MAX_NATIVE_GROUPS: usize = 16;

/// Keeps Python-hosted environments alive between evaluations. Their frames are not recolored, so one pool serves
/// all recolorings.
#[derive(Default)]
pub struct EnvPool {
    /// The `env_index` of the first instance.
    first_index: usize,
    groups: Vec<EnvGroup>,
}

/// The instances that step together: one child process, for a hosted environment.
pub(crate) struct EnvGroup {
    config: EnvConfig,
    pub indices: Range<usize>,
    envs: Option<Box<dyn VecEnv>>,
    restarts: RestartBudget,
}

impl EnvPool {
    /// A pool whose instance indices follow those of training, so that both can run at once.
    pub fn beside_training(config: &Config) -> Self {
        Self { first_index: config.env.count, groups: Vec::new() }
    }

    /// Returns the groups for `episode_count` episodes. A hosted environment gets no more instances than training
    /// has, in total and in each process.
    pub(crate) fn select_groups(&mut self, config: &Config, episode_count: usize) -> &mut [EnvGroup] {
        let (group_size, instance_count) = if config.env.name.is_hosted() {
            let group_size = config.layout().envs;
            (group_size, episode_count.div_ceil(2).next_multiple_of(group_size).min(config.env.count))
        } else {
            let group_size = Agent::rows_per_pass(config);
            (group_size, episode_count.div_ceil(4).min(group_size * MAX_NATIVE_GROUPS))
        };
        let end = self.first_index + instance_count.min(episode_count);
        let env_config = config.env.without_recoloring();
        self.groups.retain(|group| group.config == env_config);
        let mut group_count = 0;
        for start in (self.first_index..end).step_by(group_size) {
            let group = EnvGroup {
                config: env_config.clone(),
                indices: start..end.min(start + group_size),
                envs: None,
                restarts: RestartBudget::default(),
            };
            match self.groups.get_mut(group_count) {
                Some(existing) if existing.indices == group.indices => {}
                Some(existing) => *existing = group,
                None => self.groups.push(group),
            }
            group_count += 1;
        }
        &mut self.groups[..group_count]
    }
}

impl EnvGroup {
    /// Calls `run` with the instances at the start of episodes that depend only on `seed` and `group_index`. If an
    /// environment fails and the restart budget allows it, calls `run` again with new instances and other seeds.
    pub fn run_episodes(
        &mut self,
        seed: u64,
        group_index: u64,
        mut run: impl FnMut(&mut dyn VecEnv, &mut RestartBudget) -> Result<()>,
    ) -> Result<()> {
        for attempt in 0u64.. {
            let rng = generator(seed, Stream::EvalEnvs, group_index + (attempt << 32));
            let result =
                self.start_episodes(rng).and_then(|mut envs| run(&mut *envs, &mut self.restarts).map(|()| envs));
            match result {
                Ok(envs) => {
                    self.envs = self.config.name.is_hosted().then_some(envs);
                    break;
                }
                Err(error) if self.restarts.try_restart(error.as_ref()) => {
                    tracing::warn!(
                        "restarting the environments of an evaluation, without their unfinished episodes: {error}"
                    );
                }
                Err(error) => {
                    self.restarts = RestartBudget::default();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn start_episodes(&mut self, rng: Generator) -> Result<Box<dyn VecEnv>> {
        Ok(match self.envs.take() {
            Some(mut envs) => envs.reseed(rng).map(|()| envs)?,
            None => cil_envs::make(&self.config, self.indices.clone(), rng)?,
        })
    }
}
