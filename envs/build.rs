//! Compiles `src/bridge/frames` into the library that the Python child loads. Cargo cannot yet depend on a `cdylib`.

use std::{env, process::Command};

fn main() {
    let variable = |name| env::var_os(name).expect("cargo sets it");
    println!("cargo::rerun-if-changed=src/bridge/frames");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/bridge/frames/mod.rs", "--crate-name=frames", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["-Copt-level=3", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.arg("--target").arg(variable("TARGET")).arg("--out-dir").arg(variable("OUT_DIR"));
    assert!(rustc.status().expect("rustc runs").success(), "cannot compile the frame library");
}
