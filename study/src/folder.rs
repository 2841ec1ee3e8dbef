//! What a study keeps in each run's folder, beside the run's own files.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
};

use anyhow::{Context, Result};
use cil_core::{Evaluation, Gain, config::Condition};
use cil_deploy::files::replace_file;
use serde::{Deserialize, Serialize};

use crate::{Run, Study};

pub(crate) const LOG: &str = "log.txt";
pub(crate) const FAILURE: &str = "failure.txt";
const RESULT: &str = "result.json";
/// The key of the random policy's evaluation in [`Finished::tests`].
pub const RANDOM_POLICY: &str = "random policy";
const CURVE_POINTS: u64 = 50;

/// What the process of one run is told.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    /// As `Config::changes` writes it.
    pub config: String,
    pub tests: Vec<Condition>,
    pub episodes: usize,
    pub evaluates_random_policy: bool,
}

/// A trained run, and the tests that it has played so far. It can be made again from the run's own files, which is what
/// happens to one that cannot be read.
#[derive(Serialize, Deserialize)]
pub struct Finished {
    pub seconds: f64,
    /// By the name of the test.
    pub tests: BTreeMap<String, Evaluation>,
    /// The mean training return by equal stretches of the run, each under its middle step.
    pub curve: BTreeMap<u64, f64>,
}

impl Finished {
    /// `metrics` is the file of a run of `steps`.
    pub fn new(seconds: f64, metrics: &Path, steps: u64) -> Result<Self> {
        #[derive(Deserialize)]
        struct Line {
            step: u64,
            mean_return: Option<f64>,
        }
        let (mut sums, stretch) = (BTreeMap::<u64, (f64, f64)>::new(), steps.div_ceil(CURVE_POINTS));
        for line in BufReader::new(File::open(metrics)?).lines() {
            if let Ok(Line { step, mean_return: Some(mean) }) = serde_json::from_str(&line?) {
                let (sum, count) = sums.entry(step.saturating_sub(1) / stretch * stretch + stretch / 2).or_default();
                (*sum, *count) = (*sum + mean, *count + 1.0);
            }
        }
        let curve = sums.into_iter().map(|(step, (sum, count))| (step, sum / count)).collect();
        Ok(Self { seconds, tests: BTreeMap::new(), curve })
    }

    /// Without the tests that played another number of `episodes`.
    pub fn read(folder: &Path, episodes: usize) -> Option<Self> {
        let mut found: Self = serde_json::from_slice(&fs::read(folder.join(RESULT)).ok()?).ok()?;
        found.tests.retain(|_, evaluation| evaluation.episodes == episodes);
        Some(found)
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        replace_file(&folder.join(RESULT), &serde_json::to_vec(self).context("cannot write the result")?)
    }
}

pub struct Status {
    pub trained: Option<Finished>,
    /// Why the run, or one of the tests that it lacks, failed.
    pub failure: Option<String>,
    /// Whether the run is trained and has all its tests.
    pub is_complete: bool,
}

impl Status {
    /// `out` is the study's directory.
    pub fn read(study: &Study, run: &Run, out: &Path) -> Self {
        let folder = &out.join(study.folder_of(run));
        let trained = Finished::read(folder, study.environments[run.environment].episodes);
        let mut status = Self { trained, failure: None, is_complete: false };
        status.is_complete =
            status.has_all(&study.list_tests(run)) && (study.recolorings.is_empty() || status.get_random().is_some());
        if !status.is_complete {
            status.failure = fs::read_to_string(folder.join(FAILURE)).ok();
        }
        status
    }

    pub fn found(&self, test: &Condition) -> Option<&Evaluation> {
        self.trained.as_ref()?.tests.get(&test.to_string())
    }

    pub fn get_random(&self) -> Option<&Evaluation> {
        self.trained.as_ref()?.tests.get(RANDOM_POLICY)
    }

    pub fn get_gain(&self) -> Option<Gain> {
        Gain::new(*self.get_random()?, *self.found(&Condition::default())?)
    }

    pub fn has_all<'a>(&self, tests: impl IntoIterator<Item = &'a Condition>) -> bool {
        tests.into_iter().all(|test| self.found(test).is_some())
    }
}
