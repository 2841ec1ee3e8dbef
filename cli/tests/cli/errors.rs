use std::{fs, net::TcpListener, path::Path, process::Command};

use crate::process::{SHORT, Scratch};

#[test]
fn bad_calls_name_their_cause_and_leave_nothing_behind() {
    let scratch = Scratch::new();
    fs::write(scratch.path("broken.toml"), "seed = = 1").unwrap();
    for (arguments, cause) in [
        ("train lava-river --set algo.gama=0.9", "unknown key `algo.gama`; did you mean `algo.gamma`?"),
        ("train lava-river --set cil.neighborhood=4", "must be an odd number"),
        ("train lava-river --set env.count=-1", "env.count = -1 must be a whole number"),
        ("train procgen-ppo --set env.name=procgen:pong", "is not a Procgen game"),
        ("train lava-rivr", "did you mean `lava-river`?"),
        ("train broken.toml", "line 1"),
        ("train lava-river --device tpu", "use auto, cpu, cuda"),
        ("actor --learner https://127.0.0.1", "http://host:port"),
        ("presets procgen", "no preset"),
        ("setup atari", "atari"),
    ] {
        scratch.start(arguments).fails(2, cause);
    }
    scratch.start_with("train procgen-ppo --device cpu", &[("CIL_HOME", "empty")]).fails(1, "cil setup procgen");
    assert!(!scratch.path("runs").exists());
}

#[test]
fn a_run_outlives_the_reader_of_its_logs() {
    let (scratch, (reader, writer)) = (Scratch::new(), std::io::pipe().unwrap());
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_cil"));
    command.arg("train").args(SHORT.split_whitespace()).current_dir(scratch.path("")).stderr(writer);
    assert!(command.output().unwrap().status.success());
}

#[test]
fn a_port_in_use_is_named() {
    let (scratch, taken) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    let peer = format!("http://{address}");
    for command in [
        "replay --listen",
        "train lava-river --device cpu --http",
        &format!("learner lava-river --device cpu --out run --replay {peer} --listen"),
        &format!("actor --learner {peer} --http"),
    ] {
        scratch
            .start(&format!("{command} {address}"))
            .fails(1, &format!("cannot listen on {address}: Address already in use"));
    }
}

#[test]
fn an_actor_that_is_sent_to_the_replay_says_so() {
    let scratch = Scratch::new();
    let mut replay = scratch.start("replay --listen 0");
    scratch.start(&format!("actor --learner {}", replay.address("the replay"))).fails(1, "some other service");
}

/// The message is reached only after libtorch has confirmed that its CUDA runtime is there.
#[test]
fn the_binary_loads_libtorchs_cuda_half_and_reports_that_no_gpu_is_there() {
    let has_cuda = Path::new(env!("LIBTORCH")).join("lib/libtorch_cuda.so").exists();
    let cause = if has_cuda { "CUDA half is loaded but finds no GPU" } else { "a torch without CUDA" };
    Scratch::new().start_with("train lava-river --device cuda", &[("CUDA_VISIBLE_DEVICES", "")]).fails(1, cause);
}

#[test]
fn damaged_snapshots_and_misfit_settings_are_refused() {
    let scratch = Scratch::new();
    scratch.run(&format!("train {SHORT} --set steps=1 --out run"));
    let whole = fs::read(scratch.path("run/policy.safetensors")).unwrap();
    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    let mut newer = whole.clone();
    let version = b"\"format_version\":\"";
    newer[whole.windows(version.len()).position(|text| text == version).unwrap() + version.len()] = b'9';
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "cut off"),
        (&whole[..100], "cut off"),
        (&[], "cut off"),
        (&flipped, "checksum"),
        (&newer, "version 9"),
    ] {
        fs::write(scratch.path("bad"), bytes).unwrap();
        scratch.start("eval bad").fails(1, cause);
    }
    scratch.start("eval run/checkpoint/state.safetensors").fails(1, "it is a checkpoint");
    scratch.start("eval run --set net.hidden=3").fails(2, "fixed by the snapshot");
    scratch.start("eval run --set env.pixels=20").fails(2, "needs 14x14 frames");
}
