//! Evaluation of trained policies, and pictures of what they see and do.

mod env_pool;
mod evaluate;
mod inspect;
mod picture;
mod recolorings;
mod sight;
mod tracks;
mod video;

pub use env_pool::EnvPool;
pub use evaluate::EvalOptions;
pub use inspect::{Turn, contact_sheet, turns, typical_observation};
pub use picture::Picture;
pub use recolorings::{Recolorings, describe_retention, evaluate_recolorings};
pub use sight::{Sight, channel_names};
pub use tracks::{Track, save_tracks};
pub use video::VideoFile;
