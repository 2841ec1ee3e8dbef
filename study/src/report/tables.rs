//! The report's tables, with a row for each variant.

use std::fmt;

use cil_core::{Evaluation, config::Condition};

use super::Results;
use crate::{
    Status,
    design::Environment,
    statistics::{interquartile_mean, interval, mean, standard_error},
};

pub struct Tables {
    pub scores: Vec<Table>,
    /// None where the environments' scores are of different kinds.
    pub aggregate: Option<Table>,
    /// Empty where they are the scores.
    pub returns: Vec<Table>,
    /// Empty without `recolorings = true`.
    pub retention: Vec<Table>,
}

pub struct Table {
    pub title: String,
    pub columns: Vec<String>,
    pub rows: Vec<(String, Vec<Entry>)>,
}

pub struct Entry {
    pub figure: String,
    pub remarks: Vec<String>,
}

/// One test, or the mean over several.
pub struct Column<'a> {
    pub name: String,
    pub tests: Vec<&'a Condition>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Normalized,
    Success,
    Return,
}

impl Measure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Normalized => "normalized score in percent",
            Self::Success => "success rate",
            Self::Return => "return",
        }
    }

    fn show(self, value: f64) -> String {
        let decimals = if self == Self::Normalized || value.abs() >= 10.0 { 1 } else { 2 };
        format!("{value:.decimals$}")
    }

    fn of(self, environment: &Environment, found: &Evaluation) -> f64 {
        if self == Self::Return { found.mean_return } else { environment.score(found) }
    }
}

impl Results<'_> {
    pub(super) fn measure(&self, environment: usize) -> Measure {
        match (self.study.environments[environment].range, self.run(environment, 0).config.env.has_success()) {
            (Some(_), _) => Measure::Normalized,
            (None, true) => Measure::Success,
            (None, false) => Measure::Return,
        }
    }

    /// One for each seed that has played all `tests`.
    pub(super) fn values(
        &self,
        measure: Measure,
        [environment, variant]: [usize; 2],
        tests: &[&Condition],
    ) -> Vec<f64> {
        let own = &self.study.environments[environment];
        let of_seed = |status: &Status| {
            let scores = tests.iter().map(|test| Some(measure.of(own, status.found(test)?)));
            Some(mean(&scores.collect::<Option<Vec<_>>>()?))
        };
        self.cell(environment, variant).filter_map(|(_, status)| of_seed(status)).collect()
    }

    fn columns(tests: &[Condition]) -> Vec<Column<'_>> {
        let tests = tests.iter();
        let hues: Vec<_> = tests.clone().filter(|test| test.hue().is_some()).collect();
        let over_hues = (hues.len() > 1).then(|| Column { name: "mean over hues".into(), tests: hues });
        tests.map(|test| Column { name: test.to_string(), tests: vec![test] }).chain(over_hues).collect()
    }

    /// `figure` is `None` if a seed is lacking for it. It stands for the cells of `variant` in `environments`.
    fn entry(&self, figure: Option<String>, environments: &[usize], variant: usize, column: &Column) -> Entry {
        let runs: Vec<_> = environments.iter().flat_map(|&environment| self.cell(environment, variant)).collect();
        let lacking = runs.iter().filter(|(_, status)| !status.has_all(column.tests.iter().copied()));
        let finished = runs.len() - lacking.clone().count();
        let failed = lacking.filter(|(_, status)| status.failure.is_some()).count();
        let short = runs.iter().find(|(run, _)| run.is_short).map(|(run, _)| run.config.total_steps());
        let mut remarks = Vec::new();
        remarks
            .extend((figure.is_some() && finished < runs.len()).then(|| format!("{finished} of {} runs", runs.len())));
        remarks.extend((failed > 0).then(|| format!("{failed} failed")));
        remarks.extend(figure.as_ref().zip(short).map(|(figure, steps)| format!("{figure} after {steps} steps")));
        Entry { figure: figure.filter(|_| short.is_none()).unwrap_or("not run".into()), remarks }
    }

    /// The mean over `environments`, if all have a figure.
    fn published(&self, environments: &[usize], variant: usize, column: &Column) -> Option<f64> {
        let (&[test], study) = (&column.tests[..], self.study) else { return None };
        let figures = environments.iter().map(|&at| study.variants[variant].published(test, &study.environments[at]));
        figures.collect::<Option<Vec<_>>>().map(|figures| mean(&figures))
    }

    /// The mean over `environments` of the mean over seeds, with its standard error.
    fn mean_entry(&self, measure: Measure, environments: &[usize], variant: usize, column: &Column) -> Entry {
        let values: Vec<_> =
            environments.iter().map(|&at| self.values(measure, [at, variant], &column.tests)).collect();
        let variance: Option<f64> = values.iter().map(|seeds| Some(standard_error(seeds)?.powi(2))).sum();
        let error = variance.map(|sum| format!(" ± {}", measure.show(sum.sqrt() / values.len() as f64)));
        let figure = measure.show(mean(&values.iter().map(|seeds| mean(seeds)).collect::<Vec<_>>()))
            + &error.unwrap_or_default();
        let mut entry =
            self.entry(values.iter().all(|seeds| !seeds.is_empty()).then_some(figure), environments, variant, column);
        let published =
            self.published(environments, variant, column).filter(|_| measure == self.measure(environments[0]));
        let is_generated = super::uses_generated_backgrounds(self.run(environments[0], variant), column.tests[0]);
        let suffix = if is_generated { " on the benchmark's videos" } else { "" };
        entry.remarks.extend(published.map(|figure| format!("published {}{suffix}", measure.show(figure))));
        entry
    }

    fn interquartile_entry(&self, environments: &[usize], variant: usize, column: &Column) -> Entry {
        let measure = self.measure(0);
        let values: Vec<_> =
            environments.iter().map(|&at| self.values(measure, [at, variant], &column.tests)).collect();
        let figure = values.iter().all(|seeds| !seeds.is_empty()).then(|| {
            let range = interval(&values).map(|ends| format!(" [{}]", ends.map(|end| measure.show(end)).join(", ")));
            measure.show(interquartile_mean(values.concat())) + &range.unwrap_or_default()
        });
        self.entry(figure, environments, variant, column)
    }

    pub(super) fn table<C>(
        &self,
        title: String,
        columns: &[C],
        name: fn(&C) -> &str,
        entry: impl Fn(usize, &C) -> Entry,
    ) -> Table {
        let row = |variant: usize| columns.iter().map(|column| entry(variant, column)).collect();
        let rows =
            self.study.variants.iter().enumerate().map(|(at, variant)| (variant.name.clone(), row(at))).collect();
        Table { title, columns: columns.iter().map(|column| name(column).into()).collect(), rows }
    }

    /// A table for each test where that makes fewer and `is_alike` allows it, and otherwise one for each environment.
    fn mean_tables(&self, is_alike: bool, measure: impl Fn(usize) -> Measure) -> Vec<Table> {
        let (columns, environments) = (Self::columns(&self.study.tests), self.study.environments.iter().enumerate());
        let has_own_tests = self.study.environments.iter().any(|each| each.tests != self.study.tests);
        if !is_alike || has_own_tests || columns.len() >= environments.len() {
            let table = |(at, environment): (usize, &Environment)| {
                let columns = Self::columns(&environment.tests);
                let entry = |variant, column: &Column| self.mean_entry(measure(at), &[at], variant, column);
                self.table(format!("{}: {}", environment.name, measure(at).name()), &columns, |c| &c.name, entry)
            };
            return environments.map(table).collect();
        }
        let mut groups: Vec<_> = environments.map(|(at, environment)| (environment.name.clone(), vec![at])).collect();
        groups.push(("average".into(), (0..groups.len()).collect()));
        let table = |column: &Column| {
            let entry =
                |variant, (_, group): &(String, Vec<usize>)| self.mean_entry(measure(0), group, variant, column);
            self.table(format!("{}: {}", column.name, measure(0).name()), &groups, |(name, _)| name, entry)
        };
        columns.iter().map(table).collect()
    }
}

