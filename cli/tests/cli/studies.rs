use std::{fs, path::PathBuf, time::SystemTime};

use crate::process::{Scratch, wait_for};

const STUDY: &str = r#"
title = "<script>alert(1)</script>"
base = "lava-river"
seeds = 2
episodes = 20
tests = [{ hue = 0.9 }]
set = { steps = 10_000, env.size = 5 }

[[environments]]
name = "../<img src=x>"

[[variants]]
name = '=HYPERLINK("x"), too'

[[variants]]
name = "plain"
set.cil.channels = [0, 0, 0]
"#;

/// The file of this name in each run's folder that has one, and when it was written.
fn files(scratch: &Scratch, out: &str, name: &str) -> Vec<(PathBuf, SystemTime)> {
    let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let runs = inside(scratch.path(out).join("runs")).flat_map(inside).flat_map(inside);
    let mut found: Vec<_> =
        runs.filter_map(|run| Some((run.clone(), fs::metadata(run.join(name)).ok()?.modified().ok()?))).collect();
    found.sort();
    found
}

fn rows(scratch: &Scratch, out: &str, status: &str) -> usize {
    fs::read_to_string(scratch.path(out).join("results.csv")).unwrap().matches(&format!(",{status},")).count()
}

#[test]
fn a_killed_study_goes_on_where_it_was_and_names_stay_text() {
    let scratch = Scratch::new();
    fs::write(scratch.path("study.toml"), STUDY).unwrap();
    let command = "study study.toml --device cpu --jobs 1 --out killed";
    let killed = scratch.start(command);
    wait_for("two runs", || (files(&scratch, "killed", "result.json").len() >= 2).then_some(()));
    killed.signal(libc::SIGSTOP);
    scratch.start(command).fails(1, "another process is running the study");
    drop(killed);
    let mut before = files(&scratch, "killed", "result.json");
    // The newest may still lack a test.
    before.sort_by_key(|(_, written)| *written);
    before.pop();
    scratch.run(command);
    let after = files(&scratch, "killed", "result.json");
    assert!(after.len() == 4 && before.iter().all(|file| after.contains(file)));
    assert_eq!(rows(&scratch, "killed", "finished"), 8);

    let read = |name: &str| fs::read_to_string(scratch.path("killed").join(name)).unwrap();
    assert!(read("results.csv").contains(r#","'=HYPERLINK(""x""), too","#));
    let page = read("report.html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<img"));

    let parts =
        [0, 1].map(|part| scratch.start(&format!("study study.toml --device cpu --out parts --parts 2 --part {part}")));
    parts.into_iter().for_each(|part| drop(part.succeeds()));
    assert_eq!(rows(&scratch, "parts", "finished"), 8);
    let hashes = |out| -> Vec<_> {
        files(&scratch, out, "summary.json")
            .iter()
            .map(|(run, _)| scratch.weights_hash(run.to_str().unwrap()))
            .collect()
    };
    assert_eq!(hashes("parts"), hashes("killed"));
}

#[test]
fn a_run_that_fails_is_reported_and_tried_again_and_the_others_finish() {
    let scratch = Scratch::new();
    fs::write(scratch.path("study.toml"), STUDY.replace("10_000", "1")).unwrap();
    let command = "study study.toml --device cpu --out study --seeds 1";
    scratch.run(&format!("{command} --report-only"));
    assert_eq!(rows(&scratch, "study", "not run"), 4);
    let table = fs::read_to_string(scratch.path("study/results.csv")).unwrap();
    let run_directory = table.rsplit(',').find(|cell| cell.starts_with("runs/")).unwrap();
    let obstacle = scratch.path("study").join(run_directory).join("config.toml");
    fs::create_dir_all(&obstacle).unwrap();

    scratch.start(command).fails(1, "plain on ../<img src=x>, seed 0: ");
    assert_eq!((rows(&scratch, "study", "finished"), rows(&scratch, "study", "failed")), (2, 2));
    assert!(fs::read_to_string(scratch.path("study/report.html")).unwrap().contains("config.toml"));
    fs::remove_dir(obstacle).unwrap();
    scratch.run(command);
    assert_eq!(rows(&scratch, "study", "finished"), 4);
}

#[test]
fn a_test_that_is_added_or_fails_leaves_the_others_and_needs_only_the_policy() {
    let scratch = Scratch::new();
    let study = |tests: &str, options: &str| {
        let text = STUDY.replace("10_000", "1").replace("{ hue = 0.9 }", tests);
        fs::write(scratch.path("study.toml"), text).unwrap();
        scratch.start(&format!("study study.toml --device cpu --out study --seeds 1 {options}"))
    };
    let counts = || ["finished", "not run", "failed"].map(|status| rows(&scratch, "study", status));
    study("{ hue = 0.9 }", "").succeeds();
    let runs = files(&scratch, "study", "result.json");
    runs.iter().for_each(|(run, _)| fs::remove_dir_all(run.join("checkpoint")).unwrap());
    let more = "{ hue = 0.9 }, { name = 'gym:no_such_module:Env', frame = 14, actions = 4 }, { hue = 2 }";
    study(more, "--report-only").succeeds();
    assert_eq!(counts(), [4, 4, 0]);
    study(more, "").fails(1, "the test `");
    assert_eq!(counts(), [6, 0, 2]);
    assert!(fs::read_to_string(runs[0].0.join("log.txt")).unwrap().contains("training lava-river"));
}

#[test]
fn a_score_on_generated_backgrounds_is_marked_beside_a_published_one() {
    let scratch = Scratch::new();
    scratch.run("study paper-dmc --out study --report-only");
    let results = fs::read_to_string(scratch.path("study/results.csv")).unwrap();
    let (header, rows) = results.split_once('\n').unwrap();
    assert!(header.ends_with(",generated_backgrounds") && rows.contains("video"), "{results}");
    assert!(rows.lines().all(|row| row.ends_with(",true") == row.contains("video")), "{results}");
}

/// Tables 1, 2 and 3 of the paper.
#[test]
fn every_published_cell_starts_and_steps_and_is_shown_as_not_run() {
    let scratch = Scratch::new();
    let procgen = "env.count=2 env.groups=1 algo.unroll=2 algo.epochs=1 algo.minibatches=1 steps=4";
    let dmc = "env.count=1 env.groups=1 env.time_limit=4 algo.unroll=4 algo.batch=2 replay.warmup=4 steps=8";
    for (name, settings, runs) in
        [("paper-procgen", procgen, 35), ("paper-ablation", procgen, 40), ("paper-dmc", dmc, 4)]
    {
        // The tests of the final policies would take hours.
        let study = scratch
            .run(&format!("presets {name}"))
            .replace("episodes = 256", "episodes = 1")
            .replace("episodes = 10", "episodes = 1");
        fs::write(scratch.path("study.toml"), study).unwrap();
        let settings = format!("learner.eval_episodes=0 {settings}").replace(' ', " --set ");
        let scores =
            scratch.run(&format!("study study.toml --device cpu --out {name} --seeds 1 --jobs 2 --set {settings}"));
        let trained = files(&scratch, name, "result.json");
        assert_eq!(trained.len(), runs);
        for (run, _) in trained {
            assert!(fs::read_to_string(run.join("metrics.jsonl")).unwrap().contains("_loss"), "{run:?}");
        }
        assert!(scores.contains("not run") && rows(&scratch, name, "finished") == 0, "{scores}");
    }
}
