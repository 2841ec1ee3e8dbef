//! Every key of a run. The defaults are the paper's PPO on Procgen, and its SAC where PPO has no such key.

use super::Condition;
use super::setting::{Checked, Setting, Visitor, any, section, within, words};
use crate::{
    ActionSpace, Art, Basis, ChannelOrder, Difficulty, EnvName, Fold, FrameShape, MAX_STACK, Neighborhood, Variant,
};

section! {
    /// A resolved and checked run.
    Config in "" {
        /// Seeds the weights, the environments and the exploration.
        seed: u64 = 0, any;
        /// Agent steps over all environments, rounded up to a whole rollout.
        steps: u64 = 25_000_000, within(1..=1_000_000_000_000);
    } with {
        env: EnvConfig,
        cil: CilConfig,
        net: NetConfig,
        algo: AlgoConfig,
        augment: AugmentConfig,
        learner: LearnerConfig,
        gpu: GpuConfig,
        replay: ReplayConfig,
    }
}

section! {
    EnvConfig in "env" {
        /// "lava-river", "lava-harvest", "reach", "color-cue", "procgen:GAME", "dmc:DOMAIN-TASK", "gym:ID" or "gym:MODULE:ID".
        name: EnvName = EnvName::Procgen("starpilot"), any;
        /// Environments in all.
        count: usize = 64, within(1..=65_536);
        /// The groups that they are leased in: the most actor threads that can work at once.
        groups: usize = 16, within(1..=4096);
        /// Frames in an observation. CiL sees motion from 3 on.
        stack: usize = 1, within(1..=MAX_STACK);
        /// Turns every pixel about the gray axis by this many radians, then clips.
        hue: f64 = 0.0, within(-7.0..=7.0);
        /// Scales every pixel by this, with the turn and before the clip.
        brightness: f64 = 1.0, within(0.0..=2.0);
        /// Scales every pixel's distance from the gray of the same luma; 0 is grayscale.
        saturation: f64 = 1.0, within(0.0..=4.0);
        /// Gains of the red, green and blue channels.
        white_balance: [f64; 3] = [1.0; 3], |gains: &[f64; 3]| gains.iter().try_for_each(within(0.0..=2.0));
        /// Scales every value's distance from mid-gray.
        contrast: f64 = 1.0, within(0.0..=4.0);
        /// Raises every value, on the scale of 0 to 1, to this power; above 1 darkens.
        gamma: f64 = 1.0, within(0.1..=10.0);
        /// Reorders the color channels, after all other recolorings: "rgb", "bgr", "gbr", ...
        channel_order: ChannelOrder = ChannelOrder::RGB, any;
        /// Lava: cells along a side, walls included. Odd.
        size: usize = 9, within(5..=63);
        /// Lava: lines of lava to cross.
        crossings: usize = 1, within(1..=30);
        /// Lava: "flat" cells, or the tiles of "minigrid".
        art: Art = Art::Flat, any;
        /// Lava, reach, color-cue: pixels along a side of the frame.
        pixels: usize = 14, within(5..=256);
        /// An episode is truncated after this many agent steps. Gym, DMC: 0 leaves it to the environment.
        time_limit: usize = 324, within(0..=1_000_000_000);
        /// Procgen: the number of levels, or 0 for all of them.
        levels: usize = 200, within(0..=1_000_000_000);
        /// Procgen: the first level.
        start_level: usize = 0, within(0..=1_000_000_000);
        /// Procgen: "easy" or "hard".
        difficulty: Difficulty = Difficulty::Easy, any;
        /// Gym, DMC: [height, width] that frames are brought to, or "auto" for their own size, shrunk to fit 96.
        frame: Option<FrameShape> = None, any;
        /// Gym, DMC: a number of discrete actions or a list of [low, high]; "auto" asks the environment.
        actions: Option<ActionSpace> = None, any;
        /// Gym: what it calls its first discrete action. It is asked along with `actions`.
        first_action: i64 = 0, any;
        /// Gym: whether its Box actions have an integer type, so that exported actions are rounded. It is asked along with `actions`.
        integer_actions: bool = false, any;
        /// Gym, DMC: an action is taken this many times, and the rewards are summed.
        repeat: usize = 1, within(1..=1000);
        /// Gym, DMC: training starts with episodes this short, which keeps it near the first states; 0 turns that off.
        first_time_limit: usize = 0, within(0..=1_000_000_000);
        /// Gym, DMC: that limit grows smoothly, and doubles in this many steps of the run.
        time_limit_doubling: u64 = 10_000, within(1..=1_000_000_000_000);
        /// Gym, DMC: a step or reset that takes longer than this is a hang.
        timeout_seconds: f64 = 30.0, within(0.01..=1e6);
        /// Gym, DMC: keyword arguments for the environment.
        kwargs: toml::Table = toml::Table::new(), any;
        /// Gym: where the pixels come from: "auto", "render", or a key of a dict observation.
        image: String = "auto".into(), any;
        /// Gym: [low, high], the pixel values of black and white, or "auto" for the bounds of the image's space.
        image_range: Option<Vec<f64>> = None, |range: &Option<Vec<f64>>| match range.as_deref() {
            Some(&[low, high]) if low < high => Ok(()),
            Some(_) => Err("must be [low, high] with low < high".into()),
            None => Ok(()),
        };
        /// DMC: "none", "color-easy", "color-hard", "video-easy" or "video-hard".
        variant: Variant = Variant::None, any;
        /// DMC: a folder of videos for the video variants, or "" for generated backgrounds.
        videos: String = String::new(), any;
    }
}

