//! A run's snapshots: the live weights, the periodic files, and the one that evaluated best.

mod evaluator;
mod files;
mod service;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use cil_core::{Evaluation, Weights, config::Config};
use cil_nets::{Snapshot, snapshot::Details};
use cil_proto::{
    snapshots::{Parcel, Version},
    wire::{Listing, listing},
};
pub(crate) use evaluator::SnapshotEvaluator;
pub(crate) use files::Files;
use metrics::gauge;
pub use service::service;
use tokio::sync::watch;
use tonic::Status;

#[derive(Default)]
struct Stock {
    /// The learner's own weights, and their step.
    live: (u64, Weights),
    /// The steps of the periodic files.
    kept: BTreeSet<u64>,
    evaluations: BTreeMap<u64, Evaluation>,
    /// What the best file holds. Serving it from here keeps its version and its weights together.
    best: Option<Snapshot>,
    complete: bool,
}

impl Stock {
    fn step_of(&self, version: Version) -> Option<u64> {
        match version {
            Version::Latest => Some(self.live.0),
            Version::Best => self.best.as_ref().map(|best| best.details.step),
            Version::Step(step) => Some(step),
        }
    }
}

/// Clones share the snapshots.
#[derive(Clone)]
pub struct Shelf {
    run: u64,
    config: Arc<Config>,
    files: Arc<Files>,
    stock: watch::Sender<Stock>,
}

impl Shelf {
    /// `live` is where the run stands. Snapshots of later steps are from before a rewind, and are set aside.
    pub(crate) fn open(run: u64, config: &Config, files: Files, live: (u64, Weights)) -> Result<Self> {
        let (kept, later): (BTreeSet<_>, BTreeSet<_>) =
            files.list_steps()?.into_iter().partition(|&step| step <= live.0);
        let mut abandoned: Vec<_> = later.into_iter().map(|step| files.periodic(step)).collect();
        let best = files.best().exists().then(|| Snapshot::load(&files.best())).transpose();
        let mut best =
            best.inspect_err(|error| tracing::warn!("{error:#}; the next best takes its place")).unwrap_or(None);
        abandoned.extend(best.take_if(|best| best.details.step > live.0).map(|_| files.best()));
        files.set_aside(&abandoned)?;
        let stock = watch::Sender::new(Stock { live, kept, best, ..Stock::default() });
        Ok(Self { run, config: Arc::new(config.clone()), files: Arc::new(files), stock })
    }

    pub(crate) fn publish(&self, step: u64, weights: &Weights) {
        self.stock.send_modify(|stock| stock.live = (step, weights.clone()));
    }

    pub(crate) fn latest(&self) -> Snapshot {
        let (step, weights) = self.stock.borrow().live.clone();
        Snapshot { config: Config::clone(&self.config), weights, details: Details { step, evaluation: None } }
    }

    /// Writes a periodic file, and deletes those that `learner.keep_snapshots` has no room for.
    pub(crate) fn keep(&self, snapshot: &Snapshot) -> Result<()> {
        self.files.save(snapshot, &self.files.periodic(snapshot.details.step))?;
        let (room, mut old) = (self.config.learner.keep_snapshots, Vec::new());
        self.stock.send_modify(|stock| {
            stock.kept.insert(snapshot.details.step);
            while room > 0 && stock.kept.len() > room {
                old.extend(stock.kept.pop_first());
            }
        });
        old.into_iter().for_each(|step| drop(std::fs::remove_file(self.files.periodic(step))));
        Ok(())
    }

    fn note_evaluation(&self, step: u64, evaluation: Evaluation) {
        gauge!("cil_eval_return").set(evaluation.mean_return);
        self.stock.send_modify(|stock| _ = stock.evaluations.insert(step, evaluation));
    }

    /// Of the last evaluation's episodes, or 0.
    fn evaluated_length(&self) -> f64 {
        self.stock.borrow().evaluations.last_key_value().map_or(0.0, |(_, evaluation)| evaluation.mean_length)
    }

