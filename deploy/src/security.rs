//! The options that give a process its token and its certificates.

use std::{
    env,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use cil_core::{TOKEN_VARIABLE, config::ConfigError};
use cil_proto::access::{Access, Identity, Token};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tonic::transport::Certificate;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// For a process that calls others.
#[derive(clap::Args)]
pub struct Credentials {
    /// Read the shared secret from this file [default: the variable CIL_TOKEN]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// For https URLs, trust the certificates in this PEM file [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Allow plaintext beyond loopback, where whoever can watch the network sees the token and the data
    #[arg(long, env = "CIL_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    pub insecure: bool,
}

/// For a process that also listens.
#[derive(clap::Args)]
pub struct ServerCredentials {
    #[command(flatten)]
    caller: Credentials,
    /// Serve gRPC and --http over TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as a PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

fn read(path: &Path) -> Result<String, ConfigError> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text));
    read.map_err(|error| ConfigError::new(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Fails if the certificate and the key do not belong together.
pub(crate) fn build_tls_acceptor(identity: &Identity) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(identity.certificate_chain.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(identity.private_key.as_bytes())?;
    #[expect(deprecated, reason = "gRPC uses the same provider, and the alternative needs another C library")]
    let builder = ServerConfig::builder_with_provider(Arc::new(tokio_rustls::rustls::crypto::ring::default_provider()));
    let config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}

impl Credentials {
    pub fn load(&self) -> Result<Access> {
        let secret = match &self.token_file {
            Some(path) => Some((read(path)?, path.display().to_string())),
            // Compose turns a variable that is not set into an empty one.
            None => env::var_os(TOKEN_VARIABLE)
                .filter(|text| !text.is_empty())
                .map(|text| (text.to_string_lossy().into(), TOKEN_VARIABLE.into())),
        };
        let token =
            secret.map(|(text, source)| Token::new(&text).map_err(|why| ConfigError::new(format!("{source}: {why}"))));
        let authority = self.tls_ca.as_deref().map(read).transpose()?.map(Certificate::from_pem);
        Ok(Access { token: token.transpose()?, identity: None, authority, allows_plaintext: self.insecure })
    }
}

impl ServerCredentials {
    pub fn load(&self) -> Result<Access> {
        let mut access = self.caller.load()?;
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            let identity = Identity { certificate_chain: read(certificate)?, private_key: read(key)? };
            build_tls_acceptor(&identity).map_err(|error| {
                ConfigError::new(format!(
                    "--tls-cert and --tls-key are not a PEM certificate and its key: {}",
                    error.root_cause()
                ))
            })?;
            access.identity = Some(Arc::new(identity));
        }
        Ok(access)
    }
}
