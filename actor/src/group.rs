//! Stepping one group of environments through one unroll.

use std::time::{Duration, Instant};

use anyhow::Result;
use cil_basis::BasisKernel;
use cil_core::{Columns, Layout, Lease, Limiter, Unroll, column, config::Config};
use cil_envs::StepRow;
use metrics::{counter, histogram};
use rand::RngExt;

use crate::{
    lane::Member,
    takeover::{Group, Keeper},
};

pub struct Stepper {
    layout: Layout,
    limiter: Limiter,
    keeper: Keeper,
    kernel: Option<BasisKernel>,
}

/// Adds the time since `mark` to `phase`, and moves the mark.
fn lap(mark: &mut Instant, phase: &mut Duration) {
    *phase += std::mem::replace(mark, Instant::now()).elapsed();
}

impl Stepper {
    pub fn new(config: &Config, keeper: Keeper) -> Result<Self> {
        let kernel = config.basis_spec().map(BasisKernel::new).transpose()?;
        Ok(Self { layout: config.layout(), limiter: config.limiter(), keeper, kernel })
    }

    fn compute_bases(&mut self, observations: &[u8], bases: &mut [i16]) {
        if let Some(kernel) = &mut self.kernel {
            kernel.compute(observations, bases);
        }
    }

    /// `attempt` counts the earlier failures on this lease, and gives restarted environments other seeds.
    pub fn unroll<'a>(
        &mut self,
        lease: &Lease,
        attempt: u64,
        join: impl FnOnce() -> Result<Member<'a>>,
    ) -> Result<Unroll> {
        let (layout, count, width) = (self.layout, self.layout.envs, self.layout.env.actions.width());
        let (mut group, fresh) = self.keeper.take(lease, attempt)?;
        let Group { envs, stacks, bases: newest_bases, exploration, running } = &mut group;
        if fresh {
            self.compute_bases(&stacks.frames, newest_bases);
        }
        // Rows are added as they are needed, which clears each while it is in the cache.
        let mut frames = Vec::with_capacity(layout.frame_count() * layout.frame_bytes());
        let mut bases = Vec::with_capacity((layout.steps + 1) * newest_bases.len());
        stacks.append_rows(&mut frames);
        bases.extend_from_slice(newest_bases);
        let (mut actions, mut log_probs, mut values, mut rewards) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut ends, mut episodes, mut successes) = (Vec::new(), Vec::new(), vec![false; count]);
        let (mut last_frames, mut last_observations) = (Vec::new(), Vec::new());

        let mut member = (!self.limiter.is_warming_up(lease.ticket.rollout)).then(join).transpose()?;
        let (mut mark, [mut deciding, mut stepping, mut decomposing]) = (Instant::now(), [Duration::ZERO; 3]);
        for step in 0..layout.steps {
            if let Some(member) = &mut member {
                member.decide(&stacks.frames, newest_bases, |decision| {
                    log_probs.push(decision.sample(exploration, &mut actions));
                    values.push(decision.value);
                });
            } else {
                grow(&mut actions, count * width).fill_with(|| exploration.random_range(-1.0..1.0));
                grow(&mut log_probs, count).fill(width as f32 * 0.5f32.ln());
                grow(&mut values, count);
            }
            lap(&mut mark, &mut deciding);

            let (next, rewards, ends) =
                (grow(&mut frames, count * layout.frame_bytes()), grow(&mut rewards, count), grow(&mut ends, count));
            let earlier = last_frames.len();
            let row = StepRow { frames: next, rewards, ends, successes: &mut successes, last_frames: &mut last_frames };
            envs.step(&actions[step * count * width..], row)?;
            episodes.extend((0..count).filter_map(|env| running[env].advance(rewards[env], ends[env], successes[env])));
            stacks.append_last(&last_frames[earlier..], ends, &mut last_observations);
            stacks.push(next, ends);
            lap(&mut mark, &mut stepping);

            self.compute_bases(&stacks.frames, newest_bases);
            bases.extend_from_slice(newest_bases);
            lap(&mut mark, &mut decomposing);
        }
        drop(member);
        let truncations = last_frames.len() / layout.frame_bytes();
        let mut last_bases = vec![0; truncations * layout.basis_values];
        self.compute_bases(&last_observations, &mut last_bases);

        counter!("cil_actor_steps_total").increment(layout.transitions() as u64);
        let observations = layout.transitions() + truncations + usize::from(fresh) * count;
        counter!("cil_actor_observations_total").increment(observations as u64);
        for (phase, time) in [("environment", stepping), ("bases", decomposing), ("inference", deciding)] {
            histogram!("cil_actor_unroll_seconds", "phase" => phase).record(time);
        }
        let columns = Columns {
            frames: frames.into(),
            bases: column(bases),
            actions: column(actions),
            log_probs: column(log_probs),
            values: column(values),
            rewards: column(rewards),
            ends: ends.into_iter().map(|end| end as u8).collect(),
            last_frames: last_frames.into(),
            last_bases: column(last_bases),
            episodes: column(episodes),
            state: self.keeper.put_back(lease, group)?.into(),
            fresh: vec![fresh.into()].into(),
            packed: Default::default(),
        };
        Ok(Unroll::new(lease.ticket, lease.weights.version, layout, columns)?)
    }
}

