//! `results.csv`: a row for each run and test.

use anyhow::Result;
use serde::Serialize;

use super::Results;

#[derive(Serialize)]
struct Row {
    environment: String,
    variant: String,
    seed: u64,
    test: String,
    status: &'static str,
    steps: u64,
    seconds: Option<f64>,
    episodes: Option<usize>,
    mean_return: Option<f64>,
    stderr: Option<f64>,
    success_rate: Option<f64>,
    score: Option<f64>,
    published: Option<f64>,
    folder: String,
    failure: Option<String>,
    random_return: Option<f64>,
    retention: Option<f64>,
    /// If so, `score` and `published` are not of the same backgrounds.
    generated_backgrounds: bool,
}

/// A spreadsheet would take text that starts so for a formula.
fn text(name: &str) -> String {
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name.into() }
}

pub fn csv(results: &Results) -> Result<Vec<u8>> {
    let (study, mut writer) = (results.study, csv::Writer::from_writer(Vec::new()));
    for (run, status) in results.all() {
        let (environment, variant) = (&study.environments[run.environment], &study.variants[run.variant]);
        let folder = study.folder_of(run).display().to_string();
        for test in &study.list_tests(run) {
            let found = status.found(test);
            let failure = status.failure.as_deref().filter(|_| found.is_none());
            writer.serialize(Row {
                environment: text(&environment.name),
                variant: text(&variant.name),
                seed: run.config.seed,
                test: test.to_string(),
                status: match (found, failure) {
                    (Some(_), _) if run.is_short => "short",
                    (Some(_), _) => "finished",
                    (None, Some(_)) => "failed",
                    (None, None) => "not run",
                },
                steps: run.config.total_steps(),
                seconds: status.trained.as_ref().map(|trained| trained.seconds),
                episodes: found.map(|found| found.episodes),
                mean_return: found.map(|found| found.mean_return),
                stderr: found.map(|found| found.stderr),
                success_rate: found.and_then(|found| found.success_rate),
                score: found.map(|found| environment.score(found)),
                published: variant.published(test, environment),
                folder: folder.clone(),
                failure: failure.map(text),
                generated_backgrounds: super::uses_generated_backgrounds(run, test),
                random_return: status.get_random().map(|random| random.mean_return),
                retention: status.get_gain().zip(found).map(|(gain, &found)| gain.compute_retention(&[found]).mean),
            })?;
        }
    }
    Ok(writer.into_inner()?)
}
