//! Dynamic loss scaling, which keeps small gradients from vanishing in fp16. It never waits for the device.

use cil_torch::Shared;
use tch::{Device, Kind, Tensor};

use crate::gradients;

/// Low enough that a run's first gradients fit, so a resume can start from it again.
const FIRST: f64 = 1024.0;
const LARGEST: f64 = (1 << 24) as f64;
const UPDATES_TO_DOUBLE: f64 = 500.0;

#[derive(Clone)]
pub(crate) struct LossScale(Shared);

impl LossScale {
    pub fn new(device: Device) -> Self {
        Self(Tensor::full([], FIRST, (Kind::Float, device)).into())
    }

    /// As one vector. One that overflows counts as zero and halves the scale. With no scale left to blame it stays as it
    /// is, and stops the run.
    pub fn gradient<'a>(&self, loss: &Tensor, leaves: impl IntoIterator<Item = &'a Tensor>) -> Tensor {
        let scale = &*self.0;
        let gradient = Tensor::cat(&gradients(&(loss * scale), leaves), 0) / scale;
        let overflowed = gradient.isfinite().all().logical_not().logical_and(&scale.greater(1.0));
        let grown = (scale * UPDATES_TO_DOUBLE.recip().exp2()).clamp_max(LARGEST);
        scale.shallow_clone().copy_(&(scale * 0.5).where_self(&overflowed, &grown));
        gradient.masked_fill(&overflowed, 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gradient of each update, for a loss whose true gradient is `slope` and passes through fp16.
    fn found(slope: f64, updates: usize) -> Vec<f64> {
        let (scale, weight) = (LossScale::new(Device::Cpu), Tensor::from(1f32).set_requires_grad(true));
        let loss = || weight.to_kind(Kind::Half).to_kind(Kind::Float) * slope;
        (0..updates).map(|_| scale.gradient(&loss(), [&weight]).double_value(&[0])).collect()
    }

    #[test]
    fn the_scale_grows_until_a_tiny_gradient_shows() {
        let found = found(1e-11, 7500);
        assert_eq!(found[0], 0.0);
        assert!((found[7499] / 1e-11 - 1.0).abs() < 1e-3, "{}", found[7499]);
    }

    #[test]
    fn an_overflow_is_left_out_and_stays_rare() {
        let found = found(1000.0, 2000);
        assert_eq!(found[..4], [0.0; 4]);
        assert!(found.iter().all(|&gradient| gradient == 0.0 || (gradient - 1000.0).abs() < 1.0));
        assert_eq!(found[4..].iter().filter(|&&gradient| gradient == 0.0).count(), 4);
    }

    #[test]
    fn a_gradient_that_no_scale_mends_comes_through() {
        assert_eq!(found(f64::NAN, 11).iter().position(|gradient| gradient.is_nan()), Some(10));
    }
}
