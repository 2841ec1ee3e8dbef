//! What `/metrics` answers, and when Prometheus last asked.

use std::{path::PathBuf, sync::OnceLock, time::Duration};

use anyhow::Result;
use axum::http::HeaderMap;
use metrics::{describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::{sync::watch, time::Instant};

const SECONDS_BUCKETS: [f64; 11] = [0.00025, 0.001, 0.004, 0.016, 0.06, 0.25, 1.0, 4.0, 16.0, 60.0, 250.0];
/// Above the longest interval that is usual between scrapes.
const PATIENCE: Duration = Duration::from_secs(35);
/// Prometheus and its kin send this, and a person with `curl` does not.
const SCRAPER_HEADER: &str = "x-prometheus-scrape-timeout-seconds";

pub struct Scrapes {
    recorder: PrometheusHandle,
    last: watch::Sender<Option<Instant>>,
    /// Its file system is reported.
    pub folder: OnceLock<PathBuf>,
}

impl Scrapes {
    /// Records the metrics of the whole process from now on.
    pub fn install() -> Result<Self> {
        let recorder = PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS)?.install_recorder()?;
        let upkeep = recorder.clone();
        // Samples of histograms pile up until they are folded in, scraped or not.
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                upkeep.run_upkeep();
            }
        });
        describe_gauge!("cil_disk_free_bytes", "Room left on the file system that this role writes to.");
        describe_gauge!("cil_disk_size_bytes", "The size of that file system.");
        Ok(Self { recorder, last: watch::Sender::new(None), folder: OnceLock::new() })
    }

    pub fn answer(&self, headers: &HeaderMap) -> String {
        if headers.contains_key(SCRAPER_HEADER) {
            self.last.send_replace(Some(Instant::now()));
        }
        if let Some(Ok(disk)) = self.folder.get().map(rustix::fs::statvfs) {
            gauge!("cil_disk_free_bytes").set(disk.f_bavail as f64 * disk.f_frsize as f64);
            gauge!("cil_disk_size_bytes").set(disk.f_blocks as f64 * disk.f_frsize as f64);
        }
        self.recorder.render()
    }

    /// Waits for the next scrape, if there have been any lately.
    pub async fn next(&self) {
        let mut scrapes = self.last.subscribe();
        let last = *scrapes.borrow();
        if let Some(last) = last
            && tokio::time::timeout_at(last + PATIENCE, scrapes.changed()).await.is_ok()
        {
            // For the answer to leave.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
