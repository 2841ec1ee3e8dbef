mod actors;
mod layer;
mod replay;
mod serve;
mod training;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use cil_deploy::output::{print, print_json};
use cil_torch::DeviceChoice;

use crate::bases::{Options, Recording};

/// Time a part of cil on this machine
#[derive(clap::Subcommand)]
pub enum Bench {
    /// The bases kernel, on one core
    Bases {
        /// uint8 [T, H, W, 3]
        #[arg(long, value_name = "FRAMES.npy")]
        frames: PathBuf,
        #[command(flatten)]
        options: Options,
        #[arg(long)]
        json: bool,
    },
    /// Training from end to end on the GPU: PPO without and with CiL, DrAC and SAC
    Gpu(training::Training),
    /// PPO alone on the CPU, which takes minutes
    Cpu(training::Training),
    Actors(actors::Actors),
    Layer(layer::Layer),
    Replay(replay::Replay),
    Serve(serve::Serve),
}

impl Bench {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Actors(actors) => actors.run(),
            Self::Gpu(training) => training.run(DeviceChoice::Cuda(0)),
            Self::Cpu(training) => training.run(DeviceChoice::Cpu),
            Self::Layer(layer) => layer.run(),
            Self::Replay(replay) => replay.run(),
            Self::Serve(serve) => serve.run(),
            Self::Bases { frames, options, json } => {
                let microseconds = time_bases(Recording::open(&frames, &options)?)?;
                match json {
                    true => print_json(&serde_json::json!({ "microseconds_per_observation": microseconds })),
                    false => print(format_args!("{microseconds:.2} microseconds per observation\n")),
                }
            }
        }
    }
}

/// Over the file's first batch, in microseconds per observation.
fn time_bases(mut recording: Recording) -> Result<f64> {
    let batch = recording.next_batch()?;
    let mut bases = vec![0; recording.values(&batch)];
    let seconds = least_seconds(|| recording.kernel.compute(&batch, std::hint::black_box(&mut bases)));
    Ok(seconds * 1e6 / (bases.len() / recording.spec.values()) as f64)
}

/// The fastest of the passes that fit into a second.
fn least_seconds(mut work: impl FnMut()) -> f64 {
    let (started, mut fastest) = (Instant::now(), Duration::MAX);
    while started.elapsed().as_secs() < 1 {
        let pass = Instant::now();
        work();
        fastest = fastest.min(pass.elapsed());
    }
    fastest.as_secs_f64()
}
