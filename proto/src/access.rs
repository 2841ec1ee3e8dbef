//! Who may call, and how calls are encrypted.

use std::{fmt, sync::Arc};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tonic::{Request, Status, metadata::AsciiMetadataValue, service::Interceptor, transport::Certificate};

const HEADER: &str = "authorization";
const MAX_TOKEN_BYTES: usize = 1024;

/// The shared secret, as the value of its header. Nothing prints it.
#[derive(Clone)]
pub struct Token(AsciiMetadataValue);

impl Token {
    /// Ignores the white space that editors put around it.
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let usable = (1..=MAX_TOKEN_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        let header = format!("Bearer {text}").parse::<AsciiMetadataValue>().ok().filter(|_| usable);
        let mut header = header.ok_or("a token must be 1 to 1024 ASCII characters, without spaces")?;
        header.set_sensitive(true);
        Ok(Self(header))
    }

    /// Whether `header` is `Bearer` and the secret. Digests are compared, so that the time tells nothing of the length
    /// either.
    pub fn matches(&self, header: &[u8]) -> bool {
        let [ours, theirs] = [self.0.as_encoded_bytes(), header].map(Sha256::digest);
        ours.as_slice().ct_eq(theirs.as_slice()).into()
    }
}

/// A listener's certificate and key, as PEM.
pub struct Identity {
    pub certificate_chain: String,
    pub private_key: String,
}

/// A process's credentials, as a caller and as a server. The default has none.
#[derive(Clone, Default)]
pub struct Access {
    pub token: Option<Token>,
    /// Makes this process's listeners speak TLS.
    pub identity: Option<Arc<Identity>>,
    /// Trusted for `https` URLs, in place of the system's authorities.
    pub authority: Option<Certificate>,
    /// Permits listeners and calls without TLS beyond loopback.
    pub allows_plaintext: bool,
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

/// Adds the token to each call.
#[derive(Clone)]
pub struct Bearer(pub(crate) Option<Token>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert(HEADER, token.0.clone());
        }
        Ok(request)
    }
}

/// Refuses a call without the token, before any of its body is read.
#[derive(Clone)]
pub(crate) struct Guard(pub Option<Token>);

impl Interceptor for Guard {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        match (&self.0, request.metadata().get(HEADER)) {
            (Some(_), None) => Err(Status::unauthenticated("it needs a token: set CIL_TOKEN or --token-file")),
            (Some(token), Some(offered)) if !token.matches(offered.as_encoded_bytes()) => {
                Err(Status::unauthenticated("the token is wrong"))
            }
            _ => Ok(request),
        }
    }
}
