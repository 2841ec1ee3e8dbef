//! `/metrics`, `/healthz` and `/readyz`, and a role's own pages behind the token.

use std::{
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Result;
use axum::{
    Router,
    extract::Request,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    routing::get,
};
use cil_proto::{
    access::Access,
    listener::{IDLE_TIMEOUT, accept_connections},
};
use futures::StreamExt;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;
use tonic::codegen::Service;

use crate::{Address, gate, scrapes::Scrapes, security::build_tls_acceptor};

static READY: AtomicBool = AtomicBool::new(false);

/// Sets the answer of `/readyz`.
pub fn set_ready(ready: bool) {
    READY.store(ready, Ordering::Relaxed);
}

fn readiness() -> (StatusCode, &'static str) {
    match READY.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

#[derive(clap::Args)]
pub struct Monitor {
    /// Serve /metrics, /healthz, /readyz and a learner's live page here: HOST:PORT, or a port for loopback
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
}

/// What is served over HTTP. Without `--http` it does nothing.
#[derive(Default)]
pub struct Site {
    scrapes: Option<Arc<Scrapes>>,
    pages: Arc<OnceLock<Router>>,
}

impl Monitor {
    /// Serves in the background, if asked to. Call it before any metric is recorded.
    pub async fn start(&self, access: &Access) -> Result<Site> {
        let Some(address) = self.http else { return Ok(Site::default()) };
        let listener = address.listen("metrics", access).await?;
        let tls = access.identity.as_deref().map(build_tls_acceptor).transpose()?;
        let (scrapes, pages) = (Arc::new(Scrapes::install()?), Arc::new(OnceLock::<Router>::new()));
        let site = Site { scrapes: Some(scrapes.clone()), pages: pages.clone() };
        let metrics =
            async move |headers: HeaderMap| ([("content-type", "text/plain; version=0.0.4")], scrapes.answer(&headers));
        let token = access.token.clone();
        let guarded =
            async move |request: Request| match (gate::refusal(token.as_ref(), request.headers()), pages.get()) {
                (Some(refusal), _) => refusal,
                (None, Some(pages)) => pages.clone().call(request).await.into_response(),
                (None, None) if READY.load(Ordering::Relaxed) => StatusCode::NOT_FOUND.into_response(),
                (None, None) => readiness().into_response(),
            };
        let open = Router::new().route("/metrics", get(metrics)).route("/healthz", get("ok\n"));
        tokio::spawn(serve(listener, tls, open.route("/readyz", get(async || readiness())).fallback(guarded)));
        Ok(site)
    }
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    // A client sends nothing during a download, so the timeout is on a request's header and not on each read.
    let mut connections = std::pin::pin!(accept_connections(listener, None));
    while let Some(connection) = connections.next().await {
        let (tls, router) = (tls.clone(), router.clone());
        tokio::spawn(async move {
            let Some(tls) = tls else { return serve_connection(connection, router).await };
            if let Ok(Ok(encrypted)) = tokio::time::timeout(IDLE_TIMEOUT, tls.accept(connection)).await {
                serve_connection(encrypted, router).await;
            }
        });
    }
}

async fn serve_connection(connection: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let _ = builder.serve_connection(TokioIo::new(connection), TowerToHyperService::new(router)).await;
}

impl Site {
    pub fn mount(&self, pages: Router) {
        let _ = self.pages.set(pages);
    }

    /// Reports the room on the disk that holds `folder`.
    pub fn watch_disk(&self, folder: &Path) {
        self.scrapes.iter().for_each(|scrapes| drop(scrapes.folder.set(folder.into())));
    }

    /// Waits until Prometheus, if it is watching, has seen the metrics as they are now.
    pub async fn scraped(&self) {
        if let Some(scrapes) = &self.scrapes {
            scrapes.next().await;
        }
    }
}
