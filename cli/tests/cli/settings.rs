//! Every key that applies to a run changes it.

use std::{collections::BTreeSet, fs};

use cil_core::config::Config;

use crate::process::Scratch;

/// Keys that must not change the weights: they concern scheduling, storage, evaluation or the GPU, or `cil` derives them
/// from the environment. `env.videos` needs video files, and is tested in Python.
const KEYS_WITHOUT_EFFECT_ON_WEIGHTS: &str = "env.actions env.first_action env.integer_actions env.timeout_seconds \
    env.videos augment.draws learner.lease_seconds learner.checkpoint_seconds learner.snapshots learner.keep_snapshots \
    learner.eval_episodes learner.recolorings learner.held_out gpu.precision gpu.graphs gpu.fused_kernels \
    gpu.inference gpu.lanes replay.cache_bytes";

const PPO: &str = "lava-river steps=512 env.size=5 env.count=16 algo.unroll=16 algo.learning_rate=0.01";
const SAC: &str = "reach-sac steps=512 env.count=8 algo.unroll=4 algo.batch=16 replay.warmup=64 \
    replay.samples_per_insert=1";
const GYM: &str = "gym-ppo env.name=gym:contract_envs:TwoCameras env.image=left steps=128 env.count=2 env.groups=1 \
    algo.unroll=16 net.strides=[2] net.filters=4 net.hidden=8";
const PROCGEN: &str = "procgen-ppo steps=16 env.count=2 env.groups=1 algo.unroll=8 algo.epochs=1 algo.minibatches=1";
const DMC: &str = "gym-ppo env.name=dmc:cartpole-balance env.frame=[16,16] steps=8 env.count=1 env.groups=1 \
    algo.unroll=8 net.strides=[2]";

/// A run, the settings that make the keys apply to it, and one changed value for each key.
const CASES: [(&str, &str, &str); 14] = [
    (
        PPO,
        "",
        "seed=1 steps=768 env.name=lava-harvest env.count=32 env.groups=1 env.stack=2 env.hue=1 env.brightness=0.5 \
         env.saturation=0.5 env.white_balance=[1,0.8,0.6] env.contrast=0.5 env.gamma=2 env.channel_order=BGR \
         env.size=7 env.art=minigrid env.pixels=15 env.time_limit=5 cil.channels=robust net.encoder=resnet \
         net.hidden=16 net.value_gain=2 algo.name=impala algo.unroll=8 algo.epochs=2 algo.minibatches=1 algo.lag=1 \
         algo.optimizer=rmsprop algo.learning_rate=0.02 algo.adam_epsilon=0.1 algo.max_grad_norm=1e-3 algo.gamma=0.5 \
         algo.lambda=0.5 algo.clip=1e-3 algo.dual_clip=1 algo.value_clip=1e-4 algo.value_weight=5 algo.entropy=0.5 \
         algo.advantage_epsilon=1 learner.micro_batch=7 augment.crop=2 augment.color=conv",
    ),
    (PPO, "env.size=9 algo.anneal=false algo.normalize_rewards=false", "env.crossings=2 algo.anneal=true"),
    (
        PPO,
        "cil.channels=[1,1,1] cil.patch=4 cil.neighborhood=3 cil.fold=abs cil.mix=0 cil.standardize=false",
        "cil.patch=5 cil.neighborhood=1 cil.fold=signed cil.basis=identity cil.combine=batch cil.standardize=true cil.mix=4",
    ),
    (PPO, "net.encoder=convs net.strides=[2] net.filters=4", "net.strides=[1] net.filters=8"),
    (
        PPO,
        "augment.color=jitter",
        "augment.loss=drac augment.patch=4 augment.jitter=0.1 augment.hue=0.1 augment.clean=0.5",
    ),
    (PPO, "augment.color=jitter augment.loss=drac", "augment.weight=5"),
    (
        SAC,
        "algo.encoder_tau=0.5",
        "net.projection=7 algo.batch=8 algo.n_step=5 algo.shift=0.3 algo.temperature=3 algo.temperature_rate=0.5 \
         algo.actor_every=5 algo.tau=0.9 algo.encoder_tau=0.9 algo.projection_follows_encoder=true \
         algo.normalize_reward_scale=true replay.samples_per_insert=2 replay.window=300 replay.warmup=128 \
         replay.sampler=prioritized",
    ),
    (SAC, "steps=4000 replay.samples_per_insert=0.2", "replay.bytes=5e5"),
    (SAC, "replay.sampler=prioritized", "replay.priority_exponent=2 replay.importance_exponent=1"),
    (
        GYM,
        "",
        "env.frame=[12,12] env.repeat=2 env.first_time_limit=3 env.kwargs.reward_scale=-1 env.image=right \
         env.image_range=[0,100] algo.normalize_rewards=false algo.reward_clip=0.01",
    ),
    (GYM, "env.first_time_limit=2", "env.time_limit_doubling=32"),
    (PROCGEN, "", "env.levels=1 env.start_level=1000"),
    (PROCGEN, "env.name=procgen:maze", "env.difficulty=hard"),
    (DMC, "", "env.variant=color-hard"),
];

