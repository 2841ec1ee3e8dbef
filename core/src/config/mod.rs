//! The typed config of a run: reading it, checking it and writing it back.

mod condition;
mod defaults;
mod derived;
mod file_keys;
mod presets;
mod rules;
mod sections;
mod setting;
#[cfg(test)]
mod tests;

use std::{fmt::Write, fs::File, io::Read};

pub use condition::Condition;
pub use presets::{PRESETS, Preset, STUDIES};
pub use sections::*;
pub use setting::Setting;
use toml::{Table, Value};

use crate::suggest::did_you_mean;
use defaults::Release;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The one table whose keys are the user's own, in their own letter case.
const KWARGS: &str = "env.kwargs";

/// Everything that is wrong with a config or a call, one problem a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct ConfigError(pub Vec<String>);

impl ConfigError {
    pub fn new(problem: impl Into<String>) -> Self {
        Self(vec![problem.into()])
    }

    /// Says where each problem is.
    pub fn within(self, place: &str) -> Self {
        Self(self.0.into_iter().map(|problem| format!("{place}: {problem}")).collect())
    }
}

/// Dotted keys and their values, in the order that they apply.
type Entries = Vec<(String, Value)>;

impl Config {
    /// Resolves a preset's name or a TOML file, then `KEY=VALUE` overrides.
    ///
    /// Keys that a file leaves out come from the preset that suits its `env.name` and `algo.name`.
    pub fn load(run: &str, overrides: &[String]) -> Result<Self, ConfigError> {
        Self::load_for_release(run, overrides, Release::Current)
    }

    /// The same with the defaults of release 0.1.0, which the runs that it started keep.
    pub fn load_superseded(run: &str, overrides: &[String]) -> Result<Self, ConfigError> {
        Self::load_for_release(run, overrides, Release::Superseded)
    }

    fn load_for_release(run: &str, overrides: &[String], release: Release) -> Result<Self, ConfigError> {
        let preset = Preset::named(run);
        let entries = if preset.is_some() { Vec::new() } else { parse(&read_file(run, &PRESETS)?, run)? };
        let defaults_and_file = defaults::prepend_defaults(preset, entries.clone(), overrides, release)?;
        let config = Self::default().apply(defaults_and_file, overrides)?;
        if release == Release::Current && preset.is_none() {
            file_keys::reject_inapplicable(&entries, &config).map_err(|error| error.within(run))?;
        }
        Ok(config)
    }

    /// The preset that suits the overrides' `env.name` and `algo.name`, and then those.
    pub fn from_overrides(overrides: &[String]) -> Result<Self, ConfigError> {
        Self::default().apply(defaults::prepend_defaults(None, Vec::new(), overrides, Release::Current)?, overrides)
    }

    /// The reverse of [`Config::changes`].
    pub fn from_changes(changes: &str) -> Result<Self, ConfigError> {
        Self::default().apply(parse(changes, "the config")?, &[])
    }

    /// As TOML, the keys that are not at their default. New keys in a later release leave it as it is.
    pub fn changes(&self) -> String {
        self.differences(&Self::default()).iter().map(|(key, value, _)| format!("{key}={value}\n")).collect()
    }

    /// Reads what [`Config::to_toml`] wrote of a run that has started, whose environment's spec is therefore known.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        let config = Self::from_changes(text)?;
        config.env.known_spec().ok_or_else(|| ConfigError::new("env.frame and env.actions must not be \"auto\""))?;
        Ok(config)
    }

    pub fn with_overrides(&self, overrides: &[String]) -> Result<Self, ConfigError> {
        self.clone().apply(Vec::new(), overrides)
    }

    /// Checks the config again, once a hosted environment has filled in its frame and actions.
    pub fn checked(&self) -> Result<Self, ConfigError> {
        Self::default().apply(self.entries(), &[])
    }

    fn apply(mut self, mut entries: Entries, overrides: &[String]) -> Result<Self, ConfigError> {
        let (mut problems, given) = (Vec::new(), entries.len());
        entries.extend(parse_overrides(overrides, &mut problems));
        merge_kwargs(&self.env.kwargs, &mut entries);
        let mut known = Vec::new();
        self.visit(&mut |section, name, _, field| {
            let key = dotted(section, name);
            if let Some((_, value)) = entries.iter().rfind(|(name, _)| *name == key)
                && let Err(reason) = field.set(value)
            {
                problems.push(format!("{key} = {value} {reason}"));
            }
            known.push(key);
        });
        // A rejected value leaves a default behind, which must not be blamed for a conflict.
        if problems.is_empty() {
            problems = self.conflicts();
            // A stored config holds every key, but an override that does nothing is a mistake.
            for (key, _) in &entries[given..] {
                problems.extend(self.ignorer(key).map(|ignorer| format!("{key} does not apply to {ignorer}")));
            }
            // A sweep over the channels may keep its other keys for its plain CNN.
            let mut of_layer = entries[given..]
                .iter()
                .map(|(key, _)| key)
                .filter(|key| key.starts_with("cil.") && known.contains(key));
            if !self.cil.channels.has_bases() && of_layer.clone().all(|key| key != "cil.channels") {
                let channels = self.cil.channels.write();
                problems.extend(of_layer.next().map(|key| {
                    format!("{key} is a key of the paper's layer, but cil.channels = {channels}: also set cil.channels")
                }));
            }
        }
        for (key, _) in entries.iter().filter(|(key, _)| !known.contains(key)) {
            problems.push(format!("unknown key `{key}`{}", did_you_mean(key, known.iter().map(String::as_str))));
        }
        if problems.is_empty() { Ok(self) } else { Err(ConfigError(problems)) }
    }

    /// Every key, each under its description.
    pub fn to_toml(&self) -> String {
        self.format_toml(|_| true)
    }

    /// A run file to edit. The keys that do not apply are comments, so that no edit can activate them unnoticed.
    pub fn to_template(&self) -> String {
        self.format_toml(|key| self.ignorer(key).is_none())
    }

    fn format_toml(&self, is_active: impl Fn(&str) -> bool) -> String {
        let (mut text, mut current) = (String::new(), "");
        self.clone().visit(&mut |section, name, description, field| {
            if std::mem::replace(&mut current, section) != section {
                let _ = writeln!(text, "\n[{section}]");
            }
            let prefix = if is_active(&dotted(section, name)) { "" } else { "# " };
            let _ = writeln!(text, "# {description}\n{prefix}{name} = {}", field.get());
        });
        text
    }

    /// The keys whose values differ, as (key, value here, value in `other`).
    pub fn differences(&self, other: &Self) -> Vec<(String, Value, Value)> {
        let pairs = self.entries().into_iter().zip(other.entries());
        // As text, NaN equals itself.
        let differing = pairs.filter(|((_, left), (_, right))| left != right && left.to_string() != right.to_string());
        differing.map(|((key, left), (_, right))| (key, left, right)).collect()
    }

    /// Those of them that `matter`, in words, with this config "there" and `ours` "here".
    pub fn differences_in_words(&self, ours: &Self, matter: impl Fn(&str) -> bool) -> Vec<String> {
        let differences = self.differences(ours).into_iter().filter(|(key, ..)| matter(key));
        differences.map(|(key, theirs, ours)| format!("{key} is {theirs} there and {ours} here")).collect()
    }

    fn entries(&self) -> Entries {
        let mut entries = Vec::new();
        self.clone().visit(&mut |section, name, _, field| entries.push((dotted(section, name), field.get())));
        entries
    }
}

