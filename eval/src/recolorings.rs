//! The color test: one policy under every channel order, a range of hues and changes of lighting.

use std::fmt;

use anyhow::Result;
use cil_core::{Evaluation, Gain, Retention, config::Condition};
use cil_nets::Snapshot;
use serde::Serialize;

use crate::{EnvPool, EvalOptions};

#[derive(Serialize)]
struct Row {
    condition: String,
    channel_order: String,
    hue: f64,
    #[serde(flatten)]
    evaluation: Evaluation,
    #[serde(flatten)]
    retention: RetentionFields,
}

/// The keys of [`Retention`] in JSON, which are null where it is undefined.
#[derive(Serialize)]
struct RetentionFields {
    retention: Option<f64>,
    retention_stderr: Option<f64>,
}

#[derive(Serialize)]
pub struct Recolorings {
    random: Evaluation,
    /// The first row is the unchanged environment.
    channel_orders: Vec<Row>,
    hues: Vec<Row>,
    lighting: Vec<Row>,
    #[serde(flatten)]
    mean: RetentionFields,
    worst_retention: Option<f64>,
    unchanged: Evaluation,
    #[serde(skip)]
    retention: Option<Retention>,
}

impl From<Option<Retention>> for RetentionFields {
    fn from(retention: Option<Retention>) -> Self {
        Self { retention: retention.map(|each| each.mean), retention_stderr: retention.map(|each| each.stderr) }
    }
}

/// Runs `options.episodes` episodes unchanged, under each recoloring, and with a random policy.
pub fn evaluate_recolorings(snapshot: &Snapshot, options: EvalOptions) -> Result<Recolorings> {
    let mut pool = EnvPool::default();
    let unchanged = pool.evaluate(snapshot, options)?;
    let random = pool.evaluate_random(&snapshot.config, options)?;
    let gain = Gain::new(random, unchanged);
    let create_row = |condition: &Condition, snapshot: &Snapshot, evaluation, retention: Option<Retention>| Row {
        condition: condition.to_string(),
        channel_order: snapshot.config.env.channel_order.to_string(),
        hue: snapshot.config.env.hue,
        evaluation,
        retention: retention.into(),
    };
    let identity = gain.map(|_| Retention { mean: 1.0, stderr: 0.0, worst: 1.0 });
    let mut channel_orders = vec![create_row(&Condition::default(), snapshot, unchanged, identity)];
    let (mut hues, mut lighting, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    for condition in Condition::list_recolorings() {
        let recolored = snapshot.under(&condition)?;
        let evaluation = pool.evaluate(&recolored, options)?;
        let rows = match (condition.has_key("channel_order"), condition.has_key("hue")) {
            (true, _) => &mut channel_orders,
            (_, true) => &mut hues,
            _ => &mut lighting,
        };
        rows.push(create_row(
            &condition,
            &recolored,
            evaluation,
            gain.map(|gain| gain.compute_retention(&[evaluation])),
        ));
        changed.push(evaluation);
    }
    let retention = gain.map(|gain| gain.compute_retention(&changed));
    let worst_retention = retention.map(|retention| retention.worst);
    Ok(Recolorings {
        random,
        channel_orders,
        hues,
        lighting,
        mean: retention.into(),
        worst_retention,
        unchanged,
        retention,
    })
}

/// The last line of a run and of the color test.
pub fn describe_retention(retention: Option<Retention>) -> String {
    match retention {
        Some(retention) => format!("retention under recolorings: {retention}\n"),
        None => "retention under recolorings: undefined, because the return is not significantly above a random \
                 policy's\n"
            .into(),
    }
}

impl fmt::Display for Recolorings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut write_row = |[label, success, mean_return, retention]: [&str; 4]| {
            writeln!(f, "{label:<32}{success:>8}{mean_return:>20}{retention:>16}")
        };
        write_row(["recoloring", "success", "return", "retention"])?;
        let rows = [&self.channel_orders, &self.hues, &self.lighting].into_iter().flatten();
        let random_retention = RetentionFields::from(None);
        let rows = rows.map(|row| (&*row.condition, &row.evaluation, &row.retention));
        for (label, evaluation, fields) in rows.chain([("random policy", &self.random, &random_retention)]) {
            let success = evaluation.success_rate.map_or("-".into(), |rate| format!("{rate:.3}"));
            let mean_return = format!("{:.3} ± {:.3}", evaluation.mean_return, evaluation.stderr);
            let retention = fields.retention.zip(fields.retention_stderr);
            let retention = retention.map_or("-".into(), |(mean, stderr)| format!("{mean:.3} ± {stderr:.3}"));
            write_row([label, &success, &mean_return, &retention])?;
        }
        f.write_str(&describe_retention(self.retention))
    }
}
