//! Independent random streams, keyed by the run's seed and a purpose.

use rand::SeedableRng;

/// A generator whose state can be saved and whose output is the same on every platform.
pub type Generator = rand_xoshiro::Xoshiro256PlusPlus;

#[derive(Clone, Copy, Debug)]
pub enum Stream {
    Weights = 1,
    Envs = 2,
    Actions = 3,
    Minibatches = 4,
    EvalEnvs = 5,
    EvalActions = 6,
    Samples = 7,
    UpdateNoise = 8,
    Augmentations = 9,
    Bootstrap = 10,
    ColorMaps = 11,
}

/// The generator for item `index` (a group, a rollout) of `stream`.
pub fn generator(seed: u64, stream: Stream, index: u64) -> Generator {
    use rand::Rng;
    let mix = |key: u64, word: u64| Generator::seed_from_u64(key).next_u64() ^ word;
    Generator::seed_from_u64(mix(mix(seed, stream as u64), index))
}
