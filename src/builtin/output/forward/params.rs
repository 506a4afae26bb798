//! The parameters of the `forward` output.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::discovery::DiscoveryParams;
use super::server::ServerParams;
use crate::config::{self, Seconds, Secret, SectionReader, Size};
use crate::event::Compression;
use crate::net::forward::DEFAULT_PORT;
use crate::net::tls::{Connector, Version};

/// Sends events to Fluentd, Fluent Bit or tailfwd over the forward protocol.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The servers that share the load.
    #[serde(rename = "server")]
    pub(super) servers: Vec<ServerParams>,
    /// Further servers.
    #[serde(rename = "service_discovery")]
    pub(super) discoveries: Vec<DiscoveryParams>,
    /// Begin each connection with a handshake, in which both sides prove that they have the shared key.
    pub(super) security: Option<Security>,
    /// The old way to name one server, instead of `<server>`.
    pub(super) host: Option<String>,
    /// The port that goes with `host`.
    #[default(DEFAULT_PORT)]
    pub(super) port: u16,
    /// Whether connections are encrypted.
    #[default(Transport::Tcp)]
    pub(super) transport: Transport,
    /// True: a chunk is delivered when the server acknowledges it. False: when the server's kernel has it. Unset: like
    /// true, except for a server that has never sent an ack but reads each chunk to its end.
    pub(super) require_ack_response: Option<bool>,
    /// How long to wait for an ack before the chunk is sent again.
    #[default(Seconds::new(190))]
    pub(super) ack_response_timeout: Seconds,
    /// The timeout for sending to a server that accepts no more data.
    #[default(Seconds::new(60))]
    pub(super) send_timeout: Seconds,
    /// How long to wait for a connection, for each of a server's addresses, and then for each handshake.
    #[default(Seconds::new(10))]
    pub(super) connect_timeout: Seconds,
    /// Use a connection for more than one chunk.
    pub(super) keepalive: bool,
    /// The age at which a kept connection is replaced.
    #[default(Seconds::new(600))]
    pub(super) keepalive_timeout: Seconds,
    /// How chunks are compressed, in the buffer and on the wire. `zstd` needs a server such as Fluentd 1.19.
    #[default(Compression::Text)]
    pub(super) compress: Compression,
    /// A chunk that would make a larger message is sent as several, cut between events.
    #[default(Size::gib(1))]
    pub(super) max_message_size: Size,
    /// Send times as whole seconds, for Fluentd 0.12 and older.
    pub(super) time_as_integer: bool,
    /// How servers are watched: `transport` and `tcp` open a connection and complete its handshakes, and `udp` sends a
    /// datagram.
    #[default(Heartbeat::Transport)]
    pub(super) heartbeat_type: Heartbeat,
    /// The time between heartbeats. None is sent while chunks are being delivered.
    #[default(Seconds::new(1))]
    pub(super) heartbeat_interval: Seconds,
    /// A server that has not answered for this long is detached.
    #[default(Seconds::new(60))]
    pub(super) hard_timeout: Seconds,
    /// Also detach a server by `phi_threshold`.
    #[default(true)]
    pub(super) phi_failure_detector: bool,
    /// Each unit allows 2.3 seconds of silence beyond `heartbeat_interval`.
    #[default(16)]
    pub(super) phi_threshold: u32,
    /// How long a detached server must answer heartbeats, before it is used again. Without heartbeats, how long it is
    /// avoided.
    #[default(Seconds::new(10))]
    pub(super) recover_wait: Seconds,
    /// How long a server's addresses are kept. They are also looked up again after a failure.
    #[default(Seconds::new(60))]
    pub(super) expire_dns_cache: Seconds,
    /// Spread connections over all the addresses of a name.
    pub(super) dns_round_robin: bool,
    /// Refuse to start unless every server takes a connection.
    pub(super) verify_connection_at_startup: bool,
    /// Files of certificates to trust besides the system's: authorities, or the servers' own.
    pub(super) tls_cert_path: Vec<String>,
    /// Used if `tls_cert_path` is not set.
    pub(super) tls_ca_cert_path: Vec<String>,
    /// A server's certificate must have its `host` or, where that is an address, its `name` if it has one.
    #[default(true)]
    pub(super) tls_verify_hostname: bool,
    /// Accept any certificate.
    pub(super) tls_insecure_mode: bool,
    /// The certificate to show to servers, followed by its chain.
    pub(super) tls_client_cert_path: Option<String>,
    /// Its private key.
    pub(super) tls_client_private_key_path: Option<String>,
    /// The passphrase of that key.
    pub(super) tls_client_private_key_passphrase: Option<Secret<String>>,
    /// The only version to offer. Unset: 1.2 and 1.3.
    pub(super) tls_version: Option<Version>,
    /// An OpenSSL cipher list, for TLS 1.2.
    pub(super) tls_ciphers: Option<String>,
    /// Built from the `tls_*` parameters.
    #[serde(skip)]
    pub(super) connector: Option<Connector>,
    /// Has no effect: a self-signed certificate is trusted if `tls_cert_path` names it, and only then.
    #[serde(rename = "tls_allow_self_signed_cert")]
    _tls_allow_self_signed_cert: Option<bool>,
    /// Has no effect.
    #[serde(rename = "tls_cert_use_enterprise_store")]
    _tls_cert_use_enterprise_store: Option<bool>,
    /// Has no effect: a name that does not resolve never prevents a start.
    #[serde(rename = "ignore_network_errors_at_startup")]
    _ignore_network_errors_at_startup: Option<bool>,
    /// Has no effect.
    #[serde(rename = "read_interval_msec")]
    _read_interval_msec: Option<u32>,
    /// Has no effect.
    #[serde(rename = "read_length")]
    _read_length: Option<Size>,
}

impl Params {
    pub(super) fn validate(&self, section: SectionReader<'_>) -> Result<(), config::Error> {
        if !(Size::kib(1).0..=Size::gib(2).0).contains(&self.max_message_size.0) {
            return Err(section.error_at("max_message_size", "`max_message_size` must be from 1k to 2g"));
        }
        let times = [
            ("ack_response_timeout", self.ack_response_timeout),
            ("connect_timeout", self.connect_timeout),
            ("hard_timeout", self.hard_timeout),
            ("heartbeat_interval", self.heartbeat_interval),
            ("send_timeout", self.send_timeout),
        ];
        match times.iter().find(|(_, time)| time.0.is_zero()) {
            Some((key, _)) => Err(section.error_at(key, format!("`{key}` must be greater than 0"))),
            None => Ok(()),
        }
    }

    /// The silence after which a server is detached. With regular heartbeats, phi is the silence divided by ln 10.
    pub(super) fn silence_limit(&self) -> Duration {
        let by_phi = Duration::from_secs_f64(f64::from(self.phi_threshold) * std::f64::consts::LN_10);
        let by_phi = if self.phi_failure_detector { self.heartbeat_interval.0 + by_phi } else { Duration::MAX };
        self.hard_timeout.0.min(by_phi)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    Tls,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Heartbeat {
    Transport,
    Tcp,
    Udp,
    None,
}

#[derive(Deserialize, JsonSchema)]
pub struct Security {
    /// The name that this host gives in the handshake. It must differ from the server's.
    pub self_hostname: String,
    /// The key of all servers that have none of their own.
    pub shared_key: Secret<String>,
}
