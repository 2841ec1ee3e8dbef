//! Files that earlier releases wrote. Each run is complete, and its policy succeeds.

use std::{fs, path::Path};

use crate::process::Scratch;

fn opens_whole(name: &str, more_steps: u64) {
    let (scratch, formats) = (Scratch::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats"));
    fs::create_dir_all(scratch.path("run/checkpoint")).unwrap();
    for (from, to) in [
        (format!("snapshot-{name}.safetensors"), "policy.safetensors"),
        (format!("checkpoint-{name}.safetensors"), "run/checkpoint/state.safetensors"),
        (format!("run-{name}.toml"), "run.toml"),
    ] {
        fs::copy(formats.join(from), scratch.path(to)).unwrap();
    }
    let succeeds =
        |policy| scratch.json(&format!("eval {policy} --episodes 300"))["success_rate"].as_f64().unwrap() > 0.9;
    assert!(succeeds("policy.safetensors"));

    // This writes the checkpoint's weights as a snapshot.
    scratch.run("train run.toml --device cpu --out run");
    assert_eq!(scratch.json("eval run"), scratch.json("eval policy.safetensors"));
    let old = scratch.weights_hash("run");
    scratch.run(&format!("train run.toml --device cpu --out run --set steps={more_steps}"));
    assert!(succeeds("run") && scratch.weights_hash("run") != old);
}

#[test]
fn version_1() {
    opens_whole("1", 110_000);
}

#[test]
fn version_2_of_ppo() {
    opens_whole("2-ppo", 70_000);
}

#[test]
fn version_2_of_sac() {
    opens_whole("2-sac", 34_000);
}