fn dotted(section: &str, name: &str) -> String {
    if section.is_empty() { name.into() } else { format!("{section}.{name}") }
}

/// A file that users name in place of one of `presets`.
pub fn read_file(path: &str, presets: &[Preset]) -> Result<String, ConfigError> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
    match read {
        Ok(bytes) if bytes as u64 > MAX_FILE_BYTES => Err(ConfigError::new(format!("{path} is larger than 1 MiB"))),
        Ok(_) => Ok(text),
        Err(error) => {
            let hint = did_you_mean(path, presets.iter().map(|preset| preset.name));
            Err(ConfigError::new(format!("`{path}` is neither a preset nor a readable file ({error}){hint}")))
        }
    }
}

fn parse(text: &str, source: &str) -> Result<Entries, ConfigError> {
    let table: Table = text.parse().map_err(|error| ConfigError::new(format!("{source}: {error}").trim_end()))?;
    let mut entries = Vec::new();
    flatten("", Value::Table(table), &mut entries);
    let mut keys: Vec<_> = entries.iter().map(|(key, _)| key).collect();
    keys.sort();
    match keys.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(ConfigError::new(format!("{source} sets `{}` twice", pair[0]))),
        None => Ok(entries),
    }
}

fn flatten(key: &str, value: Value, entries: &mut Entries) {
    let lower = key.to_ascii_lowercase();
    match value {
        value if lower.starts_with(&format!("{KWARGS}.")) => {
            entries.push((format!("{KWARGS}{}", &key[KWARGS.len()..]), value))
        }
        Value::Table(table) => table.into_iter().for_each(|(name, inner)| flatten(&dotted(key, &name), inner, entries)),
        value => entries.push((lower, value)),
    }
}

/// Turns the entries for keyword arguments into entries for their table, the last of which holds them all.
fn merge_kwargs(earlier: &Table, entries: &mut Entries) {
    let (mut merged, mut last) = (earlier.clone(), None);
    for (key, value) in entries {
        if let Some(name) = key.strip_prefix(KWARGS).and_then(|rest| rest.strip_prefix('.')) {
            merge_entry(&mut merged, name, std::mem::replace(value, Table::new().into()));
            (*key, last) = (KWARGS.into(), Some(value));
        }
    }
    if let Some(value) = last {
        *value = merged.into();
    }
}

/// Tables are merged at every depth, and any other value replaces the earlier one.
fn merge_entry(table: &mut Table, name: &str, value: Value) {
    match (table.get_mut(name), value) {
        (Some(Value::Table(earlier)), Value::Table(later)) => {
            for (name, value) in later {
                merge_entry(earlier, &name, value);
            }
        }
        (_, value) => _ = table.insert(name.into(), value),
    }
}

fn parse_overrides(overrides: &[String], problems: &mut Vec<String>) -> Entries {
    let mut entries = Vec::new();
    for text in overrides {
        match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            Some((key, value)) => {
                let value = value.parse().unwrap_or_else(|_| Value::from(value));
                // A dotted key means nested tables, as in a file.
                match format!("{key} = {value}").parse::<Table>() {
                    Ok(table) => flatten("", table.into(), &mut entries),
                    Err(_) => flatten(key, value, &mut entries),
                }
            }
            None => problems.push(format!("--set {text}: write it as KEY=VALUE")),
        }
    }
    entries
}
