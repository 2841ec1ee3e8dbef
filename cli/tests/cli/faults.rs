//! Real processes under seeded kills and stalls. `CIL_FAULTS` sets how many faults each run gets.

use std::{
    fs,
    time::{Duration, Instant},
};

use cil_core::seed::Generator;
use rand::{RngExt, SeedableRng};

use crate::process::{Process, SHORT, Scratch, effort, free_addresses, wait_for};

const REPLAY: usize = 0;
const LEARNER: usize = 1;
const ACTOR: usize = 2;

/// Trains `run` twice: in one process, and as a cluster whose actors go from 1 to 4 to 2 while the roles that `victim`
/// picks are killed or stopped. A fault comes every `stride` steps.
fn faults_change_nothing(
    host: &str,
    run: &str,
    stride: u64,
    faults: u64,
    victim: impl Fn(u64, &mut Generator) -> (usize, i32),
) {
    let scratch = Scratch::new();
    let run = format!(
        "{run} --set steps={} --set learner.checkpoint_seconds=0.1 --set learner.lease_seconds=2",
        stride * (faults + 3)
    );
    scratch.run(&format!("train {run} --out calm"));

    let [replay, learner] = free_addresses(host);
    let commands = [
        format!("replay --listen {replay} --dir table"),
        format!("learner {run} --out run --listen {learner} --replay {replay}"),
        format!("actor --threads 1 --learner {learner}"),
    ];
    let mut roles: Vec<_> = commands.iter().map(|command| scratch.start(command)).collect();
    let step = || scratch.logged_steps("run").last().copied().unwrap_or(0);
    let (mut rng, mut slowest_return) = (Generator::seed_from_u64(effort("CIL_FAULT_SEED", 0)), [Duration::ZERO; 3]);
    for fault in 0..faults {
        roles.resize_with(ACTOR + [1, 4, 2][(3 * fault / faults) as usize], || scratch.start(&commands[ACTOR]));
        wait_for("progress", || {
            (roles.iter_mut().all(Process::is_running) && step() > stride * (fault + 1)).then_some(())
        });
        std::thread::sleep(Duration::from_millis(rng.random_range(0..30)));
        let (role, signal) = victim(fault, &mut rng);
        let at = if role == ACTOR { rng.random_range(ACTOR..roles.len()) } else { role };
        roles[at].signal(signal);
        std::thread::sleep(Duration::from_millis(
            rng.random_range(100..if signal == libc::SIGKILL { 1500 } else { 3000 }),
        ));
        if signal == libc::SIGSTOP {
            roles[at].signal(libc::SIGCONT);
            continue;
        }
        roles[at] = scratch.start(&commands[role]);
        let (returned, mut lowest) = (Instant::now(), step());
        // A learner first drops the lines past its checkpoint.
        wait_for("work to flow", || {
            (std::mem::replace(&mut lowest, step()) < lowest || !roles[LEARNER].is_running()).then_some(())
        });
        slowest_return[role] = slowest_return[role].max(returned.elapsed());
    }
    let learner = roles.remove(LEARNER);
    assert!(!learner.log().contains("lost its steps"));
    learner.succeeds();
    println!(
        "{faults} faults; the longest until work flowed after a replay, learner, actor came back: {slowest_return:.2?}"
    );
    assert_eq!(scratch.weights_hash("run"), scratch.weights_hash("calm"));
    assert_eq!(scratch.logged_steps("run"), scratch.logged_steps("calm"));
}

/// Each pair of role and signal comes once before chance takes over.
fn any_fault(fault: u64, rng: &mut Generator) -> (usize, i32) {
    let pick = if fault < 6 { fault as usize } else { rng.random_range(0..6) };
    (pick % 3, [libc::SIGKILL, libc::SIGSTOP][pick / 3])
}

fn kill_each_role(fault: u64, _: &mut Generator) -> (usize, i32) {
    (fault as usize % 3, libc::SIGKILL)
}

#[test]
fn ppo_on_lava_ends_with_the_same_weights() {
    faults_change_nothing("127.0.0.4", SHORT, 20_000, effort("CIL_FAULTS", 6), any_fault);
}

#[test]
fn impala_ends_with_the_same_weights() {
    let run = "lava-impala --device cpu --set env.name=lava-harvest --set env.groups=4 --set env.time_limit=20";
    faults_change_nothing("127.0.0.13", run, 20_000, effort("CIL_FAULTS", 3), any_fault);
}

#[test]
fn ppo_on_procgen_ends_with_the_same_weights() {
    cil_envs::setup("procgen").unwrap();
    let run = "procgen-ppo --device cpu --set env.count=4 --set env.groups=4 --set algo.unroll=16 --set algo.epochs=1 \
        --set algo.minibatches=2";
    faults_change_nothing("127.0.0.5", run, 400, 3, kill_each_role);
}

/// One insert lost or doubled would change every later batch.
#[test]
fn sac_ends_with_the_same_weights() {
    let faults = effort("CIL_FAULTS", 3);
    let victim =
        |fault, rng: &mut Generator| if fault % 6 < 3 { kill_each_role(fault, rng) } else { (REPLAY, libc::SIGKILL) };
    faults_change_nothing("127.0.0.6", crate::sac::SHORT, 2500, faults, victim);
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before() {
    let scratch = Scratch::new();
    let train = format!("train {SHORT} --set learner.checkpoint_seconds=0");
    scratch.run(&format!("{train} --out calm"));
    let newest = scratch.path("run/checkpoint/state.safetensors");
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| {
            let at = bytes.windows(10).position(|window| window == b"adam_steps").unwrap();
            bytes[at + 13] ^= 1;
        },
    ];
    scratch.run(&format!("{train} --out run"));
    for damage in damages {
        let mut bytes = fs::read(&newest).unwrap();
        damage(&mut bytes);
        fs::write(&newest, &bytes).unwrap();
        let mut resumed = scratch.start(&format!("{train} --out run"));
        resumed.logs("resumes from the one before");
        resumed.succeeds();
        assert_eq!(scratch.weights_hash("run"), scratch.weights_hash("calm"));
        assert_eq!(fs::read(newest.with_file_name("damaged.safetensors")).unwrap(), bytes);
    }
    for name in ["state.safetensors", "previous.safetensors"] {
        fs::write(newest.with_file_name(name), "").unwrap();
    }
    scratch.start(&format!("{train} --out run")).fails(1, "previous.safetensors");
}

#[test]
fn an_actor_of_one_run_is_refused_by_another() {
    let scratch = Scratch::new();
    let [replay_at, learner_at] = free_addresses("127.0.0.7");
    let _replay = scratch.start(&format!("replay --listen {replay_at}"));
    let learner = |out| {
        scratch
            .start(&format!("learner {SHORT} --set steps=1e9 --listen {learner_at} --replay {replay_at} --out {out}"))
    };
    let (first, mut actor) = (learner("first"), scratch.start(&format!("actor --threads 1 --learner {learner_at}")));
    let run = actor.logs(" in run ");
    drop(first);
    let _second = learner("second");
    actor.fails(1, &format!("this actor has been working for run {run}"));
}
