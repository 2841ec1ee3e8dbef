//! `results.csv`, `report.html` and `plots/`, from what the runs' folders hold now.

mod chart;
mod page;
mod plots;
mod retention;
mod rows;
mod tables;

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result, bail};
use cil_core::{
    Variant,
    config::{Condition, Config, ConfigError},
};
use cil_deploy::files::replace_file;

use crate::{Run, Status, Study};

/// Marks a directory as a study's, and serializes the writers of its report.
const MARKER: &str = ".report";

/// Whether `test` shows generated backgrounds, where a published score has the benchmark's videos.
fn uses_generated_backgrounds(run: &Run, test: &Condition) -> bool {
    let is_generated = |config: Config| {
        matches!(config.env.variant, Variant::VideoEasy | Variant::VideoHard) && config.env.videos.is_empty()
    };
    run.config.env.name.is_hosted() && run.config.under(test).is_ok_and(is_generated)
}

/// Returns the marker file of `out`, unless the report would overwrite files that no study wrote.
pub fn claim_directory(out: &Path) -> Result<File> {
    let existing = ["results.csv", "report.html", "plots"].into_iter().find(|name| out.join(name).exists());
    if let Some(name) = existing.filter(|_| !out.join(MARKER).exists()) {
        bail!(ConfigError::new(format!("{} has a {name} that no study wrote: choose another --out", out.display())));
    }
    let marker = fs::create_dir_all(out).and_then(|()| File::create(out.join(MARKER)));
    marker.with_context(|| format!("cannot use {} as a study's directory", out.display()))
}

struct Results<'a> {
    study: &'a Study,
    /// One for each of its runs.
    statuses: Vec<Status>,
}

impl Results<'_> {
    fn all(&self) -> impl Iterator<Item = (&Run, &Status)> {
        self.study.runs.iter().zip(&self.statuses)
    }

    /// The seeds of one environment and variant.
    fn cell(&self, environment: usize, variant: usize) -> impl Iterator<Item = (&Run, &Status)> {
        let (variants, environments) = (self.study.variants.len(), self.study.environments.len());
        self.all().skip(environment * variants + variant).step_by(environments * variants)
    }

    /// The first seed's.
    fn run(&self, environment: usize, variant: usize) -> &Run {
        &self.study.runs[environment * self.study.variants.len() + variant]
    }
}

/// Returns the scores as text.
pub fn write_report(study: &Study, out: &Path) -> Result<String> {
    let folder = out.join("plots");
    let lock = claim_directory(out)?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot write in {}", out.display()))?;
    // The parts of a study take turns, so the last to write has seen all. Some file systems cannot lock.
    let _ = lock.lock();
    let statuses = study.runs.iter().map(|run| Status::read(study, run, out)).collect();
    let results = Results { study, statuses };
    let (tables, plots) = (tables::all(&results), plots::all(&results));
    replace_file(&out.join("results.csv"), &rows::csv(&results)?)?;
    plots.iter().try_for_each(|plot| replace_file(&folder.join(&plot.file), plot.svg.0.as_bytes()))?;
    replace_file(&out.join("report.html"), page::html(&results, &tables, &plots).0.as_bytes())?;
    Ok(tables.scores.iter().chain(&tables.retention).map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}
