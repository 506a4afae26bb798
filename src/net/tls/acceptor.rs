//! The server's side: `<transport tls>`, and the handshake with a client.

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::channel::Channel;
use super::error::explain;
use super::generate::CertificateTemplate;
use super::identity::IdentityFiles;
use super::protocol::{self, HANDSHAKE_TIMEOUT, Version};
use super::renewing::Renewing;
use super::trust::Trust;
use super::verifier::Verifier;
use crate::config::{self, Seconds, Secret, SectionReader};
use crate::net::timeout::{is_hang_up, within};

/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 0x16;

/// `<transport tls>` encrypts a listening input. It needs one of `cert_path`, `ca_cert_path` and `insecure`.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct TransportParams {
    /// The server's certificate, followed by any intermediate ones.
    cert_path: Option<PathBuf>,
    /// Its private key.
    private_key_path: Option<PathBuf>,
    /// The passphrase of that key.
    private_key_passphrase: Option<Secret<String>>,
    /// Accept only clients that present a certificate from `ca_path`.
    client_cert_auth: bool,
    /// The authorities that are trusted for clients. `client_cert_auth` needs it.
    ca_path: Option<PathBuf>,
    /// Without `cert_path`: an authority that signs a certificate which is generated at the start.
    ca_cert_path: Option<PathBuf>,
    /// That authority's private key.
    ca_private_key_path: Option<PathBuf>,
    /// The passphrase of that key.
    ca_private_key_passphrase: Option<Secret<String>>,
    /// Without `cert_path` and `ca_cert_path`: generate a certificate that no client can verify.
    insecure: bool,
    /// The only version to use. Unset: 1.2 and 1.3.
    version: Option<Version>,
    /// The oldest version to use. Overrides `version`.
    min_version: Option<Version>,
    /// The newest version to use. Overrides `version`.
    max_version: Option<Version>,
    /// The ciphers for TLS 1.2, as an OpenSSL cipher list.
    ciphers: Option<String>,
    /// The country in a generated certificate.
    #[default("US")]
    generate_cert_country: String,
    /// The state in a generated certificate.
    #[default("CA")]
    generate_cert_state: String,
    /// The locality in a generated certificate.
    #[default("Mountain View")]
    generate_cert_locality: String,
    /// The common name of a generated certificate. Unset: this host's name.
    generate_cert_common_name: Option<String>,
    /// How long a generated certificate is valid.
    #[default(Seconds::new(3650 * 86_400))]
    generate_cert_expiration: Seconds,
    /// Has no effect: a generated key is P-256.
    generate_private_key_length: Option<u32>,
    /// Has no effect: the digest follows from the signing key.
    generate_cert_digest: Option<String>,
    /// Refused: it is Ruby code.
    cert_verifier: Option<String>,
    /// Refused if true: the cryptography is not FIPS-validated.
    ensure_fips: bool,
}

/// Where the listener's certificate comes from.
enum CertificateSource {
    Files(IdentityFiles),
    Authority(IdentityFiles, CertificateTemplate),
    SelfSigned(Arc<CertifiedKey>),
}

impl CertificateSource {
    fn load(&self, is_renewal: bool) -> Result<Arc<CertifiedKey>, String> {
        match self {
            Self::Files(files) => files.load(is_renewal).map(Arc::new),
            Self::Authority(files, template) => template.generate(Some(&files.load(is_renewal)?)).map(Arc::new),
            Self::SelfSigned(identity) => Ok(identity.clone()),
        }
    }

    fn paths(&self) -> Vec<PathBuf> {
        match self {
            Self::Files(files) | Self::Authority(files, _) => files.paths().into(),
            Self::SelfSigned(_) => Vec::new(),
        }
    }
}

impl TransportParams {
    /// Refuses unsupported parameters that would leave the listener less strict than configured, and warns of the
    /// others.
    fn validate(&self, section: SectionReader<'_>) -> Result<(), config::Error> {
        if self.cert_verifier.is_some() {
            return Err(section.error_at("cert_verifier", "`cert_verifier` is Ruby code, which is not supported"));
        }
        if self.ensure_fips {
            return Err(section.error_at("ensure_fips", "`ensure_fips` cannot be met: tailfwd is not FIPS-validated"));
        }
        if self.client_cert_auth && self.ca_path.is_none() {
            let message =
                "`client_cert_auth` needs `ca_path`, since anyone can get a certificate from a public authority";
            let help = "set `ca_path` to the certificate of the authority that signs your clients";
            return Err(section.error_at("client_cert_auth", message).with_help(help).unsafe_in_fluentd());
        }
        let warn_if = |applies: bool, key: &str, text: &str| {
            if applies {
                section.warn(section.error_at(key, format!("`{key}` {text}")));
            }
        };
        let has_length = self.generate_private_key_length.is_some();
        let has_digest = self.generate_cert_digest.is_some();
        warn_if(has_length, "generate_private_key_length", "has no effect: a generated key is P-256");
        warn_if(has_digest, "generate_cert_digest", "has no effect: the digest follows from the signing key");
        warn_if(self.min_version == Some(Version::Tls11), "min_version", "is raised to TLS1_2, the oldest supported");
        Ok(())
    }

