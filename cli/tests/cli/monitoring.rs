//! What operators see. The page and the event files are tested in Python.

use std::time::Duration;

use serde_json::Value;

use crate::process::{SHORT, Scratch, free_addresses, wait_for};

const SCRAPER: &str = "X-Prometheus-Scrape-Timeout-Seconds: 10\r\n";

#[test]
fn json_logs_are_json_to_the_last_line() {
    let scratch = Scratch::new();
    let mut run =
        scratch.start_with(&format!("train {SHORT} --set steps=1e9 --out run"), &[("CIL_LOG_FORMAT", "JSON")]);
    run.logs("steps_per_second");
    let mut refused = scratch.start(&format!("train {SHORT} --set colour=1 --set seed=x --log-format json"));
    refused.logs("unknown key");
    let lines = |log: String| log.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    assert!(lines(run.log()).iter().any(|line| line["step"].as_u64() > Some(0) && line["level"] == "INFO"));
    assert!(matches!(&lines(refused.log())[..], [line] if line["level"] == "ERROR"));
    // Compose turns a variable that is not set into an empty one.
    scratch.start_with("presets", &[("CIL_LOG_FORMAT", "")]).succeeds();
}

#[test]
fn a_learner_that_is_scraped_waits_to_be_seen_complete_and_staying_actors_wait_for_more() {
    let scratch = Scratch::new();
    let [at, replay_at] = free_addresses("127.0.0.12");
    let _replay = scratch.start(&format!("replay --listen {replay_at}"));
    let command = format!("learner {SHORT} --out run --listen {at} --replay {replay_at} --http 0");
    let mut learner = scratch.start(&command);
    wait_for("a wish for an actor", || (learner.metric("cil_actors_wanted") == Some(1.0)).then_some(()));
    let mut actor = scratch.start(&format!("actor --learner {at} --stay --http 0"));
    wait_for("progress", || (!scratch.logged_steps("run").is_empty()).then_some(()));
    actor.signal(libc::SIGSTOP);
    learner.request("/metrics", SCRAPER);
    actor.signal(libc::SIGCONT);
    actor.logs("the run is complete");
    std::thread::sleep(Duration::from_secs(3));
    assert!(learner.is_running() && learner.metric("cil_disk_free_bytes") > Some(0.0));
    let metrics = String::from_utf8(learner.request("/metrics", SCRAPER).1).unwrap();
    for line in ["cil_run_complete 1", "cil_actors_wanted 0", "cil_policy_lag 0", "cil_steps_planned 6144"] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in\n{metrics}");
    }
    learner.succeeds();

    assert!(actor.get("/readyz").is_some() && actor.log().trim_end().ends_with("the run is complete"));
    let mut learner = scratch.start(&format!("{command} --set steps=7000 --stay"));
    learner.logs("the run is complete");
    let status = scratch.json(&format!("status {at}"));
    assert!(status["complete"] == true && status["step"] == 7168, "{status}");
    scratch.run(&format!("actor --learner {at}"));
    for role in [actor, learner] {
        role.signal(libc::SIGTERM);
        role.succeeds();
    }
}

#[test]
fn shells_complete_the_commands() {
    let script = Scratch::new().run("completions bash");
    let complete = r#"COMP_WORDS=(cil ex); COMP_CWORD=1; _cil cil ex cil; echo "${COMPREPLY[@]}""#;
    let output = std::process::Command::new("bash").args(["-c", &format!("{script}\n{complete}")]).output().unwrap();
    assert_eq!(output.stdout, b"export\n");
}
