use anyhow::Result;
use cil_core::{
    config::{Config, ConfigError, PRESETS, Preset, STUDIES},
    suggest::did_you_mean,
};
use cil_deploy::output::print;

/// List the presets of runs and studies, or print one as commented TOML
#[derive(clap::Args)]
pub struct Presets {
    name: Option<String>,
}

impl Presets {
    pub fn run(self) -> Result<()> {
        let all = || PRESETS.iter().chain(&STUDIES);
        let Some(name) = self.name else {
            return all().try_for_each(|preset| print(format_args!("{:<18}{}\n", preset.name, preset.description())));
        };
        if let Some(study) = Preset::among(&STUDIES, &name) {
            return print(study.toml);
        }
        let hint = did_you_mean(&name, all().map(|preset| preset.name));
        let preset =
            Preset::named(&name).ok_or_else(|| ConfigError::new(format!("there is no preset `{name}`{hint}")))?;
        print(format_args!("# {}\n\n{}", preset.description(), Config::load(preset.name, &[])?.to_template()))
    }
}
