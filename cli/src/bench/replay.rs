//! A replay service under the load of actors and a learner that do nothing else.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cil_core::{
    BasisSpec, Columns, Ticket, Unroll, column,
    config::{Config, ConfigError},
};
use cil_deploy::output::{print, print_json};
use cil_feed::Feed;
use cil_learner::batches::Batches;
use cil_proto::{
    connection::{Channel, Url},
    table::{self, Asker, Opening},
    unrolls::pieces,
    wire::replay_client::ReplayClient,
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use crate::bases::{Options, Recording};

/// Rollouts that the actors may be ahead of the commits, as under the usual limiter.
const LEAD: usize = 2;
/// Enough for the cache to hold nearly every step, as it does in training.
const WARM_UP_SAMPLES_PER_STEP: u64 = 6;
/// Frames beyond these are not read.
const MAX_OBSERVATIONS: usize = 1024;

/// Inserts into a replay service and samples from it, with the shapes of `dmc-sac-cil`
#[derive(clap::Args)]
pub struct Replay {
    /// uint8 [T, H, W, 3], played in a loop
    #[arg(long, value_name = "FRAMES.npy")]
    frames: PathBuf,
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7071")]
    replay: Url,
    #[command(flatten)]
    options: Options,
    /// Steps to insert
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u64).range(1..=1 << 32))]
    steps: u64,
    /// How long to sample, without the cache and again with it
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// Change a key of the run: replay.bytes=100000000, replay.sampler=prioritized
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    credentials: cil_deploy::Credentials,
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Figures {
    inserted_steps: u64,
    held_steps: u64,
    /// By the table's own count.
    bytes_per_step: f64,
    inserts_per_second: f64,
    uncached_samples_per_second: f64,
    cached_samples_per_second: f64,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        // As in training.
        cil_torch::init_thread();
        cil_torch::keep_freed_memory();
        let recording = Recording::open(&self.frames, &self.options)?;
        let config = self.config(recording.spec)?;
        let unrolls = looped_unrolls(recording, &config)?;
        let epoch = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64;
        let opening =
            Opening { run: epoch, parent_run: 0, epoch, first_rollout: 0, plan: config.plan(), shard: 0, shards: 1 };
        let ((asker, inbox), (to_learner, receipts)) = (table::channel(), mpsc::channel(config.env.groups));
        let (runtime, lead) = (cil_deploy::runtime()?, Arc::new(Semaphore::new(0)));

        let (url, access) = (self.replay.clone(), self.credentials.load()?);
        let channel = runtime.block_on(async { url.channel(&access) })?;
        let actors = insert(channel, config.clone(), epoch, unrolls, lead.clone());

        let peers = runtime.spawn(async move {
            tokio::select! {
                result = table::attach(&url, &access, opening, to_learner, inbox, async |_| ()) => result,
                Err(error) = actors => Err(error),
            }
        });
        let figures = self.measure(&config, asker, receipts, &lead);
        runtime.block_on(peers)??;
        self.report(&figures?)
    }

    fn config(&self, spec: BasisSpec) -> Result<Config> {
        let shapes = [
            format!("steps={}", self.steps),
            format!("env.frame=[{},{}]", spec.frame.height, spec.frame.width),
            format!("env.stack={}", spec.stack),
            format!("env.actions=[{}]", ["[-1,1]"; 6].join(",")),
            "replay.warmup=0".into(),
        ];
        let mut config = Config::load("dmc-sac-cil", &shapes)?;
        (config.cil.patch, config.cil.neighborhood, config.cil.fold) = (spec.patch, spec.neighborhood, spec.fold);
        let config = config.with_overrides(&self.set)?;
        ensure!(config.basis_spec() == Some(spec), ConfigError::new("--set cannot change the frames or their bases"));
        Ok(config)
    }

    fn measure(
        &self,
        config: &Config,
        asker: Asker,
        mut receipts: mpsc::Receiver<Unroll>,
        lead: &Semaphore,
    ) -> Result<Figures> {
        let (mut feed, groups) = (Feed::new(config, vec![asker.clone()]), config.env.groups);
        // This returns once the table is open.
        let mut held = feed.commit(0)?;
        let (started, mut delivered) = (Instant::now(), BTreeMap::new());
        lead.add_permits(LEAD * groups);
        for rollout in 0..config.rollouts() {
            while delivered.get(&rollout) != Some(&groups) {
                let receipt = receipts.blocking_recv().context("the replay sent no receipt")?;
                *delivered.entry(receipt.ticket().rollout).or_default() += 1;
            }
            delivered.remove(&rollout);
            held = feed.commit(rollout + 1)?;
            lead.add_permits(groups);
        }
        let inserted_steps = config.total_steps();
        let inserts_per_second = inserted_steps as f64 / started.elapsed().as_secs_f64();
        let mut uncached = config.clone();
        uncached.replay.cache_bytes = 0;
        let figures = Figures {
            inserted_steps,
            held_steps: held.steps,
            bytes_per_step: held.bytes as f64 / held.steps as f64,
            inserts_per_second,
            uncached_samples_per_second: self.time_samples(&uncached, &asker, 0)?,
            cached_samples_per_second: self.time_samples(config, &asker, held.steps * WARM_UP_SAMPLES_PER_STEP)?,
        };
        feed.discard()?;
        Ok(figures)
    }

    /// Transitions a second that are assembled in the learner's tensors, after `warm_up` of them.
    fn time_samples(&self, config: &Config, asker: &Asker, warm_up: u64) -> Result<f64> {
        const ROUND: u64 = 64;
        let (mut batches, size) = (Batches::new(config, vec![asker.clone()], tch::Device::Cpu)?, config.algo.batch);
        let errors = |update: u64| Some((0..size as u64).map(|at| ((update + at) % 10) as f32).collect());
        let first = if config.replay.cache_bytes > 0 { warm_up.div_ceil(size as u64) } else { 0 }.max(8);
        batches.for_each(0..first, errors)?;
        let (started, mut next) = (Instant::now(), first);
        while started.elapsed() < Duration::from_secs(self.seconds) {
            batches.for_each(next..next + ROUND, errors)?;
            next += ROUND;
        }
        Ok(((next - first) * size as u64) as f64 / started.elapsed().as_secs_f64())
    }

    fn report(&self, figures: &Figures) -> Result<()> {
        let Figures {
            bytes_per_step, inserts_per_second, uncached_samples_per_second, cached_samples_per_second, ..
        } = figures;
        match self.json {
            true => print_json(figures),
            false => print(format_args!(
                "{inserts_per_second:.0} steps inserted a second, at {bytes_per_step:.0} bytes each\n\
                 {uncached_samples_per_second:.0} transitions sampled a second without the cache, and \
                 {cached_samples_per_second:.0} with it\n"
            )),
        }
    }
}

