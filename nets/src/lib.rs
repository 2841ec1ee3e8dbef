//! The color-invariant layer, the networks around it, and the files that hold them.
//!
//! Activations are `[batch, height, width, channels]` and convolution weights `[out, height, width, in]`.

mod agent;
pub mod archive;
pub mod augment;
pub mod cil;
mod dense;
pub mod distribution;
mod encoder;
mod loss_scale;
mod math;
mod network;
mod ops;
mod parameters;
mod policy;
pub mod resnet;
pub mod robust;
mod shift;
pub mod snapshot;
mod soft;

pub use agent::{Agent, EnvActions};
pub use distribution::{Decision, Head};
pub use encoder::Trunk;
pub use math::Math;
pub use network::{Network, Observations, Outputs};
pub use parameters::{Parameters, gradients};
pub use policy::Policy;
pub use snapshot::Snapshot;
pub use soft::{Critics, NORM_EPSILON};
