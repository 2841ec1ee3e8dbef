//! The color-invariant layer and its per-pixel mix as fused SIMD kernels on slices, the shift that follows them, the
//! convolutional trunks, and the wide linear layers after those. Also the robust layer and its color augmentation.
//!
//! The kernels are single-threaded and deterministic. They work on tiles of pixels that share a basis, so the
//! features between the layer and the mix never leave the cache.

mod backward;
mod color_map;
mod dense;
mod forward;
mod gates;
mod layer;
mod matrix;
mod prefetch;
mod product;
mod projection;
mod reduction;
mod robust;
mod shift;
mod tile;
pub mod trunk;

pub use color_map::ColorMapper;
pub use dense::Dense;
pub use layer::{Gradients, Layer, Mix};
pub use robust::compute_robust_features;
pub use shift::Shift;
