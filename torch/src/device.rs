//! From `--device` to a device that exists.

use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use tch::{Device, Kind, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => (other.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda))
                .ok_or("use auto, cpu, cuda or cuda:N"),
        }
    }
}

impl std::fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

impl DeviceChoice {
    /// Call this before any tensor exists.
    pub fn resolve(self) -> Result<Device> {
        match self {
            Self::Cpu => Ok(Device::Cpu),
            Self::Cuda(index) => gpu(index).context("--device cuda does not work here, and --device cpu would"),
            Self::Auto => match driver_installed().then(|| gpu(0)) {
                Some(Ok(device)) => Ok(device),
                failure => fall_back_to_cpu(failure.and_then(Result::err)),
            },
        }
    }
}

/// Selects the CPU only if no GPU is visible. `failure` is why the first GPU cannot be used, if it was tried.
fn fall_back_to_cpu(failure: Option<anyhow::Error>) -> Result<Device> {
    let check = || {
        let cards = crate::fit::cards()?;
        let Some(card) = cards.first() else { return Ok(Device::Cpu) };
        card.check(crate::fit::cuda_build()?)?;
        Err(failure.unwrap_or_else(|| anyhow!("the {} has no driver library, libcuda.so.1", card.name)))
    };
    check().context("a GPU is present but unusable; --device cpu trains without it")
}

fn driver_installed() -> bool {
    // SAFETY: loading NVIDIA's driver library has no effect until it is called.
    unsafe { libloading::Library::new("libcuda.so.1") }.map(std::mem::forget).is_ok()
}

fn gpu(index: usize) -> Result<Device> {
    crate::cuda::load()?;
    ensure!(tch::utils::has_cudart(), "libtorch started before its CUDA half was loaded");
    let count = if driver_installed() { tch::Cuda::device_count() as usize } else { 0 };
    ensure!(count > 0, "libtorch's CUDA half is loaded but finds no GPU; check `nvidia-smi`");
    ensure!(index < count, "there is no GPU {index}: this machine has {count}, numbered from 0");
    // A card that the build has no code for fails only at its first kernel.
    let works = Tensor::f_ones([1], (Kind::Float, Device::Cuda(index))).and_then(|ones| ones.f_double_value(&[0]));
    ensure!(works.is_ok(), "GPU {index} cannot run this build of torch, or has no free memory; run `cil doctor`");
    tch::Cuda::cudnn_set_benchmark(true);
    Ok(Device::Cuda(index))
}
