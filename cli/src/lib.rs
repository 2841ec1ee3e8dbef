//! The `cil` command: argument parsing, wiring and supervision.

mod bases;
mod bench;
mod certificates;
mod console;
mod doctor;
mod eval;
mod export;
mod front;
mod inspect;
mod policy;
mod presets;
mod roles;
mod run_directory;
mod serve;
mod status;
mod study;
mod wiring;

use std::ffi::OsString;

use anyhow::Result;
use cil_core::config::ConfigError;
use cil_deploy::output::print;
use clap::{CommandFactory, Parser, Subcommand};

/// Train agents from pixels that keep working when colors change
#[derive(Parser)]
#[command(name = "cil", bin_name = "cil", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: cil_deploy::Logging,
}

#[derive(Subcommand)]
enum Command {
    Train(roles::Train),
    Learner(roles::Learner),
    Replay(cil_replay::Command),
    Actor(roles::Actor),
    Study(study::Study),
    #[command(hide = true)]
    StudyRun(study::StudyRun),
    Status(status::Status),
    Doctor(doctor::Doctor),
    Certificates(certificates::Certificates),
    Eval(eval::Eval),
    Pull(cil_pull::Pull),
    Export(export::Export),
    Serve(serve::Serve),
    Inspect(inspect::Inspect),
    Bases(bases::Bases),
    Presets(presets::Presets),
    /// Download what an environment needs; safe to repeat
    Setup {
        /// procgen or dmc
        name: String,
    },
    #[command(subcommand)]
    Bench(bench::Bench),
    /// Print a script that makes a shell complete cil's commands and options
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn setup(name: &str) -> Result<()> {
    print(format_args!("{name} is ready in {}\n", cil_envs::setup(name)?.display()))
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "cil", &mut script);
    print(String::from_utf8(script)?)
}

/// An environment that does not suit its settings is a bad config.
fn blame_config(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().is_some_and(cil_envs::EnvError::is_config) {
        true => ConfigError::new(format!("{error:#}")).into(),
        false => error,
    }
}

/// tch panics when libtorch cannot allocate, on whichever thread that happens.
fn explain_lack_of_memory() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or_default();
        if ["can't allocate memory", "out of memory"].iter().any(|cause| message.contains(cause)) {
            console::exit(cil_deploy::finish(Err(anyhow::anyhow!(
                "out of memory for the network's activations: raise env.groups or algo.minibatches, \
                 or lower learner.micro_batch or cil.channels"
            ))));
        }
        usual(panic);
    }));
}

/// Runs the command line, and ends the process. `launcher` is the start of a command line that runs another `cil`.
pub fn main(launcher: Vec<OsString>, arguments: impl IntoIterator<Item = OsString>) -> ! {
    let Cli { command, logging } = Cli::parse_from(arguments);
    cil_torch::keep_freed_memory();
    explain_lack_of_memory();
    logging.start(|| console::LogWriter);
    let result = match command {
        Command::Train(train) => train.run(),
        Command::Learner(learner) => learner.run(),
        Command::Replay(replay) => replay.run(),
        Command::Actor(actor) => actor.run(),
        Command::Study(study) => study.run(launcher),
        Command::StudyRun(run) => run.run(),
        Command::Status(status) => status.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Certificates(certificates) => certificates.run(),
        Command::Eval(eval) => eval.run(),
        Command::Pull(pull) => pull.run(),
        Command::Export(export) => export.run(),
        Command::Serve(serve) => serve.run(),
        Command::Inspect(inspect) => inspect.run(),
        Command::Completions { shell } => completions(shell),
        Command::Bases(bases) => bases.run(),
        Command::Presets(presets) => presets.run(),
        Command::Setup { name } => setup(&name),
        Command::Bench(bench) => bench.run(),
    };
    console::exit(cil_deploy::finish(result.map_err(blame_config)));
}
