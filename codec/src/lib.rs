//! Lossless compression of frames and bases, one at a time and at gigabytes a second.

mod bases;
mod frame;
mod image;
mod packed;
mod planes;

pub use image::Codec;
pub use packed::{Packed, Part, Rows, pack};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("compressed frames or bases are damaged: {0}")]
pub struct Damaged(&'static str);

/// Compiles an `#[inline(always)]` closure for the CPU's features. `Arch::dispatch` alone would let the closure be
/// `FnMut`, and reach it through a shim that has none of them.
#[inline(always)]
fn vectorized<R>(arch: pulp::Arch, work: impl FnOnce() -> R) -> R {
    arch.dispatch(work)
}