    fn best_return(&self) -> Option<f64> {
        Some(self.stock.borrow().best.as_ref()?.details.evaluation?.mean_return)
    }

    /// Of equals, the one that has trained longer is best.
    fn consider_for_best(&self, mut snapshot: Snapshot, evaluation: Evaluation) -> Result<()> {
        if self.best_return() <= Some(evaluation.mean_return) {
            snapshot.details.evaluation = Some(evaluation);
            self.files.save(&snapshot, &self.files.best())?;
            self.stock.send_modify(|stock| stock.best = Some(snapshot));
        }
        Ok(())
    }

    /// If there is no best snapshot, as after a rewind, selects it from the periodic ones that were evaluated.
    fn restore_best(&self) -> Result<()> {
        let stock = self.stock.borrow();
        let candidates = stock.evaluations.iter().filter(|(step, _)| stock.best.is_none() && stock.kept.contains(step));
        let best = candidates.max_by(|a, b| a.1.mean_return.total_cmp(&b.1.mean_return));
        let best =
            best.and_then(|(&step, &evaluation)| Some((Snapshot::load(&self.files.periodic(step)).ok()?, evaluation)));
        drop(stock);
        best.map_or(Ok(()), |(snapshot, evaluation)| self.consider_for_best(snapshot, evaluation))
    }

    pub(crate) fn complete(&self) {
        self.stock.send_modify(|stock| stock.complete = true);
    }

    /// Waits until nobody follows or downloads a snapshot over gRPC.
    pub async fn unwatched(&self) {
        self.stock.closed().await;
    }

    pub(crate) fn listing(&self) -> Listing {
        let stock = self.stock.borrow();
        let (latest, best) = (stock.live.0, stock.step_of(Version::Best));
        let versions: BTreeSet<_> = stock.kept.iter().copied().chain([latest]).chain(best).collect();
        let entry = |version| {
            let of_best =
                stock.best.iter().find(|best| best.details.step == version).and_then(|best| best.details.evaluation);
            let evaluation = of_best.or(stock.evaluations.get(&version).copied()).map(|found| listing::Score {
                episodes: found.episodes as u64,
                mean_return: found.mean_return,
                stderr: found.stderr,
                success_rate: found.success_rate,
            });
            listing::Entry { version, evaluation }
        };
        Listing { snapshots: versions.into_iter().map(entry).collect(), latest, best }
    }

    pub(crate) async fn parcel(&self, version: Version) -> Result<Parcel, Status> {
        let shelf = self.clone();
        let packed = tokio::task::spawn_blocking(move || shelf.pack(version)).await;
        let parcel =
            packed.map_err(anyhow::Error::from).flatten().map_err(|error| Status::internal(format!("{error:#}")))?;
        parcel.ok_or_else(|| {
            Status::not_found(match version {
                Version::Best if self.config.learner.eval_episodes == 0 => {
                    "it has learner.eval_episodes = 0, so no snapshot is best: ask for the latest".into()
                }
                Version::Best => "it has evaluated no snapshot yet, so none is best".into(),
                _ => format!("it has no snapshot of step {version}; `cil pull --list` shows those that it has"),
            })
        })
    }

    fn pack(&self, version: Version) -> Result<Option<Parcel>> {
        let (latest, best) = (self.latest(), self.stock.borrow().best.clone());
        let snapshot = match version {
            Version::Latest => Some(latest),
            Version::Best => best,
            Version::Step(step) if self.stock.borrow().kept.contains(&step) => {
                Some(Snapshot::load(&self.files.periodic(step))?)
            }
            Version::Step(step) => [Some(latest), best].into_iter().flatten().find(|found| found.details.step == step),
        };
        snapshot.map(|found| Ok(Parcel::new(self.run, found.details.step, found.to_bytes()?.into()))).transpose()
    }
}