    fn provider(&self, section: SectionReader<'_>) -> Result<Arc<CryptoProvider>, config::Error> {
        let (key, versions): (_, RangeInclusive<_>) = match (self.min_version, self.max_version, self.version) {
            (None, None, Some(only)) => ("version", only..=only),
            (min, max, _) => ("max_version", min.unwrap_or(Version::Tls11)..=max.unwrap_or(Version::Tls13)),
        };
        if versions.is_empty() {
            return Err(section.error_at(key, "`max_version` is below `min_version`"));
        }
        let key = if versions.contains(&Version::Tls12) { "ciphers" } else { key };
        protocol::provider(&versions, self.ciphers.as_deref())
            .map_err(|reason| section.error_at(key, format!("`{key}`: {reason}")))
    }

    fn source(&self, section: SectionReader<'_>) -> Result<CertificateSource, config::Error> {
        let files = |certificate: &PathBuf, key: &Option<PathBuf>, passphrase: &Option<_>, prefix: &str| {
            let missing = || section.error(format!("`{prefix}cert_path` needs `{prefix}private_key_path`"));
            let key = key.clone().ok_or_else(missing)?;
            Ok(IdentityFiles { certificate: certificate.clone(), key, passphrase: passphrase.clone() })
        };
        let this_host = || hostname::get().unwrap_or_default().to_string_lossy().into_owned();
        let template = CertificateTemplate {
            country: self.generate_cert_country.clone(),
            state: self.generate_cert_state.clone(),
            locality: self.generate_cert_locality.clone(),
            common_name: self.generate_cert_common_name.clone().unwrap_or_else(this_host),
            lifetime: self.generate_cert_expiration.0,
        };
        if let Some(path) = &self.cert_path {
            files(path, &self.private_key_path, &self.private_key_passphrase, "").map(CertificateSource::Files)
        } else if let Some(path) = &self.ca_cert_path {
            let files = files(path, &self.ca_private_key_path, &self.ca_private_key_passphrase, "ca_")?;
            Ok(CertificateSource::Authority(files, template))
        } else if self.insecure {
            section.warn(section.error_at("insecure", "with `insecure`, no client can verify this server"));
            Ok(CertificateSource::SelfSigned(Arc::new(
                template.generate(None).map_err(|reason| section.error(reason))?,
            )))
        } else {
            Err(section.error("<transport tls> needs `cert_path`, `ca_cert_path` or `insecure true`"))
        }
    }
}

#[derive(Clone)]
pub struct Acceptor(Arc<Renewing<ServerConfig>>);

impl Acceptor {
    /// Reads the `<transport>` of a plugin's section, and the files that it names. `None` means plain text.
    pub fn from_section(plugin: SectionReader<'_>) -> Result<Option<Self>, config::Error> {
        let Some(section) = plugin.child("transport") else { return Ok(None) };
        // Connections are always closed in order, never reset, and the kernel sizes their buffers.
        section.ignore(&["linger_timeout", "receive_buffer_size"]);
        let takes_datagrams = plugin.type_param().is_some_and(|name| config::same_name(&name.value, "syslog"));
        match section.arg.to_ascii_lowercase().as_str() {
            "tls" => Self::new(section).map(Some),
            "" | "tcp" => Ok(None),
            "udp" if takes_datagrams => Ok(None),
            _ => Err(section.error(format!("{section} is not known here; use <transport tcp> or <transport tls>"))),
        }
    }

    fn new(section: SectionReader<'_>) -> Result<Self, config::Error> {
        let params: TransportParams = section.parse()?;
        params.validate(section)?;
        let provider = params.provider(section)?;
        let source = params.source(section)?;
        let client_authorities = params.client_cert_auth.then(|| Vec::from_iter(params.ca_path));
        let paths = [source.paths(), client_authorities.clone().unwrap_or_default()].concat();
        let load = move |is_renewal| {
            let trust = client_authorities.as_ref().map(|paths| Trust::load(paths)).transpose()?;
            server_config(provider.clone(), source.load(is_renewal)?, trust).map_err(|error| error.to_string())
        };
        Ok(Self(Arc::new(Renewing::new(paths, load).map_err(|reason| section.error(reason))?)))
    }

    /// `None` means that the client disconnected without sending a byte, as health checks do.
    pub(in crate::net) async fn accept(self, socket: TcpStream) -> io::Result<Option<Box<Channel>>> {
        let handshake = async {
            let mut first = [0];
            match socket.peek(&mut first).await {
                Ok(0) => return Ok(None),
                Err(error) if is_hang_up(&error) => return Ok(None),
                peeked => peeked?,
            };
            if first != [HANDSHAKE_RECORD] {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "this port speaks TLS, and the peer does not"));
            }
            // Boxed, so that a silent client takes little memory.
            let stream = Box::pin(TlsAcceptor::from(self.0.current()).accept(socket)).await.map_err(explain)?;
            Ok(Some(Channel::new(stream.into(), false)))
        };
        within(HANDSHAKE_TIMEOUT, "the TLS handshake did not finish", handshake).await
    }
}

pub(super) fn server_config(
    provider: Arc<CryptoProvider>,
    identity: Arc<CertifiedKey>,
    trust: Option<Trust>,
) -> Result<ServerConfig, rustls::Error> {
    let algorithms = provider.signature_verification_algorithms;
    let versions = protocol::versions(&provider);
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
    let builder = match trust {
        None => builder.with_no_client_auth(),
        trust => builder.with_client_cert_verifier(Arc::new(Verifier { trust, name: None, algorithms })),
    };
    let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    // A resumed session would outlive its certificate. And a client that only writes would leave a ticket unread,
    // which turns its close into a reset that discards what it has not yet sent.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}
