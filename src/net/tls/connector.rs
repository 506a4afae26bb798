//! The client's side: its certificates, and the handshake with a server.

use std::io;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ProtocolVersion, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::channel::Channel;
use super::error::explain;
use super::identity::IdentityFiles;
use super::protocol::{self, HANDSHAKE_TIMEOUT, Version};
use super::renewing::Renewing;
use super::trust::Trust;
use super::verifier::Verifier;
use crate::config::Secret;
use crate::net::network::without_brackets;
use crate::net::timeout::within;

/// How much of a server's certificate is verified.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verify {
    /// Any certificate is accepted.
    Nothing,
    /// The certificate must be trusted and not expired, but may be for any name.
    Chain,
    /// The certificate must also be for the server's name.
    ChainAndName,
}

/// The TLS parameters of a client. Start from the default, and assign to the fields.
#[derive(Clone)]
pub struct ClientOptions {
    /// PEM files of certificates that are trusted besides the system's.
    pub ca_paths: Vec<PathBuf>,
    /// A PEM file with the client's certificate, followed by any intermediate ones.
    pub cert_path: Option<PathBuf>,
    /// The private key of that certificate.
    pub private_key_path: Option<PathBuf>,
    /// The passphrase of that key, if it is encrypted.
    pub passphrase: Option<Secret<String>>,
    /// The default is [`Verify::ChainAndName`].
    pub verify: Verify,
    pub(crate) versions: RangeInclusive<Version>,
    /// An OpenSSL cipher list.
    pub(crate) ciphers: Option<String>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            ca_paths: Vec::new(),
            cert_path: None,
            private_key_path: None,
            passphrase: None,
            verify: Verify::ChainAndName,
            versions: Version::Tls12..=Version::Tls13,
            ciphers: None,
        }
    }
}

#[derive(Clone)]
pub struct Connector {
    provider: Arc<CryptoProvider>,
    checks_name: bool,
    credentials: Arc<Renewing<Credentials>>,
}

struct Credentials {
    trust: Option<Trust>,
    identity: Option<Arc<CertifiedKey>>,
}

impl Connector {
    /// Reads the files, so that an error in them is reported when the configuration is loaded.
    pub fn new(options: ClientOptions) -> Result<Self, String> {
        let ClientOptions { ca_paths, cert_path, private_key_path, passphrase, verify, versions, ciphers } = options;
        let files = match (cert_path, private_key_path) {
            (Some(certificate), Some(key)) => Some(IdentityFiles { certificate, key, passphrase }),
            (None, None) => None,
            _ => return Err("a client certificate and its private key must be set together".into()),
        };
        let paths = files.iter().flat_map(IdentityFiles::paths).chain(ca_paths.clone()).collect();
        let load = move |is_renewal| {
            let trust = (verify != Verify::Nothing).then(|| Trust::load(&ca_paths)).transpose()?;
            let identity = files.as_ref().map(|files| files.load(is_renewal)).transpose()?;
            Ok(Credentials { trust, identity: identity.map(Arc::new) })
        };
        Ok(Self {
            provider: protocol::provider(&versions, ciphers.as_deref())?,
            checks_name: verify == Verify::ChainAndName,
            credentials: Arc::new(Renewing::new(paths, load)?),
        })
    }

    pub(in crate::net) async fn handshake(&self, socket: TcpStream, server_name: &str) -> io::Result<Box<Channel>> {
        let server_name = without_brackets(server_name);
        let credentials = self.credentials.current();
        let verifier = Verifier {
            trust: credentials.trust.clone(),
            name: self.checks_name.then(|| server_name.to_owned()),
            algorithms: self.provider.signature_verification_algorithms,
        };
        let client_certificate =
            Arc::new(ClientCertificate { identity: credentials.identity.clone(), was_requested: false.into() });
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&protocol::versions(&self.provider))
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(client_certificate.clone());
        config.resumption = Resumption::disabled();
        // rustls sends no SNI for an address, so an address replaces a name that is not valid in SNI.
        let announced = ServerName::try_from(server_name.to_owned()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let handshake = Box::pin(TlsConnector::from(Arc::new(config)).connect(announced, socket));
        let stream = within(HANDSHAKE_TIMEOUT, "the TLS handshake did not finish", handshake).await.map_err(explain)?;
        let is_tls13 = stream.get_ref().1.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let may_be_refused = is_tls13 && client_certificate.was_requested.load(Ordering::Relaxed);
        Ok(Channel::new(stream.into(), may_be_refused))
    }
}

/// The client's certificate, if any, and whether the server has asked for one.
#[derive(Debug)]
struct ClientCertificate {
    identity: Option<Arc<CertifiedKey>>,
    was_requested: AtomicBool,
}

impl ResolvesClientCert for ClientCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_requested.store(true, Ordering::Relaxed);
        self.identity.clone()
    }

    fn has_certs(&self) -> bool {
        self.identity.is_some()
    }
}
