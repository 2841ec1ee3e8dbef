use std::{env, fs, path::Path};

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=cil.proto");
    let files = protox::compile(["cil.proto"], ["."])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("cil.bin"), files.encode_to_vec())?;
    let shown_as_json =
        [".cil.v1.Standing", ".cil.v1.Listing"].into_iter().fold(tonic_prost_build::configure(), |builder, name| {
            builder.type_attribute(name, "#[derive(serde::Serialize)]")
        });
    Ok(shown_as_json.bytes(".").codec_path("crate::codec::Protobuf").compile_fds(files)?)
}
