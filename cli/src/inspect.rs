use std::path::PathBuf;

use anyhow::Result;
use cil_deploy::{files::replace_file, output::print};
use cil_eval::{contact_sheet, turns, typical_observation};

use crate::policy::Player;

/// Draw a frame under several recolorings, with its bases and each channel's features
#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    player: Player,
    #[arg(short, long, value_name = "FILE.png")]
    output: PathBuf,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        self.player.file.check_output(&self.output)?;
        let (snapshot, _) = self.player.load()?;
        let png = contact_sheet(&snapshot, &typical_observation(&snapshot)?)?.to_png()?;
        replace_file(&self.output, &png)?;
        let line = |(name, turn): (String, cil_eval::Turn)| {
            format!("channel {name} {}\n", turn.to_string().replace('\n', " "))
        };
        print(turns(&snapshot)?.into_iter().map(line).collect::<String>())
    }
}
