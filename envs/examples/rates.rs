//! Times random play and a save with its restore, on one thread: `rates lava-river procgen:starpilot`.

use std::{error::Error, time::Instant};

use cil_core::{Actions, End, config::EnvConfig, seed::Generator};
use cil_envs::StepRow;
use rand::{RngExt, SeedableRng};

const COUNT: usize = 16;

/// Microseconds per environment: the median of many short trials, so that other work on the machine matters little.
fn time(mut work: impl FnMut()) -> f64 {
    let trial = |_| {
        let (start, mut calls) = (Instant::now(), 0);
        while start.elapsed().as_millis() < 5 {
            work();
            calls += 1;
        }
        start.elapsed().as_secs_f64() * 1e6 / (calls * COUNT) as f64
    };
    let mut trials: Vec<f64> = (0..200).map(trial).collect();
    trials.sort_by(f64::total_cmp);
    trials[trials.len() / 2]
}

fn main() -> Result<(), Box<dyn Error>> {
    for name in std::env::args().skip(1) {
        let config = EnvConfig { name: name.parse()?, ..EnvConfig::default() };
        let spec = config.spec();
        let make = |seed| cil_envs::make(&config, 0..COUNT, Generator::seed_from_u64(seed)).map_err(|e| e.to_string());
        let (mut envs, mut other) = (make(0)?, make(1)?);
        let mut rng = Generator::seed_from_u64(2);
        let (frames, last_frames) = (&mut vec![0; COUNT * spec.frame.bytes()], &mut Vec::new());
        let (rewards, ends, successes) = (&mut [0.0; COUNT], &mut [End::Continues; COUNT], &mut [false; COUNT]);
        let step = time(|| {
            let draw = |_| match spec.actions {
                Actions::Discrete(count) => rng.random_range(0..count) as f32,
                Actions::Continuous(_) => rng.random_range(-1.0..1.0),
            };
            let actions: Vec<f32> = (0..COUNT * spec.actions.width()).map(draw).collect();
            last_frames.clear();
            envs.step(&actions, StepRow { frames, rewards, ends, successes, last_frames }).expect("valid actions");
        });
        // Swapping the two games makes every restore change levels.
        let swap = time(|| {
            let states = [envs.save(), other.save()];
            other.restore(&states[0]).and_then(|()| envs.restore(&states[1])).expect("fresh states");
        });
        let (handover, bytes) = (swap / 2.0, envs.save().len() / COUNT);
        println!("{name}: step {step:.2} us, save and restore {handover:.2} us, state {bytes} bytes");
    }
    Ok(())
}
