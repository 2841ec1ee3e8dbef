//! The values of the keys that the user leaves out: a preset's, and the robust layer's augmentation.

use toml::Value;

use super::{
    AlgoName, Channels, Config, ConfigError, Entries, Preset, Setting, parse, parse_overrides, presets::SUPERSEDED,
};
use crate::{ENV_NAMES, EnvName};

/// Where a color is the cue, recoloring can make a rare action likely. The dual clip bounds that sample's ratio.
const ROBUST_ON_POLICY: &str = "augment = { color = ['recolor'], clean = 0.5 }\nalgo.dual_clip = 3";
const ROBUST_SAC: &str = "augment = { color = ['recolor', 'matrix', 'overlay'], loss = 'svea' }";

/// These are particular to an environment's family, so they come from that family's preset.
const FAMILY_KEYS: [&str; 5] =
    ["env.time_limit", "env.first_time_limit", "env.time_limit_doubling", "env.repeat", "env.frame"];

/// Selects the version of the presets.
#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    Current,
    Superseded,
}

/// Prepends the defaults to a run file's `entries`. Without a `preset`, `env.name` and `algo.name` select one.
pub fn prepend_defaults(
    preset: Option<&'static Preset>,
    entries: Entries,
    overrides: &[String],
    release: Release,
) -> Result<Entries, ConfigError> {
    let overrides = parse_overrides(overrides, &mut Vec::new());
    let explicit = [&entries[..], &overrides].concat();
    let env_name = read_last::<EnvName>(&explicit, "env.name");
    if preset.is_none() && find_last(&explicit, "env.name").is_none() {
        let mut problems = Config::default().apply(entries, &[]).err().map_or(Vec::new(), |error| error.0);
        problems.push(format!("env.name is missing: set it to {ENV_NAMES}"));
        return Err(ConfigError(problems));
    }
    // An invalid name is reported later, with the other problems.
    let suitable = env_name.as_ref().map(|env| Preset::suiting(env, read_last(&explicit, "algo.name")));
    let Some(mut preset) = preset.or(suitable) else { return Ok(entries) };
    if release == Release::Superseded {
        preset = Preset::among(&SUPERSEDED, preset.name).unwrap_or(preset);
    }
    let mut defaults = parse(preset.toml, preset.name)?;
    if let Some(env) = &env_name {
        let suitable = Preset::suiting(env, None);
        let preset_env = read_last::<EnvName>(&defaults, "env.name").expect("a preset names its environment");
        if release == Release::Current && !env.has_family_of(&preset_env) {
            defaults.retain(|(key, _)| !FAMILY_KEYS.contains(&key.as_str()));
            let family_defaults = parse(suitable.toml, suitable.name)?.into_iter();
            defaults.extend(family_defaults.filter(|(key, _)| FAMILY_KEYS.contains(&key.as_str())));
        }
        // A preset for Gymnasium leaves the time limit to the environment, but the built-in ones need it from the config.
        if env.is_built_in() {
            defaults.retain(|(key, value)| key != "env.time_limit" || value.as_integer() != Some(0));
        }
    }
    let augmentation = select_augmentation(&[&defaults[..], &explicit].concat());
    Ok([parse(augmentation, "the default augmentation")?, defaults, entries].concat())
}

/// The robust layer is trained with color augmentation, unless the config sets `augment.color` itself.
fn select_augmentation(entries: &Entries) -> &'static str {
    if read_last(entries, "cil.channels") != Some(Channels::Robust) || find_last(entries, "augment.color").is_some() {
        return "";
    }
    if read_last(entries, "algo.name") == Some(AlgoName::Sac) { ROBUST_SAC } else { ROBUST_ON_POLICY }
}

fn find_last<'a>(entries: &'a Entries, key: &str) -> Option<&'a Value> {
    entries.iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
}

fn read_last<T: Setting>(entries: &Entries, key: &str) -> Option<T> {
    T::read(find_last(entries, key)?).ok()
}
