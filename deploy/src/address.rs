//! Where a role listens.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use cil_core::config::ConfigError;
use cil_proto::access::Access;
use tokio::net::TcpListener;

use crate::{HANDOVER, HANDOVER_POLL};

/// `HOST:PORT`, or a port alone for loopback. Port 0 takes a free one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(port) = text.trim_start_matches(':').parse() {
            return Ok(Self((Ipv4Addr::LOCALHOST, port).into()));
        }
        let found = text.to_socket_addrs().map_err(|error| format!("{error}; write it as HOST:PORT or PORT"))?;
        found.min_by_key(SocketAddr::is_ipv6).map(Self).ok_or_else(|| "the host has no address".into())
    }
}

impl Address {
    /// Binds a listener. Beyond loopback it requires a token, and either a certificate or `--insecure`.
    pub async fn listen(self, service: &str, access: &Access) -> Result<TcpListener> {
        ensure!(
            self.0.ip().is_loopback() || access.token.is_some(),
            ConfigError::new(format!(
                "serving {service} on {} needs a token, since that is not loopback: set CIL_TOKEN or --token-file in every role",
                self.0
            ))
        );
        ensure!(
            self.0.ip().is_loopback() || access.identity.is_some() || access.allows_plaintext,
            ConfigError::new(format!(
                "serving {service} on {} needs TLS, since that is not loopback: give --tls-cert and --tls-key \
                 (`cil certificates` generates them), or --insecure to send the token and the data in plaintext",
                self.0
            ))
        );
        let scheme = if access.identity.is_some() { "https" } else { "http" };
        let started = Instant::now();
        let listener = loop {
            match TcpListener::bind(self.0).await {
                Err(error) if error.kind() == ErrorKind::AddrInUse && started.elapsed() < HANDOVER => {
                    tokio::time::sleep(HANDOVER_POLL).await;
                }
                bound => break bound.with_context(|| format!("cannot listen on {}", self.0))?,
            }
        };
        tracing::info!("serving {service} on {scheme}://{}", listener.local_addr()?);
        Ok(listener)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_means_loopback() {
        for text in ["7070", ":7070", "127.0.0.1:7070"] {
            assert_eq!(text.parse(), Ok(Address(([127, 0, 0, 1], 7070).into())));
        }
        assert!("70700".parse::<Address>().is_err());
    }
}
