//! The runs and studies that ship in the binary.

use super::AlgoName;
use crate::EnvName;

pub struct Preset {
    pub name: &'static str,
    pub toml: &'static str,
}

macro_rules! preset {
        ($name:literal $(in $folder:literal)?) => {
        Preset { name: $name, toml: include_str!(concat!("../../../presets/", $($folder, "/",)? $name, ".toml")) }
    };
}

pub static PRESETS: [Preset; 12] = [
    preset!("lava-river"),
    preset!("lava-harvest"),
    preset!("lava-impala"),
    preset!("reach-sac"),
    preset!("procgen-ppo"),
    preset!("procgen-drac"),
    preset!("procgen-drac-cil"),
    preset!("dmc-small"),
    preset!("dmc-sac"),
    preset!("dmc-sac-cil"),
    preset!("gym-ppo"),
    preset!("gym-sac"),
];

/// The versions that release 0.1.0 shipped, of the presets that have changed since.
pub(super) static SUPERSEDED: [Preset; 5] = [
    preset!("dmc-small" in "superseded"),
    preset!("dmc-sac" in "superseded"),
    preset!("dmc-sac-cil" in "superseded"),
    preset!("gym-ppo" in "superseded"),
    preset!("gym-sac" in "superseded"),
];

pub static STUDIES: [Preset; 7] = [
    preset!("smoke" in "studies"),
    preset!("robustness" in "studies"),
    preset!("paper-lava" in "studies"),
    preset!("paper-procgen" in "studies"),
    preset!("paper-ablation" in "studies"),
    preset!("paper-dmc" in "studies"),
    preset!("minigrid-art" in "studies"),
];

impl Preset {
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::among(&PRESETS, name)
    }

    pub fn among(presets: &'static [Self], name: &str) -> Option<&'static Self> {
        presets.iter().find(|preset| preset.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn suiting(env: &EnvName, algo: Option<AlgoName>) -> &'static Self {
        let name = match (env, algo) {
            (env, Some(AlgoName::Impala)) if env.is_lava() => "lava-impala",
            (EnvName::LavaRiver, _) => "lava-river",
            (EnvName::LavaHarvest, _) => "lava-harvest",
            (EnvName::Procgen(_), _) => "procgen-ppo",
            (EnvName::Gym(_), Some(AlgoName::Sac)) => "gym-sac",
            (EnvName::Gym(_) | EnvName::ColorCue, _) | (_, Some(AlgoName::Ppo | AlgoName::Impala)) => "gym-ppo",
            (EnvName::Reach, _) => "reach-sac",
            (EnvName::Dmc { .. }, _) => "dmc-sac-cil",
        };
        Self::named(name).expect("a shipped preset")
    }

    /// The comment on the file's first line.
    pub fn description(&self) -> &'static str {
        self.toml.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}
