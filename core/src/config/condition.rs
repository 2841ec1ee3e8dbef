//! A change of the environment that a trained policy is tested under.

use std::fmt;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::{Config, ConfigError, setting::Setting};
use crate::{ChannelOrder, EnvName};

/// The range of the paper's Figure 7b, in radians.
const HUES: [f64; 6] = [0.3, 0.6, 0.9, 1.2, 1.5, 1.8];
const LIGHTING_LEVELS: [(&str, [f64; 2]); 4] =
    [("brightness", [0.6, 1.4]), ("contrast", [0.6, 1.4]), ("gamma", [0.67, 1.5]), ("saturation", [0.5, 1.5])];
/// Warm and cool light.
const WHITE_BALANCES: [[f64; 3]; 2] = [[1.0, 0.85, 0.65], [0.65, 0.85, 1.0]];

/// Keys of `[env]`, and their values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Table")]
pub struct Condition(Table);

impl From<Table> for Condition {
    fn from(table: Table) -> Self {
        Self(table.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value)).collect())
    }
}

impl Condition {
    pub fn of(key: &str, value: impl Into<Value>) -> Self {
        Self(Table::from_iter([(key.into(), value.into())]))
    }

    /// The changes that retention is averaged over: five channel orders, six hues and ten lighting changes.
    pub fn list_recolorings() -> Vec<Self> {
        let orders = ChannelOrder::ALL[1..].iter().map(|order| Self::of("channel_order", order.write()));
        let hues = HUES.map(|hue| Self::of("hue", hue));
        let lighting = LIGHTING_LEVELS.into_iter().flat_map(|(key, levels)| levels.map(|level| Self::of(key, level)));
        let white_balances = WHITE_BALANCES.map(|gains| Self::of("white_balance", gains.write()));
        orders.chain(hues).chain(lighting).chain(white_balances).collect()
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// A name as it is displayed, from one in any letter case of its keys and any spelling of its numbers.
    pub fn tidy_name(name: &str) -> String {
        let word = |word: &str| match word.split_once('=') {
            Some((key, value)) => {
                let value = value.parse::<f64>().map_or_else(|_| value.into(), |number| number.to_string());
                format!("{}={value}", key.to_ascii_lowercase())
            }
            None => word.into(),
        };
        name.split(' ').map(word).collect::<Vec<_>>().join(" ")
    }

    /// `None` unless it changes the hue alone.
    pub fn hue(&self) -> Option<f64> {
        f64::read(self.0.get("hue").filter(|_| self.0.len() == 1)?).ok()
    }
}

/// "hue=0.9 levels=0", or "unchanged".
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let word = |(key, value)| format!("{key}={}", String::read(value).unwrap_or_default());
        let words: Vec<_> = self.0.iter().map(word).collect();
        f.write_str(&if words.is_empty() { "unchanged".into() } else { Self::tidy_name(&words.join(" ")) })
    }
}

impl Setting for Condition {
    fn read(value: &Value) -> Result<Self, String> {
        value.as_table().cloned().map(Self::from).ok_or_else(|| "must be a table, as in { hue = 0.9 }".into())
    }

    fn write(&self) -> Value {
        self.0.clone().into()
    }
}

impl Config {
    /// What the learner evaluates its snapshots under, beside the run's own environment.
    pub fn held_out(&self) -> Vec<Condition> {
        self.learner.held_out.clone().unwrap_or_else(|| {
            let has_more_levels = matches!(self.env.name, EnvName::Procgen(_)) && self.env.levels > 0;
            let levels = has_more_levels.then(|| Condition::of("levels", 0));
            levels.into_iter().chain((!self.env.name.is_hosted()).then(|| Condition::of("hue", 0.9))).collect()
        })
    }

    /// For playing this config's policy under `condition`.
    pub fn under(&self, condition: &Condition) -> Result<Self, ConfigError> {
        let mut alone = self.clone();
        alone.learner.held_out = None;
        let changed = alone.with_overrides(&[format!("env={}", condition.write())]);
        let checked = changed.and_then(|changed| alone.check_playable(&changed).map(|()| changed));
        checked.map_err(|error| error.within(&format!("under `{condition}`")))
    }

    /// Whether this config's policy can play in `changed`.
    pub fn check_playable(&self, changed: &Self) -> Result<(), ConfigError> {
        let mut keys = self.differences(changed).into_iter().map(|(key, ..)| key);
        if let Some(key) = keys.find(|key| key == "env.stack" || !key.starts_with("env.") && key != "seed") {
            return Err(ConfigError::new(format!(
                "`{key}` is fixed by the snapshot: only `seed` and the `env.` keys but `env.stack` can change"
            )));
        }
        match [self, changed].map(|config| config.env.known_spec()) {
            [Some(theirs), Some(ours)] if theirs != ours => {
                Err(ConfigError::new(format!("the policy needs {theirs}, and this environment has {ours}")))
            }
            [Some(_), None] => Err(ConfigError::new("that environment also needs its env.frame and env.actions")),
            _ => Ok(()),
        }
    }
}
