//! The default for a user's own environment is robust to recolorings, and says how robust it is.

use std::fs;

use serde_json::Value;

use crate::{contract::format_train_command, process::Scratch};

#[test]
fn a_run_file_that_names_only_its_environment_is_robust_and_prints_its_retention() {
    let scratch = Scratch::with_contract_envs();
    fs::write(scratch.path("run.toml"), "env.name = 'gym:contract_envs:Cue'").unwrap();
    let output = scratch.run("train run.toml --device cpu --out run --set steps=8000 --set learner.snapshots=1");
    let summary: Value = serde_json::from_slice(&fs::read(scratch.path("run/summary.json")).unwrap()).unwrap();
    assert!(output.lines().last().unwrap().starts_with("retention under recolorings: "), "{output}");
    assert!(summary.to_string().contains("retention"), "{summary}");
    let table = scratch.json("eval run --recolorings --episodes 32");
    assert!(table["unchanged"]["mean_return"].as_f64() > Some(7.5), "{table}");
    assert!(table["retention"].as_f64() > Some(0.95) && table["worst_retention"].as_f64() > Some(0.85), "{table}");
}

#[test]
fn the_default_learns_a_cue_that_is_only_a_color_and_an_invariant_layer_does_not() {
    let scratch = Scratch::new();
    let train = "train gym-ppo --device cpu --set env.name=color-cue --set steps=16000 --set algo.anneal=true \
        --set learner.eval_episodes=0";
    scratch.run(&format!("{train} --out default"));
    let table = scratch.json("eval default --recolorings --episodes 200");
    assert!(table["unchanged"]["mean_return"].as_f64() > Some(5.5), "{table}");
    let lighting = table["lighting"].as_array().unwrap();
    let sum: f64 = lighting.iter().map(|row| row["retention"].as_f64().unwrap()).sum();
    assert!(sum / lighting.len() as f64 > 0.85, "{table}");
    scratch.run(&format!("{train} --set cil.channels=[1,0,0] --set steps=4000 --out invariant"));
    assert!(scratch.json("eval invariant --episodes 200")["mean_return"].as_f64() < Some(3.5));
}

#[test]
fn the_command_of_an_earlier_release_resumes_with_the_settings_of_its_preset() {
    let scratch = Scratch::with_contract_envs();
    let train = format_train_command("Cue");
    fs::write(scratch.path("earlier.toml"), include_str!("../../../presets/superseded/gym-ppo.toml")).unwrap();
    scratch.run(&train.replace("gym-ppo", "earlier.toml"));
    let read_layer = || {
        let config: toml::Table = fs::read_to_string(scratch.path("run/config.toml")).unwrap().parse().unwrap();
        (config["cil"].clone(), config["augment"].clone())
    };
    let expected = read_layer();
    assert!(scratch.run(&format!("{train} --set steps=640")).starts_with("trained 640 steps"));
    assert!(read_layer() == expected && expected.0["channels"].is_array());
}

#[test]
fn a_study_reports_retention_for_the_selected_runs() {
    let scratch = Scratch::new();
    fs::write(scratch.path("study.toml"), scratch.run("presets robustness").replace("30_000", "4_000")).unwrap();
    let report = scratch.run("study study.toml --device cpu --out study --seeds 1 --only color-cue --only grayscale");
    let results = fs::read_to_string(scratch.path("study/results.csv")).unwrap();
    // The unchanged frames, and 21 recolorings.
    assert_eq!(results.matches(",finished,").count(), 22);
    assert!(report.contains("retention"), "{report}");
}
