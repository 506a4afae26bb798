//! The `prometheus` input.

use std::sync::Arc;

use hyper::header::{CONTENT_ENCODING, HeaderValue};
use hyper::{StatusCode, Uri};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ports::{self, Coverage};
use super::{UNHEALTHY_AFTER, health};
use crate::builtin::prometheus::{Collectors, version_only};
use crate::config::{self, Seconds, Section, SectionReader};
use crate::event::{Compression, Effort};
use crate::metrics::MeterRegistry;
use crate::net::Listen;
use crate::net::http::server::{Response, response};
use crate::net::tls::Acceptor;
use crate::plugin::{Input, Plugin, Setup};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

/// Serves the agent's metrics for Prometheus, and a health check at `/health`. `<transport tls>`, or the old `<ssl>`,
/// enables HTTPS. See `docs/monitoring.md`.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The address to listen on.
    bind: String,
    /// The port to listen on. With `workers` in `<system>`, the next ports answer too, one for each worker.
    port: u16,
    /// The URL path of the metrics.
    metrics_path: String,
    /// A second URL path. It serves all metrics, also on the ports of further workers.
    aggregated_metrics_path: String,
    /// How the response is compressed.
    content_encoding: Encoding,
    /// `/health` fails if an output with a chunk to send has delivered nothing for longer than this.
    unhealthy_after: Seconds,
}

#[derive(Deserialize, Serialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Identity,
    Gzip,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            // The releases of fluent-plugin-prometheus that came with td-agent listen on all addresses too.
            bind: "0.0.0.0".into(),
            port: 24231,
            metrics_path: "/metrics".into(),
            aggregated_metrics_path: "/aggregated_metrics".into(),
            content_encoding: Encoding::Identity,
            unhealthy_after: UNHEALTHY_AFTER,
        }
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "prometheus";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let tls = Acceptor::from_section(setup.section().reading(&with_transport(setup.section())?))?;
        let listen = Listen::for_operators(&self.bind, self.port, tls, setup.sockets());
        let meters = setup.shared("", Arc::default);
        let collectors = Collectors::shared(setup);
        Ok(ports::input(setup, Self::NAME, listen, move |uri, coverage| {
            self.answer(uri, coverage, &meters, &collectors)
        }))
    }
}

/// A copy of the section in which an enabled `<ssl>` is translated into `<transport tls>`.
fn with_transport(section: SectionReader<'_>) -> Result<Section, config::Error> {
    let mut rewritten = section.raw.clone();
    if let Some(ssl) = section.child("ssl")
        && ssl.value("enable")?.unwrap_or(false)
    {
        let mut transport = Section::new("transport", "tls", ssl.place.clone());
        for (old, new) in
            [("certificate_path", "cert_path"), ("private_key_path", "private_key_path"), ("ca_path", "ca_path")]
        {
            ssl.get(old).into_iter().for_each(|value| transport.set(new, value));
        }
        if !transport.has("cert_path") {
            transport.set("insecure", "true");
        }
        rewritten.children.push(transport);
    }
    Ok(rewritten)
}

impl Params {
    fn answer(
        &self,
        uri: &Uri,
        coverage: Coverage,
        meters: &MeterRegistry,
        collectors: &Collectors,
    ) -> Option<Response> {
        if uri.path() != self.metrics_path && uri.path() != self.aggregated_metrics_path {
            return (uri.path() == "/health").then(|| health(meters, self.unhealthy_after.0));
        }
        let is_whole = coverage == Coverage::AllEvents || uri.path() != self.metrics_path;
        let text = if is_whole { collectors.scrape(&meters.reports()) } else { version_only() };
        if self.content_encoding == Encoding::Identity {
            return Some(response(StatusCode::OK, CONTENT_TYPE, text));
        }
        let mut body = Vec::new();
        Compression::Gzip.compress_into(Effort::Fastest, text.as_bytes(), &mut body);
        let mut compressed = response(StatusCode::OK, CONTENT_TYPE, body);
        compressed.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        Some(compressed)
    }
}
