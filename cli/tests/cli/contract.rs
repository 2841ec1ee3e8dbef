//! Training and evaluation follow the Gymnasium contract, on the environments of `contract_envs.py`.

use std::fs;

use crate::process::{Scratch, wait_for};

const SMALL: &str = "--device cpu --threads 1 --set env.count=2 --set env.groups=1 --set env.stack=1 \
    --set net.strides=[2] --set net.filters=8 --set net.hidden=32 --set learner.eval_episodes=0";
const LEARNING: &str = "--set steps=1500 --set algo.learning_rate=3e-3 --set algo.gamma=0";

/// A short PPO run in the directory `run`. `env` may be followed by more options.
pub fn format_train_command(env: &str) -> String {
    format!("train gym-ppo {SMALL} --set steps=512 --out run --set env.name=gym:contract_envs:{env}")
}

fn evaluate_return(scratch: &Scratch, run: &str) -> f64 {
    scratch.json(&format!("eval {run} --greedy --episodes 100"))["mean_return"].as_f64().unwrap()
}

#[test]
fn evaluation_has_as_many_instances_in_a_process_as_training() {
    let scratch = Scratch::with_contract_envs();
    scratch.run(&format_train_command(&format!("GlobalState --set env.groups=2 {LEARNING}")));
    assert_eq!(evaluate_return(&scratch, "run"), 8.0);
}

#[test]
fn evaluations_reuse_instances_whose_indices_follow_those_of_training() {
    let scratch = Scratch::with_contract_envs();
    scratch.run(&format_train_command("Indexed-v0 --set learner.eval_episodes=20 --set learner.snapshots=4"));
    let log = fs::read_to_string(scratch.path("instances.txt")).unwrap();
    // The first instance only describes the environment.
    assert_eq!(log.lines().collect::<Vec<_>>(), ["0", "0", "1", "2", "3"]);
}

#[test]
fn an_episode_without_an_end_is_an_error_and_never_a_result() {
    let scratch = Scratch::with_contract_envs();
    let mut run = scratch.start(&format_train_command("Cue --set env.kwargs.length=0"));
    run.logs("no episode has ended");
    run.succeeds();
    scratch.start("eval run --episodes 1 --threads 1").fails(1, "env.time_limit");
}

#[test]
fn the_newest_frame_of_a_gray_stack_reaches_the_policy() {
    let scratch = Scratch::with_contract_envs();
    scratch.run(&format_train_command(&format!("make_gray_stack {LEARNING}")));
    assert_eq!(evaluate_return(&scratch, "run"), 8.0);
}

#[test]
fn equivalent_environments_give_the_same_weights() {
    let compute_hash = |env| {
        let scratch = Scratch::with_contract_envs();
        scratch.run(&format_train_command(env));
        scratch.weights_hash("run")
    };
    let expected = compute_hash("Cue");
    for env in ["ArrayReward", "TerminalObservationCopy", "make_async_vector"] {
        assert_eq!(compute_hash(env), expected, "{env}");
    }
    for env in ["ActionSpaceSampling", "TorchSampling"] {
        assert_eq!(compute_hash(env), compute_hash(env), "{env}");
    }
}

#[test]
fn instances_that_ignore_their_seeds_are_reported() {
    for (env, expected) in [("ConstantSeed", true), ("Cue", false)] {
        let scratch = Scratch::with_contract_envs();
        let mut run = scratch.start(&format_train_command(env));
        wait_for("the end", || (!run.is_running()).then_some(()));
        assert_eq!(run.log().contains("are identical"), expected, "{env}");
    }
}

#[test]
fn the_largest_float_is_not_a_finite_action_bound() {
    let train = format_train_command("Steering --set env.kwargs.bound=3.4e38");
    Scratch::with_contract_envs().start(&train).fails(2, "unbounded");
}

#[test]
fn sac_learns_at_any_reward_scale() {
    let scratch = Scratch::with_contract_envs();
    for scale in [0.001, 1000.0] {
        scratch.run(&format!(
            "train gym-sac {SMALL} --set env.name=gym:contract_envs:Steering --set env.kwargs.reward_scale={scale} \
             --set steps=1500 --set replay.warmup=200 --set algo.batch=32 --set replay.samples_per_insert=16 \
             --set algo.gamma=0.5 --set learner.micro_batch=32 --out {scale}"
        ));
        let normalized = evaluate_return(&scratch, &scale.to_string()) / scale;
        assert!(normalized > 7.0, "{normalized} at scale {scale}");
    }
}

#[test]
fn a_failed_group_is_restarted_counted_and_shown() {
    let scratch = Scratch::with_contract_envs();
    let mut run = scratch.start(&format_train_command(
        "Flaky --set env.kwargs.lifetime=200 --set steps=1280 --listen 0 --http 0 --stay",
    ));
    let address = run.address("the learner");
    run.logs("the run is complete");
    assert_eq!(run.metric("cil_env_restarts_total"), Some(3.0));
    let status = scratch.run(&format!("status {address}"));
    assert!(status.contains("contract_envs.py") && status.contains("the simulator disconnected"), "{status}");
}

#[test]
fn an_environment_that_always_fails_stops_the_run() {
    let train = format_train_command("Flaky --set env.kwargs.lifetime=1");
    Scratch::with_contract_envs().start(&train).fails(1, "the simulator disconnected");
}

#[test]
fn a_snapshot_outside_its_run_directory_imports_nothing_without_consent() {
    let scratch = Scratch::with_contract_envs();
    scratch.run(&format_train_command("make_with_side_effect"));
    fs::copy(scratch.path("run/policy.safetensors"), scratch.path("copy")).unwrap();
    fs::remove_dir(scratch.path("side-effect")).unwrap();
    for command in ["eval copy", "eval copy --set env.hue=1", "inspect copy -o picture.png"] {
        scratch.start(command).fails(2, r#"module "contract_envs" and call "make_with_side_effect""#);
    }
    scratch.run("eval copy --episodes 1 --set env.name=gym:contract_envs:Cue");
    assert!(!scratch.path("side-effect").exists());
    for snapshot in ["run", "copy --trust-env", "copy --set env.name=gym:contract_envs:make_with_side_effect"] {
        scratch.run(&format!("eval {snapshot} --episodes 1"));
        fs::remove_dir(scratch.path("side-effect")).unwrap();
    }
}
