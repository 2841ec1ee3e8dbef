//! The commands that take part in a run.

use std::{
    collections::HashSet,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use cil_actor::Resources;
use cil_core::{
    Weights,
    config::{Config, ConfigError},
};
use cil_deploy::{Address, Monitor, ServerCredentials, Stop, output::print};
use cil_learner::{Outcome, Setup, Summary};
use cil_nets::{Snapshot, snapshot::POLICY_FILE};
use cil_proto::{
    access::Access,
    connection::{Url, await_work},
};
use cil_torch::DeviceChoice;

use crate::{
    front::Front,
    run_directory::{derive_default_directory, find_superseded_run},
    wiring::Wiring,
};

#[derive(clap::Args)]
pub struct Cores {
    /// Threads that compute [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
}

impl Cores {
    pub fn count(&self) -> usize {
        self.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get), usize::from)
    }
}

#[derive(clap::Args)]
struct Run {
    /// A preset's name (see `cil presets`) or a TOML file
    run: String,
    /// Change a key of the config: seed=3, 'cil.channels=[1,10,10]'
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Start a new run from the weights of this snapshot, or of this run folder's final policy
    #[arg(long, value_name = "SNAPSHOT")]
    init: Option<PathBuf>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    #[command(flatten)]
    cores: Cores,
    #[command(flatten)]
    monitor: Monitor,
    /// When the run is complete, keep serving its page and snapshots until SIGTERM
    #[arg(long)]
    stay: bool,
    #[command(flatten)]
    credentials: ServerCredentials,
}

/// Train in this process, with all three roles in it
#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    run: Run,
    /// The run folder; an earlier start of the run there is resumed [default: runs/NAME-HASH]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Answer `cil status`, `cil pull` and `cil serve` here: HOST:PORT, or a port for loopback
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
}

/// Own a run: lease its environments to actors and train on what they send
#[derive(clap::Args)]
pub struct Learner {
    #[command(flatten)]
    run: Run,
    /// The run folder; an earlier start of the run there is resumed
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Serve actors and snapshots here: HOST:PORT, or a port for loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070")]
    listen: Address,
    /// The replay, by an address that the actors can reach too; several, repeated or with commas, are its shards
    #[arg(long, value_name = "URL", value_delimiter = ',', default_value = "http://127.0.0.1:7071")]
    replay: Vec<Url>,
}

/// Step environments for a learner until its run is complete
#[derive(clap::Args)]
pub struct Actor {
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7070")]
    learner: Url,
    /// Where inference runs: cpu, cuda, cuda:N or auto
    #[arg(long, default_value = "cpu")]
    device: DeviceChoice,
    #[command(flatten)]
    cores: Cores,
    #[command(flatten)]
    credentials: ServerCredentials,
    #[command(flatten)]
    monitor: Monitor,
    /// When the run is complete, idle until the learner has work again
    #[arg(long)]
    stay: bool,
}

/// Asks a hosted environment for what the config leaves open.
pub fn resolve(mut config: Config) -> Result<Config> {
    cil_envs::resolve(&mut config.env)?;
    Ok(config.checked()?)
}

impl Run {
    fn setup(&self, out: Option<PathBuf>) -> Result<Setup> {
        let config = match find_superseded_run(&self.run, &self.set, out.as_deref()) {
            Some(config) => resolve(config)?,
            None => resolve(Config::load(&self.run, &self.set)?)?,
        };
        // Before any tensor exists.
        let device = self.device.resolve()?;
        let origin = self.init.as_deref().map(|path| origin(path, &config)).transpose()?;
        let out = out.unwrap_or_else(|| derive_default_directory(&self.run, &config, origin.as_ref()));
        Ok(Setup { config, out, origin, device, threads: self.cores.count() })
    }

