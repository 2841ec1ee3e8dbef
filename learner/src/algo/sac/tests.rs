use cil_nets::gradients;

use super::*;

const SIZE: i64 = 6;

/// An updater on a fixed, varied batch, with shifts and a target encoder.
fn updater(settings: &[&str], threads: usize) -> Updater {
    cil_torch::init_thread();
    let usual =
        ["algo.batch=6", "algo.shift=0.2", "algo.encoder_tau=0.25", "algo.actor_every=2", "algo.temperature=0.3"];
    let settings: Vec<_> = usual.iter().chain(settings).map(|text| text.to_string()).collect();
    let config = Config::load("reach-sac", &settings).unwrap();
    let layout = config.layout();
    let wave = |shape: &[i64]| {
        Tensor::arange(shape.iter().product::<i64>(), (Kind::Double, Device::Cpu)).square().sin().view(shape)
    };
    let batch = Batch {
        frames: (wave(&[2, SIZE, 3 * layout.frame_bytes() as i64]).abs() * 255.0).to_kind(Kind::Uint8).into(),
        bases: (wave(&[2, SIZE, layout.basis_values as i64]) * 2e4).to_kind(Kind::Int16).into(),
        scalars: wave(&[SIZE, 5]).abs().to_kind(Kind::Float).into(),
    };
    let mut updater = Updater::new(&config, Device::Cpu, threads, batch).unwrap();
    updater.begin_round(0);
    (0..3).for_each(|update| _ = updater.update(update));
    updater
}

/// Each loss is written out by itself and differentiated by its own parameters alone.
#[test]
fn one_pass_gives_each_part_the_gradient_of_its_own_loss() {
    let Updater { inputs, config, rows, .. } = &updater(&[], 1);
    let Inputs { network, critics, target_critics, batch, .. } = inputs;
    let encode = |network: &Network, side| {
        let shifts = inputs.shifts.as_ref().unwrap().get(side);
        network
            .encode(&network.layer(&network.mixers(), &batch.frames.get(side), &batch.bases.get(side)), Some(&shifts))
    };
    let draw = |side| {
        let ([mean, log_std], noise) = (network.actor(&encode(network, side)), inputs.noise.get(side));
        let action = (mean + &noise * log_std.exp()).tanh();
        let density =
            (noise.square() * -0.5).exp() / (log_std.exp() * std::f64::consts::TAU.sqrt()) / (-action.square() + 1.0);
        (action, density.log().sum_dim_intlist(1, false, None))
    };
    let least = |critics: &Critics, features: &Tensor, actions: &Tensor| {
        let [first, second] = critics.values(&critics.project(features), actions);
        first.minimum(&second)
    };
    let log_temperature = inputs.log_temperature.detach().set_requires_grad(true);
    let ((actions, log_probs), (next_actions, next_log_probs), temperature) = (draw(0), draw(1), log_temperature.exp());
    let column = |at| batch.scalars.select(1, at);
    let future = least(target_critics, &encode(inputs.target_network.as_ref().unwrap(), 1), &next_actions);
    let target = (column(2) + column(3) * (future - &temperature * next_log_probs)).detach();
    let [first, second] = critics.values(&critics.project(&encode(network, 0)), &batch.scalars.narrow(1, 0, 2));
    let critic_loss = (((&first - &target).square() + (&second - &target).square()) * column(4)).mean(None);
    let actor_loss = (temperature.detach() * &log_probs - least(critics, &encode(network, 0), &actions)).mean(None);
    let temperature_loss = (log_temperature.exp() * (-log_probs + 2.0).detach()).mean(None);

    let encoder = network.encoder_leaves();
    let wanted = [
        gradients(&critic_loss, critics.parameters().leaves().iter().chain(encoder)),
        gradients(&actor_loss, &network.parameters().leaves()[encoder.len()..]),
        gradients(&temperature_loss, [&log_temperature]),
    ];
    for (with_actor, parts) in [(true, 3), (false, 1)] {
        let (got, mut at) = (gradient(inputs, &config.algo, rows, with_actor), 0);
        for part in wanted[..parts].iter().flatten() {
            let gap = (got.narrow(0, at, part.size()[0]) - part).norm() / part.norm();
            assert!(gap.double_value(&[]) < 1e-3, "at {at}: {gap}");
            at += part.size()[0];
        }
        let errors = ((&first - &target).abs() + (&second - &target).abs()) / 2.0;
        assert!(got.slice(0, at + REPORTED.len() as i64, None, 1).allclose(&errors, 1e-4, 1e-4, false));
    }
}