section! {
    CilConfig in "cil" {
        /// "robust" for the robust layer, the paper's layer as channel counts of categories I, II and III, [0, 0, 0] for the plain CNN, or "gray".
        channels: Channels = Channels::PLAIN, |channels: &Channels| {
            channels.get_counts().iter().try_for_each(within(0..=64))
        };
        /// Pixels along a side of a patch.
        patch: usize = 8, within(1..=256);
        /// Patches along a side of the square that is summed (odd), or "global".
        neighborhood: Neighborhood = Neighborhood::Local(5), any;
        /// "abs" (the paper's) or "signed".
        fold: Fold = Fold::Abs, any;
        /// "svd", or "identity" for the ablation that has the layer's weights and no decomposition.
        basis: Basis = Basis::Svd, any;
        /// "concat" lays the channels side by side; "batch" sends each through the encoder, and averages the results.
        combine: Combine = Combine::Concat, any;
        /// Gives each feature the same mean and deviation over every frame, against changes of brightness and hue.
        standardize: bool = false, any;
        /// Outputs of the per-pixel linear map and ReLU that follow the layer, or 0 for none.
        mix: usize = 16, within(0..=256);
    }
}

section! {
    NetConfig in "net" {
        /// "resnet" (the paper's for Procgen), "convs" (a plain stack of convolutions) or "small" (two padded ones).
        encoder: Encoder = Encoder::Resnet, any;
        /// Convs: the stride of each unpadded 3x3 convolution.
        strides: Vec<usize> = vec![2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1], |strides: &Vec<usize>| {
            within(1..=64)(&strides.len()).map_err(|_| "must have 1 to 64 entries")?;
            strides.iter().try_for_each(within(1..=3))
        };
        /// Convs: the outputs of each convolution.
        filters: usize = 32, within(1..=1024);
        /// Width of the dense layers under the heads.
        hidden: usize = 64, within(1..=4096);
        /// PPO, IMPALA: scale of the value head's first weights; rare rewards need 0.
        value_gain: f64 = 1.0, within(0.0..=100.0);
        /// SAC: width of the actor's and the critics' normalized projections of the encoder's features.
        projection: usize = 100, within(2..=4096);
    }
}