pub fn all(results: &Results) -> Tables {
    let environments: Vec<_> = (0..results.study.environments.len()).collect();
    let all_are = |measure| environments.iter().all(|&at| results.measure(at) == measure);
    let is_alike = all_are(results.measure(0));
    let aggregate = is_alike.then(|| {
        let entry = |variant, column: &Column| results.interquartile_entry(&environments, variant, column);
        results.table(
            format!("All environments: {}", results.measure(0).name()),
            &Results::columns(&results.study.tests),
            |c| &c.name,
            entry,
        )
    });
    let returns = if all_are(Measure::Return) { Vec::new() } else { results.mean_tables(true, |_| Measure::Return) };
    let retention = results.build_retention_tables();
    Tables { scores: results.mean_tables(is_alike, |at| results.measure(at)), aggregate, returns, retention }
}

/// As Markdown, lined up.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let show = |Entry { figure, remarks }: &Entry| match remarks.is_empty() {
            true => figure.clone(),
            false => format!("{figure} ({})", remarks.join("; ")),
        };
        let mut lines =
            vec![[&["variant".into()], &self.columns[..]].concat(), vec!["---".into(); self.columns.len() + 1]];
        lines.extend(
            self.rows.iter().map(|(name, row)| [name.clone()].into_iter().chain(row.iter().map(show)).collect()),
        );
        let width = |at: usize| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or_default();
        let widths: Vec<_> = (0..=self.columns.len()).map(width).collect();
        writeln!(f, "{}\n", self.title)?;
        lines.iter().try_for_each(|line| {
            line.iter().zip(&widths).try_for_each(|(text, width)| write!(f, "| {text:width$} "))?;
            writeln!(f, "|")
        })
    }
}