#[test]
fn the_actor_and_the_targets_move_only_on_their_turn_and_by_their_shares() {
    let mut updater = updater(&["algo.tau=0.125"], 1);
    let state = |Updater { inputs, parts, .. }: &Updater| {
        let target_encoder = split_encoder(inputs.target_network.as_ref().unwrap()).0;
        [inputs.target_critics.parameters().vector(), &target_encoder, &parts[2].weights, &parts[3].weights]
            .map(Tensor::copy)
    };
    let before = state(&updater);
    assert!(!updater.update(3) && state(&updater) == before);
    assert!(updater.update(4));
    let after = state(&updater);
    for (part, share) in [(0, 0.125), (1, 0.25)] {
        let wanted = &before[part] * (1.0 - share) + &updater.parts[part].weights * share;
        assert!(after[part].allclose(&wanted, 1e-6, 1e-7, false));
    }
    assert!(after.iter().zip(before).all(|(after, before)| !after.equal(&before)));
}

#[test]
fn threads_never_change_the_weights_and_shards_only_round_them() {
    let trained = |micro_batch, threads| updater(&[micro_batch], threads).parts[1].optimizer.mean.copy();
    let sharded = trained("learner.micro_batch=2", 1);
    assert!(sharded.equal(&trained("learner.micro_batch=2", 3)));
    assert!(((&sharded - trained("learner.micro_batch=6", 1)).norm() / sharded.norm()).double_value(&[]) < 1e-2);
}

#[test]
fn the_target_projection_can_follow_the_encoder() {
    let mut updater = updater(&["algo.tau=0.125", "algo.projection_follows_encoder=true"], 1);
    let before = updater.inputs.target_critics.split_vector().map(|part| part.copy());
    assert!(updater.update(4));
    let [targets, online] = [&updater.inputs.target_critics, &updater.inputs.critics].map(|each| each.split_vector());
    for (index, tau) in [0.25, 0.125].into_iter().enumerate() {
        assert!(targets[index].allclose(&(&before[index] * (1.0 - tau) + &online[index] * tau), 1e-6, 1e-7, false));
    }
}

/// Both views regress on the target of the clean next frames, so SVEA is the mean of two plain critic gradients.
#[test]
fn svea_averages_the_critic_gradients_of_the_clean_and_the_augmented_view() {
    let Updater { inputs, config, rows, .. } = &updater(&["augment.color=overlay", "augment.loss=svea"], 1);
    let mut plain_config = config.clone();
    plain_config.augment.loss = cil_core::config::AugmentLoss::Plain;
    plain_config.augment.clean = Some(config.augment.clean_share());
    let compute_gradient = |augmenter| {
        let all = gradient(&Inputs { augmenter, ..inputs.clone() }, &config.algo, rows, false);
        all.slice(0, 0, -SIZE, 1)
    };
    let clean = compute_gradient(None);
    let augmented = compute_gradient(Augmenter::new(&plain_config, Device::Cpu, cil_nets::Math::Float));
    let actual = compute_gradient(inputs.augmenter.clone());
    let relative_error = |expected: &Tensor| ((&actual - expected).norm() / expected.norm()).double_value(&[]);
    assert!(relative_error(&((&clean + augmented) / 2.0)) < 1e-4 && relative_error(&clean) > 1e-3);
}
