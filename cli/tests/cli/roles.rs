use crate::process::{Process, SHORT, Scratch, free_addresses, wait_for};

/// A replay, a learner of `run`, and the command of an actor for them.
fn cluster(scratch: &Scratch, run: &str) -> (Process, Process, String) {
    let mut replay = scratch.start("replay --listen 0 --http 0");
    let mut learner =
        scratch.start(&format!("learner {run} --listen 0 --http 0 --replay {}", replay.address("the replay")));
    let actor = format!("actor --threads 1 --http 0 --learner http://{}", learner.address("the learner"));
    (replay, learner, actor)
}

fn same_weights_however_many_actors(run: &str, counts: &[usize]) {
    let scratch = Scratch::new();
    scratch.run(&format!("train {run} --out embedded"));
    for &count in counts {
        let (replay, mut learner, actor) = cluster(&scratch, &format!("{run} --out {count} --threads {count}"));
        // With the replay held, no rollout can end before all actors have joined.
        replay.signal(libc::SIGSTOP);
        let actors: Vec<_> = (0..count).map(|_| scratch.start(&actor)).collect();
        wait_for("the actors", || (learner.metric("cil_actors")? == count as f64).then_some(()));
        replay.signal(libc::SIGCONT);
        learner.succeeds();
        actors.into_iter().for_each(|actor| drop(actor.succeeds()));
        replay.signal(libc::SIGTERM);
        replay.succeeds();
        assert_eq!(scratch.weights_hash(&count.to_string()), scratch.weights_hash("embedded"));
    }
}

#[test]
fn lava_gives_the_same_weights_embedded_and_with_one_or_three_actors() {
    same_weights_however_many_actors(SHORT, &[1, 3]);
}

#[test]
fn procgen_with_cil_gives_the_same_weights_embedded_and_over_grpc() {
    cil_envs::setup("procgen").unwrap();
    let run = "procgen-ppo --device cpu --set cil.channels=[1,10,10] --set steps=288 --set env.count=6 --set env.groups=3 \
        --set algo.unroll=16 --set algo.epochs=1 --set algo.minibatches=2";
    same_weights_however_many_actors(run, &[2]);
}

#[test]
fn killed_and_stalled_actors_change_nothing() {
    let scratch = Scratch::new();
    scratch.run(&format!("train {SHORT} --out embedded"));
    let (_replay, learner, actor) = cluster(&scratch, &format!("{SHORT} --out run --set learner.lease_seconds=1"));
    let mut gone = Vec::new();
    for (signal, lines) in [(libc::SIGKILL, 1), (libc::SIGSTOP, 3)] {
        let actor = scratch.start(&actor);
        wait_for("progress", || (scratch.logged_steps("run").len() >= lines).then_some(()));
        actor.signal(signal);
        gone.push(actor);
    }
    let _last = scratch.start(&actor);
    learner.succeeds();
    assert_eq!(scratch.weights_hash("run"), scratch.weights_hash("embedded"));
}

#[test]
fn an_actor_that_was_waiting_hears_that_the_run_is_complete() {
    let scratch = Scratch::new();
    scratch.run(&format!("train {SHORT} --set steps=1 --out run"));
    let [address] = free_addresses("127.0.0.3");
    let mut replay = scratch.start("replay --listen 0");
    let mut actor = scratch.start(&format!("actor --learner {address}"));
    actor.logs("waiting for the learner");
    scratch.run(&format!(
        "learner run/config.toml --out run --listen {address} --replay {}",
        replay.address("the replay")
    ));
    actor.succeeds();
}

#[test]
fn roles_start_in_any_order_and_each_serves_metrics() {
    let scratch = Scratch::new();
    let [learner_at, replay_at] = free_addresses("127.0.0.2");
    let mut actor = scratch.start(&format!("actor --threads 1 --http 0 --learner {learner_at}"));
    actor.logs("waiting for the learner");
    assert!(actor.get("/healthz").is_some() && actor.get("/readyz").is_none());
    let run = format!("{SHORT} --set steps=1e9 --threads 1 --out run");
    let mut learner = scratch.start(&format!("learner {run} --http 0 --listen {learner_at} --replay {replay_at}"));
    learner.logs("waiting for the replay");
    let mut replay = scratch.start(&format!("replay --http 0 --listen {replay_at}"));

    wait_for("an update", || (learner.metric("cil_weights_version")? >= 2.0).then_some(()));
    assert!(learner.metric("cil_env_steps_total") >= Some(1024.0) && learner.metric("cil_updates_total") >= Some(2.0));
    assert!(replay.metric("cil_replay_inserts_total") >= Some(8.0));
    assert!(actor.metric("cil_actor_steps_total") >= Some(1024.0) && actor.metric("cil_bases_total") >= Some(1024.0));
    assert_eq!(learner.metric("cil_bases_total"), Some(0.0));
    assert!([&mut actor, &mut learner, &mut replay].into_iter().all(|role| role.get("/readyz").is_some()));

    // The learner is held so that unrolls are lost with the replay.
    learner.signal(libc::SIGSTOP);
    drop(replay);
    let _replay = scratch.start(&format!("replay --listen {replay_at}"));
    learner.signal(libc::SIGCONT);
    let version = learner.metric("cil_weights_version").unwrap();
    wait_for("more updates", || (learner.metric("cil_weights_version")? >= version + 3.0).then_some(()));
    assert_eq!(learner.metric("cil_leases_expired_total"), Some(0.0));

    scratch.start(&format!("train {run}")).fails(1, "another process is training in run");
}
