//! What every part of `cil` shares, without tensors or sockets.

mod color_map;
pub mod config;
mod env;
mod evaluation;
mod lease;
mod limiter;
mod retention;
pub mod returns;
pub mod robust;
pub mod seed;
mod spec;
mod stacks;
pub mod suggest;
mod unroll;

pub use color_map::ColorMap;
pub use env::*;
pub use evaluation::Evaluation;
pub use lease::*;
pub use limiter::Limiter;
pub use retention::{Gain, Retention};
pub use spec::*;
pub use stacks::Stacks;
pub use unroll::*;

/// Holds the secret that the roles of a run share.
pub const TOKEN_VARIABLE: &str = "CIL_TOKEN";

/// Reads a count as people write it: `81920`, `81_920`, `81,920` or `1e6`.
pub fn whole_number(text: &str) -> Option<u64> {
    let number: f64 = text.replace(['_', ','], "").parse().ok()?;
    (number.fract() == 0.0 && (0.0..=1e15).contains(&number)).then_some(number as u64)
}
