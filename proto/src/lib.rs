//! The gRPC protocol between the roles: messages, checked conversions and connection policy.

pub mod access;
mod codec;
pub mod connection;
mod convert;
pub mod listener;
pub mod server;
pub mod snapshots;
pub mod table;
pub mod unrolls;

/// The generated messages, clients and servers.
pub mod wire {
    tonic::include_proto!("cil.v1");

    pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("cil");
}

pub use convert::required;
use tonic::Status;

/// Raised with any change that an older peer would misread.
pub const PROTOCOL_VERSION: u32 = 4;

pub fn check_version(theirs: u32) -> Result<(), Status> {
    if theirs == PROTOCOL_VERSION {
        return Ok(());
    }
    Err(Status::failed_precondition(format!(
        "the caller speaks protocol version {theirs} and this server {PROTOCOL_VERSION}: run one release of cil in every role"
    )))
}
