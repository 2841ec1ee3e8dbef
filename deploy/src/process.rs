//! The start and end of a process.

use std::io::{Write, stderr};

use anyhow::Result;
use cil_core::config::ConfigError;
use tokio::{
    runtime::Runtime,
    signal::unix::{Signal, SignalKind, signal},
};

/// For sockets, signals and metrics. Computing happens on other threads.
pub fn runtime() -> Result<Runtime> {
    // The usual limit of 1,024 open files is below that on connections.
    rlimit::increase_nofile_limit(cil_proto::listener::PREFERRED_DESCRIPTOR_LIMIT)?;
    let threads = std::thread::available_parallelism()?.get().min(8);
    Ok(tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("cil-io")
        .enable_all()
        .build()?)
}

/// Prints the error, if any. The exit code is 2 for a bad call or config and 1 for any other failure.
pub fn finish(result: Result<()>) -> u8 {
    let Err(error) = result else { return 0 };
    if crate::logs_are_json() {
        tracing::error!("{error:#}");
    } else {
        let _ = writeln!(stderr(), "error: {}", format!("{error:#}").replace('\n', "\n       "));
    }
    if error.is::<ConfigError>() { 2 } else { 1 }
}

/// SIGTERM and Ctrl-C, which no longer end the process once this exists.
pub struct Stop([Signal; 2]);

impl Stop {
    pub fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn requested(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
