//! How every role connects and tries again.

use std::{
    error::Error,
    fmt, io,
    net::IpAddr,
    str::FromStr,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use cil_core::config::ConfigError;
use tonic::{
    Code, Status,
    service::interceptor::InterceptedService,
    transport::{self, ClientTlsConfig, Endpoint, Uri},
};

use crate::{
    access::{Access, Bearer},
    wire::{StatusRequest, learner_client::LearnerClient},
};

/// The largest message that a client takes: the weights, a group's state or a table's answer.
pub const MAX_INSTRUCTION_BYTES: usize = 1 << 30;
/// HTTP/2's default windows of 64 KiB would leave the link idle between acknowledgements.
pub(crate) const STREAM_WINDOW: u32 = 4 << 20;
/// The most that HTTP/2 allows, so that inserts that wait for room never starve one that has it.
pub(crate) const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
pub(crate) const FRAME_BYTES: u32 = 1 << 20;
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(5);
pub(crate) const KEEPALIVE_DEADLINE: Duration = Duration::from_secs(10);
/// Short, so that a peer that comes back is not left waiting for the kernel's slow retries.
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

const TLS_HINT: &str = "a listener with --tls-cert needs https://";

pub type Channel = InterceptedService<transport::Channel, Bearer>;

/// The address of a gRPC listener: `http://host:port`, `https://host:port`, or just `host:port`.
#[derive(Clone, Debug)]
pub struct Url(Uri);

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let plain = |uri: &Uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.port().is_some() && uri.host() != Some("")
        };
        whole.parse().ok().filter(plain).map(Self).ok_or("write it as http://host:port or https://host:port")
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.to_string().trim_end_matches('/'))
    }
}

impl Url {
    /// Whether calls to it stay on this machine.
    fn is_loopback(&self) -> bool {
        let host = self.0.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(is_local)
    }

    fn is_encrypted(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    /// Fails if calls would leave this machine in plaintext, and `access` does not allow that.
    pub fn check_encryption(&self, access: &Access) -> anyhow::Result<()> {
        if !self.is_encrypted() && !self.is_loopback() && !access.allows_plaintext {
            anyhow::bail!(ConfigError::new(format!(
                "{self} is not loopback, so it needs TLS: use https://, or --insecure to send the token and the \
                 data in plaintext"
            )));
        }
        Ok(())
    }

    /// Connects on first use, and again whenever the connection is lost.
    pub fn channel(&self, access: &Access) -> anyhow::Result<Channel> {
        self.check_encryption(access)?;
        let mut endpoint = Endpoint::from(self.0.clone())
            .connect_timeout(CONNECT_DEADLINE)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE_DEADLINE);
        if self.is_encrypted() {
            let tls = ClientTlsConfig::new().timeout(KEEPALIVE_DEADLINE);
            endpoint = endpoint.tls_config(match &access.authority {
                Some(authority) => tls.ca_certificate(authority.clone()),
                None => tls.with_native_roots(),
            })?;
        }
        Ok(InterceptedService::new(endpoint.connect_lazy(), Bearer(access.token.clone())))
    }
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&error| error.source())
}

/// The status's message, or the fault of the connection that lies under it.
pub fn describe(status: &Status) -> String {
    let fault = causes(status).last().map_or_else(|| status.message().into(), ToString::to_string);
    // That is what HTTP/2 makes of TLS's refusal.
    if fault.contains("frame with invalid size") { format!("{fault}; {TLS_HINT}") } else { fault }
}

/// Makes one call, without waiting for a peer that is away.
pub async fn call_once<T>(
    role: &str,
    url: &Url,
    call: impl Future<Output = Result<tonic::Response<T>, Status>>,
) -> anyhow::Result<T> {
    const PATIENCE: Duration = Duration::from_secs(5);
    match tokio::time::timeout(PATIENCE, call).await {
        Ok(answer) => answer.map(tonic::Response::into_inner).map_err(|status| failure(role, url, &status)),
        Err(_) => Err(anyhow!("the {role} at {url} has not answered in {} s", PATIENCE.as_secs())),
    }
}

/// Waits, without a word, until the learner at `url` has a run that is not complete.
pub async fn await_work(url: &Url, access: &Access) -> anyhow::Result<()> {
    const POLL: Duration = Duration::from_secs(3);
    let mut client = LearnerClient::new(url.channel(access)?);
    loop {
        tokio::time::sleep(POLL).await;
        match client.status(StatusRequest {}).await {
            Ok(standing) if !standing.get_ref().complete => return Ok(()),
            // The caller's next call reports that.
            Err(status) if status.code() == Code::Unauthenticated => return Ok(()),
            _ => {}
        }
    }
}

/// What a user is told of a call that failed.
pub fn failure(role: &str, url: &Url, status: &Status) -> anyhow::Error {
    match status.code() {
        Code::Unimplemented => anyhow!("{url} is not a {role}: check the address"),
        _ if url.0.scheme_str() == Some("http") && was_hung_up_on(status) => {
            anyhow!("the {role} at {url} hung up; {TLS_HINT}")
        }
        _ => anyhow!("the {role} at {url}: {}", describe(status)),
    }
}

fn io_faults(status: &Status) -> impl Iterator<Item = io::ErrorKind> {
    causes(status).filter_map(|error| error.downcast_ref::<io::Error>()).map(io::Error::kind)
}

fn was_hung_up_on(status: &Status) -> bool {
    io_faults(status).any(|kind| matches!(kind, io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset))
}

/// rustls reports a bad certificate, and a peer without TLS, as invalid data.
fn is_tls_failure(status: &Status) -> bool {
    io_faults(status).any(|kind| kind == io::ErrorKind::InvalidData)
}

/// Paces the attempts to reach one peer, and says who is being waited for.
pub struct Retry {
    peer: String,
    delay: Duration,
    quiet_until: Instant,
}

impl Retry {
    const FIRST_DELAY: Duration = Duration::from_millis(20);
    const LONGEST_DELAY: Duration = Duration::from_secs(1);
    const LOG_EVERY: Duration = Duration::from_secs(30);

    pub fn new(role: &str, url: &Url) -> Self {
        Self { peer: format!("the {role} at {url}"), delay: Self::FIRST_DELAY, quiet_until: Instant::now() }
    }

    /// Waits before the next attempt, or fails if the peer's answer will not change.
    pub async fn after(&mut self, status: Status) -> anyhow::Result<()> {
        match status.code() {
            Code::Unimplemented => anyhow::bail!("{} is some other service: check the address", self.peer),
            Code::InvalidArgument
            | Code::NotFound
            | Code::FailedPrecondition
            | Code::OutOfRange
            | Code::DataLoss
            | Code::Unauthenticated => {
                anyhow::bail!("{}: {}", self.peer, status.message())
            }
            _ if is_tls_failure(&status) => {
                anyhow::bail!("TLS with {} failed: {}; check --tls-ca and the URL", self.peer, describe(&status))
            }
            _ => {}
        }
        if Instant::now() >= self.quiet_until {
            tracing::info!("waiting for {} ({})", self.peer, describe(&status));
            self.quiet_until = Instant::now() + Self::LOG_EVERY;
        }
        tokio::time::sleep(self.delay).await;
        self.delay = (self.delay * 2).min(Self::LONGEST_DELAY);
        Ok(())
    }
}
