//! Which environment a run uses, and its settings.

use std::{fmt, str::FromStr};

use crate::{Actions, EnvSpec, FrameShape, suggest::did_you_mean};

pub const PROCGEN_ACTIONS: usize = 15;
/// The same for every game.
pub const PROCGEN_SPEC: EnvSpec =
    EnvSpec { frame: FrameShape { height: 64, width: 64 }, actions: Actions::Discrete(PROCGEN_ACTIONS) };
pub const PROCGEN_GAMES: [&str; 16] = [
    "bigfish",
    "bossfight",
    "caveflyer",
    "chaser",
    "climber",
    "coinrun",
    "dodgeball",
    "fruitbot",
    "heist",
    "jumper",
    "leaper",
    "maze",
    "miner",
    "ninja",
    "plunder",
    "starpilot",
];

pub(crate) const ENV_NAMES: &str = "`lava-river`, `lava-harvest`, `reach`, `color-cue`, `procgen:GAME`, `dmc:DOMAIN-TASK`, `gym:ID` or `gym:MODULE:ID`";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EnvName {
    LavaRiver,
    LavaHarvest,
    Reach,
    ColorCue,
    /// One of [`PROCGEN_GAMES`].
    Procgen(&'static str),
    Dmc {
        domain: String,
        task: String,
    },
    /// `ID` or `module:ID`.
    Gym(String),
}

impl EnvName {
    pub fn is_lava(&self) -> bool {
        matches!(self, Self::LavaRiver | Self::LavaHarvest)
    }

    /// Whether both are lava worlds, both Procgen games, both Gymnasium environments, and so on.
    pub fn has_family_of(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) || self.is_lava() && other.is_lava()
    }

    /// Whether cil itself draws it, at `env.pixels`, and so needs a time limit for it.
    pub fn is_built_in(&self) -> bool {
        self.is_lava() || matches!(self, Self::Reach | Self::ColorCue)
    }

    /// Whether it runs in a Python child. Such an environment must be asked for its spaces, and cannot save its state.
    pub fn is_hosted(&self) -> bool {
        matches!(self, Self::Dmc { .. } | Self::Gym(_))
    }
}

impl FromStr for EnvName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_ascii_lowercase();
        match name.split_once(':').unwrap_or((&name, "")) {
            ("lava-river", "") => Ok(Self::LavaRiver),
            ("lava-harvest", "") => Ok(Self::LavaHarvest),
            ("reach", "") => Ok(Self::Reach),
            ("color-cue", "") => Ok(Self::ColorCue),
            ("procgen", game) => {
                PROCGEN_GAMES.into_iter().find(|known| *known == game).map(Self::Procgen).ok_or_else(|| {
                    format!(
                        "is not a Procgen game{} (games: {})",
                        did_you_mean(game, PROCGEN_GAMES),
                        PROCGEN_GAMES.join(", ")
                    )
                })
            }
            ("dmc", rest) => match rest.rsplit_once('-') {
                // No domain or task has a hyphen, so `ball-in-cup-catch` can only mean `ball_in_cup-catch`.
                Some((domain, task)) if !domain.is_empty() && !task.is_empty() => {
                    Ok(Self::Dmc { domain: domain.replace('-', "_"), task: task.into() })
                }
                _ => Err("must name a domain and a task, as in `dmc:walker-walk`".into()),
            },
            ("gym", "") => Err("must name the environment, as in `gym:CarRacing-v3` or `gym:my_module:MyEnv`".into()),
            ("gym", _) => Ok(Self::Gym(text["gym:".len()..].into())),
            _ if PROCGEN_GAMES.contains(&name.as_str()) => {
                Err(format!("is not an environment; did you mean `procgen:{name}`?"))
            }
            _ => Err(format!("is not an environment: use {ENV_NAMES}")),
        }
    }
}

impl fmt::Display for EnvName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::LavaRiver => f.write_str("lava-river"),
            Self::LavaHarvest => f.write_str("lava-harvest"),
            Self::Reach => f.write_str("reach"),
            Self::ColorCue => f.write_str("color-cue"),
            Self::Procgen(game) => write!(f, "procgen:{game}"),
            Self::Dmc { domain, task } => write!(f, "dmc:{domain}-{task}"),
            Self::Gym(id) => write!(f, "gym:{id}"),
        }
    }
}

/// The actions of a hosted environment, as it states them.
#[derive(Clone, Debug, PartialEq)]
pub enum ActionSpace {
    Discrete(usize),
    /// The lowest and highest of each value, flattened.
    Box(Vec<[f64; 2]>),
}

impl ActionSpace {
    pub fn actions(&self) -> Actions {
        match self {
            Self::Discrete(count) => Actions::Discrete(*count),
            Self::Box(bounds) => Actions::Continuous(bounds.len()),
        }
    }
}

/// Brings a policy's value from -1..1 to an environment's bounds.
pub fn scale_action(value: f32, [low, high]: [f64; 2]) -> f64 {
    let share = (f64::from(value.clamp(-1.0, 1.0)) + 1.0) / 2.0;
    (low * (1.0 - share) + high * share).max(low).min(high)
}

/// How the lava worlds are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Art {
    Flat,
    Minigrid,
}

/// How a DeepMind Control scene is disguised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    None,
    ColorEasy,
    ColorHard,
    VideoEasy,
    VideoHard,
}

/// A permutation of colors: output channel `i` shows input channel `self.0[i]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelOrder(pub [usize; 3]);

impl ChannelOrder {
    pub const RGB: Self = Self([0, 1, 2]);
    pub const ALL: [Self; 6] =
        [Self::RGB, Self([0, 2, 1]), Self([1, 0, 2]), Self([1, 2, 0]), Self([2, 0, 1]), Self([2, 1, 0])];
}

impl FromStr for ChannelOrder {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|order| order.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| "must be the letters r, g and b in some order".into())
    }
}

impl fmt::Display for ChannelOrder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|&channel| write!(f, "{}", ['r', 'g', 'b'][channel]))
    }
}

/// Procgen's `distribution_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difficulty {
    Easy,
    Hard,
}
