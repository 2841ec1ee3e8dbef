//! Per-patch color bases of frame stacks: a SIMD kernel, and the plain definition that it is tested against.

mod blocks;
mod buffer;
pub mod dmd;
mod eigen;
mod error;
mod gram;
mod kernel;
mod lanes;
mod orient;
mod planes;
mod queue;
pub mod reference;
mod sums;

pub use error::{BasisError, MAX_PATCH};
pub use kernel::BasisKernel;
