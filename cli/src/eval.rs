use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use cil_core::config::ConfigError;
use cil_deploy::output::{print, print_json};
use cil_eval::{EnvPool, EvalOptions, VideoFile, evaluate_recolorings, save_tracks};

use crate::{policy::Player, roles::Cores};

const RECOLORING_KEYS: [&str; 7] = [
    "env.hue",
    "env.channel_order",
    "env.brightness",
    "env.contrast",
    "env.gamma",
    "env.saturation",
    "env.white_balance",
];

/// Play episodes with a snapshot
#[derive(clap::Args)]
pub struct Eval {
    #[command(flatten)]
    player: Player,
    #[arg(long, value_name = "N", default_value = "100", value_parser = episodes)]
    episodes: usize,
    /// Take the likeliest discrete action instead of drawing one; continuous ones are always the mean
    #[arg(long)]
    greedy: bool,
    /// Run that many episodes under each of 21 changes of channel order, hue and lighting, and report the retention
    #[arg(long, conflicts_with_all = ["video", "record"])]
    recolorings: bool,
    /// Save the first environment's episodes as a .gif or, with ffmpeg, a .mp4, .webm, .mkv or .mov
    #[arg(long, value_name = "FILE")]
    video: Option<PathBuf>,
    /// Save every observation with its action and reward, as numpy arrays
    #[arg(long, value_name = "FILE.npz")]
    record: Option<PathBuf>,
    #[command(flatten)]
    cores: Cores,
    #[arg(long)]
    json: bool,
}

fn episodes(text: &str) -> Result<usize, &'static str> {
    let count = cil_core::whole_number(text).filter(|count| (1..=10_000_000).contains(count));
    count.map(|count| count as usize).ok_or("must be a whole number from 1 to 10,000,000")
}

impl Eval {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.video.is_none() || self.video != self.record,
            ConfigError::new("--video and --record name one file")
        );
        let video = self.video.as_deref().map(VideoFile::new).transpose()?;
        let (snapshot, changed) = self.player.load()?;
        self.video.iter().chain(&self.record).try_for_each(|output| self.player.file.check_output(output))?;
        rayon::ThreadPoolBuilder::new().num_threads(self.cores.count()).build_global()?;
        let options = EvalOptions { greedy: self.greedy, ..EvalOptions::new(self.episodes) };
        if self.recolorings {
            if let Some(key) = changed.iter().find(|key| RECOLORING_KEYS.contains(&key.as_str())) {
                bail!(ConfigError::new(format!("--recolorings sets {key} itself")));
            }
            let table = evaluate_recolorings(&snapshot, options)?;
            return if self.json { print_json(&table) } else { print(table) };
        }
        let recorded = if self.record.is_some() { usize::MAX } else { video.is_some().into() };
        let (found, tracks) = EnvPool::default().evaluate_and_record(&snapshot, options, recorded)?;
        if self.json {
            print_json(&found)?;
        } else {
            let success = found.success_rate.map_or(String::new(), |rate| format!(", success {rate:.3}"));
            let (mean, stderr, episodes) = (found.mean_return, found.stderr, found.episodes);
            print(format_args!("return {mean:.3} ± {stderr:.3}{success} over {episodes} episodes\n"))?;
        }
        video.map_or(Ok(()), |video| video.write(snapshot.config.layout(), &tracks[0]))?;
        self.record.map_or(Ok(()), |path| save_tracks(&path, &snapshot.config, &tracks))
    }
}
