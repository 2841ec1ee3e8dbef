//! The training loop: lease and update as far as the limiter allows, and record.

use std::{path::PathBuf, time::Instant};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use cil_core::{
    Limiter, Weights,
    config::{Config, ConfigError},
    values,
};
use cil_nets::archive::tensor_bytes;
use cil_proto::table::Asker;
use metrics::{gauge, histogram};
use tch::Device;

use crate::{
    Progress, Summary,
    algo::{self, Algorithm, Report, Round, Trained},
    checkpoint::{Checkpoint, Position},
    dispatch::Collector,
    folder::RunFolder,
    journal::Journal,
    meters,
    page::Notes,
    snapshots::{Shelf, SnapshotEvaluator},
};

/// What to train, where and with what.
pub struct Setup {
    pub config: Config,
    pub out: PathBuf,
    /// The weights that a new run starts from.
    pub origin: Option<Weights>,
    pub device: Device,
    pub threads: usize,
}

pub enum Outcome {
    Complete(Summary),
    /// The dispatcher stopped first. The checkpoint holds all that was trained.
    Stopped(Progress),
}

pub struct Trainer {
    config: Config,
    limiter: Limiter,
    folder: RunFolder,
    device: Device,
    journal: Journal,
    notes: Notes,
    shelf: Shelf,
    evaluator: SnapshotEvaluator,
    algorithm: Box<dyn Algorithm>,
    position: Position,
    /// The step of the newest checkpoint, and when it was written.
    saved: (u64, Instant),
}

impl Trainer {
    /// Starts the run, or resumes it. The calling thread is the one to train on. `shares_replay` is false if the replay
    /// is inside the run directory.
    pub fn open(setup: &Setup, shards: Vec<Asker>, shares_replay: bool) -> Result<Self> {
        let &Setup { ref config, ref out, ref origin, device, threads } = setup;
        config.validate_replay_budget()?;
        cil_torch::init_thread();
        meters::begin(config);
        let mut algorithm = algo::new(config, device, threads, shards)?;
        let (folder, checkpoint) = RunFolder::open(out, config)?;
        let origin = origin.as_ref();
        let mut position = match checkpoint {
            Some(checkpoint) => checkpoint.restore(&mut *algorithm)?,
            None => {
                origin.map_or(Ok(()), |weights| algorithm.start_from(weights))?;
                let mut position = Position { states: vec![Bytes::new(); config.env.groups], ..Position::default() };
                position.progress.origin = origin.map(|weights| weights.checksum);
                position
            }
        };
        ensure!(
            origin.is_none_or(|weights| position.progress.origin == Some(weights.checksum)),
            ConfigError::new(format!(
                "{} holds a run that did not start from those weights: choose another --out, or resume it without --init",
                out.display()
            ))
        );
        position.progress = position.progress.restarted();
        position.progress.claim_tables(folder.get_lock_inode()?, shares_replay && config.plan().table.is_some());
        let Progress { rollouts, steps, .. } = position.progress;
        ensure!(
            rollouts <= config.rollouts(),
            ConfigError::new(format!(
                "{} has trained {steps} steps, more than steps = {}",
                out.display(),
                config.steps
            ))
        );
        position.leased.truncate((config.rollouts() - rollouts) as usize);
        // Before any other file, so that a folder with files of ours can always be resumed.
        folder.save_checkpoint(&Checkpoint::capture(config, &*algorithm, &position)?)?;
        let (progress, notes) = (&position.progress, Notes::new(out));
        folder.begin(config, progress)?;
        let journal = folder.metrics(progress, |line| notes.add_line(&line))?;
        let shelf = Shelf::open(progress.run, config, folder.snapshots(), (steps, weights_of(&*algorithm, progress)))?;
        let evaluator = SnapshotEvaluator::start(&shelf, &folder, progress, threads)?;
        let (config, limiter, saved) = (config.clone(), config.limiter(), (steps, Instant::now()));
        Ok(Self { config, limiter, folder, device, journal, notes, shelf, evaluator, algorithm, position, saved })
    }

    pub fn shelf(&self) -> &Shelf {
        &self.shelf
    }

    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    pub fn progress(&self) -> &Progress {
        &self.position.progress
    }

    /// What each group's next lease starts from.
    pub fn states(&self) -> Vec<Bytes> {
        self.position.states.clone()
    }

    /// Where an embedded replay keeps its table.
    pub fn replay_folder(&self) -> PathBuf {
        self.folder.replay()
    }

