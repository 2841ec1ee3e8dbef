//! Serving a policy's actions over gRPC.

mod batcher;

mod service;

pub use service::Server;
