use super::*;
use crate::{EnvName, Fold, Neighborhood};

fn set(preset: &str, overrides: &[&str]) -> Result<Config, ConfigError> {
    Config::load(preset, &overrides.iter().map(|text| text.to_string()).collect::<Vec<_>>())
}

fn file(text: &str) -> Result<Config, ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Config::load(file.path().to_str().unwrap(), &[])
}

#[test]
fn a_resolved_config_reads_back_as_itself() {
    for preset in &PRESETS {
        let mut config = set(preset.name, &["env.hue=0.1", "cil.channels=[1,2,0]", "cil.neighborhood=3"]).unwrap();
        if config.env.name.is_hosted() {
            assert!(Config::from_toml(&config.to_toml()).is_err());
            config = config.with_overrides(&["env.frame=[40,50]".into(), "env.actions=[[-2,0.1]]".into()]).unwrap();
        }
        assert_eq!(Config::from_toml(&config.to_toml()).unwrap(), config);
        assert_eq!(file(&config.to_toml()).unwrap(), config);
    }
}

#[test]
fn all_problems_are_reported_together() {
    let problems = set("lava-river", &["env.huee=1", "algo.gamma=2", "env.name=procgen:starpilo", "gamma=1", "seed"]);
    let text = problems.unwrap_err().to_string();
    for part in ["`env.hue`?", "algo.gamma = 2 must be from 0 to 1", "`starpilot`?", "`algo.gamma`?", "KEY=VALUE"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[test]
fn keys_that_conflict_are_named() {
    for (overrides, part) in [
        (&["env.count=65"][..], "multiple of env.groups"),
        (&["env.pixels=20"], "does not apply to procgen:starpilot"),
        (&["algo.minibatches=7"], "must divide a rollout"),
        (&["replay.bytes=1e6"], "cannot hold one group's unroll"),
        (&["env.count=65536", "algo.unroll=65536"], "over the limit"),
    ] {
        let ConfigError(problems) = set("procgen-ppo", overrides).unwrap_err();
        assert!(problems.len() == 1 && problems[0].contains(part), "{problems:?}");
    }
}

#[test]
fn files_work_as_people_save_them() {
    let messy = "\u{feff}Steps = 1e6\r\n[ENV]\r\nName = \"Lava-River\"\r\n[cil]\r\nfold = \"ABS\"\r\npatch = 7.0\r\n";
    let config = file(messy).unwrap();
    assert_eq!(config, set("lava-river", &["steps=1_000_000", "cil.fold=abs"]).unwrap());
    assert_eq!((config.cil.fold, config.cil.neighborhood), (Fold::Abs, Neighborhood::Global));
    assert!(file("").unwrap_err().to_string().contains("env.name is missing"));
    assert!(file("seed = 1\nSeed = 2").unwrap_err().to_string().contains("`seed` twice"));
}

#[test]
fn a_bare_word_is_a_string_and_the_last_override_wins() {
    let quoted = set("procgen-ppo", &["env.name=\"procgen:bigfish\""]).unwrap();
    assert_eq!(set("procgen-ppo", &["env.name=procgen:maze", "env.name=procgen:bigfish"]).unwrap(), quoted);
    assert_eq!(quoted.env.name, EnvName::Procgen("bigfish"));
}

#[test]
fn steps_round_up_to_a_whole_rollout() {
    assert_eq!(set("procgen-ppo", &["steps=16385"]).unwrap().rollouts(), 2);
}

#[test]
fn a_key_of_the_layer_needs_channels_to_be_chosen() {
    assert!(set("procgen-ppo", &["cil.fold=signed"]).unwrap_err().to_string().contains("also set cil.channels"));
    assert!(set("procgen-ppo", &["cil.fold=signed", "cil.channels=[0,0,0]"]).is_ok());
}

#[test]
fn keyword_arguments_keep_their_case_and_nesting_and_merge() {
    let text = "[env]\nname = 'GYM:my_env:Maze-v0'\n[env.KWARGS]\nSize = 5\nwalls = { Top = \"a\\nb\" }";
    let config =
        file(text).unwrap().with_overrides(&["env.kwargs.Size=7".into(), "env.kwargs={x=1.5}".into()]).unwrap();
    assert_eq!(config.env.name, EnvName::Gym("my_env:Maze-v0".into()));
    assert_eq!(config.env.kwargs, "Size = 7\nx = 1.5\nwalls.Top = \"a\\nb\"".parse().unwrap());
    assert_eq!(file(&config.to_toml()).unwrap(), config);
}

#[test]
fn settings_that_would_stall_sac_are_refused() {
    let schedule = ["env.count=4", "env.groups=2", "algo.unroll=5", "algo.batch=64", "replay.samples_per_insert=8"];
    let with = |setting| set("reach-sac", &[&schedule[..], &[setting]].concat());
    assert!(with("replay.window=224").is_ok());
    for (setting, part) in [
        ("replay.window=223", "could deadlock: it must be 0 or at least 224"),
        ("replay.warmup=1e8", "cannot hold the 100000020 steps"),
        ("replay.window=1e12", "cannot hold"),
        ("env.name=lava-river", "SAC needs continuous actions"),
        ("algo.epochs=2", "does not apply to algo.name = \"sac\""),
    ] {
        assert!(with(setting).unwrap_err().to_string().contains(part), "{setting}");
    }
}

#[test]
fn a_first_time_limit_doubles_until_the_usual_one_takes_over() {
    let settings = ["env.first_time_limit=10", "env.time_limit_doubling=2048", "env.time_limit=50"];
    let config = set("gym-ppo", &settings).unwrap();
    assert_eq!([0, 1, 2, 4, 6, u64::MAX].map(|rollout| config.time_limit_in(rollout)), [10, 14, 20, 40, 50, 50]);
    assert_eq!(set("gym-ppo", &[]).unwrap().time_limit_in(3), 0);
}
