use std::fs;

use crate::process::{SHORT, Scratch, wait_for};

#[test]
fn an_agent_learns_to_cross_lava_in_any_colors() {
    let scratch = Scratch::new();
    // The smallest board, so that it takes seconds.
    scratch.run("train lava-river --device cpu --out run --set env.size=5 --set steps=60000");
    let table = scratch.json("eval run/policy.safetensors --recolorings --episodes 300");
    for row in table["channel_orders"].as_array().unwrap() {
        assert!(row["success_rate"].as_f64().unwrap() >= 0.9, "{row}");
    }
    let greedy = scratch.json("eval run --greedy --episodes 50 --set env.channel_order=BGR");
    assert!(greedy["episodes"] == 50 && greedy["mean_return"].as_f64().unwrap() > 0.8, "{greedy}");
    assert!(scratch.run("eval run --recolorings").contains("retention under recolorings"));
}

#[test]
fn impala_and_ppo_with_lag_learn_from_weights_one_rollout_old() {
    let scratch = Scratch::new();
    for (out, run) in [("impala", "lava-impala"), ("ppo", "lava-river --set algo.lag=1")] {
        scratch.run(&format!("train {run} --device cpu --out {out} --set env.size=5 --set steps=80000"));
        assert!(scratch.json(&format!("eval {out}"))["success_rate"].as_f64().unwrap() >= 0.9, "{run}");
        let lines = fs::read_to_string(scratch.path(out).join("metrics.jsonl")).unwrap();
        assert!(lines.lines().skip(1).all(|line| line.contains(r#""policy_lag":1.0"#)));
    }
}

#[test]
fn augmented_runs_learn_and_are_judged_on_held_out_colors() {
    let scratch = Scratch::new();
    let plain = "train lava-river --device cpu --set env.size=5 --set steps=60000 --set cil.channels=[0,0,0]";
    // Rand-FM trains on the changed frames, and under a random convolution lava looks like water.
    for (loss, color) in [("drac", "conv"), ("rand-fm", "jitter --set augment.hue=0.05")] {
        scratch.run(&format!("{plain} --out {loss} --set augment.loss={loss} --set augment.color={color}"));
        assert!(scratch.json(&format!("eval {loss}"))["success_rate"].as_f64().unwrap() >= 0.8, "{loss}");
        let lines = fs::read_to_string(scratch.path(loss).join("evaluations.jsonl")).unwrap();
        assert!(lines.lines().count() > 0 && lines.lines().all(|line| line.contains(r#""held_out":{"#)), "{lines}");
    }
}

#[test]
fn augmentations_do_not_depend_on_the_threads() {
    let scratch = Scratch::new();
    let train =
        format!(r#"train {SHORT} --set augment.loss=drac --set augment.crop=2 --set augment.color=["conv","jitter"]"#);
    for threads in [1, 3] {
        scratch.run(&format!("{train} --threads {threads} --out {threads}"));
    }
    scratch.run(&format!("train {SHORT} --out plain"));
    assert_eq!(scratch.weights_hash("1"), scratch.weights_hash("3"));
    assert_ne!(scratch.weights_hash("1"), scratch.weights_hash("plain"));
}

#[test]
fn the_same_command_resumes_to_the_same_weights_after_any_stop() {
    let scratch = Scratch::new();
    // Long enough that no signal comes after the end.
    let train = format!("train {SHORT} --set steps=30720");
    scratch.run(&format!("{train} --out whole"));
    let command = format!("{train} --out parts --threads 1");
    for (signal, lines) in [(libc::SIGINT, 2), (libc::SIGKILL, 5)] {
        let run = scratch.start(&command);
        wait_for("progress", || (scratch.logged_steps("parts").len() >= lines).then_some(()));
        run.signal(signal);
        if signal == libc::SIGINT {
            run.fails(1, "the same command resumes");
        }
    }
    scratch.run(&command);
    assert_eq!(scratch.weights_hash("parts"), scratch.weights_hash("whole"));
    assert_eq!(scratch.logged_steps("parts"), (1..=60).map(|rollout| rollout * 512).collect::<Vec<_>>());
}

#[test]
fn a_run_folder_takes_only_its_own_run_with_more_steps() {
    let scratch = Scratch::new();
    scratch.run(&format!("train {SHORT} --out run --set steps=1024"));
    let before = scratch.weights_hash("run");
    scratch.start("train run/config.toml --out run --set seed=1").fails(2, "seed is 0 there and 1 here");
    scratch
        .start("train run/config.toml --out run --set steps=1")
        .fails(2, "has trained 1024 steps, more than steps = 1");
    scratch.run("train run/config.toml --out run");
    assert_eq!(scratch.weights_hash("run"), before);
    scratch.run("train run/config.toml --out run --set steps=1500 --set learner.checkpoint_seconds=5");
    assert_eq!(scratch.logged_steps("run"), [512, 1024, 1536]);

    let endless = scratch.start("train run/config.toml --out run --set steps=1e9");
    wait_for("progress", || (scratch.logged_steps("run").len() > 3).then_some(()));
    drop(endless);
    scratch.start("eval run").fails(1, "not complete");
    scratch.run("train run/config.toml --out run --set steps=1e4");

    fs::remove_dir_all(scratch.path("run/checkpoint")).unwrap();
    scratch.start("train run/config.toml --out run").fails(2, "no checkpoint to resume");
}

#[test]
fn runs_without_a_folder_get_one_for_each_config() {
    let scratch = Scratch::new();
    for settings in ["steps=1", "steps=600", "steps=1 --set seed=1"] {
        scratch.run(&format!("train {SHORT} --set {settings}"));
    }
    assert_eq!(fs::read_dir(scratch.path("runs")).unwrap().count(), 2);
}

#[test]
fn a_run_starts_from_a_snapshot_that_fits() {
    let scratch = Scratch::new();
    scratch.run(&format!("train {SHORT} --out first"));
    let frozen = format!("train {SHORT} --set seed=5 --set algo.learning_rate=0 --out second");
    for resume in ["--init first", "--init first/policy.safetensors", ""] {
        scratch.run(&format!("{frozen} {resume}"));
        assert_eq!(scratch.weights_hash("second"), scratch.weights_hash("first"));
    }
    scratch.start(&format!("train {SHORT} --out first --init first")).fails(2, "did not start from those weights");
    for (setting, cause) in [("net.hidden=7", "net.hidden is 128 there and 7 here"), ("env.pixels=21", "14x14 frames")]
    {
        scratch.start(&format!("train {SHORT} --set {setting} --out third --init first")).fails(2, cause);
    }
    assert!(!scratch.path("third").exists());
}
