use crate::process::{Process, Scratch, wait_for};

/// Sixteen rollouts, with truncations, shifts, a target encoder and returns that cross unrolls.
pub const SHORT: &str = "reach-sac --device cpu --set steps=1024 --set env.count=8 --set env.groups=4 --set algo.unroll=8 \
    --set env.time_limit=11 --set algo.batch=24 --set replay.warmup=200 --set replay.samples_per_insert=2.5 \
    --set algo.n_step=3 --set algo.shift=0.1 --set algo.encoder_tau=0.1 --set algo.actor_every=2";

#[test]
fn sac_with_cil_stack_learns_to_reach() {
    let scratch = Scratch::new();
    scratch.run("train reach-sac --device cpu --out run");
    let found = scratch.json("eval run --episodes 500");
    assert!(found["success_rate"].as_f64().unwrap() >= 0.9, "{found}");
}

/// Runs to the end over gRPC, and returns the replays.
fn train_over_grpc(scratch: &Scratch, run: &str, shards: usize, actors: usize) -> Vec<Process> {
    let mut replays: Vec<_> = (0..shards).map(|_| scratch.start("replay --listen 0 --http 0")).collect();
    let urls = replays.iter_mut().map(|replay| replay.address("the replay")).collect::<Vec<_>>().join(",");
    let mut learner = scratch.start(&format!("learner {run} --listen 0 --http 0 --replay {urls}"));
    // With a replay held, no rollout can end before all actors have joined.
    replays[0].signal(libc::SIGSTOP);
    let actor = format!("actor --threads 1 --learner {}", learner.address("the learner"));
    let started: Vec<_> = (0..actors).map(|_| scratch.start(&actor)).collect();
    wait_for("the actors", || (learner.metric("cil_actors")? == actors as f64).then_some(()));
    replays[0].signal(libc::SIGCONT);
    learner.succeeds();
    started.into_iter().for_each(|actor| drop(actor.succeeds()));
    replays
}

/// As the replays counted them.
fn samples_per_insert(replays: &mut [Process]) -> f64 {
    let mut total = |name| replays.iter_mut().map(|replay| replay.metric(name).unwrap()).sum::<f64>();
    total("cil_replay_sampled_transitions_total") / total("cil_replay_inserted_steps_total")
}

#[test]
fn neither_the_actor_count_nor_the_cache_changes_the_ratio_or_the_weights() {
    let scratch = Scratch::new();
    let run = format!("{SHORT} --set replay.sampler=prioritized");
    scratch.run(&format!("train {run} --out embedded"));
    for (actors, cache) in [(1, "0"), (4, "1e6")] {
        let mut replays =
            train_over_grpc(&scratch, &format!("{run} --set replay.cache_bytes={cache} --out {actors}"), 1, actors);
        assert!((samples_per_insert(&mut replays) / 2.5 - 1.0).abs() < 0.02);
        assert_eq!(scratch.weights_hash(&actors.to_string()), scratch.weights_hash("embedded"));
    }
}

#[test]
fn shards_share_the_inserts_and_the_samples() {
    let scratch = Scratch::new();
    let mut replays = train_over_grpc(&scratch, &format!("{SHORT} --out run"), 3, 2);
    assert!((samples_per_insert(&mut replays) / 2.5 - 1.0).abs() < 0.02);
    for (replay, steps) in replays.chunks_mut(1).zip([512.0, 256.0, 256.0]) {
        assert_eq!(replay[0].metric("cil_replay_inserted_steps_total"), Some(steps));
        assert!((samples_per_insert(replay) / 2.5 - 1.0).abs() < 0.15);
    }
    let learner = format!("learner {SHORT} --out other --listen 0 --replay 127.0.0.1:1");
    scratch.start(&format!("{learner},127.0.0.1:1")).fails(2, "one address twice");
    scratch.start(&format!("{learner},127.0.0.1:2 --set env.groups=1")).fails(2, "2 shards");
}

