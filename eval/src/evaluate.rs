//! Runs complete episodes with a snapshot's policy or with a random one.

use anyhow::{Result, ensure};
use cil_core::{
    Actions, End, Episode, Evaluation, Stacks,
    config::Config,
    seed::{Generator, Stream, generator},
};
use cil_envs::{ColorTransform, RestartBudget, StepRow, VecEnv};
use cil_nets::{Agent, Snapshot};
use rand::RngExt;
use rayon::prelude::*;

use crate::{EnvPool, Track};

/// Above Atari's limit of 108,000 frames, the longest in common use.
const DEFAULT_MAX_EPISODE_STEPS: u32 = 120_000;
/// Shared evenly by the environments that are recorded.
const MAX_RECORDED_BYTES: usize = 2 << 30;

#[derive(Clone, Copy)]
pub struct EvalOptions {
    pub episodes: usize,
    /// Takes the most probable discrete action instead of sampling one. Continuous actions are always the mean.
    pub greedy: bool,
    /// Unless `env.time_limit` is set, an episode that reaches this length fails the evaluation.
    pub max_episode_steps: u32,
}

impl EvalOptions {
    pub fn new(episodes: usize) -> Self {
        Self { episodes, greedy: false, max_episode_steps: DEFAULT_MAX_EPISODE_STEPS }
    }
}

/// One environment instance's share of an evaluation.
#[derive(Default)]
struct Slot {
    remaining_episodes: usize,
    running: Episode,
    finished: Vec<Episode>,
    track: Option<Track>,
}

/// What the groups of one evaluation share.
#[derive(Clone, Copy)]
struct Job<'a> {
    config: &'a Config,
    /// `None` selects uniformly random actions.
    snapshot: Option<&'a Snapshot>,
    options: EvalOptions,
}

impl EnvPool {
    /// Evaluates in the environment of the snapshot's config, on all of rayon's threads.
    pub fn evaluate(&mut self, snapshot: &Snapshot, options: EvalOptions) -> Result<Evaluation> {
        Ok(self.evaluate_and_record(snapshot, options, 0)?.0)
    }

    /// Also returns the steps of the first `recorded_count` instances.
    pub fn evaluate_and_record(
        &mut self,
        snapshot: &Snapshot,
        options: EvalOptions,
        recorded_count: usize,
    ) -> Result<(Evaluation, Vec<Track>)> {
        self.run_job(Job { config: &snapshot.config, snapshot: Some(snapshot), options }, recorded_count)
    }

    /// Evaluates uniformly random actions, the baseline of retention.
    pub fn evaluate_random(&mut self, config: &Config, options: EvalOptions) -> Result<Evaluation> {
        Ok(self.run_job(Job { config, snapshot: None, options }, 0)?.0)
    }

    fn run_job(&mut self, job: Job, recorded_count: usize) -> Result<(Evaluation, Vec<Track>)> {
        let groups = self.select_groups(job.config, job.options.episodes);
        let slot_count: usize = groups.iter().map(|group| group.indices.len()).sum();
        // Each instance runs a fixed number of episodes. Taking the first to end would favor short ones.
        let create_slot = |index| Slot {
            remaining_episodes: (job.options.episodes + index) / slot_count,
            track: (index < recorded_count)
                .then(|| Track::with_room(MAX_RECORDED_BYTES / recorded_count.min(slot_count))),
            ..Slot::default()
        };
        let mut slots: Vec<_> = (0..slot_count).map(create_slot).collect();
        let batches = slots.par_chunks_mut(groups[0].indices.len()).zip(groups).with_max_len(1).enumerate();
        batches.try_for_each(|(index, (slots, group))| {
            let mut rng = generator(job.config.seed, Stream::EvalActions, index as u64);
            group.run_episodes(job.config.seed, index as u64, |envs, restarts| {
                job.run_group(envs, restarts, &mut rng, slots)
            })
        })?;
        let episodes: Vec<_> = slots.iter().flat_map(|slot| slot.finished.clone()).collect();
        let tracks = slots.into_iter().filter_map(|slot| slot.track).collect();
        Ok((Evaluation::of(&episodes, job.config.env.has_success()), tracks))
    }
}

