//! Pulling and following a run's snapshots. What they do once they have left is tested in Python.

use std::fs;

use cil_nets::Snapshot;
use cil_proto::connection::Url;
use serde_json::Value;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::process::{SHORT, Scratch, free_addresses, wait_for};

fn load(scratch: &Scratch, name: &str) -> Snapshot {
    Snapshot::load(&scratch.path(name)).unwrap()
}

fn is_healthy(address: &str) -> bool {
    let status = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let channel = address.parse::<Url>().unwrap().channel(&Default::default()).unwrap();
        HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap().into_inner().status()
    });
    status == ServingStatus::Serving
}

#[test]
fn the_best_is_chosen_by_evaluation_and_outlasts_the_retention_rule() {
    let scratch = Scratch::new();
    let train = "train lava-river --device cpu --out run --set env.size=5 --set learner.keep_snapshots=2";
    scratch.run(&format!("{train} --set steps=60000"));
    let peak = load(&scratch, "run/snapshots/best.safetensors");
    let evaluation = peak.details.evaluation.unwrap();
    let again = scratch.json(&format!("eval run/snapshots/best.safetensors --episodes {}", evaluation.episodes));
    assert!(again["mean_return"] == evaluation.mean_return && evaluation.mean_return > 0.8, "{again}");

    // The policy is now swapped for a useless one, as by a collapse.
    let path = scratch.path("run/checkpoint/state.safetensors");
    let checkpoint = cil_nets::archive::Archive::read(&path, cil_learner::checkpoint::FORMAT).unwrap();
    checkpoint
        .tensors
        .iter()
        .filter(|(name, _)| name.starts_with("weights."))
        .for_each(|(_, tensor)| drop(tensor.shallow_clone().zero_()));
    checkpoint.write(&path, cil_learner::checkpoint::FORMAT).unwrap();
    let mut run = scratch.start(&format!("{train} --set steps=90000 --listen 0 --stay"));
    let at = run.address("the learner");
    run.logs("the run is complete");
    scratch.run(&format!("pull {at} --version BEST -o best"));
    assert!(
        fs::read(scratch.path("best")).unwrap() == fs::read(scratch.path("run/snapshots/best.safetensors")).unwrap()
    );
    assert_eq!(load(&scratch, "best").weights, peak.weights);

    let listing = scratch.json(&format!("pull {at} --list"));
    let entries = listing["snapshots"].as_array().unwrap();
    assert!(entries.len() == 3 && listing["best"] == peak.details.step && listing["latest"] == 90_112, "{listing}");
    assert!(entries[2]["evaluation"]["mean_return"].as_f64().unwrap() < evaluation.mean_return);
    // Those, and the policy of the first completion.
    assert_eq!(fs::read_dir(scratch.path("run/snapshots")).unwrap().count(), 4);
    for entry in entries {
        assert_eq!(scratch.json(&format!("pull {at} --version {} -o one", entry["version"]))["step"], entry["version"]);
    }
    scratch.start(&format!("pull {at} --version 7 -o best")).fails(1, "no snapshot of step 7");
    assert_eq!(load(&scratch, "best").weights, peak.weights);
    scratch.start(&format!("pull {at} -o nowhere/file")).fails(2, "there is no folder");
    scratch.start(&format!("actor --learner {at}")).fails(1, "has its own actor");
    run.signal(libc::SIGTERM);
    run.succeeds();
}

#[test]
fn pulls_during_training_are_whole() {
    let scratch = Scratch::new();
    let mut run = scratch.start(&format!("train {SHORT} --set steps=1e9 --out run --listen 0 --http 0"));
    let at = run.address("the learner");
    scratch.start(&format!("pull {at} --version best -o best")).fails(1, "none is best");
    let _follower = scratch.start(&format!("pull {at} --follow -o followed"));
    let mut steps = std::collections::BTreeSet::new();
    wait_for("three versions", || {
        steps.extend(scratch.path("followed").exists().then(|| load(&scratch, "followed").details.step));
        (steps.len() >= 3).then_some(())
    });
    let (status, file) = run.request("/snapshots/latest", "");
    assert!(status == 200 && Snapshot::parse(&file).unwrap().details.step >= *steps.last().unwrap());
    assert_eq!(["/snapshots/best", "/snapshots/..%2Fconfig.toml"].map(|path| run.request(path, "").0), [404, 400]);
    assert_eq!(run.request("/snapshots/latest", "Host: site.example\r\n").0, 403);
}

#[test]
fn followers_end_with_the_last_snapshots_though_the_learner_restarts() {
    let scratch = Scratch::new();
    let [at] = free_addresses("127.0.0.11");
    let followers =
        ["latest", "best"].map(|name| scratch.start(&format!("pull {at} --follow --version {name} -o {name}")));
    let mut server = scratch.start(&format!("serve http://{at} --listen 0 --http 0"));
    assert_eq!(server.request("/readyz", "").0, 503);
    assert!(!is_healthy(&server.address("the policy")));
    let train = format!("train {SHORT} --out run --listen {at}");
    let endless = scratch.start(&format!("{train} --set steps=1e9"));
    wait_for("a snapshot", || scratch.path("latest").exists().then_some(()));
    drop(endless);
    scratch.run(&format!("{train} --set steps=30000"));
    followers.into_iter().for_each(|follower| drop(follower.succeeds()));
    let best = load(&scratch, "run/snapshots/best.safetensors");
    assert!(
        load(&scratch, "latest").weights == load(&scratch, "run").weights
            && load(&scratch, "best").weights == best.weights
    );
    server.logs("this snapshot stays");
    assert!(server.metric("cil_serve_version") == Some(best.details.step as f64) && server.get("/readyz").is_some());
    assert!(is_healthy(&server.address("the policy")));
    let timing: Value = scratch.json(&format!("bench serve {} --clients 8 --seconds 1", server.address("the policy")));
    let [observations, batches] =
        ["observations", "batches"].map(|name| server.metric(&format!("cil_serve_{name}_total")));
    assert!(timing["p50_ms"].as_f64() > Some(0.0) && observations > batches, "{observations:?} in {batches:?}");
    server.signal(libc::SIGTERM);
    server.succeeds();
}
