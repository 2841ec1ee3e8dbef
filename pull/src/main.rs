//! `cil pull` without libtorch.

use clap::Parser;

/// Download a snapshot from a learner
#[derive(Parser)]
#[command(bin_name = "cil pull")]
struct Cli {
    #[command(flatten)]
    pull: cil_pull::Pull,
    #[command(flatten)]
    logging: cil_deploy::Logging,
}

fn main() -> std::process::ExitCode {
    let Cli { pull, logging } = Cli::parse();
    logging.start(std::io::stderr);
    cil_deploy::finish(pull.run()).into()
}
