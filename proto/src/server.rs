//! How every role serves gRPC: behind the token and the limits, with health checks and reflection.

use std::convert::Infallible;

use anyhow::Result;
use futures::{FutureExt, StreamExt, future::BoxFuture};
use tokio::net::TcpListener;
use tonic::{
    body::Body,
    codegen::{Service, http},
    server::NamedService,
    service::{Routes, interceptor::InterceptedService},
    transport::{Identity, Server, ServerTlsConfig},
};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    access::{Access, Guard},
    connection::{CONNECTION_WINDOW, FRAME_BYTES, KEEPALIVE, KEEPALIVE_DEADLINE, STREAM_WINDOW},
    listener::{IDLE_TIMEOUT, accept_connections},
    wire,
};

const MAX_CALLS_PER_CONNECTION: u32 = 32;

/// The services of one listener.
pub struct Services {
    access: Access,
    routes: Routes,
    names: Vec<&'static str>,
    readiness: Option<BoxFuture<'static, ()>>,
}

impl Services {
    pub fn new(access: &Access) -> Self {
        Self { access: access.clone(), routes: Routes::default(), names: Vec::new(), readiness: None }
    }

    /// Health checks say "not serving" until `ready` ends.
    pub fn ready_after(self, ready: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { readiness: Some(Box::pin(ready)), ..self }
    }

    /// Behind the token.
    pub fn with<S>(mut self, service: S) -> Self
    where
        S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        self.names.push(S::NAME);
        self.routes = self.routes.add_service(InterceptedService::new(service, Guard(self.access.token.clone())));
        self
    }

    /// Serves until `shutdown` ends and the open calls have.
    pub async fn serve(mut self, listener: TcpListener, shutdown: impl Future<Output = ()>) -> Result<()> {
        let mut server = Server::builder()
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE_DEADLINE));
        if let Some(identity) = &self.access.identity {
            let identity = Identity::from_pem(&identity.certificate_chain, &identity.private_key);
            server = server.tls_config(ServerTlsConfig::new().identity(identity).timeout(IDLE_TIMEOUT))?;
        }
        let (reporter, health) = tonic_health::server::health_reporter();
        let names = [&self.names[..], &[""]].concat();
        match self.readiness.take() {
            None => report(reporter, names, ServingStatus::Serving).await,
            Some(ready) => {
                report(reporter.clone(), names.clone(), ServingStatus::NotServing).await;
                tokio::spawn(ready.then(|()| report(reporter, names, ServingStatus::Serving)));
            }
        }
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name("grpc.health.v1.Health");
            self.names.iter().fold(builder, |builder, &name| builder.with_service_name(name))
        };
        let (current, early) = (reflection().build_v1()?, reflection().build_v1alpha()?);
        let routes = self.with(current).with(early).routes.add_service(health.max_decoding_message_size(1 << 10));
        let connections = accept_connections(listener, Some(IDLE_TIMEOUT)).map(Ok::<_, Infallible>);
        Ok(server.add_routes(routes).serve_with_incoming_shutdown(connections, shutdown).await?)
    }
}

async fn report(reporter: HealthReporter, names: Vec<&'static str>, status: ServingStatus) {
    for name in names {
        reporter.set_service_status(name, status).await;
    }
}
