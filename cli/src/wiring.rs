//! Joins a learner's loop to its actors and its replay, in this process or over gRPC.

use std::time::Duration;

use anyhow::Result;
use cil_actor::{Link, Resources};
use cil_core::config::{AlgoName, Config};
use cil_deploy::Stop;
use cil_learner::{
    Outcome, Progress, Setup, Trainer,
    dispatch::{Collector, Dispatcher, Roster},
};
use cil_proto::{
    access::Access,
    connection::Url,
    table::{self, Asker, Opening},
};
use futures::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use tch::Device;
use tokio::{runtime::Runtime, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;

use crate::console::{self, TrainingBar};

/// How long the peers get to wind up once the dispatcher has ended.
const FAREWELL: Duration = Duration::from_secs(2);

/// A run that is ready to train.
pub struct Wiring {
    pub config: Config,
    pub trainer: Trainer,
    pub roster: Roster,
    /// None in one process.
    pub shards: Vec<Url>,
    collector: Collector,
    dispatcher: BoxFuture<'static, ()>,
    peers: BoxFuture<'static, Result<()>>,
}

fn open(setup: &Setup, shards: Vec<Asker>, shares_replay: bool) -> Result<Trainer> {
    let (trainer, out) = (Trainer::open(setup, shards, shares_replay)?, setup.out.display());
    let place = if setup.device.is_cuda() { "the GPU".into() } else { format!("{} CPU threads", setup.threads) };
    match trainer.progress().steps {
        0 => {
            let origin = if setup.origin.is_some() { " from the given weights" } else { "" };
            tracing::info!("training {}{origin} on {place}, in {out}", setup.config.env.name)
        }
        step => tracing::info!("resuming {out} at step {step} on {place}"),
    }
    Ok(trainer)
}

/// What the first of `shards` replays is told.
fn opening(config: &Config, &Progress { run, parent_run, epoch, rollouts, .. }: &Progress, shards: usize) -> Opening {
    Opening { run, parent_run, epoch, first_rollout: rollouts, plan: config.plan(), shard: 0, shards }
}

impl Wiring {
    pub fn embedded(setup: &Setup) -> Result<Self> {
        let (config, threads) = (setup.config.clone(), setup.threads);
        cil_envs::check_installed(&config.env)?;
        let (asker, inbox) = table::channel();
        let trainer = open(setup, vec![asker], false)?;
        let (dispatcher, roster, collector) = Dispatcher::new(&config, trainer.progress(), trainer.states(), &[]);
        let (unrolls, from_actors) = mpsc::channel(threads);
        let (to_learner, from_replay) = mpsc::channel(threads);
        let folder = (config.algo.name == AlgoName::Sac).then(|| trainer.replay_folder());
        let replay = cil_replay::relay(opening(&config, trainer.progress(), 1), folder, from_actors, to_learner, inbox);

        let resources = Resources { device: if config.gpu.inference { setup.device } else { Device::Cpu }, threads };
        let (actor_config, actor_roster) = (config.clone(), roster.clone());
        let actor = async move {
            let (events, reports) = mpsc::channel(threads);
            let orders = actor_roster.join("this process".into(), threads, ReceiverStream::new(reports)).await;
            cil_actor::work(&actor_config, resources, Link { orders, events, unrolls }).await
        };
        let peers = async { tokio::try_join!(actor, replay).map(drop) }.boxed();
        let dispatcher = dispatcher.run(from_replay).boxed();
        Ok(Self { config, trainer, roster, shards: Vec::new(), collector, dispatcher, peers })
    }

    pub fn distributed(setup: &Setup, shards: &[Url], access: &Access) -> Result<Self> {
        let config = setup.config.clone();
        let (askers, inboxes): (_, Vec<_>) = shards.iter().map(|_| table::channel()).unzip();
        // An unusable URL is rejected before the run directory is written to.
        shards.iter().try_for_each(|url| url.check_encryption(access))?;
        let trainer = open(setup, askers, true)?;
        let (dispatcher, roster, collector) = Dispatcher::new(&config, trainer.progress(), trainer.states(), shards);
        let (unrolls, from_replay) = mpsc::channel(2);

        let opening = opening(&config, trainer.progress(), shards.len());
        let replays = inboxes.into_iter().zip(shards.to_vec()).enumerate().map(|(shard, (inbox, url))| {
            let (roster, access, unrolls) = (roster.clone(), access.clone(), unrolls.clone());
            let on_change = async move |connected| roster.report_shard(shard, connected).await;
            async move { table::attach(&url, &access, Opening { shard, ..opening }, unrolls, inbox, on_change).await }
        });
        let peers = try_join_all(replays).map(|ended| ended.map(drop)).boxed();
        let dispatcher = dispatcher.run(from_replay).boxed();
        Ok(Self { config, trainer, roster, shards: shards.into(), collector, dispatcher, peers })
    }

    /// Trains on this thread while the dispatcher and the peers run beside it. A signal or a failure of the peers ends
    /// the dispatcher, on which the trainer saves a checkpoint and returns.
    pub fn train(self, runtime: &Runtime) -> Result<Outcome> {
        let Self { config, trainer, collector, dispatcher, mut peers, .. } = self;
        let mut stop = runtime.block_on(async { Stop::listen() })?;
        let background = runtime.spawn(async move {
            tokio::select! {
                () = dispatcher => tokio::time::timeout(FAREWELL, peers).await.unwrap_or(Ok(())),
                result = &mut peers => result,
                () = stop.requested() => {
                    tracing::info!("saving a checkpoint after the current update; signal again to quit without it");
                    tokio::spawn(async move {
                        stop.requested().await;
                        console::exit(1)
                    });
                    Ok(())
                }
            }
        });
        cil_deploy::set_ready(true);
        let mut bar = TrainingBar::new(trainer.progress(), config.total_steps());
        let outcome = trainer.run(collector, |progress| bar.update(progress))?;
        runtime.block_on(background)??;
        Ok(outcome)
    }
}
