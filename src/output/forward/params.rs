//! The parameters of the `forward` output.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Seconds, Size};
use crate::forward::DEFAULT_PORT;
use crate::plugin::Compression;

/// Sends events to Fluentd, Fluent Bit or tailfwd over the forward protocol.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The servers that share the load.
    #[serde(rename = "server")]
    pub(super) servers: Vec<ServerParams>,
    /// The old way to name one server, in place of `<server>`.
    pub(super) host: Option<String>,
    /// The port that goes with `host`.
    pub(super) port: u16,
    /// Only `tcp` is supported.
    pub(super) transport: String,
    /// True: a chunk is delivered when the server acknowledges it. False: when the server's kernel has it. Unset: as
    /// true, except that a server which has never acknowledged anything is treated as for false after five seconds.
    pub(super) require_ack_response: Option<bool>,
    /// How long to wait for an ack before the chunk is sent again.
    pub(super) ack_response_timeout: Seconds,
    /// How long a server may take no data.
    pub(super) send_timeout: Seconds,
    /// How long to wait for a connection, for each of a server's addresses.
    pub(super) connect_timeout: Seconds,
    /// Use a connection for more than one chunk.
    pub(super) keepalive: bool,
    /// The age at which a kept connection is replaced.
    pub(super) keepalive_timeout: Seconds,
    /// `gzip` compresses chunks in the buffer and on the wire.
    pub(super) compress: Compression,
    /// Send times as whole seconds, for Fluentd 0.12 and older.
    pub(super) time_as_integer: bool,
    /// How servers are watched: `transport` and `tcp` open a connection, and `udp` sends a datagram.
    pub(super) heartbeat_type: Heartbeat,
    /// The time between heartbeats. None is sent while chunks are being delivered.
    pub(super) heartbeat_interval: Seconds,
    /// A server that has shown no sign of life for this long is detached.
    pub(super) hard_timeout: Seconds,
    /// Also detach a server by `phi_threshold`.
    pub(super) phi_failure_detector: bool,
    /// Each unit allows 2.3 seconds of silence beyond `heartbeat_interval`.
    pub(super) phi_threshold: u32,
    /// How long a detached server must answer heartbeats, or without heartbeats must rest, before it is used again.
    pub(super) recover_wait: Seconds,
    /// How long a server's addresses are kept. They are also looked up again after a failure.
    pub(super) expire_dns_cache: Seconds,
    /// Spread connections over all the addresses of a name.
    pub(super) dns_round_robin: bool,
    /// Refuse to start unless every server takes a connection.
    pub(super) verify_connection_at_startup: bool,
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

impl Default for Params {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            host: None,
            port: DEFAULT_PORT,
            transport: "tcp".into(),
            require_ack_response: None,
            ack_response_timeout: Seconds::new(190),
            send_timeout: Seconds::new(60),
            connect_timeout: Seconds::new(10),
            keepalive: false,
            keepalive_timeout: Seconds::new(600),
            compress: Compression::Text,
            time_as_integer: false,
            heartbeat_type: Heartbeat::Transport,
            heartbeat_interval: Seconds::new(1),
            hard_timeout: Seconds::new(60),
            phi_failure_detector: true,
            phi_threshold: 16,
            recover_wait: Seconds::new(10),
            expire_dns_cache: Seconds::new(60),
            dns_round_robin: false,
            verify_connection_at_startup: false,
            _ignore_network_errors_at_startup: None,
            _read_interval_msec: None,
            _read_length: None,
        }
    }
}

impl Params {
    /// The silence after which a server is detached. Phi is the silence over ln 10 where heartbeats come evenly.
    pub(super) fn silence_limit(&self) -> Duration {
        let by_phi = Duration::from_secs_f64(f64::from(self.phi_threshold) * std::f64::consts::LN_10);
        let by_phi = if self.phi_failure_detector { self.heartbeat_interval.0 + by_phi } else { Duration::MAX };
        self.hard_timeout.0.min(by_phi)
    }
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
pub struct ServerParams {
    /// The server's name or address.
    pub host: String,
    /// Its port.
    #[serde(default = "default_port")]
    pub port: u16,
    /// What the log calls it.
    pub name: Option<String>,
    /// Its share of the chunks. With 0 it gets none.
    #[serde(default = "default_weight")]
    pub weight: u32,
    /// Use it only in place of a server that is down.
    #[serde(default)]
    pub standby: bool,
}

impl ServerParams {
    pub fn new(host: String, port: u16) -> Self {
        Self { host, port, name: None, weight: default_weight(), standby: false }
    }
}

fn default_port() -> u16 {
    DEFAULT_PORT
}

fn default_weight() -> u32 {
    60
}
