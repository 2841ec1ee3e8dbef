//! Getting snapshots from a learner, without libtorch.

mod source;

use std::path::PathBuf;

use anyhow::Result;
use cil_core::config::ConfigError;
use cil_deploy::{
    Credentials,
    files::replace_file,
    output::{check_folder, print, print_json},
};
use cil_proto::{
    connection::Url,
    snapshots::{Parcel, Version},
    wire::{Listing, listing::Entry},
};
pub use source::Source;

/// Download a snapshot from a learner
#[derive(clap::Args)]
pub struct Pull {
    /// The learner's gRPC address
    #[arg(default_value = "http://127.0.0.1:7070")]
    url: Url,
    /// latest (the weights of this moment), best (by evaluation) or a step
    #[arg(long, default_value = "latest")]
    version: Version,
    /// Replaced atomically
    #[arg(short, long, value_name = "FILE", required_unless_present = "list")]
    output: Option<PathBuf>,
    /// Replace the file with each new latest or best, until the run is complete
    #[arg(long)]
    follow: bool,
    /// Only list the snapshots and their evaluations
    #[arg(long, conflicts_with_all = ["output", "follow", "version"])]
    list: bool,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: Credentials,
}

impl Pull {
    pub fn run(self) -> Result<()> {
        cil_deploy::runtime()?.block_on(async {
            let mut source = Source::new(&self.url, &self.credentials.load()?)?;
            let Some(output) = &self.output else {
                let listing = source.list().await?;
                return if self.json { print_json(&listing) } else { print(table(&listing)) };
            };
            check_folder(output)?;
            let save = async |Parcel { label, file }| {
                replace_file(output, &file)?;
                match self.json {
                    true => print_json(&serde_json::json!({ "step": label.version, "sha256": label.sha256 })),
                    false => print(format_args!("pulled step {} into {}\n", label.version, output.display())),
                }
            };
            if self.follow {
                return source.follow(self.version.followable().map_err(ConfigError::new)?, save).await;
            }
            save(source.get(self.version).await?).await
        })
    }
}

fn table(Listing { snapshots, latest, best }: &Listing) -> String {
    let line = |&Entry { version, evaluation }: &Entry| {
        let names = [("latest", Some(*latest)), ("best", *best)].into_iter().filter(|(_, step)| *step == Some(version));
        let names = names.map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        let score = evaluation.map_or(String::new(), |score| {
            format!("return {:.3} ± {:.3} over {} episodes", score.mean_return, score.stderr, score.episodes)
        });
        format!("{version:>12}  {names:<14}{score}").trim_end().to_owned() + "\n"
    };
    snapshots.iter().map(line).collect()
}
