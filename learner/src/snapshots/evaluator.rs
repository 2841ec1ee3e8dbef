//! Evaluates snapshots on background threads of low priority, while training continues.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, mpsc},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::Result;
use cil_core::{Evaluation, Gain, Retention, config::Condition};
use cil_eval::{EnvPool, EvalOptions};
use cil_nets::Snapshot;
use metrics::gauge;
use rayon::ThreadPoolBuilder;
use serde::{Deserialize, Serialize};

use super::Shelf;
use crate::{Progress, folder::RunFolder, journal::Journal};

/// The step budget, as a fraction of the run's steps, for each of: all snapshots under one condition, all periodic
/// snapshots under all recolorings, and the final policy under all recolorings.
const STEP_FRACTION: f64 = 0.25;
const MIN_EPISODES: usize = 4;
/// An evaluation fails when an episode is this many times as long as the mean so far, and has `MIN_STEP_LIMIT` steps.
const MAX_LENGTH_RATIO: f64 = 20.0;
const MIN_STEP_LIMIT: f64 = 10_000.0;
/// About a tenth of a contested core.
const NICENESS: i32 = 10;

/// A line of `evaluations.jsonl`.
#[derive(Serialize, Deserialize)]
struct Line {
    step: u64,
    #[serde(flatten)]
    evaluation: Evaluation,
    /// By the name of the condition.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    held_out: BTreeMap<String, Evaluation>,
    #[serde(flatten)]
    color_test: Option<ColorTest>,
}

/// The results under the recolorings. A policy without a significant gain over `random` is not tested under them.
#[derive(Serialize, Deserialize)]
pub struct ColorTest {
    random: Evaluation,
    #[serde(flatten)]
    pub retention: Option<Retention>,
    /// By the name of the condition.
    recolorings: BTreeMap<String, Evaluation>,
}

struct Request {
    snapshot: Snapshot,
    options: EvalOptions,
    episodes_per_recoloring: usize,
}

#[derive(Default)]
struct SharedState {
    /// A newer snapshot replaces one that is still pending.
    pending: Option<Request>,
    newest_line: Option<Line>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<SharedState>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, SharedState> {
        self.0.lock().expect("no panic under this lock")
    }
}

pub struct SnapshotEvaluator {
    shelf: Shelf,
    shared: Shared,
    notify_tx: mpsc::SyncSender<()>,
    submitted_step: Option<u64>,
    thread: JoinHandle<()>,
}

struct Worker {
    shelf: Shelf,
    shared: Shared,
    journal: Journal,
    envs: EnvPool,
    random: Option<Evaluation>,
}

