//! `report.html`, which needs no other file and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    Results,
    plots::Plot,
    tables::{Table, Tables},
};

fn table(table: &Table) -> Markup {
    html! {
        h3 { (table.title) }
        div.wide { table {
            tr { th {} @for column in &table.columns { th scope="col" { (column) } } }
            @for (name, entries) in &table.rows {
                tr {
                    th scope="row" { (name) }
                    @for entry in entries { td { (entry.figure) @for remark in &entry.remarks { small { (remark) } } } }
                }
            }
        } }
    }
}

fn has_generated_videos(results: &Results) -> bool {
    let study = results.study;
    let mut firsts = study.runs.iter().take(study.environments.len() * study.variants.len());
    firsts.any(|run| study.list_tests(run).iter().any(|test| super::uses_generated_backgrounds(run, test)))
}

pub fn html(results: &Results, tables: &Tables, plots: &[Plot]) -> Markup {
    let study = results.study;
    let finished = results.all().filter(|(run, status)| status.trained.is_some() && !run.is_short).count();
    let failures: Vec<_> = results.all().filter_map(|(run, status)| Some((run, status.failure.as_ref()?))).collect();
    html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (study.title) }
            link rel="icon" href="data:,";
            style { (PreEscaped(include_str!("page.css"))) }
            h1 { (study.title) }
            p {
                (finished) " of " (study.runs.len()) " runs are trained at full length. Each final policy plays "
                (study.episodes) " episodes of each test"
                @for each in study.environments.iter().filter(|each| each.episodes != study.episodes) {
                    ", " (each.episodes) " on " (each.name)
                }
                "."
                @if !study.source.is_empty() { " Published figures: " (study.source) "." }
            }
            @if !study.overrides.is_empty() { p { "Changed on the command line: " code { (study.overrides.join(" ")) } } }
            @if has_generated_videos(results) {
                p { "The backgrounds are generated and not the benchmark's videos, so its figures are only roughly comparable." }
            }
            @if !failures.is_empty() {
                h2 { "Failures" }
                ul #failures { @for (run, cause) in failures {
                    li { (study.name_of(run)) ": " (cause) " " code { (study.folder_of(run).display()) } }
                } }
            }
            @if !tables.retention.is_empty() {
                h2 { "Retention" }
                p { "Means over seeds, with their ranges. Retention is the fraction of the gain that remains under a recoloring." }
                @for each in &tables.retention { (table(each)) }
            }
            h2 { "Scores" }
            p { "Means over seeds, with their standard errors." }
            @for each in &tables.scores { (table(each)) }
            @if let Some(aggregate) = &tables.aggregate {
                h2 { "Interquartile means" }
                p { "Over all runs of a variant, with 95% intervals from resampling the seeds of each environment." }
                (table(aggregate))
            }
            @if !plots.is_empty() {
                h2 { "Curves" }
                p { "Means over seeds, in bands of one standard error." }
                div.plots { @for plot in plots { (plot.svg) } }
            }
            @if !tables.returns.is_empty() {
                h2 { "Returns" }
                @for each in &tables.returns { (table(each)) }
            }
        }
    }
}