    fn train(
        &self,
        setup: &Setup,
        listen: Option<Address>,
        wire: impl FnOnce(&Access) -> Result<Wiring>,
    ) -> Result<()> {
        let (runtime, access) = (cil_deploy::runtime()?, self.credentials.load()?);
        let site = runtime.block_on(self.monitor.start(&access))?;
        site.watch_disk(&setup.out);
        let listener = listen.map(|address| runtime.block_on(address.listen("the learner", &access))).transpose()?;
        let wiring = wire(&access)?;
        let front = runtime.block_on(Front::open(&wiring, site, listener, &access))?;
        let result = wiring.train(&runtime).and_then(|outcome| report(&setup.out, outcome));
        match result {
            Ok(()) => runtime.block_on(front.close(self.stay)),
            Err(_) => runtime.block_on(front.abandon()),
        }
        result
    }
}

fn origin(path: &Path, config: &Config) -> Result<Weights> {
    cil_torch::init_thread();
    let snapshot = Snapshot::load(path)?;
    let shapes_features =
        |key: &str| key.starts_with("cil.") || key == "env.stack" || key.starts_with("net.") && key != "net.value_gain";
    let mut differences = snapshot.config.differences_in_words(config, shapes_features);
    let [theirs, ours] = [&snapshot.config, config].map(|config| config.env.spec());
    differences.extend((theirs != ours).then(|| format!("it has {theirs}, and the run has {ours}")));
    let weights = snapshot.weights_for(config).map_err(|error| {
        ConfigError([vec![format!("{} does not fit this run: {error}", path.display())], differences.clone()].concat())
    })?;
    for difference in differences {
        tracing::warn!("{} was trained on other features, so it may act otherwise: {difference}", path.display());
    }
    Ok(weights)
}

impl Train {
    pub fn run(self) -> Result<()> {
        let setup = self.run.setup(self.out)?;
        self.run.train(&setup, self.listen, |_| Wiring::embedded(&setup))
    }
}

impl Learner {
    pub fn run(self) -> Result<()> {
        let setup = self.run.setup(Some(self.out))?;
        check_shards(&self.replay, setup.config.env.groups)?;
        self.run.train(&setup, Some(self.listen), |access| Wiring::distributed(&setup, &self.replay, access))
    }
}

fn check_shards(shards: &[Url], groups: usize) -> Result<()> {
    let count = shards.len();
    let distinct = shards.iter().map(Url::to_string).collect::<HashSet<_>>().len();
    ensure!(distinct == count, ConfigError::new("--replay names one address twice"));
    let problem = format!("--replay names {count} shards, and each needs one of env.groups = {groups} to write to it");
    ensure!(count <= groups, ConfigError::new(problem));
    Ok(())
}

impl Actor {
    pub fn run(self) -> Result<()> {
        let resources = Resources { device: self.device.resolve()?, threads: self.cores.count() };
        cil_deploy::runtime()?.block_on(async {
            let mut stop = Stop::listen()?;
            let access = self.credentials.load()?;
            self.monitor.start(&access).await?;
            let work = async {
                loop {
                    cil_actor::serve(&self.learner, &access, resources).await?;
                    if !self.stay {
                        return Ok(());
                    }
                    await_work(&self.learner, &access).await?;
                }
            };
            tokio::select! {
                result = work => result,
                () = stop.requested() => Ok(()),
            }
        })
    }
}

pub fn completed(outcome: Outcome) -> Result<Summary> {
    match outcome {
        Outcome::Complete(summary) => Ok(summary),
        Outcome::Stopped(progress) => bail!("stopped at step {}; the same command resumes from there", progress.steps),
    }
}

fn report(out: &Path, outcome: Outcome) -> Result<()> {
    let summary = completed(outcome)?;
    let mean_return = summary.mean_return.map_or("-".into(), |mean| format!("{mean:.3}"));
    let retention =
        if summary.has_color_test { cil_eval::describe_retention(summary.retention) } else { String::new() };
    print(format_args!(
        "trained {} steps in {:.1} s ({:.0} steps/s) to a return of {mean_return}\npolicy: {}\n{retention}",
        summary.steps,
        summary.seconds,
        summary.steps_per_second,
        out.join(POLICY_FILE).display()
    ))
}
