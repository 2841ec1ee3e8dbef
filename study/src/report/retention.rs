//! The tables of a study with `recolorings = true`: each variant's gain over a random policy, and its retention.

use super::{
    Results,
    tables::{Entry, Table},
};
use crate::{Status, statistics::mean};

/// Three significant digits.
fn format_value(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().position(|&bound| value.abs() >= bound).unwrap_or(2);
    format!("{value:.decimals$}")
}

impl Results<'_> {
    /// The mean over seeds of `get_value`, with the range of the seeds as a remark.
    fn summarize_seeds(&self, environment: usize, variant: usize, get_value: &dyn Fn(&Status) -> Option<f64>) -> Entry {
        let finished: Vec<_> =
            self.cell(environment, variant).filter(|(run, status)| status.is_complete && !run.is_short).collect();
        let values: Vec<_> = finished.iter().filter_map(|(_, status)| get_value(status)).collect();
        let run_count = self.cell(environment, variant).count();
        let mut remarks = Vec::new();
        if values.len() > 1 {
            let [min, max] = [f64::min, f64::max].map(|pick| format_value(values.iter().copied().fold(f64::NAN, pick)));
            remarks.push(format!("{min} to {max}"));
        }
        if (1..run_count).contains(&values.len()) {
            remarks.push(format!("{} of {run_count} runs", values.len()));
        }
        let figure = match (finished.is_empty(), values.is_empty()) {
            (true, _) => "not run".into(),
            (false, true) => "no gain".into(),
            (false, false) => format_value(mean(&values)),
        };
        Entry { figure, remarks }
    }

    pub(super) fn build_retention_tables(&self) -> Vec<Table> {
        let study = self.study;
        if study.recolorings.is_empty() {
            return Vec::new();
        }
        let compute_retention = |status: &Status| {
            let changed: Option<Vec<_>> = study.recolorings.iter().map(|test| status.found(test).copied()).collect();
            Some(status.get_gain()?.compute_retention(&changed?))
        };
        let get_gain =
            |status: &Status| Some(status.found(&study.tests[0])?.mean_return - status.get_random()?.mean_return);
        let environments: Vec<_> = study.environments.iter().enumerate().collect();
        let build_table = |title: &str, get_value: &dyn Fn(&Status) -> Option<f64>| {
            self.table(
                title.into(),
                &environments,
                |(_, environment)| &environment.name,
                |variant, &(index, _)| self.summarize_seeds(index, variant, get_value),
            )
        };
        vec![
            build_table("Gain in return over a random policy, unchanged", &get_gain),
            build_table("Mean retention over the recolorings", &|status| Some(compute_retention(status)?.mean)),
            build_table("Retention under the worst recoloring", &|status| Some(compute_retention(status)?.worst)),
        ]
    }
}
