//! Device selection on a machine whose `nvidia-smi` reports a GPU that cannot be used.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::process::{SHORT, Scratch};

#[test]
fn an_unusable_gpu_is_an_error_unless_it_is_hidden() {
    let scratch = Scratch::new();
    let script = "#!/bin/sh\ncase $1 in *uuid*) printf 'GPU-1234, ';; esac\necho 'Tesla K80, 3.7, 470.57.02'\n";
    fs::write(scratch.path("nvidia-smi"), script).unwrap();
    fs::set_permissions(scratch.path("nvidia-smi"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", scratch.path("").display(), std::env::var("PATH").unwrap());
    let start =
        |command: &str, devices| scratch.start_with(command, &[("PATH", &path), ("CUDA_VISIBLE_DEVICES", devices)]);
    let train = format!("train {}", SHORT.replace("--device cpu", "--set steps=1"));
    // No real GPU has this UUID, so the result is the same on a machine that has one.
    start(&train, "GPU-1234").fails(1, "a GPU is present but unusable");
    start("doctor", "GPU-1234").fails(1, "1 of the checks failed");
    for devices in ["", "GPU-5678"] {
        assert!(start("doctor", devices).succeeds().contains("the learner will use the CPU"));
    }
    start(&train, "").succeeds();
}
