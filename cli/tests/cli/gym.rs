use std::fs;

use crate::process::{Scratch, wait_for};

const SMALL: &str = "--device cpu --set env.groups=1 --set net.strides=[1] --set net.filters=8 --set net.hidden=32";

fn with_user_envs() -> Scratch {
    let scratch = Scratch::new();
    fs::write(scratch.path("user_envs.py"), include_str!("user_envs.py")).unwrap();
    scratch
}

fn only_a_truncation_makes_going_on_best(run: &str) {
    let scratch = with_user_envs();
    for (ending, best_return) in [("truncated", 0.0), ("terminated", 1.0)] {
        scratch.run(&format!(
            "train {run} {SMALL} --set env.name=gym:user_envs:Fork --set env.kwargs.ending={ending} --out {ending}"
        ));
        let found = scratch.json(&format!("eval {ending} --greedy --episodes 4 --set env.kwargs.start=fork"));
        assert_eq!(found["mean_return"], best_return, "{ending}");
    }
}

#[test]
fn ppo_tells_truncation_from_termination() {
    // With less entropy, some seeds settle on cashing in before they have learned what the rich frame is worth.
    only_a_truncation_makes_going_on_best(
        "gym-ppo --set steps=12000 --set algo.unroll=16 --set algo.learning_rate=2e-3 --set algo.entropy=0.2",
    );
}

#[test]
fn ppo_with_box_actions_tells_truncation_from_termination() {
    only_a_truncation_makes_going_on_best(
        "gym-ppo --set steps=12000 --set algo.unroll=16 --set algo.learning_rate=2e-3 --set env.kwargs.continuous=true",
    );
}

#[test]
fn sac_tells_truncation_from_termination() {
    only_a_truncation_makes_going_on_best(
        "gym-sac --set steps=2000 --set algo.batch=64 --set replay.samples_per_insert=16 --set algo.tau=0.1 \
         --set learner.micro_batch=64 --set env.kwargs.continuous=true",
    );
}

fn faulty(fault: &str) -> String {
    format!("train gym-ppo {SMALL} --set steps=3000 --set env.name=gym:user_envs:Faulty --set env.kwargs.fault={fault}")
}

fn wait_until_no_child_is_left(scratch: &Scratch) {
    let names = fs::read_dir(scratch.path(".")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let children: Vec<_> =
        names.filter_map(|name| Some(format!("/proc/{}/cmdline", name.strip_prefix("child-")?))).collect();
    assert!(!children.is_empty());
    // A process that has ended has no command line, even before it is reaped.
    let ended = |path| fs::read(path).unwrap_or_default().is_empty();
    wait_for("the children to end", || children.iter().all(ended).then_some(()));
}

#[test]
fn a_faulty_environment_gives_its_cause_and_leaves_a_run_that_resumes() {
    let scratch = with_user_envs();
    let causes = [
        ("raise", "KeyError: 'the lever broke'"),
        ("nan", "nan"),
        ("shape", "shape"),
        ("hang --set env.timeout_seconds=2", "user_envs.py"),
    ];
    for (fault, cause) in causes {
        scratch.start(&format!("{} --out {fault}", faulty(fault))).fails(1, cause);
        fs::remove_file(scratch.path("failed")).unwrap();
    }
    assert!(scratch.run(&faulty("print")).starts_with("trained 3072 steps"));
    scratch.run(&format!("{} --out raise --set steps=2048", faulty("raise")));
    assert_eq!(scratch.logged_steps("raise"), [1024, 2048]);
    wait_until_no_child_is_left(&scratch);
}

#[test]
fn no_child_outlives_a_killed_actor() {
    let scratch = with_user_envs();
    let run = scratch.start(&faulty("hang"));
    wait_for("the hang", || scratch.path("hanging").exists().then_some(()));
    run.signal(libc::SIGKILL);
    let killed = std::time::Instant::now();
    wait_until_no_child_is_left(&scratch);
    assert!(killed.elapsed().as_secs() < 20);
}

#[test]
fn sac_refuses_discrete_actions_before_it_writes_anything() {
    let scratch = with_user_envs();
    let train = "train gym-sac --set env.name=gym:user_envs:Fork --set env.kwargs.ending=truncated --out run";
    scratch.start(train).fails(2, "SAC needs continuous actions");
    scratch.start(&train.replace("Fork", "Frok")).fails(2, "Frok");
    assert!(!scratch.path("run").exists());
}

#[test]
fn deepmind_control_trains_and_is_evaluated_in_other_colors() {
    cil_envs::setup("dmc").unwrap();
    let scratch = Scratch::new();
    scratch.run(
        "train dmc-small --device cpu --set steps=100 --set replay.warmup=50 --set algo.batch=32 \
        --set replay.samples_per_insert=2 --set env.time_limit=20 --set env.first_time_limit=5 --out run",
    );
    let metrics = fs::read_to_string(scratch.path("run/metrics.jsonl")).unwrap();
    assert!(metrics.contains("\"mean_length\":5.0"), "{metrics}");
    let found = scratch.json("eval run --episodes 2 --set env.variant=color-hard");
    assert!(
        found["mean_length"] == 20.0 && (25.0..=100.0).contains(&found["mean_return"].as_f64().unwrap()),
        "{found}"
    );
}

#[test]
fn a_loss_that_overflows_stops_the_run_before_anything_is_saved() {
    let scratch = with_user_envs();
    let train =
        format!("{} --set algo.normalize_rewards=false --set learner.checkpoint_seconds=0 --out run", faulty("huge"));
    scratch.start(&train).fails(1, "the last good checkpoint is run/checkpoint/state.safetensors, of step 1024");
    assert_eq!(scratch.logged_steps("run"), [1024]);
    assert!(scratch.run(&format!("{train} --set steps=1024")).starts_with("trained 1024 steps"));
}
