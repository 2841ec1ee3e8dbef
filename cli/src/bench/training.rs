use anyhow::{Result, anyhow, bail};
use cil_actor::Resources;
use cil_core::config::{AlgoName, Config};
use cil_deploy::output::{print, print_json};
use cil_learner::{Outcome, Setup};
use cil_torch::DeviceChoice;
use clap::ValueEnum;
use serde_json::Value;

use crate::{roles::Cores, wiring::Wiring};

#[derive(clap::Args)]
pub struct Training {
    /// The runs to time [default: all on the GPU, plain and cil on the CPU]
    #[arg(long, value_name = "RUN", num_args = 1.., value_delimiter = ',', ignore_case = true)]
    only: Vec<Run>,
    /// Timed rollouts [default: 30 on the GPU, 1 on the CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    rollouts: Option<u64>,
    /// Change a key of every run
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    cores: Cores,
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Run {
    /// `procgen-ppo`
    Plain,
    /// The same with CiL [1, 10, 10]
    Cil,
    /// `procgen-drac-cil`
    Drac,
    /// `dmc-sac-cil` on `reach` at the walker's frame size, which needs no DeepMind Control
    Sac,
}

impl Run {
    fn config(self, overrides: &[String]) -> Result<Config> {
        let (preset, changes): (_, &[&str]) = match self {
            Self::Plain => ("procgen-ppo", &[]),
            Self::Cil => ("procgen-ppo", &["cil.channels=[1,10,10]"]),
            Self::Drac => ("procgen-drac-cil", &[]),
            Self::Sac => ("dmc-sac-cil", &["env.name=reach", "env.pixels=96", "env.time_limit=250"]),
        };
        let overrides: Vec<_> = changes.iter().map(ToString::to_string).chain(overrides.iter().cloned()).collect();
        crate::roles::resolve(Config::load(preset, &overrides)?)
    }
}

impl Training {
    pub fn run(self, device: DeviceChoice) -> Result<()> {
        let device =
            device.resolve().map_err(|error| anyhow!("{}; `cil bench cpu` needs no GPU", error.root_cause()))?;
        let resources = Resources { device, threads: self.cores.count() };
        let (usual_runs, usual_rollouts) =
            if resources.device.is_cuda() { (Run::value_variants(), 30) } else { (&[Run::Plain, Run::Cil][..], 1) };
        let runs = if self.only.is_empty() { usual_runs } else { &self.only };
        let configs = runs.iter().map(|run| run.config(&self.set)).collect::<Result<Vec<_>>>()?;
        let mut results = serde_json::Map::new();
        for (run, config) in runs.iter().filter_map(Run::to_possible_value).zip(configs) {
            let (name, timing) = (run.get_name(), time(config, resources, self.rollouts.unwrap_or(usual_rollouts))?);
            if !self.json {
                let Timing { steps_per_second, updates_per_second, acting_seconds, update_seconds } = timing;
                print(format_args!(
                    "{name:<6}{steps_per_second:>8.0} steps/s{updates_per_second:>8.1} updates/s; each rollout is waited \
                     for {acting_seconds:.3} s and trained on for {update_seconds:.3} s\n"
                ))?;
            }
            results.insert(name.into(), serde_json::to_value(timing)?);
        }
        if self.json { print_json(&results) } else { Ok(()) }
    }
}

#[derive(serde::Serialize)]
struct Timing {
    steps_per_second: f64,
    updates_per_second: f64,
    acting_seconds: f64,
    update_seconds: f64,
}

/// A real run in a scratch folder, timed from its own metrics.
fn time(mut config: Config, resources: Resources, rollouts: u64) -> Result<Timing> {
    let (Resources { device, threads }, rollout_steps) = (resources, config.rollout_steps() as u64);
    let filling = if config.algo.name == AlgoName::Sac { config.replay.warmup.div_ceil(rollout_steps) } else { 0 };
    // The first loads the game's art and compiles kernels, and the second still takes fresh memory.
    let warm_ups = filling + if device.is_cuda() { 3 } else { 1 };
    config.steps = (warm_ups + rollouts) * rollout_steps;
    (config.learner.snapshots, config.learner.eval_episodes) = (0, 0);
    let folder = tempfile::tempdir()?;
    let wiring = Wiring::embedded(&Setup { config, out: folder.path().into(), origin: None, device, threads })?;
    let Outcome::Complete(_) = wiring.train(&cil_deploy::runtime()?)? else {
        bail!("the benchmark was stopped");
    };
    let text = std::fs::read_to_string(folder.path().join(cil_learner::METRICS_FILE))?;
    let lines =
        text.lines().skip(warm_ups as usize - 1).map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let column = |key: &'static str| lines.iter().filter_map(move |line| line[key].as_f64()).collect::<Vec<_>>();
    let span = |key| column(key)[rollouts as usize] - column(key)[0];
    let mean = |key| column(key)[1..].iter().sum::<f64>() / rollouts as f64;
    Ok(Timing {
        steps_per_second: span("step") / span("seconds"),
        updates_per_second: span("updates") / span("seconds"),
        acting_seconds: mean("wait_seconds"),
        update_seconds: mean("train_seconds"),
    })
}