#[test]
fn actors_compute_each_observations_bases_once_and_the_learner_none() {
    let scratch = Scratch::new();
    let mut replay = scratch.start("replay --listen 0");
    let run = format!("{SHORT} --set steps=1e6 --out run --replay {}", replay.address("the replay"));
    let mut learner = scratch.start(&format!("learner {run} --listen 0 --http 0"));
    let mut actor = scratch.start(&format!("actor --threads 1 --http 0 --learner {}", learner.address("the learner")));
    wait_for("updates", || (learner.metric("cil_updates_total")? > 50.0).then_some(()));
    assert_eq!(learner.metric("cil_bases_total"), Some(0.0));
    // Without new leases the actor comes to rest.
    learner.signal(libc::SIGSTOP);
    let mut counts = || {
        ["cil_bases_total", "cil_actor_observations_total", "cil_actor_steps_total"]
            .map(|name| actor.metric(name).unwrap())
    };
    let [bases, _, steps] = wait_for("equal counts", || Some(counts()).filter(|counts| counts[0] == counts[1]));
    assert!(bases > steps && bases < steps * (1.0 + 1.0 / 11.0) + 8.0);
}

#[test]
fn a_resume_goes_on_with_the_replay_and_the_optimizers() {
    let scratch = Scratch::new();
    // One rollout is in flight at the end of a longer run but not of a shorter, unless the window forbids it.
    let train = format!("train {SHORT} --set algo.batch=20 --set replay.window=180");
    scratch.run(&format!("{train} --out whole"));
    scratch.run(&format!("{train} --out parts --set steps=512"));
    scratch.run(&format!("{train} --out parts"));
    assert_eq!(scratch.weights_hash("parts"), scratch.weights_hash("whole"));

    let endless = format!("train {SHORT} --set steps=1e6 --set learner.checkpoint_seconds=0.2 --out run");
    for signal in [libc::SIGINT, libc::SIGKILL, libc::SIGTERM] {
        let (before, run) = (scratch.logged_steps("run").len(), scratch.start(&endless));
        wait_for("progress", || (scratch.logged_steps("run").len() > before + 20).then_some(()));
        run.signal(signal);
        if signal != libc::SIGKILL {
            run.fails(1, "the same command resumes");
        }
    }
    assert!(scratch.logged_steps("run").is_sorted_by(|a, b| a < b));
}

#[test]
fn a_table_that_is_lost_while_the_learner_is_down_is_reported() {
    let scratch = Scratch::new();
    let log_of = |steps| {
        let mut run = scratch.start(&format!("train {SHORT} --set steps={steps} --out run"));
        wait_for("the end", || (!run.is_running()).then_some(()));
        run.log()
    };
    assert!(!log_of(384).contains("WARN") && !log_of(512).contains("WARN"));
    std::fs::remove_dir_all(scratch.path("run/replay")).unwrap();
    assert!(log_of(640).contains("at the checkpoint"));
}

#[test]
fn updates_that_wait_for_a_refill_are_made_up_and_counters_restart_at_zero() {
    let scratch = Scratch::new();
    scratch.run(&format!("train {SHORT} --set steps=512 --out run"));
    let read_lines = || -> Vec<serde_json::Value> {
        let text = std::fs::read_to_string(scratch.path("run/metrics.jsonl")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let earlier_updates = read_lines().last().unwrap()["updates"].as_f64().unwrap();
    std::fs::remove_dir_all(scratch.path("run/replay")).unwrap();
    let mut run = scratch.start(&format!("train {SHORT} --out run --http 0 --stay"));
    run.logs("the run is complete");
    let total_updates = (1024.0 * 2.5 / 24.0f64).floor();
    assert_eq!(read_lines().last().unwrap()["updates"].as_f64(), Some(total_updates));
    assert_eq!(run.metric("cil_replay_sampled_transitions_total"), Some((total_updates - earlier_updates) * 24.0));
    assert_eq!(run.metric("cil_updates_total"), Some(total_updates - earlier_updates));
    assert_eq!([run.metric("cil_env_steps_total"), run.metric("cil_env_steps")], [Some(512.0), Some(1024.0)]);
}

#[test]
fn eviction_does_not_depend_on_timing_and_a_budget_that_would_is_rejected() {
    let scratch = Scratch::new();
    let train = "train reach-sac --device cpu --set steps=8000 --set replay.samples_per_insert=1 \
        --set learner.eval_episodes=0 --set replay.window=1500";
    scratch.start(&format!("{train} --set replay.bytes=6e5")).fails(2, "replay.bytes = 600000 is too small");
    for threads in [1, 3] {
        scratch.run(&format!("{train} --set replay.bytes=1.5e6 --threads {threads} --out {threads}"));
    }
    assert_eq!(scratch.weights_hash("1"), scratch.weights_hash("3"));
}
