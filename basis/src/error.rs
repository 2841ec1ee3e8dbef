//! The specs that have no bases.

use cil_core::{BasisSpec, FrameShape, MAX_SIDE, MAX_STACK, Neighborhood};

/// The longest side of a patch, in pixels.
pub const MAX_PATCH: usize = 256;

/// Why a [`BasisSpec`] was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BasisError {
    #[error("a stack must hold 1 to {MAX_STACK} frames, not {0}")]
    Stack(usize),
    #[error("a patch must be 1 to {MAX_PATCH} pixels wide, not {0}")]
    Patch(usize),
    #[error("a neighborhood must be an odd number of patches wide or \"global\", not {0}")]
    Neighborhood(usize),
    #[error("each side of a frame must be 1 to {MAX_SIDE} pixels, not {}x{}", .0.height, .0.width)]
    Frame(FrameShape),
}

pub(crate) fn check(spec: &BasisSpec) -> Result<(), BasisError> {
    if !(1..=MAX_STACK).contains(&spec.stack) {
        return Err(BasisError::Stack(spec.stack));
    }
    if !(1..=MAX_PATCH).contains(&spec.patch) {
        return Err(BasisError::Patch(spec.patch));
    }
    if ![spec.frame.height, spec.frame.width].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
        return Err(BasisError::Frame(spec.frame));
    }
    match spec.neighborhood {
        Neighborhood::Local(side) if side % 2 == 0 => Err(BasisError::Neighborhood(side)),
        _ => Ok(()),
    }
}
