//! The report's charts: for each environment, the learning curves and the score against the hue.

use std::collections::BTreeMap;

use maud::Markup;

use super::{
    Results,
    chart::{Chart, Point},
};
use crate::statistics::{mean, standard_error};

pub struct Plot {
    pub file: String,
    pub svg: Markup,
}

fn point(x: f64, seeds: &[f64]) -> Point {
    Point { x, y: mean(seeds), error: standard_error(seeds).unwrap_or_default() }
}

pub fn all(results: &Results) -> Vec<Plot> {
    let study = results.study;
    let mut plots = Vec::new();
    for (at, environment) in study.environments.iter().enumerate() {
        let measure = results.measure(at);
        let curve = |variant| {
            let mut by_step = BTreeMap::<u64, Vec<f64>>::new();
            let trained = results.cell(at, variant).filter_map(|(_, status)| status.trained.as_ref());
            for (&step, &value) in trained.flat_map(|trained| &trained.curve) {
                by_step.entry(step).or_default().push(value);
            }
            by_step.iter().map(|(&step, seeds)| point(step as f64, seeds)).collect()
        };
        let by_hue = |variant| {
            let unchanged = (results.run(at, variant).config.env.hue, &study.tests[0]);
            let turned =
                environment.tests.iter().chain(&study.recolorings).filter_map(|test| Some((test.hue()?, test)));
            let mut hues: Vec<_> = [unchanged].into_iter().chain(turned).collect();
            hues.sort_by(|a, b| a.0.total_cmp(&b.0));
            hues.dedup_by_key(|(hue, _)| *hue);
            let seeds = hues.iter().map(|&(hue, test)| (hue, results.values(measure, [at, variant], &[test])));
            seeds
                .filter(|(_, seeds)| hues.len() > 1 && !seeds.is_empty())
                .map(|(hue, seeds)| point(hue, &seeds))
                .collect()
        };
        let mut add = |kind: &str, x_label, y_label, points: &dyn Fn(usize) -> Vec<Point>| {
            let lines: Vec<_> =
                study.variants.iter().enumerate().map(|(index, each)| (&*each.name, points(index))).collect();
            if lines.iter().any(|(_, points)| !points.is_empty()) {
                let short = (0..lines.len()).any(|variant| results.run(at, variant).is_short);
                let title = format!("{}{}", environment.name, if short { " (runs cut short)" } else { "" });
                plots.push(Plot {
                    file: format!("{kind}-{}.svg", at + 1),
                    svg: Chart { title, x_label, y_label, lines }.svg(),
                });
            }
        };
        add("learning", "steps", "training return", &curve);
        add("hues", "hue in radians", measure.name(), &by_hue);
    }
    plots
}
