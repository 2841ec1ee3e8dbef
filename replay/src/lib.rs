//! The replay role: it holds unrolls between the actors and the learner, within a byte budget.

mod disk;
mod hub;
mod keeper;
mod queue;
mod relay;
mod service;
mod table;

use std::path::PathBuf;

use anyhow::Result;
use cil_deploy::{Address, Monitor, ServerCredentials, Stop};
pub use relay::relay;
pub use service::Service;

/// Serve the replay until SIGTERM
#[derive(clap::Args)]
pub struct Command {
    /// Serve gRPC here: HOST:PORT, or a port for loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7071")]
    listen: Address,
    /// Keep tables in this folder too, so that they survive a restart
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    credentials: ServerCredentials,
    #[command(flatten)]
    monitor: Monitor,
}

impl Command {
    pub fn run(self) -> Result<()> {
        keep_message_buffers();
        cil_deploy::runtime()?.block_on(async {
            let mut stop = Stop::listen()?;
            let access = self.credentials.load()?;
            let site = self.monitor.start(&access).await?;
            self.dir.iter().for_each(|dir| site.watch_disk(dir));
            let service = Service::new(self.dir).await?;
            let listener = self.listen.listen("the replay", &access).await?;
            cil_deploy::set_ready(true);
            tokio::select! {
                result = service.serve(listener, access) => result,
                () = stop.requested() => Ok(()),
            }
        })
    }
}

/// By default the allocator gives each large message's buffer back to the kernel, and faults the next one in anew.
fn keep_message_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only change when the allocator maps and trims memory.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 3 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
    }
}
