//! What a run serves to the outside, and for how long after its end.

use std::time::Duration;

use anyhow::Result;
use cil_deploy::{Site, Stop};
use cil_learner::{
    page, remote,
    snapshots::{self, Shelf},
};
use cil_proto::{access::Access, server::Services};
use futures::TryFutureExt;
use tokio::{
    net::TcpListener,
    sync::oneshot,
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::wiring::Wiring;

/// Longer than an actor's pause between attempts to connect, so that each hears that the run is complete.
const LINGER: Duration = Duration::from_millis(1500);
/// For those who follow the snapshots to get the last.
const LAST_DOWNLOADS: Duration = Duration::from_secs(30);
const DRAIN: Duration = Duration::from_secs(2);

pub struct Front {
    site: Site,
    shelf: Shelf,
    /// The gRPC server ends when the sender is dropped.
    server: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    stop: Stop,
}

impl Front {
    pub async fn open(wiring: &Wiring, site: Site, listener: Option<TcpListener>, access: &Access) -> Result<Self> {
        let Wiring { config, trainer, roster, shards, .. } = wiring;
        let shelf = trainer.shelf().clone();
        site.mount(page::routes(roster, &shelf, trainer.notes()));
        let server = listener.map(|listener| {
            let actors = remote::service(roster, config, trainer.progress().run, shards);
            let services = Services::new(access).with(actors).with(snapshots::service(&shelf));
            let (open, closed) = oneshot::channel();
            let serving = services.serve(listener, async { _ = closed.await });
            (open, tokio::spawn(serving.unwrap_or_else(|error| tracing::error!("gRPC is not served: {error:#}"))))
        });
        Ok(Self { site, shelf, server, stop: Stop::listen()? })
    }

    /// After a complete run. With `stay`, it goes on until a signal.
    pub async fn close(mut self, stay: bool) {
        if stay {
            tracing::info!("the run is complete; serving its page and snapshots until SIGTERM");
            return self.stop.requested().await;
        }
        let farewell = async {
            if let Some((open, server)) = self.server {
                sleep(LINGER).await;
                let _ = timeout(LAST_DOWNLOADS, self.shelf.unwatched()).await;
                drop(open);
                let _ = timeout(DRAIN, server).await;
            }
        };
        tokio::select! {
            _ = async { tokio::join!(farewell, self.site.scraped()) } => {}
            () = self.stop.requested() => {}
        }
    }

    /// After a run that stopped short, so that Prometheus can see why.
    pub async fn abandon(mut self) {
        drop(self.server);
        cil_deploy::set_ready(false);
        tokio::select! {
            () = self.site.scraped() => {}
            () = self.stop.requested() => {}
        }
    }
}
