//! What an operator touches in every role: listeners, metrics, health checks, logs, results, signals and exit codes.

mod address;
pub mod files;
mod gate;
mod http;
mod lock;
mod logs;
pub mod output;
mod process;
mod scrapes;
mod security;

use std::time::Duration;

pub use address::Address;
pub use http::{Monitor, Site, set_ready};
pub use lock::DirectoryLock;
pub use logs::{Logging, logs_are_json};
pub use process::{Stop, finish, runtime};
pub use security::{Credentials, ServerCredentials};

/// A predecessor that was killed keeps its locks and ports until the kernel has freed its memory.
const HANDOVER: Duration = Duration::from_secs(2);
const HANDOVER_POLL: Duration = Duration::from_millis(10);