impl Job<'_> {
    fn run_group(
        self,
        envs: &mut dyn VecEnv,
        restarts: &mut RestartBudget,
        rng: &mut Generator,
        slots: &mut [Slot],
    ) -> Result<()> {
        cil_torch::init_thread();
        for slot in slots.iter_mut() {
            if std::mem::take(&mut slot.running).length > 0 {
                slot.track.iter_mut().for_each(Track::discard_last_episode);
            }
        }
        let layout = self.config.layout();
        let count = slots.len();
        let mut agent = self.snapshot.map(Agent::new).transpose()?;
        let recoloring = ColorTransform::new(&self.config.env);
        let has_time_limit = self.config.env.time_limit > 0;

        let mut frames = vec![0; count * layout.frame_bytes()];
        let (mut rewards, mut ends, mut successes) =
            (vec![0.0; count], vec![End::Continues; count], vec![false; count]);
        envs.observe(&mut frames);
        recoloring.apply(&mut frames);
        let mut stacks = Stacks::new(layout.env.frame, layout.stack, &frames);
        while slots.iter().any(|slot| slot.remaining_episodes > 0) {
            let actions = match &mut agent {
                Some(agent) => agent.act(&stacks.frames, self.options.greedy, rng),
                None => sample_uniform_actions(layout.env.actions, count, rng),
            };
            let (rewards, ends, successes, last_frames) = (&mut rewards, &mut ends, &mut successes, &mut Vec::new());
            envs.step(&actions, StepRow { frames: &mut frames, rewards, ends, successes, last_frames })?;
            let steps =
                stacks.frames.chunks(layout.observation_bytes()).zip(actions.chunks(layout.env.actions.width()));
            for (index, (slot, (observation, action))) in slots.iter_mut().zip(steps).enumerate() {
                if slot.remaining_episodes == 0 {
                    continue;
                }
                if let Some(track) = &mut slot.track {
                    track.push(observation, action, rewards[index], slot.running.length == 0);
                }
                if let Some(episode) = slot.running.advance(rewards[index], ends[index], successes[index]) {
                    restarts.record_success(episode.length as usize);
                    slot.finished.push(episode);
                    slot.remaining_episodes -= 1;
                }
                ensure!(
                    has_time_limit || slot.running.length < self.options.max_episode_steps,
                    "an episode of {} did not end within {} steps; set env.time_limit to truncate episodes",
                    self.config.env.name,
                    self.options.max_episode_steps
                );
            }
            recoloring.apply(&mut frames);
            stacks.push(&frames, ends);
        }
        Ok(())
    }
}

fn sample_uniform_actions(actions: Actions, count: usize, rng: &mut Generator) -> Vec<f32> {
    let sample = |_| match actions {
        Actions::Discrete(action_count) => rng.random_range(0..action_count) as f32,
        Actions::Continuous(_) => rng.random_range(-1.0..1.0),
    };
    (0..count * actions.width()).map(sample).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_episode_count_is_exact() {
        let config = Config::load("lava-river", &["env.time_limit=3".into()]).unwrap();
        let mut pool = EnvPool::default();
        for episodes in [1, 3001, 7] {
            let evaluation = pool.evaluate_random(&config, EvalOptions::new(episodes)).unwrap();
            assert_eq!(evaluation.episodes, episodes);
            assert_eq!(evaluation.success_rate, Some(0.0));
        }
    }

    #[test]
    fn a_random_policy_scores_chance_on_the_color_cue() {
        let config = Config::from_overrides(&["env.name=color-cue".into()]).unwrap();
        let evaluation = EnvPool::default().evaluate_random(&config, EvalOptions::new(4000)).unwrap();
        assert!((evaluation.mean_return - 3.0).abs() < 0.06, "{evaluation:?}");
        assert!((evaluation.success_rate.unwrap() - 1.0 / 64.0).abs() < 0.006, "{evaluation:?}");
    }
}