/// Unrolls, not yet packed, in which every environment goes round the recording once, or a little more.
fn looped_unrolls(mut recording: Recording, config: &Config) -> Result<Vec<Unroll>> {
    let (layout, mut frames, mut bases) = (config.layout(), Vec::new(), Vec::new());
    while let stacks = recording.next_batch()?
        && (!stacks.is_empty() && frames.len() < MAX_OBSERVATIONS)
    {
        let mut computed = vec![0; recording.values(&stacks)];
        recording.kernel.compute(&stacks, &mut computed);
        let newest = stacks.chunks(layout.frame_bytes()).skip(layout.stack - 1).step_by(layout.stack);
        frames.extend(newest.map(<[u8]>::to_vec));
        bases.extend(computed.chunks(layout.basis_values).map(<[i16]>::to_vec));
    }
    if frames.len() < layout.stack {
        bail!("the benchmark needs at least {} frames", 2 * layout.stack - 1);
    }
    let unroll = |first: usize| {
        let rows =
            |from: usize| (first + from..first + layout.stack + layout.steps).flat_map(|row| vec![row; layout.envs]);
        let columns = Columns {
            frames: rows(0).flat_map(|row| frames[row % frames.len()].clone()).collect(),
            bases: column(rows(layout.stack - 1).flat_map(|row| bases[row % bases.len()].clone()).collect()),
            ..Unroll::example(Ticket::default(), layout).columns().clone()
        };
        Ok(Unroll::new(Ticket::default(), 0, layout, columns)?)
    };
    (0..frames.len()).step_by(layout.steps).map(unroll).collect()
}

/// Packs and inserts every unroll of the run, each when `lead` has a permit.
async fn insert(
    channel: Channel,
    config: Config,
    epoch: u64,
    unrolls: Vec<Unroll>,
    lead: Arc<Semaphore>,
) -> Result<()> {
    let (client, groups) = (ReplayClient::new(channel), config.env.groups);
    let tickets =
        (0..config.rollouts()).flat_map(|rollout| (0..groups).map(move |group| Ticket { epoch, rollout, group }));
    let leases = stream::iter(tickets).then(|ticket| {
        let lead = lead.clone();
        async move { lead.acquire().await.map(|permit| permit.forget()).map(|()| ticket).map_err(anyhow::Error::from) }
    });
    let insert = |ticket: Ticket| {
        let (played, mut client) =
            (unrolls[(ticket.rollout as usize + ticket.group) % unrolls.len()].clone(), client.clone());
        let task = tokio::spawn(async move {
            let columns = Columns { fresh: vec![(ticket.rollout == 0).into()].into(), ..played.columns().clone() };
            let packed = cil_codec::pack(&Unroll::new(ticket, 0, played.layout(), columns)?);
            let inserted = client.insert(stream::iter(pieces(&packed))).await;
            inserted.map(drop).map_err(|status| anyhow!("an insert failed: {}", status.message()))
        });
        async { task.await? }
    };
    leases.try_for_each_concurrent(None, insert).await
}
