use cil_core::{Columns, End, Episode, Ticket, column};

use super::*;

fn config(settings: &[&str]) -> Config {
    Config::load("lava-river", &settings.iter().map(|text| text.to_string()).collect::<Vec<_>>()).unwrap()
}

/// Two groups of two environments and three steps, in which every frame is flat and has a shade of its own.
#[test]
fn each_kind_of_end_takes_its_value_from_the_right_frame() {
    let shape = ["env.count=4", "env.groups=2", "algo.unroll=3", "algo.minibatches=1", "env.stack=2"];
    let config = config(&[&shape[..], &["cil.channels=[0,0,0]", "net.value_gain=5", "algo.lambda=0"]].concat());
    let layout = config.layout();
    let flat = |shades: &[u8]| shades.iter().flat_map(|&shade| vec![shade; layout.frame_bytes()]).collect::<Vec<_>>();
    let (go, stop, cut) = (End::Continues as u8, End::Terminated as u8, End::Truncated as u8);
    let groups = [([go, stop, cut, go, go, cut], [200, 210]), ([cut, go, go, cut, stop, go], [220, 230])];
    let unrolls = (0..).zip(groups).map(|(group, (ends, last_shades))| {
        let columns = Columns {
            frames: flat(&[8, 9, 0, 1, 2, 3, 4, 5, 6, 7].map(|row| 10 * row + 100 * group)).into(),
            rewards: column(vec![1f32; 6]),
            ends: ends.to_vec().into(),
            last_frames: flat(&last_shades).into(),
            episodes: column(vec![Episode::default(); 3]),
            values: column((0..6).map(|row| f32::from(row + 10 * group)).collect()),
            ..Unroll::example(Ticket::default(), layout).columns().clone()
        };
        Unroll::new(Ticket::default(), 0, layout, columns).unwrap()
    });
    let mut ppo = OnPolicy::new(&config, Device::Cpu, 1).unwrap();
    ppo.set_targets(&Rollout(&unrolls.collect::<Vec<_>>()));

    let mut critic = Policy::new(&config, 1, Device::Cpu).unwrap();
    critic.assign(ppo.network().parameters().vector());
    let mut value = |older, newer| {
        critic.stage(0, &flat(&[older, newer]), &[]);
        critic.run();
        critic.decisions().next().unwrap().value
    };
    let futures = [
        [2.0, 0.0, value(20, 200), 5.0, value(40, 60), value(50, 210)],
        [value(100, 220), 13.0, 14.0, value(130, 230), 0.0, value(150, 170)],
    ];
    assert!((value(20, 200) - value(20, 210)).abs() > 1e-3 && (value(20, 200) - value(30, 200)).abs() > 1e-3);
    for (targets, future) in ppo.targets.host().chunks(5).zip(futures.as_flattened()) {
        assert!((targets[3] - (1.0 + config.algo.gamma as f32 * future)).abs() < 1e-4);
    }
}

/// With all weights zero the policy is uniform and every value is 0, whatever the actor said.
#[test]
fn impala_corrects_a_rollout_by_its_own_estimates() {
    let settings = ["env.count=1", "env.groups=1", "algo.unroll=2", "algo.gamma=0.5", "learner.micro_batch=1"];
    let config = Config::load("lava-impala", &settings.map(String::from)).unwrap();
    let columns = Columns {
        rewards: column(vec![1f32, 2.0]),
        values: column(vec![9f32; 2]),
        log_probs: column(vec![0.5f32.ln(), 0.1f32.ln()]),
        ..Unroll::example(Ticket::default(), config.layout()).columns().clone()
    };
    let mut impala = OnPolicy::new(&config, Device::Cpu, 2).unwrap();
    let _ = impala.network().parameters().vector().shallow_clone().zero_();
    let report = impala.update(0, &[Unroll::new(Ticket::default(), 0, config.layout(), columns).unwrap()]);
    let advantages = [0.25 / 0.5 * (1.0 + 0.5 * 2.0), 2.0f32];
    let wanted = [4f32.ln() * (advantages[0] + advantages[1]) / 2.0, (1.0 + 4.0) / 2.0 / 2.0, 4f32.ln()];
    assert!(report.iter().zip(wanted).all(|((_, found), wanted)| (found - wanted).abs() < 1e-5), "{report:?}");
}

#[test]
fn threads_never_change_the_weights_and_shards_only_round_them() {
    let trained = |micro_batch: &str, threads| {
        let config =
            config(&["env.count=8", "env.groups=1", "cil.channels=[0,0,0]", "algo.minibatches=1", micro_batch]);
        let mut ppo = OnPolicy::new(&config, Device::Cpu, threads).unwrap();
        ppo.update(0, &[Unroll::example(Ticket::default(), config.layout())]);
        ppo.optimizer.mean
    };
    let sharded = trained("learner.micro_batch=3", 1);
    assert!(sharded.equal(&trained("learner.micro_batch=3", 3)));
    assert!(((&sharded - trained("learner.micro_batch=128", 1)).norm() / sharded.norm()).double_value(&[]) < 1e-3);
}

#[test]
fn a_step_count_that_no_float_holds_is_refused() {
    let mut ppo = OnPolicy::new(&config(&[]), Device::Cpu, 1).unwrap();
    let mut details = ppo.details().unwrap();
    details["adam_steps"] = 1e300.into();
    assert!(ppo.restore_details(details).unwrap_err().to_string().contains("steps of Adam"));
}
