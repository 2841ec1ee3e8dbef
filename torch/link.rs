//! The build script of every package that links libtorch: its binaries find the library with no variable set.

pub fn libtorch() -> std::path::PathBuf {
    println!("cargo:rerun-if-env-changed=LIBTORCH");
    let link = std::env::var("LIBTORCH").expect("build from the checkout, whose .cargo/config.toml sets LIBTORCH");
    std::fs::canonicalize(link).expect("libtorch is missing: run `make setup`")
}

pub fn main() {
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", libtorch().join("lib").display());
}
