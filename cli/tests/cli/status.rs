use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::Value;

use crate::process::{SHORT, Scratch, free_addresses, wait_for};

#[test]
fn each_stall_is_explained() {
    let scratch = Scratch::new();
    let [replay_at] = free_addresses("127.0.0.8");
    let mut learner =
        scratch.start(&format!("learner {SHORT} --set steps=1e9 --out run --listen 0 --replay {replay_at}"));
    let learner_at = learner.address("the learner");
    let says = |part: &str, bottleneck: &str| -> Value {
        let fits =
            |found: &Value| found["waiting"].as_str().unwrap().contains(part) && found["bottleneck"] == bottleneck;
        wait_for(part, || Some(scratch.json(&format!("status {learner_at}"))).filter(fits))
    };
    says(&format!("the replay at http://{replay_at}, which is not connected"), "replay");
    let replay = scratch.start(&format!("replay --listen {replay_at}"));
    assert_eq!(says("an actor: start one", "actors")["more_actors_would_help"], true);
    learner.logs("has been waiting for an actor");

    let actor = scratch.start(&format!("actor --threads 4 --learner {learner_at}"));
    wait_for("progress", || (scratch.logged_steps("run").len() > 2).then_some(()));
    // An actor that stops with an unroll half sent looks like a stalled replay.
    let stalled = wait_for("an actor that stops while it plays", || {
        actor.signal(libc::SIGSTOP);
        std::thread::sleep(std::time::Duration::from_millis(500));
        let found = scratch.json(&format!("status {learner_at}"));
        let is_playing = found["waiting"].as_str().unwrap().contains("), which is playing group");
        actor.signal(libc::SIGCONT);
        is_playing.then_some(found)
    });
    assert!(stalled["waiting"].as_str().unwrap().contains("actor 1 (127.0.0.1:") && stalled["bottleneck"] == "actors");
    assert!(stalled["more_actors_would_help"] == false && stalled["actors"][0]["threads"] == 4, "{stalled}");
    replay.signal(libc::SIGSTOP);
    says("to pass on group", "replay");
    assert!(scratch.run(&format!("status {learner_at}")).contains("more actors would not help"));

    replay.signal(libc::SIGCONT);
    scratch.start(&format!("status {replay_at}")).fails(1, "is not a learner");
    let report = scratch.run(&format!("doctor --learner {learner_at}"));
    assert!(report.contains("has run") && report.contains(&format!("{replay_at} is serving")), "{report}");
    drop(replay);
    scratch.start(&format!("doctor --replay {replay_at}")).fails(1, "1 of the checks failed");
}

#[test]
fn the_doctor_sees_a_v100_with_the_wrong_build() {
    let scratch = Scratch::new();
    let tool = scratch.path("nvidia-smi");
    fs::write(&tool, "#!/bin/sh\necho 'GPU-1234, Tesla V100-SXM2-16GB, 7.0, 580.65.06'\n").unwrap();
    fs::set_permissions(&tool, fs::Permissions::from_mode(0o755)).unwrap();
    let doctor = scratch.start_with("doctor", &[("PATH", scratch.path("").to_str().unwrap())]);
    let report = doctor.fails(1, "checks failed");
    // Under any other build the made-up card fails for another reason.
    assert_eq!(
        report.contains("run `make build TORCH=cu126`"),
        report.contains("works, and is built for CUDA 13"),
        "{report}"
    );
}
