//! Compiles the two C++ shims.

use std::path::{Path, PathBuf};

mod link;

fn main() {
    link::main();
    println!("cargo:rerun-if-changed=shim");
    let torch = link::libtorch();
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(1).warnings(false).include(torch.join("include"));
    build.clone().file("shim/torch.cpp").compile("cil_torch");

    // The CUDA shim is a library of its own, so that CPU processes never load libtorch's CUDA half.
    let library = PathBuf::from(std::env::var("OUT_DIR").unwrap()).join("libcil_cuda.so");
    if !torch.join("lib/libtorch_cuda.so").exists() {
        return std::fs::write(library, []).unwrap();
    }
    let status = build
        .includes(cuda_headers(&torch))
        .get_compiler()
        .to_command()
        .args(["-shared", "-s", "shim/cuda.cpp", "-ltorch_cuda", "-lc10_cuda", "-ltorch_cpu", "-lc10", "-L"])
        .arg(torch.join("lib"))
        .arg("-o")
        .arg(library)
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the CUDA shim did not compile: run `make setup`");
}

/// NVIDIA's wheels lie beside torch's, each with its own headers.
fn cuda_headers(torch: &Path) -> Vec<PathBuf> {
    let packages = std::fs::read_dir(torch.with_file_name("nvidia")).expect("NVIDIA's wheels are missing");
    packages.map(|package| package.unwrap().path().join("include")).collect()
}
