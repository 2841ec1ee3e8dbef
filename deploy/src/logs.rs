//! How a process logs.

use std::{
    io::{IsTerminal, stderr},
    sync::atomic::{AtomicBool, Ordering},
};

use tracing_subscriber::{EnvFilter, fmt::MakeWriter};

static JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "")]
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Logging {
    /// With json, each line on stderr is one object
    #[arg(
        long,
        global = true,
        env = "CIL_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    #[arg(display_order = usize::MAX)]
    log_format: Format,
}

impl Logging {
    /// Logs at the level of `CIL_LOG`, by default `info`, to a writer that ends in stderr. A run outlives its
    /// log's reader.
    pub fn start(&self, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
        let filter = EnvFilter::try_from_env("CIL_LOG").unwrap_or_else(|_| "info".into());
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
        match self.log_format {
            Format::Text => logs.with_ansi(stderr().is_terminal()).with_writer(writer).init(),
            Format::Json => {
                JSON.store(true, Ordering::Relaxed);
                logs.json().flatten_event(true).with_writer(writer).init();
            }
        }
    }
}

pub fn logs_are_json() -> bool {
    JSON.load(Ordering::Relaxed)
}
