//! Rejects the keys of a run file that have no effect on its run.

use super::{
    Config, ConfigError, Entries, PRESETS,
    defaults::{Release, prepend_defaults},
    parse,
    presets::SUPERSEDED,
};

/// A file with more keys than this is a resolved config, as `cil presets` and a run directory hold one.
const MAX_HANDWRITTEN_KEYS: usize = 40;

impl Config {
    fn find_inapplicable_reason(&self, key: &str) -> Option<String> {
        let is_layer_key = key.starts_with("cil.") && key != "cil.channels";
        let lacks_layer = is_layer_key && !self.cil.channels.has_bases();
        self.ignorer(key)
            .or_else(|| lacks_layer.then(|| "a run without the paper's layer: also set cil.channels".into()))
    }
}

/// `config` results from the `file` and the overrides. A key that only an override makes inapplicable is accepted.
pub fn reject_inapplicable(file: &Entries, config: &Config) -> Result<(), ConfigError> {
    let own = prepend_defaults(None, file.clone(), &[], Release::Current);
    let own = own.and_then(|entries| Config::default().apply(entries, &[])).unwrap_or_else(|_| config.clone());
    // A resolved config lists every key, so there a default or a preset's value is not a mistake.
    let mut shipped = Entries::new();
    if file.len() > MAX_HANDWRITTEN_KEYS {
        for preset in PRESETS.iter().chain(&SUPERSEDED) {
            shipped.extend(Config::default().apply(parse(preset.toml, preset.name)?, &[])?.entries());
        }
    }
    // As on the command line, a sweep may keep the layer's keys beside an explicit choice of another layer.
    let sets_channels = file.iter().any(|(key, _)| key == "cil.channels");
    let values = own.entries();
    let mut problems = Vec::new();
    for (key, _) in file.iter().filter(|(key, _)| !(sets_channels && key.starts_with("cil."))) {
        let is_shipped = values.iter().any(|entry| entry.0 == *key && shipped.contains(entry));
        let key = if key.starts_with("env.kwargs.") { "env.kwargs" } else { key };
        let reason = own.find_inapplicable_reason(key).and(config.find_inapplicable_reason(key));
        problems.extend(reason.filter(|_| !is_shipped).map(|reason| format!("{key} does not apply to {reason}")));
    }
    problems.dedup();
    if problems.is_empty() { Ok(()) } else { Err(ConfigError(problems)) }
}
