//! `cil study`, and the process that trains and tests one of its runs.

use std::{collections::btree_map::Entry, ffi::OsString, path::PathBuf};

use anyhow::{Result, ensure};
use cil_core::config::{Config, ConfigError};
use cil_deploy::output::print;
use cil_eval::{EnvPool, EvalOptions};
use cil_learner::{METRICS_FILE, Setup};
use cil_nets::Snapshot;
use cil_study::{Assignment, Finished, RANDOM_POLICY, Runner, write_report};
use cil_torch::DeviceChoice;

use crate::{
    roles::{Cores, completed, resolve},
    wiring::Wiring,
};

/// Train variants x environments x seeds, and write results.csv and report.html
#[derive(clap::Args)]
pub struct Study {
    /// A study's preset (see `cil presets`) or a TOML file
    study: String,
    /// The study's folder; runs that are finished there are kept, and the others resumed
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Change a key of every run
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// In place of the study's own number
    #[arg(long, value_name = "N")]
    seeds: Option<usize>,
    /// Train only this environment or variant; repeat it to select several
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Runs at a time, which share the threads [default: one for each thread on cil's own small worlds, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    jobs: Option<u16>,
    /// Train only every Nth run, and leave the rest to other machines that share the folder
    #[arg(long, value_name = "N", default_value_t = 1, requires = "part")]
    parts: usize,
    /// Which of those parts this is, from 0
    #[arg(long, value_name = "I", default_value_t = 0, requires = "parts")]
    part: usize,
    /// Train nothing, and report on what there is
    #[arg(long)]
    report_only: bool,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    #[command(flatten)]
    cores: Cores,
}

impl Study {
    /// `launcher` starts another `cil`.
    pub fn run(self, launcher: Vec<OsString>) -> Result<()> {
        let Self { ref out, part, parts, .. } = self;
        ensure!(part < parts, ConfigError::new(format!("--part {part} must be below --parts {parts}")));
        let study = &cil_study::Study::load(&self.study, &self.set, self.seeds)?;
        let mut outcome = Ok(());
        if !self.report_only {
            let runs = study.select_runs(&self.only)?;
            let mut firsts = runs.iter().filter(|run| run.variant == runs[0].variant && run.config.seed == 0);
            firsts.try_for_each(|run| cil_envs::check_installed(&run.config.env))?;
            let (cores, is_small) = (self.cores.count(), runs.iter().all(|run| run.config.env.name.is_built_in()));
            let jobs = self.jobs.map_or(if is_small { cores } else { 1 }, usize::from).min(runs.len().div_ceil(parts));
            let threads = (cores / jobs).max(1);
            let arguments = format!("study-run --device={} --threads={threads} --", self.device);
            let command = launcher.into_iter().chain(arguments.split(' ').map(OsString::from)).collect();
            let runner = Runner { study, runs, out, command, jobs, part, parts };
            let lock = runner.acquire_lock()?;
            outcome = runner.run(&lock);
            lock.verify()?;
        }
        let printed = write_report(study, out)
            .and_then(|scores| print(format_args!("{scores}\nreport: {}\n", out.join("report.html").display())));
        outcome.and(printed)
    }
}

#[derive(clap::Args)]
pub struct StudyRun {
    out: PathBuf,
    #[arg(long)]
    device: DeviceChoice,
    #[command(flatten)]
    cores: Cores,
}

impl StudyRun {
    pub fn run(self) -> Result<()> {
        let Assignment { config, tests, episodes, evaluates_random_policy } =
            serde_json::from_reader(std::io::stdin().lock())?;
        let mut result = match Finished::read(&self.out, episodes).filter(|_| Snapshot::load(&self.out).is_ok()) {
            Some(result) => result,
            None => self.train(&config)?,
        };
        let (snapshot, mut failures) = (Snapshot::load(&self.out)?, Vec::new());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.cores.count()).build()?;
        let mut envs = EnvPool::default();
        let options = EvalOptions::new(episodes);
        for test in evaluates_random_policy.then_some(None).into_iter().chain(tests.iter().map(Some)) {
            let name = test.map_or(RANDOM_POLICY.into(), ToString::to_string);
            let Entry::Vacant(entry) = result.tests.entry(name.clone()) else { continue };
            let evaluation = pool.install(|| match test {
                Some(test) => envs.evaluate(&snapshot.under(test)?, options),
                None => envs.evaluate_random(&snapshot.config, options),
            });
            match evaluation {
                Ok(evaluation) => _ = entry.insert(evaluation),
                Err(error) => failures.push(format!("the test `{name}`: {error:#}")),
            }
            result.save(&self.out)?;
        }
        ensure!(failures.is_empty(), failures.join("; "));
        Ok(())
    }

    fn train(&self, config: &str) -> Result<Finished> {
        let (config, device) = (resolve(Config::from_changes(config)?)?, self.device.resolve()?);
        let setup = Setup { config, out: self.out.clone(), origin: None, device, threads: self.cores.count() };
        let summary = completed(Wiring::embedded(&setup)?.train(&cil_deploy::runtime()?)?)?;
        // SAFETY: this only restores the default, now that there is no checkpoint to save.
        unsafe { libc::signal(libc::SIGTERM, libc::SIG_DFL) };
        Finished::new(summary.seconds, &setup.out.join(METRICS_FILE), summary.steps)
    }
}
