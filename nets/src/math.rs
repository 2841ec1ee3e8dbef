//! The arithmetic that a network's trunk uses. Parameters and heads are always `f32`.

use anyhow::{Result, ensure};
use cil_core::config::{Config, Precision};
use cil_torch::cuda;
use tch::{Device, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Math {
    Float,
    /// Its gradients need a scaled loss.
    Fp16,
    Bf16,
    /// Bf16, by our own CUDA kernels where they support the shapes.
    FusedBf16,
}

impl Math {
    pub(crate) fn select(config: &Config, device: Device) -> Result<Self> {
        if !device.is_cuda() {
            return Ok(Self::Float);
        }
        cuda::allow_tf32(config.gpu.precision == Precision::Tf32);
        Self::on_gpu(config, cuda::has_bf16(device))
    }

    fn on_gpu(config: &Config, has_bf16: bool) -> Result<Self> {
        ensure!(
            has_bf16 || !matches!(config.gpu.precision, Precision::Bf16 | Precision::Tf32),
            "this GPU has neither bf16 nor TF32: set gpu.precision to \"auto\", \"fp16\" or \"fp32\""
        );
        let bf16 = if config.gpu.fused_kernels { Self::FusedBf16 } else { Self::Bf16 };
        Ok(match config.gpu.precision {
            Precision::Bf16 => bf16,
            Precision::Auto if has_bf16 && config.is_proven_on_gpu() => bf16,
            Precision::Fp16 => Self::Fp16,
            Precision::Auto | Precision::Tf32 | Precision::Fp32 => Self::Float,
        })
    }

    /// The type of activations.
    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Float => Kind::Float,
            Self::Fp16 => Kind::Half,
            Self::Bf16 | Self::FusedBf16 => Kind::BFloat16,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_real_card_has_proven_is_fast_by_default() {
        for (preset, setting, has_bf16, math, graphs) in [
            ("procgen-ppo", "seed=0", true, Some(Math::FusedBf16), true),
            ("procgen-ppo", "seed=0", false, Some(Math::Float), true),
            ("procgen-ppo", "gpu.precision=fp16", false, Some(Math::Fp16), true),
            ("procgen-ppo", "gpu.precision=bf16", false, None, true),
            ("procgen-drac", "seed=0", true, Some(Math::Float), false),
            ("lava-impala", "seed=0", true, Some(Math::Float), false),
            ("reach-sac", "seed=0", true, Some(Math::Float), false),
            ("reach-sac", "gpu={precision='bf16', graphs=true}", true, Some(Math::FusedBf16), true),
        ] {
            let config = Config::load(preset, &[setting.into()]).unwrap();
            let found = (Math::on_gpu(&config, has_bf16).ok(), config.uses_graphs());
            assert_eq!(found, (math, graphs), "{preset} with {setting}");
        }
    }
}
