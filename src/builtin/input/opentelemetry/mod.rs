//! The `opentelemetry` input: its parameters, and building it from the `http` input's listener and intake.

mod decoder;
mod receiver;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use self::receiver::OtlpReceiver;
use super::http::body::BodyLimits;
use super::http::listener::HttpListener;
use super::socket::{self, Listener};
use crate::config::{self, Seconds, Size};
use crate::net::Listen;
use crate::net::tls::Acceptor;
use crate::plugin::{Input, Plugin, Setup};

/// Receives logs, metrics and traces as OTLP over HTTP, in protobuf or JSON. Each request becomes one event, with the
/// fields `type` and `message`. `<transport tls>` enables HTTPS.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The tag of the events. `${type}` in it becomes `logs`, `metrics` or `traces`.
    tag: String,
    /// Where to listen. The section is required, and may be empty.
    http: Option<HttpParams>,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
struct HttpParams {
    /// The address to listen on.
    #[default("0.0.0.0")]
    bind: String,
    /// The port to listen on.
    #[default(4318)]
    port: u16,
    /// A larger body is answered with 413.
    #[default(Size::mib(32))]
    body_size_limit: Size,
    /// A body that is larger after decompression is answered with 413.
    #[default(Size::mib(256))]
    decompression_size_limit: Size,
    /// A connection is closed after this long without data, between requests or inside one. At least one second. Not in
    /// Fluentd.
    #[default(Seconds::new(120))]
    keepalive_timeout: Seconds,
    /// The maximum number of concurrent connections. Further clients wait. Not in Fluentd.
    #[default(socket::max_connections())]
    max_connections: NonZeroUsize,
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "opentelemetry";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.cannot_replay = true);
        let section = setup.section();
        section.refuse(&["grpc"], "use <http>, and set the senders' protocol to http/protobuf")?;
        let http = self.http.ok_or_else(|| section.error("this input needs an <http> section"))?;
        let timeout = http.keepalive_timeout.0.max(Duration::from_secs(1));
        let listen = socket::listen(setup, &http.bind, http.port, http.max_connections, timeout);
        let listen = Listen { tls: Acceptor::from_section(section)?, ..listen };
        let limits = BodyLimits {
            received: http.body_size_limit,
            decompressed: http.decompression_size_limit,
            over_decompressed: StatusCode::PAYLOAD_TOO_LARGE,
        };
        Ok(HttpListener { receiver: Arc::new(OtlpReceiver::new(&self.tag, limits, setup)?), listen }.into_input())
    }
}
