//! Random numbers that are a hash of each sample's key. They are made on the key's device, also inside a CUDA graph,
//! and are the same however a batch is shared out.

use tch::{Kind, Tensor};

#[derive(Clone, Copy)]
pub enum Purpose {
    Crop = 1,
    Choice,
    Clean,
    Conv,
    Jitter,
    Action,
}

/// `[B, 1]`
pub struct Noise(Tensor);

/// Permutes the numbers below 2^32. No product overflows an `i64`.
fn scramble(keys: Tensor) -> Tensor {
    let fold = |x: Tensor| x.bitwise_right_shift_tensor_scalar(16).bitwise_xor_tensor(&x);
    let spread = |x: Tensor| (fold(x) * 0x45d_9f3b_i64).bitwise_and(0xffff_ffff_i64);
    fold(spread(spread(keys.bitwise_and(0xffff_ffff_i64))))
}

impl Noise {
    /// `keys` `[B]` tell the samples apart.
    pub fn new(keys: &Tensor) -> Self {
        Self(scramble(keys.unsqueeze(1)))
    }

    /// `[B, count]`, strictly between 0 and 1.
    pub fn uniform(&self, purpose: Purpose, count: i64) -> Tensor {
        let places = Tensor::arange(count, (Kind::Int64, self.0.device())) * 8 + purpose as i64;
        let bits = scramble(self.0.bitwise_xor_tensor(&scramble(places))).bitwise_right_shift_tensor_scalar(9);
        (bits.to_kind(Kind::Float) + 0.5) / f64::from(1 << 23)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_uniform_and_independent() {
        let noise = Noise::new(&Tensor::arange(40_000, (Kind::Int64, tch::Device::Cpu)));
        let own = Tensor::cat(&[noise.uniform(Purpose::Crop, 5), noise.uniform(Purpose::Choice, 5)], 1);
        let with_neighbors = Tensor::cat(&[own.roll(1, 0), own], 1).tr();
        let correlations = with_neighbors.corrcoef().fill_diagonal_(0.0, false);
        assert!(correlations.abs().max().double_value(&[]) < 0.02);
        let counts = with_neighbors.histc(20);
        assert!((counts / 40_000.0 - 1.0).abs().max().double_value(&[]) < 0.03);
    }
}