impl SnapshotEvaluator {
    pub fn start(shelf: &Shelf, folder: &RunFolder, progress: &Progress, threads: usize) -> Result<Self> {
        let shared = Shared::default();
        let journal = folder.evaluations(progress, |line| {
            if let Ok(line) = serde_json::from_value::<Line>(line) {
                shelf.note_evaluation(line.step, line.evaluation);
                shared.lock().newest_line = Some(line);
            }
        })?;
        shelf.restore_best()?;
        // A line without the color test is evaluated again if it is the final one.
        let is_complete = |line: &&Line| line.color_test.is_some() || !shelf.config.learner.recolorings;
        let submitted_step = shared.lock().newest_line.as_ref().filter(is_complete).map(|line| line.step);
        shelf.best_return().inspect(|&best| gauge!("cil_best_return").set(best));
        let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("cil-eval-{index}"));
        // On Linux the niceness applies to the calling thread and its child processes.
        let pool = pool.start_handler(|_| _ = rustix::process::nice(NICENESS)).build()?;
        let (notify_tx, notify_rx) = mpsc::sync_channel(1);
        let envs = EnvPool::beside_training(&shelf.config);
        let mut worker = Worker { shelf: shelf.clone(), shared: shared.clone(), journal, envs, random: None };
        let thread = std::thread::Builder::new().name("cil-evaluator".into()).spawn(move || {
            for () in notify_rx {
                let Some(request) = worker.shared.lock().pending.take() else { continue };
                if let Err(error) = pool.install(|| worker.evaluate_snapshot(request)) {
                    tracing::warn!(
                        "a snapshot was not evaluated: {error:#}; learner.eval_episodes = 0 stops the attempts"
                    );
                }
            }
        })?;
        Ok(Self { shelf: shelf.clone(), shared, notify_tx, submitted_step, thread })
    }

    /// Does nothing until a training episode has ended, because the episode length sets the number of episodes.
    pub fn submit(&mut self, snapshot: Snapshot, progress: &Progress) {
        let config = &self.shelf.config;
        let Some(training_length) = progress.mean_length().filter(|_| config.learner.eval_episodes > 0) else { return };
        let step = snapshot.details.step;
        if self.submitted_step.replace(step) == Some(step) {
            return;
        }
        // Training may have a time limit that evaluation does not.
        let length = training_length.max(self.shelf.evaluated_length());
        let count_episodes = |evaluation_count: usize| {
            let affordable = STEP_FRACTION * config.total_steps() as f64 / evaluation_count as f64 / length;
            (affordable as usize).max(MIN_EPISODES).min(config.learner.eval_episodes)
        };
        let snapshot_count = config.learner.snapshots.max(1);
        let sharing_count = if step == config.total_steps() { 1 } else { snapshot_count };
        let options = EvalOptions {
            max_episode_steps: (MAX_LENGTH_RATIO * length).max(MIN_STEP_LIMIT) as u32,
            ..EvalOptions::new(count_episodes(snapshot_count))
        };
        let episodes_per_recoloring = count_episodes(sharing_count * Condition::list_recolorings().len());
        self.shared.lock().pending = Some(Request { snapshot, options, episodes_per_recoloring });
        let _ = self.notify_tx.try_send(());
    }

    /// Waits for the submitted snapshots while `should_wait` holds, and returns the color test of the last one.
    pub fn finish(self, should_wait: impl Fn() -> bool) -> Option<ColorTest> {
        drop(self.notify_tx);
        let mut notice_time = Some(Instant::now() + Duration::from_secs(2));
        while !self.thread.is_finished() && should_wait() {
            if notice_time.take_if(|time| Instant::now() > *time).is_some() {
                tracing::info!("the policy is saved, and is being evaluated (Ctrl-C skips that)");
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        self.shared.lock().newest_line.take().filter(|line| line.step == self.shelf.config.total_steps())?.color_test
    }
}

impl Worker {
    fn evaluate_snapshot(&mut self, Request { snapshot, options, episodes_per_recoloring }: Request) -> Result<()> {
        let step = snapshot.details.step;
        let mut policy = snapshot.clone();
        // Its environments run at low priority too.
        policy.config.env.timeout_seconds = (10.0 * policy.config.env.timeout_seconds).min(1e6);
        let evaluation = self.envs.evaluate(&policy, options)?;
        self.shelf.consider_for_best(snapshot, evaluation)?;
        self.shelf.best_return().inspect(|&best| gauge!("cil_best_return").set(best));
        self.shelf.note_evaluation(step, evaluation);

        let color_test = self.run_color_test(&policy, evaluation, options, episodes_per_recoloring);
        let color_test = color_test.unwrap_or_else(|error| {
            tracing::warn!("a snapshot was not evaluated under the recolorings: {error:#}");
            None
        });
        let mut held_out = BTreeMap::new();
        for condition in policy.config.held_out() {
            match policy.under(&condition).and_then(|changed| self.envs.evaluate(&changed, options)) {
                Ok(result) => {
                    gauge!("cil_held_out_return", "condition" => condition.to_string()).set(result.mean_return);
                    held_out.insert(condition.to_string(), result);
                }
                Err(error) => tracing::warn!("a snapshot was not evaluated under `{condition}`: {error:#}"),
            }
        }
        let line = Line { step, evaluation, held_out, color_test };
        self.journal.append(&serde_json::to_value(&line)?)?;
        self.shared.lock().newest_line = Some(line);
        Ok(())
    }

    /// Returns `None` if `learner.recolorings` is off, or if a newer snapshot arrives first.
    fn run_color_test(
        &mut self,
        policy: &Snapshot,
        unchanged: Evaluation,
        options: EvalOptions,
        episodes_per_recoloring: usize,
    ) -> Result<Option<ColorTest>> {
        if !policy.config.learner.recolorings {
            return Ok(None);
        }
        let random = match self.random {
            Some(random) => random,
            None => *self.random.insert(self.envs.evaluate_random(&policy.config, options)?),
        };
        let mut test = ColorTest { random, retention: None, recolorings: BTreeMap::new() };
        let Some(gain) = Gain::new(random, unchanged) else { return Ok(Some(test)) };
        let options = EvalOptions { episodes: episodes_per_recoloring, ..options };
        for condition in Condition::list_recolorings() {
            if self.shared.lock().pending.is_some() {
                return Ok(None);
            }
            test.recolorings.insert(condition.to_string(), self.envs.evaluate(&policy.under(&condition)?, options)?);
        }
        let retention = gain.compute_retention(&test.recolorings.values().copied().collect::<Vec<_>>());
        gauge!("cil_retention").set(retention.mean);
        Ok(Some(ColorTest { retention: Some(retention), ..test }))
    }
}