section! {
    AlgoConfig in "algo" {
        /// "ppo", "impala" or "sac".
        name: AlgoName = AlgoName::Ppo, any;
        /// Steps of each environment in a rollout.
        unroll: usize = 256, within(1..=65_536);
        /// PPO: passes over a rollout.
        epochs: usize = 3, within(1..=1000);
        /// PPO: optimizer steps in a pass.
        minibatches: usize = 8, within(1..=65_536);
        /// PPO: with 1, actors play the next rollout while the learner trains, and the loss corrects for that.
        lag: usize = 0, within(0..=1);
        /// "adam" or "rmsprop".
        optimizer: Rule = Rule::Adam, any;
        /// The optimizer's step size.
        learning_rate: f64 = 5e-4, within(0.0..=1.0);
        /// Lowers the step size in a straight line to zero at `steps`.
        anneal: bool = false, any;
        /// Added to the optimizer's denominator.
        adam_epsilon: f64 = 1e-5, within(1e-12..=1.0);
        /// The gradient is scaled down to this norm.
        max_grad_norm: f64 = 0.5, within(1e-6..=1e9);
        /// The discount.
        gamma: f64 = 0.999, within(0.0..=1.0);
        /// PPO, IMPALA: the lambda of GAE or V-trace.
        lambda: f64 = 0.95, within(0.0..=1.0);
        /// PPO: how far the probability ratio may leave 1.
        clip: f64 = 0.2, within(1e-6..=1e9);
        /// PPO: a sample with a negative advantage has no gradient once its probability ratio exceeds this; 0 disables it.
        dual_clip: f64 = 0.0, |limit: &f64| if *limit == 0.0 { Ok(()) } else { within(1.0..=1e9)(limit) };
        /// PPO: how far a value may leave the rollout's, or 0 for no limit.
        value_clip: f64 = 0.2, within(0.0..=1e9);
        /// PPO, IMPALA: weight of half the squared value error.
        value_weight: f64 = 0.5, within(0.0..=1e3);
        /// PPO, IMPALA: weight of the entropy bonus.
        entropy: f64 = 0.01, within(0.0..=1e3);
        /// PPO: added to the advantages' standard deviation; rare rewards need about 0.001.
        advantage_epsilon: f64 = 1e-5, within(1e-12..=1e3);
        /// PPO, IMPALA: divides rewards by the running deviation of a return discounted with 0.99.
        normalize_rewards: bool = true, any;
        /// PPO, IMPALA, with `normalize_rewards`: normalized rewards are clipped to this, or 0 for no limit.
        reward_clip: f64 = 10.0, within(0.0..=1e9);
        /// SAC: transitions in an update.
        batch: usize = 128, within(1..=65_536);
        /// SAC: rewards that a target sums before it bootstraps.
        n_step: usize = 1, within(1..=64);
        /// SAC: the largest random shift after CiL, as a share of the frame's shorter side: 6 pixels of 96.
        shift: f64 = 0.0625, within(0.0..=0.5);
        /// SAC: the first weight of the entropy, which is then learned.
        temperature: f64 = 0.1, within(1e-9..=1e3);
        /// SAC: Adam's step size for the temperature's logarithm.
        temperature_rate: f64 = 1e-4, within(0.0..=1.0);
        /// SAC: the actor, the temperature and the targets move once in this many updates.
        actor_every: usize = 2, within(1..=1000);
        /// SAC: how far the critics' targets then move.
        tau: f64 = 0.01, within(1e-9..=1.0);
        /// SAC: the same for the encoder. With 1 it is its own target, which saves a pass.
        encoder_tau: f64 = 0.05, within(1e-9..=1.0);
        /// SAC: the target of the critics' projection moves by `encoder_tau`, as in the paper's reference code, and not by `tau`.
        projection_follows_encoder: bool = false, any;
        /// SAC: divides rewards by the root mean square of all non-zero rewards so far, so that their unit does not matter.
        normalize_reward_scale: bool = false, any;
    }
}

