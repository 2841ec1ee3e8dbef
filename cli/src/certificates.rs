//! `cil certificates`: a private certificate authority, and one server certificate that it signs.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, Result};
use cil_core::config::ConfigError;
use cil_deploy::output::print;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

const FILE_NAMES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// Generate the TLS certificates for a run on several machines
#[derive(clap::Args)]
pub struct Certificates {
    /// Every host name or IP address that appears in the URL of a learner, a replay or a server
    #[arg(required = true, value_name = "HOST", value_parser = parse_host)]
    hosts: Vec<String>,
    /// The directory for ca.crt, tls.crt and tls.key
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|each| each.is_ascii_alphanumeric() || "-._*".contains(each));
    let is_host = is_name || text.parse::<std::net::IpAddr>().is_ok();
    is_host
        .then(|| text.to_ascii_lowercase())
        .ok_or("expected a host name or an IP address, without a scheme or a port")
}

impl Certificates {
    pub fn run(self) -> Result<()> {
        let paths = FILE_NAMES.map(|name| self.out.join(name));
        if let Some(path) = paths.iter().find(|path| path.exists()) {
            anyhow::bail!(ConfigError::new(format!("{} exists: choose another --out", path.display())));
        }
        // The authority's key is discarded, so it can never sign another certificate.
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "cil authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut server = CertificateParams::new([self.hosts, vec!["localhost".into(), "127.0.0.1".into()]].concat())?;
        server.distinguished_name.push(DnType::CommonName, "cil");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let contents = [authority.pem(), server.signed_by(&key, &authority)?.pem(), key.serialize_pem()];

        fs::create_dir_all(&self.out).with_context(|| format!("cannot create {}", self.out.display()))?;
        for ((path, text), mode) in paths.iter().zip(contents).zip([0o644, 0o644, 0o600]) {
            let file = File::options().write(true).create_new(true).mode(mode).open(path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let [authority, certificate, key] = paths.each_ref().map(|path| path.display());
        print(format_args!(
            "every role:  --tls-ca {authority}, and https:// in URLs\nto listen:   --tls-cert {certificate} --tls-key {key}\n"
        ))
    }
}
