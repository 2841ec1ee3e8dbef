//! Training on augmented observations: plainly, with DrAC (Raileanu et al., 2020) or with Rand-FM (Lee et al., 2020).

use std::cell::LazyCell;

use cil_core::config::AugmentLoss;
use cil_nets::{
    Head, Network, Outputs,
    augment::{Augmenter, Noise, Purpose},
};
use tch::Tensor;

/// What the algorithm's own loss sees, and the loss `[B]` that is added to it.
pub fn forward(
    network: &Network,
    augmenter: &Augmenter,
    [frames, bases]: &[Tensor; 2],
    noise: &Noise,
) -> (Outputs, Option<Tensor>) {
    let mixers = network.mixers();
    // A crop follows the layer, so both passes share it.
    let images = LazyCell::new(|| network.layer(&mixers, frames, bases));
    let recolored = augmenter.recolor(frames, noise).map(|[frames, bases]| network.layer(&mixers, &frames, &bases));
    let features = network.encode(recolored.as_ref().unwrap_or_else(|| &images), augmenter.shifts(noise).as_ref());
    let (augmented, clean) = (network.heads(&features), || network.heads(&network.encode(&images, None)));
    match augmenter.config().loss {
        AugmentLoss::Plain => (augmented, None),
        AugmentLoss::Svea => unreachable!("a checked config has SVEA only with SAC"),
        AugmentLoss::Drac => {
            let clean = clean();
            let loss = drac(network.head(), &clean, &augmented, noise);
            (clean, Some(loss))
        }
        AugmentLoss::RandFm => {
            let loss = (&augmented.hidden - tch::no_grad(clean).hidden).square().mean_dim(1, false, None);
            (augmented, Some(loss))
        }
    }
}

fn drac(head: Head, clean: &Outputs, augmented: &Outputs, noise: &Noise) -> Tensor {
    let width = if let Head::Normal(width) = head { width as i64 } else { 1 };
    let actions = head.draw(&clean.policy.detach(), &noise.uniform(Purpose::Action, width));
    (&augmented.values - clean.values.detach()).square() * 0.5 - head.judge(&augmented.policy, &actions).0
}

#[cfg(test)]
mod tests {
    use cil_core::{
        config::Config,
        seed::{Stream, generator},
    };
    use cil_nets::gradients;
    use cil_torch::to_vec;
    use tch::{Device, Kind};

    use super::*;

    fn noise(count: i64) -> Noise {
        Noise::new(&Tensor::arange(count, (Kind::Int64, Device::Cpu)))
    }

    /// Its mean is the cross-entropy of the two policies plus half the squared gap of the values.
    #[test]
    fn dracs_loss_has_the_expectation_of_its_formula_and_leaves_the_clean_pass_alone() {
        let logs = |probabilities: [f32; 3]| probabilities.map(f32::ln).to_vec();
        let discrete = -(0.7 * 0.2f64.ln() + 0.1 * 0.5f64.ln() + 0.2 * 0.3f64.ln());
        let normal = 2f64.ln() + std::f64::consts::TAU.ln() / 2.0 + (0.5f64.powi(2) + 1.5f64.powi(2)) / (2.0 * 4.0);
        for (head, policies, cross_entropy) in [
            (Head::Categorical(3), [logs([0.7, 0.1, 0.2]), logs([0.2, 0.5, 0.3])], discrete),
            (Head::Normal(1), [vec![1.0, 0.5f32.ln()], vec![-0.5, 2f32.ln()]], normal),
        ] {
            let [clean, augmented] = [(0, 1.0f32), (1, 1.6)].map(|(at, value)| Outputs {
                policy: Tensor::from_slice(&policies[at]).repeat([50_000, 1]).set_requires_grad(true),
                values: Tensor::from_slice(&[value]).repeat(50_000).set_requires_grad(true),
                hidden: Tensor::new(),
            });
            let loss = drac(head, &clean, &augmented, &noise(50_000)).mean(None);
            assert!((loss.double_value(&[]) - (cross_entropy + 0.18)).abs() < 5e-3, "{head:?}: {loss}");
            loss.backward();
            assert!(
                augmented.values.grad().defined() && !clean.values.grad().defined() && !clean.policy.grad().defined()
            );
        }
    }

    #[test]
    fn each_loss_trains_on_the_frames_that_its_paper_names() {
        for loss in ["plain", "drac", "rand-fm"] {
            let settings = ["cil.channels=[0,0,0]", "augment.color=conv", &format!("augment.loss={loss}")];
            let config = Config::load("lava-river", &settings.map(String::from)).unwrap();
            let network = Network::new(&config, Device::Cpu).unwrap();
            let augmenter = Augmenter::new(&config, Device::Cpu, network.math()).unwrap();
            network.parameters().initialize(generator(0, Stream::Weights, 0));
            let frames =
                Tensor::arange(6 * 588, (Kind::Int64, Device::Cpu)).square().remainder(251).to_kind(Kind::Uint8);
            let [recolored, none] = augmenter.recolor(&frames, &noise(6)).unwrap();
            let [clean, augmented] =
                [&frames, &recolored].map(|frames| network.forward(&network.mixers(), frames, &none));
            let (seen, added) = forward(&network, &augmenter, &[frames, none], &noise(6));
            assert!(!clean.policy.equal(&augmented.policy));
            assert!(seen.policy.equal(if loss == "drac" { &clean.policy } else { &augmented.policy }), "{loss}");
            assert_eq!(added.is_some(), loss != "plain");
            if loss == "rand-fm" {
                let (added, [ours, theirs]) =
                    (added.unwrap(), [&augmented, &clean].map(|side| to_vec::<f32>(&side.hidden)));
                let gaps: Vec<_> = ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs).collect();
                for (gaps, found) in gaps.chunks(128).zip(to_vec::<f32>(&added)) {
                    assert!((gaps.iter().map(|gap| gap * gap).sum::<f32>() / 128.0 - found).abs() < 1e-6);
                }
                let bias = &network.parameters().under("dense")[1];
                let through_augmented = (&augmented.hidden * Tensor::from_slice(&gaps).view([6, 128]) / 64.0).sum(None);
                let [found, wanted] =
                    [added.sum(None), through_augmented].map(|loss| gradients(&loss, [bias]).remove(0));
                assert!(found.allclose(&wanted, 1e-4, 1e-6, false));
            }
        }
    }
}