section! {
    AugmentConfig in "augment" {
        /// "plain" trains on the augmented frames. PPO, IMPALA: "drac" and "rand-fm" add their losses. SAC: "svea" trains on both views.
        loss: AugmentLoss = AugmentLoss::Plain, any;
        /// PPO, IMPALA: moves each image by up to this many pixels after CiL, with its edge repeated; DrAC's is 12.
        crop: usize = 0, within(0..=4096);
        /// Any of "conv" or "jitter" (one per sample), "recolor" (hue and lighting), "matrix" (random color mixing) and "overlay" (generated backgrounds).
        color: Vec<Recoloring> = Vec::new(), any;
        /// Conv, jitter: each patch of this side gets a recoloring of its own, or the whole frame one for 0.
        patch: usize = 0, within(0..=4096);
        /// Jitter: contrast, saturation and value are each scaled by up to this much more or less than 1.
        jitter: f64 = 0.4, within(0.0..=1.0);
        /// Jitter: the hue moves by up to this share of a turn either way.
        hue: f64 = 0.354, within(0.0..=0.5);
        /// The share of samples that keep their colors; "auto" is 0.1 for Rand-FM and otherwise 0.
        clean: Option<f64> = None, |share: &Option<f64>| share.iter().try_for_each(within(0.0..=1.0));
        /// DrAC, Rand-FM: the weight of the added loss; "auto" is 0.1 and 0.002.
        weight: Option<f64> = None, |weight: &Option<f64>| weight.iter().try_for_each(within(0.0..=1e3));
        /// Rand-FM with "conv" on whole frames: the trained policy is the mean over this many convolutions, or 0 for none.
        draws: usize = 10, within(0..=100);
    }
}

section! {
    LearnerConfig in "learner" {
        /// CPU: samples that one thread takes at a time. It fixes the order of sums, and so the exact weights.
        micro_batch: usize = 32, within(1..=65_536);
        /// A group is leased again when its actor takes longer than this, or five times the usual if that is more.
        lease_seconds: f64 = 60.0, within(0.01..=1e6);
        /// Seconds between checkpoints.
        checkpoint_seconds: f64 = 60.0, within(0.0..=1e9);
        /// Periodic snapshots over the whole run.
        snapshots: usize = 10, within(0..=100_000);
        /// Only this many of the newest periodic snapshots are kept, beside the best; 0 keeps all.
        keep_snapshots: usize = 0, within(0..=100_000);
        /// The most episodes that a snapshot is evaluated on to find the best; 0 turns that off.
        eval_episodes: usize = 100, within(0..=1_000_000);
        /// Also evaluates each snapshot under the recolorings of `cil eval --recolorings`, and reports its retention.
        recolorings: bool = true, any;
        /// Changes of [env] that it is also evaluated under, as in [{ levels = 0 }, { hue = 0.9 }], or "auto".
        held_out: Option<Vec<Condition>> = None, |all: &Option<Vec<Condition>>| match all.iter().flatten().count() {
            0..=16 => Ok(()),
            _ => Err("must have at most 16 entries".into()),
        };
    }
}

section! {
    GpuConfig in "gpu" {
        /// "bf16", "fp16", "tf32", "fp32", or "auto": bf16 for discrete PPO without augmentations on an A100 or newer, else fp32.
        precision: Precision = Precision::Auto, any;
        /// Launches each update and each batch of inference as one CUDA graph. "auto" does for discrete PPO without augmentations.
        graphs: Option<bool> = None, any;
        /// With bf16, uses cil's own kernels for the shapes that they support, in place of cuDNN's.
        fused_kernels: bool = true, any;
        /// In `cil train`, runs the actors' inference on the learner's GPU too.
        inference: bool = true, any;
        /// An actor on a GPU splits its threads among at most this many batches, which overlap on the device.
        lanes: usize = 16, within(1..=16);
    }
}

