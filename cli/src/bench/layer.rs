use std::path::PathBuf;

use anyhow::{Result, ensure};
use cil_basis::BasisKernel;
use cil_core::{
    config::{Config, ConfigError},
    seed::{Stream, generator},
};
use cil_deploy::output::{print, print_json};
use cil_nets::Network;
use tch::{Device, Kind, Tensor};

use super::least_seconds;
use crate::bases::{Options, Recording};

/// The color-invariant layer of `procgen-drac-cil`, on one core
#[derive(clap::Args)]
pub struct Layer {
    /// uint8 [T, H, W, 3]. Without them it times noise, which takes longest
    #[arg(long, value_name = "FRAMES.npy")]
    frames: Option<PathBuf>,
    /// Observations in a pass
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(i64).range(1..=4096))]
    batch: i64,
    /// Change a key of the preset
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[arg(long)]
    json: bool,
}

impl Layer {
    pub fn run(self) -> Result<()> {
        let config = crate::roles::resolve(Config::load("procgen-drac-cil", &self.set)?)?;
        let spec =
            config.basis_spec().ok_or_else(|| ConfigError::new("cil.channels = [0, 0, 0] has no layer to time"))?;
        cil_torch::init_thread();
        let (network, width) = (Network::new(&config, Device::Cpu)?, config.layout().observation_bytes() as i64);
        network.parameters().initialize(generator(config.seed, Stream::Weights, 0));
        let frames = match &self.frames {
            None => Tensor::randint(256, [self.batch, width], (Kind::Uint8, Device::Cpu)),
            Some(path) => {
                let mut recording = Recording::open(path, &Options::of(&spec))?;
                let sides = [recording.spec.frame, spec.frame].map(|frame| format!("{}x{}", frame.height, frame.width));
                ensure!(
                    recording.spec.frame == spec.frame,
                    ConfigError::new(format!("the frames are {}, and the layer takes {}", sides[0], sides[1]))
                );
                let all = Tensor::from_slice(&recording.next_batch()?).view([-1, width]);
                all.index_select(0, &Tensor::linspace(0, all.size()[0] - 1, self.batch, (Kind::Int64, Device::Cpu)))
            }
        };
        let mut bases = vec![0; self.batch as usize * spec.values()];
        BasisKernel::new(spec)?.compute(&cil_torch::to_vec(&frames), &mut bases);
        let bases = Tensor::from_slice(&bases);
        let mixers = network.mixers().detach().set_requires_grad(true);
        let pass = || network.layer(&mixers, &frames, &bases);
        let forward = least_seconds(|| drop(tch::no_grad(pass)));
        let gradient = pass().detach().flatten(0, -1);
        let both = least_seconds(|| pass().flatten(0, -1).dot(&gradient).backward());
        let [forward, both] = [forward, both].map(|seconds| seconds * 1e6 / self.batch as f64);
        match self.json {
            true => print_json(&serde_json::json!({ "forward_microseconds": forward, "both_microseconds": both })),
            false => print(format_args!("{forward:.1} microseconds per observation, and {both:.1} with gradients\n")),
        }
    }
}
