//! The bridge's side of `benches/bridge.py`: `stepper NAME KWARGS COUNT`, with the keyword arguments in TOML.
//!
//! For each line of discrete actions on standard input, `COUNT` to a step, it prints the seconds that they took.

use std::{error::Error, io::stdin, time::Instant};

use cil_core::{End, config::EnvConfig, seed::Generator};
use cil_envs::StepRow;
use rand::SeedableRng;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, kwargs, count] = &arguments[..] else { return Err("usage: stepper NAME KWARGS COUNT".into()) };
    let count: usize = count.parse()?;
    let mut config = EnvConfig { name: name.parse()?, kwargs: kwargs.parse()?, time_limit: 0, ..EnvConfig::default() };
    cil_envs::resolve(&mut config).map_err(|error| error.to_string())?;
    let mut envs = cil_envs::make(&config, 0..count, Generator::seed_from_u64(0)).map_err(|error| error.to_string())?;
    let (frames, last_frames) = (&mut vec![0; count * config.spec().frame.bytes()], &mut Vec::new());
    let (rewards, ends, successes) = (&mut vec![0.0; count], &mut vec![End::Continues; count], &mut vec![false; count]);
    for line in stdin().lines() {
        let actions: Vec<f32> = line?.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let start = Instant::now();
        for actions in actions.chunks(count) {
            last_frames.clear();
            let row = StepRow { frames, rewards, ends, successes, last_frames };
            envs.step(actions, row).map_err(|error| error.to_string())?;
        }
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