section! {
    ReplayConfig in "replay" {
        /// The most that the replay service holds for this run, in bytes; with several shards, each of them.
        bytes: usize = 1 << 30, within(1..=1 << 40);
        /// SAC: the most that the learner's cache of frames and bases takes on its device; 0 turns it off.
        cache_bytes: usize = 1 << 32, within(0..=1 << 40);
        /// SAC: transitions sampled for each step inserted.
        samples_per_insert: f64 = 128.0, within(0.001..=1e5);
        /// SAC: the most samples that the learner may owe; 0 is two rollouts' worth and a batch.
        window: u64 = 0, within(0..=1_000_000_000_000);
        /// SAC: steps of random actions before the first update, rounded up to a whole rollout.
        warmup: u64 = 1000, within(0..=1_000_000_000);
        /// SAC: "uniform" or "prioritized".
        sampler: Sampler = Sampler::Uniform, any;
        /// Prioritized: a step is drawn in proportion to this power of its last error.
        priority_exponent: f64 = 0.6, within(0.0..=2.0);
        /// Prioritized: the power of the weights that undo the bias; 1 undoes all of it.
        importance_exponent: f64 = 0.4, within(0.0..=1.0);
    }
}

/// The layer between the frames and the encoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    /// The paper's layer, with this many channels of categories I, II and III.
    Categories([usize; 3]),
    Robust,
    /// The luma of each frame.
    Gray,
}

impl Channels {
    pub const PLAIN: Self = Self::Categories([0; 3]);

    /// The channel counts of the paper's layer, which are zero for the other layers.
    pub fn get_counts(self) -> [usize; 3] {
        if let Self::Categories(counts) = self { counts } else { [0; 3] }
    }

    pub fn has_bases(self) -> bool {
        self.get_counts() != [0; 3]
    }

    /// Whether the layer requires `u8` frames. The others also accept floats outside 0..1.
    pub fn requires_bytes(self) -> bool {
        self.has_bases() || self == Self::Robust
    }
}

impl Setting for Channels {
    fn read(value: &toml::Value) -> Result<Self, String> {
        match value.as_str().map(str::to_ascii_lowercase).as_deref() {
            Some("robust") => Ok(Self::Robust),
            Some("gray") => Ok(Self::Gray),
            _ => Setting::read(value).map(Self::Categories).map_err(|reason| reason + ", \"robust\" or \"gray\""),
        }
    }

    fn write(&self) -> toml::Value {
        match self {
            Self::Categories(counts) => counts.write(),
            Self::Robust => "robust".into(),
            Self::Gray => "gray".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoder {
    Resnet,
    Convs,
    Small,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlgoName {
    Ppo,
    Impala,
    Sac,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Adam,
    RmsProp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampler {
    Uniform,
    Prioritized,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Auto,
    Bf16,
    Fp16,
    Tf32,
    Fp32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Concat,
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AugmentLoss {
    Plain,
    Drac,
    RandFm,
    Svea,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recoloring {
    Conv,
    Jitter,
    Recolor,
    Matrix,
    Overlay,
}

impl Recoloring {
    /// Whether `augment.patch` applies. The others are composed into one color map per sample.
    pub fn is_patchwise(self) -> bool {
        matches!(self, Self::Conv | Self::Jitter)
    }
}

words!(Combine { "concat" => Concat, "batch" => Batch, });
words!(AugmentLoss { "plain" => Plain, "drac" => Drac, "rand-fm" => RandFm, "svea" => Svea, });
words!(Recoloring { "conv" => Conv, "jitter" => Jitter, "recolor" => Recolor, "matrix" => Matrix, "overlay" => Overlay, });
words!(Basis { "svd" => Svd, "identity" => Identity, });
words!(Encoder { "resnet" => Resnet, "convs" => Convs, "small" => Small, });
words!(AlgoName { "ppo" => Ppo, "impala" => Impala, "sac" => Sac, });
words!(Rule { "adam" => Adam, "rmsprop" => RmsProp, });
words!(Art { "flat" => Flat, "minigrid" => Minigrid, });
words!(Sampler { "uniform" => Uniform, "prioritized" => Prioritized, });
words!(Variant {
    "none" => None,
    "color-easy" => ColorEasy,
    "color-hard" => ColorHard,
    "video-easy" => VideoEasy,
    "video-hard" => VideoHard,
});
words!(Precision { "auto" => Auto, "bf16" => Bf16, "fp16" => Fp16, "tf32" => Tf32, "fp32" => Fp32, });
words!(Fold { "abs" => Abs, "signed" => Signed, });
words!(Difficulty { "easy" => Easy, "hard" => Hard, });