fn compute_weights_hash(scratch: &Scratch, run: &str) -> String {
    let arguments = run.split_whitespace().collect::<Vec<_>>().join(" --set ");
    scratch.run(&format!("train {arguments} --set learner.eval_episodes=0 --device cpu --threads 1 --out run"));
    let hash = scratch.weights_hash("run");
    fs::remove_dir_all(scratch.path("run")).unwrap();
    hash
}

#[test]
fn every_key_has_a_case() {
    let changes = CASES.iter().flat_map(|(.., changes)| changes.split_whitespace());
    let changed = changes.map(|change| change.split('=').next().unwrap().trim_end_matches(".reward_scale"));
    let covered: BTreeSet<_> = changed.chain(KEYS_WITHOUT_EFFECT_ON_WEIGHTS.split_whitespace()).collect();
    let config: toml::Table = Config::default().to_toml().parse().unwrap();
    let list_keys = |(name, value): (&String, &toml::Value)| match value.as_table() {
        Some(section) => section.keys().map(|key| format!("{name}.{key}")).collect(),
        None => vec![name.clone()],
    };
    let expected: Vec<_> = config.iter().flat_map(list_keys).collect();
    assert_eq!(covered, expected.iter().map(String::as_str).collect());
}

#[test]
fn changing_an_applicable_key_changes_the_weights() {
    cil_envs::setup("procgen").and_then(|_| cil_envs::setup("dmc")).unwrap();
    let scratch = Scratch::with_contract_envs();
    let mut ineffective = Vec::new();
    for (run, preconditions, changes) in CASES {
        let run = format!("{run} {preconditions}");
        let baseline = compute_weights_hash(&scratch, &run);
        let has_no_effect = |change: &&str| compute_weights_hash(&scratch, &format!("{run} {change}")) == baseline;
        ineffective.extend(changes.split_whitespace().filter(has_no_effect));
    }
    assert!(ineffective.is_empty(), "{ineffective:?}");
}

#[test]
fn the_time_limit_follows_the_environment_and_not_the_preset() {
    let scratch = Scratch::with_contract_envs();
    scratch.run(
        "train procgen-ppo --device cpu --out run --set env.name=gym:contract_envs:Cue --set env.kwargs.length=400 \
         --set steps=8 --set env.count=1 --set env.groups=1 --set algo.unroll=8 --set learner.eval_episodes=0",
    );
    assert_eq!(scratch.json("eval run --episodes 1")["mean_length"], 400.0);
}

#[test]
fn a_key_without_effect_is_rejected_in_a_file_and_on_the_command_line() {
    let scratch = Scratch::new();
    fs::write(scratch.path("run.toml"), "steps = 1\nenv.name = 'lava-river'\nalgo.tau = 0.5\n").unwrap();
    scratch.start("train run.toml").fails(2, "algo.tau does not apply");
    let train = "train lava-river --set steps=1 --set algo.normalize_rewards=false --set algo.reward_clip=1";
    scratch.start(train).fails(2, "algo.reward_clip does not apply");
}

#[test]
fn a_dotted_argument_is_nested_and_a_nan_argument_resumes() {
    let scratch = Scratch::with_contract_envs();
    let train = "train gym-ppo --device cpu --out run --set env.name=gym:contract_envs:make_with_options --set steps=1 \
        --set env.groups=1 --set learner.eval_episodes=0 --set env.kwargs.options.depth=9 --set env.kwargs.limit=nan";
    scratch.run(train);
    scratch.run(&format!("{train} --set steps=1025"));
    assert_eq!(fs::read_to_string(scratch.path("options.txt")).unwrap(), "{'depth': 9} nan");
}
