//! Says who is waiting for whom, what the bottleneck is, and whether more actors would help.

use std::time::Duration;

use cil_core::Plan;
use cil_proto::wire::{Standing, standing};
use tokio::time::Instant;

use super::{Dispatcher, leases::Outstanding};
use crate::Progress;

/// The weight of a turn against the one after it.
const MEMORY: f64 = 0.95;
/// A learner that waits less than this share of its time gains little from faster actors.
const NOTABLE_WAIT: f64 = 0.1;

/// How the training thread spends its time: in turns of waiting for a rollout and of training.
pub struct Pace {
    pub progress: Progress,
    pub waiting: bool,
    /// It has trained all that it will.
    pub wrapping_up: bool,
    pub since: Instant,
    /// Recent seconds of training and of waiting.
    spent: [f64; 2],
    /// The last turn of waiting.
    pub usual_wait: Duration,
}

impl Pace {
    pub fn new(progress: Progress) -> Self {
        Self {
            progress,
            waiting: false,
            wrapping_up: false,
            since: Instant::now(),
            spent: [0.0; 2],
            usual_wait: Duration::ZERO,
        }
    }

    fn spent_until(&self, now: Instant) -> [f64; 2] {
        let mut spent = self.spent;
        spent[usize::from(self.waiting)] += (now - self.since).as_secs_f64();
        spent
    }

    pub fn turn(&mut self, waiting: bool, now: Instant) {
        if self.waiting {
            self.usual_wait = now - self.since;
        }
        (self.spent, self.waiting, self.since) = (self.spent_until(now).map(|seconds| seconds * MEMORY), waiting, now);
    }

    pub fn waiting_share(&self, now: Instant) -> f64 {
        let [training, waiting] = self.spent_until(now);
        waiting / (training + waiting).max(f64::MIN_POSITIVE)
    }
}

impl Dispatcher {
    pub(super) fn standing(&self, now: Instant) -> Standing {
        let pace = self.pace.borrow();
        let (progress, share, groups) = (&pace.progress, pace.waiting_share(now), self.states.len());
        let actors = self.leases.seats().map(|(id, seat)| standing::Actor {
            id,
            address: self.actors[&id].address.clone(),
            threads: seat.threads as u32,
            working: seat.working as u32,
            late: seat.late,
        });
        let actors: Vec<_> = actors.collect();
        let threads = actors.iter().filter(|actor| !actor.late).map(|actor| actor.threads as usize).sum::<usize>();
        let (waiting, for_replay) = self.explain_wait(&pace, now);
        let time = format!("The learner waits for rollouts {:.0}% of its time", 100.0 * share);
        let (bottleneck, advice) = if for_replay {
            ("replay", "The replay holds the run up, so more actors would not help.".into())
        } else if pace.wrapping_up {
            ("learner", "The training is over, so more actors would not help.".into())
        } else if share < NOTABLE_WAIT && threads > 0 {
            ("learner", format!("{time}, so more actors would not help; a faster learner would."))
        } else if threads < groups {
            ("actors", format!("{time}. More actors would help: {threads} of the {groups} groups can play at once."))
        } else {
            (
                "actors",
                format!(
                    "{time}. More actors would not help, since each of the {groups} groups has a thread; faster cores would, or a run with more env.groups."
                ),
            )
        };
        Standing {
            run: format!("{:016x}", progress.run),
            env: self.config.env.name.to_string(),
            step: progress.steps,
            steps: self.config.total_steps(),
            updates: progress.updates,
            steps_per_second: if progress.seconds > 0.0 { progress.steps_per_second() } else { 0.0 },
            mean_return: progress.mean_return(),
            waiting,
            waiting_share: share,
            bottleneck: bottleneck.into(),
            more_actors_would_help: bottleneck == "actors" && threads < groups,
            advice,
            actors,
            replays: self.shards.clone(),
            complete: false,
            actors_wanted: self.actors_wanted(share),
            env_restarts: self.env_restart_count,
            last_env_error: self.last_env_error.clone(),
        }
    }

    pub(super) fn final_standing(&self) -> Standing {
        let Standing { run, env, step, steps, updates, steps_per_second, mean_return, .. } =
            self.standing(Instant::now());
        let waiting = "The run is complete.".into();
        Standing {
            run,
            env,
            step,
            steps,
            updates,
            steps_per_second,
            mean_return,
            waiting,
            complete: true,
            env_restarts: self.env_restart_count,
            last_env_error: self.last_env_error.clone(),
            ..Standing::default()
        }
    }

    pub(super) fn actors_wanted(&self, waiting_share: f64) -> u32 {
        let threads = self.leases.seats().map(|(_, seat)| seat.threads).sum();
        actors_wanted(self.actors.len(), threads, self.states.len(), waiting_share)
    }

    /// The sentence, and whether it blames the replay.
    fn explain_wait(&self, pace: &Pace, now: Instant) -> (String, bool) {
        if pace.wrapping_up {
            return ("The learner is evaluating its last snapshot.".into(), false);
        }
        if let Some(shard) = self.shards.iter().find(|shard| !shard.connected) {
            return (format!("The learner is waiting for the replay at {}, which is not connected.", shard.url), true);
        }
        let seconds = (now - pace.since).as_secs_f64();
        if !pace.waiting {
            let actors =
                if self.wanted.is_empty() { "are waiting for its weights" } else { "are playing the next rollout" };
            return (format!("The learner has been training for {seconds:.1} s, and the actors {actors}."), false);
        }
        let name = |actor| format!("actor {actor} ({})", self.actors[&actor].address);
        let mut for_replay = false;
        let whom = match (self.leases.oldest(), self.leases.seats().find(|(_, seat)| seat.late)) {
            (Some(Outstanding { actor, group, played: false, .. }), _) => {
                format!("{}, which is playing group {group}", name(actor))
            }
            (Some(Outstanding { actor, group, played: true, .. }), _) => {
                for_replay = seconds > 2.0 * pace.usual_wait.as_secs_f64().max(0.5);
                let shard = self.shards.get(Plan::shard_of(group, self.shards.len().max(1)));
                let at = shard.map_or(String::new(), |shard| format!(" at {}", shard.url));
                format!("the replay{at} to pass on group {group}, which {} has played", name(actor))
            }
            (None, Some((actor, _))) => format!("{}, which has missed its deadline, or for a new one", name(actor)),
            (None, None) if self.actors.is_empty() => "an actor: start one with `cil actor --learner URL`".into(),
            (None, None) => "an actor with a free thread".into(),
        };
        (format!("For {seconds:.1} s the learner has been waiting for {whom}."), for_replay)
    }
}

/// Takes the waiting to fall in proportion as actors are added, until each group has a thread.
fn actors_wanted(actors: usize, threads: usize, groups: usize, waiting_share: f64) -> u32 {
    let useful = (groups * actors).div_ceil(threads.max(1)).max(1);
    ((actors as f64 * waiting_share / NOTABLE_WAIT).ceil() as usize).clamp(1, useful) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn actors_are_wanted_while_the_learner_waits_and_groups_lack_a_thread() {
        for (actors, threads, share, wanted) in
            [(0, 0, 1.0, 1), (2, 4, 0.19, 4), (2, 4, 0.9, 8), (4, 8, 0.09, 4), (8, 16, 0.01, 1), (20, 40, 0.5, 8)]
        {
            assert_eq!(actors_wanted(actors, threads, 16, share), wanted);
        }
    }
}
