//! Fused tensor-core kernels for the ResNet and the color-invariant layer, on an A100 or newer.
//!
//! NVRTC, which comes with torch, compiles the sources in `device/` on first use with the shapes as constants, so
//! building needs no CUDA toolkit. After that first use a call only allocates tensors and launches on the thread's
//! stream, so it can be captured in a graph. No kernel uses atomics: results repeat bit for bit.

mod cil;
mod conv;
mod driver;
mod kernel;
mod nvrtc;
mod resnet;
mod robust;
mod sums;

pub use cil::{cil, cil_supported};
pub use resnet::{resnet, resnet_supported};
pub use robust::{apply_color_maps, compute_robust_features, supports_frames};