/// Adds a row to a column, and returns it.
fn grow<T: Clone + Default>(column: &mut Vec<T>, row: usize) -> &mut [T] {
    let start = column.len();
    column.resize(start + row, T::default());
    &mut column[start..]
}

#[cfg(test)]
mod tests {
    use cil_core::{End, Episode, Ticket, Weights, values};
    use cil_nets::{Network, archive::tensor_bytes};
    use tch::Device;

    use super::*;
    use crate::lane::Lane;

    fn config() -> Config {
        Config::load(
            "lava-river",
            &["env.time_limit=5", "env.count=16", "env.groups=2", "env.stack=3"].map(String::from),
        )
        .unwrap()
    }

    fn unroll(stepper: &mut Stepper, group: usize, state: bytes::Bytes) -> Unroll {
        let zeros = tensor_bytes(Network::new(&config(), Device::Cpu).unwrap().parameters().vector());
        let weights = Weights::new(0, zeros.into());
        let lease = Lease { ticket: Ticket { group, ..Default::default() }, weights, state };
        let lane = Lane::new(&config(), 1, Device::Cpu).unwrap();
        stepper.unroll(&lease, 0, || lane.join(0, &lease.weights)).unwrap()
    }

    #[test]
    fn any_thread_can_take_a_group_over() {
        let [ours, theirs] = &mut [(); 2].map(|()| Stepper::new(&config(), Keeper::new(&config())).unwrap());
        let first = unroll(ours, 0, Default::default());
        assert!(unroll(theirs, 1, Default::default()).columns().frames != first.columns().frames);
        let [kept, moved] = [ours, theirs].map(|stepper| unroll(stepper, 0, first.columns().state.clone()));
        assert!(kept == moved);
        assert!(first.is_fresh() && !kept.is_fresh());
        assert!(first.columns().frames.ends_with(&kept.columns().frames[2 * 8 * 588..3 * 8 * 588]));
    }

    #[test]
    fn every_observation_that_is_sent_has_its_own_bases() {
        let mut stepper = Stepper::new(&config(), Keeper::new(&config())).unwrap();
        let first = unroll(&mut stepper, 0, Default::default());
        let second = unroll(&mut stepper, 0, first.columns().state.clone());
        let Columns { frames, bases, last_frames, last_bases, episodes, .. } = second.columns();
        assert!(
            !last_frames.is_empty() && values::<Episode>(episodes).all(|episode| (1..=5).contains(&episode.length))
        );
        let stacks: Vec<_> = second.stacks().into_iter().map(|at| &frames[at * 588..][..588]).collect();
        let truncated = stacks.chunks(3).zip(second.ends()).filter(|(_, end)| *end == End::Truncated);
        let lasts = truncated.zip(last_frames.chunks(588)).flat_map(|((stack, _), last)| [stack[1], stack[2], last]);
        for (frames, sent) in [(&stacks.concat(), bases), (&lasts.collect::<Vec<_>>().concat(), last_bases)] {
            let mut fresh = vec![0; sent.len() / 2];
            BasisKernel::new(config().basis_spec().unwrap()).unwrap().compute(frames, &mut fresh);
            assert!(values::<i16>(sent).eq(fresh));
        }
    }
}
