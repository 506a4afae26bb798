//! The `prometheus` input.

use std::sync::Arc;

use hyper::header::{CONTENT_ENCODING, HeaderValue};
use hyper::{StatusCode, Uri};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Site, five_minutes, health};
use crate::builtin::prometheus::Collectors;
use crate::config::{self, Seconds, Section, SectionReader};
use crate::event::{Compression, Effort};
use crate::metrics::MeterRegistry;
use crate::net::http::server::{Response, response};
use crate::net::tls::Acceptor;
use crate::net::{Listen, Server};
use crate::plugin::{Input, Plugin, Setup};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

/// Serves the agent's metrics to Prometheus, and `/health`. Takes a `<transport tls>`, or the old `<ssl>`.
/// `docs/monitoring.md` is the guide.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The address to listen on.
    bind: String,
    /// The port.
    port: u16,
    /// The route of the metrics.
    metrics_path: String,
    /// A second route of the same, since there is one process.
    aggregated_metrics_path: String,
    /// How the response is compressed.
    content_encoding: Encoding,
    /// `/health` fails once an output has had a chunk due, and delivered none, for longer.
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
            // Not loopback, as in the gem's releases that td-agent had.
            bind: "0.0.0.0".into(),
            port: 24231,
            metrics_path: "/metrics".into(),
            aggregated_metrics_path: "/aggregated_metrics".into(),
            content_encoding: Encoding::Identity,
            unhealthy_after: five_minutes(),
        }
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "prometheus";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let listen = Listen::for_operators(
            &self.bind,
            self.port,
            Acceptor::from_section(setup.section().reading(&with_transport(setup.section())?))?,
            setup.sockets(),
        );
        let meters = setup.shared("", Arc::default);
        let collectors = Collectors::shared(setup);
        Ok(Box::new(Site {
            listen,
            routes: Arc::new(move |uri| self.answer(uri, &meters, &collectors)),
            server: Server::default(),
        }))
    }
}

/// The section with the `<transport tls>` that its `<ssl>` stands for.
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
    fn answer(&self, uri: &Uri, meters: &MeterRegistry, collectors: &Collectors) -> Option<Response> {
        if uri.path() != self.metrics_path && uri.path() != self.aggregated_metrics_path {
            return (uri.path() == "/health").then(|| health(meters, self.unhealthy_after.0));
        }
        let text = collectors.scrape(&meters.reports());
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
