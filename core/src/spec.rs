//! Shapes and options that every role agrees on.

use serde::{Deserialize, Serialize};

/// The longest side of a frame, in pixels.
pub const MAX_SIDE: usize = 4096;
/// The most frames in one observation.
pub const MAX_STACK: usize = 5;
/// The most discrete actions, or values in a continuous one.
pub const MAX_ACTIONS: usize = 4096;
/// Bases are stored as `round(value * BASIS_SCALE)` in an `i16`.
pub const BASIS_SCALE: f32 = 32767.0;
/// The paper's `selu(abs(z))` is this times `abs(z)`.
pub const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
/// What `cil.standardize` gives each feature: about what pixels have, for which the trunks are initialized.
pub const STANDARD_DEVIATION: f64 = 0.3;
/// Added to a feature's variance first, so that a flat one stays flat.
pub const VARIANCE_FLOOR: f64 = 1e-4;
/// The luma weights of red, green and blue in ITU-R BT.601.
pub const LUMA_WEIGHTS: [f64; 3] = [0.299, 0.587, 0.114];

/// The size of a frame, which is `u8` `[height, width, 3]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameShape {
    pub height: usize,
    pub width: usize,
}

impl FrameShape {
    pub fn bytes(self) -> usize {
        self.height * self.width * 3
    }
}

/// What a policy puts out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actions {
    /// One index below this.
    Discrete(usize),
    /// This many values, each of which the environment clips to -1..1 and scales to its bounds.
    Continuous(usize),
}

impl Actions {
    /// The `f32` values in one action.
    pub fn width(self) -> usize {
        match self {
            Self::Discrete(_) => 1,
            Self::Continuous(width) => width,
        }
    }

    /// Whether `value` can be part of an action.
    pub fn admits(self, value: f32) -> bool {
        match self {
            Self::Discrete(count) => value.fract() == 0.0 && (0.0..count as f32).contains(&value),
            Self::Continuous(_) => value.is_finite(),
        }
    }
}

impl std::fmt::Display for Actions {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Discrete(count) => write!(f, "{count} discrete actions"),
            Self::Continuous(width) => write!(f, "actions of {width} continuous values"),
        }
    }
}

/// What an environment shows and accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnvSpec {
    pub frame: FrameShape,
    pub actions: Actions,
}

impl std::fmt::Display for EnvSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}x{} frames and {}", self.frame.height, self.frame.width, self.actions)
    }
}

/// The patches that are summed before a decomposition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Neighborhood {
    /// A square of patches with this odd side.
    Local(usize),
    /// The whole image, which gives one basis.
    Global,
}

impl std::str::FromStr for Neighborhood {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<usize>() {
            Ok(side) if side % 2 == 1 => Ok(Self::Local(side)),
            _ if text.eq_ignore_ascii_case("global") => Ok(Self::Global),
            _ => Err("must be an odd number or \"global\"".into()),
        }
    }
}

/// How the layer removes the arbitrary sign of a singular vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    /// Takes the absolute value of each feature, as the paper does.
    Abs,
    /// Orients each vector by the skewness of its patch.
    Signed,
}

/// Where a patch's axes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Basis {
    Svd,
    /// The axes of the input itself.
    Identity,
}

/// All that determines an observation's bases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BasisSpec {
    pub frame: FrameShape,
    /// Frames per observation.
    pub stack: usize,
    pub patch: usize,
    pub neighborhood: Neighborhood,
    pub fold: Fold,
    pub basis: Basis,
}

impl BasisSpec {
    /// F: the older F frames give the bases and the newer F are the layer's input.
    pub fn input_frames(&self) -> usize {
        self.stack.saturating_sub(1).max(1)
    }

    /// d: the values in a pixel of the input, and the side of a basis.
    pub fn dim(&self) -> usize {
        3 * self.input_frames()
    }

    /// The rows and columns of bases.
    pub fn grid(&self) -> (usize, usize) {
        match self.neighborhood {
            Neighborhood::Global => (1, 1),
            Neighborhood::Local(_) => (self.frame.height.div_ceil(self.patch), self.frame.width.div_ceil(self.patch)),
        }
    }

    /// The length of one observation's bases, `[rows, cols, d, d]`.
    pub fn values(&self) -> usize {
        let (rows, cols) = self.grid();
        rows * cols * self.dim() * self.dim()
    }
}

/// An entry of a basis, from the way that it is stored.
pub fn basis_entry(stored: i16) -> f32 {
    f32::from(stored) / BASIS_SCALE
}

/// What a step did to its episode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum End {
    #[default]
    Continues = 0,
    /// Nothing follows: the future is worth zero.
    Terminated = 1,
    /// A limit cut the episode: the future is worth the value of its last frame.
    Truncated = 2,
}