    /// Trains to the end, and calls `on_round` after each round of updates.
    pub fn run(mut self, mut collector: Collector, mut on_round: impl FnMut(&Progress)) -> Result<Outcome> {
        meters::publish(&self.config, self.device, self.progress(), &Vec::new());
        for (rollout, weights) in (self.progress().rollouts..).zip(&self.position.leased) {
            collector.order(rollout, weights.clone());
        }
        let (mut clock, mut weights) = (None, self.weights()?);
        while self.progress().rollouts < self.config.rollouts() || self.updates_owed() > 0 {
            self.order_rollouts(&collector, &weights);
            let (asked, mut unrolls) = (Instant::now(), Vec::new());
            if self.updates_owed() == 0 {
                let Some(collected) = collector.next_rollout() else { return self.stop() };
                (unrolls, self.position.states) = (collected.unrolls, collected.states);
                self.position.leased.pop_front();
                self.position.progress.add_rollout(&unrolls);
                clock.get_or_insert(collected.first_lease);
            }

            let (arrived, first) = (Instant::now(), self.progress().updates);
            let due = self.updates_owed().min(self.limiter.updates_per_rollout());
            let deferred = self.progress().deferred_updates;
            let round =
                Round { rollouts: self.progress().rollouts, unrolls: &unrolls, updates: first..first + deferred + due };
            let Trained { updates, is_interrupted, mut report } = self.algorithm.train(round)?;
            let requested = if is_interrupted { deferred } else { deferred + due };
            self.position.progress.deferred_updates = requested.saturating_sub(updates);
            meters::count_round(&unrolls, updates);
            let lag = unrolls.first().map(|unroll| self.progress().rounds - unroll.weights_version());
            report.extend(lag.map(|lag| ("policy_lag", lag as f32)));
            drop(unrolls);
            if let Some((name, _)) = report.iter().find(|(_, value)| !value.is_finite()) {
                return Err(self.not_finite(name));
            }
            if updates > 0 {
                self.position.progress.updates += updates;
                self.position.progress.rounds += 1;
                weights = self.weights()?;
                self.notes.set_observation(self.algorithm.observation());
            }

            let now = Instant::now();
            self.position.progress.seconds += (now - clock.replace(now).unwrap_or(asked)).as_secs_f64();
            if is_interrupted {
                return self.stop();
            }
            meters::publish(&self.config, self.device, self.progress(), &report);
            for (phase, key, time) in
                [("waiting", "wait_seconds", arrived - asked), ("training", "train_seconds", now - arrived)]
            {
                histogram!("cil_learner_rollout_seconds", "phase" => phase).record(time);
                report.push((key, time.as_secs_f32()));
            }
            self.record(&report, &weights)?;
            collector.show(self.progress());
            on_round(self.progress());
        }
        self.complete(collector)
    }

    fn complete(mut self, collector: Collector) -> Result<Outcome> {
        if self.progress().deferred_updates > 0 {
            let count = self.progress().deferred_updates;
            tracing::warn!("the run ended before the replay had refilled, so {count} updates were not made");
        }
        if self.progress().mean_length().is_none() {
            tracing::warn!(
                "no episode has ended, so there is no return or evaluation; env.time_limit truncates episodes"
            );
        }
        self.save_checkpoint()?;
        let last = self.shelf.latest();
        let mut summary = self.progress().summary(last.save(&self.folder.policy())?);
        self.folder.write_summary(&summary)?;
        self.evaluator.submit(last, &self.position.progress);

        collector.wrap_up();
        if let Some(color_test) = self.evaluator.finish(|| !collector.is_closed()) {
            summary.retention = color_test.retention;
            summary.has_color_test = true;
            self.folder.write_summary(&summary)?;
        }
        self.shelf.complete();
        gauge!("cil_run_complete").set(1);
        collector.complete();
        Ok(Outcome::Complete(summary))
    }

    fn updates_owed(&self) -> u64 {
        self.limiter.updates_allowed(self.progress().rollouts).saturating_sub(self.progress().count_scheduled_updates())
    }

    fn order_rollouts(&mut self, collector: &Collector, weights: &Weights) {
        let Position { progress, leased, .. } = &mut self.position;
        let allowed = self.limiter.rollouts_allowed(progress.count_scheduled_updates()).min(self.config.rollouts());
        for rollout in progress.rollouts + leased.len() as u64..allowed {
            collector.order(rollout, weights.clone());
            leased.push_back(weights.clone());
        }
    }

    fn stop(mut self) -> Result<Outcome> {
        self.save_checkpoint()?;
        Ok(Outcome::Stopped(self.position.progress))
    }

    /// Writes what is due after a round.
    fn record(&mut self, report: &Report, weights: &Weights) -> Result<()> {
        self.folder.verify()?;
        let (progress, mut snapshot_is_due) = (&self.position.progress, false);
        if self.updates_owed() == 0 {
            let line = progress.line(self.config.env.has_success(), report);
            self.journal.append(&line)?;
            self.notes.add_line(&line);
            self.shelf.publish(progress.steps, weights);
            let snapshots = |rollouts: u64| rollouts * self.config.learner.snapshots as u64 / self.config.rollouts();
            snapshot_is_due = snapshots(progress.rollouts) > snapshots(progress.rollouts - 1);
        }
        if snapshot_is_due {
            let snapshot = self.shelf.latest();
            self.shelf.keep(&snapshot)?;
            // So that a resume does not go back behind a snapshot, and give its step other weights.
            self.save_checkpoint()?;
            self.evaluator.submit(snapshot, &self.position.progress);
        } else if self.saved.1.elapsed().as_secs_f64() >= self.config.learner.checkpoint_seconds {
            self.save_checkpoint()?;
        }
        Ok(())
    }

    /// The current weights, which are checked here before anything publishes or saves them.
    fn weights(&self) -> Result<Weights> {
        let weights = weights_of(&*self.algorithm, self.progress());
        ensure!(values::<f32>(&weights.values).all(f32::is_finite), self.not_finite("a weight"));
        Ok(weights)
    }

    fn not_finite(&self, what: &str) -> anyhow::Error {
        gauge!("cil_non_finite").set(1);
        let (step, path, saved) = (self.progress().steps, self.folder.checkpoint(), self.saved.0);
        anyhow!(
            "{what} is no longer finite at step {step}; the last good checkpoint is {}, of step {saved}",
            path.display()
        )
    }

    fn save_checkpoint(&mut self) -> Result<()> {
        let checkpoint = Checkpoint::capture(&self.config, &*self.algorithm, &self.position)?;
        checkpoint.flaw().map_or(Ok(()), |name| Err(self.not_finite(name)))?;
        self.folder.save_checkpoint(&checkpoint)?;
        self.saved = (self.progress().steps, Instant::now());
        Ok(())
    }
}

fn weights_of(algorithm: &dyn Algorithm, progress: &Progress) -> Weights {
    Weights::new(progress.rounds, tensor_bytes(algorithm.network().parameters().vector()).into())
}
