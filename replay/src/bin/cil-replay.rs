//! `cil replay` without libtorch.

use clap::Parser;

/// Serve the replay until SIGTERM
#[derive(Parser)]
#[command(name = "cil-replay", version)]
struct Cli {
    #[command(flatten)]
    replay: cil_replay::Command,
    #[command(flatten)]
    logging: cil_deploy::Logging,
}

fn main() -> std::process::ExitCode {
    let Cli { replay, logging } = Cli::parse();
    logging.start(std::io::stderr);
    cil_deploy::finish(replay.run()).into()
}
