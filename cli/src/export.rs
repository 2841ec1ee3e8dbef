use std::path::PathBuf;

use anyhow::Result;
use cil_deploy::files::replace_file;

use crate::policy::PolicyFile;

/// Write a snapshot as an ONNX model that takes raw frames and gives actions
#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    policy: PolicyFile,
    #[arg(short, long, value_name = "FILE.onnx")]
    output: PathBuf,
}

impl Export {
    pub fn run(self) -> Result<()> {
        self.policy.check_output(&self.output)?;
        let model = cil_export::to_onnx(&self.policy.load()?)?;
        replace_file(&self.output, &model)
    }
}
